//! Callers that one thread has admitted, for another thread's worker to accept.

use super::handshakes::{Handshakes, keep_going, welcome};
use super::report::{ListenerStats, Report};
use super::stream::Stream;
use crate::connect::exchange::Hello;
use crate::connect::{ConnectError, ConnectOptions, Endpoint, Peer};
use crate::queue::Wakers;
use crate::stats::{Reader, Source as _};
use crate::worker::{Alarm, Attempt, Lease, RemoteMark, Source, Status, Waitable, WorkerState};
use crate::{Deadline, Worker};
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::fmt;
use std::net::SocketAddr;
use std::sync::mpsc;

/// The most callers that wait in a lobby. Each holds a descriptor.
const SEATS: usize = 1024;

/// A caller that a [`Listener`](super::Listener) has authenticated and admitted, and has not answered yet.
///
/// It can go to any thread. Its own timeout runs meanwhile, and dropping it hangs up.
#[derive(Debug)]
pub struct Admitted(Box<(Hello, Stream)>);

impl Admitted {
    pub(super) fn new(hello: Hello, stream: Stream) -> Self {
        Self(Box::new((hello, stream)))
    }

    /// Who is calling.
    pub fn peer(&self) -> &Peer {
        &self.0.0.peer
    }

    /// Turns it away after all, with the first 256 bytes of `reason`. Through librdmacm this waits for
    /// the caller's card to have that.
    pub fn refuse(self, reason: &str) {
        let (hello, mut stream) = *self.0;
        // A caller that has gone needs no reason.
        let _ = stream.send(&hello.refuse(reason));
        stream.linger();
    }

    /// Connects it on `worker`, and waits for that within the options' timeout. A [`Lobby`] never waits.
    ///
    /// The options' pre-shared key plays no part, since the listener has checked its own.
    pub fn accept<'w, E: Endpoint<'w>>(
        self,
        worker: &'w Worker,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<E, ConnectError> {
        options.validate()?;
        let (hello, mut stream) = *self.0;
        match welcome(hello.under(options), &mut stream, worker, endpoint_options) {
            Ok(connecting) => connecting.wait(),
            Err(error) => {
                stream.linger();
                Err(error)
            }
        }
    }
}

/// Accepts, on its worker, the callers that other threads send through its [`Door`].
///
/// It is used as a [`Listener`](super::Listener) is, but has no socket, and while nobody has come it makes
/// no system call.
pub struct Lobby<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    options: ConnectOptions<'w>,
    alarm: Alarm,
    seats: mpsc::Receiver<Admitted>,
    door: Door,
    handshakes: Handshakes<'w, E>,
    report: Report<'w>,
    _lease: Lease<'w>,
}

/// The way into a [`Lobby`], for any thread.
#[derive(Clone)]
pub struct Door {
    seats: mpsc::SyncSender<Admitted>,
    bell: RemoteMark,
}

impl Door {
    /// Leaves `caller` in the lobby, and wakes its worker.
    ///
    /// # Errors
    ///
    /// The caller comes back if the lobby has been dropped, or 1,024 wait in it already.
    pub fn send(&self, caller: Admitted) -> Result<(), Admitted> {
        use mpsc::TrySendError::{Disconnected, Full};
        self.seats.try_send(caller).map_err(|(Full(caller) | Disconnected(caller))| caller)?;
        self.bell.clone().set();
        Ok(())
    }
}

impl<'w, E: Endpoint<'w>> Lobby<'w, E> {
    /// With the default options.
    pub fn new(worker: &'w Worker) -> Result<Self, ConnectError>
    where
        E::Options: Default,
    {
        Self::new_with(worker, &ConnectOptions::new(), &E::Options::default())
    }

    /// These options hold for its connections, but for the pre-shared key, which the listener has checked.
    pub fn new_with(
        worker: &'w Worker,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        options.validate()?;
        let handshakes = Handshakes::new(worker, endpoint_options, options.max_pending)?;
        let (alarm, (way_in, seats)) =
            (Alarm::new(worker.state(), options.token), mpsc::sync_channel(SEATS));
        let door = Door { seats: way_in, bell: alarm.remote_mark() };
        let (options, report, _lease) = (options.clone(), Report::new(), Lease::default());
        Ok(Self { worker, options, alarm, seats, door, handshakes, report, _lease })
    }

    /// Reports each handshake that fails.
    #[must_use]
    pub fn on_failure(mut self, report: impl FnMut(SocketAddr, &ConnectError) + 'w) -> Self {
        self.report.on_failure = Box::new(report);
        self
    }

    /// A door, to give to the listener's thread.
    pub fn door(&self) -> Door {
        self.door.clone()
    }

    /// Gives a connection that is up, if there is one. Otherwise it sets up at most one caller, which takes
    /// the kernel some milliseconds. It never waits for a peer.
    pub fn try_accept(&mut self) -> Option<E> {
        keep_going(self.worker);
        if !self.has_work() {
            return None;
        }
        let snooze = self.alarm.snooze();
        if let Some(endpoint) = self.handshakes.advance(&mut self.report) {
            return Some(endpoint);
        }
        match self.handshakes.has_room().then(|| self.seats.try_recv().ok()).flatten() {
            Some(Admitted(caller)) => {
                let ((hello, stream), deadline) =
                    (*caller, self.worker.now() + self.options.timeout);
                self.report.counters.callers.add(1);
                let request = (hello.under(&self.options), stream);
                self.handshakes.begin(request, (&self.alarm, deadline), &mut self.report);
            }
            None => snooze.cancel(),
        }
        None
    }

    /// Waits for the next connection until `deadline`, and then fails with [`ConnectError::NoPeer`].
    pub fn accept(&mut self, deadline: impl Into<Deadline>) -> Result<E, ConnectError> {
        let (deadline, worker) = (deadline.into(), self.worker.state());
        let (after, deadline) = (deadline.left(worker), deadline.on(worker));
        self.report.last_failure = None;
        let attempt = || match self.try_accept() {
            Some(endpoint) => Attempt::Done(endpoint),
            None if self.has_work() => Attempt::Spin,
            None => Attempt::BlockedOnPeer,
        };
        worker.wait(deadline, attempt).ok_or_else(|| self.report.no_peer(after))
    }

    /// What it has done so far.
    pub fn stats(&self) -> ListenerStats {
        self.report.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<ListenerStats> {
        Reader::new(self.report.counters.clone())
    }

    fn has_work(&self) -> bool {
        self.alarm.is_ringing() || self.handshakes.can_go_on()
    }
}

impl<'w, E: Endpoint<'w>> Waitable for Lobby<'w, E> {}

impl<'w, E: Endpoint<'w>> Source for Lobby<'w, E> {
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

impl<'w, E: Endpoint<'w>> fmt::Debug for Lobby<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lobby").field("pending", &self.handshakes.len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Door {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Door").finish_non_exhaustive()
    }
}
