//! How much of a layout or a set the two ends of a connection have in common.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bluebell_layouts::__private::{Difference, Entry, MAX_KINDS};

use super::Description;

/// What both ends of a connection understand of one layout or message set.
///
/// Messages travel in the newest version that both have. A receiver gives the fields that were added
/// since their defaults.
#[derive(Clone, Debug)]
pub struct Dialect {
    /// A bit for each kind that travels as this end declares it.
    current: [u64; MAX_KINDS / 64],
    /// As they are declared. A layout is one kind, with tag 0.
    kinds: Box<[Agreed]>,
    /// The size of each version of each kind that the peer has.
    pub(crate) peers_sizes: Box<[(u16, usize)]>,
}

#[derive(Clone, Copy, Debug)]
struct Agreed {
    tag: u16,
    /// The version and its size, unless the peer lacks the kind.
    form: Option<(u16, usize)>,
}

impl Dialect {
    /// With a peer that has said nothing of its own, and so has the first version of a layout.
    pub(crate) fn first(ours: &Description) -> Self {
        let is_layout = ours.kinds().is_none();
        Self::new(ours, |_| is_layout.then_some(1), [(1, ours.at(1).size())].into())
    }

    pub(crate) fn agree<'r>(
        ours: &Description,
        theirs: &[Entry<'r>],
    ) -> Result<Self, Difference<'r>> {
        let mut versions = [None; MAX_KINDS];
        ours.agree(theirs.iter().copied(), |index, entry| versions[index] = Some(entry.version))?;
        let sizes = theirs.iter().map(|entry| (entry.version, entry.size));
        Ok(Self::new(ours, |index| versions[index], sizes.collect()))
    }

    fn new(
        ours: &Description,
        version_of: impl Fn(usize) -> Option<u16>,
        peers_sizes: Box<[(u16, usize)]>,
    ) -> Self {
        let declared: Vec<_> = match ours.kinds() {
            Some(kinds) => kinds.iter().map(|kind| (kind.tag, kind.layout)).collect(),
            None => [(0, *ours)].into(),
        };
        let mut current = [0; _];
        let agree = |(index, (tag, layout)): (usize, (u16, Description))| {
            let version = version_of(index);
            current[index / 64] |= u64::from(version == Some(layout.version())) << (index % 64);
            Agreed { tag, form: version.map(|version| (version, layout.at(version).size())) }
        };
        let kinds = declared.into_iter().enumerate().map(agree).collect();
        Self { current, kinds, peers_sizes }
    }

    /// The version that a layout travels in. For a set it is the oldest that any kind does.
    pub fn version(&self) -> u16 {
        self.kinds.iter().filter_map(|kind| Some(kind.form?.0)).min().unwrap_or(1)
    }

    /// The version that a set's kind travels in, or `None` unless both ends have that kind.
    pub fn version_of(&self, tag: u16) -> Option<u16> {
        Some(self.kinds.iter().find(|kind| kind.tag == tag)?.form?.0)
    }

    /// Whether the peer has every kind and every field that this end has.
    pub fn is_complete(&self) -> bool {
        (0..self.kinds.len()).all(|index| self.is_current(index))
    }

    #[inline(always)]
    pub(crate) fn is_current(&self, index: usize) -> bool {
        self.current[index / 64] & 1 << (index % 64) != 0
    }

    /// The version that the kind at `index` travels in, and its size then.
    #[inline]
    pub(crate) fn form(&self, index: usize) -> Option<(u16, usize)> {
        self.kinds.get(index)?.form
    }

    /// The size that a layout travels in, or a set's longest kind.
    pub(crate) fn longest(&self) -> usize {
        self.kinds.iter().filter_map(|kind| Some(kind.form?.1)).max().unwrap_or(0)
    }
}
