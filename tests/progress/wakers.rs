//! An executor's code runs only when nothing is borrowed, and a task that was woken keeps its thread awake.

use std::any;
use std::cell::RefCell;
use std::net::TcpStream;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bluebell::connect::{Connection, Listener};
use bluebell::sim::Simulator;
use bluebell::{Waitable, Worker};

use crate::support::{ECHO, LONG, client, server, workers};
use crate::task::Task;

thread_local!(static OWNED: RefCell<Option<Box<dyn any::Any>>> = const { RefCell::new(None) });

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
    OWNED.set(Some(Box::new(worker.any(sources))));

    let mut moved = pin!(worker.any(sources));
    for waker in [Waker::from(Arc::new(Owner)), Waker::from(Task::new())] {
        assert_eq!(moved.as_mut().poll(&mut Context::from_waker(&waker)), Poll::Pending);
    }
    assert!(OWNED.take().is_none());
}

#[test]
fn a_waker_that_a_call_lets_go_may_drop_another_call() {
    let sim = Simulator::stepped(1);
    let [near, far]: &'static [Worker; 2] = Box::leak(Box::new(workers(&sim)));
    let mut server = server();
    let client = client(near, far, &mut server);
    let owning_call = || {
        OWNED.set(Some(Box::new(client.call(ECHO, &0, LONG).unwrap())));
        let mut call = Box::pin(client.call(ECHO, &1, LONG).unwrap());
        let waker = Waker::from(Arc::new(Owner));
        assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        call
    };

    let mut moved = owning_call();
    assert!(Task::new().poll(|context| moved.as_mut().poll(context)).is_pending());
    assert_eq!(client.stats().calls_cancelled, 1);

    drop(owning_call());
    near.poll().unwrap();
    assert_eq!(client.stats().calls_cancelled, 3);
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
