//! How much of a layout or a set the two ends of a connection have in common.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bluebell_layouts::__private::{Difference, Entry, MAX_KINDS, Reader, Writer};

use super::{Description, Layout, Message};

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
    /// As this end declares it.
    size: usize,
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
            Agreed {
                tag,
                size: layout.size(),
                form: version.map(|version| (version, layout.at(version).size())),
            }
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

    pub(crate) fn longest_declared(&self) -> usize {
        self.kinds.iter().map(|kind| kind.size).max().unwrap_or(0)
    }

    pub(crate) fn declared_size(&self, index: usize) -> usize {
        self.kinds.get(index).map_or(0, |kind| kind.size)
    }

    /// The version that the kind at `index` travels in, and its size then.
    #[inline]
    pub(crate) fn form(&self, index: usize) -> Option<(u16, usize)> {
        self.kinds.get(index)?.form
    }

    /// The tag of `message`, if the peer lacks its kind.
    #[cfg(feature = "std")]
    pub(crate) fn lacks<M: Message>(&self, message: &M) -> Option<u16> {
        message.write_with(self)
    }

    /// Whether `len` bytes hold what both ends have of a kind. Any length will do for an unknown one.
    #[inline]
    pub(crate) fn fits(&self, tag: u16, len: usize) -> bool {
        self.kinds
            .iter()
            .find(|kind| kind.tag == tag)
            .and_then(|kind| kind.form)
            .is_none_or(|(_, size)| size <= len)
    }

    /// A message from its bytes in the peer's own version, unless the ends do not have its kind in common.
    #[inline(always)]
    pub(crate) fn decode<M: Message>(&self, tag: u16, bytes: &[u8]) -> Option<M> {
        M::read_with(&mut Decoder { dialect: self, tag, bytes })
    }

    /// The size that a layout travels in, or a set's longest kind.
    pub(crate) fn longest(&self) -> usize {
        self.kinds.iter().filter_map(|kind| Some(kind.form?.1)).max().unwrap_or(0)
    }
}

/// Gives the tag of a kind that the peer lacks.
impl<'m> Writer<'m> for &Dialect {
    type Output = Option<u16>;

    fn write<T: Layout>(self, index: usize, tag: u16, _: &'m T) -> Option<u16> {
        self.form(index).is_none().then_some(tag)
    }
}

struct Decoder<'a> {
    dialect: &'a Dialect,
    tag: u16,
    bytes: &'a [u8],
}

impl Reader for Decoder<'_> {
    #[inline(always)]
    fn has(&self, tag: u16, _: usize) -> bool {
        tag == self.tag
    }

    #[inline(always)]
    fn read<T: Layout>(&mut self, index: usize) -> Option<T> {
        if self.dialect.is_current(index) {
            return T::split_from(self.bytes).map(|(value, _)| value);
        }
        let ((version, size), mut value) = (self.dialect.form(index)?, T::zeroed());
        value.bytes_mut().get_mut(..size)?.copy_from_slice(self.bytes.get(..size)?);
        T::DESCRIPTION.upgrade(value.bytes_mut(), version);
        Some(value)
    }
}

/// Whether a layout can travel in an older version than its own. Fast paths pay for versions only if so.
pub(crate) const fn has_versions(layout: &Description) -> bool {
    layout.version() > 1
}
