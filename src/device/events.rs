//! A device's asynchronous events, which one descriptor gives and every worker has to hear.

use crate::os::descriptor::Bell;
use crate::provider::AsyncEvent;
use crate::{Device, Error};
use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ffi::c_int;
use hashbrown::HashSet;

/// The most events kept for a worker that is not polled. The oldest make way.
const CAPACITY: usize = 4096;

/// How often to look for a last receive's event. Each look is a system call, so these take some
/// tens of milliseconds. They are counted, since a caller's clock may stand still during a drop.
const LOOKS: usize = 100_000;

/// Where a device's events go.
#[derive(Default)]
pub(super) struct Subscribers {
    subscriptions: Vec<Weak<Subscription>>,
    /// The queue pairs that have ended their last shared receive, until they are closed.
    drained: HashSet<u32>,
}

/// The events that one worker has yet to see.
pub(crate) struct Subscription {
    events: spin::Mutex<VecDeque<AsyncEvent>>,
    bell: Bell,
}

impl Subscription {
    /// Readable while there are events.
    pub(crate) fn descriptor(&self) -> c_int {
        self.bell.raw()
    }

    pub(crate) fn take(&self) -> VecDeque<AsyncEvent> {
        // In this order, an event that comes in between rings again.
        self.bell.silence();
        core::mem::take(&mut self.events.lock())
    }

    fn deliver(&self, event: AsyncEvent) {
        let mut events = self.events.lock();
        if events.len() == CAPACITY {
            events.pop_front();
        }
        events.push_back(event);
        drop(events);
        self.bell.ring();
    }
}

impl Device {
    pub(crate) fn subscribe(&self) -> Result<Arc<Subscription>, Error> {
        let subscription =
            Arc::new(Subscription { events: Default::default(), bell: Bell::new()? });
        // What happened before is not news to this worker.
        self.broadcast_events();
        let subscriptions = &mut self.0.subscribers.lock().subscriptions;
        subscriptions.retain(|subscription| subscription.strong_count() > 0);
        subscriptions.push(Arc::downgrade(&subscription));
        Ok(subscription)
    }

    /// Copies the events that wait into every subscription. Whichever worker notices them first does this.
    pub(crate) fn broadcast_events(&self) {
        // Held throughout, so that every worker sees the events in the device's order.
        let Subscribers { subscriptions, drained } = &mut *self.0.subscribers.lock();
        for event in core::iter::from_fn(|| self.provider().next_event()).take(CAPACITY) {
            if let AsyncEvent::LastReceive { qpn } = event {
                drained.insert(qpn);
            } else {
                subscriptions
                    .iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|subscription| subscription.deliver(event));
            }
        }
    }

    /// Waits a little for a failed queue pair to end its last shared receive. Destroying it before
    /// then can lose that receive (Linux's `verbs.c`, `__ib_drain_srq`).
    pub(crate) fn await_last_receive(&self, qpn: u32) {
        let looks = if self.provider().description().announces_last_receive { LOOKS } else { 0 };
        for _ in 0..looks {
            self.broadcast_events();
            if self.0.subscribers.lock().drained.contains(&qpn) {
                return;
            }
            self.provider().relax();
        }
    }

    /// Forgets a destroyed queue pair, whose number will be given out again.
    pub(crate) fn forget_queue_pair(&self, qpn: u32) {
        self.0.subscribers.lock().drained.remove(&qpn);
    }
}
