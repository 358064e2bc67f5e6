//! The table of our own calls: starting them, giving them up, and freeing their slots.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{
    Header, LAST_GENERATION, Label, Limits, SLOT_BITS, flag, kind, verdict,
};

use super::items::Items;
use super::quarantine::Quarantine;
use super::slab::Slab;
use super::timeouts::Timeouts;
use super::{NO_SLOT, Session, send_eager};
use crate::connect::{Disconnected, Protocol};
use crate::rpc::payload::{Parts, total_len};
use crate::rpc::{RpcError, RpcOptions, Stale};
use crate::{Instant, Region};

bitflags::bitflags! {
    /// Where a call stands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct State: u16 {
        /// The application holds the call.
        const HANDLE = 1;
        /// The peer has not sent its last message for this tag, so its own slot is in use.
        const UNANSWERED = 1 << 1;
        /// A large reply or item is being read, or waits its turn.
        const PULLING = 1 << 2;
        const OWES_CANCEL = 1 << 3;
        const OWES_RELEASE = 1 << 4;
        const OWES_ACCEPTED = 1 << 5;
        const OWES_DISCARDED = 1 << 6;
        const OWES_CREDIT = 1 << 7;
        /// The outcome is decided: `error`, or else a reply or the end mark.
        const ENDED = 1 << 8;
        const TIMED_OUT = 1 << 9;
        const STREAM = 1 << 10;
        /// `request` is in quarantine.
        const EXPOSED = 1 << 11;
        const HAS_TOKEN = 1 << 12;
        const TELL_DELIVERED = 1 << 13;
        const TELL_MATCHED = 1 << 14;
        /// This end failed the call for want of memory, as if it had been cancelled.
        const GIVEN_UP = 1 << 15;

        /// A call just started, with nothing special about it.
        const PLAIN = Self::HANDLE.bits() | Self::UNANSWERED.bits();
        const AWAITING = Self::UNANSWERED.bits() | Self::PULLING.bits();
        const OWES = 0b1111_1000;
        /// The slot is free once none of these is left.
        const HOLDS = Self::HANDLE.bits() | Self::AWAITING.bits() | Self::OWES.bits();
        const TELL = Self::TELL_DELIVERED.bits() | Self::TELL_MATCHED.bits();
    }
}

#[repr(C)]
pub(super) struct Slot {
    /// Of the call in the slot, or of the next one.
    pub(super) tag: u64,
    deadline: Instant,
    pub(super) state: State,
    next_free: u16,
    /// Whether the slot is in `Calls::finished`.
    listed: bool,
    /// The length of the reply in the slab.
    pub(super) len: usize,
    token: u64,
    pub(super) error: Option<RpcError>,
    pub(super) pulled: Option<Vec<u8>>,
    pub(super) request: Option<Region>,
    pub(super) items: Items,
}

impl Slot {
    /// Why nobody wants what arrives for this call, if that is so.
    #[inline]
    pub(super) fn staleness(&self) -> Option<Stale> {
        if self.state.contains(State::TIMED_OUT) {
            Some(Stale::TimedOut)
        } else if !self.state.contains(State::HANDLE) || self.state.contains(State::GIVEN_UP) {
            Some(Stale::Cancelled)
        } else {
            None
        }
    }

    /// Gives the next free slot.
    #[inline(always)]
    fn occupy(&mut self, state: State, deadline: Instant) -> u16 {
        (self.state, self.deadline) = (state, deadline);
        self.next_free
    }

    fn is_awaited(&self) -> bool {
        self.state.intersects(State::AWAITING) && self.staleness().is_none()
    }
}

/// Last in, first out, so that few calls in flight touch few cache lines.
pub(super) struct FreeList {
    pub(super) first: u16,
    retired: usize,
}

impl FreeList {
    /// Moves the slot to its next generation, or retires it after its last.
    #[inline(always)]
    pub(super) fn release(&mut self, slot: &mut Slot, index: usize) {
        slot.state = State::empty();
        match slot.tag.checked_add(1 << SLOT_BITS) {
            Some(tag) => {
                slot.tag = tag;
                slot.next_free = mem::replace(&mut self.first, index as u16);
            }
            None => self.retired += 1,
        }
    }
}

