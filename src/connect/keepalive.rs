//! Keepalives.
//!
//! A frozen peer's device still acknowledges everything, so it is not enough that this end's
//! keepalives arrive: the peer's program has to send its own. They are counted in periods and not by
//! the clock, so an end that was itself stalled does not blame its peer.

use super::control::Control;
use crate::Ticket;
use crate::queue::WorkQueues;
use core::cell::Cell;
use core::time::Duration;

const PERIODS_PER_TIMEOUT: u32 = 8;

/// A beat can wait a period before it is seen, and one more is left for a worker that is late.
const SILENT_PERIODS: u32 = PERIODS_PER_TIMEOUT - 2;

/// The shortest timeout that one end can ask of the other. It also holds until the peer has been heard
/// twice, since that may still be setting up its end.
const UNHURRIED_MS: u32 = 80;

/// How often to look for a farewell when there are no keepalives.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Keepalive {
    /// The timeout that the ends agree on, or `None` if this end sends no keepalives.
    timeout: Option<Duration>,
    peer_sends: bool,
    /// The peer's beat, and the count of its messages, a period ago.
    last_heard: Cell<(u64, u64)>,
    silent_periods: Cell<u32>,
    heard_periods: Cell<u32>,
    last_beat: Cell<Option<Ticket>>,
}

impl Keepalive {
    /// Zero stands for an end that sends none.
    pub fn agree(ours_ms: u32, theirs_ms: u32) -> Self {
        let peer_sends = theirs_ms != 0;
        let theirs_ms = if peer_sends { theirs_ms } else { ours_ms };
        let agreed = UNHURRIED_MS.clamp(ours_ms.min(theirs_ms), ours_ms.max(theirs_ms));
        let timeout = Duration::from_millis(agreed.into());
        let (last_heard, silent_periods, heard_periods, last_beat) = Default::default();
        let timeout = (ours_ms != 0).then_some(timeout);
        Self { timeout, peer_sends, last_heard, silent_periods, heard_periods, last_beat }
    }

    pub fn period(&self) -> Duration {
        self.timeout.map_or(QUIET_PERIOD, |timeout| timeout / PERIODS_PER_TIMEOUT)
    }

    /// The period, if each end beats in it and gives up on a peer that does not.
    pub fn mutual_period(&self) -> Option<Duration> {
        (self.timeout.is_some() && self.peer_sends).then(|| self.period())
    }

    /// Ends a period. It gives the timeout if the peer has been silent for too long. `messages` counts
    /// those received, which show life as well as beats do.
    pub fn listen(&self, control: &Control, messages: u64) -> Result<(), Duration> {
        let Some(timeout) = self.timeout else { return Ok(()) };
        let heard = (control.beat(), messages);
        let is_silent = self.last_heard.replace(heard) == heard && self.peer_sends;
        self.silent_periods.set(if is_silent { self.silent_periods.get() + 1 } else { 0 });
        self.heard_periods.set(self.heard_periods.get().saturating_add((!is_silent).into()));
        let patience = if self.heard_periods.get() < 2 {
            UNHURRIED_MS.div_ceil(timeout.as_millis() as u32)
        } else {
            1
        };
        if self.silent_periods.get() < SILENT_PERIODS * patience { Ok(()) } else { Err(timeout) }
    }

    /// Sends a beat, unless this end sends none or its last is still on its way.
    pub fn beat(&self, control: &Control, queues: &WorkQueues) {
        let has_arrived = |beat| queues.send.has_succeeded(beat);
        if self.timeout.is_some() && self.last_beat.get().is_none_or(has_arrived) {
            self.last_beat.set(control.send_beat(queues).ok());
        }
    }
}
