//! Requests that wait in their slots for room in the ring.
//!
//! A ring is smaller than a burst of calls may be. So that its size is not what limits a burst, requests
//! that find it full are kept in the room that their replies will use, and the worker sends them in order.

use alloc::collections::VecDeque;
use core::mem;

use bluebell_layouts::rpc::Header;

use super::Caller;
use crate::rpc::RpcError;
use crate::rpc::payload::Outbound;
use crate::rpc::wire::{HEADER, Wire};

pub(super) struct Backlog {
    /// Oldest first.
    slots: VecDeque<u16>,
    /// The bytes of messages that it can still take.
    room: usize,
}

impl Backlog {
    pub fn new(calls: usize, room: usize) -> Self {
        Self { slots: VecDeque::with_capacity(calls), room }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn oldest(&self) -> Option<usize> {
        self.slots.front().map(|&index| index.into())
    }
}

impl Caller {
    /// Keeps a request in its slot, or leaves `payload` as it was.
    pub(super) fn hold(
        &mut self,
        wire: &mut Wire,
        (index, label): (usize, u64),
        payload: &mut Outbound<'_>,
    ) -> Result<(), RpcError> {
        let (slot, is_large) = (&mut self.slots[index], !wire.is_eager(payload.len()));
        if self.backlog.room < HEADER + wire.limits.eager as usize
            || (is_large && self.offers.is_full(wire))
        {
            return Err(RpcError::Full);
        }
        let parts = if is_large {
            [&[], self.offers.add(wire, (index, slot.tag), payload, false)?]
        } else {
            payload.parts()
        };
        (slot.label, slot.len, slot.is_held) = (label, self.replies.store(index, parts), true);
        self.backlog.room -= HEADER + slot.len;
        self.backlog.slots.push_back(index as u16);
        wire.counters.requests_held.add(1);
        wire.needs_upkeep = true;
        Ok(())
    }

    /// Sends held requests, for as long as there is room.
    pub(super) fn send_held(&mut self, wire: &mut Wire) {
        while let Some(index) = self.backlog.oldest() {
            let slot = &self.slots[index];
            let header =
                Header { tag: slot.tag, context: slot.deadline.as_nanos(), label: slot.label };
            let body = self.replies.get(index, slot.len);
            let sent = if self.offers.has(index) {
                self.offers.send(wire, index, header, body)
            } else {
                wire.send(&header, [&[], body])
            };
            if sent.is_err() {
                return;
            }
            self.unhold(index);
            wire.has_news = true;
        }
    }

    /// Takes a slot's request out of the backlog, and says whether it was there.
    pub(super) fn unhold(&mut self, index: usize) -> bool {
        let (slot, Backlog { slots, room }) = (&mut self.slots[index], &mut self.backlog);
        let was_held = mem::take(&mut slot.is_held);
        if was_held {
            *room += HEADER + slot.len;
            slots.iter().position(|&held| usize::from(held) == index).map(|at| slots.remove(at));
        }
        was_held
    }
}
