//! The library's own work, which the worker runs when it is due: keepalives, timeouts, pulls, closes.

use super::remote::RemoteMarks;
use super::schedule::Schedule;
use super::stats::WorkerCounters;
use super::{RemoteMark, WorkerState};
use crate::Instant;
use crate::queue::{Entry, ReadyList};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

/// How many more tasks one turn runs than were due at its start, since one can make another due.
const FOLLOW_UPS: usize = 4;

/// The most marks of other threads that one turn sees to, since they can go on adding them.
const REMOTE_MARKS: usize = 256;

/// Something that the worker advances. Nothing of the worker's is borrowed while it runs.
pub(crate) trait Task {
    /// It was marked as due, or asked to be polled.
    fn run(&self);

    /// Its timer has run out.
    fn on_timer(&self, now: Instant);

    /// Another thread may have left something for it under `item`.
    fn on_remote_mark(&self, _item: u32) {}
}

pub(super) struct Tasks {
    /// By key in the list of due tasks.
    all: RefCell<Vec<Option<Weak<dyn Task>>>>,
    schedule: RefCell<Schedule>,
    /// No timer is due before this.
    quiet_until: Cell<Instant>,
    /// The tasks that wait for something which raises no completion. It has the same keys.
    pollers: ReadyList,
}

impl Tasks {
    pub fn new() -> Self {
        let (all, schedule, pollers) = Default::default();
        Self { all, schedule, quiet_until: Instant::MAX.into(), pollers }
    }

    fn get(&self, key: u32) -> Option<Rc<dyn Task>> {
        self.all.borrow().get(key as usize)?.as_ref()?.upgrade()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.schedule.borrow().first().map(|(deadline, _)| deadline)
    }

    pub fn has_pollers(&self) -> bool {
        !self.pollers.is_empty()
    }

    #[inline(always)]
    pub fn run_timers(&self, now: Instant, counters: &WorkerCounters) {
        if now >= self.quiet_until.get() {
            self.run_expired(now, counters);
        }
    }

    #[cold]
    fn run_expired(&self, now: Instant, counters: &WorkerCounters) {
        let next = || self.schedule.borrow().first().filter(|&(deadline, _)| deadline <= now);
        // Bounded, since on a clock that has reached its end a timer is due again at once.
        let most = self.all.borrow().len();
        for (_, slot) in core::iter::from_fn(next).take(most) {
            self.schedule.borrow_mut().set(slot, None);
            counters.timers.add(1);
            self.get(slot as u32).inspect(|task| task.on_timer(now));
        }
        self.quiet_until.set(self.next_deadline().unwrap_or(Instant::MAX));
    }

    #[inline(always)]
    pub fn run_pollers(&self, except: Option<u32>) {
        if self.has_pollers() {
            self.poll_each(except);
        }
    }

    #[inline(never)]
    fn poll_each(&self, except: Option<u32>) {
        for _ in 0..self.pollers.len() {
            match self.pollers.pop() {
                Some(key) if Some(key) == except => self.pollers.mark(key),
                Some(key) => drop(self.get(key).inspect(|task| task.run())),
                None => return,
            }
        }
    }

    #[inline(never)]
    pub fn run_remotely_marked(&self, marks: &RemoteMarks) {
        for (key, item) in core::iter::from_fn(|| marks.pop()).take(REMOTE_MARKS) {
            self.get(key).inspect(|task| task.on_remote_mark(item));
        }
    }

    #[inline(never)]
    pub fn run_due(&self, due: &ReadyList) {
        for key in core::iter::from_fn(|| due.pop()).take(due.len() + FOLLOW_UPS) {
            self.get(key).inspect(|task| task.run());
        }
    }
}

/// A task's place on its worker. Dropping it cancels the task. Only making one allocates.
pub(crate) struct TaskHandle {
    worker: Rc<WorkerState>,
    key: u32,
}

impl TaskHandle {
    /// A place at which nothing runs until a task is [bound](Self::bind) to it.
    pub fn new(worker: &Rc<WorkerState>) -> Self {
        let (tasks, key) = (&worker.tasks, worker.lists.due.add_key());
        let mut all = tasks.all.borrow_mut();
        if key as usize == all.len() {
            all.push(None);
            tasks.schedule.borrow_mut().add_slot();
            tasks.pollers.add_key();
        }
        Self { worker: Rc::clone(worker), key }
    }

    pub fn bind(&self, task: &Rc<impl Task + 'static>) {
        self.worker.tasks.all.borrow_mut()[self.key as usize] = Some(Rc::downgrade(task) as _);
    }

    #[inline(always)]
    pub fn worker(&self) -> &Rc<WorkerState> {
        &self.worker
    }

    #[inline(always)]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Its place among the due tasks, for an endpoint that it is to own.
    pub fn entry(&self) -> Entry {
        Entry { list: Rc::clone(&self.worker.lists.due), key: self.key }
    }

    /// Has the task run at the worker's next turn.
    pub fn mark_due(&self) {
        self.worker.lists.due.mark(self.key);
    }

    /// Has the task run whenever input arrives on a descriptor, until that is closed.
    #[cfg(feature = "std")]
    pub fn watch(&self, descriptor: core::ffi::c_int) -> Result<(), crate::Error> {
        self.worker.sleep.epoll.add_edges(descriptor, self.key.into())
    }

    /// The means for another thread to tell the task of `item`.
    pub fn remote_mark(&self, item: u32) -> RemoteMark {
        self.worker.sleep.remote.mark_for(self.key, item)
    }

    /// Has a task that waits for a plain WRITE run at the next turn. Waits on the worker spin until it has run.
    pub fn poll_again(&self) {
        self.worker.tasks.pollers.mark(self.key);
    }

    pub fn stop_polling(&self) {
        self.worker.tasks.pollers.withdraw(self.key);
    }

    /// Replaces the time at which its timer runs out.
    pub fn set_timer(&self, deadline: Option<Instant>) {
        let tasks = &self.worker.tasks;
        tasks.schedule.borrow_mut().set(self.key as usize, deadline);
        tasks.quiet_until.set(tasks.quiet_until.get().min(deadline.unwrap_or(Instant::MAX)));
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        self.set_timer(None);
        self.stop_polling();
        self.worker.tasks.all.borrow_mut()[self.key as usize] = None;
        self.worker.lists.due.remove_key(self.key);
    }
}

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests {
    use super::*;
    use crate::sim::Simulator;

    struct Counter(core::cell::Cell<u32>);

    impl Task for Counter {
        fn run(&self) {
            self.0.update(|runs| runs + 1);
        }

        fn on_timer(&self, _: Instant) {
            unreachable!("no timer was set");
        }
    }

    #[test]
    fn a_task_that_is_due_runs_once_at_the_next_turn() {
        let worker = Simulator::stepped(1).device().unwrap().worker().unwrap();
        let (handle, counter) = (TaskHandle::new(worker.state()), Rc::new(Counter(0.into())));
        handle.bind(&counter);
        (0..2).for_each(|_| handle.mark_due());
        assert_eq!(counter.0.get(), 0);
        (0..2).for_each(|_| assert_eq!(worker.poll(), None));
        assert_eq!(counter.0.get(), 1);
    }
}
