//! Puts together what the forms say of one failed completion, and decides where the next begins.

use std::collections::VecDeque;

use super::super::report::{Completion, Driver, Error, Report};
use super::super::status::Status;
use super::words::Word;

/// How many reports may stand between the two lines of one process.
const MAX_INTERLEAVED: usize = 256;

/// How a message gives its status. It may do so in several ways, but in each only once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Enum = 1,
    Text = 2,
    Number = 4,
}

/// A report, with what is needed to match it with other lines.
#[derive(Clone)]
pub struct Held {
    pub report: Report,
    /// Whether a dump of the same error may follow.
    pub is_header: bool,
    process: Option<Word>,
}

/// A value, and the line that it is on.
type Placed<T> = Option<(T, u64)>;

#[derive(Default)]
struct Draft {
    status: Placed<Status>,
    spellings: u8,
    /// Becomes the status if a vendor's code follows.
    doubtful: Placed<Status>,
    vendor: Placed<u32>,
    qpn: Placed<u32>,
    /// A queue pair that belongs to the last failure, unless this message has one.
    late_qpn: Option<u32>,
    count: Option<u32>,
    driver: Driver,
    process: Option<Word>,
    has_subject: bool,
    header: Option<u64>,
}

#[derive(Default)]
pub struct Collector {
    pub reports: VecDeque<Held>,
    /// Of the whole log so far.
    pub driver: Driver,
    draft: Draft,
    line: u64,
    /// Of this line, which may yet turn out to start another message.
    line_driver: Driver,
    line_process: Option<Word>,
    /// Queue pairs whose failures are still to come, and their processes.
    early_qpns: VecDeque<(u32, u64, Option<Word>)>,
    /// A bit for each status that has been reported.
    reported: u32,
}

impl Collector {
    pub fn start_line(&mut self, line: u64) {
        if self.draft.status.is_some() || self.draft.has_subject || self.draft.late_qpn.is_some() {
            self.take_line();
        }
        (self.line, self.line_driver, self.line_process) = (line, Driver::Unnamed, None);
    }

    pub fn process(&mut self, word: Word) {
        self.line_process.get_or_insert(word);
    }

    pub fn driver(&mut self, driver: Driver) {
        self.line_driver.add(driver);
        self.driver.add(driver);
    }

    pub fn subject(&mut self) {
        self.draft.has_subject = true;
    }

    pub fn header(&mut self) {
        self.draft.header.get_or_insert(self.line);
    }

    pub fn count(&mut self, count: u32) {
        self.end_message();
        self.draft.count = Some(count);
    }

    pub fn status(&mut self, status: Status, spelling: Spelling) {
        if let Some((known, line)) = self.draft.status {
            // A wrapped message may give the number after a name, but not one name after another.
            let is_apart = line != self.line
                && spelling != Spelling::Number
                && self.draft.spellings != Spelling::Number as u8;
            if known != status || self.draft.spellings & spelling as u8 != 0 || is_apart {
                self.split();
            }
        }
        let (draft, line) = (&mut self.draft, self.line);
        if draft.status.is_none() {
            // An earlier line with no status was more likely another message than the start of this.
            draft.qpn.take_if(|qpn| qpn.1 != line);
            draft.vendor.take_if(|vendor| vendor.1 != line);
            draft.status = Some((status, line));
        }
        draft.spellings |= spelling as u8;
        draft.doubtful = None;
    }

    /// Takes a number that is called a status, by a line that may be about anything.
    pub fn doubtful(&mut self, status: Status) {
        let follows_vendor = self.draft.vendor.is_some_and(|vendor| vendor.1 == self.line);
        if follows_vendor && self.draft.status.is_none() {
            self.status(status, Spelling::Number);
        } else {
            self.draft.doubtful = Some((status, self.line));
        }
    }

    /// Takes a status's text that could also be an everyday phrase.
    pub fn everyday(&mut self, status: Status) {
        let is_outranked =
            self.draft.status.is_some_and(|(known, line)| known != status && line == self.line);
        let is_numbered = self.draft.doubtful.is_some_and(|doubtful| doubtful.0 == status);
        if is_numbered || self.draft.has_subject && !is_outranked {
            self.status(status, Spelling::Text);
        } else {
            self.doubtful(status);
        }
    }

    pub fn advice(&mut self, status: Status) {
        self.end_message();
        if self.reported & 1 << status.number() == 0 {
            self.status(status, Spelling::Text);
        }
    }

