//! The endpoint that is just a queue pair.

use super::{
    Capabilities, ConnectError, Disconnected, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol,
};
use crate::queue::Wakers;
use crate::worker::{Source, Status, Waitable, WorkerState};
use crate::{Completion, QueueOptions, QueuePair, Received};
use alloc::rc::Rc;
use core::ops::{Deref, DerefMut};

/// A [`QueuePair`] with a handshake, keepalives and a graceful close. It is an [`Endpoint`].
///
/// Its messages are the SENDs and the WRITEs with an immediate. Post nothing after closing it.
#[derive(Debug)]
pub struct Connection<'w> {
    /// Before `queue`, so that it can still say farewell.
    link: Link,
    queue: QueuePair<'w>,
    received: u64,
    /// A receive that `try_recv` found failed, kept for `poll_recv`.
    failed: Option<Received>,
}

impl Connection<'_> {
    /// The next message, or why there will be no more.
    ///
    /// It gives no failed receives. After an error, [`poll_recv`](Self::poll_recv) hands back those
    /// and their buffers.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Received>, Disconnected> {
        match self.poll_recv() {
            Some(received) if received.result().is_ok() => Ok(Some(received)),
            failed => {
                self.failed = failed;
                if !self.link.is_quiet() {
                    // Some may have been taken through the queue pair's own method.
                    self.received = self.stats().received;
                }
                self.link.check_input(self.received).map(|()| None)
            }
        }
    }

    /// [`QueuePair::poll_recv`], which also drives the worker.
    #[inline]
    pub fn poll_recv(&mut self) -> Option<Received> {
        self.link.tick();
        let received = self.failed.take().or_else(|| self.queue.queues().poll_recv());
        match &received {
            Some(received) => self.received += u64::from(received.result().is_ok()),
            None => self.link.progress(),
        }
        received
    }

    /// [`QueuePair::poll_send`], which also drives the worker.
    #[inline]
    pub fn poll_send(&mut self) -> Option<Completion> {
        self.link.tick();
        let completion = self.queue.queues().poll_send();
        if completion.is_none() {
            self.link.progress();
        }
        completion
    }
}

impl Waitable for Connection<'_> {}

impl Source for Connection<'_> {
    fn status(&self) -> Status {
        let queues = self.queue.queues();
        let has_completions = queues.receive.has_backlog() || queues.send.has_backlog();
        let has_ended =
            !self.link.is_quiet() && self.link.check_input(self.stats().received).is_err();
        Status::of(has_completions || has_ended || queues.send.take_news(), false)
    }

    fn wakers(&self) -> &Wakers {
        &self.queue.queues().readiness.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(self.link.worker())
    }
}

impl<'w> Deref for Connection<'w> {
    type Target = QueuePair<'w>;

    #[inline(always)]
    fn deref(&self) -> &QueuePair<'w> {
        &self.queue
    }
}

impl DerefMut for Connection<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.queue
    }
}

impl<'w> Endpoint<'w> for Connection<'w> {
    type Options = ();
}

impl<'w> Protocol<'w> for Connection<'w> {
    const KIND: Kind = Kind::QueuePair;

    type Settings = ();
    type Terms = ();
    type Keys = ();
    type Prepared = ();

    fn terms(_: &(), _: Option<Capabilities>) -> Result<(), ConnectError> {
        Ok(())
    }

    fn agree(_: &(), _: &(), _: &(), _: Capabilities) -> Result<(), ConnectError> {
        Ok(())
    }

    fn queue<'q>(_: &(), _: &Plan<()>, base: QueueOptions<'q>) -> QueueOptions<'q> {
        base
    }

    fn prepare(_: &Link, _: &(), _: &()) -> Result<((), ()), ConnectError> {
        Ok(((), ()))
    }

    fn establish(linked: LinkedQueue<'w>, _: (), _: &()) -> Result<Self, ConnectError> {
        let LinkedQueue { link, queue, .. } = linked;
        Ok(Self { link, queue, received: 0, failed: None })
    }

    fn link(&self) -> &Link {
        &self.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.link
    }

    fn finish_sending(&mut self) -> u64 {
        self.stats().two_sided
    }
}

crate::worker::portable!(Connection<'w>);
