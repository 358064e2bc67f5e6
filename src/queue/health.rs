//! Whether a queue pair has failed, and why.

use crate::{Cause, Failure};
use core::cell::Cell;

#[derive(Default)]
pub(super) struct Health {
    failure: Cell<Option<Failure>>,
    /// Whether the queue pair was to be reset while a batch was open. Polling its sends then does that.
    pub is_reset_due: Cell<bool>,
}

impl Health {
    #[inline(always)]
    pub fn failure(&self) -> Option<Failure> {
        self.failure.get()
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Records a failure. The first one stands, unless it was only a flush and this is its cause.
    pub fn record(&self, failure: Failure) {
        let is_symptom =
            |failure: Failure| matches!(failure.cause(), Cause::Flushed | Cause::Stopped);
        match self.failure.get() {
            Some(first) if !is_symptom(first) || is_symptom(failure) => {}
            _ if is_symptom(failure) => self.failure.set(Some(Failure::new(Cause::Stopped))),
            _ => self.failure.set(Some(failure)),
        }
    }
}
