//! One connection's two roles, and the work that concerns both.
//!
//! Receiving never waits for the application or for room to answer: each call in flight has room
//! set aside at both ends, and a message that cannot be sent yet is a bit in its slot. So the ring
//! always drains, two ends that both call cannot deadlock, and no peer can make anything grow.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec;
use core::ops::{Deref, Range};
use core::time::Duration;
use core::{fmt, mem};

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Header, Label, Limits, kind, whose};

use super::callee::{Admitted, Callee, Payload};
use super::caller::Caller;
use super::payload::Outbound;
use super::transfer::{Pulls, READ_ID, REPLY_RECALL_ID, REQUEST_RECALL_ID, Slab, Target};
use super::versions::{Part, Versions};
use super::wire::{HEADER, Wire};
use super::{AnyMethod, RpcError, RpcOptions, Violation};
use crate::Instant;
use crate::connect::Disconnected;
use crate::mailbox::{Channel, ShortRecord};
use crate::queue::Block;

/// The most messages that one poll takes, so that a flood cannot hold the thread.
pub(super) const POLL_BUDGET: usize = 32;

/// Under load, a report of the clock is considered once in this many polls.
const POLLS_PER_CLOCK_READING: u32 = 64;

const CLOCK_REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Close {
    Open,
    /// No call starts, and those in flight either way are being finished.
    Draining,
    /// The mailbox's own close has begun, after which nothing more can be sent.
    Shut,
}

/// None of its methods runs the program's code, or drives the worker.
pub(super) struct Session {
    pub wire: Wire,
    pub caller: Caller,
    pub callee: Callee,
    pulls: Pulls,
    close: Close,
    /// Where records are received.
    scratch: Box<[u8]>,
    next_clock_report: Instant,
    polls_to_clock_reading: u32,
}

impl Session {
    /// The peer's clock read `clock` in the handshake.
    pub fn new(
        channel: Channel,
        options: RpcOptions,
        (limits, versions): (Limits, Versions),
        [replies, requests]: [Slab; 2],
        clock: u64,
    ) -> Self {
        Self {
            caller: Caller::new(&limits, &options, replies),
            callee: Callee::new(&limits, &options, requests, clock, channel.link.worker().now()),
            pulls: Pulls::default(),
            close: Close::Open,
            scratch: vec![0; channel.max_record()].into(),
            next_clock_report: Instant::default(),
            polls_to_clock_reading: POLLS_PER_CLOCK_READING,
            wire: Wire::new(channel, limits, versions, options),
        }
    }

    fn owes(&self) -> bool {
        self.caller.owes() || self.callee.owes()
    }

