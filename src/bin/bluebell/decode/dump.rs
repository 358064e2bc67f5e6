//! One dump in the making: when it is whole, and what to say when it is not.

use bluebell_mlx5::cqe::{Cqe64, ErrorCqe, Format, Kind};
use bluebell_mlx5::explain::{self, Transport};
use bluebell_mlx5::wqe::{MAX_UNITS, UNIT_BYTES};
use zerocopy::FromBytes;

use super::header::{Content, Header};
use super::ring::Ring;
use super::row::{ROW_BYTES, Row};
use super::source::Source;

pub const CQE_BYTES: usize = size_of::<Cqe64>();
pub const MAX_WQE_BYTES: usize = MAX_UNITS * UNIT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Cqe,
    Wqe,
}

/// A whole CQE or WQE.
#[derive(Debug)]
pub struct Entry {
    pub line: u64,
    pub shape: Shape,
    pub transport: Transport,
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub enum Found {
    Entry(Entry),
    Damaged {
        line: u64,
        reason: String,
    },
    /// A CQE's header alone, which is a cut-off dump unless the header itself gives the error.
    NoRows {
        line: u64,
    },
}

impl Found {
    pub fn line(&self) -> u64 {
        let (Self::Entry(Entry { line, .. }) | Self::Damaged { line, .. } | Self::NoRows { line }) =
            self;
        *line
    }

    pub fn cqe(line: u64, bytes: &[u8], transport: Transport) -> Self {
        Self::Entry(Entry { line, shape: Shape::Cqe, transport, bytes: bytes.to_vec() })
    }

    pub fn wqe(line: u64, bytes: &[u8], transport: Transport) -> Self {
        let len = explain::wqe_len(bytes).unwrap_or(UNIT_BYTES);
        match bytes.get(..len) {
            Some(bytes) => {
                Self::Entry(Entry { line, shape: Shape::Wqe, transport, bytes: bytes.to_vec() })
            }
            None => Self::cut_off(line, "WQE", bytes.len(), len),
        }
    }

    pub fn damaged(line: u64, reason: impl Into<String>) -> Self {
        Self::Damaged { line, reason: reason.into() }
    }

    pub fn cut_off(line: u64, what: &str, present: usize, needed: usize) -> Self {
        Self::damaged(
            line,
            format!("this {what} dump is cut off: it has {present} of {needed} bytes"),
        )
    }
}

/// How a driver prints its rows. Rows of different styles are never one dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub width: usize,
    pub offsets: bool,
}

/// Where a row was found.
#[derive(Clone, Debug)]
pub struct Origin {
    pub line: u64,
    pub source: Source,
    pub offset: Option<usize>,
    pub style: Style,
    /// Whether the line held nothing but hex.
    pub bare: bool,
}

#[derive(Debug)]
pub struct Dump {
    pub source: Source,
    /// Known from the first row on.
    pub style: Option<Style>,
    pub last_line: u64,
    first_line: u64,
    header: Option<Header>,
    ring: Option<Ring>,
    /// For a CQE only the last four rows, since rows without offsets show where a dump ends but not where it starts.
    bytes: Vec<u8>,
    /// The lines of the last four rows.
    row_lines: [u64; 4],
    present: usize,
    next_offset: usize,
    bare: bool,
}

impl Dump {
    /// `failed_wqe` is the counter of the WQE to pick out of a send ring.
    pub fn announced(line: u64, source: Source, header: Header, failed_wqe: Option<u16>) -> Self {
        Self {
            header: Some(header),
            ring: Ring::new(&header, failed_wqe),
            ..Self::new(line, source)
        }
    }

    pub fn unannounced(origin: &Origin) -> Self {
        Self::new(origin.line, origin.source.clone())
    }

    fn new(line: u64, source: Source) -> Self {
        Self {
            source,
            style: None,
            last_line: line,
            first_line: line,
            header: None,
            ring: None,
            bytes: Vec::new(),
            row_lines: [line; 4],
            present: 0,
            next_offset: 0,
            bare: true,
        }
    }

