//! Finding out what became of a reply.

use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::RpcError;
use super::shared::Handle;
use super::wire::Wire;
use crate::Deadline;
use crate::queue::Wakers;
use crate::worker::{Source, Status, Waitable, WorkerState};

/// How far a reply has to get for its [`Receipt`] to succeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// The caller's device has acknowledged the message. Its CPU may not have seen it.
    #[default]
    Transmitted,
    /// The caller holds the whole reply in its call's slot. The application may yet drop it.
    Delivered,
    /// The calling application has taken the reply.
    Matched,
}

/// What became of a reply, once that is known.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    known: Cell<Option<Result<(), RpcError>>>,
    waker: RefCell<Option<Waker>>,
}

impl Outcome {
    /// Reuses a slot's last record unless someone still looks at it.
    pub(super) fn renew(last: &mut Option<Rc<Self>>) -> Rc<Self> {
        let outcome = last.take().filter(|last| Rc::strong_count(last) == 1).unwrap_or_default();
        outcome.known.set(None);
        last.insert(outcome).clone()
    }

    /// The first outcome stands.
    pub(super) fn settle(&self, wire: &Wire, outcome: Result<(), RpcError>) {
        self.known.set(self.known.get().or(Some(outcome)));
        wire.wake(self.waker.take());
    }
}

/// Tells whether a reply reached its [`Level`]. It is also a [`Future`].
///
/// A stale reply gives [`RpcError::Discarded`], except at [`Level::Transmitted`], which cannot know.
#[derive(Debug)]
#[must_use = "use `reply` if the outcome does not matter"]
pub struct Receipt<'w> {
    pub(super) session: Handle<'w>,
    pub(super) outcome: Rc<Outcome>,
}

impl Receipt<'_> {
    /// Polls the connection, and gives the outcome if it is known.
    pub fn outcome(&self) -> Option<Result<(), RpcError>> {
        let known = &self.outcome.known;
        self.session.tick();
        if known.get().is_none() {
            self.session.poll_until(|_| known.get().is_some());
        }
        known.get()
    }

    /// Waits until the outcome is known, or gives [`RpcError::TimedOut`] at the deadline.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<(), RpcError> {
        let deadline = deadline.into().on(self.session.worker());
        self.session.wait(deadline, || self.outcome()).unwrap_or(Err(RpcError::TimedOut))
    }
}

impl Waitable for Receipt<'_> {}

impl Source for Receipt<'_> {
    fn status(&self) -> Status {
        self.session.status(|_| self.outcome.known.get().is_some())
    }

    fn wakers(&self) -> &Wakers {
        self.session.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        self.session.workers()
    }
}

impl Future for Receipt<'_> {
    type Output = Result<(), RpcError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = self.outcome();
        match outcome {
            None if self.session.is_polled() => context.waker().wake_by_ref(),
            None => drop(self.outcome.waker.replace(Some(context.waker().clone()))),
            Some(_) => {}
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}
