//! Prints findings as JSON, or as text with the repeats folded.

use std::fmt::Display;
use std::io::{self, Write};

use super::dump::{CQE_BYTES, Found};
use super::finder::{Finder, Finding};
use super::render;
use super::summary::Summary;
use crate::output;

pub struct Printer<W> {
    out: W,
    /// `None` for JSON.
    summary: Option<Summary>,
    pub decoded: u64,
    pub damaged: u64,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, json: bool) -> Self {
        Self { out, summary: (!json).then(Summary::default), decoded: 0, damaged: 0 }
    }

    /// Prints all that is due.
    pub fn drain(&mut self, finder: &mut Finder) -> io::Result<()> {
        std::iter::from_fn(|| finder.take()).try_for_each(|finding| self.print(finding))
    }

    fn print(&mut self, finding: Finding) -> io::Result<()> {
        match (finding, &mut self.summary) {
            (Finding::Dump(Found::Entry(entry)), None) => self.object(&render::json(&entry)),
            (Finding::Report(report), None) => self.object(&render::report_json(&report)),
            (Finding::Dump(Found::Entry(entry)), Some(summary)) => {
                if summary.add_entry(&entry) {
                    self.table(render::Text(&entry))
                } else {
                    Ok(())
                }
            }
            (Finding::Report(report), Some(summary)) => {
                let is_new = summary.add_report(&report);
                if is_new { self.table(render::ReportText(&report)) } else { Ok(()) }
            }
            (Finding::Dump(Found::Damaged { line, reason }), _) => {
                self.damaged += 1;
                output::diagnose(format_args!("line {line}: {reason}"));
                Ok(())
            }
            (Finding::Dump(Found::NoRows { line }), _) => {
                self.print(Finding::Dump(Found::cut_off(line, "CQE", 0, CQE_BYTES)))
            }
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.summary.take().filter(Summary::is_needed).map_or(Ok(()), |summary| self.table(summary))
    }

    fn object(&mut self, object: &impl serde::Serialize) -> io::Result<()> {
        self.decoded += 1;
        output::json_line(&mut self.out, object)
    }

    fn table(&mut self, table: impl Display) -> io::Result<()> {
        self.decoded += 1;
        write!(self.out, "{}{table}", if self.decoded > 1 { "\n" } else { "" })
    }
}
