//! Runs the two searches, for dumps and for messages, and gives what they find in the log's order.
//!
//! Findings are held for a while, since later lines can change them: a header turns out to have a
//! dump, a second line gives the queue pair, or the log names the card.

use std::collections::{BTreeSet, VecDeque};

use super::dump::{Entry, Found, Shape, as_error};
use super::message::{Held, Reader};
use super::report::{Error, Report};
use super::scanner::Scanner;
use super::status::Status;

/// How long a finding is held, in lines.
const HOLD: u64 = 2000;
/// The same while waiting for a live log.
const LIVE_HOLD: u64 = 16;
const MAX_HELD: usize = 2048;
/// How many lines, or dumps of other hosts, may stand between a header and its dump.
const HEADER_LINES: u64 = 3;
const HEADER_DUMPS: usize = 64;

#[derive(Debug)]
pub enum Finding {
    Dump(Found),
    Report(Report),
}

pub struct Finder {
    scanner: Scanner,
    reader: Reader,
    dumps: VecDeque<Found>,
    /// The lines of headers that were reported for what they say, and so are not missing a dump.
    reported_headers: BTreeSet<u64>,
    line: u64,
    /// Findings up to this line are due.
    due: u64,
    has_read_since_pause: bool,
}

impl Finder {
    pub fn new(bare_is_wqe: bool) -> Self {
        Self {
            scanner: Scanner::new(bare_is_wqe),
            reader: Reader::default(),
            dumps: VecDeque::new(),
            reported_headers: BTreeSet::new(),
            line: 0,
            due: 0,
            has_read_since_pause: false,
        }
    }

    pub fn line(&mut self, number: u64, text: &str) {
        self.reader.line(number, text);
        self.dumps.extend(self.scanner.line(number, text));
        (self.line, self.due) = (number, number.saturating_sub(HOLD));
        self.has_read_since_pause = true;
    }

    /// The input is slow in coming. After two pauses with no line between them, nothing is held back.
    pub fn pause(&mut self) {
        self.due = self.line.saturating_sub(LIVE_HOLD);
        if !std::mem::take(&mut self.has_read_since_pause) {
            self.reader.flush();
            self.due = u64::MAX;
        }
    }

    pub fn finish(&mut self) {
        self.reader.flush();
        self.dumps.extend(self.scanner.finish());
        self.due = u64::MAX;
    }

    /// The next finding that is due.
    pub fn take(&mut self) -> Option<Finding> {
        loop {
            let dump = self.dumps.front().map(Found::line);
            // On one line, a driver's dump comes after its header, but before the program's message.
            let report = self.reader.reports().front().filter(|held| {
                dump.is_none_or(|dump| held.report.line < dump + u64::from(held.is_header))
            });
            let line = report.map(|held| held.report.line).or(dump)?;
            if line > self.due && self.dumps.len() + self.reader.reports().len() <= MAX_HELD {
                return None;
            }
            if report.is_none() {
                match self.dumps.pop_front()? {
                    Found::NoRows { line } if self.reported_headers.contains(&line) => continue,
                    found => return Some(Finding::Dump(found)),
                }
            }
            let Held { report, is_header, .. } = self.reader.take()?;
            if is_header {
                if self.dumps.iter().take(HEADER_DUMPS).any(|dump| is_dump_of(&report, dump)) {
                    continue;
                }
                self.reported_headers.insert(report.line);
                if self.reported_headers.len() > MAX_HELD {
                    self.reported_headers.pop_first();
                }
            }
            return Some(Finding::Report(report));
        }
    }
}

fn is_dump_of(header: &Report, dump: &Found) -> bool {
    match (dump, &header.error) {
        (Found::NoRows { .. }, _) => false,
        _ if dump.line() == header.line => true,
        (Found::Entry(Entry { shape: Shape::Cqe, line, bytes, .. }), Error::Completion(it)) => {
            line.abs_diff(header.line) <= HEADER_LINES
                && as_error(bytes).is_some_and(|error| Status::of(error.syndrome) == it.status)
        }
        _ => false,
    }
}
