//! Calls that go well, calls that are refused, and back-pressure.

use bluebell::mailbox::Arrival;

use super::*;

#[test]
fn payloads_of_each_kind_and_size_arrive_in_each_mode() {
    const KEYED: Method<(u32, [u8]), (u64, [u8])> = Method::new(700);
    let hosts = Hosts::new();
    for arrival in [Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed] {
        let options =
            RpcOptions::new().eager_limit(256).arrival(arrival).fallback(Arrival::Immediate);
        let (client, mut server) = hosts.pair(&options);
        server.serve(KEYED);
        for len in [0, 1, 31, 32, 33, 248, 249, 252, 253, 256, 257, 5000] {
            let bytes = pattern(len, len);
            assert_eq!(finish(&mut server, client.call(ECHO, &bytes, LONG)), Ok(bytes.clone()));

            let call = client.call(KEYED, (&7, &bytes), LONG);
            let mut request = server.wait_request(LONG).unwrap();
            assert_eq!(request.method(), KEYED.id());
            assert!(request.accept(ECHO).is_none());
            let ((key, value), responder) = request.accept(KEYED).unwrap();
            responder.reply((&(u64::from(key) << 32), &value)).unwrap();
            drop(request);
            assert_eq!(finish(&mut server, call), Ok((7 << 32, bytes)));
        }
    }
}

#[test]
fn calls_are_served_in_order_and_finish_in_any() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(100));
    let mut calls: Vec<_> = (0..100).map(|n| client.call(NUMBER, &n, LONG).unwrap()).collect();
    calls.iter_mut().zip(0..).for_each(|(call, token)| call.set_token(token));
    assert_eq!(client.call(NUMBER, &0, LONG).err(), Some(RpcError::Full));

    let mut held: Vec<_> = (0..100).map(|_| next_number(&mut server)).collect();
    assert!(held.iter().map(|(number, _)| *number).eq(0..100));
    fastrand::Rng::with_seed(1).shuffle(&mut held);
    for (number, responder) in held {
        assert_eq!(client.next_finished(), None);
        responder.reply(&(number * 3)).unwrap();
        assert_eq!(until(|| client.next_finished()), number);
        let call = &mut calls[number as usize];
        assert_eq!(call.try_take(), Some(Ok(number * 3)));
        assert_eq!(call.try_take(), Some(Err(RpcError::Ended)));
    }
    let reader = client.stats_reader();
    let stats = std::thread::spawn(move || reader.read()).join().unwrap();
    assert_eq!((stats.calls, stats.calls_answered, stats.stalls), (100, 100, 1));
    assert_eq!(server.stats().requests, 100);
}

#[test]
fn a_bad_call_fails_alone_and_unseen() {
    const UNKNOWN: Method<u64, u64> = Method::new(9);
    const WRONG_REQUEST: Method<i64, u64> = Method::new(NUMBER.id());
    const WRONG_REPLY: Method<u64, f64> = Method::new(NUMBER.id());
    const NOT_A_STREAM: Method<(), [u8]> = Method::new(FEED.id());
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().max_payload(100_000));
    server.serve_up_to(ECHO, 50);
    let server = &mut server;

    assert_eq!(finish(server, client.call(UNKNOWN, &1, LONG)), Err(RpcError::UnknownMethod));
    assert_eq!(finish(server, client.call(WRONG_REQUEST, &1, LONG)), Err(RpcError::WrongType));
    assert_eq!(finish(server, client.call(WRONG_REPLY, &1, LONG)), Err(RpcError::WrongType));
    assert_eq!(finish(server, client.call(NOT_A_STREAM, &(), LONG)), Err(RpcError::WrongType));
    for (len, max) in [(51, 50), (100_000, 50), (100_001, 100_000)] {
        let outcome = finish(server, client.call(ECHO, &pattern(0, len as usize), LONG));
        assert_eq!(outcome, Err(RpcError::TooLong { len, max }));
    }
    let stats = server.stats();
    assert_eq!((stats.requests, stats.requests_refused, stats.bytes_pulled), (0, 6, 0));

    let call = client.call(ECHO, &[0; 50], LONG);
    let too_long = RpcError::TooLong { len: 100_001, max: 100_000 };
    assert_eq!(next_echo(server).1.reply(&pattern(0, 100_001)), Err(too_long));
    assert_eq!(finish(server, call), Err(too_long));
    assert_alive(&client, server);
}

