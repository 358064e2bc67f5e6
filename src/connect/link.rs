//! A connected queue pair as a protocol holds it: with its epoch, its health and its close.

use super::control::Control;
use super::watch::{Keepalive, Watch};
use super::{ConnectOptions, Disconnected, Endpoint, Peer};
use crate::worker::{Task, Timer, Wakeup};
use crate::{Domain, Error, Instant, PostError, QueuePair, Ticket, Worker};
use alloc::rc::Rc;
use bluebell_layouts::handshake::{Farewell, Ready};
use core::fmt;
use core::task::Waker;
use core::time::Duration;

/// How long an abort waits for its farewell to reach the peer.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(1);
/// The same bound in turns, for a clock that stands still.
const FAREWELL_TURNS: usize = 1 << 12;

/// How long the last messages of a peer that has closed and left may take to show.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);

/// How often a sleeper is woken to look at a close, whose WRITEs end unannounced.
const CLOSE_PERIOD: Duration = Duration::from_millis(1);

/// How often a receiver that finds nothing looks for a failed send as well.
const IDLE_POLLS_PER_SEND_CHECK: u8 = 64;

/// Names a queue pair as ready.
struct Reminder(u32);

impl Task for Reminder {
    fn run(&self, worker: &Worker, _: Instant) -> Option<Instant> {
        worker.home().with_queue(self.0, |core| core.notify());
        None
    }
}

/// How far a graceful close has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Close {
    Open,
    /// Everything before this WRITE is on its way.
    Draining(Ticket),
    /// Everything has arrived.
    Drained,
    Announcing(Ticket),
    Done,
}

/// What a [`Protocol`](super::Protocol) gets from the handshake.
pub(crate) struct Link<'w> {
    // Dropped before the queue pair, whose number can then be given out again.
    wakeup: Option<Wakeup<'w>>,
    reminder: Option<Timer<'w>>,
    timer: Timer<'w>,
    pub(crate) queue: QueuePair<'w>,
    watch: Rc<Watch>,
    peer: Peer,
    is_initiator: bool,
    shares_domain: bool,
    ready: Option<Ticket>,
    close: Close,
    /// The messages sent, once they have all arrived and no more will follow.
    sent: Option<u64>,
    stragglers_until: Option<Instant>,
    idle_polls: u8,
}

