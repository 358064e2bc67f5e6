//! Matching what arrives to our calls, and handing it over.

use alloc::borrow::Cow;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, cause, flag, kind};
use zerocopy::FromBytes;

use super::calling::{Slot, State};
use super::pulling::Target;
use super::{HEADER, SHORT_PAYLOAD, Session};
use crate::rpc::{Payload, RpcError, Stale, Violation};

/// The label of a reply that carries its payload and wants no verdict.
pub(super) const PLAIN_REPLY: u64 = Label::of(kind::REPLY).pack();

impl Slot {
    /// Whether the outcome can be taken. A stream's end waits for the large item before it.
    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.state.contains(State::ENDED)
            && (!self.state.contains(State::PULLING) || self.state.contains(State::TIMED_OUT))
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.is_over() || self.pulled.is_some() || !self.items.is_empty()
    }
}

impl Session<'_> {
    /// Ends the call if the next message is its plain reply, and `R` is a short layout.
    /// `None` settles nothing: ask [`Self::take_reply`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rpc) fn take_short_reply<R: Payload + ?Sized>(
        &mut self,
        index: usize,
    ) -> Option<[u8; SHORT_PAYLOAD]> {
        let mut record = [0; HEADER + SHORT_PAYLOAD];
        let exact = record.get_mut(..HEADER.checked_add(R::MAX_LEN)?)?;
        let slot = self.calls.slots.get_mut(index)?;
        if slot.state != State::PLAIN || self.attention {
            return None;
        }
        let expected = Header { tag: slot.tag, context: self.epoch, label: PLAIN_REPLY };
        let wanted = |record: &[u8]| {
            Header::split_from(record).is_some_and(|(header, _)| header == expected)
        };
        match self.records.receive_exact_if(exact, wanted) {
            Ok(true) => {
                self.calls.free.release(slot, index);
                self.counters.calls_answered.add(1);
                return record.last_chunk().copied();
            }
            Ok(false) => {}
            Err(error) => self.fail(RpcError::from_mailbox(error)),
        }
        None
    }

    /// Polls, and gives the call's outcome if it has one. The handle is then done with the slot.
    #[inline(never)]
    pub(in crate::rpc) fn take_reply<T>(
        &mut self,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let Some(&Slot { tag, state, .. }) = self.calls.slots.get(index) else {
            return Some(Err(RpcError::Ended));
        };
        if state == State::PLAIN && !self.attention {
            // The next message is most likely this very reply, which then need not be stored.
            match self.records.receive(&mut self.scratch) {
                Ok(Some(record)) => {
                    let expected = Header { tag, context: self.epoch, label: PLAIN_REPLY };
                    if let Some(bytes) = self.scratch.get(record.clone())
                        && let Some((header, body)) = Header::split_from(bytes)
                        && header == expected
                        && body.len() <= self.limits.eager as usize
                    {
                        let Some(reply) = decode(Cow::Borrowed(body)) else {
                            return Some(Err(self.refuse_reply(index)));
                        };
                        self.calls.free.release(&mut self.calls.slots[index], index);
                        self.counters.calls_answered.add(1);
                        return Some(Ok(reply));
                    }
                    self.dispatch_scratch(record);
                }
                Ok(None) => {
                    self.tick();
                    return self.take_stored_reply(index, decode);
                }
                Err(error) => self.fail(RpcError::from_mailbox(error)),
            }
        }
        if !self.calls.slots[index].is_over() {
            self.poll_for(index);
        }
        self.take_stored_reply(index, decode)
    }

    #[cold]
    fn refuse_reply(&mut self, index: usize) -> RpcError {
        self.calls.slots[index].state -= State::UNANSWERED;
        self.close_handle(index, Err(RpcError::WrongType));
        RpcError::WrongType
    }

    /// Polls until this call has news or nothing more has arrived, and then looks at the time.
    #[inline(never)]
    pub(super) fn poll_for(&mut self, index: usize) {
        self.receive_until(|session| session.calls.slots[index].has_news());
        if !self.calls.slots[index].has_news() {
            self.tick();
        }
    }

    #[inline(never)]
    fn take_stored_reply<T>(
        &mut self,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let slot = &mut self.calls.slots[index];
        if !slot.is_over() {
            return None;
        }
        let outcome = match (slot.error, slot.pulled.take()) {
            (Some(error), _) => Err(error),
            (None, Some(pulled)) => decode(Cow::Owned(pulled)).ok_or(RpcError::WrongType),
            (None, None) => {
                decode(self.calls.replies.get(index, slot.len).into()).ok_or(RpcError::WrongType)
            }
        };
        let verdict = if outcome.is_ok() { State::OWES_ACCEPTED } else { State::OWES_DISCARDED };
        self.give_verdict(index, State::TELL, verdict);
        self.close_handle(index, outcome.as_ref().map(drop).map_err(|error| *error));
        Some(outcome)
    }

    /// The slot of the unanswered call that has this epoch and this whole tag.
    #[inline]
    fn match_call(&self, header: &Header) -> Result<usize, Stale> {
        let index = usize::from(header.tag as u16);
        if header.context != self.epoch {
            return Err(Stale::OldConnection);
        }
        let slot = self.calls.slots.get(index).ok_or(Stale::Unknown)?;
        if header.tag == slot.tag && slot.state.contains(State::UNANSWERED) {
            Ok(index)
        } else if header.tag < slot.tag || (header.tag == slot.tag && !slot.state.is_empty()) {
            Err(Stale::Duplicate)
        } else {
            Err(Stale::Unknown)
        }
    }

    /// Handles a reply, a failure, an item or an end mark.
    #[inline]
    pub(super) fn on_answer(&mut self, header: &Header, body: &[u8]) -> Result<(), Violation> {
        let label = Label::unpack(header.label);
        let allowed_flags = match label.kind {
            kind::REPLY => flag::LARGE | flag::TELL_DELIVERED | flag::TELL_MATCHED,
            kind::ITEM => flag::LARGE,
            _ => 0,
        };
        if label.flags & !allowed_flags != 0 {
            return Err(Violation::Label);
        }
        let large = label.flags & flag::LARGE != 0;
        let payload = if large || label.kind == kind::FAILURE { &[] } else { body };
        let index = match self.match_call(header) {
            Ok(index) => index,
            Err(reason) => {
                self.discard(reason, header.context, header.tag, payload);
                return Ok(());
            }
        };

        let slot = &mut self.calls.slots[index];
        let stale = slot.staleness();
        if label.kind != kind::FAILURE
            && slot.state.contains(State::STREAM) == (label.kind == kind::REPLY)
        {
            return Err(Violation::State);
        }
        slot.state.set(State::TELL_DELIVERED, label.flags & flag::TELL_DELIVERED != 0);
        slot.state.set(State::TELL_MATCHED, label.flags & flag::TELL_MATCHED != 0);
        // The peer answers only once it has finished reading the request.
        if slot.state.contains(State::EXPOSED) {
            self.release_request(index);
        }

        if let Some(reason) = stale {
            self.discard(reason, self.epoch, header.tag, payload);
            if large {
                self.owe(index, State::OWES_RELEASE);
            }
            self.give_verdict(index, State::TELL, State::OWES_DISCARDED);
        } else if label.kind == kind::ITEM {
            self.on_item(index, label.value, large, body)?;
        } else if large {
            self.queue_pull(Target::Reply(index), body)?;
        } else if label.kind == kind::REPLY {
            self.calls.slots[index].len = self.calls.replies.store(index, [&[], body]);
            self.give_verdict(index, State::TELL_DELIVERED, State::OWES_ACCEPTED);
            self.end_call(index, None);
        } else if label.kind == kind::END {
            self.calls.slots[index].items.check_sequence(label.value)?;
            self.end_call(index, None);
        } else {
            self.end_call(index, Some(failure(label, body)?));
        }
        if label.kind != kind::ITEM {
            self.calls.let_go(index, State::UNANSWERED);
        }
        Ok(())
    }

    pub(super) fn on_request_released(&mut self, header: &Header) -> Result<(), Violation> {
        let index = self.match_call(header).map_err(|_| Violation::State)?;
        self.release_request(index);
        Ok(())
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
