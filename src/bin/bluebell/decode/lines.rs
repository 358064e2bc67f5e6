//! Turns a file in any common encoding into numbered lines of lower-case printable ASCII, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// A longer line is handed over in pieces, all with its number.
const MAX_PIECE: usize = 64 * 1024;
const ESCAPE: char = '\x1b';
/// How syslog, JSON and shells spell the escape that starts a colour code.
const SPELLED_ESCAPES: [&str; 5] = ["#033", "\\033", "\\x1b", "\\u001b", "\\e"];
/// How syslog, JSON and HTML spell white space.
const SPELLED_SPACES: [&str; 7] = ["#011", "#012", "#015", "\\n", "\\r", "\\t", "&nbsp;"];

pub struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    raw: Vec<u8>,
    text: String,
    feeds: u64,
    returns: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        // UTF-16 with a byte order mark is transcoded. Without one, it is ASCII once its NULs are dropped.
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let input = BufReader::with_capacity(MAX_PIECE, decoded);
        Self { input, raw: Vec::new(), text: String::new(), feeds: 0, returns: 0 }
    }

    /// The next line that is not blank, and its number.
    pub fn next(&mut self) -> io::Result<Option<(u64, &str)>> {
        loop {
            // A lone carriage return always ends a line, but counts as one only in a file without line feeds.
            let number = 1 + if self.feeds > 0 { self.feeds } else { self.returns };
            let Some(end) = self.read_piece()? else { return Ok(None) };
            clean(&self.raw[..end], &mut self.text);
            self.raw.drain(..end);
            if !self.text.trim_start().is_empty() {
                return Ok(Some((number, &self.text)));
            }
        }
    }

    /// Reads on, and says how much of `raw` is the next piece.
    fn read_piece(&mut self) -> io::Result<Option<usize>> {
        while self.raw.len() < MAX_PIECE {
            let available = self.input.fill_buf()?;
            if available.is_empty() {
                return Ok((!self.raw.is_empty()).then_some(self.raw.len()));
            }
            let end = available.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let taken = end.map_or(available.len(), |end| end + 1);
            self.raw.extend(available[..taken].iter().filter(|byte| **byte != 0));
            self.input.consume(taken);
            if end.is_some() {
                let ends =
                    if self.raw.pop() == Some(b'\n') { &mut self.feeds } else { &mut self.returns };
                *ends += 1;
                return Ok(Some(self.raw.len()));
            }
        }
        // Keep any hex at the end for the next piece, so as not to cut a row in two.
        let half = self.raw.len() / 2;
        let text = self.raw[half..]
            .iter()
            .rposition(|byte| !byte.is_ascii_hexdigit() && !b" :x".contains(byte));
        Ok(Some(text.map_or(self.raw.len(), |position| half + position + 1)))
    }
}

fn clean(raw: &[u8], text: &mut String) {
    text.clear();
    for chunk in raw.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_graphic() || character == ESCAPE {
                text.push(character.to_ascii_lowercase());
            } else if character.is_whitespace() {
                text.push(' ');
            }
        }
        // Latin-1's no-break space, which web pages put between words.
        if chunk.invalid() == [0xa0] {
            text.push(' ');
        }
    }
    if text.contains('[') || text.contains(ESCAPE) {
        strip_colours(text);
    }
    if text.contains('#') || text.contains('\\') || text.contains('&') {
        for spelling in SPELLED_SPACES {
            *text = text.replace(spelling, " ");
        }
    }
}

/// Removes terminal control sequences, and colour codes whose escape was spelled out or lost.
fn strip_colours(text: &mut String) {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text.as_str();
    while let Some(bracket) = rest.find('[') {
        let (before, after) = (&rest[..bracket], &rest[bracket + 1..]);
        let command =
            after.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == '?');
        let unescaped = before
            .strip_suffix(ESCAPE)
            .or_else(|| SPELLED_ESCAPES.iter().find_map(|escape| before.strip_suffix(escape)));
        let bare_colour = command.len() < after.len() && command.starts_with('m');
        if unescaped.is_some() || bare_colour {
            plain.push_str(unescaped.unwrap_or(before));
            rest = command.get(1..).unwrap_or_default();
        } else if before.ends_with('^') && after.starts_with('[') {
            // `cat -v` spells the escape `^[`.
            plain.push_str(&before[..bracket - 1]);
            rest = after
                .trim_start_matches(|c: char| c.is_ascii_digit() || "[;?".contains(c))
                .get(1..)
                .unwrap_or_default();
        } else {
            plain.push_str(&rest[..=bracket]);
            rest = after;
        }
    }
    plain.push_str(rest);
    // `tput sgr0` also selects the character set.
    *text = if plain.contains(ESCAPE) {
        plain.replace("\x1b(b", "").replace(ESCAPE, "")
    } else {
        plain
    };
}
