//! The calling role: starting our own calls, giving them up, and freeing their slots.

mod backlog;
mod head_first;
mod items;
mod replies;
mod slot;
mod timeouts;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::task::Waker;

use bluebell_layouts::rpc::{
    Header, LAST_GENERATION, Label, Limits, SLOT_BITS, flag, kind, verdict, whose,
};

use self::backlog::Backlog;
use self::slot::{CallState, Notices, Slot};
use self::timeouts::Timeouts;
use super::payload::Outbound;
use super::transfer::{Offers, Slab};
use super::versions::Translation;
use super::wire::{NO_SLOT, Wire};
use super::{RpcError, RpcOptions, Stale};
use crate::Instant;
use crate::queue::Block;

/// Last in, first out, so that few calls in flight touch few cache lines.
struct FreeList {
    first: u16,
    in_use: u16,
    retired: u16,
}

impl FreeList {
    #[inline(always)]
    fn occupy(&mut self, slot: &mut Slot, state: CallState, deadline: Instant) {
        (slot.state, slot.deadline) = (state, deadline);
        self.first = slot.next_free;
        self.in_use += 1;
    }

    /// Moves the slot on from its `tag` to the next generation, or retires it after its last.
    #[inline(always)]
    fn release(&mut self, slot: &mut Slot, tag: u64) {
        slot.state = CallState::Free;
        self.in_use -= 1;
        match tag.checked_add(1 << SLOT_BITS) {
            Some(next) => {
                slot.tag = next;
                slot.next_free = mem::replace(&mut self.first, tag as u16);
            }
            None => self.retired += 1,
        }
    }
}

/// The table of our own calls. A handle names its call by the index of its slot.
pub(super) struct Caller {
    slots: Box<[Slot]>,
    free: FreeList,
    timeouts: Timeouts,
    replies: Slab,
    backlog: Backlog,
    /// Exactly the slots that owe the peer a message.
    owing: VecDeque<u16>,
    /// Slots with a token that had news when they were listed.
    finished: VecDeque<u16>,
    pub offers: Offers,
    /// Where a stream's item is put together.
    item: Vec<u8>,
}

impl Caller {
    pub fn new(limits: &Limits, options: &RpcOptions, replies: Slab) -> Self {
        let count = usize::from(limits.calls);
        let first_generation = LAST_GENERATION - options.generations + 1;
        let slot = |index: u16| {
            let next_free = if index + 1 == limits.calls { NO_SLOT as u16 } else { index + 1 };
            Slot::new(first_generation << SLOT_BITS | u64::from(index), next_free)
        };
        Self {
            slots: (0..limits.calls).map(slot).collect(),
            free: FreeList { first: 0, in_use: 0, retired: 0 },
            timeouts: Timeouts::new(count),
            replies,
            backlog: Backlog::new(count, options.backlog),
            owing: VecDeque::with_capacity(count),
            finished: VecDeque::with_capacity(count),
            offers: Offers::new(whose::REQUEST, options.quarantine),
            item: Vec::with_capacity(limits.eager as usize),
        }
    }

    #[inline]
    pub fn has_calls(&self) -> bool {
        self.free.in_use > 0
    }

    pub fn any_awaited(&self) -> bool {
        self.has_calls() && self.slots.iter().any(Slot::is_awaited)
    }

    pub fn owes(&self) -> bool {
        !self.owing.is_empty()
    }

