//! The state of one connection, which every handle to it shares.
//!
//! Receiving never waits for the application or for room to answer: each call in flight has room
//! set aside at both ends, and a message that cannot be sent yet is a bit in its slot. So the ring
//! always drains, two ends that both call cannot deadlock, and no peer can make anything grow.

mod answering;
mod calling;
mod items;
mod peer_clock;
mod pulling;
mod quarantine;
mod replies;
mod requests;
mod slab;
mod sleeping;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod timeouts;
mod waiters;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;
use core::time::Duration;
use core::{fmt, mem};

use bluebell_layouts::Layout;
use bluebell_layouts::rpc::{Header, Label, Limits, kind};

pub(super) use self::requests::Admitted;
use self::{calling::Calls, pulling::Pulls, requests::Requests};
use self::{peer_clock::PeerClock, sleeping::Activity, waiters::Waiters};
use super::options::{Hook, MIN_EAGER};
use super::payload::Parts;
use super::stats::RpcCounters;
use super::{Discard, RpcError, RpcOptions, Stale, Violation};
use crate::connect::{Disconnected, Endpoint, Protocol};
use crate::mailbox::{Records, ShortRecord};
use crate::{Instant, Worker};

/// The only code of the application's that runs during a borrow is its clock, its discard hook and
/// its wakers. Those are `Send` and so hold no handle, which is why borrowing cannot fail.
pub(super) type Shared<'w> = Rc<RefCell<Session<'w>>>;

/// In place of a slot's index: the end of the free list, or a handle that is done.
pub(super) const NO_SLOT: usize = u16::MAX as usize;

const HEADER: usize = size_of::<Header>();

/// The longest payload of a short record. Every eager limit allows it.
pub(super) const SHORT_PAYLOAD: usize = size_of::<ShortRecord>() - HEADER;
const _: () = assert!(SHORT_PAYLOAD <= MIN_EAGER);

/// The most messages that one poll takes, so that a flood cannot hold the thread.
const POLL_BUDGET: usize = 32;

/// Under load, the clock is read once in this many polls.
const POLLS_PER_TICK: u32 = 64;

const CLOCK_REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Session<'w> {
    pub(super) records: Records<'w>,
    pub(super) worker: &'w Worker,
    pub(super) epoch: u64,
    pub(super) limits: Limits,
    pub(super) counters: Arc<RpcCounters>,
    /// The one test that the fast paths make. It is set whenever `upkeep` may have work to do.
    attention: bool,
    pub(super) failure: Option<RpcError>,
    closing: bool,
    /// Whether the mailbox's own close has begun, after which nothing more can be sent.
    is_shut: bool,
    calls: Calls,
    requests: Requests,
    pulls: Pulls,
    /// Where records are received.
    scratch: Box<[u8]>,
    /// Where a payload in two parts is joined.
    joined: Vec<u8>,
    peer_clock: PeerClock,
    next_clock_report: Instant,
    polls_to_tick: u32,
    hook: Option<Hook>,
    waiters: Arc<Waiters>,
    has_waiters: bool,
    /// The send completions that have been taken.
    completions: u64,
    /// As `has_settled` last found it.
    reported: Activity,
}

impl<'w> Session<'w> {
    pub(super) fn new(
        records: Records<'w>,
        options: RpcOptions,
        limits: Limits,
        clock: u64,
    ) -> Self {
        let (worker, epoch) = (records.link().worker(), records.link().epoch());
        Self {
            worker,
            epoch,
            limits,
            counters: Arc::default(),
            attention: false,
            failure: None,
            closing: false,
            is_shut: false,
            calls: Calls::new(&limits, &options),
            requests: Requests::new(&limits, &options),
            pulls: Pulls::new(&limits),
            scratch: vec![0; records.max_record()].into(),
            joined: Vec::with_capacity(limits.eager as usize),
            peer_clock: PeerClock::new(clock, worker.now()),
            next_clock_report: Instant::default(),
            polls_to_tick: POLLS_PER_TICK,
            hook: options.hook,
            waiters: Waiters::new(4 * usize::from(limits.calls)),
            has_waiters: false,
            completions: 0,
            reported: Activity::default(),
            records,
        }
    }

