//! Findings, and how they are printed.

use std::io::{self, Write};

use serde::Serialize;

use crate::output::{self, BAD, DOUBTFUL, GOOD, HEADING};

/// The subject of the findings that concern no one device.
pub const HOST: &str = "host";
const CHECK_WIDTH: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Worth knowing, or could not be examined.
    Note,
    /// Traffic flows, but slower or less surely than it could.
    Warn,
    /// Traffic cannot flow.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    subject: String,
    check: &'static str,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    subject: String,
    findings: Vec<Finding>,
}

impl Report {
    /// Names what the next findings are about.
    pub fn about(&mut self, subject: impl Into<String>) {
        self.subject = subject.into();
    }

    pub fn ok(&mut self, check: &'static str, detail: impl ToString) {
        self.add(check, Status::Ok, detail, None);
    }

    /// A fact that calls for no action.
    pub fn fact(&mut self, check: &'static str, detail: impl ToString) {
        self.add(check, Status::Note, detail, None);
    }

    pub fn note(&mut self, check: &'static str, detail: impl ToString, remedy: impl ToString) {
        self.add(check, Status::Note, detail, Some(remedy.to_string()));
    }

    pub fn warn(&mut self, check: &'static str, detail: impl ToString, remedy: impl ToString) {
        self.add(check, Status::Warn, detail, Some(remedy.to_string()));
    }

    pub fn fail(&mut self, check: &'static str, detail: impl ToString, remedy: impl ToString) {
        self.add(check, Status::Fail, detail, Some(remedy.to_string()));
    }

    fn add(
        &mut self,
        check: &'static str,
        status: Status,
        detail: impl ToString,
        remedy: Option<String>,
    ) {
        let (subject, detail) =
            (output::printable(&self.subject), output::printable(&detail.to_string()));
        let remedy = remedy.as_deref().map(output::printable);
        self.findings.push(Finding { subject, check, status, detail, remedy });
    }

    pub fn has_failed(&self, subject: &str) -> bool {
        let subject = output::printable(subject);
        self.findings.iter().any(|it| it.subject == subject && it.status == Status::Fail)
    }

    /// Softens the failures of the devices and ports, for a host that has one which works. A host
    /// often shows some that are not meant for RDMA, or not for this container.
    pub fn excuse_devices(&mut self) {
        let of_devices = self.findings.iter_mut().filter(|finding| finding.subject != HOST);
        for finding in of_devices.filter(|finding| finding.status == Status::Fail) {
            let is_unusable = matches!(finding.check, "device" | "gid" | "partition");
            finding.status = if is_unusable { Status::Note } else { Status::Warn };
        }
    }

    pub fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        self.findings.iter().try_for_each(|finding| output::json_line(out, finding))
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let indent = "  warn  ".len() + CHECK_WIDTH;
        for findings in self.findings.chunk_by(|a, b| a.subject == b.subject) {
            writeln!(out, "{HEADING}{}{HEADING:#}", findings[0].subject)?;
            for Finding { check, status, detail, remedy, .. } in findings {
                let (word, style) = match status {
                    Status::Ok => ("ok", GOOD),
                    Status::Note => ("note", anstyle::Style::new()),
                    Status::Warn => ("warn", DOUBTFUL),
                    Status::Fail => ("FAIL", BAD),
                };
                let (check, detail) = (check.replace('_', " "), output::wrap(detail, indent));
                writeln!(out, "  {style}{word:4}{style:#}  {check:CHECK_WIDTH$}{detail}")?;
                if let Some(remedy) = remedy {
                    writeln!(out, "{:indent$}-> {}", "", output::wrap(remedy, indent + 3))?;
                }
            }
            writeln!(out)?;
        }
        writeln!(
            out,
            "failures: {}, warnings: {}",
            self.count(Status::Fail),
            self.count(Status::Warn)
        )
    }
}
