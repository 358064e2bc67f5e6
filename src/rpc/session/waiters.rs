//! The tasks that wait on one connection.
//!
//! They are woken together. Waking just one to poll for the rest would hang them all whenever that
//! task had turned to something else and left its future unpolled.

use alloc::sync::Arc;
use alloc::task::Wake;
use alloc::vec::Vec;
use core::task::Waker;

/// The lock is never contended: `Waker` demands `Sync`, but only the worker's thread comes here.
pub(super) struct Waiters(spin::Mutex<Vec<Waker>>);

impl Waiters {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(spin::Mutex::new(Vec::with_capacity(capacity))))
    }

    pub(super) fn add(self: &Arc<Self>, waker: &Waker) {
        let wakers = self.0.lock();
        if wakers.last().is_some_and(|last| last.will_wake(waker)) {
            return;
        }
        let full = wakers.len() == wakers.capacity();
        drop(wakers);
        // Futures that are polled without being woken leave duplicates. This clears them.
        if full {
            self.wake_by_ref();
        }
        self.0.lock().push(waker.clone());
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        loop {
            // The lock is released before the executor's code runs.
            let Some(waker) = self.0.lock().pop() else { return };
            waker.wake();
        }
    }
}
