//! Matching what arrives to our calls, and handing it over.

use alloc::borrow::Cow;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, cause, flag, kind};
use zerocopy::FromBytes;

use super::Caller;
use super::slot::{CallState, Notices, Verdict};
use crate::rpc::transfer::{Landed, Offered, Pulled, Pulls};
use crate::rpc::wire::{HEADER, PLAIN_REPLY, SHORT_PAYLOAD, Wire};
use crate::rpc::{Payload, RpcError, Stale, Violation};

impl Caller {
    /// The header of a plain reply to this call, if that would need nothing but its slot freed.
    #[inline(always)]
    pub fn expected_reply(&self, wire: &Wire, index: usize) -> Option<Header> {
        let slot = self.slots.get(index)?;
        (matches!(slot.state, CallState::Sent) && !wire.needs_upkeep).then_some(Header {
            tag: slot.tag,
            context: wire.epoch,
            label: PLAIN_REPLY,
        })
    }

    /// Fast path: ends the call if the next message is its plain reply, and `R` is a short layout.
    /// `None` means that this path does not apply, not that the call goes on.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn take_short_reply<R: Payload + ?Sized>(
        &mut self,
        wire: &mut Wire,
        index: usize,
    ) -> Option<[u8; SHORT_PAYLOAD]> {
        let mut record = [0; HEADER + SHORT_PAYLOAD];
        let exact = record.get_mut(..HEADER.checked_add(R::MAX_LEN)?)?;
        let expected = self.expected_reply(wire, index)?;
        let slot = self.slots.get_mut(index)?;
        let wanted = |record: &[u8]| {
            Header::split_from(record).is_some_and(|(header, _)| header == expected)
        };
        if !wire.channel.take_exact_if(exact, wanted) {
            return None;
        }
        self.free.release(slot, expected.tag);
        wire.counters.calls_answered.add(1);
        record.last_chunk().copied()
    }

    /// Ends a call whose [expected reply](Self::expected_reply) has been received and not stored.
    #[inline]
    pub fn end_with<T>(
        &mut self,
        wire: &mut Wire,
        index: usize,
        reply: Option<T>,
    ) -> Result<T, RpcError> {
        let slot = &mut self.slots[index];
        self.free.release(slot, slot.tag);
        if reply.is_some() { &wire.counters.calls_answered } else { &wire.counters.calls_failed }
            .add(1);
        reply.ok_or(RpcError::WrongType)
    }

    /// The call's outcome if it has one. The handle is then done with the slot.
    #[inline(never)]
    pub fn take_stored_reply<T>(
        &mut self,
        wire: &mut Wire,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let Some(slot) = self.slots.get_mut(index) else { return Some(Err(RpcError::Ended)) };
        let outcome = slot.outcome()?.and_then(|()| {
            let stored = || self.replies.get(index, slot.len).into();
            decode(slot.pulled.take().map_or_else(stored, Cow::Owned)).ok_or(RpcError::WrongType)
        });
        Some(self.hand_over(wire, index, outcome))
    }

    /// Ends the call for its handle.
    #[inline]
    pub(super) fn hand_over<T>(
        &mut self,
        wire: &mut Wire,
        index: usize,
        outcome: Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let verdict = if outcome.is_ok() { Notices::ACCEPTED } else { Notices::DISCARDED };
        self.give_verdict(wire, index, verdict);
        self.close_handle(wire, index, outcome.as_ref().map(drop).map_err(|error| *error));
        outcome
    }

    /// The slot of the unanswered call that has this epoch and this whole tag.
    #[inline]
    fn match_call(&self, wire: &Wire, header: &Header) -> Result<usize, Stale> {
        let index = usize::from(header.tag as u16);
        if header.context != wire.epoch {
            return Err(Stale::OldConnection);
        }
        let slot = self.slots.get(index).ok_or(Stale::Unknown)?;
        if header.tag == slot.tag && slot.is_unanswered() && !slot.is_held {
            Ok(index)
        } else if header.tag < slot.tag || (header.tag == slot.tag && slot.state != CallState::Free)
        {
            Err(Stale::Duplicate)
        } else {
            Err(Stale::Unknown)
        }
    }

    /// Handles a reply, a failure, an item or an end mark.
    #[inline]
    pub fn on_answer(
        &mut self,
        (wire, pulls): (&mut Wire, &mut Pulls),
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let label = Label::unpack(header.label);
        let allowed_flags = match label.kind {
            kind::REPLY => {
                flag::LARGE | flag::IN_PIECES | flag::TELL_DELIVERED | flag::TELL_MATCHED
            }
            kind::ITEM => flag::LARGE | flag::IN_PIECES,
            _ => 0,
        };
        if label.flags & !allowed_flags != 0 {
            return Err(Violation::Label);
        }
        let is_large = Offered::checked(wire, header.label, body)?.is_some();
        let payload = if is_large || label.kind == kind::FAILURE { &[] } else { body };
        let index = match self.match_call(wire, header) {
            Ok(index) => index,
            Err(reason) => {
                wire.discard(reason, header.context, header.tag, payload);
                return Ok(());
            }
        };

        let slot = &mut self.slots[index];
        if label.kind != kind::FAILURE && slot.is_stream == (label.kind == kind::REPLY) {
            return Err(Violation::State);
        }
        slot.open();
        slot.verdict =
            [(flag::TELL_DELIVERED, Verdict::OnDelivery), (flag::TELL_MATCHED, Verdict::OnMatch)]
                .into_iter()
                .find_map(|(flag, verdict)| (label.flags & flag != 0).then_some(verdict));
        // The peer answers only once it has finished reading the request.
        self.release_request(wire, index);

        let slot = &mut self.slots[index];
        if let Some(reason) = slot.staleness() {
            wire.discard(reason, wire.epoch, header.tag, payload);
            if is_large {
                self.owe(wire, index, Notices::RELEASE);
            }
            self.give_verdict(wire, index, Notices::DISCARDED);
        } else {
            if label.kind == kind::ITEM {
                let eager_len = (!is_large).then_some(body.len());
                slot.items.admit(label.value, eager_len, wire.limits.stream_window)?;
            }
            match label.kind {
                _ if is_large => {
                    (slot.label, slot.len) = (header.label, self.replies.store(index, [&[], body]));
                    self.pull((wire, pulls), index);
                }
                kind::ITEM => {
                    slot.items.push(body);
                    self.announce(wire, index);
                }
                kind::REPLY => {
                    slot.len = self.replies.store(index, [&[], body]);
                    self.on_delivered(wire, index);
                }
                kind::END => {
                    slot.items.check_sequence(label.value)?;
                    self.end(wire, index, CallState::Answered);
                }
                _ => self.end(wire, index, CallState::Failed(failure(label, body)?)),
            }
        }
        if label.kind != kind::ITEM {
            self.slots[index].is_peer_done = true;
            self.free_if_spent(wire, index);
        }
        Ok(())
    }

    /// The whole reply is in its slot.
    #[inline]
    fn on_delivered(&mut self, wire: &mut Wire, index: usize) {
        if self.slots[index].verdict == Some(Verdict::OnDelivery) {
            self.give_verdict(wire, index, Notices::ACCEPTED);
        }
        self.end(wire, index, CallState::Answered);
    }

    pub fn on_request_released(
        &mut self,
        wire: &mut Wire,
        header: &Header,
    ) -> Result<(), Violation> {
        let index = self.match_call(wire, header).map_err(|_| Violation::State)?;
        self.release_request(wire, index);
        Ok(())
    }

    pub fn on_want(&mut self, wire: &mut Wire, header: &Header) -> Result<(), Violation> {
        let index = self.match_call(wire, header).map_err(|_| Violation::State)?;
        self.offers.on_want(wire, index, Label::unpack(header.label).value)
    }

    pub fn wants_pull(&self, index: usize) -> bool {
        self.slots[index].staleness().is_none()
    }

    pub fn on_pulled(&mut self, wire: &mut Wire, index: usize, pulled: Pulled) {
        self.owe(wire, index, Notices::RELEASE);
        let slot = &mut self.slots[index];
        slot.is_pulling = false;
        match (slot.staleness(), pulled) {
            (None, Ok(Landed::Buffer(buffer))) => {
                (slot.buffer, slot.is_filled) = (Some(buffer), true);
                self.on_delivered(wire, index);
            }
            (None, Ok(Landed::Heap(mut bytes))) => {
                let offered = Offered::of(slot.label, self.replies.get(index, slot.len));
                bytes.extend_from_slice(offered.map_or(&[], |offered| offered.head));
                slot.pulled = Some(bytes);
                if slot.is_stream {
                    self.announce(wire, index)
                } else {
                    self.on_delivered(wire, index)
                }
            }
            (None, Err(error)) => self.give_up(wire, index, error),
            (Some(reason), _) => {
                wire.discard(reason, wire.epoch, slot.tag, &[]);
                self.give_verdict(wire, index, Notices::DISCARDED);
            }
        }
    }
}

#[cold]
fn failure(label: Label, body: &[u8]) -> Result<RpcError, Violation> {
    Ok(match label.subject {
        cause::APPLICATION => RpcError::Application(label.value),
        cause::UNKNOWN_METHOD => RpcError::UnknownMethod,
        cause::WRONG_TYPE => RpcError::WrongType,
        cause::TOO_LONG => {
            let Excess { len, max } =
                Excess::read_from_bytes(body).map_err(|_| Violation::Length)?;
            RpcError::TooLong { len, max }
        }
        cause::UNANSWERED => RpcError::Unanswered,
        cause::OVERLOADED => RpcError::Overloaded,
        _ => return Err(Violation::Label),
    })
}