#[test]
fn a_call_that_is_failed_or_dropped_does_not_wait_for_its_deadline() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let [failed, dropped, unaccepted] = [0, 1, 2].map(|n| client.call(NUMBER, &n, LONG).unwrap());
    next_number(&mut server).1.fail(404).unwrap();
    drop(next_number(&mut server));
    drop(server.wait_request(LONG).unwrap());
    assert_eq!(failed.wait(), Err(RpcError::Application(404)));
    assert_eq!(dropped.wait(), Err(RpcError::Unanswered));
    assert_eq!(unaccepted.wait(), Err(RpcError::Unanswered));
    assert_eq!((client.stats().calls_failed, server.stats().requests_unanswered), (3, 2));
}

#[test]
fn the_server_sees_the_deadline_on_its_own_clock_and_the_cancel() {
    let (near, far) = rig::devices();
    let at = |seconds| bluebell::Instant::default() + Duration::from_secs(seconds);
    let near = near.worker_with_clock(move || at(5000)).unwrap();
    let hosts = Hosts { near, far: far.worker_with_clock(move || at(70)).unwrap() };
    let (client, mut server) = hosts.pair(&RpcOptions::new());

    let call = client.call(NUMBER, &0, Duration::from_secs(2)).unwrap();
    let (_, responder) = next_number(&mut server);
    assert!((at(72)..at(72) + Duration::from_millis(1)).contains(&responder.deadline()));
    assert!(!responder.is_cancelled());
    assert_eq!(call.cancel(), Err(RpcError::Cancelled));
    until(|| responder.is_cancelled().then_some(()));

    let _endless = client.call(NUMBER, &0, Duration::MAX).unwrap();
    assert_eq!(next_number(&mut server).1.deadline(), bluebell::Instant::MAX);
}

#[test]
fn an_end_with_no_server_refuses_calls() {
    let hosts = Hosts::new();
    let (client, server) = hosts.pair(&RpcOptions::new());
    let peer = server.clients()[0].clone();
    drop(server);
    for (caller, callee) in [(&client, &peer), (&peer, &client)] {
        let mut call = caller.call(NUMBER, &0, LONG).unwrap();
        let outcome = until(|| callee.poll().ok().and_then(|()| call.try_take()));
        assert_eq!(outcome, Err(RpcError::UnknownMethod));
    }
}

#[test]
fn both_ends_can_flood_each_other_through_full_rings() {
    let hosts = Hosts::new();
    let options = RpcOptions::new().ring_bytes(4096).eager_limit(1024).calls(32).quarantine(1);
    let (near, far_server) = hosts.pair(&options);
    let far = far_server.clients()[0].clone();
    let mut near_server = new_server();
    near_server.add(near.clone());
    let payload = |n: usize| pattern(n, [1024, 10, 1000, 3000][n % 4]);

    let mut ends = [(near, near_server, Vec::new(), 0), (far, far_server, Vec::new(), 0)];
    until(|| {
        for (client, _, calls, started) in &mut ends {
            while *started < 200
                && let Ok(call) = client.call(ECHO, &payload(*started), LONG)
            {
                calls.push((*started, call));
                *started += 1;
            }
        }
        for (_, server, calls, _) in &mut ends {
            (0..8).for_each(|_| serve_one(server));
            calls.retain_mut(|(n, call)| {
                call.try_take().map(|reply| assert_eq!(reply, Ok(payload(*n)))).is_none()
            });
        }
        ends.iter().all(|(client, ..)| client.stats().calls_answered == 200).then_some(())
    });
    assert!(ends.iter().all(|(client, ..)| client.stats().stalls > 0));
}

