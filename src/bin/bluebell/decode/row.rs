//! Finds runs of hex in a line, whatever stands before and after them.

use std::ops::Range;

/// Every driver prints sixteen bytes to a row.
pub const ROW_BYTES: usize = 16;
pub type Row = [u8; ROW_BYTES];

/// Groups of hex digits of one width, with only spaces or commas between them.
#[derive(Debug)]
pub struct Run {
    /// Where the run is on its line, the offset included.
    pub span: Range<usize>,
    /// The position in the dump, if the row states it.
    pub offset: Option<usize>,
    /// Digits in a group.
    pub width: usize,
    pub bytes: Vec<u8>,
}

/// The first run from `from` on that has a whole row, or that ends the line and so may have been wrapped.
pub fn next_run(line: &str, from: usize) -> Option<Run> {
    let mut next = next_group(line, from);
    let mut previous: Option<Range<usize>> = None;
    while let Some(first) = next {
        let mut last = first.clone();
        let mut count = 1;
        loop {
            next = next_group(line, last.end);
            match &next {
                Some(group)
                    if group.len() == first.len()
                        && adjoin(line, &last, group)
                        && !is_label(line, &last) =>
                {
                    last = group.clone();
                    count += 1;
                }
                _ => break,
            }
        }
        let ends_line = line[last.end..].trim_start().is_empty();
        // One group may be missing at either end, where other output is glued on.
        if first.len() % 2 == 0 && (ends_line || (count + 1) * first.len() >= 2 * ROW_BYTES) {
            let groups = Groups { line, span: first.start..last.end, width: first.len(), count };
            if let Some(run) = groups
                .into_run(previous, next.clone())
                .filter(|run| ends_line || run.bytes.len() >= ROW_BYTES)
            {
                return Some(run);
            }
        }
        previous = Some(last);
    }
    None
}

/// The digits of a line that holds only hex, apart from quote marks, commas and `0x`.
pub fn bare_digits(line: &str) -> Option<String> {
    let groups = line.split(is_filler).map(|group| group.strip_prefix("0x").unwrap_or(group));
    let mut digits = String::new();
    for group in groups {
        if !group.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        digits.push_str(group);
    }
    (!digits.is_empty()).then_some(digits)
}

/// Whether a character may surround bare hex.
pub fn is_filler(character: char) -> bool {
    matches!(character, ' ' | ',' | '>' | '"' | '\'' | '`')
}

/// The bytes that pairs of hex digits stand for.
pub fn parse(digits: &str) -> impl Iterator<Item = u8> {
    (0..digits.len() / 2).filter_map(|index| u8::from_str_radix(&digits[2 * index..][..2], 16).ok())
}

struct Groups<'a> {
    line: &'a str,
    span: Range<usize>,
    width: usize,
    count: usize,
}

impl Groups<'_> {
    /// Settles where the run starts and ends, given the hex on either side of it.
    fn into_run(
        mut self,
        before: Option<Range<usize>>,
        after: Option<Range<usize>>,
    ) -> Option<Run> {
        let Self { line, width, .. } = self;
        let per_row = (2 * ROW_BYTES / width).max(1);
        let before = before.filter(|group| {
            line[group.end..self.span.start]
                .trim_matches([' ', ':'])
                .trim_end_matches("0x")
                .is_empty()
        });
        let offset = before.as_ref().and_then(|group| offset(line, group, width));

        if self.count % per_row == per_row - 1 && per_row > 2 {
            let after = after.filter(|group| {
                group.len() > width && adjoin(line, &self.span, group) && !is_label(line, group)
            });
            let glued_zeros = before.as_ref().filter(|group| {
                offset.is_none()
                    && group.len() > width
                    && line[..group.end].ends_with("00000000")
                    && adjoin(line, group, &self.span)
            });
            if let Some(group) = after {
                self.span.end = group.start + width;
            } else if let Some(group) = glued_zeros {
                self.span.start = group.end - width;
            }
        } else if self.count % per_row == 1
            && self.count > 1
            && offset.is_none()
            && self.first_is_in_prefix()
        {
            self.span.start += width;
        }

        let text = &line[..self.span.end];
        let mut bytes = Vec::new();
        let mut end = self.span.start;
        let whole_rows =
            if self.count >= per_row { self.count / per_row * per_row } else { per_row };
        for _ in 0..whole_rows {
            let Some(group) = next_group(text, end) else { break };
            end = group.end;
            bytes.extend(parse(&text[group]));
        }
        let start =
            before.filter(|_| offset.is_some()).map_or(self.span.start, |group| group.start);
        let start = start - if line[..start].ends_with("0x") { 2 } else { 0 };
        (!bytes.is_empty()).then_some(Run { span: start..end, offset, width, bytes })
    }

    /// Whether the first group is the end of a time, or a date such as 20240131.
    fn first_is_in_prefix(&self) -> bool {
        let (before, rest) = self.line.split_at(self.span.start);
        let is_date = self.width == 8
            && rest.starts_with("20")
            && rest[..8].bytes().all(|byte| byte.is_ascii_digit());
        is_date || before.trim_end_matches(['.', ':']).ends_with(|c: char| c.is_ascii_digit())
    }
}

fn next_group(line: &str, from: usize) -> Option<Range<usize>> {
    let bytes = line.as_bytes();
    let mut start = from + bytes[from..].iter().position(u8::is_ascii_hexdigit)?;
    if bytes[start..].starts_with(b"0x") && bytes.get(start + 2).is_some_and(u8::is_ascii_hexdigit)
    {
        start += 2;
    }
    Some(start..start + bytes[start..].iter().take_while(|byte| byte.is_ascii_hexdigit()).count())
}

fn adjoin(line: &str, left: &Range<usize>, right: &Range<usize>) -> bool {
    let gap = &line[left.end..right.start];
    gap.strip_suffix("0x").unwrap_or(gap).bytes().all(|byte| byte == b' ' || byte == b',')
}

fn is_label(line: &str, group: &Range<usize>) -> bool {
    line[group.end..].starts_with(": ")
}

/// The offset that a group states, if it is one and not a rank or a process id.
fn offset(line: &str, group: &Range<usize>, width: usize) -> Option<usize> {
    let digits = &line[group.clone()];
    let stands_alone = !line[..group.start].ends_with('.');
    let fits = match digits.len() {
        8 => width == 2 || is_label(line, group),
        3..8 => {
            width == 2
                && !line[..group.start].ends_with(|c: char| c.is_ascii_alphabetic() && c != 'x')
        }
        _ => false,
    };
    let value = usize::from_str_radix(digits, 16).ok()?;
    (stands_alone && fits && digits.starts_with('0') && value % ROW_BYTES == 0).then_some(value)
}
