//! The table of the peer's calls: taking requests in, and handing them over in order.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::Waker;

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Excess, Header, Label, Limits, Offer, cause, flag, kind, verdict};

use super::pulling::{Target, parse_offer};
use super::quarantine::Quarantine;
use super::slab::Slab;
use super::{HEADER, POLL_BUDGET, Session};
use crate::mailbox::ShortRecord;
use crate::rpc::receipt::Progress;
use crate::rpc::{AnyMethod, RpcError, RpcOptions, Violation};
use crate::{Instant, Region};

bitflags::bitflags! {
    /// Where a request stands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct State: u8 {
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
pub(super) struct Slot {
    pub(super) tag: u64,
    /// On the peer's clock.
    deadline: u64,
    pub(super) state: State,
    /// The label and length of the request or answer in the slab.
    pub(super) label: u64,
    pub(super) len: usize,
    /// A stream's next sequence number, and its bytes not yet credited.
    pub(super) sequence: u32,
    pub(super) outstanding: u32,
    pub(super) reply: Option<Region>,
    pub(super) receipt: Option<Rc<Progress>>,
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

pub(super) struct Requests {
    pub(super) slots: Box<[Slot]>,
    pub(super) slab: Slab,
    /// Requests that the application has not seen yet, oldest first.
    waiting: VecDeque<u16>,
    /// The payload of the oldest, once it has been pulled.
    pulled: Option<Vec<u8>>,
    /// Exactly the slots that owe the peer a message.
    pub(super) owing: VecDeque<u16>,
    pub(super) quarantine: Quarantine,
    /// The receipts of replies that have been posted, oldest first. The first `flushed` have a
    /// flush behind them.
    pub(super) transmitting: VecDeque<Rc<Progress>>,
    pub(super) flushed: usize,
    /// Whether a server polls this connection.
    served: bool,
    /// False once a close passes over new requests, so that a busy peer cannot hold it up. Their
    /// calls end with the connection.
    pub(super) takes_more: bool,
}

impl Requests {
    pub(super) fn new(limits: &Limits, options: &RpcOptions) -> Self {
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
            slab: Slab::new(count, limits.eager as usize),
            waiting: VecDeque::with_capacity(count),
            pulled: None,
            owing: VecDeque::with_capacity(count),
            quarantine: Quarantine::new(options.quarantine),
            transmitting: VecDeque::with_capacity(count),
            flushed: 0,
            served: false,
            takes_more: true,
        }
    }

    /// Opens the slot of a request that can go straight to the application, and says which it is.
    #[inline(always)]
    fn admit(&mut self, methods: &[AnyMethod], header: &Header, len: usize) -> Option<usize> {
        let method = methods.get(usize::from(Label::unpack(header.label).subject))?;
        let index = usize::from(header.tag as u16);
        let slot = self.slots.get_mut(index)?;
        if method.label != header.label || len > method.max_len || !slot.admits(header) {
            return None;
        }
        slot.open(header);
        Some(index)
    }

    pub(super) fn needs_attention(&self) -> bool {
        !self.waiting.is_empty() || self.quarantine.is_full() || self.awaits_transmission()
    }

    pub(super) fn awaits_transmission(&self) -> bool {
        !self.transmitting.is_empty()
    }

    pub(super) fn any_open(&self) -> bool {
        self.slots.iter().any(|slot| slot.state.intersects(State::HOLDS - State::AWAITS_VERDICT))
    }

    pub(super) fn is_cancelled(&self, index: usize) -> bool {
        self.slots[index].state.contains(State::CANCELLED)
    }
}

/// A request on its way to the application.
pub(in crate::rpc) struct Admitted {
    pub(in crate::rpc) index: usize,
    pub(in crate::rpc) label: u64,
    /// Where the payload is in the server's buffer, or `None` if it was pulled.
    pub(in crate::rpc) payload: Option<Range<usize>>,
}

impl Session<'_> {
    /// Says whether a server polls this connection. Without one, every request is refused.
    pub(in crate::rpc) fn set_served(&mut self, served: bool) {
        self.requests.served = served;
        self.refuse_if_unserved();
    }

    pub(in crate::rpc) fn is_served(&self) -> bool {
        self.requests.served
    }

    /// Passes over every request that the application has not seen, and all that follow.
    pub(in crate::rpc) fn stop_serving(&mut self) {
        let requests = &mut self.requests;
        (requests.takes_more, requests.pulled) = (false, None);
        while let Some(index) = self.requests.waiting.pop_front() {
            self.pass_over(usize::from(index));
        }
    }

    fn pass_over(&mut self, index: usize) {
        let state = &mut self.requests.slots[index].state;
        // As if cancelled, which stops its pull.
        *state = (*state - State::OPEN) | State::CANCELLED;
        self.counters.requests_refused.add(1);
    }

    fn refuse_if_unserved(&mut self) {
        while !self.requests.served && !self.requests.waiting.is_empty() {
            if let Some(&oldest) = self.requests.waiting.front() {
                let slot = &mut self.requests.slots[usize::from(oldest)];
                if slot.state.contains(State::PULLING) && self.requests.pulled.is_none() {
                    // Its READs have to end first, which brings us back here.
                    return slot.state |= State::CANCELLED;
                }
            }
            self.refuse_oldest(cause::UNKNOWN_METHOD, &[]);
        }
    }

    /// Admits the next message if it is a short request for one of `methods`, and gives its slot, its
    /// label and its payload's place in `copy`. `None` settles nothing: ask [`Self::next_request`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rpc) fn next_short_request(
        &mut self,
        methods: &[AnyMethod],
        copy: &mut ShortRecord,
    ) -> Option<(usize, u64, Range<usize>)> {
        if self.attention {
            return None;
        }
        let admitted = self.records.receive_short_if(
            copy,
            #[inline(always)]
            |copy, record| {
                let (header, body) = Header::split_from(copy.get(record.clone())?)?;
                let index = self.requests.admit(methods, &header, body.len())?;
                Some((index, header.label, record.start + HEADER..record.end))
            },
        );
        match admitted {
            Ok(Some(admitted)) => {
                self.counters.requests.add(1);
                return Some(admitted);
            }
            Ok(None) => {}
            Err(error) => self.fail(RpcError::from_mailbox(error)),
        }
        None
    }

    /// Polls, and gives the oldest request if it is for one of `methods` and can be answered.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rpc) fn next_request(
        &mut self,
        methods: &[AnyMethod],
        buffer: &mut [u8],
    ) -> Option<Admitted> {
        if self.attention {
            return self.next_request_slowly(methods, buffer);
        }
        let Some(record) = self.receive(buffer) else {
            self.tick();
            return None;
        };
        let bytes = buffer.get(record.clone()).unwrap_or_default();
        if let Some((header, body)) = Header::split_from(bytes)
            && body.len() <= self.limits.eager as usize
            && let Some(index) = self.requests.admit(methods, &header, body.len())
        {
            self.counters.requests.add(1);
            let payload = Some(record.start + HEADER..record.end);
            return Some(Admitted { index, label: header.label, payload });
        }
        self.dispatch(bytes);
        self.next_request_slowly(methods, buffer)
    }

    #[inline(never)]
    fn next_request_slowly(
        &mut self,
        methods: &[AnyMethod],
        buffer: &mut [u8],
    ) -> Option<Admitted> {
        // Stopping once a request can go lets the queue run dry, and the fast path take over.
        self.receive_until(Self::can_hand_over);
        self.tick();
        for _ in 0..POLL_BUDGET {
            if !self.can_hand_over() {
                break;
            }
            if let Some(admitted) = self.hand_over(methods, buffer) {
                self.requests.waiting.pop_front();
                self.counters.requests.add(1);
                self.upkeep();
                return Some(admitted);
            }
        }
        None
    }

    /// While the peer lags in reading large replies it gets no more service, so that a reply given
    /// at once always finds room in the quarantine.
    pub(in crate::rpc) fn can_hand_over(&self) -> bool {
        let requests = &self.requests;
        requests.waiting.front().is_some_and(|&oldest| {
            let pulling = requests.slots[usize::from(oldest)].state.contains(State::PULLING);
            !requests.quarantine.is_full() && (!pulling || requests.pulled.is_some())
        })
    }

    /// As `wake_later`, for a task that waits for requests.
    pub(in crate::rpc) fn wake_server(&mut self, waker: &Waker) {
        if self.can_hand_over() { waker.wake_by_ref() } else { self.wake_later(waker) }
    }

    /// Admits the oldest request, refuses it, or starts to pull it.
    fn hand_over(&mut self, methods: &[AnyMethod], buffer: &mut [u8]) -> Option<Admitted> {
        let index = usize::from(*self.requests.waiting.front()?);
        let slot = &mut self.requests.slots[index];
        let mut label = Label::unpack(slot.label);
        let body = self.requests.slab.get(index, slot.len);
        let offer = Offer::split_from(body).filter(|_| label.flags & flag::LARGE != 0);
        let len = offer.map_or(body.len(), |(offer, _)| offer.len as usize);
        label.flags &= !flag::LARGE;
        let method = methods.get(usize::from(label.subject)).unwrap_or(&AnyMethod::UNSERVED);

        if *method == AnyMethod::UNSERVED {
            self.refuse_oldest(cause::UNKNOWN_METHOD, &[]);
        } else if method.label != label.pack() {
            self.refuse_oldest(cause::WRONG_TYPE, &[]);
        } else if len > method.max_len {
            let excess = Excess { len: len as u64, max: method.max_len as u64 };
            self.refuse_oldest(cause::TOO_LONG, excess.bytes());
        } else if slot.state.contains(State::CANCELLED) {
            self.refuse_oldest(cause::UNANSWERED, &[]);
        } else if slot.state.contains(State::PULLING) {
            slot.state -= State::PULLING;
            return Some(Admitted { index, label: method.label, payload: None });
        } else if let Some((offer, _)) = offer {
            slot.state |= State::PULLING;
            self.queue_pull(Target::Request(index), offer.bytes()).ok()?;
            self.upkeep();
        } else {
            buffer.get_mut(..len)?.copy_from_slice(body);
            return Some(Admitted { index, label: method.label, payload: Some(0..len) });
        }
        None
    }

    /// The payload of a request that was just admitted without one.
    #[cold]
    pub(in crate::rpc) fn take_pulled_request(&mut self) -> Vec<u8> {
        self.requests.pulled.take().unwrap_or_default()
    }

    fn refuse_oldest(&mut self, cause: u16, body: &[u8]) {
        self.requests.pulled = None;
        if let Some(index) = self.requests.waiting.pop_front() {
            self.counters.requests_refused.add(1);
            let _ = self.send_failure(usize::from(index), cause, 0, body);
        }
    }

    pub(super) fn on_request_pulled(&mut self, index: usize, pulled: Result<Vec<u8>, RpcError>) {
        match pulled {
            Ok(bytes) => {
                self.requests.pulled = Some(bytes);
                self.owe_caller(index, State::OWES_RELEASE);
            }
            Err(RpcError::Cancelled) => self.refuse_oldest(cause::UNANSWERED, &[]),
            Err(_) => self.refuse_oldest(cause::OVERLOADED, &[]),
        }
        self.refuse_if_unserved();
    }

    pub(super) fn on_request(&mut self, header: &Header, body: &[u8]) -> Result<(), Violation> {
        let flags = Label::unpack(header.label).flags;
        if flags & !(flag::LARGE | flag::STREAM) != 0 {
            return Err(Violation::Label);
        }
        if flags & flag::LARGE != 0 {
            parse_offer(body, &self.limits)?;
        }
        let index = usize::from(header.tag as u16);
        let slot = self.requests.slots.get_mut(index).filter(|slot| slot.admits(header));
        let slot = slot.ok_or(Violation::Tag)?;
        slot.open(header);
        if self.requests.served && !self.requests.takes_more {
            self.pass_over(index);
            return Ok(());
        }
        slot.label = header.label;
        slot.len = self.requests.slab.store(index, [&[], body]);
        self.requests.waiting.push_back(index as u16);
        self.attention = true;
        self.refuse_if_unserved();
        self.wake();
        Ok(())
    }

    /// Handles a cancel, a release, a verdict or credit. Any of them may cross our answer.
    pub(super) fn on_notice(&mut self, header: &Header) -> Result<(), Violation> {
        let label = Label::unpack(header.label);
        let slot = self.requests.slots.get_mut(usize::from(header.tag as u16));
        let slot = slot.filter(|slot| slot.tag == header.tag && header.context == self.epoch);
        let slot = slot.ok_or(Violation::State)?;
        match label.kind {
            kind::CANCEL => slot.state |= State::CANCELLED,
            kind::CREDIT => {
                let left = slot.outstanding.checked_sub(label.value);
                slot.outstanding = left.ok_or(Violation::Window)?;
            }
            kind::REPLY_RELEASED => {
                if !self.release_reply(usize::from(header.tag as u16)) {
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
                slot.receipt.iter().for_each(|receipt| receipt.settle(outcome));
            }
        }
        self.wake();
        Ok(())
    }

    pub(in crate::rpc) fn deadline_of(&self, index: usize) -> Instant {
        let slot = self.requests.slots.get(index);
        slot.map_or(Instant::MAX, |slot| self.peer_clock.translate(slot.deadline))
    }

    /// Polls, and says whether the caller has given up or gone.
    pub(in crate::rpc) fn poll_cancelled(&mut self, index: usize) -> bool {
        self.poll();
        self.failure.is_some() || self.requests.is_cancelled(index)
    }

    pub(super) fn fail_requests(&mut self, error: RpcError) {
        let requests = &mut self.requests;
        requests.waiting.clear();
        requests.owing.clear();
        requests.pulled = None;
        requests.transmitting.drain(..).for_each(|receipt| receipt.settle(Err(error)));
        for slot in &mut requests.slots {
            slot.state = State::CANCELLED;
            if let Some(receipt) = slot.receipt.take() {
                receipt.settle(Err(error));
            }
            if let Some(region) = slot.reply.take() {
                requests.quarantine.release(region, &self.counters);
            }
        }
        requests.quarantine.clear();
    }
}
