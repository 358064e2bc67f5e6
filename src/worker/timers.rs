//! Work that a worker does when its time comes: keepalives, timeouts and the waking of futures.

use super::schedule::Schedule;
use crate::{Instant, Worker};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::time::Duration;

/// The most ticks between two looks at the clock. A caller that slows down all at once gets this
/// many calls of its new pace before its timers run again.
const MAX_STRIDE: u32 = 32;

/// Ticks that take less than this in all are too frequent to read the clock between.
const BRISK_NANOS: u64 = 200_000;

/// What a [`Timer`] runs.
pub(crate) trait Task {
    /// Does the work, and says when to run next.
    fn run(&self, worker: &Worker, now: Instant) -> Option<Instant>;

    /// A descriptor that the timer watches has had input.
    fn input(&self, _worker: &Worker) {}
}

/// Neither `RefCell` is borrowed while a task runs.
#[derive(Default)]
pub(super) struct Timers {
    /// Ticks to go until the clock is read.
    countdown: Cell<u32>,
    stride: Cell<u32>,
    last_reading: Cell<Instant>,
    /// No timer is due before this.
    quiet_until: Cell<Instant>,
    schedule: RefCell<Schedule>,
    slots: RefCell<Slots>,
}

#[derive(Default)]
struct Slots {
    tasks: Vec<Option<Rc<dyn Task>>>,
    free: Vec<usize>,
}

impl Timers {
    pub(super) fn task(&self, slot: usize) -> Option<Rc<dyn Task>> {
        self.slots.borrow().tasks.get(slot)?.clone()
    }

    /// Counts a tick, and says whether it is time to read the clock.
    #[inline(always)]
    pub(super) fn count_down(&self) -> bool {
        let (left, is_due) = self.countdown.get().overflowing_sub(1);
        self.countdown.set(left);
        is_due
    }

    /// Starts the next countdown, longer or shorter according to how long the last took.
    #[inline]
    pub(super) fn pace(&self, now: Instant) {
        let took = now.as_nanos().saturating_sub(self.last_reading.replace(now).as_nanos());
        let last = self.stride.get();
        if took < BRISK_NANOS && last == MAX_STRIDE {
            return self.countdown.set(MAX_STRIDE - 1);
        }
        // When it was too long, as many ticks as would have been brisk.
        let next = if took < BRISK_NANOS {
            2 * last
        } else {
            (u64::from(last) * BRISK_NANOS / took) as u32
        };
        self.stride.set(next.clamp(1, MAX_STRIDE));
        self.countdown.set(self.stride.get() - 1);
    }
}

impl Worker {
    /// When a timer is next due. Poll by then, or keepalives and timeouts will be late.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.schedule.borrow().first().map(|(deadline, _)| deadline)
    }

    /// Keeps timers running from a hot path, mostly for a decrement and a branch.
    #[inline(always)]
    pub(crate) fn tick(&self) {
        if self.timers.count_down() {
            self.read_clock();
        }
    }

    #[cold]
    #[inline(never)]
    fn read_clock(&self) {
        let now = self.now();
        self.timers.pace(now);
        if now >= self.timers.quiet_until.get() {
            self.run_timers(now);
        }
    }

    /// Runs the tasks that are due. Only one that gives up on a connection enters the kernel.
    #[inline(never)]
    pub(crate) fn run_timers(&self, now: Instant) {
        let timers = &self.timers;
        let next_due = || timers.schedule.borrow().first().filter(|&(deadline, _)| deadline <= now);
        while let Some((_, slot)) = next_due() {
            timers.schedule.borrow_mut().set(slot, None);
            if let Some(next) = timers.task(slot).and_then(|task| task.run(self, now)) {
                // Not within this call, even on a clock that has reached its end.
                let later = next.max(now + Duration::from_nanos(1));
                timers.schedule.borrow_mut().set(slot, (later > now).then_some(later));
            }
        }
        timers.quiet_until.set(self.next_deadline().unwrap_or(Instant::MAX));
    }
}

/// A task's place among a worker's timers. Dropping it cancels the task.
pub(crate) struct Timer<'w> {
    pub(super) worker: &'w Worker,
    pub(super) slot: usize,
}

impl<'w> Timer<'w> {
    pub(crate) fn new(worker: &'w Worker, task: Rc<dyn Task>) -> Self {
        let mut slots = worker.timers.slots.borrow_mut();
        let slot = slots.free.pop().unwrap_or_else(|| {
            worker.timers.schedule.borrow_mut().add_slot();
            slots.tasks.push(None);
            slots.tasks.len() - 1
        });
        slots.tasks[slot] = Some(task);
        Self { worker, slot }
    }

    /// Replaces the time at which the task runs. This does not allocate.
    pub(crate) fn set(&self, deadline: Option<Instant>) {
        let timers = &self.worker.timers;
        timers.schedule.borrow_mut().set(self.slot, deadline);
        timers.quiet_until.set(timers.quiet_until.get().min(deadline.unwrap_or(Instant::MAX)));
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.set(None);
        let mut slots = self.worker.timers.slots.borrow_mut();
        slots.free.push(self.slot);
        // A task can hold a waker, whose drop is the program's code.
        let task = slots.tasks[self.slot].take();
        drop(slots);
        drop(task);
    }
}
