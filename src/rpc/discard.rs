//! What the discard hook sees.

/// Why a reply was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stale {
    /// Its call had timed out.
    TimedOut,
    /// Its call had been cancelled or dropped.
    Cancelled,
    /// It belongs to a connection that has ended, as when a client restarts. The replying side
    /// discards it, and so would a caller that it reached.
    OldConnection,
    /// Its call had been answered before.
    Duplicate,
    /// No call ever had its tag.
    Unknown,
}

/// A reply, failure or stream item on its way to being discarded. Nothing of it is kept.
#[derive(Clone, Copy, Debug)]
pub struct Discard<'a> {
    pub(super) reason: Stale,
    pub(super) epoch: u64,
    pub(super) tag: u64,
    pub(super) payload: &'a [u8],
}

impl<'a> Discard<'a> {
    /// Why it is stale.
    pub fn reason(&self) -> Stale {
        self.reason
    }

    /// The epoch of the connection that it was meant for.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The [tag](super::Call::tag) of the call that it was meant for.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Its bytes. They are empty for a failure, an end mark, and a large payload that was not pulled.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }
}