    pub fn vendor(&mut self, code: u32) {
        if let Some((status, line)) = self.draft.doubtful.take()
            && line.abs_diff(self.line) <= 1
            && (self.draft.vendor.is_some() || self.draft.status.is_none_or(|it| it.1 != line))
        {
            let current = std::mem::replace(&mut self.line, line);
            self.status(status, Spelling::Number);
            self.line = current;
        }
        if self.draft.vendor.is_some() {
            self.split();
        }
        self.draft.vendor = Some((code, self.line));
    }

    pub fn qpn(&mut self, qpn: u32) {
        match self.draft.qpn {
            Some((_, line)) if line == self.line => return,
            Some(_) => self.split(),
            None => {}
        }
        self.draft.qpn = Some((qpn, self.line));
    }

    pub fn early_qpn(&mut self, qpn: u32) {
        self.split();
        if self.early_qpns.len() == MAX_INTERLEAVED {
            self.early_qpns.pop_front();
        }
        self.early_qpns.push_back((qpn, self.line, self.line_process));
    }

    pub fn late_qpn(&mut self, qpn: u32) {
        self.draft.late_qpn.get_or_insert(qpn);
    }

    pub fn push(&mut self, line: u64, error: Error) {
        let count = self.draft.count.take().unwrap_or(1);
        self.end_message();
        let report = Report { line, count, error };
        self.reports.push_back(Held { report, is_header: false, process: None });
    }

    pub fn end_message(&mut self) {
        self.take_line();
        let draft = std::mem::take(&mut self.draft);
        self.finish(draft);
    }

    /// Ends the draft, and starts another with whatever the draft had from this later line.
    fn split(&mut self) {
        let line = self.line;
        if self.draft.status.is_none_or(|status| status.1 == line) {
            let count = self.draft.count.take_if(|_| self.draft.status.is_none());
            self.end_message();
            self.draft.count = count;
            return;
        }
        let next = Draft {
            doubtful: self.draft.doubtful.take_if(|status| status.1 == line),
            qpn: self.draft.qpn.take_if(|qpn| qpn.1 == line),
            vendor: self.draft.vendor.take_if(|vendor| vendor.1 == line),
            ..Draft::default()
        };
        let draft = std::mem::replace(&mut self.draft, next);
        self.finish(draft);
    }

    fn take_line(&mut self) {
        self.draft.driver.add(self.line_driver);
        self.draft.process = self.draft.process.or(self.line_process);
    }

    fn finish(&mut self, draft: Draft) {
        let Some((status, line)) = draft.status else { return self.amend(&draft) };
        self.reported |= 1 << status.number();
        let early = self.early_qpns.iter().rposition(|&(_, early, ref process)| {
            are_one(process, &draft.process) && line.abs_diff(early) <= reach(process)
        });
        let early = early.and_then(|index| self.early_qpns.remove(index)).map(|early| early.0);
        let completion = Completion {
            status,
            vendor_syndrome: draft.vendor.map(|vendor| vendor.0),
            qpn: draft.qpn.map(|qpn| qpn.0).or(early).or(draft.late_qpn),
            driver: draft.driver,
        };
        let report = Report {
            line: draft.header.unwrap_or(line).min(line),
            count: draft.count.unwrap_or(1),
            error: Error::Completion(completion),
        };
        let is_header = draft.header.is_some();
        self.reports.push_back(Held { report, is_header, process: draft.process });
    }

    /// Applies a message that has no failure of its own to an earlier one.
    fn amend(&mut self, draft: &Draft) {
        let line = self.line;
        if let Some(count) = draft.count
            && let Some(last) = self.reports.back()
            && line.abs_diff(last.report.line) == 1
            && draft.doubtful.is_none()
        {
            let report = Report { line, count, error: last.report.error.clone() };
            self.reports.push_back(Held { report, ..last.clone() });
        }
        let Some(qpn) = draft.late_qpn else { return };
        let mut recent = self.reports.iter_mut().rev().take(MAX_INTERLEAVED);
        if let Some(held) = recent.find(|held| are_one(&held.process, &draft.process))
            && line.abs_diff(held.report.line) <= reach(&draft.process)
            && let Error::Completion(completion) = &mut held.report.error
        {
            completion.qpn.get_or_insert(qpn);
        }
    }
}

/// Whether two lines may be from one process.
fn are_one(left: &Option<Word>, right: &Option<Word>) -> bool {
    left.zip(*right).is_none_or(|(left, right)| left.text() == right.text())
}

/// How far apart a process's two lines may be. Lines that name no process have to be adjacent.
fn reach(process: &Option<Word>) -> u64 {
    if process.is_some() { MAX_INTERLEAVED as u64 } else { 2 }
}
