//! An executor's code runs only when nothing is borrowed, and a task that was woken keeps its thread awake.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use bluebell::sim::Simulator;
use bluebell::{Any, Waitable, Worker};

use crate::support::workers;
use crate::task::Task;

thread_local!(static OWNED: RefCell<Option<Any<'static>>> = const { RefCell::new(None) });

/// A task of a one-thread executor, whose future goes with its last waker.
struct Owner;

impl Wake for Owner {
    fn wake(self: Arc<Self>) {}
}

impl Drop for Owner {
    fn drop(&mut self) {
        OWNED.take();
    }
}

#[test]
fn a_waker_that_is_replaced_may_drop_a_future() {
    let sim = Simulator::stepped(1);
    let [worker] = workers(&sim);
    let worker: &'static Worker = Box::leak(Box::new(worker));
    let sources: &'static [&dyn Waitable] = Vec::leak(vec![worker as _]);
    OWNED.set(Some(worker.any(sources)));

    let mut moved = pin!(worker.any(sources));
    for waker in [Waker::from(Arc::new(Owner)), Waker::from(Task::new())] {
        assert_eq!(moved.as_mut().poll(&mut Context::from_waker(&waker)), Poll::Pending);
    }
    assert!(OWNED.take().is_none());
}
