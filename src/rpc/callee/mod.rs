//! The answering role: taking the peer's requests in, and handing them over in order.

mod answers;
mod head_first;
mod peer_clock;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, Limits, cause, flag, kind, verdict, whose};

use self::peer_clock::PeerClock;
use super::detached::Detachment;
use super::method::{Manner, Stage, saturate};
use super::receipt::Outcome;
use super::transfer::{Budget, Landed, Offered, Offers, Pulled, Pulls, Slab, Target};
use super::versions::{Part, Translation};
use super::wire::Wire;
use super::{AnyMethod, RpcError, RpcOptions, Violation};
use crate::Instant;
use crate::queue::Block;

bitflags::bitflags! {
    /// Where a request stands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct State: u16 {
        /// It has not been answered.
        const OPEN = 1;
        /// Its answer waits in the slab for room in the ring.
        const OWES_ANSWER = 1 << 1;
        const OWES_RELEASE = 1 << 2;
        /// A large reply or item of its is among the offers.
        const EXPOSED = 1 << 3;
        const AWAITS_VERDICT = 1 << 4;
        /// Its bytes are being READ into the application's buffer.
        const FILLING = 1 << 5;
        /// Its payload is being pulled, or has been.
        const PULLING = 1 << 6;
        /// `receipt` is for the transmission of the answer in the slab.
        const AWAITS_POST = 1 << 7;
        const CANCELLED = 1 << 8;

        const OWES = Self::OWES_ANSWER.bits() | Self::OWES_RELEASE.bits();
        /// A new request for the slot is a violation while any of these is left.
        const HOLDS = 0b11_1111;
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
    receipt: Option<Rc<Outcome>>,
    detachment: Option<Detachment>,
    /// For a request that is served head first: its payload, if all of it had to be pulled to get at
    /// the head, and the buffer that its bytes have been put in.
    whole: Option<Vec<u8>>,
    buffer: Option<Block>,
    /// Set by every request on a connection that has any, since none there takes the fast path.
    translation: Option<Translation>,
}

impl Slot {
    #[inline(always)]
    fn admits(&self, header: &Header) -> bool {
        !self.state.intersects(State::HOLDS) && header.tag > self.tag
    }