#[test]
fn a_client_that_floods_and_never_reads_starves_nobody() {
    let hosts = Hosts::new();
    let options = RpcOptions::new().ring_bytes(4096).eager_limit(1024).calls(32);
    let (flooder, mut server) = hosts.pair(&options);
    let polite = hosts.join(&mut server, &options);

    // Its 32 replies are eight times its ring.
    let flood: Vec<_> = (0..32).map(|_| flooder.call(ECHO, &[], LONG).unwrap()).collect();
    for _ in 0..32 {
        next_echo(&mut server).1.reply(&pattern(1, 1024)).unwrap();
    }
    assert!(server.stats().replies_held >= 28);
    assert_eq!(flooder.call(ECHO, &[], LONG).err(), Some(RpcError::Full));
    (0..20).for_each(|_| assert_alive(&polite, &mut server));
    for call in flood {
        assert_eq!(finish(&mut server, Ok(call)), Ok(pattern(1, 1024)));
    }
}

#[test]
fn clients_are_served_in_turn() {
    let hosts = Hosts::new();
    let mut server = new_server();
    let clients = [(); 3].map(|()| hosts.join(&mut server, &RpcOptions::new()));
    let mut calls = Vec::new();
    for (who, client) in (0..).zip(&clients) {
        calls.extend((0..10).map(|_| client.call(NUMBER, &who, LONG).unwrap()));
        // This end serves nothing, and its refusal travels behind its requests.
        let mut probe = server.clients()[who as usize].call(NUMBER, &0, LONG).unwrap();
        until(|| client.poll().ok().and_then(|()| probe.try_take())).unwrap_err();
    }
    let order: Vec<_> = (0..30).map(|_| next_number(&mut server).0).collect();
    assert_eq!(order, [0, 1, 2].repeat(10));
}

#[test]
fn the_smaller_limits_hold_and_bad_options_are_explained() {
    let hosts = Hosts::new();
    let link = ConnectOptions::new().timeout(LONG);
    let ends = [&RpcOptions::new().calls(500).eager_limit(64), &RpcOptions::new().calls(1)];
    let (near, far) = hosts.try_connect(&link, ends).unwrap();
    let (client, mut server) = (Client::new(near), new_server());
    server.add(far);
    let call = client.call(ECHO, &[1; 65], LONG);
    assert_eq!(client.call(ECHO, &[], LONG).err(), Some(RpcError::Full));
    assert_eq!(finish(&mut server, call), Ok(vec![1; 65]));
    assert_eq!((server.stats().bytes_pulled, client.stats().bytes_pulled), (65, 65));

    let refusal = |link, options| {
        hosts.try_connect(link, [&options, &RpcOptions::new()]).unwrap_err().to_string()
    };
    assert!(
        refusal(&link, RpcOptions::new().calls(0)).contains("`calls` is 0, but must be from 1")
    );
    assert!(refusal(&link, RpcOptions::new().eager_limit(1 << 20)).contains("`eager_limit`"));
    assert!(refusal(&link, RpcOptions::new().ring_bytes(1 << 27)).contains("1024 to 67108864"));
}

#[test]
fn the_smaller_ring_holds() {
    let (hosts, link) = (Hosts::new(), ConnectOptions::new().timeout(LONG));
    let sized = |bytes| RpcOptions::new().ring_bytes(bytes);
    for ends in [[sized(4096), sized(1 << 20)], [RpcOptions::new(), sized(4096)]] {
        let (near, far) = hosts.try_connect(&link, ends.each_ref()).unwrap();
        let (client, mut server) = (Client::new(near), new_server());
        server.add(far);
        for len in [1024, 1025].repeat(10) {
            let request = pattern(len, len);
            assert!(finish(&mut server, client.call(ECHO, &request, LONG)) == Ok(request));
        }
        assert_eq!(server.stats().bytes_pulled, 10 * 1025);
    }
}

#[test]
fn a_server_can_tell_who_is_calling() {
    let (hosts, options) = (Hosts::new(), RpcOptions::new());
    let mut server = new_server();
    for name in [b"pricing", b"billing"] {
        let link = ConnectOptions::new().keepalive(None).timeout(LONG);
        let caller = (&hosts.near, &link.clone().greeting(name), &options);
        let (near, far): (Connection, Connection) =
            rig::pair_with(caller, (&hosts.far, &link, &options)).unwrap();
        server.add(far);
        let _call = Client::new(near).call(NUMBER, &0, LONG).unwrap();
        let (_, responder) = until(|| server.try_request()?.accept(NUMBER));
        assert_eq!(responder.client().peer().greeting(), name);
    }
}
