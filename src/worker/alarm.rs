//! Readiness for what has no queue pair: listeners, dialers and resumable links.

use super::sleep::CHECK_INTERVAL;
use super::{Task, TaskHandle, WorkerState};
use crate::queue::{Entry, Readiness, ReadyList, Wakers};
use crate::{Error, Instant};
use alloc::rc::Rc;
use core::cell::Cell;
use core::ffi::c_int;

/// Sockets run in real time while a stepped simulator's clock stands still, so there this many looks
/// count as a check interval.
const STEPPED_LOOKS: u64 = 32;

/// Rings at a deadline, when a watched socket has input, and when a queue pair that it owns has news.
/// It goes on ringing until it is [silenced](Self::silence).
pub(crate) struct Alarm {
    bell: Rc<Bell>,
    /// How often it was found silent since it last rang.
    silent_looks: Cell<u64>,
    /// When the kernel is next to be asked, however few looks there have been.
    next_check: Cell<Instant>,
}

struct Bell {
    task: TaskHandle,
    readiness: Readiness,
    /// The one key of a list of its own.
    entry: Entry,
}

/// Rings an alarm when it is dropped, even by a panic.
pub(crate) struct Snooze(Option<Rc<Bell>>);

impl Snooze {
    pub fn cancel(mut self) {
        self.0 = None;
    }
}

impl Drop for Snooze {
    fn drop(&mut self) {
        self.0.take().inspect(|bell| bell.run());
    }
}

impl Task for Bell {
    fn run(&self) {
        if self.readiness.token().is_none() {
            self.task.worker().lists.has_unnamed_news.set(true);
        }
        self.readiness.announce();
    }

    fn on_timer(&self, _: Instant) {
        self.run();
    }

    fn on_remote_mark(&self, _: u32) {
        self.run();
    }
}

impl Alarm {
    /// With a token it also raises an event.
    pub fn new(worker: &Rc<WorkerState>, token: Option<u64>) -> Self {
        let list = Rc::<ReadyList>::default();
        Self::at(Entry { key: list.add_key(), list }, worker, token)
    }

    /// One on another worker, which rings and is silenced together with this.
    pub fn twin_on(&self, worker: &Rc<WorkerState>, token: Option<u64>) -> Self {
        Self::at(self.entry(), worker, token)
    }

    fn at(entry: Entry, worker: &Rc<WorkerState>, token: Option<u64>) -> Self {
        let readiness = Readiness::new(&worker.lists, token);
        readiness.set_owner(Some(entry.clone()));
        let bell = Rc::new(Bell { task: TaskHandle::new(worker), readiness, entry });
        bell.task.bind(&bell);
        Self { bell, silent_looks: Cell::new(0), next_check: Cell::default() }
    }

    pub fn set(&self, deadline: Option<Instant>) {
        self.bell.task.set_timer(deadline);
    }

    /// Raises no event from now on, and leaves none behind.
    pub fn stop(&self) {
        self.set(None);
        self.bell.readiness.set_token(None);
    }

    /// Watches a socket until it is closed.
    pub fn watch(&self, socket: c_int) -> Result<(), Error> {
        self.bell.task.watch(socket)
    }

    /// Raises an event with `token` whenever it rings, and at once if it is ringing.
    pub fn set_token(&self, token: u64) {
        self.bell.readiness.set_token(Some(token));
        if self.is_ringing() {
            self.bell.readiness.raise_event();
        }
    }

    /// The means for another thread to ring it.
    pub fn remote_mark(&self) -> super::RemoteMark {
        self.bell.task.remote_mark(0)
    }

    /// The owner to give a queue pair whose news is to ring it.
    pub fn entry(&self) -> Entry {
        // Only the task passes a ring on.
        if self.bell.readiness.has_task() { self.trigger() } else { self.bell.entry.clone() }
    }

    /// The same, if it is to raise its event as well.
    pub fn trigger(&self) -> Entry {
        self.bell.task.entry()
    }

    /// Has it ring the alarm of this trigger too, which is on its worker.
    pub fn pass_on_to(&self, trigger: &Entry) {
        self.bell.readiness.set_task(Some(trigger.key));
    }

    pub fn ring(&self) {
        self.bell.run();
    }

    /// Tells the program and its futures, and does not ring.
    pub fn raise_event(&self) {
        self.bell.readiness.raise_event();
        self.bell.task.worker().lists.wake_later(self.wakers());
    }

    pub fn wakers(&self) -> &Wakers {
        &self.bell.entry.list.wakers
    }

    pub fn is_ringing(&self) -> bool {
        !self.bell.entry.list.is_empty()
    }

    pub fn silence(&self) {
        if self.bell.entry.list.pop().is_some() {
            self.silent_looks.set(0);
        }
    }

    /// Silences it until what this gives is dropped without having been cancelled.
    pub fn snooze(&self) -> Snooze {
        self.silence();
        Snooze(Some(Rc::clone(&self.bell)))
    }

    /// Makes progress on the worker for a caller that polls the alarm in a loop. The kernel is asked at
    /// the first look, the fourth, the sixteenth and so on, and at least once in each check interval.
    pub fn look(&self) {
        let worker = self.bell.task.worker();
        let (looks, now) = (self.silent_looks.get() + 1, worker.now());
        self.silent_looks.set(looks);
        if looks == 4u64.pow(looks.ilog(4))
            || now >= self.next_check.get()
            || (worker.sleep.is_stepped && looks.is_multiple_of(STEPPED_LOOKS))
        {
            self.next_check.set(now + CHECK_INTERVAL);
            worker.check_descriptors();
        }
        worker.progress_with_kernel(now);
    }
}

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests {
    use super::*;
    use crate::sim::Simulator;

    #[test]
    fn it_rings_until_it_is_silenced_and_again_after_a_snooze() {
        let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
        let alarm = Alarm::new(worker.state(), None);
        alarm.ring();
        let snooze = alarm.snooze();
        assert!(!alarm.is_ringing());
        drop(snooze);
        assert!(alarm.is_ringing());
        alarm.silence();
        assert!(!alarm.is_ringing());
    }
}
