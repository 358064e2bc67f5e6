//! Telling the peer of this end's layouts, and agreeing on a version of each.
//!
//! A hello has room for only a [`Signature`] of each. So each end also writes a catalog behind the peer's
//! control page: for each topic a line `# LABEL`, and then the layout's entries as a record has them, with
//! nested fields spelled out.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{Display, Write};

use bluebell_layouts::__private::{Entries, Entry};
use bluebell_layouts::Signature;
use bluebell_layouts::handshake::{CATALOG_UNIT, MAX_CATALOG};
use hashbrown::HashMap;

use super::message::printable;
use super::{Capabilities, ConnectError};
use crate::layout::{Description, Dialect};

/// A layout or a set that a connection carries in one role.
#[derive(Debug)]
pub(crate) struct Topic {
    /// For [`ConnectError::Mismatch`].
    what: &'static str,
    /// In this end's catalog, and in the peer's.
    labels: [String; 2],
    layout: Description,
    /// Until the peer's catalog has come, and if it has no such topic, the first version.
    pub dialect: Dialect,
}

impl Topic {
    pub fn new(what: &'static str, labels: [&str; 2], layout: Description) -> Self {
        Self { what, labels: labels.map(Into::into), layout, dialect: Dialect::first(&layout) }
    }

    fn agree(&mut self, theirs: &[Entry<'_>], peer: Entry<'_>) -> Result<(), ConnectError> {
        self.dialect = Dialect::agree(&self.layout, theirs).map_err(|difference| {
            let layout = self.layout;
            let ours = summary(
                layout.name(),
                layout.kinds().is_none().then(|| (layout.size(), layout.fingerprint())),
            );
            let theirs =
                summary(peer.owner, peer.kind.is_none().then_some((peer.size, peer.fingerprint)));
            let place = if self.labels[0] == self.labels[1] {
                format!("in the {}, ", self.labels[0])
            } else {
                String::new()
            };
            let detail = format!("{place}{}", difference.between(["this end", "the peer"]));
            ConnectError::Mismatch {
                what: self.what,
                ours,
                theirs: tamed(&theirs),
                detail: Some(tamed(&detail)),
            }
        })?;
        Ok(())
    }
}

fn summary(name: impl Display, layout: Option<(usize, u64)>) -> String {
    match layout {
        Some((size, fingerprint)) => {
            format!("{name} ({size} bytes, fingerprint {fingerprint:016x})")
        }
        None => format!("the set {name}"),
    }
}

/// Text that has a peer's names in it.
fn tamed(text: &str) -> String {
    printable(&text.as_bytes()[..text.floor_char_boundary(1024)])
}

/// This end's catalog.
pub(super) fn write(topics: &[Topic]) -> Result<Vec<u8>, ConnectError> {
    let print = |is_nested: bool| {
        let mut text = String::new();
        for Topic { labels: [label, _], layout, .. } in topics {
            let outline = layout.outline();
            let entries: &dyn Display = if is_nested { &outline } else { layout };
            let _ = write!(text, "\n# {label}\n{entries}");
        }
        text.into_bytes()
    };
    // Fingerprints decide, so the nested fields of a vast layout can go unnamed.
    let mut bytes =
        Some(print(true)).filter(|it| it.len() <= MAX_CATALOG).unwrap_or_else(|| print(false));
    if bytes.len() > MAX_CATALOG {
        let reason =
            format!("its layouts take {} bytes to describe, of at most {MAX_CATALOG}", bytes.len());
        return Err(ConnectError::unsupported(reason));
    }
    bytes.resize(bytes.len().next_multiple_of(CATALOG_UNIT), b'\n');
    Ok(bytes)
}

/// Settles each topic's dialect by the peer's catalog.
pub(super) fn agree(topics: &mut [Topic], theirs: &[u8]) -> Result<(), ConnectError> {
    let malformed = || ConnectError::malformed("the peer's catalog of layouts cannot be read");
    let text = str::from_utf8(theirs).map_err(|_| malformed())?;
    let parts: HashMap<_, _> =
        text.split("\n# ").filter_map(|part| part.split_once('\n')).collect();
    for topic in topics {
        let Some(part) = parts.get(topic.labels[1].as_str()) else { continue };
        let entries: Vec<_> = Entries::new(part).map_err(|_| malformed())?.collect();
        topic.agree(&entries, *entries.last().ok_or_else(malformed)?)?;
    }
    Ok(())
}

/// Compares a layout's signature with the peer's, before anything is set up. A difference that the two
/// cannot locate is left for the catalogs to name.
pub(crate) fn compare_signatures(
    what: &'static str,
    layout: Description,
    [ours, theirs]: [&Signature; 2],
    shared: Capabilities,
) -> Result<(), ConnectError> {
    if ours.fingerprint == theirs.fingerprint {
        return Ok(());
    }
    let has_catalogs = shared.has(Capabilities::CATALOGS);
    let detail = ours.difference(layout, theirs).filter(|_| has_catalogs).map(|it| it.to_string());
    if has_catalogs && detail.is_none() {
        return Ok(());
    }
    Err(ConnectError::Mismatch { what, ours: ours.to_string(), theirs: theirs.to_string(), detail })
}

#[cfg(test)]
mod tests {
    use super::*;

    bluebell_layouts::layout! {
        enum Side: u8 { Buy = 1 }
        struct Order { side: Side, #[since(2)] legs: [[u8; 3]; 2] }
        enum Request { New(Order) = 1, Cancel(u8) = 2 }
    }

    #[test]
    fn a_spoiled_catalog_never_panics_and_never_prints_a_control_character() {
        let topics = || [Topic::new("it", ["sends"; 2], Request::DESCRIPTION)];
        let (whole, mut random) = (write(&topics()).unwrap(), fastrand::Rng::with_seed(1));
        let mut outcomes = [0; 3];
        for _ in 0..5000 {
            let mut catalog = whole.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..catalog.len());
                let spoilers =
                    ["", "\u{1b}", "é", "99999999999999999999", "\n", ":", "=", ",", "0", "\n# "];
                let end = catalog.len().min(at + random.usize(..3));
                catalog.splice(at..end, random.choice(spoilers).unwrap().bytes());
            }
            let outcome = agree(&mut topics(), &catalog).err();
            assert!(!outcome.iter().any(|error| error.to_string().contains(char::is_control)));
            outcomes[outcome
                .map_or(0, |it| 1 + usize::from(matches!(it, ConnectError::Mismatch { .. })))] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    }
}
