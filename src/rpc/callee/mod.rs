//! The answering role: taking the peer's requests in, and handing them over in order.

mod answers;
mod peer_clock;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, Limits, Offer, cause, flag, kind, verdict};

use self::peer_clock::PeerClock;
use super::receipt::Outcome;
use super::transfer::{Pulled, Pulls, Quarantine, Slab, Target, parse_offer};
use super::wire::Wire;
use super::{AnyMethod, RpcError, RpcOptions, Violation};
use crate::{Instant, Region};

bitflags::bitflags! {
    /// Where a request stands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct State: u8 {
        /// It has not been answered.
        const OPEN = 1;
        /// Its answer waits in the slab for room in the ring.
        const OWES_ANSWER = 1 << 1;
        const OWES_RELEASE = 1 << 2;
        /// `reply` is in quarantine.
        const EXPOSED = 1 << 3;
        const AWAITS_VERDICT = 1 << 4;
        const CANCELLED = 1 << 5;
        /// Its payload is being pulled, or has been.
        const PULLING = 1 << 6;
        /// `receipt` is for the transmission of the answer in the slab.
        const AWAITS_POST = 1 << 7;

        const OWES = Self::OWES_ANSWER.bits() | Self::OWES_RELEASE.bits();
        /// A new request for the slot is a violation while any of these is left.
        const HOLDS = 0b1_1111;
    }
}

#[repr(C)]
struct Slot {
    tag: u64,
    /// On the peer's clock.
    deadline: u64,
    state: State,
    /// The label and length of the request or answer in the slab.
    label: u64,
    len: usize,
    /// A stream's next sequence number, and its bytes not yet credited.
    sequence: u32,
    outstanding: u32,
    reply: Option<Region>,
    receipt: Option<Rc<Outcome>>,
}

impl Slot {
    #[inline(always)]
    fn admits(&self, header: &Header) -> bool {
        !self.state.intersects(State::HOLDS) && header.tag > self.tag
    }

    #[inline(always)]
    fn open(&mut self, header: &Header) {
        (self.tag, self.deadline, self.state) = (header.tag, header.context, State::OPEN);
    }
}

/// Whether a server takes this connection's requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    /// The program has not used the connection yet, and may still give it to a server.
    Undecided,
    Served,
    /// Every request is refused.
    Unserved,
}

/// The table of the peer's calls. A responder names its call by the index of its slot.
pub(super) struct Callee {
    slots: Box<[Slot]>,
    slab: Slab,
    /// Requests that the application has not seen yet, oldest first.
    waiting: VecDeque<u16>,
    /// The payload of the oldest, once it has been pulled.
    pulled: Option<Vec<u8>>,
    /// Exactly the slots that owe the peer a message.
    owing: VecDeque<u16>,
    quarantine: Quarantine,
    /// The receipts of replies that have been posted, oldest first. The first `flushed` have a
    /// flush behind them.
    transmitting: VecDeque<Rc<Outcome>>,
    flushed: usize,
    /// How many replies await a verdict.
    verdicts: usize,
    /// Whether a request is checked for a cancel, its deadline and a lost connection before it is
    /// handed over.
    pub discards_stale: bool,
    /// Whether it has ever given out a receipt.
    pub gives_receipts: bool,
    service: Service,
    peer_clock: PeerClock,
    /// False once a close passes over new requests, so that a busy peer cannot hold it up. Their
    /// calls end with the connection.
    takes_more: bool,
}

/// A request on its way to the application.
pub(super) struct Admitted {
    pub index: usize,
    pub label: u64,
    pub payload: Payload,
}

pub(super) enum Payload {
    /// Where it is in the server's buffer.
    Lent(Range<usize>),
    Pulled(Vec<u8>),
}

impl Callee {
    /// The peer's clock read `clock` shortly before `now`.
    pub fn new(
        limits: &Limits,
        options: &RpcOptions,
        slab: Slab,
        clock: u64,
        now: Instant,
    ) -> Self {
        let count = usize::from(limits.calls);
        let slot = |_| Slot {
            tag: 0,
            deadline: 0,
            state: State::empty(),
            label: 0,
            len: 0,
            sequence: 0,
            outstanding: 0,
            reply: None,
            receipt: None,
        };
        Self {
            slots: (0..count).map(slot).collect(),
            slab,
            waiting: VecDeque::with_capacity(count),
            pulled: None,
            owing: VecDeque::with_capacity(count),
            quarantine: Quarantine::new(options.quarantine),
            transmitting: VecDeque::with_capacity(count),
            flushed: 0,
            verdicts: 0,
            discards_stale: false,
            gives_receipts: false,
            service: Service::Undecided,
            peer_clock: PeerClock::new(clock, now),
            takes_more: true,
        }
    }

