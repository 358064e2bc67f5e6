//! Sleeping on one descriptor, with no lost wake-up.

use crate::device::Inbox;
use crate::os::descriptor::{self, Countdown, Epoll};
use crate::provider::AsyncEvent;
use crate::queue::Home;
use crate::{Deadline, Error, Event, Instant, RemoteSpan, Worker};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::c_int;
use core::time::Duration;

// What a ready descriptor is. Any lower key is the slot of the timer that watches it.
const CHANNEL: u64 = u64::MAX;
const DEVICE: u64 = u64::MAX - 1;
const COUNTDOWN: u64 = u64::MAX - 2;

pub(super) struct Sleep {
    pub(super) epoll: Epoll,
    countdown: Countdown,
    inbox: Arc<Inbox>,
    /// A stepped simulator does nothing while its only thread sleeps.
    is_stepped: bool,
    spin: Cell<Duration>,
    check_interval: Cell<Option<Duration>>,
    next_check: Cell<Instant>,
}

impl Sleep {
    pub(super) fn new(home: &Home) -> Result<Self, Error> {
        let device = home.device();
        let (epoll, countdown, inbox) = (Epoll::new()?, Countdown::new()?, device.subscribe()?);
        epoll.add(home.channel_descriptor(), CHANNEL)?;
        epoll.add(device.provider().event_descriptor(), DEVICE)?;
        epoll.add(inbox.descriptor(), DEVICE)?;
        epoll.add(countdown.raw(), COUNTDOWN)?;
        Ok(Self {
            epoll,
            countdown,
            inbox,
            is_stepped: device.provider().clock().is_some(),
            spin: Duration::from_micros(50).into(),
            check_interval: Some(Duration::from_millis(10)).into(),
            next_check: Cell::default(),
        })
    }
}

impl Worker {
    /// Gets ready to sleep on [`descriptor`](Self::descriptor). If this says `false` there are
    /// events already, so [`poll`](Self::poll) instead.
    ///
    /// After `true`, the descriptor turns readable at the next completion, device event, handshake
    /// message or timer, even one that comes before the sleep begins. It may also do so for nothing.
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
        self.arm_queues()?;
        Ok(!self.home.any_ready() && self.events.borrow().is_empty())
    }

    fn arm_queues(&self) -> Result<(), Error> {
        // Events are counted first, since the device ignores an arm with a stale count.
        self.check_descriptors();
        let now = self.now();
        self.run_timers(now);
        let mut outcome = Ok(());
        self.home.for_each_cq(|cq| {
            if let Err(error) = cq.arm() {
                outcome = Err(error);
            }
            // A CQE that came before the arm need not raise an event, so look after it.
            cq.dispatch_all();
        });
        self.sleep.countdown.set(self.next_deadline().map(|deadline| deadline - now));
        outcome
    }

    /// The one descriptor to sleep on after [`arm`](Self::arm). Wait for input, but do not read it.
    /// It is open for as long as the worker lives.
    pub fn descriptor(&self) -> c_int {
        self.sleep.epoll.raw()
    }

    /// The next event, or `None` at `deadline`. It spins for a [while](Self::set_spin), then sleeps.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Option<Event> {
        let deadline = deadline.into().on(self);
        let mut event = None;
        let found = |worker: &Self| {
            event = worker.poll();
            event.is_some()
        };
        self.spin_then_sleep(deadline, found, |worker| worker.arm() == Ok(true));
        event
    }

    /// Waits for news of one queue pair, and leaves all other events for the program to poll.
    pub(crate) fn wait_for_queue(&self, number: u32, deadline: Instant) {
        let mut others = Vec::new();
        let found = |worker: &Self| {
            worker.home.for_each_cq(|cq| cq.dispatch_all());
            worker.run_timers(worker.now());
            while let Some((ready, _)) = worker.home.next_ready() {
                if !others.contains(&ready) {
                    others.push(ready);
                }
                if ready == number {
                    return true;
                }
            }
            false
        };
        let arm = |worker: &Self| worker.arm_queues().is_ok() && !worker.home.any_ready();
        self.spin_then_sleep(deadline, found, arm);
        // The caller is about to poll its own queue pair, and would otherwise never sleep again.
        for other in others.into_iter().filter(|&other| other != number) {
            self.home.with_queue(other, |core| core.notify());
        }
        self.wakers.wake(number);
    }

    fn spin_then_sleep(
        &self,
        deadline: Instant,
        mut found: impl FnMut(&Self) -> bool,
        arm: impl Fn(&Self) -> bool,
    ) {
        let spin_until = self.now() + self.sleep.spin.get();
        while !found(self) {
            let now = self.now();
            if now >= deadline {
                return;
            }
            if now < spin_until || self.sleep.is_stepped || !arm(self) {
                self.relax();
            } else {
                descriptor::wait(&mut [descriptor::for_input(self.descriptor())], deadline - now);
            }
        }
    }

    /// How long [`wait`](Self::wait) spins before it sleeps; 50 µs by default.
    pub fn set_spin(&self, spin: Duration) {
        self.sleep.spin.set(spin);
    }

    /// How often [`poll`](Self::poll) asks the kernel for device events and handshake messages; every
    /// 10 ms by default. With `None` it never does, and only [`arm`](Self::arm) finds them.
    pub fn set_check_interval(&self, interval: Option<Duration>) {
        self.sleep.check_interval.set(interval);
        self.sleep.next_check.set(Instant::default());
    }

    pub(super) fn check_descriptors_if_due(&self, now: Instant) {
        if now >= self.sleep.next_check.get()
            && let Some(interval) = self.sleep.check_interval.get()
        {
            self.sleep.next_check.set(now + interval);
            self.check_descriptors();
        }
    }

    #[cold]
    fn check_descriptors(&self) {
        self.sleep.epoll.for_each_ready(|key| match key {
            CHANNEL => self.count_completion_events(),
            DEVICE => {
                self.device().broadcast_events();
                self.sleep.inbox.take().into_iter().for_each(|event| self.take_in(event));
            }
            COUNTDOWN => {}
            slot => self.timers.task(slot as usize).iter().for_each(|task| task.input(self)),
        });
    }

    fn count_completion_events(&self) {
        while let Some(queue) = self.device().provider().next_completion_event(self.home.channel())
        {
            self.home.for_each_cq(|cq| {
                if cq.handle() == queue {
                    cq.event_received();
                }
            });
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
                self.home.with_queue(qpn, |core| core.post_control((), RemoteSpan::EMPTY));
            }
            AsyncEvent::LastReceive { .. } => {}
            AsyncEvent::DeviceFailed => {
                self.home.for_each_queue(|core| drop(core.abandon()));
                self.raise(Event::DeviceFailed);
            }
        }
    }
}

#[cfg(feature = "std")]
impl std::os::fd::AsRawFd for Worker {
    fn as_raw_fd(&self) -> c_int {
        self.descriptor()
    }
}
