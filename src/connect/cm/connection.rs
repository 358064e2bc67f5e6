//! A queue pair while librdmacm connects it, and afterwards.

use super::MAX_REQUEST_DATA;
use super::session::{Session, Stage, State};
use crate::connect::ConnectError;
use crate::provider::rdma_core::cm::Id;
use crate::queue::Wakers;
use crate::worker::{Attempt, Scope, Source, Status, Waitable, WorkerState, wait_on};
use crate::{Deadline, Error, Instant, QueuePair, Worker};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};
use core::{fmt, mem, slice};
use std::net::SocketAddr;

/// A queue pair on its way to being connected. The worker carries that on, and names the queue pair by
/// its [token](QueuePair::set_token) when it is over. Dropping it gives up.
#[must_use = "the connection is not made until this has been polled to its end"]
pub struct Connecting<'w> {
    /// `None` once it has given its outcome.
    connection: Option<Connection<'w>>,
    worker: &'w Worker,
    /// For futures that wait once it has.
    no_wakers: Wakers,
}

impl<'w> Connecting<'w> {
    /// Starts to connect `queue`, which has not been connected, to the listener at `address`.
    ///
    /// The address chooses the port and the GID. The queue's own [`RouteOptions`](crate::route::RouteOptions)
    /// give the timers and retries, in place of the connection manager's slow ones.
    pub fn start(
        queue: QueuePair<'w>,
        address: SocketAddr,
        private_data: &[u8],
        deadline: impl Into<Deadline>,
    ) -> Result<Self, ConnectError> {
        Error::check_range("the private data's length", private_data.len(), 0..=MAX_REQUEST_DATA)?;
        super::check_provider(queue.worker().device())?;
        let (deadline, mut id) = (deadline.into(), Id::reliable()?);
        id.resolve_address(address, deadline.left(queue.worker().state()))?;
        let state =
            State { id, stage: Stage::Resolving(private_data.into()), private_data: Vec::new() };
        Ok(Self::new(queue, address, state, deadline)?)
    }

    pub(super) fn new(
        mut queue: QueuePair<'w>,
        peer: SocketAddr,
        state: State,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        queue.hears_from_kernel = true;
        let worker = queue.worker();
        let session = Session::new(&queue, peer, state, deadline.on(worker.state()))?;
        let connection = Connection { queue, session, private_data: Vec::new() };
        Ok(Self { connection: Some(connection), worker, no_wakers: Wakers::default() })
    }

    pub(super) fn accept(self, private_data: &[u8]) -> Result<Self, Error> {
        self.connection
            .iter()
            .try_for_each(|connection| connection.session.accept(private_data))?;
        Ok(self)
    }

    /// Gives the connection once it is up. This never waits, but asks the kernel for its news.
    ///
    /// # Errors
    ///
    /// [`Error::NoRoute`], [`Error::OtherDevice`], [`ConnectError::NoListener`],
    /// [`ConnectError::Rejected`] with the peer's private data, or [`ConnectError::TimedOut`].
    pub fn poll(&mut self) -> Result<Option<Connection<'w>>, ConnectError> {
        self.connection.iter().for_each(|connection| connection.session.task.mark_due());
        self.worker.state().progress_with_kernel(self.worker.now());
        self.outcome()
    }

    fn outcome(&mut self) -> Result<Option<Connection<'w>>, ConnectError> {
        if self.status() != Status::Ready {
            return Ok(None);
        }
        let mut connection = self.connection.take().ok_or(ConnectError::Ended)?;
        let mut state = connection.session.state.borrow_mut();
        if let Stage::Failed(error) = &state.stage {
            return Err(error.clone());
        }
        connection.private_data = mem::take(&mut state.private_data);
        drop(state);
        Ok(Some(connection))
    }

    /// Waits for the connection, until the deadline that it was started with. The worker is driven meanwhile.
    pub fn wait(mut self) -> Result<Connection<'w>, ConnectError> {
        let workers = slice::from_ref(self.worker.state());
        let attempt = || self.outcome().transpose().map_or(Attempt::BlockedOnPeer, Attempt::Done);
        wait_on(workers, Scope::Everything, Instant::MAX, attempt)
            .unwrap_or(Err(ConnectError::Ended))
    }
}

impl Waitable for Connecting<'_> {}

impl Source for Connecting<'_> {
    fn status(&self) -> Status {
        let is_under_way = |it: &Connection<'_>| {
            matches!(it.session.state.borrow().stage, Stage::Resolving(_) | Stage::Connecting)
        };
        Status::of(!self.connection.as_ref().is_some_and(is_under_way), false)
    }

    fn wakers(&self) -> &Wakers {
        self.connection.as_ref().map_or(&self.no_wakers, Source::wakers)
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl fmt::Debug for Connecting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connecting").field(&self.connection).finish()
    }
}

/// A [`QueuePair`] that librdmacm has connected. Dropping it disconnects.
///
/// When the peer disconnects or its process dies, the queue pair is aborted, so its work is flushed. The
/// worker hears of that whenever it asks the kernel: in [`Worker::poll`], in a wait, and in
/// [`is_connected`](Self::is_connected). A host that dies tells nobody.
pub struct Connection<'w> {
    /// Before `session`, so that the peer is shut out before it is told.
    queue: QueuePair<'w>,
    session: Rc<Session>,
    private_data: Vec<u8>,
}

impl Connection<'_> {
    /// What the peer sent with its request or its acceptance, padded with zeros to all that that holds.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.session.peer
    }

    /// Drives the worker, and says whether neither end has disconnected.
    pub fn is_connected(&self) -> bool {
        self.worker().state().progress_with_kernel(self.worker().now());
        self.session.state.borrow().stage == Stage::Established
    }

    /// Aborts the queue pair and tells the peer. Wait first for the completion of whatever has to arrive.
    pub fn disconnect(&mut self) {
        let State { id, stage, .. } = &mut *self.session.state.borrow_mut();
        if *stage == Stage::Established {
            self.session.disconnect(id, stage);
        }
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

impl Waitable for Connection<'_> {}

impl Source for Connection<'_> {
    fn status(&self) -> Status {
        Status::of(self.queues().has_news(), false)
    }

    fn wakers(&self) -> &Wakers {
        &self.queues().readiness.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker().state())
    }
}

impl fmt::Debug for Connection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("peer", &self.peer_addr())
            .field("queue", &self.queue)
            .finish()
    }
}
