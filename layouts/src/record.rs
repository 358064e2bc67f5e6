//! Pinning layouts in a checked-in file.

use core::fmt::{self, Write};

use crate::Description;
use crate::agreement::Difference;
use crate::entry::{Entries, Entry};
use crate::leaf::Depth;

/// A list of layouts. Check in what it prints, and have a test [`check`](Self::check) that file.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    layouts: &'a [Description],
    groups: &'a [&'a [Description]],
}

impl<'a> Record<'a> {
    /// The record of `layouts`, in that order.
    pub const fn new(layouts: &'a [Description]) -> Self {
        Self { layouts, groups: &[] }
    }

    pub(crate) const fn of_groups(groups: &'a [&'a [Description]]) -> Self {
        Self { layouts: &[], groups }
    }

    /// Each layout in turn.
    pub fn layouts(&self) -> impl Iterator<Item = &'a Description> + use<'a> {
        self.layouts.iter().chain(self.groups.iter().copied().flatten())
    }

    /// Compares the layouts with `recorded`, an earlier print of this record. White space is ignored.
    pub fn check<'r>(&self, recorded: &'r str) -> Result<(), Mismatch<'r>> {
        let recorded = without_byte_order_mark(recorded);
        let mut rest = Expect(recorded);
        let changed = self.layouts().find(|layout| write!(rest, "{layout}").is_err()).copied();
        let rest = rest.0.trim_start();
        if changed.is_none() && rest.is_empty() {
            return Ok(());
        }
        let line = recorded[..recorded.len() - rest.len()].matches('\n').count();
        Err(Mismatch { line: line + 1, recorded: recorded.lines().nth(line), changed })
    }

    /// As [`check`](Self::check), but passes whenever a program with these layouts could talk to one with
    /// those `recorded`. Fields, kinds, variants and whole layouts may have been added, and things renamed.
    pub fn check_compatible<'r>(&self, recorded: &'r str) -> Result<(), Breaking<'r>> {
        let all = Entries::new(without_byte_order_mark(recorded))
            .map_err(|(line, text)| Breaking(Fault::Unreadable { line, text }))?;
        if all.clone().next().is_none() {
            return Err(Breaking(Fault::Empty));
        }
        let is_named = |layout: &Description, name| is_printed_as(layout.name(), name);
        for (name, entries) in all.clone().by_owner() {
            let compare = |layout: &Description| layout.compare(entries.clone(), Depth::Top);
            let mut namesakes = self.layouts().filter(|layout| is_named(layout, name)).peekable();
            let fault = match namesakes.peek() {
                Some(first) => {
                    compare(first).err().map(|difference| Fault::Differs { name, difference })
                }
                None => Some(Fault::Gone { name }),
            };
            // A type that the record does not know may be this one under a new name.
            let is_new = |layout: &&Description| {
                !all.clone().any(|it: Entry<'_>| is_named(layout, it.owner))
            };
            let mut heirs =
                self.layouts().filter(|_| matches!(fault, Some(Fault::Gone { .. }))).filter(is_new);
            let agrees = |layout| compare(layout).is_ok_and(|has_any_in_common| has_any_in_common);
            if let Some(fault) = fault.filter(|_| !namesakes.any(agrees) && !heirs.any(agrees)) {
                return Err(Breaking(fault));
            }
        }
        Ok(())
    }
}

fn without_byte_order_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Whether `value` prints as `text`, white space apart.
pub(crate) fn is_printed_as(value: impl fmt::Display, text: &str) -> bool {
    let mut rest = Expect(text);
    write!(rest, "{value}").is_ok() && rest.0.trim().is_empty()
}

impl fmt::Display for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.layouts().enumerate().try_for_each(|(index, layout)| {
            write!(f, "{}{layout}", if index == 0 { "" } else { "\n" })
        })
    }
}

/// Consumes its text for as long as what is written matches it.
struct Expect<'r>(&'r str);

impl Write for Expect<'_> {
    fn write_str(&mut self, written: &str) -> fmt::Result {
        for character in written.chars().filter(|character| !character.is_whitespace()) {
            self.0 = self.0.trim_start().strip_prefix(character).ok_or(fmt::Error)?;
        }
        Ok(())
    }
}

/// The first place where layouts differ from their record.
#[derive(Clone, Copy)]
pub struct Mismatch<'r> {
    line: usize,
    recorded: Option<&'r str>,
    changed: Option<Description>,
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.recorded {
            Some(text) => write!(f, "line {} of the record reads\n{text}\n", self.line)?,
            None => writeln!(f, "the record ends")?,
        }
        match self.changed {
            Some(layout) => write!(f, "but the code declares\n{layout}"),
            None => writeln!(f, "but the code declares no further layout"),
        }
    }
}

/// As `Display`, so that `unwrap` in a test is readable.
impl fmt::Debug for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Mismatch<'_> {}

/// The first reason that layouts cannot talk to those of their record.
#[derive(Clone, Copy)]
pub struct Breaking<'r>(Fault<'r>);

#[derive(Clone, Copy)]
enum Fault<'r> {
    Empty,
    Unreadable { line: usize, text: &'r str },
    Gone { name: &'r str },
    Differs { name: &'r str, difference: Difference<'r> },
}

impl fmt::Display for Breaking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Fault::Empty => f.write_str("the record is empty; check in what the `Record` prints"),
            Fault::Unreadable { line, text } => {
                write!(
                    f,
                    "line {line} of the record is not one that a `Record` prints: {:?}",
                    &text[..text.floor_char_boundary(120)]
                )
            }
            Fault::Gone { name } => {
                write!(f, "the record has `{name}`, which the code no longer declares")
            }
            Fault::Differs { name, difference } => {
                write!(
                    f,
                    "a breaking change to `{name}`: {}",
                    difference.between(["the code", "the record"])
                )
            }
        }
    }
}

/// As `Display`, so that `unwrap` in a test is readable.
impl fmt::Debug for Breaking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Breaking<'_> {}
