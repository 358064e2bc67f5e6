//! When to give up.

use core::time::Duration;

use crate::{Instant, Worker};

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
    pub(crate) fn on(self, worker: &Worker) -> Instant {
        match self.0 {
            When::At(instant) => instant,
            When::After(timeout) => worker.now() + timeout,
        }
    }

    /// The time from now until then.
    #[cfg(feature = "std")]
    pub(crate) fn left(self, worker: &Worker) -> Duration {
        match self.0 {
            When::At(instant) => instant - worker.now(),
            When::After(timeout) => timeout,
        }
    }

    /// Repeats `attempt` until it gives something or the deadline has passed.
    pub(crate) fn wait<T>(
        self,
        worker: &Worker,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut end = None;
        loop {
            if let Some(found) = attempt() {
                return Some(found);
            }
            if *end.get_or_insert_with(|| self.on(worker)) <= worker.now() {
                return None;
            }
            worker.relax();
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