    pub(super) fn status(&self) -> Result<(), RpcError> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Handles what has arrived and what is due.
    pub(super) fn poll(&mut self) {
        if self.receive_until(|_| false) == 0 {
            self.tick();
        } else {
            self.tick_now_and_then();
        }
    }

    /// Takes messages until `done`, or there are no more, or the budget is spent. Says how many.
    fn receive_until(&mut self, done: impl Fn(&Self) -> bool) -> usize {
        let mut scratch = mem::take(&mut self.scratch);
        let mut taken = 0;
        while taken < POLL_BUDGET
            && self.failure.is_none()
            && !done(self)
            && let Some(record) = self.receive(&mut scratch)
        {
            self.dispatch(scratch.get(record).unwrap_or_default());
            taken += 1;
        }
        self.scratch = scratch;
        if self.attention {
            self.upkeep();
        }
        taken
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(&mut self, buffer: &mut [u8]) -> Option<Range<usize>> {
        self.records.receive(buffer).unwrap_or_else(|error| {
            self.fail(RpcError::from_mailbox(error));
            None
        })
    }

    /// Handles a record that lies in `scratch`.
    #[inline(never)]
    fn dispatch_scratch(&mut self, record: Range<usize>) {
        let scratch = mem::take(&mut self.scratch);
        self.dispatch(scratch.get(record).unwrap_or_default());
        self.scratch = scratch;
    }

    fn dispatch(&mut self, record: &[u8]) {
        let handled = match Header::split_from(record) {
            Some((header, body)) if body.len() <= self.limits.eager as usize => {
                match Label::unpack(header.label).kind {
                    kind::REPLY | kind::FAILURE | kind::ITEM | kind::END => {
                        self.on_answer(&header, body)
                    }
                    kind::REQUEST => self.on_request(&header, body),
                    _ if !body.is_empty() => Err(Violation::Length),
                    kind::REQUEST_RELEASED => self.on_request_released(&header),
                    kind::CANCEL | kind::REPLY_RELEASED | kind::VERDICT | kind::CREDIT => {
                        self.on_notice(&header)
                    }
                    kind::CLOCK => {
                        self.peer_clock.observe(header.context, self.worker.now());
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

    /// A failure to send does not end the session: receiving will, after what the peer had sent.
    #[inline(never)]
    fn send(&mut self, header: &Header, parts: Parts<'_>) -> Result<(), RpcError> {
        let body = match parts {
            [[], only] | [only, []] => only,
            [first, second] => {
                self.joined.clear();
                self.joined.extend_from_slice(first);
                self.joined.extend_from_slice(second);
                &self.joined
            }
        };
        let sent = self.records.try_send_parts(header.bytes(), body);
        self.wake_if_stranded();
        sent.map_err(RpcError::from_mailbox)
    }

    fn header(&self, tag: u64, label: Label) -> Header {
        Header { tag, context: self.epoch, label: label.pack() }
    }

    /// Sends a message with no body, and says whether it went.
    fn notify(&mut self, tag: u64, label: Label) -> bool {
        self.send(&self.header(tag, label), [&[], &[]]).is_ok()
    }

    /// Moves pulls along, and sends what is owed.
    #[inline(never)]
    fn upkeep(&mut self) {
        if self.failure.is_none() {
            self.reap_completions();
            self.advance_pulls();
            self.pay_answers();
            self.pay_notices();
            self.flush_for_receipts();
        }
        self.wake_if_stranded();
        self.attention = self.failure.is_some()
            || self.has_waiters
            || self.closing
            || self.owes()
            || self.pulls.is_busy()
            || self.requests.needs_attention();
    }

    fn owes(&self) -> bool {
        !self.calls.owing.is_empty() || !self.requests.owing.is_empty()
    }

    #[inline(always)]
    fn tick_now_and_then(&mut self) {
        self.polls_to_tick -= 1;
        if self.polls_to_tick == 0 {
            self.polls_to_tick = POLLS_PER_TICK;
            self.tick();
        }
    }

    /// Reads the clock, if any call may be waiting on it.
    #[inline(always)]
    fn tick(&mut self) {
        if self.calls.timeouts.earliest() != Instant::MAX {
            self.tick_at(self.worker.now());
        }
    }

    #[inline(never)]
    fn tick_at(&mut self, now: Instant) {
        self.expire_calls(now);
        if now >= self.next_clock_report && self.failure.is_none() {
            let label = Label::of(kind::CLOCK).pack();
            if self.send(&Header { tag: 0, context: now.as_nanos(), label }, [&[], &[]]).is_ok() {
                self.next_clock_report = now + CLOCK_REPORT_INTERVAL;
            }
        }
    }

    #[cold]
    fn discard(&self, reason: Stale, epoch: u64, tag: u64, payload: &[u8]) {
        let counters = &self.counters;
        let counter = match reason {
            Stale::TimedOut => &counters.stale_timed_out,
            Stale::Cancelled => &counters.stale_cancelled,
            Stale::OldConnection => &counters.stale_old_connection,
            Stale::Duplicate => &counters.stale_duplicate,
            Stale::Unknown => &counters.stale_unknown,
        };
        counter.add(1);
        if let Some(hook) = &self.hook {
            hook(&Discard { reason, epoch, tag, payload });
        }
    }

    /// Ends the connection and everything on it. The first cause stands.
    #[cold]
    pub(super) fn fail(&mut self, error: RpcError) {
        if self.failure.is_some() {
            return;
        }
        // Replies that did reach the peer must not be reported as lost.
        self.reap_completions();
        self.failure = Some(error);
        self.attention = true;
        self.counters.connections_ended.add(1);
        if let RpcError::Protocol(_) = error {
            self.counters.protocol_errors.add(1);
        }
        // Either way the peer hears of it before its memory goes.
        if error == RpcError::Disconnected(Disconnected::Closed) {
            let _ = self.records.poll_close();
        } else {
            self.records.link_mut().abort();
        }
        self.pulls.clear();
        self.fail_calls(error);
        self.fail_requests(error);
        self.wake();
    }

    /// One step of a graceful close, which is complete when this gives `true`.
    pub(super) fn poll_close(&mut self) -> Result<bool, RpcError> {
        (self.closing, self.attention) = (true, true);
        self.poll();
        if self.requests.takes_more && !self.calls.any_awaited() {
            // Not before, since a call of ours may depend on the peer's calling back. Those that
            // have arrived by now are still served.
            (0..usize::from(self.limits.calls) / POLL_BUDGET).for_each(|_| self.poll());
            self.requests.takes_more = false;
        }
        match self.failure {
            Some(RpcError::Disconnected(Disconnected::Closed)) => return Ok(true),
            // A peer that has seen the close may leave before this end hears that it has.
            Some(RpcError::Disconnected(_)) if self.records.poll_close() == Ok(true) => {
                return Ok(true);
            }
            Some(error) => return Err(error),
            None if self.is_shut => {}
            None if self.owes() || self.calls.any_awaited() || self.requests.any_open() => {
                return Ok(false);
            }
            None => self.is_shut = true,
        }
        let closed = self.records.poll_close()?;
        if closed {
            self.fail(Disconnected::Closed.into());
        }
        Ok(closed)
    }
}

/// Sends a message if it is within the eager limit and can go now, and says whether it went.
#[cfg_attr(not(debug_assertions), inline(always))]
fn send_eager(records: &mut Records<'_>, limits: &Limits, header: Header, body: &[u8]) -> bool {
    if records.send_short(header.bytes(), body) {
        return true;
    }
    // A second header, so that the first can stay in registers.
    let header = Header { tag: header.tag, context: header.context, label: header.label };
    body.len() <= limits.eager as usize && records.try_send_parts(header.bytes(), body).is_ok()
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("epoch", &self.epoch)
            .field("limits", &self.limits)
            .field("failure", &self.failure)
            .finish_non_exhaustive()
    }
}
