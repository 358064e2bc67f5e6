//! Connections that end.

use bluebell::connect::Disconnected;

use super::*;

fn watched_pair(hosts: &Hosts, seconds: u64) -> (Client<'_>, Server<'_>) {
    let link = ConnectOptions::new().timeout(LONG).keepalive(Some(Duration::from_secs(seconds)));
    let (near, far) = hosts.try_connect(&link, [&RpcOptions::new(); 2]).unwrap();
    let mut server = new_server();
    server.add(far);
    (Client::new(near), server)
}

#[test]
fn a_frozen_server_fails_calls_by_deadline_and_then_by_keepalive() {
    let hosts = Hosts::new();
    let [(busy, _frozen), (idle, _also_frozen)] = [(); 2].map(|()| watched_pair(&hosts, 2));
    let patient = busy.call(NUMBER, &0, LONG).unwrap();
    assert_eq!(busy.call_and_wait(NUMBER, &0, Duration::ZERO), Err(RpcError::TimedOut));

    let silent = patient.wait().unwrap_err();
    assert!(matches!(silent, RpcError::Disconnected(Disconnected::Silent { .. })), "{silent}");
    assert_eq!(busy.call(NUMBER, &0, LONG).err(), Some(silent), "the first cause stands");
    assert_eq!(until(|| idle.poll().err()), silent);
    assert_eq!((busy.stats().calls_timed_out, busy.stats().calls_lost), (1, 1));
}

#[test]
fn a_dead_server_ends_every_call_once_with_the_first_cause() {
    let hosts = Hosts::new();
    let (client, mut server) = watched_pair(&hosts, 20);
    let (idle, idle_server) = watched_pair(&hosts, 20);
    let mut answered = client.call(NUMBER, &1, LONG).unwrap();
    answered.set_token(1);
    next_number(&mut server).1.reply(&2).unwrap();
    until(|| client.next_finished());
    let calls = [10, 100_000].map(|len| client.call(ECHO, &pattern(0, len), LONG).unwrap());
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    drop((server, idle_server));

    let [small, large] = calls.map(Call::wait);
    let cause = client.poll().unwrap_err();
    assert!(matches!(cause, RpcError::Disconnected(_)));
    if let RpcError::Disconnected(Disconnected::Failed(failure)) = cause {
        assert_ne!(failure.cause(), bluebell::Cause::Flushed);
    }
    assert_eq!([small, large], [Err(cause), Err(cause)]);
    assert_eq!((stream.next(), stream.next()), (Some(Err(cause)), None));
    assert_eq!(answered.wait(), Ok(2), "a reply that had arrived is not lost");
    let stats = client.stats();
    assert_eq!((stats.calls, stats.calls_answered, stats.calls_lost), (4, 1, 3));
    assert_eq!(stats.bytes_released, stats.bytes_exposed);
    assert!(matches!(until(|| idle.poll().err()), RpcError::Disconnected(_)));
}

#[test]
fn one_client_s_death_leaves_the_others_alone() {
    let hosts = Hosts::new();
    let (doomed, mut server) = watched_pair(&hosts, 20);
    let other = hosts.join(&mut server, &RpcOptions::new());
    let held = other.call(NUMBER, &1, LONG).unwrap();
    let (_, responder) = next_number(&mut server);
    drop(doomed);
    until(|| (server.try_request().is_none() && server.clients().len() == 1).then_some(()));
    responder.reply(&2).unwrap();
    assert_eq!(held.wait(), Ok(2));
    assert_eq!(server.stats().connections_ended, 1);
}

#[test]
fn closing_finishes_the_calls_in_flight_and_starts_no_more() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let payloads = [pattern(1, 10), pattern(2, 300_000)];
    let calls = payloads.each_ref().map(|bytes| client.call(ECHO, bytes, LONG).unwrap());
    assert_eq!(client.poll_close(), Ok(false));
    let closed = RpcError::Disconnected(Disconnected::Closed);
    assert_eq!(client.call(NUMBER, &0, LONG).err(), Some(closed));

    let peer = server.clients()[0].clone();
    until(|| {
        serve_one(&mut server);
        client.poll_close().unwrap().then_some(())
    });
    assert_eq!(calls.map(Call::wait), payloads.map(Ok));
    assert_eq!(until(|| peer.poll().err()), closed);
}

#[test]
fn a_close_that_cannot_finish_aborts_at_its_deadline() {
    let hosts = Hosts::new();
    let (client, _server) = hosts.pair(&RpcOptions::new());
    let call = client.call(NUMBER, &0, LONG).unwrap();
    assert_eq!(client.close(Duration::from_millis(5)), Err(RpcError::TimedOut));
    assert_eq!(call.wait(), Err(RpcError::Disconnected(Disconnected::Aborted)));
}
