//! The watch that a worker keeps over a connection, whether or not the program touches it.
//!
//! A frozen peer's device still acknowledges everything, so it is not enough that this end's
//! keepalives arrive: the peer's program has to send its own. They are counted in periods and not by
//! the clock, so an end that was itself stalled does not blame its peer.

use super::Disconnected;
use super::control::Control;
use super::options::MIN_KEEPALIVE_MS;
use crate::queue::Core;
use crate::worker::Task;
use crate::{Cause, Instant, Ticket, Worker};
use alloc::rc::Rc;
use bluebell_layouts::handshake::Farewell;
use core::cell::Cell;
use core::time::Duration;

const PERIODS_PER_TIMEOUT: u32 = 8;

/// A beat can wait a period before it is seen, and one more is left for a worker that is late.
const SILENT_PERIODS: u32 = PERIODS_PER_TIMEOUT - 2;

/// How often to look for a farewell when there are no keepalives.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// How often to look for the peer's ready record, which raises no event.
const HANDSHAKE_PERIOD: Duration = Duration::from_millis(1);

/// What the two ends' keepalive timeouts come to.
#[derive(Clone, Copy)]
pub(super) struct Keepalive {
    /// `None` if this end sends none.
    timeout: Option<Duration>,
    peer_sends: bool,
}

impl Keepalive {
    pub(super) fn agree(ours_ms: u32, theirs_ms: u32) -> Self {
        let peer_sends = theirs_ms != 0;
        let shorter = if peer_sends { ours_ms.min(theirs_ms) } else { ours_ms };
        let timeout = Duration::from_millis(shorter.max(MIN_KEEPALIVE_MS).into());
        Self { timeout: (ours_ms != 0).then_some(timeout), peer_sends }
    }

    pub(super) fn period(self) -> Duration {
        self.timeout.map_or(QUIET_PERIOD, |timeout| timeout / PERIODS_PER_TIMEOUT)
    }
}

pub(super) struct Watch {
    pub control: Control,
    pub core: Rc<Core>,
    pub keepalive: Keepalive,
    pub epoch: Cell<u64>,
    /// While the handshake lasts, the time at which it has to be polled whatever happens.
    pub handshake_until: Cell<Option<Instant>>,
    /// The messages consumed when a receive last found nothing. They show life as well as beats do.
    pub received: Cell<u64>,
    /// How many messages the peer sent before it closed.
    pub peer_sent: Cell<Option<u64>>,
    end: Cell<Option<Disconnected>>,
    last_heard: Cell<(u64, u64)>,
    silent_periods: Cell<u32>,
    last_beat: Cell<Option<Ticket>>,
    /// When a beat is next due, while the handshake lasts.
    pub early_beat: Cell<Instant>,
}

impl Watch {
    pub(super) fn new(control: Control, core: Rc<Core>, keepalive: Keepalive) -> Self {
        Self {
            control,
            core,
            keepalive,
            epoch: Cell::new(0),
            handshake_until: Cell::new(None),
            received: Cell::new(0),
            peer_sent: Cell::new(None),
            end: Cell::new(None),
            last_heard: Cell::new((0, 0)),
            silent_periods: Cell::new(0),
            last_beat: Cell::new(None),
            early_beat: Cell::default(),
        }
    }

    /// Whether there is nothing to report. Every end fails the queue pair, so that covers them.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        !self.control.has_farewell() && self.core.failure().is_none()
    }

    /// Why the connection has ended, if it has. The first answer stands.
    #[cold]
    pub(super) fn end(&self) -> Option<Disconnected> {
        if self.end.get().is_some() {
            return self.end.get();
        }
        let farewell = self.control.farewell(self.epoch.get());
        let says = |flag| farewell.filter(|farewell| farewell.flags & flag != 0);
        if let Some(closed) = says(Farewell::CLOSED)
            && self.peer_sent.replace(Some(closed.sent)).is_none()
        {
            self.core.peer_closed.set(true);
            self.core.notify();
        }
        let is_gone = says(Farewell::GONE).is_some();
        if is_gone {
            // A failure that came first is the better answer.
            self.core.gather();
        }
        match self.core.failure().map(|failure| (failure, failure.cause())) {
            Some((_, Cause::Aborted)) => self.stop(Disconnected::Aborted),
            None | Some((_, Cause::RetriesExceeded)) if is_gone => {
                self.lose_peer(Disconnected::PeerAborted);
            }
            Some((failure, Cause::RetriesExceeded)) => {
                self.lose_peer(Disconnected::Failed(failure))
            }
            Some((failure, _)) => self.stop(Disconnected::Failed(failure)),
            None => {}
        }
        self.end.get()
    }

    /// A peer that has closed is free to leave.
    fn lose_peer(&self, reason: Disconnected) {
        self.stop(if self.peer_sent.get().is_some() { Disconnected::Closed } else { reason });
    }

    /// Ends the connection, which flushes its work.
    pub(super) fn stop(&self, reason: Disconnected) {
        if self.end.get().is_none() {
            self.end.set(Some(reason));
            if self.is_held() {
                // The queue pair is marked as failed even if the device refuses to stop it.
                let _ = self.core.abort();
            }
        }
    }

    /// Safe code can swap the queue pair out of a `Connection` and drop it, which destroys it.
    fn is_held(&self) -> bool {
        Rc::strong_count(&self.core) > 1
    }

    fn keep_alive(&self, timeout: Duration) {
        let heard = (self.control.beat(), self.received.get() + self.core.received());
        let is_silent = self.last_heard.replace(heard) == heard && self.keepalive.peer_sends;
        self.silent_periods.set(if is_silent { self.silent_periods.get() + 1 } else { 0 });
        if self.silent_periods.get() >= SILENT_PERIODS {
            self.lose_peer(Disconnected::Silent { timeout });
        } else {
            self.beat();
        }
    }

    fn beat(&self) {
        if self.last_beat.get().is_none_or(|beat| self.core.has_succeeded(beat)) {
            self.last_beat.set(self.control.send_beat(&self.core).ok());
        }
    }
}

impl Task for Watch {
    fn run(&self, _: &Worker, now: Instant) -> Option<Instant> {
        if let Some(until) = self.handshake_until.get() {
            let is_answered = self.control.ready().is_some();
            if now >= until || is_answered || !self.is_quiet() {
                self.core.notify();
            }
            // A responder that has answered expects beats, however late this end is polled.
            if is_answered && self.keepalive.timeout.is_some() && now >= self.early_beat.get() {
                self.early_beat.set(now + self.keepalive.period());
                self.beat();
            }
            return Some(now + HANDSHAKE_PERIOD);
        }
        // A keepalive that failed shows only once its completion has been taken in.
        self.core.gather();
        if !self.is_held() || (!self.is_quiet() && self.end().is_some()) {
            return None;
        }
        if let Some(timeout) = self.keepalive.timeout {
            self.keep_alive(timeout);
        }
        Some(now + self.keepalive.period())
    }
}
