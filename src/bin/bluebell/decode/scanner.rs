//! Picks the headers and rows out of each line, undoing what mail and syslog do to them.

use bluebell_mlx5::explain::Transport;
use bluebell_mlx5::wqe::BLOCK_BYTES;

use super::assembler::Assembler;
use super::dump::{CQE_BYTES, Found, Origin, Style};
use super::header;
use super::row::{self, ROW_BYTES, Row, Run};
use super::source::Source;

/// More repeats than any dump has rows in a WQE.
const MAX_REPEATS: usize = 64;
/// DPDK's rows end in ` | ` and the bytes as text.
const TEXT_COLUMN: usize = " | ".len() + ROW_BYTES;

/// No terminal is wider.
const MAX_WRAP: usize = 512;

pub struct Scanner {
    assembler: Assembler,
    bare_is_wqe: bool,
    /// The start of a row that the last line broke off.
    wrapped: Option<(Origin, Vec<u8>)>,
    /// The row on the last line, which syslog may say was repeated.
    last_row: Option<(Origin, Row)>,
    /// The last line and its number, if it had no whole row and may have been cut inside a group.
    cut: (u64, String),
}

impl Scanner {
    pub fn new(bare_is_wqe: bool) -> Self {
        Self {
            assembler: Assembler::default(),
            bare_is_wqe,
            wrapped: None,
            last_row: None,
            cut: Default::default(),
        }
    }

    /// Takes in a line, and gives what it completes.
    pub fn line(&mut self, number: u64, text: &str) -> impl Iterator<Item = Found> {
        if !text.chars().all(row::is_filler) {
            let is_mended = self.mend_group(text);
            if !is_mended {
                self.scan(number, text);
            }
            self.cut.1.clear();
            if !is_mended && self.last_row.is_none() && text.len() <= MAX_WRAP {
                self.cut.0 = number;
                self.cut.1.push_str(text);
            }
        }
        self.assembler.take_found()
    }

    /// Gives what the end of the log leaves unfinished.
    pub fn finish(&mut self) -> impl Iterator<Item = Found> {
        self.abandon_wrapped();
        self.assembler.close_all();
        self.assembler.take_found()
    }

    /// Reads a line as the rest of the last one, if a row was wrapped inside a group between them.
    fn mend_group(&mut self, text: &str) -> bool {
        let (number, start) = &self.cut;
        let rest = text.trim_start_matches(['>', ' ']);
        let before = start.bytes().rev().take_while(u8::is_ascii_hexdigit).count();
        let after = rest.bytes().take_while(u8::is_ascii_hexdigit).count();
        if before == 0 || after == 0 || !matches!(before + after, 2 | 8) {
            return false;
        }
        let whole_row = |text| row::next_run(text, 0).filter(|run| run.bytes.len() >= ROW_BYTES);
        let (number, joined) = (*number, format!("{start}{rest}"));
        let is_one_row = whole_row(rest).is_none()
            && whole_row(&joined)
                .is_some_and(|run| run.span.start < start.len() && start.len() < run.span.end);
        if is_one_row {
            self.wrapped = None;
            self.items(number, &joined, row::bare_digits(&joined).is_some());
        }
        is_one_row
    }

    fn scan(&mut self, number: u64, text: &str) {
        let bare = row::bare_digits(text);
        if bare.as_ref().is_some_and(|digits| self.continue_wrapped(digits)) {
            return;
        }
        self.abandon_wrapped();
        if self.bare_is_wqe && !self.assembler.expects_rows() {
            if let Some(digits) = bare {
                return self.assembler.report(bare_wqe(number, &digits));
            }
            if is_spoiled_hex(text) {
                return self
                    .assembler
                    .report(Found::damaged(number, "this WQE has characters that are not hex"));
            }
        }
        match (bare, repeats(text)) {
            // Unbroken hex has no rows to count, so a cut shows only in its length.
            (Some(digits), _)
                if is_unbroken(text, &digits) && digits.len() % (2 * ROW_BYTES) != 0 =>
            {
                let reason = format!(
                    "this hex is cut off, or is no CQE: it has {} of 128 digits",
                    digits.len()
                );
                self.assembler.report(Found::damaged(number, reason));
            }
            (_, Some((prefix, count, message))) => {
                if !message.trim().is_empty() {
                    self.items(number, &format!("{prefix}{message}"), false);
                }
                let already = usize::from(!message.trim().is_empty());
                if let Some((origin, row)) = self.last_row.take() {
                    for _ in already..count.min(MAX_REPEATS) {
                        self.assembler.row(&origin, &row);
                    }
                }
            }
            (bare, None) => self.items(number, text, bare.is_some()),
        }
    }