    /// Opens the slot of a request that can go straight to the application, and says which it is.
    #[inline(always)]
    pub fn admit(&mut self, methods: &[AnyMethod], header: &Header, len: usize) -> Option<usize> {
        let method = methods.get(usize::from(Label::unpack(header.label).subject))?;
        let index = usize::from(header.tag as u16);
        let slot = self.slots.get_mut(index)?;
        if method.label != header.label
            || len > method.max_len
            || !slot.admits(header)
            || self.discards_stale
        {
            return None;
        }
        slot.open(header);
        Some(index)
    }

    pub fn needs_upkeep(&self) -> bool {
        !self.waiting.is_empty() || self.quarantine.is_full() || self.awaits_transmission()
    }

    pub fn owes(&self) -> bool {
        !self.owing.is_empty()
    }

    pub fn awaits_transmission(&self) -> bool {
        !self.transmitting.is_empty()
    }

    /// Whether a reply that was given waits for word from the peer.
    pub fn awaits_peer(&self) -> bool {
        self.verdicts > 0 || !self.quarantine.is_empty()
    }

    pub fn any_open(&self) -> bool {
        self.slots.iter().any(|slot| slot.state.intersects(State::HOLDS - State::AWAITS_VERDICT))
    }

    pub fn is_cancelled(&self, index: usize) -> bool {
        self.slots[index].state.contains(State::CANCELLED)
    }

    pub fn deadline_of(&self, index: usize) -> Instant {
        self.slots.get(index).map_or(Instant::MAX, |slot| self.peer_clock.translate(slot.deadline))
    }

    pub fn on_clock(&mut self, theirs: u64, now: Instant) {
        if self.discards_stale {
            self.peer_clock.observe_warily(theirs, now);
        } else {
            self.peer_clock.observe(theirs, now);
        }
    }

    #[inline]
    pub fn service(&self) -> Service {
        self.service
    }

    pub fn set_service(&mut self, wire: &mut Wire, service: Service) {
        self.service = service;
        self.refuse_if_unserved(wire);
    }

    pub fn takes_more(&self) -> bool {
        self.takes_more
    }

    /// Passes over every request that arrives from now on.
    pub fn take_no_more(&mut self) {
        self.takes_more = false;
    }

    /// Passes over every request that the application has not seen, and all that follow.
    pub fn stop_serving(&mut self, wire: &Wire) {
        (self.takes_more, self.pulled) = (false, None);
        while let Some(index) = self.waiting.pop_front() {
            self.pass_over(wire, usize::from(index));
        }
    }

    fn pass_over(&mut self, wire: &Wire, index: usize) {
        let state = &mut self.slots[index].state;
        // As if cancelled, which stops its pull.
        *state = (*state - State::OPEN) | State::CANCELLED;
        wire.counters.requests_refused.add(1);
    }

    fn refuse_if_unserved(&mut self, wire: &mut Wire) {
        while self.service == Service::Unserved
            && let Some(&oldest) = self.waiting.front()
        {
            let slot = &mut self.slots[usize::from(oldest)];
            if slot.state.contains(State::PULLING) && self.pulled.is_none() {
                // Its READs have to end first, which brings us back here.
                return slot.state |= State::CANCELLED;
            }
            self.refuse_oldest(wire, cause::UNKNOWN_METHOD, &[]);
        }
    }

    /// While the peer lags in reading large replies it gets no more service, so that a reply given
    /// at once always finds room in the quarantine.
    #[inline]
    pub fn can_hand_over(&self) -> bool {
        self.waiting.front().is_some_and(|&oldest| {
            let is_pulling = self.slots[usize::from(oldest)].state.contains(State::PULLING);
            !self.quarantine.is_full() && (!is_pulling || self.pulled.is_some())
        })
    }

    /// Admits the oldest request, refuses it, or starts to pull it.
    pub fn hand_over(
        &mut self,
        (wire, pulls): (&mut Wire, &mut Pulls),
        methods: &[AnyMethod],
        buffer: &mut [u8],
    ) -> Option<Admitted> {
        let index = usize::from(*self.waiting.front()?);
        let slot = &mut self.slots[index];
        let mut label = Label::unpack(slot.label);
        let body = self.slab.get(index, slot.len);
        let offer = Offer::split_from(body).filter(|_| label.flags & flag::LARGE != 0);
        let len = offer.map_or(body.len(), |(offer, _)| offer.len as usize);
        label.flags &= !flag::LARGE;
        let method = methods.get(usize::from(label.subject)).unwrap_or(&AnyMethod::UNSERVED);

        let mut payload = None;
        if *method == AnyMethod::UNSERVED {
            self.refuse_oldest(wire, cause::UNKNOWN_METHOD, &[]);
        } else if method.label != label.pack() {
            self.refuse_oldest(wire, cause::WRONG_TYPE, &[]);
        } else if len > method.max_len {
            let excess = Excess { len: len as u64, max: method.max_len as u64 };
            self.refuse_oldest(wire, cause::TOO_LONG, excess.bytes());
        } else if slot.state.contains(State::CANCELLED) {
            self.refuse_oldest(wire, cause::UNANSWERED, &[]);
        } else if self.discards_stale
            && wire.channel.link.worker().now() >= self.peer_clock.translate(slot.deadline)
        {
            slot.state |= State::CANCELLED;
            self.refuse_oldest(wire, cause::OVERLOADED, &[]);
        } else if slot.state.contains(State::PULLING) {
            slot.state -= State::PULLING;
            payload = self.pulled.take().map(Payload::Pulled);
        } else if let Some((offer, _)) = offer {
            slot.state |= State::PULLING;
            pulls.push(Target::Request(index), offer);
        } else {
            buffer.get_mut(..len)?.copy_from_slice(body);
            payload = Some(Payload::Lent(0..len));
        }
        let admitted = Admitted { index, label: method.label, payload: payload? };
        self.waiting.pop_front();
        wire.counters.requests.add(1);
        Some(admitted)
    }

