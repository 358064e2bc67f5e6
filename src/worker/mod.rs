//! Workers: one thread's share of a device, and the one engine that makes progress on it.
#![allow(unsafe_code)]

#[cfg(feature = "std")]
mod alarm;
mod any;
mod bundle;
mod deadline;
mod pace;
mod remote;
mod schedule;
mod sleep;
mod state;
mod stats;
mod tasks;
mod wait;

#[cfg(feature = "std")]
pub(crate) use alarm::{Alarm, Snooze};
pub use any::{Any, Waitable};
pub(crate) use any::{Source, Status};
pub use bundle::{Bundle, Bundled, Parcel, Portable};
pub(crate) use bundle::{Resident, portable};
pub use deadline::Deadline;
pub(crate) use pace::Ticker;
pub(crate) use remote::RemoteMark;
pub(crate) use state::{Lease, Polled, WorkerState};
pub use stats::WorkerStats;
pub(crate) use tasks::{Task, TaskHandle};
pub(crate) use wait::{Attempt, Scope, wait_on};

use crate::{Clock, Device, Doorbell, Error, Instant};
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::ffi::c_int;
use core::fmt;
use core::time::Duration;

/// One thread's share of a device: a doorbell register, completion queues and timers.
///
/// Queue pairs borrow their worker, and it is not `Sync`, so they stay on its thread and nothing
/// needs a lock. A worker that has none can move to another thread.
///
/// The library starts no thread. Keepalives, timeouts, large payloads, closes and futures advance while
/// the worker is driven, which any poll or wait on any of its endpoints does. None of those takes
/// anything from another: what is ready stays so until its owner has drained it.
pub struct Worker {
    state: Rc<WorkerState>,
}

// SAFETY: every other owner of the `Rc`s in a worker borrows it, and has a `Drop` that makes the
// borrow last until then, so it can move only when they are gone or forgotten. Its tasks hold none of
// the program's values but wakers and hooks, which are `Send`. What the workers of one RPC server share
// is touched only on that server's thread. libibverbs' objects belong to no thread, and each doorbell is
// flushed as it is rung.
unsafe impl Send for Worker {}

/// Something that a worker has to tell its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The queue pair with this [token](crate::QueuePair::set_token) may have completions, has
    /// failed, or may have room after it was [full](crate::PostError::Full). It is named again only
    /// for what is new, so poll it until it has no more.
    ///
    /// It also names a connection that has ended, and a listener or handshake that can go on. Taking
    /// it takes nothing from a fan-in, a server or a future that waits for the same endpoint.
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

impl Worker {
    pub(crate) fn new(device: &Device, clock: Box<dyn Clock>) -> Result<Self, Error> {
        Ok(Self { state: Rc::new(WorkerState::new(device, clock)?) })
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> &Rc<WorkerState> {
        &self.state
    }

    /// The device that it is a share of.
    #[inline]
    pub fn device(&self) -> &Device {
        self.state.device()
    }

    /// How it rings in a lone request.
    pub fn doorbell(&self) -> Doorbell {
        self.state.dispatcher.doorbells.kind().0
    }

    /// Why it rings that way, in words.
    pub fn doorbell_reason(&self) -> &'static str {
        self.state.dispatcher.doorbells.kind().1
    }

    /// The time by its clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.state.now()
    }

    /// One turn of a wait loop: a pause hint on a card, and a chance to run for a software device.
    #[inline]
    pub fn relax(&self) {
        self.state.relax();
    }

    /// Advances all that is due, and gives the next event if there is one. This never waits, and
    /// enters the kernel only once in each [check interval](Self::set_check_interval).
    pub fn poll(&self) -> Option<Event> {
        self.state.progress_with_kernel(self.now());
        self.state.next_event()
    }

    /// The next event, or `None` at `deadline`. It spins for a [while](Self::set_spin), then sleeps.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Option<Event> {
        let (state, deadline) = (&self.state, deadline.into().on(&self.state));
        wait_on(core::slice::from_ref(state), Scope::Everything, deadline, || {
            state.next_event().into()
        })
    }

    /// Gets ready to sleep on [`descriptor`](Self::descriptor). If this says `false` there is more to
    /// do already, so [`poll`](Self::poll) instead, and try again whatever has no token.
    ///
    /// After `true`, the descriptor turns readable at the next completion, device event, handshake
    /// message, timer or answer from another thread, even one that comes before the sleep begins. It may also do so for nothing.
    /// Level- and edge-triggered waits both work. Arm again after any other use of the worker or
    /// its connections. A plain WRITE from a peer makes no completion, and so wakes nobody.
    ///
    /// ```no_run
    /// # fn sleep_until_readable(descriptor: i32) {}
    /// # let worker = bluebell::Device::open_default()?.worker()?;
    /// loop {
    ///     while let Some(event) = worker.poll() {
    ///         println!("{event:?}");
    ///     }
    ///     if worker.arm()? {
    ///         sleep_until_readable(worker.descriptor());
    ///     }
    /// }
    /// # Ok::<(), bluebell::Error>(())
    /// ```
    pub fn arm(&self) -> Result<bool, Error> {
        let state = &self.state;
        let (armed, wakes) = (state.arm(), state.lists.wakes());
        // A CQE that came before the arm need not raise an event, so look after it.
        let now = state.now();
        state.progress(now, Polled::NOTHING);
        state.set_countdown(now);
        // A task that has just been woken may need this thread to run.
        let has_news = state.lists.has_unnamed_news.take() || state.lists.wakes() != wakes;
        armed.map(|()| state.can_sleep() && !state.has_event() && !has_news)
    }

    /// The one descriptor to sleep on after [`arm`](Self::arm). Wait for input, but do not read it.
    /// It is open for as long as the worker lives.
    pub fn descriptor(&self) -> c_int {
        self.state.sleep.descriptor()
    }

    /// When a timer is next due. Poll by then, or keepalives and timeouts will be late.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.state.tasks.next_deadline()
    }

    /// What it has done so far.
    pub fn stats(&self) -> WorkerStats {
        crate::stats::Source::read(&*self.state.counters)
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> crate::stats::Reader<WorkerStats> {
        crate::stats::Reader::new(self.state.counters.clone())
    }

    /// How long every wait on this worker spins before it sleeps; 50 µs by default.
    pub fn set_spin(&self, spin: Duration) {
        self.state.sleep.spin.set(spin);
    }

    /// How often [`poll`](Self::poll) asks the kernel for device events and handshake messages; every
    /// 10 ms by default. With `None` it never does, and only [`arm`](Self::arm) finds them.
    pub fn set_check_interval(&self, interval: Option<Duration>) {
        self.state.sleep.set_check_interval(interval);
    }
}

#[cfg(feature = "std")]
impl std::os::fd::AsRawFd for Worker {
    fn as_raw_fd(&self) -> c_int {
        self.descriptor()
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
