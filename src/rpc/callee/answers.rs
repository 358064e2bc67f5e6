//! Answering the peer's calls: replies, failures, stream items and receipts.

use alloc::rc::Rc;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, cause, flag, kind};

use super::{Callee, State};
use crate::DeviceBuffer;
use crate::rpc::detached::{Delivery, Detachment};
use crate::rpc::payload::{Outbound, Parts};
use crate::rpc::receipt::Outcome;
use crate::rpc::versions::Part;
use crate::rpc::wire::{PLAIN_REPLY, Wire, item_cost};
use crate::rpc::{Level, RpcError, Stale};

impl Callee {
    /// Fast path: answers with a reply that can go now, in its message, and says whether it went.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_reply(&mut self, wire: &mut Wire, index: usize, body: &[u8]) -> bool {
        let Some(slot) = self.slots.get_mut(index) else { return false };
        let header = Header { tag: slot.tag, context: wire.epoch, label: PLAIN_REPLY };
        let has_gone = wire.try_send(header, body);
        if has_gone {
            slot.state = State::empty();
        }
        has_gone
    }

    /// Answers the request, with a failure if the reply can never go.
    #[cold]
    pub fn reply(
        &mut self,
        wire: &mut Wire,
        index: usize,
        flags: u8,
        mut payload: Outbound<'_>,
    ) -> Result<(), RpcError> {
        let reply = (self.translation(index), Part::Reply);
        wire.in_common_version(reply, &mut payload, |wire, it| {
            self.send_reply(wire, index, flags, it)
        })
    }

    pub fn reply_from_device(
        &mut self,
        wire: &mut Wire,
        index: usize,
        head: &[u8],
        buffer: DeviceBuffer,
    ) -> Result<(), RpcError> {
        match wire.copy_unless_readable(&buffer, head.len()) {
            Ok(copy) => self.reply(
                wire,
                index,
                0,
                Outbound::of_device(&mut Some(buffer), copy.as_deref(), head),
            ),
            Err(error) => {
                self.send_failure(wire, index, (cause::OVERLOADED, 0), &[]).and(Err(error))
            }
        }
    }

    fn send_reply(
        &mut self,
        wire: &mut Wire,
        index: usize,
        flags: u8,
        payload: &mut Outbound<'_>,
    ) -> Result<(), RpcError> {
        let label = Label { flags, ..Label::of(kind::REPLY) };
        if wire.is_eager(payload.len()) {
            return self.send_answer(wire, index, label, payload.parts());
        }
        if wire.failure.is_some() {
            return self.send_answer(wire, index, label, [&[], &[]]);
        }
        match self.offers.add(wire, (index, self.slots[index].tag), payload, true) {
            Ok(head) => {
                self.slots[index].state |= State::EXPOSED;
                let label = Label { flags: flags | flag::LARGE, ..label };
                self.send_answer(wire, index, label, [&[], head])
            }
            Err(error @ RpcError::TooLong { len, max }) => {
                self.send_failure(wire, index, (cause::TOO_LONG, 0), Excess { len, max }.bytes())?;
                Err(error)
            }
            Err(error) => {
                self.send_failure(wire, index, (cause::OVERLOADED, 0), &[]).and(Err(error))
            }
        }
    }

    /// Gets a slot ready for an answer from another thread.
    pub fn detach(&mut self, index: usize) -> &Detachment {
        let slot = &mut self.slots[index];
        let detachment = slot.detachment.get_or_insert_default();
        detachment.renew(slot.state.contains(State::CANCELLED));
        detachment
    }

    /// Sends the answer that another thread has left for a slot, if there is one.
    pub fn send_detached(&mut self, wire: &mut Wire, index: usize) {
        let Some(detachment) = self.slots.get_mut(index).and_then(|slot| slot.detachment.take())
        else {
            return;
        };
        detachment.deliver(|delivery| {
            // That thread may have dropped a buffer, and the program may be waiting for one.
            (wire.has_news, wire.has_returned_buffer) = (true, true);
            // An error concerns only the caller, who hears of it.
            let _ = match delivery {
                Delivery::Reply(payload) => self.reply(wire, index, 0, payload),
                Delivery::FromDevice(head, buffer) => {
                    self.reply_from_device(wire, index, head, buffer)
                }
                Delivery::Failure(cause::UNANSWERED, _) => {
                    return self.leave_unanswered(wire, index);
                }
                Delivery::Failure(cause, code) => {
                    self.send_failure(wire, index, (cause, code), &[])
                }
            };
        });
        self.slots[index].detachment = Some(detachment);
    }

    /// Replies, and gives where the reply's outcome to `level` will be recorded.
    pub fn reply_with_receipt(
        &mut self,
        wire: &mut Wire,
        index: usize,
        parts: Parts<'_>,
        level: Level,
    ) -> Result<Rc<Outcome>, RpcError> {
        let flags = match level {
            Level::Transmitted => 0,
            Level::Delivered => flag::TELL_DELIVERED,
            Level::Matched => flag::TELL_MATCHED,
        };
        self.reply(wire, index, flags, Outbound::copied(parts))?;
        let slot = &mut self.slots[index];
        let outcome = Outcome::renew(&mut slot.receipt);
        self.gives_receipts = true;
        if level != Level::Transmitted {
            slot.state |= State::AWAITS_VERDICT;
            self.verdicts += 1;
        } else if !slot.state.contains(State::OWES_ANSWER) {
            self.transmitting.push_back(outcome.clone());
            wire.needs_upkeep = true;
        } else {
            slot.state |= State::AWAITS_POST;
        }
        Ok(outcome)
    }

    /// Whether a reply of `len` bytes would stay within the quarantine and the budget.
    pub fn has_room_for_reply(&self, wire: &Wire, len: usize) -> bool {
        wire.is_eager(len)
            || (!self.offers.is_full(wire) && wire.staging.account.budget().has_room())
    }

    pub fn send_failure(
        &mut self,
        wire: &mut Wire,
        index: usize,
        (cause, code): (u16, u32),
        body: &[u8],
    ) -> Result<(), RpcError> {
        let label = Label { subject: cause, value: code, ..Label::of(kind::FAILURE) };
        self.send_answer(wire, index, label, [&[], body])
    }

    /// The application let go of the request.
    #[cold]
    pub fn leave_unanswered(&mut self, wire: &mut Wire, index: usize) {
        wire.counters.requests_unanswered.add(1);
        if wire.failure.is_none() {
            let _ = self.send_failure(wire, index, (cause::UNANSWERED, 0), &[]);
        }
    }

    /// Sends the last message for a request, or holds it until there is room. The body of a large one is
    /// what goes with its offer.
    fn send_answer(
        &mut self,
        wire: &mut Wire,
        index: usize,
        label: Label,
        parts: Parts<'_>,
    ) -> Result<(), RpcError> {
        wire.has_returned_buffer |= self.forget_bytes(index);
        let slot = &mut self.slots[index];
        slot.state -= State::OPEN;
        let (tag, is_large) = (slot.tag, label.flags & flag::LARGE != 0);
        let sent = match wire.failure {
            Some(error) => Err(error),
            None if !self.owing.is_empty() => Err(RpcError::Full),
            None if is_large => self.offers.send(wire, index, wire.header(tag, label), parts[1]),
            None => wire.send(&wire.header(tag, label), parts),
        };
        match sent {
            Ok(()) => {}
            Err(RpcError::Full | RpcError::NoMemory { .. }) => {
                let slot = &mut self.slots[index];
                (slot.label, slot.len) = (label.pack(), self.slab.store(index, parts));
                wire.counters.replies_held.add(1);
                self.owe(wire, index, State::OWES_ANSWER);
            }
            Err(error) => {
                let len = self.slab.store(index, parts);
                let is_payload = label.kind == kind::REPLY && !is_large;
                let payload = self.slab.get(index, if is_payload { len } else { 0 });
                wire.discard(Stale::OldConnection, wire.epoch, tag, payload);
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) fn owe(&mut self, wire: &mut Wire, index: usize, message: State) {
        let slot = &mut self.slots[index];
        if !slot.state.intersects(State::OWES) {
            self.owing.push_back(index as u16);
        }
        slot.state |= message;
        wire.needs_upkeep = true;
    }

    /// Sends what the peer's calls are owed, for as long as there is room.
    pub fn pay(&mut self, wire: &mut Wire) {
        while let Some(&index) = self.owing.front() {
            let index = usize::from(index);
            let slot = &mut self.slots[index];
            // An answer releases the request as well.
            let (label, len) = match slot.state.contains(State::OWES_ANSWER) {
                true => (slot.label, slot.len),
                false => (Label::of(kind::REQUEST_RELEASED).pack(), 0),
            };
            let header = Header { tag: slot.tag, context: wire.epoch, label };
            let body = self.slab.get(index, len);
            let sent = match slot.holds_offer() {
                false => wire.send(&header, [&[], body]),
                true if slot.state.contains(State::CANCELLED)
                    && self.offers.awaits_memory(wire, index) =>
                {
                    Err(RpcError::Discarded)
                }
                true => self.offers.send(wire, index, header, body),
            };
            match sent {
                Ok(()) => {}
                Err(error @ (RpcError::Discarded | RpcError::NoMemory { .. })) => {
                    self.fail_held_reply(wire, index, error);
                    continue;
                }
                Err(_) => return,
            }
            if slot.state.contains(State::AWAITS_POST) {
                self.transmitting.extend(slot.receipt.clone());
            }
            slot.state -= State::OWES | State::AWAITS_POST;
            self.owing.pop_front();
            wire.has_news = true;
        }
    }

    /// Puts a failure in the place of a reply that waits for memory in vain.
    #[cold]
    fn fail_held_reply(&mut self, wire: &mut Wire, index: usize, error: RpcError) {
        self.release_reply(wire, index);
        let slot = &mut self.slots[index];
        let failure = Label { subject: cause::OVERLOADED, ..Label::of(kind::FAILURE) };
        (slot.label, slot.len) = (failure.pack(), 0);
        let awaits = State::AWAITS_VERDICT | State::AWAITS_POST;
        if slot.state.intersects(awaits) {
            self.verdicts -= usize::from(slot.state.contains(State::AWAITS_VERDICT));
            slot.receipt.iter().for_each(|receipt| receipt.settle(wire, Err(error)));
            slot.state -= awaits;
        }
    }

    /// Asks for a completion behind the replies whose receipts wait for one. Its id is how many.
    pub fn flush_for_receipts(&mut self, wire: &Wire) {
        let unflushed = self.transmitting.len() - self.flushed;
        if unflushed > 0 && wire.channel.link.queues().send.flush(unflushed as u64).is_ok() {
            self.flushed += unflushed;
        }
    }

    pub fn on_transmitted(&mut self, wire: &Wire, replies: u64) {
        let replies = self.flushed.min(replies as usize);
        self.flushed -= replies;
        self.transmitting.drain(..replies).for_each(|receipt| receipt.settle(wire, Ok(())));
    }

    pub fn open_stream(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        (slot.sequence, slot.outstanding) = (0, 0);
    }

    /// Sends a stream's next item, unless the wire `is_owed` other messages first.
    pub fn send_item(
        &mut self,
        wire: &mut Wire,
        index: usize,
        payload: &mut Outbound<'_>,
        is_owed: bool,
    ) -> Result<(), RpcError> {
        wire.status()?;
        let slot = &self.slots[index];
        if slot.state.contains(State::CANCELLED) {
            return Err(RpcError::Cancelled);
        }
        let eager_len = Some(payload.len()).filter(|len| wire.is_eager(*len));
        let cost = item_cost(eager_len, slot.outstanding, wire.limits.stream_window);
        let cost = cost
            .filter(|_| !is_owed && !slot.state.contains(State::EXPOSED))
            .ok_or(RpcError::Full)?;
        let (tag, label) = (slot.tag, Label { value: slot.sequence, ..Label::of(kind::ITEM) });
        let header = wire.header(tag, label);
        if eager_len.is_some() {
            wire.send(&header, payload.parts())?;
        } else {
            self.offers.send_now(wire, index, header, payload)?;
            self.slots[index].state |= State::EXPOSED;
        }
        let slot = &mut self.slots[index];
        slot.sequence = slot.sequence.wrapping_add(1);
        slot.outstanding += cost;
        wire.counters.items_sent.add(1);
        Ok(())
    }

    /// Takes back a large reply or item.
    pub(super) fn release_reply(&mut self, wire: &mut Wire, index: usize) {
        self.slots[index].state -= State::EXPOSED;
        self.offers.release(wire, index);
    }

    pub fn end_stream(&mut self, wire: &mut Wire, index: usize) -> Result<(), RpcError> {
        let label = Label { value: self.slots[index].sequence, ..Label::of(kind::END) };
        self.send_answer(wire, index, label, [&[], &[]])
    }
}
