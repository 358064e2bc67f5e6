//! A device's asynchronous events, which one descriptor gives and every worker has to hear.

use crate::provider::AsyncEvent;
use crate::worker::descriptor::Bell;
use crate::{Device, Error};
use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ffi::c_int;

/// The most events kept for a worker that is not polled. The oldest make way.
const CAPACITY: usize = 4096;

/// The inboxes of a device's workers.
#[derive(Default)]
pub(super) struct Subscribers(spin::Mutex<Vec<Weak<Inbox>>>);

/// The events that one worker has yet to see.
pub(crate) struct Inbox {
    events: spin::Mutex<VecDeque<AsyncEvent>>,
    bell: Bell,
}

impl Inbox {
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
    pub(crate) fn subscribe(&self) -> Result<Arc<Inbox>, Error> {
        let inbox = Arc::new(Inbox { events: Default::default(), bell: Bell::new()? });
        // What happened before is not news to this worker.
        self.broadcast_events();
        let mut subscribers = self.0.subscribers.0.lock();
        subscribers.retain(|inbox| inbox.strong_count() > 0);
        subscribers.push(Arc::downgrade(&inbox));
        Ok(inbox)
    }

    /// Copies the events that wait into every inbox. Whichever worker notices them first does this.
    pub(crate) fn broadcast_events(&self) {
        // Held throughout, so that every worker sees the events in the device's order.
        let subscribers = self.0.subscribers.0.lock();
        for event in core::iter::from_fn(|| self.provider().next_event()).take(CAPACITY) {
            subscribers.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.deliver(event));
        }
    }
}
