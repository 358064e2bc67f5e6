//! One end of a mailbox, whatever it carries. Its work is in `send`, `receive` and `credit`.

use alloc::sync::Arc;
use core::fmt;

use bluebell_layouts::mailbox::Framing;
use bluebell_mlx5::prefetch;

use super::credit::{Ledger, Refusal};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::stats::MailboxCounters;
use super::{MailboxError, Violation};
use crate::connect::Link;
use crate::{Instant, PostError};

pub(crate) struct Channel<'w> {
    /// First, so that the device lets go of the rings before they are dropped.
    pub(super) link: Link<'w>,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    pub(super) ledger: Ledger,
    pub(super) counters: Arc<MailboxCounters>,
    /// The record that was last seen failing its checksum, and since when.
    pub(super) unverified: Option<(u64, Instant)>,
    pub(super) violation: Option<Violation>,
    pub(super) closing: bool,
    /// As `can_sleep` last found it.
    pub(super) reported: News,
}

/// What can change with no event left to say so.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct News {
    peer_closed: bool,
    failed: bool,
}

impl Channel<'_> {
    /// The `Debug` of its owner. Messages and keys stay out, since this ends up in logs.
    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("link", &self.link)
            .field("arrival", &self.inbox.geometry.framing)
            .field("sent", &self.counters.sent.get())
            .field("received", &self.counters.received.get())
            .finish_non_exhaustive()
    }

    /// Ends the connection because the peer broke the protocol.
    #[cold]
    pub(super) fn reject(&mut self, violation: Violation) -> MailboxError {
        self.outbox.set_limit(0);
        self.link.abort();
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
    pub(super) fn refused(&mut self, error: PostError) -> MailboxError {
        if let Err(ended) = self.check() {
            return ended;
        }
        if error != PostError::Full {
            return MailboxError::Refused(error);
        }
        self.counters.queue_stalls.add(1);
        self.ledger.refusal = Some(Refusal::Queue);
        MailboxError::Full
    }

    /// Starts to load the channel's own fields that receiving a short record needs.
    #[inline]
    pub(super) fn prefetch_self(&self) {
        prefetch(&raw const self.inbox);
        prefetch(&raw const self.ledger);
        prefetch(&raw const self.counters);
        prefetch(core::ptr::from_ref(self.link.queue.core()));
    }

    /// Starts to load what those lead to.
    #[inline]
    pub(super) fn prefetch(&self) {
        self.inbox.window().inspect(|&window| prefetch(&window[0]));
        prefetch(&raw const self.counters.received);
        prefetch(&raw const self.counters.received_bytes);
    }

    /// Whether another receive would find nothing, until the worker names this channel again.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.receiver_can_sleep() && self.link.queue.core().has_no_news()
    }

    /// Whether all that could let this end go on would also raise a completion. What the program
    /// need not act on is reported once, or it would never sleep again.
    pub(super) fn can_sleep(&mut self) -> bool {
        // The worker names a queue pair once for any number of completions.
        if !self.is_woken_by_peer() || self.drain_completions().is_err() || self.inbox.announced > 0
        {
            return false;
        }
        let core = self.link.queue.core();
        let news = News { peer_closed: core.peer_closed.get(), failed: core.failure().is_some() };
        let has_room = self.take_news_for_sender();
        core::mem::replace(&mut self.reported, news) == news && !has_room
    }

    /// Whether one who has just received nothing may sleep.
    #[inline]
    pub(super) fn receiver_can_sleep(&self) -> bool {
        self.inbox.announced == 0 && self.is_woken_by_peer()
    }

    /// Whether the peer raises a completion for all that it sends, and is owed nothing that could be sent.
    #[inline]
    fn is_woken_by_peer(&self) -> bool {
        self.inbox.geometry.framing == Framing::Immediate
            && (!self.owes_credit() || self.link.queue.core().failure().is_some())
    }

    /// Repeats `attempt` until it gives a value or `deadline` passes.
    pub(super) fn wait<T>(
        &mut self,
        deadline: Instant,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, MailboxError>,
    ) -> Result<T, MailboxError> {
        let worker = self.link.worker();
        loop {
            let queue_stalls = self.counters.queue_stalls.get();
            match attempt(self) {
                Ok(Some(value)) => return Ok(value),
                Ok(None) | Err(MailboxError::Full) => {}
                Err(error) => return Err(error),
            }
            if worker.now() >= deadline {
                return Err(MailboxError::TimedOut);
            }
            // See `Refusal::Queue`.
            let stalled = self.counters.queue_stalls.get() != queue_stalls;
            if self.is_woken_by_peer() && !stalled {
                self.link.wait(deadline);
            } else {
                worker.relax();
            }
        }
    }
}