    /// Whether it is in the middle of anything but requests that its server has yet to take or answer.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.wire.failure.is_none()
            && (self.caller.has_calls() || self.callee.awaits_peer() || self.has_work())
    }

    #[inline]
    fn has_work(&self) -> bool {
        self.wire.needs_upkeep
            && (self.close != Close::Open
                || self.owes()
                || self.is_transferring()
                || self.callee.awaits_transmission())
    }

    #[inline]
    fn is_transferring(&self) -> bool {
        self.pulls.is_busy()
            || self.caller.holds_requests()
            || self.caller.offers.has_work()
            || self.callee.offers.has_work()
    }

    #[inline]
    pub fn can_hand_over(&self) -> bool {
        self.callee.can_hand_over(&self.wire)
    }

    pub fn start_call(
        &mut self,
        (label, request): (u64, &mut Outbound<'_>),
        deadline: Instant,
        may_hold: bool,
    ) -> Result<usize, RpcError> {
        self.wire.status()?;
        if self.close != Close::Open {
            return Err(Disconnected::Closed.into());
        }
        let is_owed = self.owes();
        let (label, translation) = self.wire.versions.outbound(label);
        let index = self.wire.in_common_version(
            (translation, Part::Request),
            request,
            |wire, request| {
                self.caller.start(wire, (label, request), deadline, (is_owed, may_hold))
            },
        )?;
        self.caller.set_translation(index, translation);
        Ok(index)
    }

    pub fn send_item(&mut self, index: usize, mut item: Outbound<'_>) -> Result<(), RpcError> {
        let is_owed = self.owes();
        let reply = (self.callee.translation(index), Part::Reply);
        self.wire.in_common_version(reply, &mut item, |wire, item| {
            self.callee.send_item(wire, index, item, is_owed)
        })
    }

    pub fn read_reply_into(&mut self, index: usize, buffer: Block) {
        self.caller.read_into((&mut self.wire, &mut self.pulls), index, buffer);
    }

    pub fn read_request_into(&mut self, index: usize, len: usize, buffer: Block) {
        self.callee.read_into((&mut self.wire, &mut self.pulls), index, len, buffer);
    }

    /// Takes the next message, and ends this call with it if it is the plain reply that is most likely.
    /// That then need not be stored. Any other message is handled as usual.
    #[inline]
    pub fn take_next_reply<T>(
        &mut self,
        index: usize,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let expected = self.caller.expected_reply(&self.wire, index)?;
        // The mailbox keeps an error, and the next poll gets it again.
        let record = self.wire.channel.receive(&mut self.scratch).ok()??;
        if let Some((header, body)) = self.scratch.get(record.clone()).and_then(Header::split_from)
            && header == expected
            && self.wire.is_eager(body.len())
        {
            return Some(self.caller.end_with(&mut self.wire, index, decode(Cow::Borrowed(body))));
        }
        let scratch = mem::take(&mut self.scratch);
        self.dispatch(scratch.get(record).unwrap_or_default());
        self.scratch = scratch;
        None
    }

    /// Fast path: admits the next message if it is a short request for one of `methods`, and gives its
    /// slot, its label and its payload, which is in `copy`. `None` means that this path does not apply.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn next_short_request<'c>(
        &mut self,
        methods: &impl Deref<Target = [AnyMethod]>,
        copy: &'c mut ShortRecord,
    ) -> Option<(usize, u64, &'c [u8])> {
        if self.wire.needs_upkeep {
            return None;
        }
        let admitted = self.wire.channel.take_short_if(
            copy,
            HEADER,
            #[inline(always)]
            |copy, record| {
                let (header, body) = Header::split_from(copy.get(record)?)?;
                let index = self.callee.admit(
                    (methods, self.wire.staging.account.budget()),
                    &header,
                    body.len(),
                )?;
                Some((index, header.label, body))
            },
        );
        let admitted = admitted?;
        self.wire.counters.requests.add(1);
        Some(admitted)
    }

    /// Receives, and gives the oldest request if it is for one of `methods` and can be answered.
    pub fn next_request(&mut self, methods: &[AnyMethod], buffer: &mut [u8]) -> Option<Admitted> {
        if !self.wire.needs_upkeep {
            let record = self.receive(buffer)?;
            let bytes = buffer.get(record.clone()).unwrap_or_default();
            if let Some((header, body)) = Header::split_from(bytes)
                && self.wire.is_eager(body.len())
                && let Some(index) = self.callee.admit(
                    (methods, self.wire.staging.account.budget()),
                    &header,
                    body.len(),
                )
            {
                self.wire.counters.requests.add(1);
                let payload = Payload::Lent(record.start + HEADER..record.end);
                return Some(Admitted { index, label: header.label, payload });
            }
            self.dispatch(bytes);
        }
        if self.callee.discards_stale {
            // A request's cancel, and the connection's end, come behind it.
            self.drain();
        } else {
            // Stopping once a request can go lets the queue run dry, and the fast path take over.
            self.receive_until(Self::can_hand_over);
        }
        for _ in 0..POLL_BUDGET {
            if !self.can_hand_over() {
                break;
            }
            let admitted =
                self.callee.hand_over((&mut self.wire, &mut self.pulls), methods, buffer);
            if admitted.is_some() {
                return admitted;
            }
        }
        None
    }

    /// Takes messages until `done`, or there are no more, or the budget is spent, and then does what
    /// they call for. Says whether the budget was spent.
    pub fn receive_until(&mut self, done: impl Fn(&Self) -> bool) -> bool {
        let mut scratch = mem::take(&mut self.scratch);
        let mut taken = 0;
        while taken < POLL_BUDGET
            && self.wire.failure.is_none()
            && !done(self)
            && let Some(record) = self.receive(&mut scratch)
        {
            self.dispatch(scratch.get(record).unwrap_or_default());
            taken += 1;
        }
        self.scratch = scratch;
        if taken == POLL_BUDGET {
            // What is left may be in a completion queue that the worker does not look at for us.
            self.wire.channel.link.readiness().mark();
        }
        self.upkeep();
        taken == POLL_BUDGET
    }

    /// Takes as many messages as there can be calls in flight, if that many have come.
    pub fn drain(&mut self) {
        let polls = 2 * usize::from(self.wire.limits.calls) / POLL_BUDGET + 1;
        let _ = (0..polls).all(|_| self.receive_until(|_| false));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(&mut self, buffer: &mut [u8]) -> Option<Range<usize>> {
        self.wire.channel.receive(buffer).unwrap_or_else(|error| {
            self.fail(RpcError::from_mailbox(error));
            None
        })
    }

    fn dispatch(&mut self, record: &[u8]) {
        let Self { wire, caller, callee, pulls, .. } = self;
        wire.has_news = true;
        let handled = match Header::split_from(record) {
            Some((header, body))
                if Label::unpack(header.label).kind == kind::PIECE && wire.has_pieces =>
            {
                pulls.on_piece(wire, &header, body)
            }
            Some((header, body)) if wire.is_eager(body.len()) => {
                match Label::unpack(header.label).kind {
                    kind::REPLY | kind::FAILURE | kind::ITEM | kind::END => {
                        caller.on_answer((wire, pulls), &header, body)
                    }
                    kind::REQUEST => callee.on_request(wire, &header, body),
                    _ if !body.is_empty() => Err(Violation::Length),
                    kind::REQUEST_RELEASED => caller.on_request_released(wire, &header),
                    kind::CANCEL | kind::REPLY_RELEASED | kind::VERDICT | kind::CREDIT => {
                        callee.on_notice(wire, &header)
                    }
                    kind::WANT if wire.has_pieces => match Label::unpack(header.label).subject {
                        whose::REQUEST => caller.on_want(wire, &header),
                        whose::REPLY => callee.on_notice(wire, &header),
                        _ => Err(Violation::Label),
                    },
                    kind::CLOCK => {
                        callee.on_clock(header.context, wire.channel.link.worker().now());
                        Ok(())
                    }
                    _ => Err(Violation::Label),
                }
            }
            _ => Err(Violation::Length),
        };
        if let Err(violation) = handled {
            self.fail(violation.into());
        }
    }

    /// Moves payloads along, and sends what is owed.
    #[inline(always)]
    pub fn upkeep(&mut self) {
        if self.wire.needs_upkeep {
            self.catch_up();
        }
    }

    #[inline(never)]
    fn catch_up(&mut self) {
        if self.wire.failure.is_none() {
            self.reap_completions();
            if self.pulls.is_busy() {
                self.advance_pulls();
            }
            self.callee.pay(&mut self.wire);
            self.caller.pay(&mut self.wire);
            self.callee.flush_for_receipts(&self.wire);
            self.callee.offers.advance(&mut self.wire);
            self.caller.offers.advance(&mut self.wire);
            self.wire.staging.plan_review(&self.wire.channel.link);
        }
        self.wire.needs_upkeep = self.wire.failure.is_some()
            || self.close != Close::Open
            || self.owes()
            || self.is_transferring()
            || self.callee.needs_upkeep(&self.wire)
            || self.wire.versions.has_any_older;
    }

    fn reap_completions(&mut self) {
        if !self.is_transferring() && !self.callee.awaits_transmission() {
            return;
        }
        while let Some(completion) = self.wire.channel.link.queues().poll_send() {
            if completion.result().is_err() {
                // Receiving reports the cause, after whatever arrived before it.
                let _ = self.wire.channel.link.check();
                return;
            }
            match completion.id() {
                Some(READ_ID) => self.pulls.on_read(&mut self.wire),
                Some(REQUEST_RECALL_ID) => self.caller.on_recalled(&mut self.wire),
                Some(REPLY_RECALL_ID) => drop(self.callee.offers.on_recalled(&mut self.wire)),
                Some(replies) => {
                    self.callee.on_transmitted(&self.wire, replies);
                    self.wire.has_news = true;
                }
                None => {}
            }
        }
    }

    fn advance_pulls(&mut self) {
        loop {
            let Self { wire, caller, callee, pulls, .. } = self;
            let wanted = |target| match target {
                Target::Reply(index) => caller.wants_pull(index),
                Target::Request(index) => !callee.is_cancelled(index),
            };
            match pulls.advance(wire, wanted) {
                Ok(Some((Target::Reply(index), pulled))) => caller.on_pulled(wire, index, pulled),
                Ok(Some((Target::Request(index), pulled))) => callee.on_pulled(wire, index, pulled),
                Ok(None) => return,
                Err(error) => return self.fail(RpcError::Refused(error)),
            }
            wire.has_news = true;
        }
    }

    /// When [`on_timer`](Self::on_timer) is next due.
    #[inline]
    pub fn next_timer(&self) -> Instant {
        self.caller.earliest_deadline().min(self.wire.staging.next_review())
    }

    pub fn on_timer(&mut self, now: Instant) {
        if self.is_busy() {
            // A reply that has come is not late, however long nobody has looked.
            self.drain();
        }
        self.caller.expire(&mut self.wire, now);
        if now >= self.wire.staging.next_review() {
            self.wire.has_news |= self.wire.staging.review();
            self.wire.needs_upkeep = true;
        }
    }

    /// Ends the calls that are late, and tells the server the time if that is due.
    #[inline]
    pub fn keep_time(&mut self, now: Instant) {
        if self.caller.earliest_deadline() == Instant::MAX {
            return;
        }
        self.caller.expire(&mut self.wire, now);
        self.upkeep();
        if now >= self.next_clock_report && self.wire.failure.is_none() {
            let label = Label::of(kind::CLOCK).pack();
            if self
                .wire
                .send(&Header { tag: 0, context: now.as_nanos(), label }, [&[], &[]])
                .is_ok()
            {
                self.next_clock_report = now + CLOCK_REPORT_INTERVAL;
            }
        }
    }

    /// [`keep_time`](Self::keep_time), for a poll that found what it wanted.
    #[inline]
    pub fn keep_time_now_and_then(&mut self) {
        self.polls_to_clock_reading -= 1;
        if self.polls_to_clock_reading == 0 {
            self.polls_to_clock_reading = POLLS_PER_CLOCK_READING;
            self.keep_time(self.wire.channel.link.worker().now());
        }
    }

    /// Ends the connection and everything on it. The first cause stands.
    #[cold]
    pub fn fail(&mut self, error: RpcError) {
        if self.wire.failure.is_some() {
            return;
        }
        // Replies that did reach the peer must not be reported as lost.
        self.reap_completions();
        let wire = &mut self.wire;
        (wire.failure, wire.needs_upkeep, wire.has_news) = (Some(error), true, true);
        wire.counters.connections_ended.add(1);
        if let RpcError::Protocol(_) = error {
            wire.counters.protocol_errors.add(1);
        }
        // Either way the peer hears of it before its memory goes.
        if error == RpcError::Disconnected(Disconnected::Closed) {
            let _ = self.close_mailbox();
        } else {
            wire.channel.link.abort();
        }
        self.pulls.clear();
        self.caller.fail(&mut self.wire, error);
        self.callee.fail(&mut self.wire, error);
        self.wire.staging.clear();
    }

    fn close_mailbox(&mut self) -> Result<bool, Disconnected> {
        let sent = self.wire.channel.finish_sending();
        self.wire.channel.link.poll_close(sent)
    }

    pub fn begin_close(&mut self) {
        if self.close == Close::Open {
            (self.close, self.wire.needs_upkeep) = (Close::Draining, true);
        }
    }

    /// Takes a graceful close as far as it can go, if one has begun.
    #[inline(always)]
    pub fn advance_close(&mut self) {
        if self.close != Close::Open && self.wire.failure.is_none() {
            self.step_close();
        }
    }

    #[cold]
    fn step_close(&mut self) {
        if self.close == Close::Draining {
            if self.caller.any_awaited() {
                return;
            }
            if self.callee.takes_more() {
                // Not before, since a call of ours may depend on the peer's calling back. Those that
                // have arrived by now are still served.
                self.drain();
                self.callee.take_no_more();
            }
            if self.wire.failure.is_some()
                || self.owes()
                || self.is_transferring()
                || self.callee.any_open()
            {
                return;
            }
            self.close = Close::Shut;
        }
        match self.close_mailbox() {
            Ok(false) => {}
            Ok(true) => self.fail(Disconnected::Closed.into()),
            Err(end) => self.fail(end.into()),
        }
    }

    /// Whether the close that was begun is complete.
    pub fn close_outcome(&mut self) -> Result<bool, RpcError> {
        let failure = self.wire.failure;
        match failure {
            None => Ok(false),
            Some(RpcError::Disconnected(Disconnected::Closed)) => Ok(true),
            // A peer that has seen the close may leave before this end hears that it has.
            Some(RpcError::Disconnected(_)) if self.close_mailbox() == Ok(true) => Ok(true),
            Some(error) => Err(error),
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("epoch", &self.wire.epoch)
            .field("limits", &self.wire.limits)
            .field("failure", &self.wire.failure)
            .finish_non_exhaustive()
    }
}
