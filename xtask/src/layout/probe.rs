//! Asking a C compiler what rdma-core's headers say.

use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::workspace::{output, run};

const PRELUDE: &str = "#include <stddef.h>\n#include <stdio.h>\n#include <infiniband/mlx5dv.h>\n\
                       #include <rdma/rdma_cma.h>\n";

/// A struct or a group of constants, with what Rust believes about it.
#[derive(Debug, Default)]
pub struct Subject {
    pub name: String,
    /// A struct's size.
    pub size: Option<usize>,
    /// A struct's fields and their bytes.
    pub fields: Vec<(&'static str, Range<usize>)>,
    pub facts: Vec<Fact>,
}

/// A number that a C expression must equal.
#[derive(Debug)]
pub struct Fact {
    pub what: String,
    pub ours: u64,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Expression(String),
    /// An identifier that only some releases define.
    Recent(&'static str),
    /// No public header has it.
    Elsewhere,
}

#[derive(Debug)]
pub enum Verdict {
    Agrees,
    Differs(u64),
    Absent,
}

impl Subject {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Claims that `expression` equals `ours`.
    pub fn claim(&mut self, what: impl Into<String>, ours: u64, expression: impl Into<String>) {
        let source = Source::Expression(expression.into());
        self.facts.push(Fact { what: what.into(), ours, source });
    }

    /// Claims that `identifier` equals `ours` in the releases that have it.
    pub fn claim_recent(&mut self, identifier: &'static str, ours: u64) {
        self.facts.push(Fact { what: identifier.into(), ours, source: Source::Recent(identifier) });
    }

    /// Lists a fact that the headers cannot confirm.
    pub fn unconfirmed(&mut self, what: impl Into<String>) {
        self.facts.push(Fact { what: what.into(), ours: 0, source: Source::Elsewhere });
    }

    /// Adds a field, and claims its offset and size.
    pub fn field(&mut self, name: &'static str, bytes: Range<usize>, offset: String, size: String) {
        self.claim(format!("the offset of {name}"), bytes.start as u64, offset);
        self.claim(format!("the size of {name}"), bytes.len() as u64, size);
        self.fields.push((name, bytes));
    }
}

/// The C expression for the size of a member.
pub fn size_of_member(c_type: &str, member: &str) -> String {
    format!("sizeof((({c_type} *)0)->{member})")
}

/// One verdict for each fact, in order.
pub fn ask_compiler(subjects: &[Subject], prefix: Option<&Path>) -> Result<Vec<Verdict>> {
    let scratch = tempfile::tempdir()?;
    let (source, program) = (scratch.path().join("probe.c"), scratch.path().join("probe"));
    let compiler = || {
        let mut cc = Command::new("gcc");
        cc.args(prefix.map(|prefix| format!("-I{}/include", prefix.display()))).arg("-O1");
        cc.arg(&source);
        cc
    };
    fs::write(&source, PRELUDE)?;
    let headers = output(compiler().arg("-E"))?;

    let facts = || subjects.iter().flat_map(|subject| &subject.facts);
    let expressions: Vec<_> = facts()
        .map(|fact| match &fact.source {
            Source::Expression(expression) => Some(expression.as_str()),
            Source::Recent(identifier) => headers.contains(identifier).then_some(*identifier),
            Source::Elsewhere => None,
        })
        .collect();
    let mut text = format!("{PRELUDE}int main(void) {{\n");
    for expression in expressions.iter().flatten() {
        writeln!(text, "printf(\"%llu\\n\", (unsigned long long)({expression}));")?;
    }
    fs::write(&source, text + "return 0;\n}\n")?;
    run(compiler().arg("-o").arg(&program))?;

    let answers = output(&mut Command::new(program))?;
    let answers = answers.lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    ensure!(answers.len() == expressions.iter().flatten().count(), "the probe was cut short");
    let mut answers = answers.into_iter();
    let verdicts = facts().zip(expressions).map(|(fact, expression)| {
        match expression.and_then(|_| answers.next()) {
            None => Verdict::Absent,
            Some(theirs) if theirs == fact.ours => Verdict::Agrees,
            Some(theirs) => Verdict::Differs(theirs),
        }
    });
    Ok(verdicts.collect())
}
