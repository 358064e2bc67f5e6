//! The least of an executor, which shows a lost wake-up as a future that is never polled again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

pub struct Task {
    woken: AtomicBool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
    }
}

impl Task {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { woken: true.into() })
    }

    pub fn is_woken(&self) -> bool {
        self.woken.load(SeqCst)
    }

    /// Polls only if it has been woken. A task that gets something goes on, so it stays woken.
    pub fn poll<T>(self: &Arc<Self>, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        if !self.woken.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let outcome = poll(&mut Context::from_waker(&Waker::from(self.clone())));
        self.woken.fetch_or(outcome.is_ready(), SeqCst);
        outcome
    }
}
