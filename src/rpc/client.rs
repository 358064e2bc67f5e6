//! The calling side.

use alloc::rc::Rc;
use core::cell::RefCell;

use super::call::Hold;
use super::session::Shared;
use super::{Call, Connection, Method, Payload, RpcError, RpcStats, Stream, StreamMethod};
use crate::Deadline;
use crate::connect::{Disconnected, Endpoint, Peer};
use crate::stats::{Reader, Source};

/// Calls the peer of one connection. Clones are handles to the same connection.
///
/// To answer that peer as well, give a clone to [`Server::add`](super::Server::add). Until then its
/// calls fail with [`RpcError::UnknownMethod`].
#[derive(Clone, Debug)]
pub struct Client<'w> {
    pub(super) session: Shared<'w>,
}

impl<'w> Client<'w> {
    /// Calls over `connection`, which lives as long as any handle that comes from it.
    pub fn new(connection: Connection<'w>) -> Self {
        Self { session: Rc::new(RefCell::new(connection.session)) }
    }

    /// Reserves the reply's slot and sends the request. It never waits, and nothing is ever resent.
    ///
    /// An error means that nothing was sent. [`RpcError::Full`] is back-pressure: every slot is taken,
    /// or the ring or the quarantine is full.
    #[inline(always)]
    pub fn call<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: Method<Q, R>,
        request: Q::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<Call<'w, R>, RpcError> {
        let mut session = self.session.borrow_mut();
        let deadline = deadline.into().on(session.worker);
        let index = session.start_call(method.label(), Q::parts(request), deadline)?;
        Ok(Call::new(Hold { session: self.session.clone(), index }))
    }

    /// Calls and waits: for room to send, and then for the outcome.
    ///
    /// # Errors
    ///
    /// [`RpcError::Full`] if there was no room until the deadline, so that nothing was sent.
    /// [`RpcError::TimedOut`] if the request went and no answer came, so that the server may have
    /// run it. Otherwise as [`call`](Self::call), or however the server failed the call.
    pub fn call_and_wait<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: Method<Q, R>,
        request: Q::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<R::Owned, RpcError> {
        let worker = self.session.borrow().worker;
        let deadline = deadline.into().on(worker);
        let started = Deadline::from(deadline).wait(worker, || {
            Some(self.call(method, request, deadline))
                .filter(|call| !matches!(call, Err(RpcError::Full)))
        });
        started.unwrap_or(Err(RpcError::Full))?.wait()
    }

    /// As [`call`](Self::call), for a stream. The end mark has to arrive by the deadline.
    pub fn stream<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: StreamMethod<Q, R>,
        request: Q::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<Stream<'w, R>, RpcError> {
        let mut session = self.session.borrow_mut();
        let deadline = deadline.into().on(session.worker);
        let index = session.start_call_slowly(method.label(), Q::parts(request), deadline)?;
        Ok(Stream::new(Hold { session: self.session.clone(), index }))
    }

    /// Handles what has arrived and what is due, and says whether the connection lives.
    ///
    /// Polling a call does the same. Use this while there is none to poll.
    pub fn poll(&self) -> Result<(), RpcError> {
        let mut session = self.session.borrow_mut();
        session.poll();
        session.status()
    }

    /// Polls, and gives the [token](Call::set_token) of a call that has something to take. Its cost
    /// does not depend on how many are in flight.
    #[inline]
    pub fn next_finished(&self) -> Option<u64> {
        self.session.borrow_mut().next_finished()
    }

    /// As [`next_finished`](Self::next_finished), but waits, asleep if it can. It gives `None` at
    /// `deadline`, or once the connection has ended and every token has been given.
    pub fn wait_finished(&self, deadline: impl Into<Deadline>) -> Option<u64> {
        let mut session = self.session.borrow_mut();
        let deadline = deadline.into().on(session.worker);
        loop {
            let token = session.next_finished();
            if token.is_some() || session.failure.is_some() || session.worker.now() >= deadline {
                return token;
            }
            session.pause(deadline);
        }
    }

    /// Whether the program may [`wait`](crate::Worker::wait) on the worker, until its calls' first
    /// deadline, and miss nothing: no request, reply, cancel or receipt, and no room after `Full`.
    ///
    /// Any use of the connection can take in what another was waiting for, so this is false once
    /// after anything has happened. Ask last of all, and after `false` try everything again.
    pub fn can_sleep(&self) -> bool {
        self.session.borrow_mut().has_settled()
    }

    /// One step of a graceful close, which is complete when this gives `true`.
    ///
    /// No call starts from now on. Once ours have ended, the peer's that have arrived by then are the
    /// last to be served, and the connection closes when those have been answered. Later ones end
    /// with [`Disconnected::Closed`], unseen.
    pub fn poll_close(&self) -> Result<bool, RpcError> {
        self.session.borrow_mut().poll_close()
    }

    /// Closes gracefully, or aborts with [`RpcError::TimedOut`] at the deadline.
    ///
    /// Nothing can be served while this waits, so the peer's calls that a server has not handed over
    /// end with [`Disconnected::Closed`]. Answer or drop those that it has, first.
    pub fn close(&self, deadline: impl Into<Deadline>) -> Result<(), RpcError> {
        let worker = self.session.borrow().worker;
        self.session.borrow_mut().stop_serving();
        let step = || self.poll_close().map(|closed| closed.then_some(())).transpose();
        deadline.into().wait(worker, step).unwrap_or_else(|| {
            self.abort();
            Err(RpcError::TimedOut)
        })
    }

    /// Ends the connection now, and with it every call in either direction.
    pub fn abort(&self) {
        self.session.borrow_mut().fail(Disconnected::Aborted.into());
    }

    /// The connection's random number, which is the same at both ends.
    pub fn epoch(&self) -> u64 {
        self.session.borrow().epoch
    }

    /// The other end, by which a server can tell who is calling. This does not allocate.
    pub fn peer(&self) -> Peer {
        self.session.borrow().records.peer().clone()
    }

    /// The counts so far. A connection that was added to a server shares the server's.
    pub fn stats(&self) -> RpcStats {
        self.session.borrow().counters.read()
    }

    /// Reads [`stats`](Self::stats) from another thread.
    pub fn stats_reader(&self) -> Reader<RpcStats> {
        Reader::new(self.session.borrow().counters.clone())
    }
}

impl<'w> From<Connection<'w>> for Client<'w> {
    fn from(connection: Connection<'w>) -> Self {
        Self::new(connection)
    }
}
