//! The calling side.

use alloc::rc::Rc;
use core::mem;

use super::call::Hold;
use super::callee::Service;
use super::payload::{Outbound, Parts, aside};
use super::session::Session;
use super::shared::{Handle, Shared};
use super::versions::Part;
use super::{
    AnyMethod, BytePayload, Call, Connection, Method, Payload, RpcError, RpcStats, Stream,
    StreamMethod,
};
use crate::connect::{Disconnected, Peer};
use crate::queue::Wakers;
use crate::stats::{Reader, Source as _};
use crate::work::unlikely;
use crate::worker::{Bundled, Portable, Resident, Source, Status, Waitable, WorkerState};
use crate::{Buffer, Deadline, DeviceBuffer, Domain, Instant, Rejected};

/// Calls the peer of one connection. Clones are handles to the same connection.
///
/// To answer that peer as well, give a clone to [`Server::add`](super::Server::add). Until then its
/// calls fail with [`RpcError::UnknownMethod`].
#[derive(Clone, Debug)]
pub struct Client<'w> {
    pub(super) session: Handle<'w>,
}

impl<'w> Client<'w> {
    /// Calls over `connection`, which lives as long as any handle that comes from it.
    pub fn new(connection: Connection<'w>) -> Self {
        Self { session: Handle::new(connection.session) }
    }

