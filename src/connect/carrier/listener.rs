//! The responder's side of handshakes over a carrier.

use super::callers::{Caller, Callers};
use super::handshakes::{HANDSHAKES, Handshakes, keep_going};
use super::report::{ListenerStats, Report};
use super::stream::{Acceptor, Stream};
use super::{Admitted, resolve, socket_error};
use crate::connect::message::Transcript;
use crate::connect::{Carrier, ConnectError, ConnectOptions, Endpoint, Peer, Request};
use crate::os::descriptor;
use crate::queue::Wakers;
use crate::stats::{Reader, Source as _};
use crate::worker::{Alarm, Attempt, Lease, Snooze, Source, Status, Waitable, WorkerState};
use crate::{Deadline, Instant, Worker};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use bluebell_layouts::handshake::{NONCE_LEN, message};
use core::fmt;
use core::time::Duration;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// How long a caller may hold a place in silence while others wait for one.
const SILENCE_WHEN_FULL: Duration = Duration::from_secs(1);

/// The most places for callers, unless the options say. A full backlog of idle ones then clears in
/// 4 s, well within a dialer's default timeout.
const PLACES: u64 = 1024;

/// How soon a listener that lacked descriptors or memory tries again.
const SHORTAGE_RETRY: Duration = Duration::from_millis(250);

type Admit<'w> = dyn FnMut(&Peer) -> Result<(), String> + 'w;

