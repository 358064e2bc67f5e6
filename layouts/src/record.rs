//! Pinning layouts in a checked-in file.

use core::fmt::{self, Write};

use crate::Description;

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
        let mut rest = Expect(recorded);
        let changed = self.layouts().find(|layout| write!(rest, "{layout}").is_err()).copied();
        let rest = rest.0.trim_start();
        if changed.is_none() && rest.is_empty() {
            return Ok(());
        }
        let line = recorded[..recorded.len() - rest.len()].matches('\n').count();
        Err(Mismatch { line: line + 1, recorded: recorded.lines().nth(line), changed })
    }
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