    /// Whether its answer is an offer that has yet to be sent.
    fn holds_offer(&self) -> bool {
        self.state.contains(State::OWES_ANSWER)
            && Label::unpack(self.label).flags & flag::LARGE != 0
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

/// Where a connection stands with its server's budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Free,
    /// Its next request needs room, and its server has yet to hear of that.
    Wanted,
    /// It is among those that wait for room.
    Queued,
    /// Its turn has come.
    Granted,
}

/// The table of the peer's calls. A responder names its call by the index of its slot.
pub(super) struct Callee {
    slots: Box<[Slot]>,
    slab: Slab,
    /// Requests that the application has not seen yet, oldest first.
    waiting: VecDeque<u16>,
    /// The payload of the oldest, once it has been pulled.
    pulled: Option<Vec<u8>>,
    /// What that weighs in the budget, from the start of its pull.
    pulled_weight: usize,
    /// Requests whose buffers have been filled, and that are to be handed over again.
    filled: VecDeque<u16>,
    pub admission: Admission,
    /// Exactly the slots that owe the peer a message.
    owing: VecDeque<u16>,
    pub offers: Offers,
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
            receipt: None,
            detachment: None,
            whole: None,
            buffer: None,
            translation: None,
        };
        Self {
            slots: (0..count).map(slot).collect(),
            slab,
            waiting: VecDeque::with_capacity(count),
            pulled: None,
            pulled_weight: 0,
            filled: VecDeque::new(),
            admission: Admission::Free,
            owing: VecDeque::with_capacity(count),
            offers: Offers::new(whose::REPLY, options.quarantine),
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

    #[inline]
    pub fn translation(&self, index: usize) -> Option<Translation> {
        self.slots.get(index)?.translation
    }

    /// Opens the slot of a request that can go straight to the application, and says which it is.
    #[inline(always)]
    pub fn admit(
        &mut self,
        (methods, budget): (&[AnyMethod], &Budget),
        header: &Header,
        len: usize,
    ) -> Option<usize> {
        #[cold]
        #[inline(never)]
        fn has_room(method: &AnyMethod, budget: &Budget) -> bool {
            method.manner == Manner::NEEDS_ROOM && budget.is_open()
        }

        let method = methods.get(usize::from(Label::unpack(header.label).subject))?;
        let index = usize::from(header.tag as u16);
        let slot = self.slots.get_mut(index)?;
        if method.label != header.label
            || saturate(len) > method.max_len
            || !slot.admits(header)
            || !(method.manner.is_empty() || has_room(method, budget))
        {
            return None;
        }
        slot.open(header);
        Some(index)
    }

    pub fn needs_upkeep(&self, wire: &Wire) -> bool {
        !self.waiting.is_empty()
            || !self.filled.is_empty()
            || self.offers.is_full(wire)
            || self.awaits_transmission()
    }

    pub fn owes(&self) -> bool {
        !self.owing.is_empty()
    }

    pub fn awaits_transmission(&self) -> bool {
        !self.transmitting.is_empty()
    }

    /// Whether a reply that was given waits for word from the peer.
    pub fn awaits_peer(&self) -> bool {
        self.verdicts > 0 || !self.offers.is_empty()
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
        (self.service, self.admission) = (service, Admission::Free);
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
    pub fn stop_serving(&mut self, wire: &mut Wire) {
        self.takes_more = false;
        self.take_pulled(wire);
        while let Some(index) = self.waiting.pop_front().or_else(|| self.filled.pop_front()) {
            self.pass_over(wire, usize::from(index));
        }
        for index in 0..self.slots.len() {
            if self.slots[index].state.contains(State::FILLING | State::OPEN) {
                self.pass_over(wire, index);
            }
        }
    }

    fn pass_over(&mut self, wire: &Wire, index: usize) {
        self.forget_bytes(index);
        let state = &mut self.slots[index].state;
        // As if cancelled, which stops its pull.
        *state = (*state - State::OPEN) | State::CANCELLED;
        wire.counters.requests_refused.add(1);
    }

    fn refuse_if_unserved(&mut self, wire: &mut Wire) {
        while self.service == Service::Unserved
            && let Some(index) = self.filled.pop_front()
        {
            self.refuse(wire, usize::from(index), cause::UNANSWERED, &[]);
        }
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

    /// While the peer lags in reading large replies it gets no more service, and nor does one that waits
    /// for room in the budget.
    #[inline]
    pub fn can_hand_over(&self, wire: &Wire) -> bool {
        !self.filled.is_empty()
            || self.waiting.front().is_some_and(|&oldest| {
                let is_pulling = self.slots[usize::from(oldest)].state.contains(State::PULLING);
                matches!(self.admission, Admission::Free | Admission::Granted)
                    && !self.offers.is_full(wire)
                    && (!is_pulling || self.pulled.is_some())
            })
    }

    /// Admits the oldest request, refuses it, starts to pull it, or has it wait for room in the budget.
    pub fn hand_over(
        &mut self,
        (wire, pulls): (&mut Wire, &mut Pulls),
        methods: &[AnyMethod],
        buffer: &mut [u8],
    ) -> Option<Admitted> {
        if !self.filled.is_empty() {
            return self.hand_over_filled(wire);
        }
        let index = usize::from(*self.waiting.front()?);
        let method = self.method_of(wire, index, methods)?;
        let slot = &mut self.slots[index];
        let body = self.slab.get(index, slot.len);
        let is_head_first = method.manner.contains(Manner::HEAD_FIRST);
        // A released caller sends no head with its offer, so its whole request has to come first.
        let older = wire.versions.older(slot.translation, Part::Request);
        let head_len = older.map_or(method.head_len.into(), |older| older.size);
        let to_pull = Offered::of(slot.label, body)
            .filter(|offered| !is_head_first || offered.head.len() != head_len);
        let account = &mut wire.staging.account;
        if !slot.state.contains(State::PULLING) {
            let needs_room = method.manner.contains(Manner::NEEDS_ROOM) || to_pull.is_some();
            let is_granted =
                mem::replace(&mut self.admission, Admission::Free) == Admission::Granted;
            if needs_room && !is_granted && !account.budget().is_open() {
                self.admission = Admission::Wanted;
                wire.counters.budget_stalls.add(1);
                return None;
            }
            if let Some(offered) = to_pull {
                slot.state |= State::PULLING;
                self.pulled_weight = account.budget().weight_of(offered.len());
                account.hold(self.pulled_weight);
                pulls.push(wire, (Target::Request(index), slot.tag), offered, None);
                return None;
            }
        }
        slot.state -= State::PULLING;
        let mut admitted = Admitted { index, label: method.label, payload: Payload::Lent(0..0) };
        if !is_head_first && to_pull.is_none() {
            buffer.get_mut(..body.len())?.copy_from_slice(body);
            admitted.payload = Payload::Lent(0..body.len());
        } else if is_head_first {
            admitted.label = Stage::Head.of(method.label);
            self.slots[index].whole = self.take_pulled(wire);
        } else {
            admitted.payload = Payload::Pulled(self.take_pulled(wire)?);
        }
        self.waiting.pop_front();
        wire.counters.requests.add(1);
        Some(admitted)
    }

    /// The method of the oldest request, unless that has to be refused, as it then is.
    fn method_of(
        &mut self,
        wire: &mut Wire,
        index: usize,
        methods: &[AnyMethod],
    ) -> Option<AnyMethod> {
        let slot = &self.slots[index];
        let (mut label, body) = (Label::unpack(slot.label), self.slab.get(index, slot.len));
        let len = Offered::of(slot.label, body).map_or(body.len(), |offered| offered.len());
        label.flags &= !(flag::LARGE | flag::IN_PIECES);
        let method = *methods.get(usize::from(label.subject)).unwrap_or(&AnyMethod::UNSERVED);
        if method == AnyMethod::UNSERVED {
            self.refuse_oldest(wire, cause::UNKNOWN_METHOD, &[]);
        } else if method.label != label.pack() {
            self.refuse_oldest(wire, cause::WRONG_TYPE, &[]);
        } else if len > method.max_len as usize {
            let excess = Excess { len: len as u64, max: method.max_len.into() };
            self.refuse_oldest(wire, cause::TOO_LONG, excess.bytes());
        } else if let Some(cause) = self.staleness(wire, index) {
            self.refuse_oldest(wire, cause, &[]);
        } else {
            return Some(method);
        }
        None
    }

    /// What to tell the caller of a request that is too late to be handed over, if it is.
    fn staleness(&mut self, wire: &Wire, index: usize) -> Option<u16> {
        let slot = &mut self.slots[index];
        if slot.state.contains(State::CANCELLED) {
            return Some(cause::UNANSWERED);
        }
        let now = || wire.channel.link.worker().now();
        let has_expired = self.discards_stale && now() >= self.peer_clock.translate(slot.deadline);
        slot.state.set(State::CANCELLED, has_expired);
        has_expired.then_some(cause::OVERLOADED)
    }

    fn take_pulled(&mut self, wire: &mut Wire) -> Option<Vec<u8>> {
        if self.pulled_weight > 0 {
            wire.staging.account.let_go(mem::take(&mut self.pulled_weight));
            wire.has_news = true;
        }
        self.pulled.take()
    }

    fn refuse_oldest(&mut self, wire: &mut Wire, cause: u16, body: &[u8]) {
        self.take_pulled(wire);
        if let Some(index) = self.waiting.pop_front() {
            self.refuse(wire, usize::from(index), cause, body);
        }
    }

    /// Fails a request that the application does not hold, unless it was passed over.
    fn refuse(&mut self, wire: &mut Wire, index: usize, cause: u16, body: &[u8]) {
        if !self.slots[index].state.contains(State::OPEN) {
            return;
        }
        if self.discards_stale && self.is_cancelled(index) {
            wire.counters.requests_stale.add(1);
        } else {
            wire.counters.requests_refused.add(1);
        }
        let _ = self.send_failure(wire, index, (cause, 0), body);
    }

    pub fn on_pulled(&mut self, wire: &mut Wire, index: usize, pulled: Pulled) {
        let slot = &self.slots[index];
        if slot.state.contains(State::FILLING) {
            return self.on_filled(wire, index, pulled);
        }
        match pulled {
            Ok(Landed::Heap(mut bytes)) => {
                let offered = Offered::of(slot.label, self.slab.get(index, slot.len));
                bytes.extend_from_slice(offered.map_or(&[], |offered| offered.head));
                self.pulled = Some(bytes);
                self.owe(wire, index, State::OWES_RELEASE);
            }
            Err(RpcError::Cancelled) => self.refuse_oldest(wire, cause::UNANSWERED, &[]),
            _ => self.refuse_oldest(wire, cause::OVERLOADED, &[]),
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
        if flags & !(flag::LARGE | flag::IN_PIECES | flag::STREAM) != 0 {
            return Err(Violation::Label);
        }
        Offered::checked(wire, header.label, body)?;
        let index = usize::from(header.tag as u16);
        let slot = self.slots.get_mut(index).filter(|slot| slot.admits(header));
        let slot = slot.ok_or(Violation::Tag)?;
        slot.open(header);
        if self.service == Service::Served && !self.takes_more {
            self.pass_over(wire, index);
            return Ok(());
        }
        (slot.label, slot.translation) = wire.versions.inbound(header.label);
        slot.len = self.slab.store(index, [&[], body]);
        self.waiting.push_back(index as u16);
        wire.needs_upkeep = true;
        self.refuse_if_unserved(wire);
        Ok(())
    }

    /// Handles a cancel, a release, a verdict, credit or a want. Any of them may cross our answer.
    pub fn on_notice(&mut self, wire: &mut Wire, header: &Header) -> Result<(), Violation> {
        let (label, index) = (Label::unpack(header.label), usize::from(header.tag as u16));
        let slot = self.slots.get_mut(index);
        let slot = slot.filter(|slot| slot.tag == header.tag && header.context == wire.epoch);
        let slot = slot.ok_or(Violation::State)?;
        let has_offered = slot.state.contains(State::EXPOSED) && !slot.holds_offer();
        match label.kind {
            kind::CANCEL => {
                slot.state |= State::CANCELLED;
                slot.detachment.iter().for_each(Detachment::cancel);
            }
            kind::CREDIT => {
                let left = slot.outstanding.checked_sub(label.value);
                slot.outstanding = left.ok_or(Violation::Window)?;
            }
            kind::REPLY_RELEASED | kind::WANT if !has_offered => return Err(Violation::State),
            kind::REPLY_RELEASED => self.release_reply(wire, index),
            kind::WANT => self.offers.on_want(wire, index, label.value)?,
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
    pub fn fail(&mut self, wire: &mut Wire, error: RpcError) {
        if self.discards_stale {
            wire.counters.requests_stale.add((self.waiting.len() + self.filled.len()) as u64);
        }
        self.waiting.clear();
        while let Some(index) = self.filled.pop_front() {
            self.forget_bytes(usize::from(index));
        }
        self.owing.clear();
        self.offers.clear(wire);
        (self.pulled, self.pulled_weight, self.verdicts) = (None, 0, 0);
        self.transmitting.drain(..).for_each(|receipt| receipt.settle(wire, Err(error)));
        for slot in &mut self.slots {
            slot.state = State::CANCELLED;
            if let Some(receipt) = slot.receipt.take() {
                receipt.settle(wire, Err(error));
            }
            slot.detachment = None;
        }
    }
}