/// Accepts connections on one address, of TCP or of another [`Carrier`].
///
/// A handshake that fails is that peer's affair: the listener goes on, and only
/// [`on_failure`](Self::on_failure) hears of it. [`Worker::wait_any`] waits for it beside other things.
/// Whenever there is work for [`try_accept`](Self::try_accept), the worker also gives an
/// [`Event::Ready`](crate::Event::Ready) if the options have a [token](ConnectOptions::token).
pub struct Listener<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    acceptor: Acceptor,
    address: SocketAddr,
    options: ConnectOptions<'w>,
    alarm: Alarm,
    callers: Callers,
    handshakes: Handshakes<'w, E>,
    /// The most `callers` and `handshakes` together.
    places: usize,
    admit: Box<Admit<'w>>,
    report: Report<'w>,
    _lease: Lease<'w>,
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
        let handshakes = Handshakes::new(worker, endpoint_options, options.max_pending)?;
        options.check_carrier(worker)?;
        let bind = |address| Acceptor::bind(options.carrier, address);
        let (first, others) = resolve(address)?;
        let (acceptor, address) =
            others.into_iter().fold(bind(first), |bound, next| bound.or_else(|_| bind(next)))?;
        let alarm = Alarm::new(worker.state(), options.token);
        alarm.watch(acceptor.descriptor())?;
        let affordable = match options.carrier {
            Carrier::Tcp => (descriptor::limit() / 4).min(PLACES) as usize,
            Carrier::RdmaCm => HANDSHAKES,
        };
        Ok(Self {
            worker,
            acceptor,
            address,
            options: options.clone(),
            alarm,
            callers: Callers::default(),
            handshakes,
            places: options.max_pending.unwrap_or(affordable.max(HANDSHAKES)),
            admit: Box::new(|_| Ok(())),
            report: Report::new(),
            _lease: Lease::default(),
        })
    }

    /// Decides who gets in. `admit` sees each authenticated peer before anything is set up for it
    /// or revealed to it, and an `Err` is the reason that the peer is given.
    #[must_use]
    pub fn admit(self, admit: impl FnMut(&Peer) -> Result<(), String> + 'w) -> Self {
        Self { admit: Box::new(admit), ..self }
    }

    /// Reports each handshake that fails or is refused. A lack of descriptors or memory that keeps
    /// callers waiting is reported too, with the listener's own address.
    #[must_use]
    pub fn on_failure(mut self, report: impl FnMut(SocketAddr, &ConnectError) + 'w) -> Self {
        self.report.on_failure = Box::new(report);
        self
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
        self.wait(deadline.into(), Self::try_accept)
    }

    /// As [`accept`](Self::accept), for [`try_hand_over`](Self::try_hand_over).
    pub fn hand_over(&mut self, deadline: impl Into<Deadline>) -> Result<Admitted, ConnectError> {
        self.wait(deadline.into(), Self::try_hand_over)
    }

    fn wait<T>(
        &mut self,
        deadline: Deadline,
        step: fn(&mut Self) -> Result<Option<T>, ConnectError>,
    ) -> Result<T, ConnectError> {
        let worker = self.worker.state();
        let (after, deadline) = (deadline.left(worker), deadline.on(worker));
        self.report.last_failure = None;
        let attempt = || match step(self).transpose() {
            Some(outcome) => Attempt::Done(outcome),
            None if self.has_work() => Attempt::Spin,
            None => Attempt::BlockedOnPeer,
        };
        worker.wait(deadline, attempt).unwrap_or_else(|| Err(self.report.no_peer(after)))
    }

    pub(crate) fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn has_work(&self) -> bool {
        self.alarm.is_ringing() || self.handshakes.can_go_on()
    }

    /// Takes every handshake as far as it can go without waiting, and gives one that is done.
    ///
    /// While nobody calls, it asks the kernel ever less often, down to once in 10 ms. An error means
    /// that the listening socket itself is broken. A lack of descriptors is none: callers wait until
    /// it has passed.
    pub fn try_accept(&mut self) -> Result<Option<E>, ConnectError> {
        self.alarm.look();
        if !self.has_work() {
            return Ok(None);
        }
        let now = self.worker.now();
        // Its sockets will not signal again, so it rings on unless they have all had their turn.
        let snooze = self.alarm.snooze();
        if let Some(endpoint) = self.handshakes.advance(&mut self.report) {
            return Ok(Some(endpoint));
        }
        self.callers.look_for_input();
        while let Some((request, stream, since)) = self.next_admitted(now) {
            let deadline = (&self.alarm, since + self.options.timeout);
            self.handshakes.begin((request, stream), deadline, &mut self.report);
        }
        self.end_turn(now, snooze).map(|()| None)
    }

    /// Gives the next caller that has been authenticated and admitted, for a [`Lobby`](super::Lobby) or
    /// another thread's worker to accept. It is otherwise as [`try_accept`](Self::try_accept).
    ///
    /// On RoCE it has the kernel find the caller's MAC address first, so that the second which that can take
    /// is spent on this thread.
    pub fn try_hand_over(&mut self) -> Result<Option<Admitted>, ConnectError> {
        self.alarm.look();
        if !self.alarm.is_ringing() {
            return Ok(None);
        }
        let (now, snooze) = (self.worker.now(), self.alarm.snooze());
        self.handshakes.finish_hanging_up();
        self.callers.look_for_input();
        let Some((request, stream, _)) = self.next_admitted(now) else {
            return self.end_turn(now, snooze).map(|()| None);
        };
        let hello = request.into_hello();
        hello.resolve_next_hop(self.worker, &self.options);
        self.report.counters.handed_over.add(1);
        Ok(Some(Admitted::new(hello, stream)))
    }

    /// What it has done so far.
    pub fn stats(&self) -> ListenerStats {
        self.report.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<ListenerStats> {
        Reader::new(self.report.counters.clone())
    }

    /// Answers new calls, and sets the alarm for whatever comes next.
    fn end_turn(&mut self, now: Instant, snooze: Snooze) -> Result<(), ConnectError> {
        let next_call = self.answer_calls(now);
        snooze.cancel();
        let retry = next_call.clone().unwrap_or(Some(now + SILENCE_WHEN_FULL));
        let expiry = self.callers.oldest(|_| true).map(|oldest| oldest + self.options.timeout);
        self.alarm.set(retry.into_iter().chain(expiry).min());
        next_call.map(drop)
    }

    /// Reads offers while there is room to set them up, until one is admitted. It gives up on callers that
    /// are out of time.
    fn next_admitted(&mut self, now: Instant) -> Option<(Request<'w>, Stream, Instant)> {
        let timeout = self.options.timeout;
        for _ in 0..self.callers.len() {
            keep_going(self.worker);
            let has_room = self.handshakes.has_room();
            let is_due = |it: &Caller| (has_room && it.has_input) || now >= it.since + timeout;
            let mut caller = self.callers.take(is_due)?;
            let request = match if has_room { caller.stream.receive() } else { Ok(None) } {
                Ok(None) if now < caller.since + timeout => {
                    self.callers.insert(Caller { has_input: false, ..caller });
                    continue;
                }
                Ok(None) => {
                    let awaited = if has_room { "the peer's offer" } else { "other handshakes" };
                    Err(ConnectError::TimedOut { awaited, after: timeout })
                }
                Ok(Some(offer)) => Request::over(
                    caller.stream.side_channel(caller.challenge),
                    &offer,
                    &self.options,
                ),
                Err(error) => Err(error),
            };
            let (reply, error) = match request.map(|it| ((self.admit)(it.peer()), it)) {
                Ok((Ok(()), request)) => return Some((request, caller.stream, caller.since)),
                Ok((Err(reason), request)) => {
                    (request.refuse(&reason), ConnectError::Refused { reason })
                }
                Err(error) => (error.reply(), error),
            };
            // The caller's own fault is the better report.
            let _ = caller.stream.send(&reply);
            self.report.failure(caller.stream.peer(), error);
            self.handshakes.hang_up(caller.stream, &self.alarm);
        }
        None
    }

    /// Challenges callers while there is room, and says when to look again if some may be left.
    fn answer_calls(&mut self, now: Instant) -> Result<Option<Instant>, ConnectError> {
        let is_silent = |caller: &Caller| !caller.has_input;
        // Bounded, so that a flood of calls cannot keep the worker from its connections.
        for _ in 0..self.handshakes.most {
            let is_full = self.callers.len() + self.handshakes.places() >= self.places;
            if is_full {
                let vacancy = self.callers.oldest(is_silent).map(|it| it + SILENCE_WHEN_FULL);
                if vacancy.is_none_or(|vacancy| now < vacancy) {
                    return Ok(vacancy);
                }
            }
            let stream = match self.acceptor.accept() {
                Ok(call) => call,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => match error.raw_os_error() {
                    Some(libc::EBADF | libc::EINVAL | libc::ENODEV) => {
                        return Err(socket_error("accept", &error));
                    }
                    Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
                        if self.evict(now) {
                            continue;
                        }
                        self.report.shortage(self.address, socket_error("accept", &error));
                        return Ok(Some(now + SHORTAGE_RETRY));
                    }
                    // Linux hands on a new socket's network errors (accept(2), "Error handling").
                    _ => continue,
                },
            };
            if is_full {
                self.evict(now);
            }
            self.report.counters.callers.add(1);
            let peer = stream.peer();
            match self.challenge(stream) {
                Ok(caller) => self.callers.insert(caller),
                Err(error) => self.report.failure(peer, error),
            }
        }
        Ok(Some(now))
    }

    /// Hangs up on a caller that has been silent for too long, if there is one.
    fn evict(&mut self, now: Instant) -> bool {
        let is_idle = |it: &Caller| !it.has_input && now >= it.since + SILENCE_WHEN_FULL;
        let Some(idle) = self.callers.take(is_idle) else { return false };
        let awaited = "the peer's offer, with other callers waiting";
        self.report.failure(
            idle.stream.peer(),
            ConnectError::TimedOut { awaited, after: SILENCE_WHEN_FULL },
        );
        true
    }

    fn challenge(&self, mut stream: Stream) -> Result<Caller, ConnectError> {
        self.alarm.watch(stream.descriptor())?;
        let mut challenge = Transcript::default();
        let nonce: [u8; NONCE_LEN] = self.worker.device().random()?;
        stream.send(&challenge.seal(message::CHALLENGE, &[&nonce]))?;
        Ok(Caller { stream, since: self.worker.now(), challenge, has_input: false })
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
            .field("pending", &(self.callers.len() + self.handshakes.len()))
            .finish_non_exhaustive()
    }
}
