//! Answering the peer's calls: replies, failures, stream items and receipts.

use alloc::rc::Rc;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, Offer, cause, flag, kind};

use super::items::item_cost;
use super::replies::PLAIN_REPLY;
use super::requests::State;
use super::{Session, send_eager};
use crate::connect::Protocol;
use crate::rpc::payload::{Parts, total_len};
use crate::rpc::receipt::Progress;
use crate::rpc::{Level, RpcError, Stale};

impl Session<'_> {
    /// Answers the request, with a failure if the reply cannot go.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rpc) fn reply(
        &mut self,
        index: usize,
        [first, body]: Parts<'_>,
    ) -> Result<(), RpcError> {
        if first.is_empty()
            && !self.attention
            && let Some(slot) = self.requests.slots.get_mut(index)
        {
            let header = Header { tag: slot.tag, context: self.epoch, label: PLAIN_REPLY };
            if send_eager(&mut self.records, &self.limits, header, body) {
                slot.state = State::empty();
                return Ok(());
            }
        }
        self.reply_slowly(index, 0, [first, body])
    }

    #[cold]
    fn reply_slowly(&mut self, index: usize, flags: u8, parts: Parts<'_>) -> Result<(), RpcError> {
        let label = Label { flags, ..Label::of(kind::REPLY) };
        let len = total_len(parts);
        if len <= self.limits.eager as usize {
            return self.send_answer(index, label, parts);
        }
        if self.failure.is_some() {
            return self.send_answer(index, label, [&[], &[]]);
        }
        match self.expose_reply(index, parts) {
            Ok(offer) => {
                let label = Label { flags: flags | flag::LARGE, ..label };
                self.send_answer(index, label, [&[], offer.bytes()])
            }
            Err(error @ RpcError::TooLong { len, max }) => {
                self.send_failure(index, cause::TOO_LONG, 0, Excess { len, max }.bytes())?;
                Err(error)
            }
            Err(error) => {
                self.send_failure(index, cause::OVERLOADED, 0, &[])?;
                Err(if error == RpcError::Full { RpcError::Overloaded } else { error })
            }
        }
    }

    /// Replies, and gives where the reply's progress to `level` will be recorded.
    pub(in crate::rpc) fn reply_with_receipt(
        &mut self,
        index: usize,
        parts: Parts<'_>,
        level: Level,
    ) -> Result<Rc<Progress>, RpcError> {
        let flags = match level {
            Level::Transmitted => 0,
            Level::Delivered => flag::TELL_DELIVERED,
            Level::Matched => flag::TELL_MATCHED,
        };
        self.reply_slowly(index, flags, parts)?;
        let slot = &mut self.requests.slots[index];
        let progress = Progress::renew(&mut slot.receipt);
        if level != Level::Transmitted {
            slot.state |= State::AWAITS_VERDICT;
        } else if !slot.state.contains(State::OWES_ANSWER) {
            self.requests.transmitting.push_back(progress.clone());
            self.upkeep();
        } else {
            slot.state |= State::AWAITS_POST;
        }
        Ok(progress)
    }

    /// Polls, and says whether a reply of `len` bytes would be taken now.
    pub(in crate::rpc) fn has_room_for_reply(&mut self, len: usize) -> bool {
        self.poll();
        len <= self.limits.eager as usize || !self.requests.quarantine.is_full()
    }

    fn expose_reply(&mut self, index: usize, parts: Parts<'_>) -> Result<Offer, RpcError> {
        let (len, max) = (total_len(parts) as u64, u64::from(self.limits.payload));
        if len > max {
            return Err(RpcError::TooLong { len, max });
        }
        let domain = self.records.link().domain();
        let (region, offer) = self.requests.quarantine.expose(domain, parts, &self.counters)?;
        let slot = &mut self.requests.slots[index];
        slot.reply = Some(region);
        slot.state |= State::EXPOSED;
        self.attention = true;
        Ok(offer)
    }

    pub(in crate::rpc) fn send_failure(
        &mut self,
        index: usize,
        cause: u16,
        code: u32,
        body: &[u8],
    ) -> Result<(), RpcError> {
        let label = Label { subject: cause, value: code, ..Label::of(kind::FAILURE) };
        self.send_answer(index, label, [&[], body])
    }

    /// The application let go of the request.
    #[cold]
    pub(in crate::rpc) fn leave_unanswered(&mut self, index: usize) {
        self.counters.requests_unanswered.add(1);
        if self.failure.is_none() {
            let _ = self.send_failure(index, cause::UNANSWERED, 0, &[]);
        }
    }

    /// Sends the last message for a request, or holds it until there is room.
    fn send_answer(
        &mut self,
        index: usize,
        label: Label,
        parts: Parts<'_>,
    ) -> Result<(), RpcError> {
        let slot = &mut self.requests.slots[index];
        slot.state -= State::OPEN;
        let tag = slot.tag;
        let sent = match self.failure {
            Some(error) => Err(error),
            None if !self.requests.owing.is_empty() => Err(RpcError::Full),
            None => self.send(&self.header(tag, label), parts),
        };
        match sent {
            Ok(()) => {}
            Err(RpcError::Full) => {
                let slot = &mut self.requests.slots[index];
                (slot.label, slot.len) = (label.pack(), self.requests.slab.store(index, parts));
                self.counters.replies_held.add(1);
                self.owe_caller(index, State::OWES_ANSWER);
                self.pay_answers();
            }
            Err(error) => {
                let len = self.requests.slab.store(index, parts);
                let is_payload = label.kind == kind::REPLY && label.flags & flag::LARGE == 0;
                let payload = self.requests.slab.get(index, if is_payload { len } else { 0 });
                self.discard(Stale::OldConnection, self.epoch, tag, payload);
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) fn owe_caller(&mut self, index: usize, message: State) {
        let slot = &mut self.requests.slots[index];
        if !slot.state.intersects(State::OWES) {
            self.requests.owing.push_back(index as u16);
        }
        slot.state |= message;
        self.attention = true;
        self.wake();
    }

    /// Sends what the peer's calls are owed, for as long as there is room.
    pub(super) fn pay_answers(&mut self) {
        while let Some(&index) = self.requests.owing.front() {
            let index = usize::from(index);
            let slot = &mut self.requests.slots[index];
            // An answer releases the request as well.
            let (label, len) = match slot.state.contains(State::OWES_ANSWER) {
                true => (slot.label, slot.len),
                false => (Label::of(kind::REQUEST_RELEASED).pack(), 0),
            };
            let header = Header { tag: slot.tag, context: self.epoch, label };
            let body = self.requests.slab.get(index, len);
            if self.records.try_send_parts(header.bytes(), body).is_err() {
                return;
            }
            if slot.state.contains(State::AWAITS_POST) {
                self.requests.transmitting.extend(slot.receipt.clone());
            }
            slot.state -= State::OWES | State::AWAITS_POST;
            self.requests.owing.pop_front();
        }
    }

    /// Asks for a completion behind the replies whose receipts wait for one. Its id is how many.
    pub(super) fn flush_for_receipts(&mut self) {
        let unflushed = self.requests.transmitting.len() - self.requests.flushed;
        if unflushed > 0 && self.records.link_mut().queue.flush(unflushed as u64).is_ok() {
            self.requests.flushed += unflushed;
        }
    }

    pub(super) fn on_transmitted(&mut self, replies: u64) {
        let replies = self.requests.flushed.min(replies as usize);
        self.requests.flushed -= replies;
        self.requests.transmitting.drain(..replies).for_each(|receipt| receipt.settle(Ok(())));
        self.wake();
    }

    pub(in crate::rpc) fn open_stream(&mut self, index: usize) {
        let slot = &mut self.requests.slots[index];
        (slot.sequence, slot.outstanding) = (0, 0);
    }

    pub(in crate::rpc) fn send_item(
        &mut self,
        index: usize,
        parts: Parts<'_>,
    ) -> Result<(), RpcError> {
        let mut sent = self.try_send_item(index, parts);
        if sent == Err(RpcError::Full) {
            self.poll();
            sent = self.try_send_item(index, parts);
        }
        match sent {
            Ok(()) => self.counters.items_sent.add(1),
            Err(RpcError::Full) => self.counters.stalls.add(1),
            Err(_) => {}
        }
        sent
    }

    fn try_send_item(&mut self, index: usize, parts: Parts<'_>) -> Result<(), RpcError> {
        self.status()?;
        let slot = &self.requests.slots[index];
        if slot.state.contains(State::CANCELLED) {
            return Err(RpcError::Cancelled);
        }
        let eager_len = Some(total_len(parts)).filter(|len| *len <= self.limits.eager as usize);
        let cost = item_cost(eager_len, slot.outstanding, self.limits.stream_window);
        let cost = cost.filter(|_| !self.owes() && slot.reply.is_none()).ok_or(RpcError::Full)?;
        let (tag, label) = (slot.tag, Label { value: slot.sequence, ..Label::of(kind::ITEM) });
        if eager_len.is_some() {
            self.send(&self.header(tag, label), parts)?;
        } else {
            self.check_room_for_offer()?;
            let offer = self.expose_reply(index, parts)?;
            let header = self.header(tag, Label { flags: flag::LARGE, ..label });
            if let Err(error) = self.send(&header, [&[], offer.bytes()]) {
                self.release_reply(index);
                return Err(error);
            }
        }
        let slot = &mut self.requests.slots[index];
        slot.sequence = slot.sequence.wrapping_add(1);
        slot.outstanding += cost;
        Ok(())
    }

    /// Takes back a large reply or item, and says whether there was one.
    pub(super) fn release_reply(&mut self, index: usize) -> bool {
        let slot = &mut self.requests.slots[index];
        slot.state -= State::EXPOSED;
        let Some(region) = slot.reply.take() else { return false };
        self.requests.quarantine.release(region, &self.counters);
        true
    }

    pub(in crate::rpc) fn end_stream(&mut self, index: usize) -> Result<(), RpcError> {
        let label = Label { value: self.requests.slots[index].sequence, ..Label::of(kind::END) };
        self.send_answer(index, label, [&[], &[]])
    }
}