    fn refuse_oldest(&mut self, wire: &mut Wire, cause: u16, body: &[u8]) {
        self.pulled = None;
        if let Some(index) = self.waiting.pop_front() {
            if self.discards_stale && self.is_cancelled(usize::from(index)) {
                wire.counters.requests_stale.add(1);
            } else {
                wire.counters.requests_refused.add(1);
            }
            let _ = self.send_failure(wire, usize::from(index), (cause, 0), body);
        }
    }

    pub fn on_pulled(&mut self, wire: &mut Wire, index: usize, pulled: Pulled) {
        match pulled {
            Ok(bytes) => {
                self.pulled = Some(bytes);
                self.owe(wire, index, State::OWES_RELEASE);
            }
            Err(RpcError::Cancelled) => self.refuse_oldest(wire, cause::UNANSWERED, &[]),
            Err(_) => self.refuse_oldest(wire, cause::OVERLOADED, &[]),
        }
        self.refuse_if_unserved(wire);
    }

    pub fn on_request(
        &mut self,
        wire: &mut Wire,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let flags = Label::unpack(header.label).flags;
        if flags & !(flag::LARGE | flag::STREAM) != 0 {
            return Err(Violation::Label);
        }
        if flags & flag::LARGE != 0 {
            parse_offer(body, &wire.limits)?;
        }
        let index = usize::from(header.tag as u16);
        let slot = self.slots.get_mut(index).filter(|slot| slot.admits(header));
        let slot = slot.ok_or(Violation::Tag)?;
        slot.open(header);
        if self.service == Service::Served && !self.takes_more {
            self.pass_over(wire, index);
            return Ok(());
        }
        slot.label = header.label;
        slot.len = self.slab.store(index, [&[], body]);
        self.waiting.push_back(index as u16);
        wire.needs_upkeep = true;
        self.refuse_if_unserved(wire);
        Ok(())
    }

    /// Handles a cancel, a release, a verdict or credit. Any of them may cross our answer.
    pub fn on_notice(&mut self, wire: &Wire, header: &Header) -> Result<(), Violation> {
        let (label, index) = (Label::unpack(header.label), usize::from(header.tag as u16));
        let slot = self.slots.get_mut(index);
        let slot = slot.filter(|slot| slot.tag == header.tag && header.context == wire.epoch);
        let slot = slot.ok_or(Violation::State)?;
        match label.kind {
            kind::CANCEL => slot.state |= State::CANCELLED,
            kind::CREDIT => {
                let left = slot.outstanding.checked_sub(label.value);
                slot.outstanding = left.ok_or(Violation::Window)?;
            }
            kind::REPLY_RELEASED => {
                if !self.release_reply(wire, index) {
                    return Err(Violation::State);
                }
            }
            _ if !slot.state.contains(State::AWAITS_VERDICT) => return Err(Violation::State),
            _ => {
                let outcome = match label.subject {
                    verdict::ACCEPTED => Ok(()),
                    verdict::DISCARDED => Err(RpcError::Discarded),
                    _ => return Err(Violation::Label),
                };
                slot.state -= State::AWAITS_VERDICT;
                self.verdicts -= 1;
                slot.receipt.iter().for_each(|receipt| receipt.settle(wire, outcome));
            }
        }
        Ok(())
    }

    /// Ends every request and receipt with the connection.
    pub fn fail(&mut self, wire: &Wire, error: RpcError) {
        if self.discards_stale {
            wire.counters.requests_stale.add(self.waiting.len() as u64);
        }
        self.waiting.clear();
        self.owing.clear();
        (self.pulled, self.verdicts) = (None, 0);
        self.transmitting.drain(..).for_each(|receipt| receipt.settle(wire, Err(error)));
        for slot in &mut self.slots {
            slot.state = State::CANCELLED;
            if let Some(receipt) = slot.receipt.take() {
                receipt.settle(wire, Err(error));
            }
            if let Some(region) = slot.reply.take() {
                self.quarantine.release(region, &wire.counters);
            }
        }
        self.quarantine.clear();
    }
}
