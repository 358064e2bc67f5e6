//! The waking of a future that waits on a queue pair.

use super::{Task, Timer};
use crate::{Instant, Worker};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::task::Waker;
use hashbrown::HashMap;

/// The futures' wakers, by queue pair number.
#[derive(Default)]
pub(super) struct Wakers(RefCell<HashMap<u32, Rc<Waiting>>>);

#[derive(Default)]
struct Waiting(Cell<Option<Waker>>);

impl Waiting {
    fn wake(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl Task for Waiting {
    fn run(&self, _: &Worker, _: Instant) -> Option<Instant> {
        self.wake();
        None
    }
}

impl Wakers {
    #[inline]
    pub(super) fn wake(&self, number: u32) {
        let waiting = self.0.borrow().get(&number).cloned();
        if let Some(waiting) = waiting {
            waiting.wake();
        }
    }
}

/// One queue pair's entry among the wakers.
pub(crate) struct Wakeup<'w> {
    timer: Timer<'w>,
    waiting: Rc<Waiting>,
    number: u32,
}

impl<'w> Wakeup<'w> {
    pub(crate) fn new(worker: &'w Worker, number: u32) -> Self {
        let waiting = Rc::new(Waiting::default());
        worker.wakers.0.borrow_mut().insert(number, Rc::clone(&waiting));
        Self { timer: Timer::new(worker, waiting.clone()), waiting, number }
    }

    /// Wakes `waker` once: when the worker next names the queue pair, or at `deadline`.
    pub(crate) fn set(&self, waker: &Waker, deadline: Instant) {
        let kept = self.waiting.0.take().filter(|old| old.will_wake(waker));
        self.waiting.0.set(Some(kept.unwrap_or_else(|| waker.clone())));
        self.timer.set(Some(deadline));
    }
}

impl Drop for Wakeup<'_> {
    fn drop(&mut self) {
        self.timer.worker.wakers.0.borrow_mut().remove(&self.number);
    }
}
