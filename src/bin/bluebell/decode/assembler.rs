//! Decides which dump each row belongs to.

use bluebell_mlx5::cqe::ErrorCqe;
use bluebell_mlx5::cqe::{Kind, Syndrome};
use bluebell_mlx5::explain::Transport;
use bluebell_mlx5::wqe::ControlSegment;
use zerocopy::FromBytes;

use super::dump::{CQE_BYTES, Dump, Found, Origin, Shape, as_error, is_last_row};
use super::header::{Content, Header};
use super::row::{ROW_BYTES, Row};
use super::source::Source;

/// Dumps in progress at once, one for each process that is failing.
const MAX_OPEN: usize = 1024;
/// Lines of other output after which a dump is given up.
const MAX_GAP: u64 = 1000;

#[derive(Default)]
pub struct Assembler {
    /// Unfinished dumps, oldest first.
    open: Vec<Dump>,
    found: Vec<Found>,
    /// The last failed send, whose WQE may be dumped next.
    failed_send: Option<(ErrorCqe, Transport)>,
}

impl Assembler {
    pub fn take_found(&mut self) -> impl Iterator<Item = Found> {
        self.found.drain(..)
    }

    pub fn report(&mut self, found: Found) {
        self.found.push(found);
    }

    /// Whether a driver's header has announced rows that have not all come.
    pub fn expects_rows(&self) -> bool {
        self.open.iter().any(Dump::is_announced)
    }

    pub fn header(&mut self, line: u64, source: Source, header: Header) {
        // Two processes may print their CQE headers before either prints a row, so those stay open.
        self.close(|dump| match dump.style {
            Some(_) => dump.source.printed(&source),
            None => dump.content() != Content::Cqe && dump.source.resembles(&source),
        });
        let failed_wqe = self.failed_send.map(|(error, _)| error.wqe_counter.get());
        self.open(line, Dump::announced(line, source, header, failed_wqe));
    }

    /// Takes a run of whole rows.
    pub fn rows(&mut self, origin: &Origin, mut bytes: &[u8]) {
        let mut origin = origin.clone();
        if bytes.len() >= CQE_BYTES && origin.offset.is_none() {
            // A whole CQE on one line continues nothing.
            self.close(|dump| {
                dump.style.is_some()
                    && dump.content() == Content::Cqe
                    && dump.source == origin.source
            });
            if bytes.len() == 2 * CQE_BYTES && bytes[..CQE_BYTES].iter().all(|byte| *byte == 0) {
                bytes = &bytes[CQE_BYTES..];
            }
        }
        for row in bytes.as_chunks().0 {
            self.row(&origin, row);
            origin.offset = origin.offset.map(|offset| offset + ROW_BYTES);
        }
    }

    pub fn row(&mut self, origin: &Origin, row: &Row) {
        self.close(|dump| origin.line - dump.last_line.min(origin.line) > MAX_GAP);
        let index = self.dump_for(origin).or_else(|| self.join_numbered(origin, row));
        let index = index.unwrap_or_else(|| {
            let dump = self.unannounced(origin, row);
            self.open(origin.line, dump)
        });
        let already = self.found.len();
        if self.open[index].push(origin, row, &mut self.found) {
            self.open.remove(index);
        }
        for found in &self.found[already..] {
            if let Found::Entry(entry) = found
                && entry.shape == Shape::Cqe
                && let Some(error) = as_error(&entry.bytes)
                && error.ownership.kind() == Kind::REQUESTER_ERROR
                && error.syndrome != Syndrome::FLUSHED
            {
                self.failed_send = Some((error, entry.transport));
            }
        }
    }

    /// Notes a row that was never finished. A dump in progress will report the loss itself.
    pub fn part_of_row(&mut self, origin: &Origin, bytes: &[u8]) {
        if origin.bare && self.open.is_empty() && bytes.len() >= 8 && bytes.starts_with(&[0; 4]) {
            self.report(Found::cut_off(origin.line, "CQE", bytes.len(), CQE_BYTES));
        }
    }

    pub fn close_all(&mut self) {
        self.close(|_| true);
    }

    /// The open dump that a row continues or begins.
    fn dump_for(&mut self, origin: &Origin) -> Option<usize> {
        self.close(|dump| {
            dump.style.is_some() && dump.source == origin.source && !dump.continues_with(origin)
        });
        let begins = origin.offset.unwrap_or(0) == 0;
        let newest = |test: &dyn Fn(&Dump) -> bool| self.open.iter().rposition(test);
        newest(&|dump| dump.style.is_some() && dump.source == origin.source)
            .or_else(|| newest(&|dump| dump.style.is_none() && origin.source.printed(&dump.source)))
            .or_else(|| {
                newest(&|dump| dump.continues_with(origin) && dump.source.resembles(&origin.source))
            })
            .or_else(|| {
                newest(&|dump| dump.style.is_none() && begins && origin.line <= dump.last_line + 2)
            })
    }

    /// A header and four adjacent rows that end as a CQE does, each from a source that has printed no
    /// other, are one dump behind a prefix that counts lines.
    fn join_numbered(&mut self, origin: &Origin, row: &Row) -> Option<usize> {
        let [.., first, second, third] = &mut self.open[..] else { return None };
        if !is_last_row(row) || !first.absorb([second, third], origin) {
            return None;
        }
        self.open.truncate(self.open.len() - 2);
        Some(self.open.len() - 1)
    }

    /// Starts a dump that has no header. It is a WQE only if it is the very one that just failed.
    fn unannounced(&self, origin: &Origin, row: &Row) -> Dump {
        let control = ControlSegment::read_from_bytes(row).ok().map(|control| control.word);
        let failed = self.failed_send.zip(control).filter(|((error, _), word)| {
            (error.queue.qpn(), error.wqe_counter.get()) == (word.qpn(), word.index())
                && word.units() > 0
        });
        match failed {
            Some(((_, transport), _)) => {
                let header = Header { content: Content::Wqe, transport, len: None, certain: true };
                Dump::announced(origin.line, origin.source.clone(), header, None)
            }
            None => Dump::unannounced(origin),
        }
    }

    fn open(&mut self, line: u64, dump: Dump) -> usize {
        self.close(|dump| line - dump.last_line.min(line) > MAX_GAP);
        if self.open.len() == MAX_OPEN {
            self.found.extend(self.open.remove(0).close());
        }
        self.open.push(dump);
        self.open.len() - 1
    }

    fn close(&mut self, ended: impl Fn(&Dump) -> bool) {
        self.found.extend(self.open.extract_if(.., |dump| ended(dump)).filter_map(Dump::close));
    }
}
