//! Accepting programs that connect through librdmacm.

use super::session::{Stage, State};
use super::{Connecting, MAX_ACCEPT_DATA, MAX_REJECT_DATA};
use crate::connect::ConnectError;
use crate::provider::rdma_core::cm::{Event, Id};
use crate::queue::Wakers;
use crate::worker::{Alarm, Attempt, Lease, Source, Status, Waitable, WorkerState};
use crate::{Deadline, Error, QueuePair, Worker};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::{fmt, slice};
use std::net::SocketAddr;

/// Takes requests on one address of librdmacm's. Its ports are apart from TCP's.
pub struct Listener<'w> {
    id: Id,
    address: SocketAddr,
    alarm: Alarm,
    worker: &'w Worker,
    _lease: Lease<'w>,
}

impl<'w> Listener<'w> {
    /// Listens on this address, which may be a wildcard.
    pub fn bind(worker: &'w Worker, address: SocketAddr) -> Result<Self, ConnectError> {
        super::check_provider(worker.device())?;
        let ((id, address), alarm) = (super::listen(address)?, Alarm::new(worker.state(), None));
        alarm.watch(id.descriptor())?;
        Ok(Self { id, address, alarm, worker, _lease: Lease::default() })
    }

    /// The address that it listens on, with the port that the kernel chose if it was given 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Has [`Worker::poll`] give an [`Event::Ready`](crate::Event::Ready) with `token` when a request comes.
    pub fn set_token(&mut self, token: u64) {
        self.alarm.set_token(token);
    }

    /// The next request, if one has come. While none does, it asks the kernel ever less often, down to once
    /// in 10 ms.
    pub fn try_request(&mut self) -> Result<Option<Request>, ConnectError> {
        self.alarm.look();
        if !self.alarm.is_ringing() {
            return Ok(None);
        }
        // The descriptor will not signal again for what waits already.
        let snooze = self.alarm.snooze();
        while let Some(event) = self.id.next_event()? {
            match event {
                Event::Request(id, private_data) => return Ok(Some(Request { id, private_data })),
                event => super::check(event, self.address)?,
            }
        }
        snooze.cancel();
        Ok(None)
    }

    /// Waits for the next request until `deadline`, and then fails with [`ConnectError::NoPeer`].
    pub fn request(&mut self, deadline: impl Into<Deadline>) -> Result<Request, ConnectError> {
        let (deadline, worker) = (deadline.into(), self.worker.state());
        let no_peer = ConnectError::NoPeer { after: deadline.left(worker), last_failure: None };
        let attempt =
            || self.try_request().transpose().map_or(Attempt::BlockedOnPeer, Attempt::Done);
        worker.wait(deadline.on(worker), attempt).unwrap_or(Err(no_peer))
    }
}

impl Waitable for Listener<'_> {}

impl Source for Listener<'_> {
    fn status(&self) -> Status {
        Status::of(self.alarm.is_ringing(), false)
    }

    fn wakers(&self) -> &Wakers {
        self.alarm.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl fmt::Debug for Listener<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A caller that has not been answered. Nothing authenticates it. It can go to any thread, and dropping it
/// rejects it.
pub struct Request {
    id: Id,
    private_data: Vec<u8>,
}

impl Request {
    /// What the caller sent, padded with zeros to [`MAX_REQUEST_DATA`](super::MAX_REQUEST_DATA).
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// The caller's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.id.peer_addr().unwrap_or(([0; 4], 0).into())
    }

    /// The address that it called, which says on which [device](super::device_for) to accept it.
    pub fn local_addr(&self) -> SocketAddr {
        self.id.local_addr().unwrap_or(([0; 4], 0).into())
    }

    /// Accepts it on `queue`, which has not been connected. The caller may send at once, so post receives
    /// first. It has until `deadline` to confirm.
    pub fn accept<'w>(
        self,
        queue: QueuePair<'w>,
        private_data: &[u8],
        deadline: impl Into<Deadline>,
    ) -> Result<Connecting<'w>, ConnectError> {
        Error::check_range("the private data's length", private_data.len(), 0..=MAX_ACCEPT_DATA)?;
        let peer = self.peer_addr();
        let state =
            State { id: self.id, stage: Stage::Connecting, private_data: self.private_data };
        Ok(Connecting::new(queue, peer, state, deadline.into())?.accept(private_data)?)
    }

    /// Turns it away, with the first [`MAX_REJECT_DATA`] bytes of `private_data`.
    pub fn reject(mut self, private_data: &[u8]) {
        // A caller that has gone needs no answer.
        let _ = self.id.reject(&private_data[..private_data.len().min(MAX_REJECT_DATA)]);
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("peer", &self.peer_addr()).finish_non_exhaustive()
    }
}
