//! Reading back what a [`Description`](crate::Description) prints, from a record or a peer's catalog.
//!
//! ```text
//! Request::New = 1, Order: 16 bytes, line 64, fingerprint 00c0ffee00c0ffee, version 2
//!      0  id: u64
//!      8  side: u8 (Side)
//!      8  Side::Buy = 1
//! ```

use core::iter;

/// One version of one layout.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'r> {
    /// The layout's name, or its set's.
    pub owner: &'r str,
    /// Its variant and its tag, in a set.
    pub kind: Option<(&'r str, u16)>,
    /// The layout's name.
    pub name: &'r str,
    /// In bytes.
    pub size: usize,
    pub(crate) line: usize,
    pub(crate) slot: Option<usize>,
    /// Of this version.
    pub fingerprint: u64,
    /// From 1.
    pub version: u16,
    /// All its lines.
    pub(crate) text: &'r str,
}

/// A line of an entry's body.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only a schema reads every part"))]
pub(crate) enum Line<'r> {
    Field { offset: usize, name: &'r str, type_name: &'r str },
    Value { offset: usize, owner: &'r str, name: &'r str, value: i128 },
}

impl<'r> Line<'r> {
    fn parse(line: &'r str) -> Option<Self> {
        let (offset, rest) = line.trim().split_once(char::is_whitespace)?;
        let offset = offset.parse().ok()?;
        Some(match rest.split_once('=') {
            Some((path, value)) => Self::Value {
                offset,
                owner: path.rsplit_once("::")?.0.trim(),
                name: path.rsplit_once("::")?.1.trim(),
                value: value.trim().parse().ok()?,
            },
            None => {
                let (name, type_name) = rest.split_once(':')?;
                Self::Field { offset, name: name.trim(), type_name: type_name.trim() }
            }
        })
    }
}

impl<'r> Entry<'r> {
    /// Reads an entry's first line.
    fn parse(heading: &'r str) -> Option<Self> {
        let (title, facts) = heading.rsplit_once(':')?;
        let (owner, kind, name) = match title.split_once("::") {
            Some((owner, rest)) => {
                let ((kind, _), (tagged, name)) = (rest.split_once('=')?, rest.split_once(',')?);
                (owner, Some((kind.trim(), tagged.split_once('=')?.1.trim().parse().ok()?)), name)
            }
            None => (title, None, title),
        };
        let mut facts = facts.split(',').map(str::trim).peekable();
        let size = facts.next()?.strip_suffix("bytes")?.trim().parse().ok()?;
        let mut fact = |name| {
            facts.next_if(|fact| fact.starts_with(name)).map(|fact| fact[str::len(name)..].trim())
        };
        let (line, slot) =
            (fact("line")?.parse().ok()?, fact("slot").map(str::parse).transpose().ok()?);
        let fingerprint =
            u64::from_str_radix(fact("fingerprint").filter(|it| it.len() == 16)?, 16).ok()?;
        let version = fact("version").map_or(Ok(1), str::parse).ok()?;
        let (owner, name) = (owner.trim(), name.trim());
        facts.next().is_none().then_some(Self {
            owner,
            kind,
            name,
            size,
            line,
            slot,
            fingerprint,
            version,
            text: heading,
        })
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = Line<'r>> + use<'r> {
        self.text.lines().filter_map(Line::parse)
    }

    /// Each field's name and type.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&'r str, &'r str)> + use<'r> {
        self.lines().filter_map(|line| match line {
            Line::Field { name, type_name, .. } => Some((name, type_name)),
            Line::Value { .. } => None,
        })
    }
}

/// The entries of a text that has nothing else.
#[derive(Clone, Debug)]
pub struct Entries<'r>(pub(crate) &'r str);

impl<'r> Entries<'r> {
    /// Fails with the number and the text of the first line that does not belong.
    pub fn new(text: &'r str) -> Result<Self, (usize, &'r str)> {
        let mut has_begun = false;
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let is_heading = Entry::parse(line).is_some();
            has_begun |= is_heading;
            if !(is_heading || (has_begun && Line::parse(line).is_some())) {
                return Err((number, line));
            }
        }
        Ok(Self(text))
    }

    /// The name and the entries of each layout or set.
    pub(crate) fn by_owner(mut self) -> impl Iterator<Item = (&'r str, Self)> {
        iter::from_fn(move || {
            let (start, first) = (self.0, self.next()?);
            let belongs = |next: Entry<'_>| {
                next.owner == first.owner && (next.kind.is_some() || next.version > 1)
            };
            while self.clone().next().is_some_and(belongs) {
                self.next();
            }
            Some((first.owner, Self(&start[..start.len() - self.0.len()])))
        })
    }
}

impl<'r> Iterator for Entries<'r> {
    type Item = Entry<'r>;

    fn next(&mut self) -> Option<Entry<'r>> {
        let text = self.0.trim_start();
        let (heading, rest) = text.split_once('\n').unwrap_or((text, ""));
        let lines = rest.split_inclusive('\n').take_while(|line| Entry::parse(line).is_none());
        self.0 = &rest[lines.map(str::len).sum()..];
        Some(Entry { text: &text[..text.len() - self.0.len()], ..Entry::parse(heading)? })
    }
}
