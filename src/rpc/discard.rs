//! What the discard hook sees, and the replies that wait for it.

use alloc::borrow::ToOwned;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::options::Hook;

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

/// Stale replies that the hook has yet to see. It runs only when no connection is in the middle of
/// anything, so that it may panic or call a client.
pub(super) struct Discards {
    hook: Option<Hook>,
    waiting: VecDeque<Kept>,
    /// Buffers for payloads, kept so that a steady flow of stale replies allocates nothing.
    spare: Vec<Vec<u8>>,
}

/// A [`Discard`] with its own copy of the payload.
pub(super) struct Kept {
    reason: Stale,
    epoch: u64,
    tag: u64,
    payload: Vec<u8>,
}

impl Kept {
    pub fn lend(&self) -> Discard<'_> {
        Discard { reason: self.reason, epoch: self.epoch, tag: self.tag, payload: &self.payload }
    }
}

impl Discards {
    /// The most buffers that are kept, and the longest.
    const SPARE: (usize, usize) = (64, 16 << 10);

    pub fn new(hook: Option<Hook>) -> Self {
        Self { hook, waiting: VecDeque::new(), spare: Vec::new() }
    }

    pub fn push(&mut self, reason: Stale, epoch: u64, tag: u64, bytes: &[u8]) {
        if self.hook.is_some() {
            let mut payload = self.spare.pop().unwrap_or_default();
            bytes.clone_into(&mut payload);
            self.waiting.push_back(Kept { reason, epoch, tag, payload });
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn pop(&mut self) -> Option<(Hook, Kept)> {
        Some((self.hook.clone()?, self.waiting.pop_front()?))
    }

    pub fn recycle(&mut self, Kept { payload, .. }: Kept) {
        if self.spare.len() < Self::SPARE.0 && payload.capacity() <= Self::SPARE.1 {
            self.spare.push(payload);
        }
    }
}
