//! Whether two declarations can talk, and in which version. A handshake and the check of a record both
//! decide by this, so they cannot disagree.

use core::fmt;

use crate::Description;
use crate::entry::{Entries, Entry, Line};
use crate::leaf::{Depth, Leaf};
use crate::record::is_printed_as;
use crate::shape::Kind;

/// The first thing that keeps two declarations from talking.
#[derive(Clone, Copy)]
pub struct Difference<'r> {
    /// The kind that it lies in.
    kind: Option<&'static str>,
    what: What<'r>,
}

#[derive(Clone, Copy)]
enum What<'r> {
    /// Only one of the two is a set.
    Sort {
        is_ours_a_set: bool,
    },
    Fields {
        ours: Description,
        /// The entry's text, which is smaller than the entry.
        theirs: &'r str,
        depth: Depth,
    },
    Value {
        owner: &'static str,
        name: &'static str,
        values: [i128; 2],
    },
    Tag([u16; 2]),
}

impl<'r> From<What<'r>> for Difference<'r> {
    fn from(what: What<'r>) -> Self {
        Self { kind: None, what }
    }
}

impl Description {
    /// Compares it with a peer's [outline](Self::outline). For the layout, or for each kind that both
    /// have, `agreed` gets its index and the peer's entry for the newest version that both have.
    #[doc(hidden)]
    pub fn agree<'r>(
        &self,
        theirs: impl Iterator<Item = Entry<'r>> + Clone,
        agreed: impl FnMut(usize, Entry<'r>),
    ) -> Result<(), Difference<'r>> {
        self.agree_to(theirs, Depth::Nested, agreed)
    }

    /// Says whether the two have any message in common, unless they differ.
    pub(crate) fn compare<'r>(
        &self,
        theirs: impl Iterator<Item = Entry<'r>> + Clone,
        depth: Depth,
    ) -> Result<bool, Difference<'r>> {
        let mut has_any = false;
        self.agree_to(theirs, depth, |_, _| has_any = true).map(|()| has_any)
    }

    fn agree_to<'r>(
        &self,
        theirs: impl Iterator<Item = Entry<'r>> + Clone,
        depth: Depth,
        mut agreed: impl FnMut(usize, Entry<'r>),
    ) -> Result<(), Difference<'r>> {
        let is_ours_a_set = self.kinds().is_some();
        if theirs.clone().any(|entry| entry.kind.is_some() != is_ours_a_set) {
            return Err(What::Sort { is_ours_a_set }.into());
        }
        let Some(kinds) = self.kinds() else {
            self.common_version(theirs, depth)?.into_iter().for_each(|entry| agreed(0, entry));
            return Ok(());
        };
        for (index, &Kind { name, tag, layout }) in kinds.iter().enumerate() {
            let within = |what| Difference { kind: Some(name), what };
            let mut their_kinds = theirs.clone().filter_map(|entry| entry.kind);
            if let Some((_, other)) = their_kinds.find(|kind| kind.0 == name && kind.1 != tag) {
                return Err(within(What::Tag([tag, other])));
            }
            let versions =
                theirs.clone().filter(|entry| entry.kind.is_some_and(|kind| kind.1 == tag));
            let common = layout.common_version(versions, depth).map_err(within)?;
            common.into_iter().for_each(|entry| agreed(index, entry));
        }
        Ok(())
    }

    /// The two must be the same in their first version, and in the older of their newest.
    fn common_version<'r>(
        &self,
        versions: impl Iterator<Item = Entry<'r>> + Clone,
        depth: Depth,
    ) -> Result<Option<Entry<'r>>, What<'r>> {
        let theirs_at = |version| {
            versions.clone().filter(|it| it.version <= version).max_by_key(|it| it.version)
        };
        let Some(newest) = theirs_at(u16::MAX) else { return Ok(None) };
        let common = newest.version.min(self.version());
        for version in [1, common] {
            let (ours, theirs) = (self.at(version), theirs_at(version).unwrap_or(newest));
            if (ours.fingerprint(), ours.version()) != (theirs.fingerprint, theirs.version) {
                return Err(What::Fields { ours, theirs: theirs.text, depth });
            }
        }
        let theirs = theirs_at(common).unwrap_or(newest);
        self.at(common).compare_values(&theirs)?;
        Ok(Some(theirs))
    }

    /// A variant that both have must have the same value.
    fn compare_values<'r>(&self, theirs: &Entry<'r>) -> Result<(), What<'r>> {
        theirs.lines().try_for_each(|line| {
            let Line::Value { offset, name, value, .. } = line else { return Ok(()) };
            self.try_each_value(&mut |our_offset, owner, (our_name, our_value)| {
                if (our_offset, our_name) == (offset, name) && our_value != value {
                    return Err(What::Value { owner, name: our_name, values: [our_value, value] });
                }
                Ok(())
            })
        })
    }
}

impl Difference<'_> {
    /// Says what it is, with these words for the two sides.
    pub fn between(self, [we, they]: [&'static str; 2]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            if let Some(kind) = self.kind {
                write!(f, "in kind `{kind}`, ")?;
            }
            match self.what {
                What::Sort { is_ours_a_set } => {
                    let [with, without] = if is_ours_a_set { [we, they] } else { [they, we] };
                    write!(f, "{with} has a message set and {without} has one layout")
                }
                What::Value { owner, name, values: [ours, theirs] } => {
                    write!(f, "`{owner}::{name}` is {ours} for {we} and {theirs} for {they}")
                }
                What::Tag([ours, theirs]) => {
                    write!(f, "the tag is {ours} for {we} and {theirs} for {they}")
                }
                What::Fields { ours, theirs, depth } => {
                    let theirs = Entries(theirs).next().ok_or(fmt::Error)?;
                    write_first_field(f, (ours, depth), theirs, [we, they])
                }
            }
        })
    }
}

fn write_first_field(
    f: &mut fmt::Formatter<'_>,
    (ours, depth): (Description, Depth),
    theirs: Entry<'_>,
    [we, they]: [&str; 2],
) -> fmt::Result {
    let mut their_fields = theirs.fields();
    let mut compare = |leaf: &Leaf<'_>| {
        let (label, own) = (leaf.label, leaf.type_name());
        let is_alike = |other: &str| {
            is_printed_as(leaf.shape.plain(), other.split(" (").next().unwrap_or(other))
        };
        Err(match their_fields.next() {
            None => write!(f, "{we} has `{label}: {own}` where {they} has no more fields"),
            Some((name, other)) if !is_printed_as(leaf.path, name) => {
                write!(f, "{we} has `{label}: {own}` where {they} has `{name}: {other}`")
            }
            Some((_, other)) if is_alike(other) => return Ok(()),
            Some((_, other)) => {
                write!(f, "field `{label}` is {own} for {we} and {other} for {they}")
            }
        })
    };
    if let Err(written) = ours.try_each_leaf(depth, &mut compare) {
        return written;
    }
    let (our_slot, their_slot) = (ours.slot.unwrap_or(0), theirs.slot.unwrap_or(0));
    let (what, ours, theirs) = match their_fields.next() {
        Some((name, other)) => {
            return write!(f, "{we} has no more fields where {they} has `{name}: {other}`");
        }
        None if ours.line != theirs.line => ("`line`", ours.line, theirs.line),
        None if our_slot != their_slot => ("`slot`", our_slot, their_slot),
        None if ours.version() != theirs.version => {
            ("the version", ours.version().into(), theirs.version.into())
        }
        None => return f.write_str("a layout within it has changed"),
    };
    write!(f, "{what} is {ours} for {we} and {theirs} for {they}")
}
