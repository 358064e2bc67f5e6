//! What a worker's endpoints share, and the routine that advances them all.

use super::pace::Pace;
use super::sleep::Sleep;
use super::stats::WorkerCounters;
use super::tasks::Tasks;
use super::{Event, Worker};
use crate::backend::{CqRing, Side};
use crate::queue::{Dispatcher, ReadyLists};
use crate::{Clock, Device, Error, Instant};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::sync::Arc;
use core::cell::{Cell, RefCell};
use core::marker::PhantomData;

/// Endpoints hold this by `Rc` and borrow nothing, so that the worker can run their tasks.
pub(crate) struct WorkerState {
    pub(super) pace: Pace,
    pub(super) tasks: Tasks,
    pub(super) counters: Arc<WorkerCounters>,
    /// Events that are not an endpoint's.
    device_events: RefCell<VecDeque<Event>>,
    /// A bit for each port whose last event said that it is down.
    ports_down: Cell<u64>,
    is_in_hook: Cell<bool>,
    pub(super) sleep: Sleep,
    pub dispatcher: Rc<Dispatcher>,
    pub lists: Rc<ReadyLists>,
    clock: Box<dyn Clock>,
}

/// Ties a handle to its worker's thread until the handle is dropped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lease<'w>(PhantomData<&'w Worker>);

// Without this the borrow would end at the handle's last use. The worker could then go to another
// thread, while this one still had counts of its `Rc`s to give up.
impl Drop for Lease<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}

/// What the caller of [`WorkerState::progress`] polls itself. Leaving that alone keeps its messages on
/// the fast path.
#[derive(Clone, Copy)]
pub(crate) struct Polled<'a> {
    pub cq: Option<&'a CqRing>,
    /// The key of a task that [polls](super::TaskHandle::poll_again).
    pub task: Option<u32>,
}

impl Polled<'_> {
    pub const NOTHING: Self = Self { cq: None, task: None };
}

impl WorkerState {
    pub(super) fn new(device: &Device, clock: Box<dyn Clock>) -> Result<Self, Error> {
        let dispatcher = Dispatcher::new(device)?;
        Ok(Self {
            pace: Pace::new(),
            tasks: Tasks::new(),
            counters: Arc::default(),
            device_events: RefCell::default(),
            ports_down: Cell::new(0),
            is_in_hook: Cell::new(false),
            sleep: Sleep::new(&dispatcher)?,
            lists: Rc::clone(&dispatcher.lists),
            dispatcher,
            clock,
        })
    }

    #[inline]
    pub fn device(&self) -> &Device {
        self.dispatcher.device()
    }

    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    #[inline]
    pub fn relax(&self) {
        self.device().provider().relax();
    }

    /// Takes in completions, runs timers, and advances whatever is due on any endpoint.
    ///
    /// This runs the program's wakers and hooks, so the caller must have no endpoint's state borrowed.
    /// It enters the kernel only to give up on a connection or to register a large payload.
    #[inline(never)]
    pub fn progress(&self, now: Instant, polled: Polled<'_>) {
        self.counters.turns.add(1);
        self.pace.restart(now);
        self.dispatcher.dispatch_side(Side::Receives, polled.cq);
        self.dispatcher.dispatch_side(Side::Sends, polled.cq);
        self.tasks.run_timers(now, &self.counters);
        self.tasks.run_pollers(polled.task);
        self.run_due();
    }

    /// As [`progress`](Self::progress), and asks the kernel for its news if that is due.
    pub fn progress_with_kernel(&self, now: Instant) {
        if self.sleep.is_check_due(now) {
            self.check_descriptors();
        }
        self.progress(now, Polled::NOTHING);
    }

    /// The part of [`progress`](Self::progress) that finds new messages, for the start of a round of
    /// turns. It does not read the clock.
    #[inline(never)]
    pub fn find_messages(&self) {
        self.dispatcher.dispatch_side(Side::Receives, None);
        self.run_due();
    }

    #[inline(always)]
    fn run_due(&self) {
        if self.sleep.remote.any() {
            self.counters.remote_wakes.add(1);
            self.tasks.run_remotely_marked(&self.sleep.remote);
        }
        if !self.lists.due.is_empty() {
            self.tasks.run_due(&self.lists.due);
        }
        if self.lists.has_woken() {
            self.lists.wake();
        }
    }

    /// Whether the worker itself has nothing left to do until its descriptor turns readable.
    pub(super) fn can_sleep(&self) -> bool {
        self.dispatcher.is_armed()
            && self.lists.due.is_empty()
            && !self.lists.has_woken()
            && !self.sleep.remote.any()
    }

    pub(super) fn has_event(&self) -> bool {
        !self.lists.events.is_empty() || !self.device_events.borrow().is_empty()
    }

    #[inline]
    pub fn next_event(&self) -> Option<Event> {
        let device_event = self.device_events.borrow_mut().pop_front();
        device_event.or_else(|| self.lists.next_token().map(Event::Ready))
    }

    /// A repeated event moves to the back, which bounds the queue and keeps a port's last state last.
    pub(super) fn raise(&self, event: Event) {
        self.counters.device_events.add(1);
        crate::stats::trace!(warn, ?event, "the device reports");
        self.ports_down.update(|down| match event {
            Event::PortDown { port } => down | port_bit(port),
            Event::PortActive { port } => down & !port_bit(port),
            _ => down,
        });
        let mut events = self.device_events.borrow_mut();
        events.retain(|&earlier| earlier != event);
        events.push_back(event);
        self.lists.wake_later(&self.lists.events.wakers);
    }

    #[cfg(feature = "std")]
    pub fn is_port_down(&self, port: u8) -> bool {
        self.ports_down.get() & port_bit(port) != 0
    }

    /// Runs the program's hooks through `run`, unless this is called from within one.
    pub fn run_hooks(&self, run: impl FnOnce()) {
        struct Reset<'a>(&'a Cell<bool>);

        impl Drop for Reset<'_> {
            fn drop(&mut self) {
                self.0.set(false);
            }
        }

        if !self.is_in_hook.replace(true) {
            let _even_on_panic = Reset(&self.is_in_hook);
            run();
        }
    }
}

fn port_bit(port: u8) -> u64 {
    1_u64.checked_shl(port.into()).unwrap_or(0)
}
