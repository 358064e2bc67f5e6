//! Replies that come too late.

use super::*;

#[test]
fn a_late_reply_does_not_reach_the_retry() {
    let hosts = Hosts::new();
    let (options, discards) = watch_discards(RpcOptions::new());
    let (client, mut server) = hosts.pair(&options);
    let deadline = hosts.near.now() + Duration::from_millis(20);
    let first = client.call(ECHO, b"price", deadline).unwrap();
    let tag = first.tag().unwrap();
    let (_, slow) = next_echo(&mut server);
    assert_eq!(first.wait(), Err(RpcError::TimedOut));
    assert!(hosts.near.now() >= deadline);
    until(|| slow.is_cancelled().then_some(()));

    let retry = client.call(ECHO, b"price", LONG).unwrap();
    let (_, prompt) = next_echo(&mut server);
    slow.reply(b"old").unwrap();
    prompt.reply(b"new").unwrap();
    assert_eq!(retry.wait().unwrap(), b"new");
    assert_eq!(*discards.lock().unwrap(), [(Stale::TimedOut, tag, b"old".to_vec())]);
    let stats = client.stats();
    assert_eq!((stats.calls_timed_out, stats.stale_timed_out, stats.calls_answered), (1, 1, 1));
    assert_eq!(server.stats().requests, 2);
}

#[test]
fn a_restarted_client_gets_no_reply_meant_for_its_former_self() {
    use bluebell::connect::{Dialer, Listener};

    let hosts = Hosts::new();
    let (options, discards) = watch_discards(RpcOptions::new());
    let link = ConnectOptions::new().timeout(LONG).keepalive(Some(Duration::from_secs(20)));
    let mut listener =
        Listener::<Connection>::bind_with(&hosts.far, "127.0.0.1:0", &link, &options).unwrap();
    let mut server = new_server();
    let mut start_client = |server: &mut _| {
        let address = listener.local_addr();
        let mut dialer =
            Dialer::<Connection>::start(&hosts.near, address, &link, &options).unwrap();
        let (mut near, mut far) = (None, None);
        until(|| {
            near = near.take().or_else(|| dialer.poll().unwrap());
            far = far.take().or_else(|| listener.try_accept().unwrap());
            (near.is_some() && far.is_some()).then_some(())
        });
        Server::add(server, far.unwrap());
        Client::new(near.unwrap())
    };

    let old = start_client(&mut server);
    let old_calls = [1, 2].map(|n| old.call(NUMBER, &n, LONG).unwrap());
    let (old_epoch, old_tags) = (old.epoch(), old_calls.each_ref().map(Call::tag));
    let [(_, unaware), (_, aware)] = [(); 2].map(|()| next_number(&mut server));
    old.abort();
    drop((old_calls, old));

    let new = start_client(&mut server);
    let new_calls = [3, 4].map(|n| new.call(NUMBER, &n, LONG).unwrap());
    assert_eq!(new_calls.each_ref().map(Call::tag), old_tags, "only the epoch tells them apart");
    assert_ne!(new.epoch(), old_epoch);

    // Whether the server has noticed yet makes no difference to the client.
    let _ = unaware.reply(&111);
    until(|| aware.is_cancelled().then_some(()));
    assert!(matches!(aware.reply(&222), Err(RpcError::Disconnected(_))));
    let expected = (Stale::OldConnection, old_tags[1].unwrap(), 222u64.to_le_bytes().to_vec());
    assert_eq!(discards.lock().unwrap().last(), Some(&expected));

    assert_eq!(new_calls.map(|call| finish(&mut server, Ok(call))), [Ok(4), Ok(5)]);
    assert!(server.stats().stale_old_connection >= 1);
    assert_eq!(server.clients().len(), 1);
}