    /// Hands over a line's headers and runs in order. It has several if its line breaks were lost.
    fn items(&mut self, number: u64, text: &str, bare: bool) {
        self.last_row = None;
        let mut position = 0;
        for (start, end, header) in header::find_all(text) {
            if start >= position {
                position = self.runs(number, &text[..start], position, false);
                self.assembler.header(number, Source::of(&text[position..start]), header);
                position = end;
                self.wrapped = None;
            }
        }
        self.runs(number, text, position, bare);
    }

    /// Hands over the runs from `position` on, and returns where the last one ended.
    fn runs(&mut self, line: u64, text: &str, mut position: usize, bare: bool) -> usize {
        let mut prefix_start = position;
        while let Some(Run { span, offset, width, bytes }) = row::next_run(text, position) {
            position = span.end;
            // Hashes and ids are wide groups too, so in running text only the drivers' widths count.
            if !(bare || matches!(width, 2 | 8) || offset.is_some() || bytes.len() == CQE_BYTES) {
                continue;
            }
            let source = Source::of(text.get(prefix_start..span.start).unwrap_or_default());
            let origin = Origin {
                line,
                source,
                offset,
                style: Style { width, offsets: offset.is_some() },
                bare,
            };
            if bytes.len() < ROW_BYTES {
                self.wrapped = Some((origin, bytes));
                break;
            }
            self.assembler.rows(&origin, &bytes);
            self.last_row = bytes.last_chunk().map(|row| (origin, *row));
            if text[position..].starts_with(" | ") && offset.is_some() {
                position = text.len().min(position + TEXT_COLUMN);
            }
            prefix_start = position;
        }
        prefix_start
    }

    /// Adds a line of bare hex to the row that the line before broke off, if it fits.
    fn continue_wrapped(&mut self, digits: &str) -> bool {
        let fits = |(origin, bytes): &mut (Origin, Vec<u8>)| {
            digits.len().is_multiple_of(origin.style.width)
                && bytes.len() + digits.len() / 2 <= ROW_BYTES
        };
        let Some((origin, mut bytes)) = self.wrapped.take_if(fits) else { return false };
        bytes.extend(row::parse(digits));
        if bytes.len() == ROW_BYTES {
            self.assembler.rows(&origin, &bytes);
        } else {
            self.wrapped = Some((origin, bytes));
        }
        true
    }

    fn abandon_wrapped(&mut self) {
        if let Some((origin, bytes)) = self.wrapped.take() {
            self.assembler.part_of_row(&origin, &bytes);
        }
    }
}

fn bare_wqe(line: u64, digits: &str) -> Found {
    if !digits.len().is_multiple_of(2) {
        return Found::damaged(line, "this WQE is cut off: it has an odd number of hex digits");
    }
    let bytes: Vec<u8> = row::parse(digits).collect();
    let padded = bluebell_mlx5::explain::wqe_len(&bytes)
        .map_or(usize::MAX, |len| len.next_multiple_of(BLOCK_BYTES));
    if bytes.iter().skip(padded).any(|byte| *byte != 0) {
        return Found::damaged(
            line,
            format!("more follows this WQE's {padded} bytes; put one WQE on each line"),
        );
    }
    Found::wqe(line, &bytes, Transport::Connected)
}

/// Whether a line is a WQE with a slip in it, and not a remark or part of a driver's dump.
fn is_spoiled_hex(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_hexdigit).count();
    let others = text.chars().filter(|c| !c.is_ascii_hexdigit() && !row::is_filler(*c)).count();
    digits >= 2 * ROW_BYTES && others * 8 < digits && !text.contains(": ")
}

/// Whether a line's hex is one group, and mostly zeros as a CQE is and a hash is not.
fn is_unbroken(text: &str, digits: &str) -> bool {
    digits.len() > 2 * ROW_BYTES && text.contains(digits) && digits.contains("00000000")
}

/// Splits syslog's `message repeated 2 times: [ message]` and `last message repeated 2 times`.
fn repeats(text: &str) -> Option<(&str, usize, &str)> {
    const MARK: &str = "message repeated ";
    let (prefix, rest) = text.contains(MARK).then(|| text.split_once(MARK))??;
    let (count, message) = rest.split_once(" time")?;
    Some((
        prefix,
        count.parse().ok()?,
        message.trim_start_matches(['s', ':', ' ']).trim_start_matches('['),
    ))
}
