//! Finding out what became of a reply.

use alloc::rc::Rc;
use core::cell::Cell;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::RpcError;
use super::session::Shared;
use crate::Deadline;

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

#[derive(Debug, Default)]
pub(super) struct Progress(Cell<Option<Result<(), RpcError>>>);

impl Progress {
    /// Reuses a slot's last record unless someone still looks at it.
    pub(super) fn renew(last: &mut Option<Rc<Self>>) -> Rc<Self> {
        let progress = last.take().filter(|last| Rc::strong_count(last) == 1).unwrap_or_default();
        progress.0.set(None);
        last.insert(progress).clone()
    }

    /// The first outcome stands.
    pub(super) fn settle(&self, outcome: Result<(), RpcError>) {
        self.0.set(self.0.get().or(Some(outcome)));
    }
}

/// Tells whether a reply reached its [`Level`]. It is also a [`Future`].
///
/// A stale reply gives [`RpcError::Discarded`], except at [`Level::Transmitted`], which cannot know.
#[derive(Debug)]
#[must_use = "use `reply` if the outcome does not matter"]
pub struct Receipt<'w> {
    pub(super) session: Shared<'w>,
    pub(super) progress: Rc<Progress>,
}

impl Receipt<'_> {
    /// Polls the connection, and gives the outcome if it is known.
    pub fn outcome(&self) -> Option<Result<(), RpcError>> {
        self.progress.0.get().or_else(|| {
            self.session.borrow_mut().poll();
            self.progress.0.get()
        })
    }

    /// Polls until the outcome is known, or gives [`RpcError::TimedOut`] at the deadline.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<(), RpcError> {
        let worker = self.session.borrow().worker;
        deadline.into().wait(worker, || self.outcome()).unwrap_or(Err(RpcError::TimedOut))
    }
}

impl Future for Receipt<'_> {
    type Output = Result<(), RpcError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = self.outcome();
        if outcome.is_none() {
            self.session.borrow_mut().wake_later(context.waker());
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}
