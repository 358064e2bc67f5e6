//! Waiting for any of several endpoints, on a thread or in a task.

use super::{Attempt, Deadline, Scope, Worker, WorkerState, wait_on};
use crate::queue::{WaiterId, Wakers};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};

/// What [`Worker::wait_any`] and [`Worker::any`] can wait for. Only this crate implements it.
///
/// | This | is ready when this may have something new |
/// |---|---|
/// | `Listener`, `Dialer`, `Connecting` | `try_accept` or `poll` |
/// | `Mailbox`, `Records`, `FanIn` | `try_recv`; or once, a send that was answered `Full`, or `poll_close` |
/// | `connect::Connection` | `try_recv` or `poll_send`; or once, a post that was answered `Full`, or `poll_close` |
/// | `cm::Listener`, `cm::Connecting` | `try_request` or `poll` |
/// | `cm::Connection`, `DatagramQueue` | a receive or `poll_send`; or once, a post that was answered `Full`; or it has failed |
/// | `snapshot::Subscriber` | `try_read` |
/// | `broadcast::Subscriber` | `try_recv` |
/// | `broadcast::Publisher` | `next_departure`; or once, a message that was answered `Full` |
/// | `resumable::Link` | `try_recv` or `poll`; or once, a send that was answered `Full`, or `poll_close` |
/// | `Server` | `try_request`, or once, a stream's item that was answered `Full`, or a pool to which a buffer has come back |
/// | `Client` | `next_finished`, or once, a call that was answered `Full`, or such a pool; or it has ended |
/// | `Call`, `Reading`, `HeadFirst`, `Stream`, `Receipt` | `try_take`, `try_head`, `try_next` or `outcome` |
/// | [`Worker`] | [`poll`](Worker::poll) |
///
/// Readiness is a state: it lasts until that call has found nothing, however often it is waited for.
/// Room after `Full` and the end of a close are the exceptions, and are told once.
#[expect(private_bounds, reason = "it seals the trait, and keeps generic code from the internals")]
pub trait Waitable: Source {}

pub(crate) trait Source {
    /// By what the worker has taken in so far. It makes no progress.
    fn status(&self) -> Status;

    /// The wakers that are woken whenever the status may have changed.
    fn wakers(&self) -> &Wakers;

    fn workers(&self) -> &[Rc<WorkerState>];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Ready,
    /// A completion, a timer or input on a socket will tell.
    Blocked,
    /// Nothing will tell, so it has to be looked at again and again.
    Polled,
}

impl Status {
    pub fn of(is_ready: bool, is_polled: bool) -> Self {
        match (is_ready, is_polled) {
            (true, _) => Self::Ready,
            (false, true) => Self::Polled,
            (false, false) => Self::Blocked,
        }
    }
}

impl Worker {
    /// Waits until one of `sources` is ready, and gives the index of the first that is, or `None` at
    /// `deadline`. It takes nothing from any of them.
    ///
    /// Others may be ready too, so a loop that is to be fair tries them all after each wait. The
    /// thread sleeps, after a short [spin](Self::set_spin), unless one is in a polled arrival mode.
    ///
    /// ```no_run
    /// # use bluebell::{connect::Listener, rpc::{Connection, Server}};
    /// # let worker = bluebell::Device::open_default()?.worker()?;
    /// let mut listener = Listener::<Connection>::bind(&worker, "192.0.2.7:7471")?;
    /// let mut server = Server::new();
    /// while worker.wait_any(&[&listener, &server], std::time::Duration::from_secs(60)).is_some() {
    ///     if let Some(connection) = listener.try_accept()? {
    ///         server.add(connection);
    ///     }
    ///     if let Some(request) = server.try_request() {
    ///         println!("a call of method {}", request.method());
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_any(
        &self,
        sources: &[&dyn Waitable],
        deadline: impl Into<Deadline>,
    ) -> Option<usize> {
        let ours = self.state();
        let (deadline, attempt) = (deadline.into().on(ours), || first_ready(sources));
        let all = || sources.iter().flat_map(|source| source.workers());
        if all().all(|worker| Rc::ptr_eq(worker, ours)) {
            return wait_on(core::slice::from_ref(ours), Scope::Everything, deadline, attempt);
        }
        let mut workers = Vec::from([Rc::clone(ours)]);
        for worker in all() {
            if !workers.iter().any(|known| Rc::ptr_eq(known, worker)) {
                workers.push(Rc::clone(worker));
            }
        }
        wait_on(&workers, Scope::Everything, deadline, attempt)
    }

    /// [`wait_any`](Self::wait_any) as a future, with no deadline. Like every future here, it is woken
    /// when something drives the worker: see [`arm`](Self::arm).
    pub fn any<'a>(&'a self, sources: &'a [&'a dyn Waitable]) -> Any<'a> {
        Any { worker: self, sources, id: WaiterId::new() }
    }
}

fn first_ready(sources: &[&dyn Waitable]) -> Attempt<usize> {
    let mut pause = Attempt::Blocked;
    for (index, source) in sources.iter().enumerate() {
        match source.status() {
            Status::Ready => return Attempt::Done(index),
            Status::Polled => pause = Attempt::Spin,
            Status::Blocked => {}
        }
    }
    pause
}

/// The future of [`Worker::any`]. It gives the index of the first source that is ready.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Any<'a> {
    worker: &'a Worker,
    sources: &'a [&'a dyn Waitable],
    id: WaiterId,
}

impl Future for Any<'_> {
    type Output = usize;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<usize> {
        let worker = self.worker.state();
        let theirs = self.sources.iter().flat_map(|source| source.workers());
        for worker in theirs.filter(|other| !Rc::ptr_eq(other, worker)).chain([worker]) {
            worker.progress_with_kernel(worker.now());
        }
        match first_ready(self.sources) {
            Attempt::Done(index) => return Poll::Ready(index),
            Attempt::Spin => context.waker().wake_by_ref(),
            _ => {
                self.sources.iter().for_each(|source| source.wakers().set(self.id, context.waker()))
            }
        }
        Poll::Pending
    }
}

impl Drop for Any<'_> {
    fn drop(&mut self) {
        self.sources.iter().for_each(|source| source.wakers().remove(self.id));
    }
}

impl fmt::Debug for Any<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Any").field("sources", &self.sources.len()).finish_non_exhaustive()
    }
}

impl Waitable for Worker {}

impl Source for Worker {
    fn status(&self) -> Status {
        Status::of(self.state().has_event(), false)
    }

    fn wakers(&self) -> &Wakers {
        &self.state().lists.events.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(self.state())
    }
}
