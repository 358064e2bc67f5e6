//! A connection as a protocol holds it: its epoch, its health and its close.

use super::control::Control;
use super::keepalive::Keepalive;
use super::watch::{SmallWrite, Watch};
use super::{
    Capabilities, ConnectError, ConnectOptions, Disconnected, Endpoint, Opening, Peer, Topic,
    Writers, catalog,
};
use crate::queue::{Readiness, WorkQueues};
use crate::stats::trace;
use crate::worker::{Polled, TaskHandle, Ticker, WorkerState};
use crate::{Domain, Error, Instant, MemoryOptions, PostError, QueuePair, Region, Ticket};
use alloc::rc::Rc;
use alloc::vec::Vec;
use bluebell_layouts::handshake::{Farewell, Ready};
use core::cell::Cell;
use core::fmt;
use core::time::Duration;

/// How long an abort waits for its farewell to reach the peer.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(1);
/// The same bound in turns, for a clock that stands still.
const FAREWELL_TURNS: usize = 1 << 12;

/// How long the last messages of a peer that has closed and left may take to show.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(1);

/// What a [`Protocol`](super::Protocol) gets from the handshake.
#[derive(Debug)]
pub(crate) struct LinkedQueue<'w> {
    /// First, so that it can still say farewell.
    pub link: Link,
    pub queue: QueuePair<'w>,
    pub topics: Vec<Topic>,
    /// This end's catalog as the peer gets it, until the ready record has been tagged.
    pub(super) catalog: Vec<u8>,
}

/// It borrows no worker, so that a protocol made of it can be one of the worker's tasks. Only
/// [`tick`](Self::tick) and [`progress`](Self::progress) run the program's code.
pub(crate) struct Link {
    pub ticker: Ticker,
    watch: Rc<Watch>,
    peer: Peer,
    capabilities: Capabilities,
    is_initiator: bool,
    writers: Writers,
    /// The WRITE of this end's ready record.
    ready: Option<Ticket>,
    stragglers_until: Cell<Option<Instant>>,
}

impl<'w> LinkedQueue<'w> {
    /// Connects `queue` to `peer`.
    pub(super) fn new<E: Endpoint<'w>>(
        mut queue: QueuePair<'w>,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
        peer: Peer,
    ) -> Result<Self, ConnectError> {
        let (capabilities, topics) =
            (options.capabilities.shared_with(peer.capabilities), E::topics(endpoint_options));
        let (their_len, catalog) = if capabilities.has(Capabilities::CATALOGS) {
            (peer.catalog_len, catalog::write(&topics)?)
        } else {
            (0, Vec::new())
        };
        let shares_domain = options.shared_domain::<E>(endpoint_options).is_some();
        let writers = if E::ISOLATES && shares_domain { Writers::Peer } else { Writers::Domain };
        queue.connect(&peer.address)?;
        let worker = queue.worker().state();
        let control = Control::new((worker, queue.queues()), writers, (their_len, &catalog))?;
        if let Some(token) = options.token {
            queue.set_token(token);
        }
        let keepalive = Keepalive::agree(options.keepalive_ms(), peer.keepalive_ms);
        let task = TaskHandle::new(worker);
        let link = Link {
            ticker: Ticker::new(worker, control.pulse(), keepalive.mutual_period(), task.key()),
            watch: Watch::new(task, Rc::clone(queue.queues()), control, keepalive),
            capabilities,
            peer,
            is_initiator: false,
            writers,
            ready: None,
            stragglers_until: Cell::new(None),
        };
        Ok(Self { link, queue, topics, catalog })
    }
}

impl Link {
    #[inline(always)]
    pub fn worker(&self) -> &Rc<WorkerState> {
        self.ticker.worker()
    }

    #[inline(always)]
    pub fn queues(&self) -> &Rc<WorkQueues> {
        &self.watch.queues
    }

    #[inline(always)]
    pub fn readiness(&self) -> &Readiness {
        &self.watch.queues.readiness
    }

    pub fn domain(&self) -> &Domain {
        self.queues().domain()
    }

    /// Whether it has to keep out the other peers of its domain, and so gives out only windows' keys.
    pub fn needs_windows(&self) -> bool {
        self.writers == Writers::Peer
    }

    /// A region for the peer to write.
    pub fn open(&self, len: usize, memory: MemoryOptions) -> Result<(Region, Opening), Error> {
        Opening::new((self.worker(), self.queues()), len, memory, self.writers)
    }

    #[cfg(test)]
    pub fn control_page(&self) -> crate::RemoteSpan {
        let key = self.control().key();
        crate::RemoteSpan::new(key.address, 8, key.key)
    }

    /// What its queues and its control page pin.
    pub fn pinned_bytes(&self) -> usize {
        self.queues().pinned_bytes() + self.control().pinned_bytes()
    }

