//! When to give up.

use core::time::Duration;

use super::WorkerState;
use crate::Instant;

/// When to give up: a [`Duration`] from now, or an [`Instant`] on the worker's clock.
///
/// Every call that waits takes either. A duration costs a reading of the clock, so a loop that has
/// the time already can pass an instant. [`Instant::MAX`] never comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(When);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    At(Instant),
    After(Duration),
}

impl Deadline {
    #[inline(always)]
    pub(crate) fn on(self, worker: &WorkerState) -> Instant {
        match self.0 {
            When::At(instant) => instant,
            When::After(timeout) => worker.now() + timeout,
        }
    }

    /// The time from now until then.
    #[cfg(feature = "std")]
    pub(crate) fn left(self, worker: &WorkerState) -> Duration {
        match self.0 {
            When::At(instant) => instant - worker.now(),
            When::After(timeout) => timeout,
        }
    }
}

impl From<Instant> for Deadline {
    #[inline(always)]
    fn from(instant: Instant) -> Self {
        Self(When::At(instant))
    }
}

impl From<Duration> for Deadline {
    #[inline(always)]
    fn from(timeout: Duration) -> Self {
        Self(When::After(timeout))
    }
}