#[test]
fn a_reply_that_races_a_cancel_is_either_taken_or_discarded() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(1));
    let start = |server: &mut _| {
        let mut call = until(|| client.call(NUMBER, &0, LONG).ok());
        call.set_token(0);
        (call, next_number(server).1)
    };

    // The reply is in the slot: `cancel` hands it over, and dropping discards it.
    let (call, responder) = start(&mut server);
    responder.reply(&1).unwrap();
    until(|| client.next_finished());
    assert_eq!(call.cancel(), Ok(1));
    let (call, responder) = start(&mut server);
    responder.reply(&2).unwrap();
    until(|| client.next_finished());
    drop(call);
    assert_eq!(client.stats().stale_cancelled, 1);

    // The reply and the cancel cross on the wire.
    let (call, responder) = start(&mut server);
    responder.reply(&3).unwrap();
    drop(call);

    // The device decides.
    for round in 0..100 {
        let (call, responder) = start(&mut server);
        responder.reply(&round).unwrap();
        (0..round % 5).for_each(|_| std::thread::yield_now());
        let outcome = call.cancel();
        assert!(outcome == Ok(round) || outcome == Err(RpcError::Cancelled), "{outcome:?}");
    }
    assert_alive(&client, &mut server);
    let stats = client.stats();
    assert_eq!(stats.calls_answered + stats.calls_cancelled, 104);
    assert_eq!(stats.stale_cancelled, stats.calls_cancelled);
}

#[test]
fn tags_run_out_rather_than_repeat() {
    let hosts = Hosts::new();
    let options = RpcOptions::new().calls(3).generations(4);
    let (client, mut server) = hosts.pair(&options);
    let lingering = client.call(NUMBER, &0, LONG).unwrap();
    let (_, responder) = next_number(&mut server);
    let mut tags = std::collections::BTreeSet::from([lingering.tag().unwrap()]);
    let mut use_up = |calls, server: &mut _| {
        for n in 0..calls {
            let call = client.call(NUMBER, &n, LONG).unwrap();
            assert!(tags.insert(call.tag().unwrap()));
            assert_eq!(finish(server, Ok(call)), Ok(n + 1));
        }
    };

    use_up(8, &mut server);
    assert_eq!(client.call(NUMBER, &0, LONG).err(), Some(RpcError::Full));
    responder.reply(&7).unwrap();
    assert_eq!(lingering.wait(), Ok(7));
    use_up(3, &mut server);
    assert_eq!(client.call(NUMBER, &0, LONG).err(), Some(RpcError::TagsExhausted));
    assert_eq!(tags.last().unwrap() >> 16, (1 << 48) - 1, "the counter reached its true end");
    assert_alive(&hosts.join(&mut server, &options), &mut server);
}

#[test]
fn a_hundred_windows_of_late_replies_leak_nothing() {
    const WINDOW: u64 = 8;
    let hosts = Hosts::new();
    let options = RpcOptions::new().calls(WINDOW as usize).ring_bytes(4096).eager_limit(64);
    let (client, mut server) = hosts.pair(&options);
    for _ in 0..100 {
        let mut late = Vec::new();
        for _ in 0..WINDOW {
            let call = until(|| {
                server.clients()[0].poll().unwrap();
                client.call(ECHO, &[], Duration::ZERO).ok()
            });
            late.push((call, next_echo(&mut server).1));
        }
        let late: Vec<_> =
            late.into_iter().map(|(call, responder)| (call.wait(), responder)).collect();
        assert_eq!(
            client.call(ECHO, &[], LONG).err(),
            Some(RpcError::Full),
            "cancelling frees no slot"
        );
        for (n, (outcome, responder)) in late.into_iter().enumerate() {
            assert_eq!(outcome, Err(RpcError::TimedOut));
            responder.reply(&pattern(n, n * 20)).unwrap();
        }
    }
    until(|| {
        serve_one(&mut server);
        client.poll().unwrap();
        let served = server.stats();
        let settled = served.bytes_released == served.bytes_exposed;
        (settled && client.stats().stale_timed_out == 100 * WINDOW).then_some(())
    });
    assert!(server.stats().bytes_exposed > 0);
    assert_eq!(client.stats().bytes_pulled, 0, "a stale reply is never transferred");
    let window: Vec<_> = (0..WINDOW).map(|n| client.call(NUMBER, &n, LONG)).collect();
    assert!(window.into_iter().map(|call| finish(&mut server, call).unwrap()).eq(1..=WINDOW));
}