    /// Random, never zero, and the same at both ends.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.watch.epoch.get()
    }

    /// The wire features that both ends offered, and that may therefore be used.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    pub fn is_initiator(&self) -> bool {
        self.is_initiator
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Makes progress on the worker if that is due. Call it for each message.
    #[inline(always)]
    pub fn tick(&mut self) {
        if self.ticker.is_due() {
            self.progress();
        }
    }

    /// Makes progress on the worker. Call it whenever a poll finds nothing.
    #[cold]
    #[inline(never)]
    pub fn progress(&mut self) {
        self.ticker.reset();
        let (worker, cq) = (self.worker(), self.queues().receive.exclusive_cq());
        worker.progress(worker.now(), Polled { cq, task: None });
    }

    /// For a receive that found nothing, after `received` messages in all. It gives `Closed` only
    /// when those are all that the peer sent, so a message that lands meanwhile is never lost.
    #[inline(always)]
    pub fn check_input(&self, received: u64) -> Result<(), Disconnected> {
        self.watch.received.set(received);
        if self.watch.is_quiet() { Ok(()) } else { self.end_of_input(received) }
    }

    #[cold]
    fn end_of_input(&self, received: u64) -> Result<(), Disconnected> {
        match (self.watch.end(), self.watch.peer_sent()) {
            (_, Some(sent)) if received >= sent => Err(Disconnected::Closed),
            (Some(Disconnected::Closed), _) => {
                let now = self.worker().now();
                let until = self.stragglers_until.get().unwrap_or(now + STRAGGLER_PATIENCE);
                if now >= until {
                    return Err(Disconnected::PeerAborted);
                }
                self.stragglers_until.set(Some(until));
                self.watch.task.set_timer(Some(until));
                Ok(())
            }
            (end, _) => end.map_or(Ok(()), Err),
        }
    }

    /// For a send that cannot go, or work that failed: the first real cause, if there is one.
    #[inline]
    pub fn check(&self) -> Result<(), Disconnected> {
        self.watch.check()
    }

    /// Whether the connection lives, and the peer has not closed.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.watch.is_quiet()
    }

    /// Whether the peer is known to have closed.
    pub fn has_peer_closed(&self) -> bool {
        self.watch.peer_sent().is_some()
    }

    /// Has the worker post `write` once the send queue has room.
    pub fn defer(&self, write: SmallWrite) {
        self.watch.defer(write);
    }

    /// Takes back a deferred WRITE that has not been posted, and says whether there was one.
    #[inline(always)]
    pub fn cancel_deferred(&self) -> bool {
        self.watch.cancel_deferred()
    }

    pub fn abort(&mut self) {
        self.end(Disconnected::Aborted);
    }

    pub(super) fn end(&mut self, reason: Disconnected) {
        self.say_gone();
        self.watch.stop(reason);
    }

    /// Stops it, and tells the peer nothing.
    pub fn discard(&self) {
        self.watch.stop(Disconnected::Aborted);
    }

    /// Notes that nothing is left to exchange. However the peer leaves from now on, that is a close.
    pub fn finish(&self) {
        self.watch.is_finished.set(true);
    }

    /// Posts its farewell, which arrives only if the connection is kept for a round trip.
    pub fn say_gone_now(&self) -> Option<Ticket> {
        if self.worker().device().is_inherited() || self.watch.end().is_some() {
            return None;
        }
        let sent = self.watch.close().delivered();
        let flags = Farewell::GONE | sent.map_or(0, |_| Farewell::CLOSED);
        let farewell = Farewell::new(self.epoch(), sent.unwrap_or(0), flags);
        self.control().send_farewell(self.queues(), &farewell).ok()
    }

    /// Spares the peer its keepalive timeout, if that can be done at once.
    fn say_gone(&self) {
        let (worker, queues) = (self.worker(), self.queues());
        let Some(ticket) = self.say_gone_now() else { return };
        let until = worker.now() + FAREWELL_PATIENCE;
        for _ in 0..FAREWELL_TURNS {
            worker.relax();
            // A peer that has seen the farewell stops answering, and one that left first never will.
            let is_over = queues.send.has_succeeded(ticket) || queues.has_failed();
            if is_over || worker.now() >= until {
                break;
            }
        }
    }

    /// One step of a graceful close after `sent` messages, which is complete when this gives `true`.
    /// It is also complete if the peer has closed and left.
    pub fn poll_close(&self, sent: u64) -> Result<bool, Disconnected> {
        self.watch.has_news_of_close.set(false);
        match self.watch.poll_close(sent) {
            Err(Disconnected::Closed) => Ok(true),
            outcome => outcome,
        }
    }

    /// Whether the worker has ended a close since [`poll_close`](Self::poll_close) was last called.
    pub fn has_news_of_close(&self) -> bool {
        self.watch.has_news_of_close.get()
    }
}

/// The handshake's own steps.
impl Link {
    pub(super) fn control(&self) -> &Control {
        &self.watch.control
    }

    pub(super) fn begin(&mut self, epoch: u64, is_initiator: bool) {
        self.watch.epoch.set(epoch);
        self.is_initiator = is_initiator;
    }

    pub(super) fn await_ready(&self, until: Instant) {
        self.watch.await_ready(until);
    }

    pub(super) fn can_handshake_go_on(&self) -> bool {
        self.watch.can_handshake_go_on(self.worker().now())
    }

    pub(super) fn send_ready(&mut self, ready: &Ready) -> Result<(), PostError> {
        self.ready = Some(self.control().send_ready(self.queues(), ready)?);
        Ok(())
    }

    /// Whether this end's ready record has arrived. Asking also takes in its failure.
    pub(super) fn is_ready_delivered(&self) -> bool {
        self.ready.is_some_and(|ticket| self.queues().send.has_succeeded(ticket))
    }

    /// Starts the keepalives, and takes the queue pair from the listener or dialer that made it.
    pub(super) fn end_handshake(&mut self) {
        trace!(info, queue_pair = self.queues().number(), epoch = self.epoch(), peer = ?self.peer.socket, is_initiator = self.is_initiator, "connected");
        self.watch.start_keepalives();
        self.readiness().set_owner(None);
        self.readiness().set_token(Some(self.queues().number().into()));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        trace!(debug, queue_pair = self.queues().number(), epoch = self.epoch(), "dropped");
        self.say_gone();
        self.readiness().set_owner(None);
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("number", &self.queues().number())
            .field("failure", &self.queues().failure())
            .field("peer", &self.peer.address)
            .field("epoch", &self.epoch())
            .field("capabilities", &self.capabilities())
            .finish_non_exhaustive()
    }
}
