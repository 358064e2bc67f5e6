//! The one descriptor that a worker sleeps on, and the news that comes through it.

use super::remote::RemoteMarks;
use super::{Event, WorkerState};
use crate::device::Subscription;
use crate::os::descriptor::{Countdown, Epoll};
use crate::provider::AsyncEvent;
use crate::queue::Dispatcher;
use crate::work::op;
use crate::{Error, Instant, RemoteSpan};
use alloc::sync::Arc;
use core::cell::Cell;
use core::ffi::c_int;
use core::time::Duration;

// What a ready descriptor is. Any lower key is that of the task that watches it.
const CHANNEL: u64 = u64::MAX;
const DEVICE: u64 = u64::MAX - 1;
const COUNTDOWN: u64 = u64::MAX - 2;
const REMOTE: u64 = u64::MAX - 3;

/// How often a busy worker asks the kernel for its news, unless told otherwise.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Sleep {
    pub epoll: Epoll,
    countdown: Countdown,
    subscription: Arc<Subscription>,
    pub remote: Arc<RemoteMarks>,
    /// A stepped simulator does nothing while its only thread sleeps.
    pub is_stepped: bool,
    pub spin: Cell<Duration>,
    check_interval: Cell<Option<Duration>>,
    next_check: Cell<Instant>,
    has_device_failed: Cell<bool>,
}

impl Sleep {
    pub fn new(dispatcher: &Dispatcher) -> Result<Self, Error> {
        let device = dispatcher.device();
        let (epoll, countdown, subscription) =
            (Epoll::new()?, Countdown::new()?, device.subscribe()?);
        epoll.add(dispatcher.channel_descriptor(), CHANNEL)?;
        epoll.add(device.provider().event_descriptor(), DEVICE)?;
        epoll.add(subscription.descriptor(), DEVICE)?;
        epoll.add(countdown.raw(), COUNTDOWN)?;
        let remote = RemoteMarks::new()?;
        epoll.add(remote.bell.raw(), REMOTE)?;
        Ok(Self {
            remote,
            epoll,
            countdown,
            subscription,
            is_stepped: device.provider().clock().is_some(),
            spin: Duration::from_micros(50).into(),
            check_interval: Some(CHECK_INTERVAL).into(),
            next_check: Cell::default(),
            has_device_failed: Cell::new(false),
        })
    }

    pub fn descriptor(&self) -> c_int {
        self.epoll.raw()
    }

    pub fn set_check_interval(&self, interval: Option<Duration>) {
        self.check_interval.set(interval);
        self.next_check.set(Instant::default());
    }

    /// Whether to ask the kernel for its news now. If so, the next interval starts.
    #[inline]
    pub fn is_check_due(&self, now: Instant) -> bool {
        let interval = self.check_interval.get().filter(|_| now >= self.next_check.get());
        interval.inspect(|&interval| self.next_check.set(now + interval)).is_some()
    }
}

impl WorkerState {
    /// Has the descriptor turn readable at the next CQE. Make progress afterwards.
    pub(super) fn arm(&self) -> Result<(), Error> {
        // Events are counted first, since the device ignores an arm with a stale count.
        self.check_descriptors();
        // A failed device refuses, and has no more to say.
        self.dispatcher.arm(self.sleep.has_device_failed.get())
    }

    /// Has the descriptor turn readable when the next timer is due.
    pub(super) fn set_countdown(&self, now: Instant) {
        self.sleep.countdown.set(self.tasks.next_deadline().map(|deadline| deadline - now));
    }

    /// Asks the kernel for completion events, device events and input on sockets.
    #[cold]
    pub(super) fn check_descriptors(&self) {
        let mut is_removed = false;
        self.sleep.epoll.for_each_ready(|key, is_broken| {
            match key {
                CHANNEL => self.dispatcher.take_events(),
                DEVICE => {
                    self.device().broadcast_events();
                    self.sleep
                        .subscription
                        .take()
                        .into_iter()
                        .for_each(|event| self.take_in(event));
                }
                COUNTDOWN => {}
                REMOTE => self.sleep.remote.bell.silence(),
                task => self.lists.due.mark(task as u32),
            }
            is_removed |= is_broken && matches!(key, CHANNEL | DEVICE);
        });
        if is_removed {
            // A removed device's descriptors stay in error, and so would never let anyone sleep again
            // (Linux's `uverbs_main.c`, `ib_uverbs_event_poll`).
            self.sleep.epoll.remove(self.dispatcher.channel_descriptor());
            self.sleep.epoll.remove(self.device().provider().event_descriptor());
            self.take_in(AsyncEvent::DeviceFailed);
        }
    }

    fn take_in(&self, event: AsyncEvent) {
        match event {
            AsyncEvent::PortActive { port } => self.raise(Event::PortActive { port }),
            AsyncEvent::PortDown { port } => self.raise(Event::PortDown { port }),
            AsyncEvent::AddressChanged { port } => self.raise(Event::AddressChanged { port }),
            AsyncEvent::QueuePairFailed { qpn } => {
                // The number may since have gone to a new queue pair. An empty WRITE is flushed on
                // one that has failed and harmless on any other; if it does not fit, other work is.
                if let Some(queues) = self.dispatcher.queue_pair(qpn) {
                    let _ = queues.send.post_control(op::write((), RemoteSpan::EMPTY));
                }
            }
            AsyncEvent::LastReceive { .. } => {}
            AsyncEvent::DeviceFailed => {
                self.dispatcher.queue_pairs().iter().for_each(|queues| drop(queues.reset()));
                if !self.sleep.has_device_failed.replace(true) {
                    self.raise(Event::DeviceFailed);
                }
            }
        }
    }
}
