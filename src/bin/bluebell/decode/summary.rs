//! Folds repeated errors, and says which came first and which only follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::command::Command;
use super::dump::{Entry, Shape, as_error};
use super::render;
use super::report::{Driver, Error, Report};
use super::status::Status;
use crate::output::{HEADING, wrap};

/// Different errors that are remembered. Any others are printed each time.
const MAX_GROUPS: usize = 1000;
const MAX_QUEUES: usize = 4;
const INDENT: usize = 16;

/// What makes two errors the same. Queue pairs differ between the ranks that one fault stops.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Completion(Status, Option<u32>, Driver),
    Cqe(Vec<u8>),
    Command(Command),
}

struct Group {
    title: String,
    /// `None` for a command.
    status: Option<Status>,
    first_line: u64,
    last_line: u64,
    count: u64,
    /// One more than is printed.
    queues: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Summary {
    groups: Vec<Group>,
    index: BTreeMap<Key, usize>,
    unlisted: u64,
    /// The lines of the first error that is no flush, and of the first such completion.
    first: Option<u64>,
    first_completion: Option<u64>,
}

impl Summary {
    /// Counts a report, and says whether it is the first of its kind.
    pub fn add_report(&mut self, report: &Report) -> bool {
        let (key, status, qpn) = match &report.error {
            Error::Completion(it) => {
                (Key::Completion(it.status, it.vendor_syndrome, it.driver), Some(it.status), it.qpn)
            }
            Error::Command(command) => (Key::Command(command.clone()), None, None),
        };
        self.add(key, status, qpn, report.line, report.count, || render::title(&report.error))
    }

    /// The same for a dump, which is a repeat only if it is an error with the very same bytes.
    pub fn add_entry(&mut self, entry: &Entry) -> bool {
        let Some(error) = as_error(&entry.bytes).filter(|_| entry.shape == Shape::Cqe) else {
            return true;
        };
        let (key, status) = (Key::Cqe(entry.bytes.clone()), Status::of(error.syndrome));
        self.add(key, Some(status), None, entry.line, 1, || format!("error CQE, {}", status.text()))
    }

    /// Whether it says more than the errors themselves do.
    pub fn is_needed(&self) -> bool {
        self.groups.iter().map(|group| group.count).sum::<u64>() > 1
    }

    fn add(
        &mut self,
        key: Key,
        status: Option<Status>,
        qpn: Option<u32>,
        line: u64,
        count: u32,
        title: impl FnOnce() -> String,
    ) -> bool {
        if status != Some(Status::FLUSHED) {
            self.first.get_or_insert(line);
            self.first_completion = self.first_completion.or(status.and(Some(line)));
        }
        let known = self.index.get(&key).copied();
        // The first real error is listed however many kinds of flush came before it.
        if known.is_none() && self.groups.len() >= MAX_GROUPS && !self.is_first(status, line) {
            self.unlisted += u64::from(count);
            return true;
        }
        let index = known.unwrap_or_else(|| {
            let (title, queues) = (title(), BTreeSet::new());
            let group =
                Group { title, status, first_line: line, last_line: line, count: 0, queues };
            self.groups.push(group);
            self.index.insert(key, self.groups.len() - 1);
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        (group.last_line, group.count) = (line, group.count + u64::from(count));
        if group.queues.len() <= MAX_QUEUES {
            group.queues.extend(qpn);
        }
        known.is_none()
    }

    fn is_first(&self, status: Option<Status>, line: u64) -> bool {
        self.groups.len() <= MAX_GROUPS
            && status != Some(Status::FLUSHED)
            && self.first == Some(line)
    }

    /// What a group of flushes follows from.
    fn cause_of_flushes(&self, group: &Group) -> String {
        match self.first_completion {
            Some(line) if line <= group.first_line => {
                format!("Only flushes behind the error on line {line}.")
            }
            _ => {
                "Only flushes. The error behind them is earlier, or in the peer's log, unless the \
                  connection was closed on purpose."
                    .into()
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}Summary{HEADING:#}")?;
        let mut has_named_first = false;
        for group in &self.groups {
            let mut text = group.title.clone();
            if group.count > 1 {
                text += &format!(", {} times up to line {}", group.count, group.last_line);
            }
            if group.queues.len() > 1 {
                let queues = group.queues.iter().take(MAX_QUEUES).map(|qpn| format!("{qpn:#x}"));
                let more = if group.queues.len() > MAX_QUEUES { " and others" } else { "" };
                text += &format!(", on queue pairs {}{more}", Vec::from_iter(queues).join(", "));
            }
            if group.status == Some(Status::FLUSHED) {
                text += &format!(". {}", self.cause_of_flushes(group));
            } else if !std::mem::replace(&mut has_named_first, true) {
                text += ". This error came first: start here.";
            }
            let place = format!("  line {}", group.first_line);
            writeln!(f, "{place:width$} {}", wrap(&text, INDENT), width = INDENT - 1)?;
        }
        if self.unlisted > 0 {
            writeln!(f, "  and {} more, of too many kinds to fold", self.unlisted)?;
        }
        Ok(())
    }
}