    /// Reserves the reply's slot and sends the request. It never waits, and nothing is ever resent.
    /// A request that finds the ring full waits in its slot, and the worker sends it.
    ///
    /// An error means that nothing was sent. [`RpcError::Full`] is back-pressure: every slot is taken,
    /// the quarantine is full, or too many requests wait for the ring.
    #[inline(always)]
    pub fn call<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: Method<Q, R>,
        request: Q::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<Call<'w, R>, RpcError> {
        self.call_labelled(method.label(), Q::parts(request), deadline.into())
    }

    #[inline(always)]
    pub(super) fn call_labelled<R: Payload + ?Sized>(
        &self,
        label: u64,
        [first, body]: Parts<'_>,
        deadline: Deadline,
    ) -> Result<Call<'w, R>, RpcError> {
        let (session, deadline) = (self.session.clone(), deadline.on(self.session.worker()));
        let mut borrowed = session.borrow_after_tick();
        let Session { wire, caller, .. } = &mut *borrowed;
        if first.is_empty()
            && !wire.needs_upkeep
            && let Some((index, is_watched)) = caller.try_start(wire, label, body, deadline)
        {
            if !is_watched || session.is_dormant() {
                unlikely();
                session.expect_reply(&mut borrowed, index, deadline);
            }
            drop(borrowed);
            return Ok(Call::new(Hold { session, index }));
        }
        drop(borrowed);
        self.start((label, [first, aside(body, &mut [0; _])]), deadline).map(Call::new)
    }

    /// The general path of a call or a stream.
    #[cold]
    fn start(
        &self,
        (label, parts): (u64, Parts<'_>),
        deadline: Instant,
    ) -> Result<Hold<'w>, RpcError> {
        self.start_with(label, &mut Outbound::copied(parts), deadline)
    }

    fn start_with(
        &self,
        label: u64,
        request: &mut Outbound<'_>,
        deadline: Instant,
    ) -> Result<Hold<'w>, RpcError> {
        // First, so that no call is timed out before its caller has seen it start.
        self.session.tick();
        let mut has_polled = false;
        let index = self.session.send_or_poll(|session| {
            session.start_call((label, request), deadline, mem::replace(&mut has_polled, true))
        })?;
        Ok(Hold { session: self.session.clone(), index })
    }

    /// As [`call`](Self::call), but the server READs the request's bytes straight from their buffer. That
    /// goes back to its pool once the server can read it no more, which is before the call gives its
    /// reply.
    ///
    /// The bytes are copied if they are within the eager limit, if the buffer is not in the connection's
    /// [`domain`](Self::domain), or if the device has no memory windows. On Soft-RoCE, which does not keep
    /// a peer within a window, they are also copied unless the buffer is a whole registration.
    ///
    /// # Errors
    ///
    /// As for `call`, with the buffer handed back.
    pub fn call_from<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: Method<Q, R>,
        request: Q::Registered<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<Call<'w, R>, Rejected<Buffer, RpcError>> {
        let (deadline, (head, buffer)) =
            (deadline.into().on(self.session.worker()), Q::split(request));
        let mut request = Outbound::lent(buffer, head);
        hand_back(self.start_with(method.label(), &mut request, deadline), request.take_buffer())
    }

    /// As [`call_from`](Self::call_from), for device memory. The head of a plain `[u8]` is `&()`.
    ///
    /// Device memory has no windows, so the server READs it under its own key, which opens all of it. Unless
    /// it has [`REMOTE_READ`](crate::Access::REMOTE_READ), and in the other cases in which a buffer is
    /// copied, the card first copies the bytes to the host's memory.
    pub fn call_from_device<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &self,
        method: Method<Q, R>,
        (head, buffer): (&Q::Head, DeviceBuffer),
        deadline: impl Into<Deadline>,
    ) -> Result<Call<'w, R>, Rejected<DeviceBuffer, RpcError>> {
        let (deadline, head) = (deadline.into().on(self.session.worker()), Q::head_bytes(head));
        let copy = self.session.borrow().wire.copy_unless_readable(&buffer, head.len());
        let mut kept = Some(buffer);
        let started = copy.and_then(|copy| {
            let mut request = Outbound::of_device(&mut kept, copy.as_deref(), head);
            let started = self.start_with(method.label(), &mut request, deadline);
            kept = kept.take().or(request.take_device_buffer());
            started
        });
        hand_back(started, kept)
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
        let deadline = deadline.into().on(self.session.worker());
        let started = self.session.wait(deadline, || {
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
        let deadline = deadline.into().on(self.session.worker());
        self.start((method.label(), Q::parts(request)), deadline).map(Stream::new)
    }

    /// Handles what has arrived and what is due, and says whether the connection lives.
    ///
    /// Polling a call does the same. Use this while there is none to poll.
    pub fn poll(&self) -> Result<(), RpcError> {
        self.session.poll();
        self.session.borrow().wire.status()
    }

    /// Polls, and gives the [token](Call::set_token) of a call that has something to take. Its cost
    /// does not depend on how many are in flight.
    #[inline]
    pub fn next_finished(&self) -> Option<u64> {
        let token = self.session.borrow_after_tick().caller.next_finished();
        token.or_else(|| {
            self.session.poll_until(|session| session.caller.any_finished());
            self.session.borrow().caller.next_finished()
        })
    }

    /// As [`next_finished`](Self::next_finished), but waits, asleep if it can. It gives `None` at
    /// `deadline`, or once the connection has ended and every token has been given.
    pub fn wait_finished(&self, deadline: impl Into<Deadline>) -> Option<u64> {
        let deadline = deadline.into().on(self.session.worker());
        self.session.wait(deadline, || {
            let token = self.next_finished();
            (token.is_some() || self.session.borrow().wire.failure.is_some()).then_some(token)
        })?
    }

    /// Whether the program may [`wait`](crate::Worker::wait) on the worker and miss nothing: no request,
    /// reply, timeout, cancel or receipt, and no room after `Full`.
    /// [`Worker::wait_any`](crate::Worker::wait_any) has no need of this.
    ///
    /// Any use of the connection can take in what another was waiting for, so this is false once
    /// after anything has happened. Ask last of all, and after `false` try everything again.
    pub fn can_sleep(&self) -> bool {
        self.session.worker().find_messages();
        let has_news = self.session.take_news();
        let session = self.session.borrow();
        let is_idle =
            || !session.wire.channel.is_polled() && !Shared::has_work_for_server(&session);
        !has_news && (session.wire.failure.is_some() || is_idle())
    }

    /// One step of a graceful close, which is complete when this gives `true`.
    ///
    /// No call starts from now on. Once ours have ended, the peer's that have arrived by then are the
    /// last to be served, and the connection closes when those have been answered. Later ones end
    /// with [`Disconnected::Closed`], unseen. The worker carries the close on between calls of this.
    pub fn poll_close(&self) -> Result<bool, RpcError> {
        self.session.borrow().begin_close();
        self.session.poll();
        self.session.borrow().close_outcome()
    }

    /// Closes gracefully, or aborts with [`RpcError::TimedOut`] at the deadline.
    ///
    /// Nothing can be served while this waits, so the peer's calls that a server has not handed over
    /// end with [`Disconnected::Closed`]. Answer or drop those that it has, first.
    pub fn close(&self, deadline: impl Into<Deadline>) -> Result<(), RpcError> {
        let deadline = deadline.into().on(self.session.worker());
        self.session.with(|session| session.callee.stop_serving(&mut session.wire));
        let step = || self.poll_close().map(|closed| closed.then_some(())).transpose();
        self.session.wait(deadline, step).unwrap_or_else(|| {
            self.abort();
            Err(RpcError::TimedOut)
        })
    }

    /// Ends the connection now, and with it every call in either direction.
    pub fn abort(&self) {
        self.session.with(|session| session.fail(Disconnected::Aborted.into()));
    }

    /// The connection's random number, which is the same at both ends.
    pub fn epoch(&self) -> u64 {
        self.session.borrow().wire.epoch
    }

    /// The other end, by which a server can tell who is calling. This does not allocate.
    pub fn peer(&self) -> Peer {
        self.session.borrow().wire.channel.link.peer().clone()
    }

    /// The version that the layout of `method`'s request travels in: the newest that both ends have. `None`
    /// unless this end has [declared](super::RpcOptions::method) the method.
    pub fn request_version(&self, method: impl Into<AnyMethod>) -> Option<u16> {
        let id = method.into().id();
        self.session.borrow().wire.versions.version(id, Part::Request)
    }

    /// The same for its reply.
    pub fn reply_version(&self, method: impl Into<AnyMethod>) -> Option<u16> {
        let id = method.into().id();
        self.session.borrow().wire.versions.version(id, Part::Reply)
    }

    /// The domain that a buffer has to be in for its bytes not to be copied.
    pub fn domain(&self) -> Domain {
        self.session.borrow().wire.channel.link.domain().clone()
    }

    /// As [`Endpoint::pinned_bytes`](crate::connect::Endpoint::pinned_bytes), with what it has registered
    /// for copies of large payloads.
    pub fn pinned_bytes(&self) -> usize {
        let wire = &self.session.borrow().wire;
        wire.channel.link.pinned_bytes()
            + wire.channel.pinned_regions()
            + wire.staging.account.pinned()
    }

    /// The counts so far. A connection that was added to a server shares the server's.
    pub fn stats(&self) -> RpcStats {
        self.session.borrow().wire.counters.read()
    }

    /// Reads [`stats`](Self::stats) from another thread.
    pub fn stats_reader(&self) -> Reader<RpcStats> {
        Reader::new(self.session.borrow().wire.counters.clone())
    }
}