pub(super) struct Calls {
    pub(super) slots: Box<[Slot]>,
    pub(super) free: FreeList,
    pub(super) timeouts: Timeouts,
    pub(super) replies: Slab,
    /// Exactly the slots that owe the peer a message.
    pub(super) owing: VecDeque<u16>,
    /// Slots with a token that had news when they were listed.
    pub(super) finished: VecDeque<u16>,
    pub(super) quarantine: Quarantine,
}

impl Calls {
    pub(super) fn new(limits: &Limits, options: &RpcOptions) -> Self {
        let count = usize::from(limits.calls);
        let first_generation = LAST_GENERATION - options.generations + 1;
        let slot = |index: u16| Slot {
            tag: first_generation << SLOT_BITS | u64::from(index),
            deadline: Instant::MAX,
            state: State::empty(),
            next_free: if index + 1 == limits.calls { NO_SLOT as u16 } else { index + 1 },
            listed: false,
            len: 0,
            token: 0,
            error: None,
            pulled: None,
            request: None,
            items: Items::default(),
        };
        Self {
            slots: (0..limits.calls).map(slot).collect(),
            free: FreeList { first: 0, retired: 0 },
            timeouts: Timeouts::new(count),
            replies: Slab::new(count, limits.eager as usize),
            owing: VecDeque::with_capacity(count),
            finished: VecDeque::with_capacity(count),
            quarantine: Quarantine::new(options.quarantine),
        }
    }

    pub(super) fn any_awaited(&self) -> bool {
        self.slots.iter().any(Slot::is_awaited)
    }

    /// Clears `done`, and frees the slot if nothing else holds it.
    #[inline]
    pub(super) fn let_go(&mut self, index: usize, done: State) {
        let slot = &mut self.slots[index];
        slot.state -= done;
        if !slot.state.intersects(State::HOLDS) {
            slot.error = None;
            self.free.release(slot, index);
        }
    }

    #[inline]
    fn list(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.state.contains(State::HAS_TOKEN) && !mem::replace(&mut slot.listed, true) {
            self.finished.push_back(index as u16);
        }
    }
}

