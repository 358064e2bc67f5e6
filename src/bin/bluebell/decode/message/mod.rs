//! Finds the errors that programs report in words.
//!
//! The log becomes a run of [`words`]. Each of the [`forms`] that fits there, as a [`pattern`], gives
//! a piece of a report, and the [`collector`] puts the pieces together.

mod collector;
mod forms;
mod pattern;
mod words;

use std::collections::VecDeque;

use bluebell_mlx5::cqe::Syndrome;

pub use collector::Held;

use super::command::{self, Command, Fault};
use super::report::{Driver, Error};
use super::status::Status;
use collector::{Collector, Spelling};
use forms::Meaning;
use pattern::{Field, Match};
use words::{Join, Splitter, Word};

/// A word is read once this many follow it, which is more than any form covers.
const AHEAD: usize = 64;
/// The most words in a command's name, with its opcode.
const BEHIND: usize = 10;
/// A message has ended after this many words that mean nothing, even if its line has not.
const MAX_IDLE: usize = 48;

#[derive(Default)]
pub struct Reader {
    splitter: Splitter,
    words: Vec<Word>,
    /// The next word to read.
    at: usize,
    /// How many more words belong to a form that has begun.
    covered: usize,
    idle: usize,
    collector: Collector,
}

impl Reader {
    pub fn line(&mut self, number: u64, text: &str) {
        let has_unread = self.at < self.words.len();
        let is_known = |word: &Word| has_unread && forms::ALL.know(word);
        self.splitter.split(number, text, &mut self.words, is_known);
        self.read_until(self.words.len().saturating_sub(AHEAD));
    }

    /// Reads the last words without waiting for more.
    pub fn flush(&mut self) {
        self.read_until(self.words.len());
        self.collector.end_message();
    }

    /// The reports that have not been taken, in the log's order.
    pub fn reports(&self) -> &VecDeque<Held> {
        &self.collector.reports
    }

    /// The oldest report. If its message names no card, the rest of the log so far speaks for it.
    pub fn take(&mut self) -> Option<Held> {
        let mut held = self.collector.reports.pop_front()?;
        if let Error::Completion(completion) = &mut held.report.error
            && completion.driver == Driver::Unnamed
        {
            completion.driver = self.collector.driver;
        }
        Some(held)
    }

    fn read_until(&mut self, end: usize) {
        while self.at < end {
            self.read_word();
            self.at += 1;
        }
        if self.at > 8 * AHEAD {
            self.words.drain(..self.at - BEHIND);
            self.at = BEHIND;
        }
    }

    fn read_word(&mut self) {
        let word = self.words[self.at];
        self.idle += 1;
        if self.idle == MAX_IDLE
            || word.join == Join::NewLine && self.covered == 0 && !self.is_at_detail()
        {
            self.collector.end_message();
        }
        self.covered = self.covered.saturating_sub(1);
        // A word that was mended across a line break leaves the next without one.
        if word.join >= Join::Cut || self.behind(1).is_some_and(|last| last.line != word.line) {
            self.collector.start_line(word.line);
        }
        if word.is_process() {
            self.collector.process(word);
        }
        for (pattern, meaning) in forms::ALL.starting(&word) {
            if self.words[self.at].is_taken {
                break;
            }
            let Some(found) = pattern.find(&self.words[self.at..]) else { continue };
            self.idle = 0;
            self.covered = self.covered.max(found.len - 1);
            self.apply(*meaning, &found);
        }
    }

    /// Whether a vendor's code or a queue pair starts here, as when each field has a line of its own.
    fn is_at_detail(&self) -> bool {
        let words = &self.words[self.at..];
        forms::ALL.starting(&words[0]).any(|(pattern, meaning)| {
            *meaning == Meaning::Numbers
                && pattern.find(words).is_some_and(|found| {
                    found.get(Field::Status).or(found.get(Field::Syndrome)).is_none()
                })
        })
    }

    fn apply(&mut self, meaning: Meaning, found: &Match) {
        let numbered = found.get(Field::Status).and_then(Status::new).or_else(|| {
            let syndrome = found.get(Field::Syndrome).filter(|syndrome| *syndrome != 0)?;
            Some(Status::of(Syndrome(syndrome as u8)))
        });
        let qpn = found.get(Field::Qpn);
        if !matches!(meaning, Meaning::Doubtful | Meaning::Driver(_)) {
            found.number_positions().for_each(|at| self.words[self.at + at].is_taken = true);
        }
        match meaning {
            Meaning::Numbers | Meaning::Header => {
                numbered.inspect(|status| self.collector.status(*status, Spelling::Number));
                if meaning == Meaning::Header {
                    self.collector.header();
                }
            }
            Meaning::Doubtful => {
                numbered.inspect(|status| self.collector.doubtful(*status));
            }
            Meaning::Trailing if self.is_trailing_code(found) => {}
            Meaning::Trailing => return,
            Meaning::QueueBefore => return self.collector.early_qpn(qpn.unwrap_or_default()),
            Meaning::QueueAfter => return self.collector.late_qpn(qpn.unwrap_or_default()),
            Meaning::Enum(status) => self.name(status, Spelling::Enum, found.len),
            Meaning::Text(status) => self.name(status, Spelling::Text, found.len),
            Meaning::Everyday(status) => self.everyday(status, found.len),
            Meaning::Advice(status) => self.collector.advice(status),
            Meaning::Subject => self.collector.subject(),
            Meaning::Repeats => self.collector.count(found.get(Field::Count).unwrap_or(1).max(1)),
            Meaning::Driver(name) => self.collector.driver(Driver::Named(name)),
            Meaning::Command(fault) => self.command(fault, self.command_behind(), found),
            Meaning::Devx(at) => self.command(Fault::Refused, self.command_ahead(at), found),
            Meaning::Nothing => self.take_words(found.len),
        }
        qpn.inspect(|qpn| self.collector.qpn(*qpn));
        found.get(Field::Vendor).inspect(|code| self.collector.vendor(*code));
    }

