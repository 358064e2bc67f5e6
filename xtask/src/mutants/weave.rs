//! Putting mutants into a source file beside the code that they change, each behind its switch.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Arm, BinOp, Expr, Type};

use super::sample::{Mutant, Position};

/// A file with its mutants in it.
pub struct Woven {
    pub text: String,
    /// The bytes that each mutant, by its id, spans together with the code that it stands in for.
    pub places: Vec<(usize, Range<usize>)>,
}

/// What one mutant adds around `host`.
struct Wrapping {
    id: usize,
    host: Range<usize>,
    before: String,
    after: &'static str,
}

/// Leaves out a mutant that can have no switch, such as one in a type.
pub fn weave(source: &str, mutants: &[&Mutant]) -> Result<Woven> {
    let mut hosts = Hosts::default();
    hosts.visit_file(&syn::parse_file(source)?);
    let mut wrappings: Vec<_> = mutants.iter().filter_map(|it| hosts.wrap(source, it)).collect();
    wrappings.sort_by_key(|it| (it.host.start, !it.host.is_empty(), Reverse(it.host.end)));

    let (mut woven, mut copied) = (Woven { text: String::new(), places: Vec::new() }, 0);
    let mut open: Vec<(&Wrapping, usize)> = Vec::new();
    for next in wrappings.iter().map(Some).chain([None]) {
        let start = next.map_or(source.len(), |next| next.host.start);
        while let Some((ended, from)) = open.pop_if(|(it, _)| it.host.end <= start) {
            woven.text.extend([&source[copied..ended.host.end], ended.after]);
            woven.places.push((ended.id, from..woven.text.len()));
            copied = ended.host.end;
        }
        woven.text += &source[copied..start];
        copied = start;
        if let Some(next) = next {
            open.push((next, woven.text.len()));
            woven.text += &next.before;
        }
    }
    Ok(woven)
}

/// The places in a file that can take a switch.
#[derive(Default)]
struct Hosts {
    /// A run of operators is one, since a new operator may bind otherwise than the old.
    expressions: Vec<Range<usize>>,
    /// Each match arm, and where its pattern ends.
    arms: Vec<(Range<usize>, usize)>,
}

impl Hosts {
    fn wrap(&self, source: &str, mutant: &Mutant) -> Option<Wrapping> {
        let changed = offset(source, mutant.span.start)..offset(source, mutant.span.end);
        let (id, new) = (mutant.id, &mutant.replacement);
        let is_on = format!("crate::mutant_switch::is_on({id})");
        let insert = |at: usize, before| Some(Wrapping { id, host: at..at, before, after: "" });
        match mutant.genre.as_str() {
            // A function that returns `impl Iterator` must return one type either way.
            "FnValue" if new.starts_with("::std::iter::") => {
                let before = format!(
                    "{is_on}.then(|| {new}).into_iter().flatten().chain(if {is_on} {{ None }} else {{ Some({{ "
                );
                Some(Wrapping { id, host: changed, before, after: " }) }.into_iter().flatten())" })
            }
            "FnValue" => insert(changed.start, format!("if {is_on} {{ return {new}; }} ")),
            "MatchArm" => {
                let (_, end) = self.arms.iter().find(|(arm, _)| arm.start == changed.start)?;
                insert(*end, format!(" if !{is_on}"))
            }
            _ => {
                let around =
                    |it: &&Range<usize>| it.start <= changed.start && changed.end <= it.end;
                let host =
                    self.expressions.iter().filter(around).min_by_key(|it| it.len())?.clone();
                let (head, tail) =
                    (&source[host.start..changed.start], &source[changed.end..host.end]);
                let before = format!("(if {is_on} {{ {head} {new} {tail} }} else {{ ");
                Some(Wrapping { id, host, before, after: " })" })
            }
        }
    }

    fn visit_operands(&mut self, expression: &Expr) {
        match expression {
            Expr::Binary(binary) => {
                self.visit_operands(&binary.left);
                self.visit_operands(&binary.right);
            }
            other => self.visit_expr(other),
        }
    }
}

impl Visit<'_> for Hosts {
    fn visit_expr(&mut self, expression: &Expr) {
        let is_run = matches!(expression, Expr::Binary(_)) && !binds(expression);
        // No switch can be read inside these two, so theirs goes around them.
        let is_constant = matches!(expression, Expr::Const(_) | Expr::Repeat(_));
        if is_run || is_constant || matches!(expression, Expr::Unary(_) | Expr::Struct(_)) {
            self.expressions.push(expression.span().byte_range());
        }
        if is_run {
            self.visit_operands(expression);
        } else if !is_constant {
            visit::visit_expr(self, expression);
        }
    }

    fn visit_type(&mut self, _: &Type) {}

    fn visit_arm(&mut self, arm: &Arm) {
        self.arms.push((arm.span().byte_range(), arm.pat.span().byte_range().end));
        self.expressions.extend(arm.guard.iter().map(|(_, guard)| guard.span().byte_range()));
        visit::visit_arm(self, arm);
    }
}

/// Whether it is a condition with a `let` in it, which cannot be put in brackets.
fn binds(expression: &Expr) -> bool {
    match expression {
        Expr::Binary(it) if matches!(it.op, BinOp::And(_)) => binds(&it.left) || binds(&it.right),
        other => matches!(other, Expr::Let(_)),
    }
}

fn offset(source: &str, Position { line, column }: Position) -> usize {
    let start: usize = source.split_inclusive('\n').take(line - 1).map(str::len).sum();
    start + source[start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mutant_changes_the_original_alone() {
        let source = "fn f(a: u8) -> u8 { match a { 1 => a + 2 * !a, _ => 0 } }";
        let changes = [
            ("FnValue", "match", "7"),
            ("MatchArm", "1 =>", ""),
            ("BinaryOperator", "*", "|"),
            ("UnaryOperator", "!", ""),
        ];
        let mutants = changes.iter().zip(0..).map(|((genre, old, new), id)| {
            let start = source.find(old).unwrap() + 1;
            let at = |column| serde_json::json!({"line": 1, "column": column});
            let span = serde_json::json!({"start": at(start), "end": at(start + old.len())});
            let listed = serde_json::json!({
                "name": "", "file": "", "span": span, "replacement": new, "genre": genre,
            });
            let mut mutant: Mutant = serde_json::from_value(listed).unwrap();
            mutant.id = id;
            mutant
        });
        let mutants: Vec<_> = mutants.collect();
        let woven = weave(source, &mutants.iter().collect::<Vec<_>>()).unwrap();
        assert_eq!(
            woven.text.replace("crate::mutant_switch::is_", ""),
            "fn f(a: u8) -> u8 { if on(0) { return 7; } match a { 1 if !on(1) => \
             (if on(2) { a + 2  |  !a } else { a + 2 * (if on(3) {   a } else { !a }) }), _ => 0 } }"
        );
        let (_, innermost) = woven.places.iter().find(|(id, _)| *id == 3).unwrap();
        assert!(woven.text[innermost.clone()].ends_with("(3) {   a } else { !a })"));
    }
}
