//! When a thread or a task may sleep on a connection, and what wakes it.

use alloc::task::Wake;
use core::mem;
use core::task::Waker;

use super::Session;
use crate::Instant;
use crate::connect::Protocol;
use crate::mailbox::Traffic;

/// While this stays the same, whatever the application was refused it would be refused again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Activity {
    traffic: Traffic,
    completions: u64,
    next_slot: u16,
    finished: usize,
    has_failed: bool,
}

impl Session<'_> {
    /// Whether all that could move this connection on, but a deadline, would raise an event.
    pub(in crate::rpc) fn can_sleep(&self) -> bool {
        let can_pay = self.owes() && !self.is_shut && !self.records.awaits_credit();
        let busy = can_pay || self.pulls.is_busy() || self.requests.awaits_transmission();
        !busy && self.failure.is_none() && self.records.is_drained()
    }

    /// Whether an event loop may sleep. Any of its calls may have taken in what an earlier one was
    /// waiting for, so it may only after a whole turn in which nothing happened.
    pub(in crate::rpc) fn has_settled(&mut self) -> bool {
        let activity = Activity {
            traffic: self.records.traffic(),
            completions: self.completions,
            next_slot: self.calls.free.first,
            finished: self.calls.finished.len(),
            has_failed: self.failure.is_some(),
        };
        mem::replace(&mut self.reported, activity) == activity
            && (activity.has_failed || (self.can_sleep() && !self.can_hand_over()))
    }

    /// One turn of a wait on this connection alone, which may sleep until `deadline`.
    pub(in crate::rpc) fn pause(&self, deadline: Instant) {
        if self.can_sleep() {
            self.records.link().wait(deadline.min(self.calls.timeouts.earliest()));
        } else {
            self.worker.relax();
        }
    }

    /// Has `waker` woken when polling again may be worth while.
    pub(in crate::rpc) fn wake_later(&mut self, waker: &Waker) {
        if !self.can_sleep() {
            return waker.wake_by_ref();
        }
        self.waiters.add(waker);
        (self.has_waiters, self.attention) = (true, true);
        let all = Waker::from(self.waiters.clone());
        self.records.link_mut().wake_when_ready(&all, self.calls.timeouts.earliest());
    }

    /// Any use of the mailbox may take in the completion that was to wake a task.
    pub(super) fn wake_if_stranded(&mut self) {
        if self.has_waiters && !self.can_sleep() {
            self.wake();
        }
    }

    /// One handle's poll may bring what another's task waits for.
    #[inline(always)]
    pub(super) fn wake(&mut self) {
        if self.has_waiters {
            self.has_waiters = false;
            self.waiters.wake_by_ref();
        }
    }
}
