//! What the two roles of a connection share: the mailbox, the agreed limits, memory, and the counts.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::Waker;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Header, ITEM_OVERHEAD, Label, Limits, Offer, kind};

use super::discard::Discards;
use super::options::{DEFAULT_QUARANTINE, MIN_EAGER};
use super::payload::Parts;
use super::stats::RpcCounters;
use super::transfer::{Copier, Staging};
use super::versions::Versions;
use super::{RpcError, RpcOptions, Stale};
use crate::DeviceBuffer;
use crate::connect::Capabilities;
use crate::mailbox::{Channel, ShortRecord};

/// In place of a slot's index: the end of the free list, or a handle that is done.
pub(super) const NO_SLOT: usize = u16::MAX as usize;

pub(super) const HEADER: usize = size_of::<Header>();

/// The longest payload of a short record. Every eager limit allows it.
pub(super) const SHORT_PAYLOAD: usize = size_of::<ShortRecord>() - HEADER;
const _: () = assert!(SHORT_PAYLOAD <= MIN_EAGER);

/// The label of a reply that carries its payload and wants no verdict.
pub(super) const PLAIN_REPLY: u64 = Label::of(kind::REPLY).pack();

/// What a stream's item costs, if it may be sent while `outstanding` bytes have not been credited.
///
/// A large item overdraws the window, so nothing follows it until it has been consumed.
pub(super) fn item_cost(eager_len: Option<usize>, outstanding: u32, window: u32) -> Option<u32> {
    match eager_len.map(|len| (len + ITEM_OVERHEAD) as u32) {
        Some(cost) => (outstanding + cost <= window).then_some(cost),
        None => (outstanding <= window).then_some(large_item_cost(window)),
    }
}

pub(super) fn large_item_cost(window: u32) -> u32 {
    window + 1
}

pub(super) struct Wire {
    pub channel: Channel,
    pub epoch: u64,
    pub limits: Limits,
    pub counters: Arc<RpcCounters>,
    /// The one test that the fast paths make. It is set whenever anything is owed, waiting or ending.
    pub needs_upkeep: bool,
    /// Whether something has happened that the program may be waiting for.
    pub has_news: bool,
    /// Whether one of the program's buffers may have gone back to its pool.
    pub has_returned_buffer: bool,
    /// Whether the peer knows of pieces, and of heads that travel with their offers.
    pub has_pieces: bool,
    pub staging: Staging,
    pub copier: Copier,
    pub versions: Versions,
    pub failure: Option<RpcError>,
    pub discards: Discards,
    /// Where a payload in two parts is joined.
    joined: Vec<u8>,
}

impl Wire {
    pub fn new(channel: Channel, limits: Limits, versions: Versions, options: RpcOptions) -> Self {
        let has_pieces = channel.link.capabilities().has(Capabilities::TRANSFERS);
        let quarantine = options.quarantine.unwrap_or(DEFAULT_QUARANTINE);
        Self {
            staging: Staging::new(&channel.link, quarantine),
            copier: Copier::new(channel.link.worker()),
            has_pieces,
            has_returned_buffer: false,
            epoch: channel.link.epoch(),
            channel,
            limits,
            counters: Arc::default(),
            needs_upkeep: versions.has_any_older,
            versions,
            has_news: false,
            failure: None,
            discards: Discards::new(options.hook),
            joined: Vec::with_capacity(limits.eager as usize),
        }
    }

    pub fn status(&self) -> Result<(), RpcError> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Whether a payload of `len` bytes travels in its message.
    #[inline(always)]
    pub fn is_eager(&self, len: usize) -> bool {
        len <= self.limits.eager as usize
    }

    pub fn header(&self, tag: u64, label: Label) -> Header {
        Header { tag, context: self.epoch, label: label.pack() }
    }

    /// Fast path: sends a message if it is within the eager limit and can go now, and says whether it
    /// went.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send(&mut self, header: Header, body: &[u8]) -> bool {
        (body.len() <= SHORT_PAYLOAD || self.is_eager(body.len()))
            && self.channel.send(header.bytes(), body).is_ok()
    }

    /// Sends a message whose body fits in a record. A failure does not end the session:
    /// receiving will, after what the peer had sent.
    #[inline(never)]
    pub fn send(&mut self, header: &Header, parts: Parts<'_>) -> Result<(), RpcError> {
        let body = match parts {
            [[], only] | [only, []] => only,
            [first, second] => {
                self.joined.clear();
                self.joined.extend_from_slice(first);
                self.joined.extend_from_slice(second);
                &self.joined
            }
        };
        self.channel.send(header.bytes(), body).map_err(RpcError::from_mailbox)
    }

    /// Succeeds if an offer with a head of `len` bytes, and a bind before it, could be sent now.
    pub fn check_room_for_offer(&mut self, len: usize) -> Result<(), RpcError> {
        let len = HEADER + (size_of::<Offer>() + len).min(self.limits.eager as usize);
        if !self.channel.has_room(len).map_err(RpcError::from_mailbox)? {
            return Err(RpcError::Full);
        }
        let room = self.channel.link.queues().send.check_room_behind_bind();
        room.map_err(|error| RpcError::from_mailbox(self.channel.refused(error)))
    }

    /// Whether an offer can carry a head of `len` bytes, so that the rest is a payload's bytes alone.
    pub fn takes_head(&self, len: usize) -> bool {
        len == 0 || (self.has_pieces && self.is_eager(size_of::<Offer>() + len))
    }

    /// A copy of the bytes in `buffer`, unless the peer can READ them where they are.
    pub fn copy_unless_readable(
        &mut self,
        buffer: &DeviceBuffer,
        head_len: usize,
    ) -> Result<Option<Vec<u8>>, RpcError> {
        let is_open = buffer.readable_in(self.channel.link.domain()).is_some();
        if is_open && !self.is_eager(buffer.len()) && self.takes_head(head_len) {
            return Ok(None);
        }
        self.copier.read(buffer).map(Some)
    }

    /// Has a future woken once nothing is borrowed.
    #[inline]
    pub fn wake(&self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.channel.link.worker().lists.wake_one_later(waker);
        }
    }

    /// Counts a stale reply, and keeps it for the hook if there is one.
    #[cold]
    pub fn discard(&mut self, reason: Stale, epoch: u64, tag: u64, payload: &[u8]) {
        let counters = &self.counters;
        let counter = match reason {
            Stale::TimedOut => &counters.stale_timed_out,
            Stale::Cancelled => &counters.stale_cancelled,
            Stale::OldConnection => &counters.stale_old_connection,
            Stale::Duplicate => &counters.stale_duplicate,
            Stale::Unknown => &counters.stale_unknown,
        };
        counter.add(1);
        self.discards.push(reason, epoch, tag, payload);
    }
}