impl<'w> From<Connection<'w>> for Client<'w> {
    fn from(connection: Connection<'w>) -> Self {
        Self::new(connection)
    }
}

impl Bundled for Client<'static> {
    type On<'w> = Client<'w>;
}

impl Portable for Client<'static> {}

impl Resident for Client<'static> {
    fn home(client: &Client<'_>) -> Rc<WorkerState> {
        Rc::clone(client.session.worker())
    }
}

impl Waitable for Client<'_> {}

impl Source for Client<'_> {
    fn status(&self) -> Status {
        self.session.status(|session| {
            // Until it is first polled, nobody else takes in its end.
            let is_unread = session.callee.service() == Service::Undecided
                && !session.is_busy()
                && session.wire.channel.has_input();
            session.caller.any_finished()
                || session.wire.failure.is_some()
                || session.wire.channel.has_ended()
                || is_unread
                || self.session.take_news_of_room()
        })
    }

    fn wakers(&self) -> &Wakers {
        self.session.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        self.session.workers()
    }
}

fn hand_back<'w, B, R: Payload + ?Sized>(
    started: Result<Hold<'w>, RpcError>,
    buffer: Option<B>,
) -> Result<Call<'w, R>, Rejected<B, RpcError>> {
    match (started, buffer) {
        (Ok(hold), _) => Ok(Call::new(hold)),
        (Err(error), Some(payload)) => Err(Rejected { error, payload }),
        (Err(_), None) => unreachable!("a call that has taken its buffer starts"),
    }
}