impl<'w> Link<'w> {
    /// Connects `queue` to `peer`.
    pub(super) fn new<E: Endpoint<'w>>(
        mut queue: QueuePair<'w>,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
        peer: Peer,
    ) -> Result<Self, Error> {
        let control = Control::new(queue.domain())?;
        queue.connect(&peer.address)?;
        if let Some(token) = options.token {
            queue.set_token(token);
        }
        let keepalive = Keepalive::agree(options.keepalive_ms(), peer.keepalive_ms);
        let watch = Rc::new(Watch::new(control, Rc::clone(queue.core()), keepalive));
        Ok(Self {
            wakeup: None,
            reminder: None,
            timer: Timer::new(queue.worker(), watch.clone()),
            queue,
            watch,
            peer,
            is_initiator: false,
            shares_domain: options.shared_domain::<E>(endpoint_options).is_some(),
            ready: None,
            close: Close::Open,
            sent: None,
            stragglers_until: None,
            idle_polls: 0,
        })
    }

    #[inline(always)]
    pub(crate) fn worker(&self) -> &'w Worker {
        self.queue.worker()
    }

    pub(crate) fn domain(&self) -> &Domain {
        self.queue.domain()
    }

    /// Whether other peers may be able to reach the domain's regions.
    pub(crate) fn shares_domain(&self) -> bool {
        self.shares_domain
    }

    /// Random, never zero, and the same at both ends.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.watch.epoch.get()
    }

    pub(crate) fn is_initiator(&self) -> bool {
        self.is_initiator
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Keeps the worker's timers running. Call it for each message.
    #[inline(always)]
    pub(crate) fn tick(&self) {
        self.worker().tick();
    }

    /// For a receive that found nothing, after `received` messages in all. It gives `Closed` only
    /// when those are all that the peer sent, so a message that lands meanwhile is never lost.
    #[inline(always)]
    pub(crate) fn idle(&mut self, received: u64) -> Result<(), Disconnected> {
        self.watch.received.set(received);
        self.tick();
        self.idle_polls = self.idle_polls.wrapping_add(1);
        if self.idle_polls.is_multiple_of(IDLE_POLLS_PER_SEND_CHECK) {
            self.take_in_sends();
        }
        if self.watch.is_quiet() { Ok(()) } else { self.end_of_input(received) }
    }

    #[cold]
    fn end_of_input(&mut self, received: u64) -> Result<(), Disconnected> {
        match (self.watch.end(), self.watch.peer_sent.get()) {
            (_, Some(sent)) if received >= sent => Err(Disconnected::Closed),
            (Some(Disconnected::Closed), _) => {
                let now = self.worker().now();
                let until = *self.stragglers_until.get_or_insert(now + STRAGGLER_PATIENCE);
                if now >= until {
                    return Err(Disconnected::PeerAborted);
                }
                self.remind(until);
                Ok(())
            }
            (end, _) => end.map_or(Ok(()), Err),
        }
    }

    /// For a send that cannot go, or work that failed: the first real cause, if there is one.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Disconnected> {
        self.tick();
        self.take_in_sends();
        if self.watch.is_quiet() { Ok(()) } else { self.watch.end().map_or(Ok(()), Err) }
    }

    /// Unsignaled work that fails shows only on the send queue, which a protocol need never poll.
    #[inline(never)]
    fn take_in_sends(&self) {
        self.is_ready_delivered();
    }

    /// Spins and then sleeps until the queue pair may have a completion, the connection ends, or
    /// `deadline`. The worker's other events are left for the program.
    pub(crate) fn wait(&self, deadline: Instant) {
        self.worker().wait_for_queue(self.queue.address().qpn(), deadline);
    }

    /// Wakes `waker` once, in place of any other: when the worker next names this connection, or at
    /// `deadline`. Only the first call allocates.
    pub(crate) fn wake_when_ready(&mut self, waker: &Waker, deadline: Instant) {
        let new = || Wakeup::new(self.queue.worker(), self.queue.address().qpn());
        self.wakeup.get_or_insert_with(new).set(waker, deadline);
    }

    pub(crate) fn abort(&mut self) {
        self.end(Disconnected::Aborted);
    }

    pub(super) fn end(&mut self, reason: Disconnected) {
        if !self.worker().device().is_inherited() && self.watch.end().is_none() {
            self.say_gone();
        }
        self.watch.stop(reason);
    }

    /// Spares the peer its keepalive timeout, if that can be done at once.
    fn say_gone(&self) {
        let (worker, core) = (self.worker(), self.queue.core());
        let flags = Farewell::GONE | self.sent.map_or(0, |_| Farewell::CLOSED);
        let farewell = Farewell::new(self.epoch(), self.sent.unwrap_or(0), flags);
        let Ok(ticket) = self.control().send_farewell(core, &farewell) else { return };
        let until = worker.now() + FAREWELL_PATIENCE;
        for _ in 0..FAREWELL_TURNS {
            worker.relax();
            // A peer that has seen the farewell stops answering, and one that left first never will.
            let is_over = core.has_succeeded(ticket) || core.failure().is_some();
            if is_over || worker.now() >= until {
                break;
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.close == Close::Done
    }

    /// The peer may leave as soon as it sees the farewell, so that goes only when all else has
    /// arrived, and its own fate does not matter.
    pub(super) fn poll_close(&mut self, sent: u64) -> Result<bool, Disconnected> {
        loop {
            let (core, control) = (self.queue.core(), self.control());
            let next = match self.close {
                Close::Open => control.send_beat(core).ok().map(Close::Draining),
                Close::Draining(ticket) => core.has_succeeded(ticket).then_some(Close::Drained),
                Close::Drained => {
                    let farewell = Farewell::new(self.epoch(), sent, Farewell::CLOSED);
                    control.send_farewell(core, &farewell).ok().map(Close::Announcing)
                }
                Close::Announcing(ticket) => core.has_succeeded(ticket).then_some(Close::Done),
                Close::Done => return Ok(true),
            };
            self.close = match (next, self.check()) {
                (Some(next), _) => next,
                (None, Err(_)) if self.sent.is_some() => Close::Done,
                (None, Err(end)) => return Err(end),
                (None, Ok(())) => {
                    self.remind(self.worker().now() + CLOSE_PERIOD);
                    return Ok(false);
                }
            };
            if self.close == Close::Drained {
                self.sent = Some(sent);
            }
        }
    }

    fn remind(&mut self, at: Instant) {
        let new = || Timer::new(self.queue.worker(), Rc::new(Reminder(self.queue.address().qpn())));
        self.reminder.get_or_insert_with(new).set(Some(at));
    }

    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        self.watch.is_quiet()
    }

    pub(super) fn set_token(&mut self, token: u64) {
        self.queue.set_token(token);
        self.queue.core().notify();
    }
}

/// The handshake's own steps.
impl Link<'_> {
    pub(super) fn control(&self) -> &Control {
        &self.watch.control
    }

    pub(super) fn begin(&mut self, epoch: u64, is_initiator: bool) {
        self.watch.epoch.set(epoch);
        self.is_initiator = is_initiator;
    }

    pub(super) fn await_ready(&self, until: Instant) {
        self.watch.handshake_until.set(Some(until));
        self.watch.early_beat.set(self.worker().now() + self.watch.keepalive.period());
        self.timer.set(Some(Instant::default()));
    }

    pub(super) fn send_ready(&mut self, ready: &Ready) -> Result<(), PostError> {
        self.ready = Some(self.control().send_ready(self.queue.core(), ready)?);
        Ok(())
    }

    /// Whether this end's ready record has arrived. Asking also takes in its failure.
    pub(super) fn is_ready_delivered(&self) -> bool {
        self.ready.is_some_and(|ticket| self.queue.core().has_succeeded(ticket))
    }

    pub(super) fn start_keepalives(&mut self) {
        self.watch.handshake_until.set(None);
        self.timer.set(Some(self.worker().now() + self.watch.keepalive.period()));
        self.queue.set_token(self.queue.address().qpn().into());
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        if !self.worker().device().is_inherited() && self.watch.end().is_none() {
            self.say_gone();
        }
    }
}

impl fmt::Debug for Link<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("queue", &self.queue)
            .field("peer", &self.peer.address)
            .field("epoch", &self.epoch())
            .finish_non_exhaustive()
    }
}
