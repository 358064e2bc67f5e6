//! Cutting declarations into words, numbers and punctuation.

use std::format;
use std::vec::Vec;

use super::SchemaError;

const MAX_TEXT: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Token<'t> {
    pub text: &'t str,
    pub line: usize,
}

pub(super) fn cut(text: &str) -> Result<Vec<Token<'_>>, SchemaError> {
    if text.len() > MAX_TEXT {
        return Err(SchemaError::new(None, format!("it is longer than {} MiB", MAX_TEXT >> 20)));
    }
    let (mut rest, mut line, mut tokens) = (text.trim_start_matches('\u{feff}'), 1, Vec::new());
    while let Some(first) = rest.chars().next() {
        let is_in_word = |letter: char| {
            letter.is_alphanumeric() || letter == '_' || (letter == '.' && first.is_ascii_digit())
        };
        let through = |end: &str, from: usize| {
            rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len())
        };
        let (len, is_kept) = match first {
            _ if first.is_whitespace() => (first.len_utf8(), false),
            '/' if rest.starts_with("//") => (rest.find(['\n', '\r']).unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => (through("*/", 2), false),
            'r' if rest.starts_with("r#\"") => (through("\"#", 3), true),
            'r' if rest.starts_with("r#") => (2, false),
            '"' => (quoted(rest), true),
            // A character, unless it is a lifetime.
            '\'' if rest[1..].starts_with('\\') || rest.chars().nth(2) == Some('\'') => {
                (quoted(rest), true)
            }
            _ if is_in_word(first) => {
                (rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()), true)
            }
            _ => (first.len_utf8(), true),
        };
        let text;
        (text, rest) = rest.split_at(len);
        tokens.extend(is_kept.then_some(Token { text, line }));
        line += text.matches('\n').count();
    }
    Ok(tokens)
}

/// The length of what the first byte of `text` opens.
fn quoted(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while bytes.get(at).is_some_and(|&byte| byte != bytes[0]) {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// What is left to read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a, 't> {
    rest: &'a [Token<'t>],
    /// Of the last token that was taken.
    pub line: usize,
}

impl<'a, 't> Cursor<'a, 't> {
    pub fn new(rest: &'a [Token<'t>]) -> Self {
        Self { rest, line: rest.first().map_or(1, |token| token.line) }
    }

    pub fn peek(&self) -> Option<&'t str> {
        self.rest.first().map(|token| token.text)
    }

    pub fn take(&mut self) -> Option<&'t str> {
        let token = self.rest.split_off_first()?;
        self.line = token.line;
        Some(token.text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.peek() == Some(text) && self.take().is_some()
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> SchemaError {
        SchemaError::new(Some(self.line), problem)
    }

    pub fn unexpected(&self, wanted: &str) -> SchemaError {
        match self.rest.first() {
            Some(found) => SchemaError::new(
                Some(found.line),
                format!("expected {wanted}, and found `{}`", found.text.escape_debug()),
            ),
            None => self.error(format!("expected {wanted} after this")),
        }
    }

    pub fn expect(&mut self, text: &str) -> Result<(), SchemaError> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    pub fn name(&mut self) -> Result<&'t str, SchemaError> {
        let name =
            self.peek().filter(|text| is_name(text)).ok_or_else(|| self.unexpected("a name"))?;
        self.take();
        Ok(name)
    }

    /// A name that may have a path before it.
    pub fn last_name(&mut self) -> Result<&'t str, SchemaError> {
        loop {
            while self.eat(":") {}
            let name = self.name()?;
            if !matches!(self.rest, [Token { text: ":", .. }, Token { text: ":", .. }, ..]) {
                return Ok(name);
            }
        }
    }

    /// Takes a bracket and all up to its partner, and gives what lies between.
    pub fn group(&mut self) -> Result<Self, SchemaError> {
        let mut depth = 0_usize;
        let end = self.rest.iter().position(|token| {
            depth += usize::from(matches!(token.text, "(" | "[" | "{"));
            depth = depth.saturating_sub(matches!(token.text, ")" | "]" | "}").into());
            depth == 0
        });
        let Some(end) = end.filter(|&end| end > 0) else {
            return Err(self.unexpected("a bracket that is closed again"));
        };
        let inside = Self { rest: &self.rest[1..end], line: self.rest[0].line };
        (self.line, self.rest) = (self.rest[end].line, &self.rest[end + 1..]);
        Ok(inside)
    }

    /// Reads items that commas part, up to the end.
    pub fn list<T>(
        mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, SchemaError>,
    ) -> Result<Vec<T>, SchemaError> {
        let mut items = Vec::new();
        while self.peek().is_some() {
            items.push(item(&mut self)?);
            if self.peek().is_some() {
                self.expect(",")?;
            }
        }
        Ok(items)
    }

    pub fn end(&self) -> Result<(), SchemaError> {
        self.peek().map_or(Ok(()), |_| Err(self.unexpected("nothing more")))
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
