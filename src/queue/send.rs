//! A send queue: the back end's ring, and the completion queue that frees its room.

use super::Reservation;
use crate::backend::{Completions, CqRing, Sender, ShortWrite};
use crate::memory::Bindable;
use crate::work::Counters;
use crate::work::op::{self, Kind, Signal, Work, kind};
use crate::{Access, PostError, QueueLimits, Rejected, RemoteSpan, Source, Ticket, Window};
use alloc::rc::Rc;
use alloc::sync::Arc;

/// `sender` comes first, so that the fast paths need no second pointer to it.
#[repr(C)]
pub(crate) struct SendQueue {
    pub(super) sender: Sender,
    pub(super) cq: Rc<Reservation>,
}

impl SendQueue {
    #[inline]
    pub fn limits(&self) -> QueueLimits {
        self.sender.limits()
    }

    pub fn counters(&self) -> &Arc<Counters> {
        self.sender.counters()
    }

    /// Its completion queue, if no other queue pair completes on it.
    #[inline]
    pub fn exclusive_cq(&self) -> Option<&CqRing> {
        self.cq.exclusive_ring()
    }

    pub fn is_connected(&self) -> bool {
        self.sender.is_connected()
    }

    /// What the back end calls when it finds the queue full.
    #[inline(always)]
    pub(super) fn reaper(&self) -> impl Fn() + Copy {
        || self.cq.reap()
    }

    #[inline(always)]
    pub(super) fn completions(&self) -> Completions<'_> {
        self.sender.completions()
    }

    #[inline(always)]
    pub fn post<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.sender.post(work, self.reaper())
    }

    /// Whether [`try_write`](Self::try_write) can apply at all.
    #[inline(always)]
    pub fn has_short_gate(&self) -> bool {
        self.sender.has_short_gate()
    }

    /// Posts it by the fast path, and gives its end. `None` means that nothing was done or counted.
    #[inline(always)]
    pub fn try_write(&self, write: ShortWrite<'_>) -> Option<u64> {
        self.sender.try_write(write)
    }

    /// Posts it by whichever path applies, and gives its end.
    #[inline(always)]
    pub fn write_short(&self, write: ShortWrite<'_>) -> Result<u64, PostError> {
        self.sender.write_short(write, self.reaper())
    }

    /// Posts an empty signaled WRITE, whose completion ends all the work before it.
    pub fn flush(&self, id: u64) -> Result<Ticket, PostError> {
        self.post_control(op::write((), RemoteSpan::EMPTY).signaled(id))
    }

    /// Posts a WRITE of the library's own, such as a keepalive: a span, or up to 28 bytes inline. It
    /// fits even when the caller's work has filled the queue. Without an id its success is not reported.
    pub fn post_control<P: Source + Copy>(
        &self,
        work: Work<P, kind::Write>,
    ) -> Result<Ticket, PostError> {
        self.sender.check_state()?;
        self.sender.post_control(work, self.reaper()).inspect_err(|_| {
            if work.head.id.is_some() {
                self.notify_on_completion();
            }
        })
    }

    /// Opens `memory` to the peer, for all work that is posted later to speak of.
    pub fn bind(
        &self,
        window: &mut Window,
        (memory, access): (Bindable, Access),
        signal: Signal,
    ) -> Result<(RemoteSpan, Ticket), PostError> {
        self.sender.bind(window, (memory, access), signal, self.reaper())
    }

    /// Succeeds if a bind, and any one operation behind it, would find room.
    pub fn check_room_behind_bind(&self) -> Result<(), PostError> {
        self.sender.check_room_behind_bind(self.reaper())
    }

    pub fn invalidate(&self, window: &mut Window, id: u64) -> Result<Ticket, PostError> {
        self.sender.invalidate(window, id, self.reaper())
    }

    /// Whether signaled work has succeeded. The caller's completions are left for it to poll.
    pub fn has_succeeded(&self, ticket: Ticket) -> bool {
        self.reap();
        self.completions().has_succeeded(ticket)
    }

    /// Tells it from every other send queue that the process has had.
    pub fn serial(&self) -> u64 {
        self.sender.serial
    }

    /// The position of the next work.
    #[inline(always)]
    pub fn posted_until(&self) -> u64 {
        self.sender.posted_until()
    }

    /// As `completed_until`, but after a failure it counts the unsignaled work before that too.
    pub fn succeeded_until(&self) -> u64 {
        self.sender.succeeded_until()
    }

    /// All work before this position is known to have succeeded.
    pub fn completed_until(&self) -> u64 {
        self.reap();
        self.sender.completed_until()
    }

    /// Whether the worker has taken in a completion that has not been polled.
    pub fn has_backlog(&self) -> bool {
        self.completions().has_backlog()
    }

    /// Takes in the CQEs that wait, which is how a failure of unsignaled work shows.
    pub fn reap(&self) {
        self.cq.reap();
    }

    /// Whether it was found full, and nothing has completed since.
    pub fn is_still_full(&self) -> bool {
        self.completions().awaits_notice()
    }

    /// Whether the CQE has come that a refused post, or a close, was waiting for. It says so once.
    pub fn take_news(&self) -> bool {
        self.completions().take_news_of_notice()
    }

    /// Has the queue pair announced at its next CQE, even one that gives the caller no completion.
    pub fn notify_on_completion(&self) {
        self.completions().notify_on_next();
    }
}
