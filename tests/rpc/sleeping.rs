//! A burst raises one event, and has more messages than one poll takes. Nobody may sleep on the rest.

use std::iter;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::rpc::{Call, Client, RpcError, RpcOptions, Server};
use bluebell::sim::Simulator;

use crate::support::{BYTES, TIMEOUT, WORDS, pair, workers};
use crate::task::Task;

const BURST: u64 = 120;

/// Calls whose replies have all been sent.
fn answered<'w>(client: &Client<'w>, server: &mut Server<'w>) -> Vec<Call<'w, [u64; 4]>> {
    let calls: Vec<_> = (0..BURST).map(|n| client.call(WORDS, &[n; 4], TIMEOUT).unwrap()).collect();
    let mut accept = || server.wait_request(TIMEOUT).unwrap().accept(WORDS).unwrap();
    let requests: Vec<_> = calls.iter().map(|_| accept()).collect();
    requests.into_iter().for_each(|(words, responder)| responder.reply(&words).unwrap());
    calls
}

#[test]
fn a_wait_for_the_last_reply_of_a_burst_ends_at_once() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let mut calls = answered(&client, &mut server);
    simulator.settle();
    let start = simulator.now();
    assert_eq!(calls.pop().unwrap().wait(), Ok([BURST - 1; 4]));
    assert!(simulator.now() - start < Duration::from_millis(1));
}

#[test]
fn a_task_that_awaits_the_last_reply_of_a_burst_is_woken() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let mut calls = answered(&client, &mut server);
    simulator.settle();
    let (mut last, task) = (pin!(calls.pop().unwrap()), Task::new());
    let outcome = loop {
        while workers[0].poll().is_some() {}
        assert!(task.is_woken(), "the task is stranded");
        if let Poll::Ready(outcome) = task.poll(|context| last.as_mut().poll(context)) {
            break outcome;
        }
    };
    assert_eq!(outcome, Ok([BURST - 1; 4]));
}

#[test]
fn a_server_may_not_sleep_on_a_request_behind_a_burst_of_cancels() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    drop(answered(&client, &mut server));
    let _call = client.call(WORDS, &[0; 4], TIMEOUT).unwrap();
    simulator.settle();
    while workers[1].poll().is_some() {}
    while server.try_request().is_none() {
        assert!(!server.can_sleep());
    }
    assert_eq!([server.can_sleep(), server.can_sleep()], [false, true]);
}

#[test]
fn a_call_that_found_no_room_and_was_given_up_keeps_nobody_awake() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new().ring_bytes(128 << 10));
    let mut ours = Server::new();
    ours.add(client.clone());
    let calls: Vec<_> = iter::from_fn(|| client.call(BYTES, &[0; 4096], TIMEOUT).ok()).collect();
    let mut accept = || server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap().1;
    let _kept: Vec<_> = calls.iter().map(|_| accept()).collect();
    simulator.settle();
    assert!(ours.try_request().is_none());
    assert_eq!([ours.can_sleep(), ours.can_sleep()], [false, true]);
}

#[test]
fn a_server_sleeps_while_it_holds_replies_for_a_client_that_does_not_read() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let calls: Vec<_> = (0..BURST).map(|_| client.call(BYTES, &[], TIMEOUT).unwrap()).collect();
    for _ in &calls {
        let (_, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
        responder.reply(&[7; 4096]).unwrap();
    }
    assert!(server.stats().replies_held > 0);
    let mut run_until_asleep = || {
        simulator.settle();
        let is_named = iter::from_fn(|| workers[1].poll()).count() > 0;
        let mut turn = || server.try_request().is_none() && server.can_sleep();
        assert!(!is_named || (0..3).any(|_| turn()), "it spins");
    };
    for mut call in calls {
        run_until_asleep();
        simulator.settle();
        assert_eq!(call.try_take(), Some(Ok(vec![7; 4096])));
    }
}

#[test]
fn a_wait_for_tokens_gives_replies_then_timeouts_and_ends_with_the_connection() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let mut calls = answered(&client, &mut server);
    let (start, brief) = (simulator.now(), Duration::from_millis(100));
    calls.push(client.call(WORDS, &[0; 4], 2 * brief).unwrap());
    calls.iter_mut().zip(0..).for_each(|(call, token)| call.set_token(token));
    (0..BURST).for_each(|token| assert_eq!(client.wait_finished(TIMEOUT), Some(token)));
    assert_eq!(client.wait_finished(brief), None);
    assert_eq!(client.wait_finished(TIMEOUT), Some(BURST));
    assert_eq!(calls.pop().unwrap().wait(), Err(RpcError::TimedOut));
    client.abort();
    assert_eq!(client.wait_finished(TIMEOUT), None);
    assert!((2 * brief..3 * brief).contains(&(simulator.now() - start)));
}

#[test]
fn a_token_is_given_only_while_its_call_has_something_to_take() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let mut calls = [1, 2].map(|token| {
        let mut call = client.call(WORDS, &[token; 4], TIMEOUT).unwrap();
        call.set_token(token);
        server.wait_request(TIMEOUT).unwrap().accept(WORDS).unwrap().1.reply(&[token; 4]).unwrap();
        call
    });
    simulator.settle();
    client.poll().unwrap();
    assert_eq!(calls[0].try_take(), Some(Ok([1; 4])));
    // This takes the first call's place, which is still in line.
    let mut unanswered = client.call(WORDS, &[3; 4], TIMEOUT).unwrap();
    unanswered.set_token(3);
    assert_eq!([(); 2].map(|()| client.next_finished()), [Some(2), None]);
}

#[test]
fn a_client_may_sleep_but_for_once_after_anything_has_happened() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let asks = || [(); 2].map(|()| client.can_sleep());
    assert!(asks()[1]);
    let call = client.call(WORDS, &[0; 4], TIMEOUT).unwrap();
    assert_eq!(asks(), [false, true]);
    server.wait_request(TIMEOUT).unwrap().accept(WORDS).unwrap().1.reply(&[0; 4]).unwrap();
    assert_eq!(call.wait(), Ok([0; 4]));
    assert_eq!(asks(), [false, true]);
}
