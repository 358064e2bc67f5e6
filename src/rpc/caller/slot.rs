//! One of our own calls, from its request until its slot can be used again.

use alloc::vec::Vec;
use core::task::Waker;

use super::items::Items;
use crate::Instant;
use crate::queue::Block;
use crate::rpc::versions::Translation;
use crate::rpc::{RpcError, Stale};

/// Where a call stands, as its handle sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum CallState {
    Free,
    /// An eager request has gone, and no other field of the slot is in use. The fast path ends only
    /// these.
    Sent,
    /// No outcome yet, and more to keep track of: a stream, a large payload, a token or a waker.
    Open,
    /// The reply, or the stream's end mark, is there to be taken.
    Answered,
    /// The server or the connection failed it.
    Failed(RpcError),
    /// This end failed it, by its deadline or for want of memory. Whatever else comes is stale.
    GivenUp(RpcError),
    /// The handle has gone. The slot waits for the peer's last message, a pull, or notices owed.
    Orphaned(Stale),
}

bitflags::bitflags! {
    /// The messages that a call owes the server, while there is no room to send them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Notices: u8 {
        const CANCEL = 1;
        const RELEASE = 1 << 1;
        const ACCEPTED = 1 << 2;
        const DISCARDED = 1 << 3;
        const CREDIT = 1 << 4;
    }
}

/// When the server wants to hear what became of its reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    OnDelivery,
    OnMatch,
}

/// The fields that the fast paths use come first. In a free slot, those after them are at rest.
#[repr(C)]
pub(super) struct Slot {
    /// Of the call in the slot, or of the next one.
    pub tag: u64,
    /// Of the call in the slot or of the last, for as long as the timeouts watch it. Then it is `Instant::MAX`.
    pub deadline: Instant,
    pub next_free: u16,
    pub state: CallState,

    /// Whether its request is in the slab, and waits for room in the ring.
    pub is_held: bool,
    /// Whether the peer has sent its last message for this tag, and so freed its own slot.
    pub is_peer_done: bool,
    /// Whether a large reply or item is being read, or waits its turn.
    pub is_pulling: bool,
    /// Whether, being that, it waits for the program to name a buffer.
    pub is_unread: bool,
    /// Whether the reply's bytes were READ into `buffer`.
    pub is_filled: bool,
    /// Whether the peer could still read the request. No outcome is given out until it cannot.
    pub is_recalling: bool,
    pub is_stream: bool,
    /// Whether the slot is in the list of finished calls.
    pub is_listed: bool,
    pub owed: Notices,
    pub verdict: Option<Verdict>,
    pub token: Option<u64>,
    pub waker: Option<Waker>,
    /// The label of a held request or an offer, and the length of what is in the slab.
    pub label: u64,
    pub len: usize,
    pub pulled: Option<Vec<u8>>,
    /// The length of the reply's head, if its bytes are to land in a buffer.
    pub head_len: Option<usize>,
    pub buffer: Option<Block>,
    pub items: Items,
    /// Set by every call on a connection that has any, since none there takes the fast path.
    pub translation: Option<Translation>,
}

impl Slot {
    pub fn new(tag: u64, next_free: u16) -> Self {
        Self {
            tag,
            deadline: Instant::MAX,
            next_free,
            state: CallState::Free,
            is_held: false,
            is_peer_done: false,
            is_pulling: false,
            is_unread: false,
            is_filled: false,
            is_recalling: false,
            is_stream: false,
            is_listed: false,
            owed: Notices::empty(),
            verdict: None,
            token: None,
            waker: None,
            label: 0,
            len: 0,
            pulled: None,
            head_len: None,
            buffer: None,
            items: Items::default(),
            translation: None,
        }
    }

    /// Takes the call off the fast path.
    #[inline]
    pub fn open(&mut self) {
        if let CallState::Sent = self.state {
            self.state = CallState::Open;
        }
    }

    /// Whether the peer still has a message to send for it.
    pub fn is_unanswered(&self) -> bool {
        !matches!(self.state, CallState::Free) && !self.is_peer_done
    }

    /// Why nobody wants what arrives for this call, if that is so.
    #[inline]
    pub fn staleness(&self) -> Option<Stale> {
        match self.state {
            CallState::GivenUp(RpcError::TimedOut) => Some(Stale::TimedOut),
            CallState::GivenUp(_) | CallState::Free => Some(Stale::Cancelled),
            CallState::Orphaned(reason) => Some(reason),
            _ => None,
        }
    }

    /// Whether its handle waits for more from the peer.
    pub fn is_awaited(&self) -> bool {
        (!self.is_peer_done || self.is_pulling) && self.staleness().is_none()
    }

    /// The outcome, once it can be taken. A stream's end waits for the large item before it.
    #[inline]
    pub fn outcome(&self) -> Option<Result<(), RpcError>> {
        let is_held_up = self.is_pulling || self.is_recalling;
        match self.state {
            CallState::GivenUp(error) => Some(Err(error)),
            CallState::Failed(error) if !is_held_up => Some(Err(error)),
            CallState::Answered if !is_held_up => Some(Ok(())),
            _ => None,
        }
    }

    /// Whether its handle has something to take.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.outcome().is_some()
            || self.is_unread
            || (self.is_stream && (self.pulled.is_some() || !self.items.is_empty()))
    }

    /// Whether nothing holds the slot any more.
    pub fn is_spent(&self) -> bool {
        matches!(self.state, CallState::Orphaned(_))
            && self.is_peer_done
            && !self.is_pulling
            && self.owed.is_empty()
    }
}