    #[inline]
    pub fn holds_requests(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// No call's deadline is before this.
    #[inline(always)]
    pub fn earliest_deadline(&self) -> Instant {
        self.timeouts.earliest()
    }

    pub fn set_translation(&mut self, index: usize, translation: Option<Translation>) {
        self.slots[index].translation = translation;
    }

    pub fn translation(&self, index: usize) -> Option<Translation> {
        self.slots.get(index)?.translation
    }

    pub fn tag_of(&self, index: usize) -> Option<u64> {
        self.slots.get(index).map(|slot| slot.tag)
    }

    /// Whether this call's handle has something to take, if only the news that it is done.
    #[inline]
    pub fn has_news(&self, index: usize) -> bool {
        self.slots.get(index).is_none_or(Slot::has_news)
    }

    /// Fast path: starts a call if a slot is free and its request can go now, in its message. Gives the slot, and
    /// whether a timer is already set for no later than `deadline`. If not, [`watch`](Self::watch) the call.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_start(
        &mut self,
        wire: &mut Wire,
        label: u64,
        body: &[u8],
        deadline: Instant,
    ) -> Option<(usize, bool)> {
        let index = usize::from(self.free.first);
        let slot = self.slots.get_mut(index)?;
        if !wire.try_send(Header { tag: slot.tag, context: deadline.as_nanos(), label }, body) {
            return None;
        }
        let is_watched = deadline >= slot.deadline;
        self.free.occupy(slot, CallState::Sent, deadline);
        wire.counters.calls.add(1);
        Some((index, is_watched))
    }

    #[inline]
    pub fn watch(&mut self, index: usize, deadline: Instant) {
        self.timeouts.watch(index, deadline);
    }

    /// Reserves a slot and sends or holds the request, or does neither. Nothing goes if the wire `is_owed` other
    /// messages, which a busy caller could otherwise keep out of the ring for ever.
    pub fn start(
        &mut self,
        wire: &mut Wire,
        (label, payload): (u64, &mut Outbound<'_>),
        deadline: Instant,
        (is_owed, may_hold): (bool, bool),
    ) -> Result<usize, RpcError> {
        let len = payload.len();
        if len > wire.limits.payload as usize {
            return Err(RpcError::TooLong { len: len as u64, max: wire.limits.payload.into() });
        }
        if usize::from(self.free.retired) == self.slots.len() {
            return Err(RpcError::TagsExhausted);
        }
        let index = usize::from(self.free.first);
        let slot = self.slots.get_mut(index).ok_or(RpcError::Full)?;
        let (tag, is_stream) = (slot.tag, Label::unpack(label).flags & flag::STREAM != 0);
        if is_stream {
            slot.items.open(wire.limits.stream_window as usize)?;
        }
        let header = Header { tag, context: deadline.as_nanos(), label };
        let sent = if is_owed || self.holds_requests() {
            Err(RpcError::Full)
        } else if wire.is_eager(len) {
            wire.send(&header, payload.parts())
        } else {
            self.offers.send_now(wire, index, header, payload)
        };
        match sent {
            Err(RpcError::Full) if may_hold => self.hold(wire, (index, label), payload)?,
            sent => sent?,
        }
        let slot = &mut self.slots[index];
        let is_plain = !is_stream && wire.is_eager(len) && !slot.is_held;
        slot.is_stream = is_stream;
        self.free.occupy(slot, if is_plain { CallState::Sent } else { CallState::Open }, deadline);
        self.timeouts.watch(index, deadline);
        wire.counters.calls.add(1);
        Ok(index)
    }

    #[inline]
    pub fn set_token(&mut self, index: usize, token: u64) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        slot.token = Some(token);
        slot.open();
        if slot.has_news() {
            self.list(index);
        }
    }

    /// Has `waker` woken when this call has news, and gives back the one that it displaces.
    pub fn replace_waker(&mut self, index: usize, waker: Waker) -> Option<Waker> {
        let Some(slot) = self.slots.get_mut(index) else { return Some(waker) };
        slot.open();
        slot.waker.replace(waker)
    }

    #[inline]
    pub fn any_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    /// The token of a call that has ended or a stream that has an item.
    #[inline]
    pub fn next_finished(&mut self) -> Option<u64> {
        while let Some(index) = self.finished.pop_front() {
            let slot = &mut self.slots[usize::from(index)];
            slot.is_listed = false;
            if slot.token.is_some() && slot.has_news() {
                return slot.token;
            }
        }
        None
    }

    #[inline]
    fn list(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.token.is_some() && !mem::replace(&mut slot.is_listed, true) {
            self.finished.push_back(index as u16);
        }
    }

