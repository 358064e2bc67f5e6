//! The responder's side of handshakes over TCP.

use super::stream::Stream;
use super::{resolve, socket_error};
use crate::connect::message::Transcript;
use crate::connect::{ConnectError, ConnectOptions, Connecting, Endpoint, Peer, Request};
use crate::queue::Wakers;
use crate::worker::{Alarm, Attempt, Lease, Polled, Source, Status, Waitable, WorkerState};
use crate::{Deadline, Instant, Worker};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use bluebell_layouts::handshake::{NONCE_LEN, message};
use core::fmt;
use core::time::Duration;
use socket2::{Socket, Type};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;

/// How long a caller may hold a place in silence while others wait for one.
const SILENCE_WHEN_FULL: Duration = Duration::from_secs(1);

/// The callers that may wait in the kernel for a place. Linux caps it at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

type Admit<'w> = dyn FnMut(&Peer) -> Result<(), String> + 'w;
type OnFailure<'w> = dyn FnMut(SocketAddr, &ConnectError) + 'w;

/// Accepts connections on one TCP address.
///
/// A handshake that fails is that peer's affair: the listener goes on, and only
/// [`on_failure`](Self::on_failure) hears of it. [`Worker::wait_any`] waits for it beside other things.
/// Whenever there is work for [`try_accept`](Self::try_accept), the worker also gives an
/// [`Event::Ready`](crate::Event::Ready) if the options have a [token](ConnectOptions::token).
pub struct Listener<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    socket: TcpListener,
    address: SocketAddr,
    options: ConnectOptions<'w>,
    endpoint_options: E::Options,
    alarm: Alarm,
    /// The oldest first.
    pending: VecDeque<Pending<'w, E>>,
    admit: Box<Admit<'w>>,
    on_failure: Box<OnFailure<'w>>,
    last_failure: Option<ConnectError>,
    _lease: Lease<'w>,
}

struct Pending<'w, E: Endpoint<'w>> {
    stream: Stream,
    since: Instant,
    challenge: Transcript,
    /// `None` until the peer's offer has been accepted.
    connecting: Option<Connecting<'w, E>>,
}

