//! Graceful closes that cross the peer's messages.

use std::collections::VecDeque;
use std::time::Duration;

use bluebell::connect::Disconnected;
use bluebell::rpc::{Level, RpcError, RpcOptions};
use bluebell::sim::Simulator;

use crate::support::{BYTES, TIMEOUT, WORDS, pair, workers};

const CLOSED: RpcError = RpcError::Disconnected(Disconnected::Closed);

#[test]
fn a_close_succeeds_however_soon_the_server_then_drops_the_connection() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let closed = (0..100).find(|_| {
        simulator.settle();
        assert!(server.try_request().is_none());
        client.poll_close().unwrap()
    });
    assert!(closed.is_some() && server.clients().is_empty());
}

#[test]
fn a_late_reply_that_crosses_a_close_does_not_hold_it_up() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let call = client.call(BYTES, &[], Duration::ZERO).unwrap();
    let (_, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
    assert_eq!(call.wait(), Err(RpcError::TimedOut));
    assert_eq!(client.poll_close(), Ok(false));
    // Being large, it asks for a release.
    responder.reply(&[0; 10_000]).unwrap();
    simulator.settle();
    assert_eq!(client.close(Duration::from_secs(1)), Ok(()));
    assert_eq!(client.stats().stale_timed_out, 1);
}

#[test]
fn a_server_can_close_on_a_busy_client_and_answers_all_that_it_saw() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let peer = server.clients()[0].clone();
    let (mut calls, mut kept, mut seen) = (Vec::new(), VecDeque::new(), 0);
    let closed = (0..100).find(|&turn| {
        calls.push(client.call(WORDS, &[turn; 4], TIMEOUT).unwrap());
        simulator.settle();
        let is_closed = turn >= 5 && peer.poll_close().unwrap();
        if let Some(mut request) = server.try_request() {
            kept.push_back(request.accept(WORDS).unwrap());
            seen += 1;
        }
        // Three turns late, so that some call is always open.
        if turn >= 3
            && let Some((words, responder)) = kept.pop_front()
        {
            responder.reply(&words).unwrap();
        }
        is_closed
    });
    assert!(closed.is_some());
    assert_eq!(seen, 6, "the request that had arrived is served");
    for (turn, call) in (0..).zip(calls) {
        assert_eq!(call.wait(), if turn < seen { Ok([turn; 4]) } else { Err(CLOSED) });
    }
}

#[test]
fn a_close_that_waits_is_not_held_up_by_requests_that_nobody_can_serve_meanwhile() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, server) = pair(&workers, &RpcOptions::new());
    let peer = &server.clients()[0];
    let taken_in = client.call(BYTES, &[0; 10_000], TIMEOUT).unwrap();
    simulator.settle();
    peer.poll().unwrap();
    let [crossing, cancelled] = [(); 2].map(|()| client.call(BYTES, &[], TIMEOUT).unwrap());
    drop(cancelled);
    assert_eq!(peer.close(Duration::from_secs(1)), Ok(()));
    assert_eq!([taken_in.wait(), crossing.wait()], [Err(CLOSED), Err(CLOSED)]);
    assert_eq!((server.stats().requests, server.stats().requests_refused), (0, 3));
}

#[test]
fn a_closing_end_serves_the_call_that_its_own_depends_on() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let mut ours = bluebell::rpc::Server::new();
    ours.serve(BYTES).add(client.clone());
    let call = client.call(BYTES, &[], TIMEOUT).unwrap();
    assert_eq!(client.poll_close(), Ok(false));
    let (_, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
    let back = responder.client().call(BYTES, &[], TIMEOUT).unwrap();
    ours.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap().1.reply(b"done").unwrap();
    responder.reply(&back.wait().unwrap()).unwrap();
    assert_eq!(client.close(TIMEOUT), Ok(()));
    assert_eq!(call.wait().unwrap(), b"done");
}

#[test]
fn a_reply_counts_as_transmitted_although_its_caller_has_closed_since() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let call = client.call(BYTES, &[], TIMEOUT).unwrap();
    let (_, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
    let receipt = responder.reply_with_receipt(&[], Level::Transmitted).unwrap();
    call.wait().unwrap();
    client.close(TIMEOUT).unwrap();
    assert_eq!(receipt.outcome(), Some(Ok(())));
}
