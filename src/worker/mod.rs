//! Workers: one thread's share of a device.
#![allow(unsafe_code)]

#[cfg(feature = "std")]
mod alarm;
mod schedule;
mod sleep;
mod timers;
mod wakeup;

#[cfg(feature = "std")]
pub(crate) use alarm::Alarm;
pub(crate) use timers::{Task, Timer};
pub(crate) use wakeup::Wakeup;

use crate::queue::Home;
use crate::{Clock, Device, Doorbell, Error, Instant};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::cell::RefCell;
use core::fmt;

/// The CQEs that one poll takes from each completion queue, so that none can starve the others.
const BUDGET: usize = 32;

/// One thread's share of a device: a doorbell register, completion queues and timers.
///
/// Queue pairs borrow their worker, and it is not `Sync`, so they stay on its thread and nothing
/// needs a lock. A worker that has none can move to another thread.
///
/// The library starts no thread. Keepalives, timeouts and futures advance only while the worker is
/// driven: by [`poll`](Self::poll), by [`wait`](Self::wait), or by using any of its connections.
pub struct Worker {
    timers: timers::Timers,
    wakers: wakeup::Wakers,
    /// Events that are not a queue pair's.
    events: RefCell<VecDeque<Event>>,
    sleep: sleep::Sleep,
    home: Rc<Home>,
    clock: Box<dyn Clock>,
}

// SAFETY: every other owner of the `Rc`s in a worker borrows it, and has a `Drop` that makes the
// borrow last until then, so it can move only when they are gone or forgotten. Its timers hold none
// of the program's values but wakers, which are `Send`. libibverbs' objects belong to no thread, and
// each doorbell is flushed as it is rung.
unsafe impl Send for Worker {}

/// Something that a worker has to tell its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The queue pair with this [token](crate::QueuePair::set_token) may have completions, has
    /// failed, or may have room after it was [full](crate::PostError::Full). It is named again only
    /// for what is new, so poll it until it has no more.
    ///
    /// It also names a connection that has ended, and a listener or handshake that can go on.
    Ready(u64),
    /// A port has come up.
    PortActive {
        /// Its number.
        port: u8,
    },
    /// A port has gone down. Its connections fail unless it is back before their retries run out.
    PortDown {
        /// Its number.
        port: u8,
    },
    /// A port's GID table or LID has changed. New queue pairs use the new one; those that used an
    /// address that is gone will fail.
    AddressChanged {
        /// The port's number.
        port: u8,
    },
    /// The device has failed or been removed, and every queue pair with it. Open it again.
    DeviceFailed,
}

impl Device {
    /// Creates a worker that tells time by the system's monotonic clock.
    #[cfg(feature = "std")]
    pub fn worker(&self) -> Result<Worker, Error> {
        Worker::new(
            self,
            self.provider().clock().unwrap_or_else(|| Box::new(crate::os::system_clock())),
        )
    }

    /// Creates a worker that tells time by `clock`.
    pub fn worker_with_clock(&self, clock: impl Clock) -> Result<Worker, Error> {
        Worker::new(self, Box::new(clock))
    }
}

impl Worker {
    fn new(device: &Device, clock: Box<dyn Clock>) -> Result<Self, Error> {
        let home = Home::new(device)?;
        Ok(Self {
            timers: Default::default(),
            wakers: Default::default(),
            events: Default::default(),
            sleep: sleep::Sleep::new(&home)?,
            home,
            clock,
        })
    }

    /// The device that it is a share of.
    #[inline]
    pub fn device(&self) -> &Device {
        self.home.device()
    }

    /// How it rings in a lone request.
    pub fn doorbell(&self) -> Doorbell {
        self.home.doorbell().0
    }

    /// Why it rings that way, in words.
    pub fn doorbell_reason(&self) -> &'static str {
        self.home.doorbell().1
    }

    /// The time by its clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// One turn of a wait loop: a pause hint on a card, and a chance to run for a software device.
    #[inline]
    pub fn relax(&self) {
        self.device().provider().relax();
    }

    /// The next event, if there is one. This never waits. It runs the timers that are due, and enters
    /// the kernel only once in each [check interval](Self::set_check_interval).
    pub fn poll(&self) -> Option<Event> {
        if !self.home.any_ready() {
            self.home.for_each_cq(|cq| cq.dispatch(BUDGET));
        }
        if self.timers.count_down() || !self.home.any_ready() {
            let now = self.now();
            self.timers.pace(now);
            self.run_timers(now);
            self.check_descriptors_if_due(now);
        }
        if let Some(event) = self.events.borrow_mut().pop_front() {
            return Some(event);
        }
        self.next_ready().map(Event::Ready)
    }

    /// The token of the next queue pair that an earlier poll found ready.
    #[inline]
    pub(crate) fn next_ready(&self) -> Option<u64> {
        let (number, token) = self.home.next_ready()?;
        self.wakers.wake(number);
        Some(token)
    }

    /// A repeated event moves to the back, which bounds the queue and keeps a port's last state last.
    fn raise(&self, event: Event) {
        let mut events = self.events.borrow_mut();
        events.retain(|&earlier| earlier != event);
        events.push_back(event);
    }

    #[inline]
    pub(crate) fn home(&self) -> &Rc<Home> {
        &self.home
    }
}

/// The [`descriptor`](Worker::descriptor) to sleep on.
#[cfg(feature = "std")]
impl std::os::fd::AsFd for Worker {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        // SAFETY: the worker owns the descriptor, and closes it only when it is dropped.
        unsafe { std::os::fd::BorrowedFd::borrow_raw(self.descriptor()) }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("device", self.device())
            .field("doorbell", &self.doorbell())
            .finish()
    }
}
