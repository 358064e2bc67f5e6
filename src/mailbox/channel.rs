//! One end of a mailbox, whatever it carries. Its work is in `short`, `send`, `receive` and `credit`.

use alloc::rc::Rc;
use alloc::sync::Arc;
use core::{fmt, slice};

use bluebell_layouts::mailbox::Framing;
use bluebell_mlx5::prefetch;

use super::arrivals::Ends;
use super::credit::{CreditWindow, Refusal};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::receive::is_credit;
use super::stats::Counters;
use super::{MailboxError, Violation};
use crate::connect::{Link, Opening};
use crate::transport::rc::Qp;
use crate::worker::{Attempt, Polled, Scope, Status, wait_on};
use crate::{Deadline, Instant, PostError};

/// It borrows no worker, and only [`wait`](Self::wait) drives one, so RPC can use it within a task.
pub(crate) struct Channel {
    pub(crate) link: Link,
    /// After the link, which says farewell on it, and before the rings, which it has to let go of.
    pub(super) qp: Qp,
    pub(super) _opening: Opening,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    pub(super) credit_window: CreditWindow,
    pub(super) counters: Arc<Counters>,
    pub(super) ends: Ends,
    /// The record that was last seen failing its checksum, and since when.
    pub(super) unverified: Option<(u64, Instant)>,
    pub(super) violation: Option<Violation>,
    pub(super) closing: bool,
    /// As `can_sleep` last found it.
    pub(super) reported_end: End,
}

/// How far the connection has ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct End {
    peer_closed: bool,
    failed: bool,
}

impl Channel {
    /// Where the peer writes: the ring, and the control page.
    #[cfg(test)]
    pub(crate) fn openings(&self) -> [crate::RemoteSpan; 2] {
        [self._opening.remote, self.link.control_page()]
    }

