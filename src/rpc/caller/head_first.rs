//! Replies whose bytes wait at the server until the program names a buffer for them.

use core::mem;

use super::Caller;
use super::slot::{Notices, Slot};
use crate::queue::Block;
use crate::rpc::payload::split_head;
use crate::rpc::transfer::{Offered, Pulls, Slab, Target};
use crate::rpc::wire::Wire;
use crate::rpc::{RpcError, Stale};

/// The offer that a slot's reply came as.
fn offered<'a>(slot: &Slot, index: usize, replies: &'a Slab) -> Option<Offered<'a>> {
    Offered::of(slot.label, replies.get(index, slot.len))
}

impl Caller {
    pub fn take_head_first(&mut self, index: usize, head_len: usize) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        slot.open();
        slot.head_len = Some(head_len);
    }

    /// Starts to pull the offer in a slot, unless it is to wait for a buffer.
    pub(super) fn pull(&mut self, (wire, pulls): (&mut Wire, &mut Pulls), index: usize) {
        let slot = &mut self.slots[index];
        let Some(offered) = offered(slot, index, &self.replies) else { return };
        // A released server sends no head with its offer, so its whole reply has to come first.
        let has_head = slot.head_len == Some(offered.head.len());
        (slot.is_pulling, slot.is_unread) = (true, has_head && slot.buffer.is_none());
        if slot.is_unread {
            return self.announce(wire, index);
        }
        pulls.push(
            wire,
            (Target::Reply(index), slot.tag),
            offered,
            slot.buffer.take_if(|_| has_head),
        );
    }

    pub fn read_into(
        &mut self,
        (wire, pulls): (&mut Wire, &mut Pulls),
        index: usize,
        buffer: Block,
    ) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        slot.buffer = Some(buffer);
        if slot.is_unread {
            self.pull((wire, pulls), index);
        } else if slot.has_news() {
            self.announce(wire, index);
        }
    }

    /// Lets go of a reply that waits for a buffer, if there is one.
    pub(super) fn leave_unread(&mut self, wire: &mut Wire, index: usize, reason: Stale) {
        let slot = &mut self.slots[index];
        if mem::take(&mut slot.is_unread) {
            slot.is_pulling = false;
            wire.discard(reason, wire.epoch, slot.tag, &[]);
            self.owe(wire, index, Notices::RELEASE);
            self.give_verdict(wire, index, Notices::DISCARDED);
        }
    }

    /// The reply's head and the length of its bytes, or the call's failure, once either is known.
    pub fn head_of(
        &self,
        index: usize,
        head_len: usize,
    ) -> Option<Result<(&[u8], usize), RpcError>> {
        let Some(slot) = self.slots.get(index) else { return Some(Err(RpcError::Ended)) };
        let split = if slot.is_unread {
            offered(slot, index, &self.replies).map(|offered| (offered.head, offered.rest()))
        } else if let Err(error) = slot.outcome()? {
            return Some(Err(error));
        } else {
            split_head(
                slot.pulled.as_deref().unwrap_or(self.replies.get(index, slot.len)),
                head_len,
            )
        };
        Some(split.ok_or(RpcError::WrongType))
    }

    /// As [`take_stored_reply`](Self::take_stored_reply), with the bytes in the slot's buffer.
    pub fn take_filled<T>(
        &mut self,
        wire: &mut Wire,
        index: usize,
        head_len: usize,
        join: impl FnOnce(&[u8], Block) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let Some(slot) = self.slots.get_mut(index) else { return Some(Err(RpcError::Ended)) };
        let outcome = slot.outcome()?.and_then(|()| {
            let (mut buffer, pulled) =
                (slot.buffer.take().ok_or(RpcError::Ended)?, slot.pulled.take());
            let head = match offered(slot, index, &self.replies).filter(|_| slot.is_filled) {
                Some(offered) => offered.head,
                None => {
                    let whole = pulled.as_deref().unwrap_or(self.replies.get(index, slot.len));
                    let (head, len) = split_head(whole, head_len).ok_or(RpcError::WrongType)?;
                    let too_long =
                        RpcError::TooLong { len: len as u64, max: buffer.capacity() as u64 };
                    buffer.set_len(len).map_err(|_| too_long)?;
                    wire.copier.write(&mut buffer, 0, &whole[..len])?;
                    wire.counters.bytes_copied.add(if pulled.is_some() { len as u64 } else { 0 });
                    head
                }
            };
            join(head, buffer).ok_or(RpcError::WrongType)
        });
        Some(self.hand_over(wire, index, outcome))
    }
}
