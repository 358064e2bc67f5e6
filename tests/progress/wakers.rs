//! An executor's code runs only when nothing is borrowed, and a task that was woken keeps its thread awake.

use std::cell::RefCell;
use std::net::TcpStream;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bluebell::connect::{Connection, Listener};
use bluebell::sim::Simulator;
use bluebell::{Any, Waitable, Worker};

use crate::support::{LONG, workers};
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

/// The listener has no token, so no event stands in for the wake-up.
#[test]
fn arming_refuses_sleep_if_it_has_woken_a_task() {
    let sim = Simulator::new();
    let [worker] = workers(&sim);
    let listener = Listener::<Connection>::bind(&worker, "127.0.0.1:0").unwrap();
    let sources: [&dyn Waitable; 1] = [&listener];
    let (task, mut any) = (Task::new(), pin!(worker.any(&sources)));
    assert_eq!(task.poll(|context| any.as_mut().poll(context)), Poll::Pending);

    let _caller = TcpStream::connect(listener.local_addr()).unwrap();
    let until = Instant::now() + LONG;
    while worker.arm().unwrap() {
        assert!(!task.is_woken(), "the thread would sleep with a task to run");
        assert!(Instant::now() < until);
    }
    assert_eq!(task.poll(|context| any.as_mut().poll(context)), Poll::Ready(0));
    assert!(worker.arm().unwrap());
}