    /// The `Debug` of its owner. Messages and keys stay out, since this ends up in logs.
    pub(crate) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("link", &self.link)
            .field("arrival", &self.inbox.geometry.framing)
            .field("sent", &self.counters.sent.get())
            .field("received", &self.counters.received.get())
            .finish_non_exhaustive()
    }

    /// Ends the connection because the peer broke the protocol.
    #[cold]
    pub(crate) fn reject(&mut self, violation: Violation) -> MailboxError {
        self.link.abort();
        self.reject_at_once(violation)
    }

    /// The same for an owner that cannot wait for the peer, and ends the connection itself.
    pub(crate) fn reject_at_once(&mut self, violation: Violation) -> MailboxError {
        self.outbox.set_limit(0);
        MailboxError::Protocol(*self.violation.get_or_insert(violation))
    }

    /// The reason that the connection ended, if it has.
    pub(super) fn check(&mut self) -> Result<(), MailboxError> {
        match self.violation {
            Some(violation) => Err(MailboxError::Protocol(violation)),
            None => Ok(self.link.check()?),
        }
    }

    /// What a refused post means to the user.
    #[cold]
    pub(crate) fn refused(&mut self, error: PostError) -> MailboxError {
        if let Err(ended) = self.check() {
            return ended;
        }
        if error != PostError::Full {
            return MailboxError::Refused(error);
        }
        self.counters.queue_stalls.add(1);
        self.note_refusal(Refusal::Queue);
        MailboxError::Full
    }

    /// Starts to load the channel's own fields that receiving a short record needs.
    #[inline]
    pub(super) fn prefetch_self(&self) {
        self.inbox.prefetch_self();
        prefetch(&raw const self.credit_window.latest);
        prefetch(&raw const self.credit_window.refusal);
        prefetch(&raw const self.counters);
        prefetch(&raw const self.link.ticker);
        prefetch(self.qp.queues());
    }

    /// Starts to load what those lead to.
    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(&self.inbox.cursor.line()[0]);
        self.link.ticker.prefetch();
        prefetch(&raw const self.counters.received);
    }

    /// The longest record, in either direction.
    #[inline(always)]
    pub(crate) fn max_record(&self) -> usize {
        self.outbox.geometry.max_len
    }

    pub(crate) fn sent(&self) -> u64 {
        self.counters.sent.get()
    }

    #[cfg(feature = "std")]
    pub(crate) fn received(&self) -> u64 {
        self.counters.received.get()
    }

    /// The most records that the peer's ring holds.
    #[cfg(feature = "std")]
    pub(crate) fn slots(&self) -> usize {
        self.outbox.geometry.slots as usize
    }

    /// Whether a record has been announced, or has begun to arrive in a polled mode.
    #[cfg(feature = "std")]
    pub(crate) fn has_record(&self) -> bool {
        self.inbox.announced > 0 || (self.is_polled() && self.inbox.has_begun_next())
    }

    /// How many records have been sent and received.
    pub(crate) fn traffic(&self) -> u64 {
        self.counters.sent.get() + self.counters.received.get()
    }

    /// Whether records and credit come by plain WRITEs, which wake nobody.
    #[inline(always)]
    pub(crate) fn is_polled(&self) -> bool {
        self.inbox.framing != Framing::Immediate
    }

    /// Whether a receive might find something that no further completion will announce. If not, the
    /// channel is marked as ready again when that changes, unless it [is polled](Self::is_polled).
    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        self.inbox.announced > 0 || self.qp.receive.has_backlog() || self.has_ended_or_written()
    }

    /// Whether a receive that finds no record would give an error.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        !self.link.is_quiet() && self.check_input().is_err()
    }

    #[inline]
    fn has_ended_or_written(&self) -> bool {
        self.has_ended() || (self.is_polled() && self.inbox.has_begun_next())
    }

    /// For a wait on this mailbox alone. Credit that nobody waits for does not count, since a program
    /// that only sends would never take it in.
    pub(crate) fn status(&self) -> Status {
        let has_record = self.inbox.announced > 0
            || self.qp.receive.immediates().any(|immediate| !immediate.is_some_and(is_credit));
        let is_ready = has_record || self.has_ended_or_written() || self.take_news_for_sender();
        Status::of(is_ready, self.is_polled())
    }

    /// Whether all that could let this end go on would also raise an event. What the program need
    /// not act on is reported once, or it would never sleep again.
    pub(super) fn can_sleep(&mut self) -> bool {
        if self.is_polled() || self.drain_completions().is_err() || self.inbox.announced > 0 {
            return false;
        }
        let end = End { peer_closed: self.link.has_peer_closed(), failed: self.qp.has_failed() };
        // A full send queue empties within microseconds, which is no time to sleep.
        let is_stalled = self.credit_window.refusal.get() == Some(Refusal::Queue);
        let has_room = self.take_news_for_sender()
            || (is_stalled && self.credit_window.refusal.take().is_some());
        core::mem::replace(&mut self.reported_end, end) == end && !has_room
    }

    /// Drives the worker after a send: when that is due if the send went, and at once if not.
    #[inline(always)]
    pub(super) fn after_send(&mut self, has_gone: bool) {
        if !has_gone || self.link.ticker.is_due() {
            self.link.progress();
        }
    }

    /// Tries to `receive`, and drives the worker likewise. No message is held meanwhile, since
    /// another endpoint's hook may panic.
    #[inline(always)]
    pub(super) fn poll<T>(
        &mut self,
        receive: impl FnOnce(&mut Self) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<T>, MailboxError> {
        self.link.tick();
        match receive(self) {
            Ok(Some(message)) => Ok(Some(message)),
            Ok(None) => {
                self.link.progress();
                Ok(None)
            }
            Err(error) => {
                self.link.progress();
                Err(error)
            }
        }
    }

    /// Repeats `attempt` until it gives a value or `deadline` passes.
    pub(super) fn wait<T>(
        &mut self,
        deadline: Deadline,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, MailboxError>,
    ) -> Result<T, MailboxError> {
        let mut attempt = |channel: &mut Self| match attempt(channel).transpose() {
            None | Some(Err(MailboxError::Full)) if channel.is_polled() => Attempt::Spin,
            None | Some(Err(MailboxError::Full)) => Attempt::Blocked,
            Some(outcome) => Attempt::Done(outcome),
        };
        self.link.tick();
        if let Attempt::Done(outcome) = attempt(self) {
            return outcome;
        }
        let (worker, queues) = (Rc::clone(self.link.worker()), Rc::clone(self.qp.queues()));
        let scope = Scope::Endpoints(Polled { cq: queues.receive.exclusive_cq(), task: None });
        let outcome =
            wait_on(slice::from_ref(&worker), scope, deadline.on(&worker), || attempt(self));
        if self.link.is_quiet() && !self.has_input() && !self.has_news_for_sender() {
            queues.readiness.withdraw_event();
        }
        outcome.unwrap_or(Err(MailboxError::TimedOut))
    }
}