    /// Tells whoever waits for this call that there is something to take.
    #[inline]
    fn announce(&mut self, wire: &mut Wire, index: usize) {
        self.list(index);
        wire.wake(self.slots[index].waker.take());
        wire.has_news = true;
    }

    #[inline]
    fn end(&mut self, wire: &mut Wire, index: usize, state: CallState) {
        self.slots[index].state = state;
        self.announce(wire, index);
    }

    /// Fails a call from this end, and has the peer stop.
    fn give_up(&mut self, wire: &mut Wire, index: usize, error: RpcError) {
        let slot = &self.slots[index];
        if slot.is_unanswered() && slot.staleness().is_none() {
            self.cancel(wire, index);
        }
        let reason = if error == RpcError::TimedOut { Stale::TimedOut } else { Stale::Cancelled };
        self.leave_unread(wire, index, reason);
        self.end(wire, index, CallState::GivenUp(error));
    }

    /// Has the peer stop, or never hear of the call if its request has not gone.
    fn cancel(&mut self, wire: &mut Wire, index: usize) {
        if self.unhold(index) {
            self.slots[index].is_peer_done = true;
            self.offers.release(wire, index);
        } else {
            self.owe(wire, index, Notices::CANCEL);
        }
    }

    /// The handle is going, with the outcome not taken.
    #[cold]
    pub fn abandon(&mut self, wire: &mut Wire, index: usize) {
        self.leave_unread(wire, index, Stale::Cancelled);
        let slot = &mut self.slots[index];
        let (tag, state) = (slot.tag, slot.state);
        while slot.items.pop(&mut self.item) {
            wire.discard(slot.staleness().unwrap_or(Stale::Cancelled), wire.epoch, tag, &self.item);
        }
        if let Some(pulled) = slot.pulled.take() {
            wire.discard(Stale::Cancelled, wire.epoch, tag, &pulled);
        } else if state == CallState::Answered && !slot.is_stream {
            let reply = slot.buffer.as_ref().filter(|_| slot.is_filled).map(Block::bytes);
            let reply = reply.unwrap_or(self.replies.get(index, slot.len));
            wire.discard(Stale::Cancelled, wire.epoch, tag, reply);
        }
        if !slot.is_pulling {
            self.give_verdict(wire, index, Notices::DISCARDED);
        }
        let error = match state {
            CallState::Failed(error) | CallState::GivenUp(error) => error,
            _ => {
                if self.slots[index].is_unanswered() {
                    self.cancel(wire, index);
                }
                RpcError::Cancelled
            }
        };
        self.close_handle(wire, index, Err(error));
    }

    /// Counts the call's one outcome, and gives up the handle's hold on the slot.
    #[inline]
    fn close_handle(&mut self, wire: &mut Wire, index: usize, outcome: Result<(), RpcError>) {
        let counters = &wire.counters;
        let counter = match outcome {
            Ok(()) => &counters.calls_answered,
            Err(RpcError::TimedOut) => &counters.calls_timed_out,
            Err(RpcError::Cancelled) => &counters.calls_cancelled,
            Err(RpcError::Disconnected(_) | RpcError::Protocol(_)) => &counters.calls_lost,
            Err(_) => &counters.calls_failed,
        };
        counter.add(1);
        let slot = &mut self.slots[index];
        slot.state = CallState::Orphaned(slot.staleness().unwrap_or(Stale::Cancelled));
        slot.token = None;
        // Dropping it here could drop a task, and with that a call which finds the session borrowed.
        wire.wake(slot.waker.take());
        (slot.head_len, slot.buffer, slot.is_filled, slot.is_recalling) =
            (None, None, false, false);
        self.free_if_spent(wire, index);
    }

    #[inline]
    fn free_if_spent(&mut self, wire: &mut Wire, index: usize) {
        let slot = &mut self.slots[index];
        if slot.is_spent() {
            (slot.is_peer_done, slot.is_stream, slot.verdict) = (false, false, None);
            self.free.release(slot, slot.tag);
            wire.has_news = true;
        }
    }