    pub fn content(&self) -> Content {
        self.header.map_or(Content::Cqe, |header| header.content)
    }

    pub fn is_announced(&self) -> bool {
        self.header.is_some_and(|header| header.certain)
    }

    /// Whether a row can come next. A gap in the offsets leaves the dump short, but does not start another.
    pub fn continues_with(&self, origin: &Origin) -> bool {
        self.style == Some(origin.style)
            && origin.offset.is_none_or(|offset| offset >= self.next_offset)
    }

    /// Takes the lone rows of two other dumps, if those lie between a CQE's first row and `last`.
    pub fn absorb(&mut self, middle: [&Self; 2], last: &Origin) -> bool {
        let is_row = |dump: &Self, index: usize| {
            dump.present == ROW_BYTES
                && dump.style == Some(last.style)
                && dump.last_line == self.last_line + index as u64
                && (!last.style.offsets || dump.next_offset == (index + 1) * ROW_BYTES)
        };
        let fits = self.is_announced()
            && self.content() == Content::Cqe
            && is_row(self, 0)
            && (1..).zip(middle).all(|(index, dump)| dump.header.is_none() && is_row(dump, index))
            && last.line == self.last_line + 3;
        if fits {
            self.bytes.extend(middle.iter().flat_map(|dump| &dump.bytes));
            (self.present, self.next_offset) = (self.bytes.len(), self.bytes.len());
        }
        fits
    }

    /// Adds a row, and returns whether the dump has ended.
    pub fn push(&mut self, origin: &Origin, row: &Row, found: &mut Vec<Found>) -> bool {
        self.source.clone_from(&origin.source);
        self.style = Some(origin.style);
        self.last_line = origin.line;
        self.row_lines.rotate_left(1);
        self.row_lines[3] = origin.line;
        self.bare &= origin.bare;
        self.present += ROW_BYTES;
        self.next_offset = origin.offset.map_or(self.present, |offset| offset + ROW_BYTES);
        let unbroken = self.next_offset == self.present;

        if let Some(ring) = &mut self.ring {
            if unbroken {
                found.extend(ring.push(origin.line, row));
            }
            return unbroken && Some(self.present) == self.stated_len();
        }
        if self.content() == Content::Cqe && self.bytes.len() == CQE_BYTES {
            self.bytes.drain(..ROW_BYTES);
        }
        if self.bytes.len() < MAX_WQE_BYTES {
            self.bytes.extend(row);
        }
        match self.content() {
            Content::Wqe if unbroken && self.present >= self.needed() => {
                found.push(Found::wqe(self.first_line, &self.bytes, self.transport()));
                true
            }
            Content::Cqe if origin.style.offsets => self.end_by_offset(found),
            Content::Cqe => self.end_by_content(row, found),
            _ => false,
        }
    }

    fn end_by_offset(&mut self, found: &mut Vec<Found>) -> bool {
        let whole = self.present == self.needed() && self.next_offset == self.present;
        let wanted =
            whole && (self.is_announced() || self.is_credible_error() || self.is_pasted_success());
        if wanted {
            found.push(Found::cqe(self.first_line, &self.bytes, self.transport()));
        }
        wanted
    }

    /// Without offsets, only the last row of an error CQE shows that a dump has ended.
    fn end_by_content(&mut self, row: &Row, found: &mut Vec<Found>) -> bool {
        let exact = self.present == CQE_BYTES;
        let expected_error =
            exact && (self.is_announced() || self.bare) && as_error(&self.bytes).is_some();
        if expected_error || self.is_credible_error() || exact && self.is_pasted_success() {
            if !exact {
                found.push(Found::cut_off(
                    self.first_line,
                    "CQE",
                    (self.present - CQE_BYTES).min(CQE_BYTES - ROW_BYTES),
                    CQE_BYTES,
                ));
            }
            let line = if exact { self.first_line } else { self.row_lines[0] };
            found.push(Found::cqe(line, &self.bytes, self.transport()));
            return true;
        }
        let lacks_rows = self.present < CQE_BYTES
            && is_last_row(row)
            && (self.is_announced() || row.starts_with(&[0; 2]));
        if lacks_rows {
            found.push(Found::cut_off(self.first_line, "CQE", self.present, CQE_BYTES));
        }
        lacks_rows
    }