impl Session<'_> {
    /// Reserves a slot and sends the request, or does neither.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rpc) fn start_call(
        &mut self,
        label: u64,
        [first, body]: Parts<'_>,
        deadline: Instant,
    ) -> Result<usize, RpcError> {
        let index = usize::from(self.calls.free.first);
        if first.is_empty()
            && !self.attention
            && let Some(slot) = self.calls.slots.get_mut(index)
        {
            let header = Header { tag: slot.tag, context: deadline.as_nanos(), label };
            if send_eager(&mut self.records, &self.limits, header, body) {
                self.calls.free.first = slot.occupy(State::PLAIN, deadline);
                self.calls.timeouts.watch(index, deadline);
                self.counters.calls.add(1);
                return Ok(index);
            }
        }
        self.start_call_slowly(label, [first, body], deadline)
    }

    #[cold]
    pub(in crate::rpc) fn start_call_slowly(
        &mut self,
        label: u64,
        parts: Parts<'_>,
        deadline: Instant,
    ) -> Result<usize, RpcError> {
        let mut started = self.try_start_call(label, parts, deadline);
        if started == Err(RpcError::Full) {
            // Stale replies and releases may be waiting, with no call left to poll for them.
            self.poll();
            started = self.try_start_call(label, parts, deadline);
        }
        match started {
            Ok(_) => self.counters.calls.add(1),
            Err(RpcError::Full) => self.counters.stalls.add(1),
            Err(_) => {}
        }
        started
    }

    fn try_start_call(
        &mut self,
        label: u64,
        parts: Parts<'_>,
        deadline: Instant,
    ) -> Result<usize, RpcError> {
        self.status()?;
        if self.closing {
            return Err(Disconnected::Closed.into());
        }
        let len = total_len(parts);
        if len > self.limits.payload as usize {
            return Err(RpcError::TooLong { len: len as u64, max: self.limits.payload.into() });
        }
        let index = usize::from(self.calls.free.first);
        let Some(&Slot { tag, .. }) = self.calls.slots.get(index) else {
            let exhausted = self.calls.free.retired == self.calls.slots.len();
            return Err(if exhausted { RpcError::TagsExhausted } else { RpcError::Full });
        };
        // What is owed goes first, or a busy caller could keep it out of the ring for ever.
        if self.owes() {
            return Err(RpcError::Full);
        }

        let mut label = Label::unpack(label);
        let mut state = State::PLAIN;
        if label.flags & flag::STREAM != 0 {
            self.calls.slots[index].items.open(self.limits.stream_window as usize)?;
            state |= State::STREAM;
        }
        let header =
            |label: Label| Header { tag, context: deadline.as_nanos(), label: label.pack() };
        if len <= self.limits.eager as usize {
            self.send(&header(label), parts)?;
        } else {
            self.check_room_for_offer()?;
            let domain = self.records.link().domain();
            let (region, offer) = self.calls.quarantine.expose(domain, parts, &self.counters)?;
            label.flags |= flag::LARGE;
            if let Err(error) = self.send(&header(label), [&[], offer.bytes()]) {
                self.calls.quarantine.release(region, &self.counters);
                return Err(error);
            }
            self.calls.slots[index].request = Some(region);
            state |= State::EXPOSED;
        }
        self.calls.free.first = self.calls.slots[index].occupy(state, deadline);
        self.calls.timeouts.watch(index, deadline);
        Ok(index)
    }

    pub(in crate::rpc) fn tag_of(&self, index: usize) -> Option<u64> {
        self.calls.slots.get(index).map(|slot| slot.tag)
    }

    #[inline]
    pub(in crate::rpc) fn set_token(&mut self, index: usize, token: u64) {
        let Some(slot) = self.calls.slots.get_mut(index) else { return };
        slot.token = token;
        slot.state |= State::HAS_TOKEN;
        if slot.has_news() {
            self.calls.list(index);
        }
    }

    /// The token of a call that has ended or a stream that has an item.
    #[inline]
    pub(in crate::rpc) fn next_finished(&mut self) -> Option<u64> {
        if self.calls.finished.is_empty() {
            if self.receive_until(|session| !session.calls.finished.is_empty()) == 0 {
                self.tick();
            } else {
                self.tick_now_and_then();
            }
        }
        while let Some(index) = self.calls.finished.pop_front() {
            let slot = &mut self.calls.slots[usize::from(index)];
            slot.listed = false;
            if slot.state.contains(State::HAS_TOKEN | State::HANDLE) && slot.has_news() {
                return Some(slot.token);
            }
        }
        None
    }

    /// Tells whoever waits for this call that there is something to take.
    #[inline]
    pub(super) fn announce(&mut self, index: usize) {
        self.calls.list(index);
        self.wake();
    }

    #[inline]
    pub(super) fn end_call(&mut self, index: usize, error: Option<RpcError>) {
        let slot = &mut self.calls.slots[index];
        slot.state |= State::ENDED;
        if error.is_some() {
            slot.error = error;
        }
        self.announce(index);
    }

    /// The handle is going, with the outcome not taken.
    #[cold]
    pub(in crate::rpc) fn abandon_call(&mut self, index: usize) {
        let slot = &mut self.calls.slots[index];
        let (tag, state, error, len) = (slot.tag, slot.state, slot.error, slot.len);
        let pulled = slot.pulled.take();
        if state.contains(State::STREAM) {
            self.discard_items(index);
        }
        if let Some(pulled) = pulled {
            self.discard(Stale::Cancelled, self.epoch, tag, &pulled);
        } else if state & (State::ENDED | State::STREAM) == State::ENDED && error.is_none() {
            self.discard(Stale::Cancelled, self.epoch, tag, self.calls.replies.get(index, len));
        }
        if !state.contains(State::PULLING) {
            self.give_verdict(index, State::TELL, State::OWES_DISCARDED);
        }
        if state.contains(State::UNANSWERED) && error.is_none() {
            self.owe(index, State::OWES_CANCEL);
        }
        self.close_handle(index, Err(error.unwrap_or(RpcError::Cancelled)));
    }

    /// Counts the call's one outcome, and gives up the handle's hold on the slot.
    #[inline]
    pub(super) fn close_handle(&mut self, index: usize, outcome: Result<(), RpcError>) {
        let counters = &self.counters;
        let counter = match outcome {
            Ok(()) => &counters.calls_answered,
            Err(RpcError::TimedOut) => &counters.calls_timed_out,
            Err(RpcError::Cancelled) => &counters.calls_cancelled,
            Err(RpcError::Disconnected(_) | RpcError::Protocol(_)) => &counters.calls_lost,
            Err(_) => &counters.calls_failed,
        };
        counter.add(1);
        self.calls.let_go(index, State::HANDLE);
        if self.attention {
            self.upkeep();
        }
    }

    pub(super) fn expire_calls(&mut self, now: Instant) {
        let mut from = 0;
        while let Some(due) = self.calls.timeouts.take_due(now, from) {
            from = due.end;
            for index in due {
                let slot = &mut self.calls.slots[index];
                if !slot.is_awaited() {
                    continue;
                }
                if now < slot.deadline {
                    self.calls.timeouts.watch(index, slot.deadline);
                    continue;
                }
                slot.state |= State::TIMED_OUT;
                if slot.state.contains(State::UNANSWERED) {
                    self.owe(index, State::OWES_CANCEL);
                }
                self.end_call(index, Some(RpcError::TimedOut));
            }
        }
        if self.attention {
            self.upkeep();
        }
    }

    /// Owes the peer `verdict` if the reply asked for one at any of `levels`.
    #[inline]
    pub(super) fn give_verdict(&mut self, index: usize, levels: State, verdict: State) {
        let slot = &mut self.calls.slots[index];
        if slot.state.intersects(levels) {
            slot.state -= State::TELL;
            self.owe(index, verdict);
        }
    }

    pub(super) fn owe(&mut self, index: usize, message: State) {
        if self.failure.is_some() {
            return;
        }
        let slot = &mut self.calls.slots[index];
        if !slot.state.intersects(State::OWES) {
            self.calls.owing.push_back(index as u16);
        }
        slot.state |= message;
        self.attention = true;
        self.wake();
    }

    /// Sends what our calls owe, for as long as there is room.
    pub(super) fn pay_notices(&mut self) {
        while let Some(&index) = self.calls.owing.front() {
            let index = usize::from(index);
            let slot = &self.calls.slots[index];
            let verdict = |subject| Label { subject, ..Label::of(kind::VERDICT) };
            // A release precedes the credit that lets the peer offer another item.
            let notices = [
                (State::OWES_CANCEL, Label::of(kind::CANCEL)),
                (State::OWES_RELEASE, Label::of(kind::REPLY_RELEASED)),
                (State::OWES_ACCEPTED, verdict(verdict::ACCEPTED)),
                (State::OWES_DISCARDED, verdict(verdict::DISCARDED)),
                (
                    State::OWES_CREDIT,
                    Label { value: slot.items.credit(), ..Label::of(kind::CREDIT) },
                ),
            ];
            let (tag, state) = (slot.tag, slot.state);
            for (message, label) in notices.into_iter().filter(|owed| state.contains(owed.0)) {
                if !self.notify(tag, label) {
                    return;
                }
                let slot = &mut self.calls.slots[index];
                slot.state -= message;
                if message == State::OWES_CREDIT {
                    slot.items.credit_returned();
                }
            }
            self.calls.owing.pop_front();
            self.calls.let_go(index, State::empty());
        }
    }

    pub(super) fn release_request(&mut self, index: usize) {
        let slot = &mut self.calls.slots[index];
        slot.state -= State::EXPOSED;
        if let Some(region) = slot.request.take() {
            self.calls.quarantine.release(region, &self.counters);
        }
    }

    /// Replies that have arrived can still be taken.
    pub(super) fn fail_calls(&mut self, error: RpcError) {
        self.calls.owing.clear();
        for index in 0..self.calls.slots.len() {
            if self.calls.slots[index].state.is_empty() {
                continue;
            }
            if self.calls.slots[index].is_awaited() {
                self.end_call(index, Some(error));
            }
            self.release_request(index);
            self.calls.let_go(index, State::AWAITING | State::OWES);
        }
        self.calls.quarantine.clear();
    }
}
