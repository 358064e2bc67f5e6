//! Futures, on an executor that does nothing but drive the worker and poll what was woken.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use bluebell::rpc::Level;

use super::*;
use crate::task::Task;

impl Task {
    fn poll_if_woken<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Option<F::Output> {
        match self.poll(|context| future.poll(context)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    fn run<F: Future>(
        self: &Arc<Self>,
        worker: &Worker,
        future: F,
        mut meanwhile: impl FnMut(),
    ) -> F::Output {
        let mut future = pin!(future);
        until(|| {
            meanwhile();
            worker.poll();
            self.poll_if_woken(future.as_mut())
        })
    }
}

#[test]
fn the_worker_wakes_a_call_for_its_reply_and_for_its_deadline() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    for len in [10, 600_000] {
        let call = client.call(ECHO, &pattern(0, len), LONG).unwrap();
        assert!(
            Task::new().run(&hosts.near, call, || serve_one(&mut server)) == Ok(pattern(0, len))
        );
    }
    let call = client.call(NUMBER, &0, Duration::from_millis(30)).unwrap();
    assert_eq!(Task::new().run(&hosts.near, call, || ()), Err(RpcError::TimedOut));
}

#[test]
fn a_waiting_call_sleeps_and_does_not_depend_on_another_task() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let [mut wanted, mut neglected] = [1, 2].map(|n| client.call(NUMBER, &n, LONG).unwrap());
    let [(_, responder), (_, other)] = [(); 2].map(|()| next_number(&mut server));
    let task = Task::new();
    until(|| {
        assert_eq!(task.poll_if_woken(Pin::new(&mut wanted)), None);
        while hosts.near.poll().is_some() {}
        (!task.is_woken()).then_some(())
    });
    // The last to wait on the connection is never polled again.
    assert_eq!(Task::new().poll_if_woken(Pin::new(&mut neglected)), None);
    responder.reply(&9).unwrap();
    assert_eq!(task.run(&hosts.near, wanted, || ()), Ok(9));

    drop(neglected);
    until(|| other.is_cancelled().then_some(()));
}

#[test]
fn a_call_is_woken_when_someone_else_s_poll_takes_its_reply() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let mut call = client.call(NUMBER, &1, LONG).unwrap();
    let task = Task::new();
    let outcome = until(|| {
        let outcome = task.poll_if_woken(Pin::new(&mut call));
        serve_one(&mut server);
        client.poll().unwrap();
        outcome
    });
    assert_eq!(outcome, Ok(2));
}

#[test]
fn a_call_is_woken_when_someone_else_s_send_takes_its_completion() {
    let hosts = Hosts::new();
    // In so small a ring, a send often has to look through the completions for credit.
    let (client, mut server) = hosts.pair(&RpcOptions::new().ring_bytes(1024).eager_limit(32));
    for round in 0..40 {
        let (mut call, task) = (client.call(NUMBER, &0, LONG).unwrap(), Task::new());
        let (_, responder) = next_number(&mut server);
        assert_eq!(task.poll_if_woken(Pin::new(&mut call)), None);
        responder.reply_with_receipt(&round, Level::Transmitted).unwrap().wait(LONG).unwrap();
        let others: Vec<_> = (0..=round % 3).map(|_| client.call(NUMBER, &0, LONG)).collect();
        assert_eq!(task.run(&hosts.near, call, || ()), Ok(round));
        assert!(others.into_iter().all(|other| finish(&mut server, other) == Ok(1)));
    }
}

#[test]
fn servers_streams_and_receipts_can_be_awaited() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let mut stream = None;
    let open = || stream = stream.take().or_else(|| client.stream(FEED, &(), LONG).ok());
    let accept = async { server.request().await.unwrap().accept_stream(FEED).unwrap().1 };
    let mut responder = Task::new().run(&hosts.far, accept, open);
    let mut stream = stream.unwrap();
    let mut unsent = Some(b"item");
    let next = poll_fn(|context| stream.poll_next(context));
    let send = || unsent.take().into_iter().for_each(|item| responder.send(item, LONG).unwrap());
    assert_eq!(Task::new().run(&hosts.near, next, send), Some(Ok(b"item".to_vec())));

    let mut call = client.call(NUMBER, &0, LONG).unwrap();
    let receipt = next_number(&mut server).1.reply_with_receipt(&1, Level::Matched).unwrap();
    assert_eq!(Task::new().run(&hosts.far, receipt, || _ = call.try_take()), Ok(()));
}
