//! A log as one run of words, so that punctuation, and where its lines were wrapped, do not matter.

use std::ops::Range;

/// Longer words keep only their end. No form has one, and no number that is read is as long.
const MAX_WORD: usize = 22;
/// Nothing wraps lines shorter than this.
const MIN_WRAP: usize = 24;
/// How far into a line its prefix is looked for.
const PREFIX: usize = 40;

/// What stands between a word and the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Join {
    Underscore,
    Colon,
    Space,
    /// A line break that a terminal may have put inside a word.
    Cut,
    /// A line break in what may be one message.
    Wrap,
    /// A line break before what looks like another message.
    NewLine,
}

/// Letters and digits, with the sign of a number and the punctuation inside a time or an address.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    bytes: [u8; MAX_WORD],
    len: u8,
    pub join: Join,
    /// A form has used it, and no other may.
    pub is_taken: bool,
    pub line: u64,
}

impl Word {
    fn new(text: &[u8], join: Join, line: u64) -> Self {
        let text = &text[text.len().saturating_sub(MAX_WORD)..];
        let mut bytes = [0; MAX_WORD];
        bytes[..text.len()].copy_from_slice(text);
        Self { bytes, len: text.len() as u8, join, is_taken: false, line }
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    pub fn is_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|choice| choice.as_bytes() == self.text())
    }

    /// This word and the next, as they would be with no line break between them.
    pub fn glued(&self, next: &Self) -> Self {
        Self::new(&[self.text(), next.text()].concat(), self.join, self.line)
    }

    /// Its value: hex after `0x`, and otherwise in `radix`.
    pub fn number(&self, radix: u32) -> Option<u32> {
        let text = str::from_utf8(self.text()).ok().filter(|text| text.len() < MAX_WORD)?;
        match text.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            // Nobody pads a decimal code, so this is a row of a dump, or a date.
            None if radix == 10 && text.len() > 1 && text.starts_with('0') => None,
            None => u32::from_str_radix(text, radix).ok(),
        }
    }

    /// Whether it holds process and thread ids, as UCX's and NCCL's prefixes do, and is no time.
    pub fn is_process(&self) -> bool {
        let text = self.text();
        self.len >= 5 && text.contains(&b':') && !text.contains(&b'.') && !has_time(text)
    }
}

/// Splits lines into words, and judges whether each line goes on from the last.
#[derive(Default)]
pub struct Splitter {
    last_len: usize,
    last_start: [u8; 3],
    ends_in_word: bool,
}

impl Splitter {
    /// Appends the words of a line. `is_known` mends a word of the forms that a line break cut in two.
    pub fn split(
        &mut self,
        line: u64,
        text: &str,
        words: &mut Vec<Word>,
        is_known: impl Fn(&Word) -> bool,
    ) {
        let unquoted = text.trim_start_matches(['>', ' ']);
        let text = if text.starts_with('>') { unquoted } else { text }.as_bytes();
        let may_be_cut = self.ends_in_word && text.first().is_some_and(u8::is_ascii_alphanumeric);
        let mut join = if self.last_len < MIN_WRAP || self.has_prefix(unquoted.as_bytes()) {
            Join::NewLine
        } else if may_be_cut && text.len() <= self.last_len {
            Join::Cut
        } else {
            Join::Wrap
        };
        *self = Self {
            last_len: text.len(),
            last_start: unquoted.as_bytes().first_chunk().copied().unwrap_or_default(),
            ends_in_word: text.last().is_some_and(u8::is_ascii_alphanumeric),
        };

        let mut end = 0;
        while let Some(Range { start, end: next }) = next_word(text, end) {
            if end > 0 {
                join = match &text[end..start] {
                    b"_" => Join::Underscore,
                    [b':', ..] => Join::Colon,
                    _ => Join::Space,
                };
            }
            end = next;
            let word = Word::new(&text[start..end], join, line);
            match words.last_mut() {
                Some(last) if start == 0 && may_be_cut && is_known(&last.glued(&word)) => {
                    *last = last.glued(&word);
                }
                _ => words.push(word),
            }
        }
    }

    /// Whether a line starts as messages do: with a time, a bracket or a name, or as the last one did.
    fn has_prefix(&self, text: &[u8]) -> bool {
        let start = &text[..text.len().min(PREFIX)];
        let first = start.split(|byte| *byte == b' ').next().unwrap_or_default();
        // `12: ` is a rank only among other ranks. Elsewhere it is the end of `Failed status 12: `.
        let is_name =
            !first.first().is_some_and(u8::is_ascii_digit) || self.last_start[0].is_ascii_digit();
        start.starts_with(b"[")
            || start.starts_with(&self.last_start)
            || has_time(start)
            || first.len() > 1 && first.ends_with(b":") && is_name
    }
}

fn next_word(text: &[u8], mut start: usize) -> Option<Range<usize>> {
    while start < text.len() && !is_in_word(text, start) {
        start += 1;
    }
    let mut end = start;
    while end < text.len() && is_in_word(text, end) {
        end += 1;
    }
    (start < end).then_some(start..end)
}

#[inline]
fn is_in_word(text: &[u8], at: usize) -> bool {
    let digit_follows = || text.get(at + 1).is_some_and(u8::is_ascii_digit);
    let follows_digit = || at > 0 && text[at - 1].is_ascii_digit();
    match text[at] {
        b'a'..=b'z' | b'0'..=b'9' => true,
        b'-' => digit_follows(),
        b'.' | b':' => digit_follows() && follows_digit(),
        _ => false,
    }
}

fn has_time(text: &[u8]) -> bool {
    text.windows(7).any(|time| {
        matches!(
            time,
            [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9']
        )
    })
}