impl<'w, E: Endpoint<'w>> Listener<'w, E> {
    /// Listens on this address and no other, with the default options.
    pub fn bind(worker: &'w Worker, address: impl ToSocketAddrs) -> Result<Self, ConnectError>
    where
        E::Options: Default,
    {
        Self::bind_with(worker, address, &ConnectOptions::new(), &E::Options::default())
    }

    /// Listens on this address and no other. Of a name's addresses it takes the first that binds.
    pub fn bind_with(
        worker: &'w Worker,
        address: impl ToSocketAddrs,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        options.validate()?;
        E::terms(endpoint_options)?;
        let bind = |address| {
            listen(address).map_err(|error| socket_error(format_args!("binding {address}"), &error))
        };
        let (first, others) = resolve(address)?;
        let (socket, address) =
            others.into_iter().fold(bind(first), |bound, next| bound.or_else(|_| bind(next)))?;
        let alarm = Alarm::new(worker.state(), options.token);
        alarm.watch(socket.as_raw_fd())?;
        Ok(Self {
            worker,
            socket,
            address,
            options: options.clone(),
            endpoint_options: endpoint_options.clone(),
            alarm,
            pending: VecDeque::new(),
            admit: Box::new(|_| Ok(())),
            on_failure: Box::new(|_, _| ()),
            last_failure: None,
            _lease: Lease::default(),
        })
    }

    /// Decides who gets in. `admit` sees each authenticated peer before anything is set up for it
    /// or revealed to it, and an `Err` is the reason that the peer is given.
    #[must_use]
    pub fn admit(self, admit: impl FnMut(&Peer) -> Result<(), String> + 'w) -> Self {
        Self { admit: Box::new(admit), ..self }
    }

    /// Reports each handshake that fails or is refused.
    #[must_use]
    pub fn on_failure(self, report: impl FnMut(SocketAddr, &ConnectError) + 'w) -> Self {
        Self { on_failure: Box::new(report), ..self }
    }

    /// The address that it listens on, with the port that the kernel chose if it was given 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Waits for the next connection until `deadline`. The worker is driven meanwhile.
    ///
    /// # Errors
    ///
    /// [`ConnectError::NoPeer`] at the deadline, with the last handshake that failed meanwhile, or
    /// as [`try_accept`](Self::try_accept).
    pub fn accept(&mut self, deadline: impl Into<Deadline>) -> Result<E, ConnectError> {
        let (deadline, worker) = (deadline.into(), self.worker.state());
        let (after, deadline) = (deadline.left(worker), deadline.on(worker));
        self.last_failure = None;
        let attempt = || match self.try_accept().transpose() {
            Some(outcome) => Attempt::Done(outcome),
            None if self.has_work() => Attempt::Spin,
            None => Attempt::BlockedOnPeer,
        };
        worker.wait(deadline, attempt).unwrap_or_else(|| {
            Err(ConnectError::NoPeer {
                after,
                last_failure: self.last_failure.take().map(Box::new),
            })
        })
    }

    fn has_work(&self) -> bool {
        let can_go_on = |connecting: &Connecting<'w, E>| connecting.status() == Status::Ready;
        self.alarm.is_ringing() || self.pending.iter().flat_map(|it| &it.connecting).any(can_go_on)
    }

    /// Takes every handshake as far as it can go without waiting, and gives one that is done.
    ///
    /// While nobody calls, it asks the kernel ever less often, down to once in 10 ms. An error is the
    /// listening socket's own, such as a lack of descriptors, and may pass.
    pub fn try_accept(&mut self) -> Result<Option<E>, ConnectError> {
        self.alarm.look();
        if !self.has_work() {
            return Ok(None);
        }
        let (worker, mut endpoint) = (self.worker.state(), None);
        let now = worker.now();
        // Its sockets will not signal again, so it rings on unless they have all had their turn.
        let snooze = self.alarm.snooze();
        for _ in 0..self.pending.len() {
            if endpoint.is_none() {
                // Each offer costs milliseconds in the kernel, and many can come at once.
                worker.progress(worker.now(), Polled::NOTHING);
            }
            let Some(mut pending) = self.pending.pop_front() else { break };
            match endpoint.is_none().then(|| self.advance(&mut pending, now)) {
                None | Some(Ok(None)) => self.pending.push_back(pending),
                Some(Ok(done)) => endpoint = done,
                Some(Err(error)) => self.report(pending.stream.peer(), error),
            }
        }
        if endpoint.is_some() {
            return Ok(endpoint);
        }
        let next_call = self.answer_calls(now);
        snooze.cancel();
        let retry = next_call.clone().unwrap_or(Some(now + SILENCE_WHEN_FULL));
        let expiry = self.pending.front().map(|oldest| oldest.since + self.options.timeout);
        self.alarm.set(retry.into_iter().chain(expiry).min());
        next_call.map(|_| None)
    }

    /// Challenges callers while there is room, and says when to look again if some may be left.
    fn answer_calls(&mut self, now: Instant) -> Result<Option<Instant>, ConnectError> {
        // Bounded, so that a flood of calls cannot keep the worker from its connections.
        for _ in 0..self.options.max_pending {
            let mut evicted = None;
            if self.pending.len() >= self.options.max_pending {
                let silent = self.pending.iter().position(|pending| pending.connecting.is_none());
                let Some(index) = silent else { return Ok(None) };
                let limit = self.pending[index].since + SILENCE_WHEN_FULL;
                if now < limit {
                    return Ok(Some(limit));
                }
                evicted = Some(index);
            }
            let (socket, peer) = match self.socket.accept() {
                Ok(call) => call,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) if is_the_callers_fault(&error) => continue,
                Err(error) => return Err(socket_error("accept", &error)),
            };
            if let Some(silent) = evicted.and_then(|index| self.pending.remove(index)) {
                let awaited = "the peer's offer, with other callers waiting";
                let error = ConnectError::TimedOut { awaited, after: SILENCE_WHEN_FULL };
                self.report(silent.stream.peer(), error);
            }
            match self.challenge(socket, peer) {
                Ok(pending) => self.pending.push_back(pending),
                Err(error) => self.report(peer, error),
            }
        }
        Ok(Some(now))
    }

    fn challenge(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
    ) -> Result<Pending<'w, E>, ConnectError> {
        socket.set_nonblocking(true).map_err(|error| socket_error("fcntl", &error))?;
        let mut stream = Stream::new(socket, peer);
        self.alarm.watch(stream.descriptor())?;
        let mut challenge = Transcript::default();
        let nonce: [u8; NONCE_LEN] = self.worker.device().random()?;
        stream.send(&challenge.seal(message::CHALLENGE, &[&nonce]))?;
        Ok(Pending { stream, since: self.worker.now(), challenge, connecting: None })
    }

    fn advance(
        &mut self,
        pending: &mut Pending<'w, E>,
        now: Instant,
    ) -> Result<Option<E>, ConnectError> {
        let Pending { stream, since, challenge, connecting } = pending;
        let deadline = *since + self.options.timeout;
        if let Some(connecting) = connecting {
            // Read first: a peer that gives up writes its reason over RDMA, and then hangs up.
            let input = stream.receive();
            return match connecting.advance()? {
                None if input?.is_some() => Err(ConnectError::malformed("a second offer came")),
                outcome => Ok(outcome),
            };
        }
        let request = match stream.receive() {
            Ok(None) if now < deadline => return Ok(None),
            Ok(None) => Err(ConnectError::TimedOut {
                awaited: "the peer's offer",
                after: self.options.timeout,
            }),
            Ok(Some(offer)) => {
                Request::over(stream.carrier(challenge.clone()), &offer, &self.options)
            }
            Err(error) => Err(error),
        };
        let (outcome, reply) = match request {
            Err(error) => (Err(error.clone()), error.reply()),
            Ok(request) => match (self.admit)(request.peer()) {
                Ok(()) => request.accept(self.worker, &self.endpoint_options),
                Err(reason) => {
                    (Err(ConnectError::Refused { reason: reason.clone() }), request.refuse(&reason))
                }
            },
        };
        let sent = stream.send(&reply);
        *connecting = Some(outcome?.by(deadline).owned_by(self.alarm.entry()));
        sent.map(|()| None)
    }

    fn report(&mut self, peer: SocketAddr, error: ConnectError) {
        (self.on_failure)(peer, &error);
        self.last_failure = Some(error);
    }
}

impl<'w, E: Endpoint<'w>> Waitable for Listener<'w, E> {}

impl<'w, E: Endpoint<'w>> Source for Listener<'w, E> {
    fn status(&self) -> Status {
        Status::of(self.has_work(), false)
    }

    fn wakers(&self) -> &Wakers {
        self.alarm.wakers()
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(self.worker.state())
    }
}

impl<'w, E: Endpoint<'w>> fmt::Debug for Listener<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("address", &self.address)
            .field("pending", &self.pending.len())
            .finish_non_exhaustive()
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(socket2::Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Otherwise `[::]` would take every IPv4 address as well.
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let socket = TcpListener::from(socket);
    socket.local_addr().map(|address| (socket, address))
}

/// Linux hands a new socket's network errors to `accept` (accept(2), "Error handling").
fn is_the_callers_fault(error: &io::Error) -> bool {
    use libc::{EBADF, EINVAL, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    !matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | EBADF | EINVAL))
}
