//! The receiving end of a stream.

use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::task::Poll;

use bluebell_layouts::rpc::ITEM_OVERHEAD;

use super::Session;
use super::calling::State;
use super::pulling::Target;
use crate::rpc::{RpcError, Stale, Violation};

/// What an item costs, if it may be sent while `outstanding` bytes have not been credited.
///
/// A large item overdraws the window, so nothing follows it until it has been consumed.
pub(super) fn item_cost(eager_len: Option<usize>, outstanding: u32, window: u32) -> Option<u32> {
    match eager_len.map(|len| (len + ITEM_OVERHEAD) as u32) {
        Some(cost) => (outstanding + cost <= window).then_some(cost),
        None => (outstanding <= window).then_some(large_item_cost(window)),
    }
}

fn large_item_cost(window: u32) -> u32 {
    window + 1
}

/// Items that have arrived and not been consumed.
#[derive(Default)]
pub(super) struct Items {
    /// Each is its length and then its bytes. The slot keeps the allocation for later streams.
    queue: VecDeque<u8>,
    sequence: u32,
    outstanding: u32,
    /// The part of `outstanding` that has been consumed.
    consumed: u32,
}

impl Items {
    pub(super) fn open(&mut self, window: usize) -> Result<(), RpcError> {
        (self.sequence, self.outstanding, self.consumed) = (0, 0, 0);
        self.queue.try_reserve_exact(window).map_err(|_| RpcError::NoMemory { len: window as u64 })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn check_sequence(&self, sequence: u32) -> Result<(), Violation> {
        if sequence == self.sequence { Ok(()) } else { Err(Violation::Window) }
    }

    pub(super) fn credit(&self) -> u32 {
        self.consumed
    }

    pub(super) fn credit_returned(&mut self) {
        self.outstanding -= self.consumed;
        self.consumed = 0;
    }

    fn push(&mut self, item: &[u8]) {
        self.queue.extend(&(item.len() as u32).to_le_bytes());
        self.queue.extend(item);
    }

    /// Moves the oldest item to `item`, if there is one.
    fn pop(&mut self, item: &mut Vec<u8>) -> bool {
        if self.queue.is_empty() {
            return false;
        }
        let len = [(); ITEM_OVERHEAD].map(|()| self.queue.pop_front().unwrap_or(0));
        let len = u32::from_le_bytes(len) as usize;
        let (front, back) = self.queue.as_slices();
        let in_front = len.min(front.len());
        item.clear();
        item.extend_from_slice(&front[..in_front]);
        item.extend_from_slice(&back[..len - in_front]);
        self.queue.drain(..len);
        self.consumed += (len + ITEM_OVERHEAD) as u32;
        true
    }
}

impl Session<'_> {
    pub(super) fn on_item(
        &mut self,
        index: usize,
        sequence: u32,
        large: bool,
        body: &[u8],
    ) -> Result<(), Violation> {
        let items = &mut self.calls.slots[index].items;
        items.check_sequence(sequence)?;
        let eager_len = (!large).then_some(body.len());
        let cost = item_cost(eager_len, items.outstanding, self.limits.stream_window);
        items.outstanding += cost.ok_or(Violation::Window)?;
        items.sequence = sequence.wrapping_add(1);
        if large {
            return self.queue_pull(Target::Reply(index), body);
        }
        items.push(body);
        self.announce(index);
        Ok(())
    }

    /// Polls, and gives the next item. After `None` or an error the handle is done with the slot.
    pub(in crate::rpc) fn take_item<T>(
        &mut self,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Poll<Option<Result<T, RpcError>>> {
        let Some(slot) = self.calls.slots.get(index) else { return Poll::Ready(None) };
        if slot.has_news() {
            self.tick_now_and_then();
        } else {
            self.poll_for(index);
        }
        let window = self.limits.stream_window;
        let slot = &mut self.calls.slots[index];
        let item = if slot.items.pop(&mut self.joined) {
            decode(Cow::Borrowed(&self.joined))
        } else if let Some(pulled) = slot.pulled.take() {
            slot.items.consumed += large_item_cost(window);
            decode(Cow::Owned(pulled))
        } else if slot.is_over() {
            let error = slot.error;
            self.close_handle(index, error.map_or(Ok(()), Err));
            return Poll::Ready(error.map(Err));
        } else {
            return Poll::Pending;
        };
        let Some(item) = item else {
            self.give_up(index, RpcError::WrongType);
            self.abandon_call(index);
            return Poll::Ready(Some(Err(RpcError::WrongType)));
        };
        self.counters.items_received.add(1);
        // An item takes at most half the window, so withholding less than that never blocks one.
        if slot.items.consumed >= window / 2 && !slot.state.contains(State::ENDED) {
            self.owe(index, State::OWES_CREDIT);
            self.upkeep();
        }
        if self.calls.slots[index].has_news() {
            self.announce(index);
        }
        Poll::Ready(Some(Ok(item)))
    }

    /// Fails a call from this end, and has the peer stop.
    pub(super) fn give_up(&mut self, index: usize, error: RpcError) {
        let slot = &mut self.calls.slots[index];
        slot.state |= State::GIVEN_UP;
        if slot.state.contains(State::UNANSWERED) {
            self.owe(index, State::OWES_CANCEL);
        }
        self.end_call(index, Some(error));
    }

    pub(super) fn discard_items(&mut self, index: usize) {
        let slot = &self.calls.slots[index];
        let (tag, reason) = (slot.tag, slot.staleness().unwrap_or(Stale::Cancelled));
        while self.calls.slots[index].items.pop(&mut self.joined) {
            self.discard(reason, self.epoch, tag, &self.joined);
        }
    }
}
