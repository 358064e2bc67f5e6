//! The receiving end of a stream.

use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::task::Poll;

use bluebell_layouts::rpc::ITEM_OVERHEAD;

use super::Caller;
use super::slot::{CallState, Notices};
use crate::rpc::wire::{Wire, item_cost, large_item_cost};
use crate::rpc::{RpcError, Violation};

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

    /// Charges the window for the item numbered `sequence`, which has a length if it is eager.
    pub(super) fn admit(
        &mut self,
        sequence: u32,
        eager_len: Option<usize>,
        window: u32,
    ) -> Result<(), Violation> {
        self.check_sequence(sequence)?;
        self.outstanding +=
            item_cost(eager_len, self.outstanding, window).ok_or(Violation::Window)?;
        self.sequence = sequence.wrapping_add(1);
        Ok(())
    }

    pub(super) fn push(&mut self, item: &[u8]) {
        self.queue.extend(&(item.len() as u32).to_le_bytes());
        self.queue.extend(item);
    }

    /// Moves the oldest item to `item`, if there is one.
    pub(super) fn pop(&mut self, item: &mut Vec<u8>) -> bool {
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

impl Caller {
    /// The next item. After `None` or an error the handle is done with the slot.
    pub fn take_item<T>(
        &mut self,
        wire: &mut Wire,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Poll<Option<Result<T, RpcError>>> {
        let Some(slot) = self.slots.get_mut(index) else { return Poll::Ready(None) };
        let window = wire.limits.stream_window;
        let item = if slot.items.pop(&mut self.item) {
            decode(Cow::Borrowed(&self.item))
        } else if let Some(pulled) = slot.pulled.take() {
            slot.items.consumed += large_item_cost(window);
            decode(Cow::Owned(pulled))
        } else if let Some(outcome) = slot.outcome() {
            self.close_handle(wire, index, outcome);
            return Poll::Ready(outcome.err().map(Err));
        } else {
            return Poll::Pending;
        };
        let Some(item) = item else {
            self.give_up(wire, index, RpcError::WrongType);
            self.abandon(wire, index);
            return Poll::Ready(Some(Err(RpcError::WrongType)));
        };
        wire.counters.items_received.add(1);
        // An item takes at most half the window, so withholding less than that never blocks one.
        if slot.items.consumed >= window / 2 && slot.state == CallState::Open {
            self.owe(wire, index, Notices::CREDIT);
        }
        if self.slots[index].has_news() {
            self.announce(wire, index);
        }
        Poll::Ready(Some(Ok(item)))
    }
}