    /// Whether a `syndrome` follows a status's text, and is not the card's number for a status.
    fn is_trailing_code(&self, found: &Match) -> bool {
        let code = found.get(Field::Vendor).and_then(|code| u8::try_from(code).ok());
        self.behind(1).is_some_and(|word| word.is_taken && word.is_any(&["error", "exceeded"]))
            && code.is_some_and(|code| Status::of(Syndrome(code)) == Status::GENERAL)
    }

    fn behind(&self, distance: usize) -> Option<&Word> {
        self.words.get(self.at.checked_sub(distance)?)
    }

    /// The word after the next `len`, if it is on the same line.
    fn after(&self, len: usize) -> Option<&Word> {
        self.words.get(self.at + len).filter(|word| word.join < Join::Cut)
    }

    fn take_words(&mut self, len: usize) {
        self.words[self.at..][..len].iter_mut().for_each(|word| word.is_taken = true);
    }

    fn name(&mut self, status: Status, spelling: Spelling, len: usize) {
        self.take_words(len);
        self.collector.status(status, spelling);
    }

    /// Takes a phrase such as `fatal error` where it is a value, and not a heading or part of a sentence.
    fn everyday(&mut self, status: Status, len: usize) {
        let (before, after) = (self.behind(1), self.after(len));
        let is_number = |word: &Word| word.number(10) == Some(status.number().into());
        let is_numbered = after.is_some_and(is_number) || before.is_some_and(is_number);
        let is_labelled = before.is_some_and(|word| word.is_any(&["status"]));
        // After a line break, the subject of the last line may not be this one's.
        let is_adrift = self.words[self.at].join >= Join::Cut && !is_numbered && !is_labelled;
        let is_prose = before.is_some_and(|word| word.is_any(&["a", "qp", "device"]))
            || self.words[self.at + 1].join == Join::Underscore
            || after.is_some_and(|word| {
                word.join == Join::Colon && !is_numbered
                    || word.is_any(&["in", "occurred", "detected", "during", "while", "from"])
            });
        if is_numbered && is_labelled {
            self.name(status, Spelling::Text, len);
        } else if !is_prose && is_adrift {
            self.collector.doubtful(status);
        } else if !is_prose {
            self.take_words(len);
            self.collector.everyday(status);
        }
    }

    fn command(&mut self, fault: Fault, (name, opcode): Named, found: &Match) {
        let (name, opcode) = match fault {
            Fault::RefusedByMlx4 => (None, found.get(Field::Opcode)),
            _ => (opcode.and_then(command::name_of).map(String::from).or(name), opcode),
        };
        let status = found.get(Field::CommandStatus);
        let syndrome = found.get(Field::CommandSyndrome);
        let command = Command { name, opcode, status, syndrome, fault };
        self.collector.push(self.words[self.at].line, Error::Command(command));
    }

    /// Reads the `CREATE_QP(0x500)` that stands before this word.
    fn command_behind(&self) -> Named {
        let mut words = &self.words[self.at.saturating_sub(BEHIND)..self.at];
        if let [rest @ .., last] = words
            && last.is_any(&["async"])
        {
            words = rest;
        }
        let (words, opcode) = match words {
            [rest @ .., last] if last.text().starts_with(b"0x") => (rest, *last),
            [rest @ .., first, last] if last.join == Join::Cut => (rest, first.glued(last)),
            _ => return (None, None),
        };
        let start = words.iter().rposition(|word| word.join != Join::Underscore);
        // Linux prints `unknown command opcode`, and VFIO `mlx5_vfio_op_code`.
        let has_name = words.last().is_some_and(|word| !word.is_any(&["opcode", "code"]));
        let name = start.filter(|start| has_name && words[*start].join != Join::Cut);
        let opcode = opcode.number(16).filter(|_| opcode.text().starts_with(b"0x"));
        (name.filter(|_| opcode.is_some()).and_then(|start| identifier(&words[start..])), opcode)
    }

    /// Reads the `QP`, `CREATE_MKEY` or `503` by which UCX names a command, `at` words on.
    fn command_ahead(&self, at: usize) -> Named {
        let words = &self.words[self.at..];
        let opcode = words[at].number(16).filter(|opcode| command::name_of(*opcode).is_some());
        let len = 1 + words[at + 1..].iter().take_while(|it| it.join == Join::Underscore).count();
        let is_name = !words[at].is_any(&["failed"]) && words[at].number(10).is_none();
        let name = identifier(&words[at..at + len]).filter(|_| is_name).map(|name| {
            match words[at - 1].text() {
                b"create" if !name.starts_with("CREATE") => format!("CREATE_{name}"),
                b"query" if !name.starts_with("QUERY") => format!("QUERY_{name}"),
                b"devx" => format!("{name}_QP"),
                _ => name,
            }
        });
        (name, opcode)
    }
}

/// A command's name and opcode.
type Named = (Option<String>, Option<u32>);

/// Joins words into a C identifier. This is the only text of a log that is ever printed.
fn identifier(words: &[Word]) -> Option<String> {
    let name = words.iter().map(Word::text).collect::<Vec<_>>().join(&b'_').to_ascii_uppercase();
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    String::from_utf8(name).ok().filter(|_| is_plain && words.len() < BEHIND)
}
