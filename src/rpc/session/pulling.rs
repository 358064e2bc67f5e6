//! Reading large payloads from the peer, one at a time.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bluebell_layouts::rpc::{Header, Limits, Offer};
use zerocopy::FromBytes;

use super::Session;
use super::calling::State;
use crate::bulk::{Landing, Pull};
use crate::connect::Protocol;
use crate::rpc::{RpcError, Violation};
use crate::{PostError, RemoteSpan};

/// The id of every READ. Other ids belong to the flushes behind replies.
const READ_ID: u64 = 1 << 63;

/// The slot that a payload is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Reply(usize),
    Request(usize),
}

pub(super) struct Pulls {
    /// At most one for each of our calls, and one request.
    waiting: VecDeque<(Target, RemoteSpan)>,
    active: Option<(Target, Pull)>,
    /// Registered when the first large payload comes.
    landing: Option<Landing>,
}

impl Pulls {
    pub(super) fn new(limits: &Limits) -> Self {
        let waiting = VecDeque::with_capacity(usize::from(limits.calls) + 1);
        Self { waiting, active: None, landing: None }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.active.is_some() || !self.waiting.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
        (self.active, self.landing) = (None, None);
    }
}

pub(super) fn parse_offer(body: &[u8], limits: &Limits) -> Result<Offer, Violation> {
    let fits = |offer: &Offer| {
        offer.len <= limits.payload && offer.address.checked_add(offer.len.into()).is_some()
    };
    Offer::read_from_bytes(body).ok().filter(fits).ok_or(Violation::Length)
}

impl Session<'_> {
    /// Saves copying a large payload only to find that its offer cannot be sent.
    pub(super) fn check_room_for_offer(&mut self) -> Result<(), RpcError> {
        let room = self.records.has_room(size_of::<Header>() + size_of::<Offer>());
        self.wake_if_stranded();
        if room.map_err(RpcError::from_mailbox)? { Ok(()) } else { Err(RpcError::Full) }
    }

    pub(super) fn queue_pull(&mut self, target: Target, body: &[u8]) -> Result<(), Violation> {
        let offer = parse_offer(body, &self.limits)?;
        if let Target::Reply(index) = target {
            self.calls.slots[index].state |= State::PULLING;
        }
        let remote = RemoteSpan::new(offer.address, offer.len as usize, offer.key);
        self.pulls.waiting.push_back((target, remote));
        self.attention = true;
        self.wake();
        Ok(())
    }

    pub(super) fn reap_completions(&mut self) {
        if self.pulls.active.is_none() && !self.requests.awaits_transmission() {
            return;
        }
        while let Some(completion) = self.records.link_mut().queue.poll_send() {
            self.completions += 1;
            if completion.result().is_err() {
                // Receiving reports the cause, after whatever arrived before it.
                let _ = self.records.link_mut().check();
                return;
            }
            match (completion.id(), &mut self.pulls.active) {
                (Some(READ_ID), Some((_, pull))) => {
                    self.counters.bytes_pulled.add(pull.land(completion) as u64);
                }
                (Some(replies), _) => self.on_transmitted(replies),
                (None, _) => {}
            }
        }
    }

    pub(super) fn advance_pulls(&mut self) {
        loop {
            let Some((target, pull)) = &mut self.pulls.active else {
                let Some((target, remote)) = self.pulls.waiting.pop_front() else { return };
                self.start_pull(target, remote);
                continue;
            };
            let target = *target;
            let wanted = match target {
                Target::Reply(index) => self.calls.slots[index].staleness().is_none(),
                Target::Request(index) => !self.requests.is_cancelled(index),
            };
            if let (true, Some(landing)) = (wanted, &mut self.pulls.landing) {
                match pull.post(&mut self.records.link_mut().queue, landing, READ_ID) {
                    // Receiving reports a failed queue pair.
                    Ok(()) | Err(PostError::Failed) => {}
                    Err(error) => return self.fail(RpcError::Refused(error)),
                }
            }
            // The peer may reuse its memory once told, so every READ has to be over by then.
            if pull.in_flight() || (wanted && !pull.is_complete()) {
                return;
            }
            let bytes = self.pulls.active.take().map(|(_, pull)| pull.into_bytes());
            self.end_pull(target, bytes.filter(|_| wanted).ok_or(RpcError::Cancelled));
        }
    }

    fn start_pull(&mut self, target: Target, remote: RemoteSpan) {
        if self.pulls.landing.is_none() {
            self.pulls.landing = Landing::new(self.records.link().domain()).ok();
        }
        match Pull::new(remote).filter(|_| self.pulls.landing.is_some()) {
            Some(pull) => self.pulls.active = Some((target, pull)),
            None => self.end_pull(target, Err(RpcError::NoMemory { len: remote.len() as u64 })),
        }
    }

    fn end_pull(&mut self, target: Target, pulled: Result<Vec<u8>, RpcError>) {
        let index = match target {
            Target::Request(index) => return self.on_request_pulled(index, pulled),
            Target::Reply(index) => index,
        };
        self.owe(index, State::OWES_RELEASE);
        let slot = &mut self.calls.slots[index];
        slot.state -= State::PULLING;
        match (slot.staleness(), pulled) {
            (None, Ok(bytes)) if slot.state.contains(State::STREAM) => {
                slot.pulled = Some(bytes);
                self.announce(index);
            }
            (None, Ok(bytes)) => {
                slot.pulled = Some(bytes);
                self.give_verdict(index, State::TELL_DELIVERED, State::OWES_ACCEPTED);
                self.end_call(index, None);
            }
            (None, Err(error)) => self.give_up(index, error),
            (Some(reason), _) => {
                let tag = slot.tag;
                self.discard(reason, self.epoch, tag, &[]);
                self.give_verdict(index, State::TELL, State::OWES_DISCARDED);
            }
        }
    }
}