    /// What there is to say of a dump that never ended. Stray hex that looks like no CQE gets no remark.
    pub fn close(self) -> Option<Found> {
        let rows = (self.present / ROW_BYTES) as u64;
        // Line numbers go back at the first line feed, if lone carriage returns came before it.
        let compact = self.last_line.saturating_sub(self.first_line) <= 2 * rows;
        let starts_like_cqe = rows >= 2
            && compact
            && self.next_offset == self.present
            && self.bytes.starts_with(&[0; ROW_BYTES]);
        let ends_like_cqe =
            self.next_offset == CQE_BYTES && self.bytes.last_chunk().is_some_and(is_last_row);
        let is_pasted = rows > 0 && self.bare && self.bytes.windows(3).any(|bytes| bytes == [0; 3]);
        let is_short = self.present < self.needed();
        let is_expected = self.is_announced() || is_pasted || self.header.is_some() && rows > 0;
        if !(is_expected || is_short && (starts_like_cqe || ends_like_cqe)) {
            return None;
        }
        let what = match self.content() {
            Content::Cqe => "CQE",
            Content::Wqe => "WQE",
            _ => "ring",
        };
        Some(if rows == 0 && self.content() == Content::Cqe && self.needed() == CQE_BYTES {
            Found::NoRows { line: self.first_line }
        } else if is_short {
            Found::cut_off(self.first_line, what, self.present, self.needed())
        } else if self.header.is_some() {
            Found::damaged(
                self.first_line,
                format!("this {what} dump is cut off, or mixed with another"),
            )
        } else {
            Found::damaged(
                self.first_line,
                "this hex is cut off, or is no CQE; if it is a WQE, pass --wqe",
            )
        })
    }

    fn stated_len(&self) -> Option<usize> {
        self.header.and_then(|header| header.len)
    }

    fn needed(&self) -> usize {
        let implied =
            if self.content() == Content::Wqe { explain::wqe_len(&self.bytes) } else { None };
        self.stated_len().or(implied).unwrap_or(CQE_BYTES)
    }

    fn transport(&self) -> Transport {
        self.header.map_or(Transport::Connected, |header| header.transport)
    }

    /// Whether the last four rows are an error CQE on their own evidence. Real ones are largely zeros.
    fn is_credible_error(&self) -> bool {
        let zeros = self.bytes.iter().filter(|byte| **byte == 0).count();
        self.bytes.len() == CQE_BYTES
            && self.bytes.last_chunk().is_some_and(is_last_row)
            && zeros >= ROW_BYTES
    }

    /// No driver dumps a successful CQE, but someone may paste one as bare hex.
    fn is_pasted_success(&self) -> bool {
        Cqe64::read_from_bytes(&self.bytes).is_ok_and(|cqe| {
            let kind = cqe.ownership.kind();
            let opcode_fits = kind != Kind::REQUESTER || cqe.queue.opcode().name().is_some();
            let starts_empty = cqe.ownership.format() != Format::PLAIN
                || self.bytes[4..ROW_BYTES].starts_with(&[0; 4]);
            self.bare
                && self.header.is_none()
                && kind.0 <= Kind::SEND_INVALIDATE.0
                && opcode_fits
                && starts_empty
                && cqe.queue.qpn() != 0
        })
    }
}

pub fn as_error(bytes: &[u8]) -> Option<ErrorCqe> {
    Cqe64::read_from_bytes(bytes).ok()?.error()
}

/// Whether a row has an error opcode and a known syndrome where a CQE's last row has them.
pub fn is_last_row(row: &Row) -> bool {
    let mut cqe = [0; CQE_BYTES];
    cqe[CQE_BYTES - ROW_BYTES..].copy_from_slice(row);
    as_error(&cqe).is_some_and(|error| {
        error.syndrome.name().is_some() && error.ownership.format() == Format::PLAIN
    })
}