    pub fn expire(&mut self, wire: &mut Wire, now: Instant) {
        let mut from = 0;
        while let Some(due) = self.timeouts.take_due(now, from) {
            from = due.end;
            for index in due {
                match &self.slots[index] {
                    slot if !slot.is_awaited() && !slot.is_recalling => {}
                    slot if now < slot.deadline => {
                        self.timeouts.watch(index, slot.deadline);
                        continue;
                    }
                    slot if !slot.is_awaited() => self.stop_awaiting_recall(wire, index),
                    _ => self.give_up(wire, index, RpcError::TimedOut),
                }
                self.slots[index].deadline = Instant::MAX;
            }
        }
    }

    /// Owes the peer `verdict`, if its reply asked for one that has not been given.
    #[inline]
    fn give_verdict(&mut self, wire: &mut Wire, index: usize, verdict: Notices) {
        if self.slots[index].verdict.take().is_some() {
            self.owe(wire, index, verdict);
        }
    }

    fn owe(&mut self, wire: &mut Wire, index: usize, notice: Notices) {
        if wire.failure.is_some() {
            return;
        }
        let slot = &mut self.slots[index];
        if slot.owed.is_empty() {
            self.owing.push_back(index as u16);
        }
        slot.owed |= notice;
        wire.needs_upkeep = true;
    }

    /// Sends what our calls owe, for as long as there is room.
    pub fn pay(&mut self, wire: &mut Wire) {
        while let Some(&index) = self.owing.front() {
            let slot = &mut self.slots[usize::from(index)];
            let verdict = |subject| Label { subject, ..Label::of(kind::VERDICT) };
            // A release precedes the credit that lets the peer offer another item.
            let notices = [
                (Notices::CANCEL, Label::of(kind::CANCEL)),
                (Notices::RELEASE, Label::of(kind::REPLY_RELEASED)),
                (Notices::ACCEPTED, verdict(verdict::ACCEPTED)),
                (Notices::DISCARDED, verdict(verdict::DISCARDED)),
                (Notices::CREDIT, Label { value: slot.items.credit(), ..Label::of(kind::CREDIT) }),
            ];
            for (notice, label) in notices {
                if !slot.owed.contains(notice) {
                    continue;
                }
                if wire.send(&wire.header(slot.tag, label), [&[], &[]]).is_err() {
                    return;
                }
                slot.owed -= notice;
                if notice == Notices::CREDIT {
                    slot.items.credit_returned();
                }
            }
            self.owing.pop_front();
            wire.has_news = true;
            self.free_if_spent(wire, usize::from(index));
        }
        self.send_held(wire);
    }

    /// The peer has let go of the request.
    #[inline]
    fn release_request(&mut self, wire: &mut Wire, index: usize) {
        if self.offers.release(wire, index) {
            let slot = &mut self.slots[index];
            slot.is_recalling = slot.staleness().is_none();
        }
    }

    /// The window onto one of our requests has closed.
    pub fn on_recalled(&mut self, wire: &mut Wire) {
        let Some(tag) = self.offers.on_recalled(wire) else { return };
        let index = usize::from(tag as u16);
        if self.slots[index].tag == tag {
            self.stop_awaiting_recall(wire, index);
        }
    }

    fn stop_awaiting_recall(&mut self, wire: &mut Wire, index: usize) {
        let slot = &mut self.slots[index];
        if mem::take(&mut slot.is_recalling) && slot.outcome().is_some() {
            self.announce(wire, index);
        }
    }

    /// Ends every call with the connection. Replies that have arrived can still be taken.
    pub fn fail(&mut self, wire: &mut Wire, error: RpcError) {
        self.owing.clear();
        self.offers.clear(wire);
        while let Some(index) = self.backlog.oldest() {
            self.unhold(index);
        }
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            if slot.state == CallState::Free {
                continue;
            }
            let was_awaited = slot.is_awaited();
            (slot.is_peer_done, slot.is_pulling, slot.owed) = (true, false, Notices::empty());
            slot.is_unread = false;
            if was_awaited {
                self.end(wire, index, CallState::Failed(error));
            }
            self.stop_awaiting_recall(wire, index);
            self.free_if_spent(wire, index);
        }
    }
}
