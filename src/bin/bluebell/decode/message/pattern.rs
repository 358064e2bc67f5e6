//! Matches a form against words.
//!
//! | In a form | Stands for |
//! |---|---|
//! | `qn\|sqn` | either word |
//! | `rxe#` | `rxe` with any digits after it; alone, `#` is any digits |
//! | `..` | a few words, or none |
//! | `{qpn}` | a number, which is decimal unless it has `0x` |
//! | `{qpn:x}` | a number in hex, with or without `0x` |
//! | `{qpn:0x}` | a number with `0x` |

use super::super::status::Status;
use super::words::{Join, Word};

/// Enough for an IPv6 address with its interface and port.
const MAX_GAP: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Status,
    /// Of mlx5 or mlx4, which stands for a status.
    Syndrome,
    Vendor,
    Qpn,
    Count,
    Opcode,
    CommandStatus,
    CommandSyndrome,
}

/// Each field's name, and its largest usual value.
const FIELDS: [(Field, &str, u32); 8] = [
    (Field::Status, "status", Status::MAX),
    (Field::Syndrome, "syndrome", 0xff),
    (Field::Vendor, "vendor", 0xff),
    (Field::Qpn, "qpn", 0xff_ffff),
    (Field::Count, "count", u32::MAX),
    (Field::Opcode, "opcode", 0xffff),
    (Field::CommandStatus, "command_status", 0xff),
    (Field::CommandSyndrome, "command_syndrome", u32::MAX),
];

enum Part {
    Word(Vec<String>),
    Gap,
    Number { field: Field, max: u32, radix: u32, needs_0x: bool },
}

pub struct Pattern(Vec<Part>);

#[derive(Default)]
pub struct Match {
    /// In words.
    pub len: usize,
    /// Each field's value, and which word holds it.
    numbers: [Option<(u32, usize)>; FIELDS.len()],
}

impl Match {
    pub fn get(&self, field: Field) -> Option<u32> {
        self.numbers[field as usize].map(|number| number.0)
    }

    pub fn number_positions(&self) -> impl Iterator<Item = usize> {
        self.numbers.iter().flatten().map(|number| number.1)
    }
}

impl Pattern {
    pub fn new(form: &str) -> Self {
        let part = |part: &str| match part.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
            Some(number) => {
                let (name, style) = number.split_once(':').unwrap_or((number, ""));
                let &(field, _, max) =
                    FIELDS.iter().find(|field| field.1 == name).expect("forms name only fields");
                let radix = if style.is_empty() { 10 } else { 16 };
                Part::Number { field, max, radix, needs_0x: style == "0x" }
            }
            None if part == ".." => Part::Gap,
            None => Part::Word(part.split('|').map(String::from).collect()),
        };
        Self(form.split(' ').map(part).collect())
    }

    /// The choices for each literal word, in order.
    pub fn literals(&self) -> impl Iterator<Item = &[String]> {
        self.0
            .iter()
            .filter_map(|part| if let Part::Word(it) = part { Some(&it[..]) } else { None })
    }

    /// Matches at the start of `words`.
    pub fn find(&self, words: &[Word]) -> Option<Match> {
        find(&self.0, words, 0)
    }
}

/// A word without the digits at its end, which in `irdma0:1` go on into a port.
pub fn stem(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| byte.is_ascii_alphabetic()).map_or(0, |last| last + 1)]
}

pub fn is_literal(literal: &str, word: &Word) -> bool {
    match literal.strip_suffix('#') {
        Some(start) => start.as_bytes() == stem(word.text()),
        None => literal.as_bytes() == word.text(),
    }
}

fn find(parts: &[Part], words: &[Word], at: usize) -> Option<Match> {
    let Some((part, rest)) = parts.split_first() else {
        return Some(Match { len: at, ..Match::default() });
    };
    let word = words.get(at)?;
    match *part {
        Part::Word(ref choices) => {
            choices.iter().find(|choice| is_literal(choice, word))?;
            find(rest, words, at + 1)
        }
        Part::Gap => (at..words.len().min(at + MAX_GAP + 1))
            .take_while(|at| words[*at].join != Join::NewLine)
            .find_map(|at| find(rest, words, at)),
        Part::Number { field, max, radix, needs_0x } => {
            // With no word after it to vouch for it, a number that starts a message is a rank or a time.
            if word.is_taken || word.join == Join::NewLine && rest.is_empty() {
                return None;
            }
            let read = |word: &Word, len: usize, max: u32| {
                let is_spelled = !needs_0x || word.text().starts_with(b"0x");
                let value = word.number(radix).filter(|value| is_spelled && *value <= max)?;
                let mut found = find(rest, words, at + len)?;
                found.numbers[field as usize] = Some((value, at));
                Some(found)
            };
            let cut = words.get(at + 1).filter(|next| next.join == Join::Cut);
            // Other vendors' codes are wider than mlx5's.
            cut.and_then(|next| read(&word.glued(next), 2, max))
                .or_else(|| read(word, 1, if field == Field::Vendor { u32::MAX } else { max }))
        }
    }
}
