//! Payloads that are pulled, and the memory that they are pulled from.

use super::*;

fn quarantined(stats: bluebell::rpc::RpcStats) -> u64 {
    stats.bytes_exposed - stats.bytes_released
}

#[test]
fn large_payloads_arrive_intact_and_in_order_with_small_ones() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new());
    let lens = [4353, 4352, 10, 131_071, 131_072, 131_073, 0, (3 << 20) + 5];
    let calls = lens.map(|len| client.call(ECHO, &pattern(len, len), LONG));
    for len in lens {
        let (bytes, responder) = next_echo(&mut server);
        assert!(bytes == pattern(len, len), "request of {len} bytes");
        responder.reply(&pattern(len + 1, len)).unwrap();
    }
    for (len, call) in lens.into_iter().zip(calls) {
        assert!(finish(&mut server, call) == Ok(pattern(len + 1, len)), "reply of {len} bytes");
    }
    let pulled = lens.iter().filter(|len| **len > 4352).sum::<usize>() as u64;
    assert_eq!((server.stats().bytes_pulled, client.stats().bytes_pulled), (pulled, pulled));
    assert_eq!(quarantined(client.stats()), 0);
    until(|| (server.try_request().is_none() && quarantined(server.stats()) == 0).then_some(()));
}

#[test]
fn a_timed_out_request_keeps_its_memory_until_the_server_lets_go() {
    const LEN: usize = 1 << 20;
    let hosts = Hosts::new();
    // Both slots run through their last generations.
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(2).generations(4));
    let mut seen = Vec::new();
    for (round, release) in ["before", "during", "after", "never pulled"].into_iter().enumerate() {
        let (a, b) = (pattern(2 * round, LEN), pattern(2 * round + 1, LEN));
        let first = client.call(ECHO, &a, Duration::ZERO).unwrap();
        let tag_of_a = first.tag();
        // The client has not polled, so the server pulls A unaware that it is doomed.
        let mut late = (release != "never pulled").then(|| next_echo(&mut server));
        assert_eq!(quarantined(client.stats()), LEN as u64);
        assert_eq!(first.wait(), Err(RpcError::TimedOut));

        let mut answer_a = |now: &str| {
            if let Some((bytes, responder)) = late.take_if(|_| now == release) {
                assert!(bytes == a);
                responder.reply(&bytes).unwrap();
            }
        };
        let second = client.call(ECHO, &b, LONG).unwrap();
        assert_ne!(second.tag(), tag_of_a);
        if release == "never pulled" {
            assert_eq!(quarantined(client.stats()), 2 * LEN as u64, "B was given A's memory");
        }
        answer_a("before");
        let (bytes, responder) = until(|| {
            let (bytes, responder) = next_echo(&mut server);
            // A may yet be pulled whole, if its cancel is slow.
            (bytes != a).then_some((bytes, responder))
        });
        responder.reply(&bytes).unwrap();
        seen.push(bytes);
        answer_a("during");
        assert!(finish(&mut server, Ok(second)) == Ok(b));
        answer_a("after");
        until(|| {
            assert!(server.try_request().is_none(), "a request ran twice");
            client.poll().unwrap();
            let done = client.stats().stale_timed_out == round as u64 + 1;
            (done && quarantined(client.stats()) + quarantined(server.stats()) == 0).then_some(())
        });
    }
    assert!(seen.into_iter().eq([1, 3, 5, 7].map(|seed| pattern(seed, LEN))));
    assert_eq!(client.call(ECHO, &[], LONG).err(), Some(RpcError::TagsExhausted));
}

#[test]
fn a_full_quarantine_holds_back_large_calls_even_if_they_were_cancelled() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().quarantine(3 << 16));
    let large = pattern(0, 1 << 16);
    (0..3).for_each(|_| drop(client.call(ECHO, &large, LONG).unwrap()));
    assert_eq!(client.call(ECHO, &large, LONG).err(), Some(RpcError::Full));
    assert_eq!(quarantined(client.stats()), 3 << 16);

    assert_alive(&client, &mut server);
    assert!(finish(&mut server, client.call(ECHO, &large, LONG)) == Ok(large));
}

#[test]
fn a_client_that_does_not_pull_its_replies_gets_no_more_service() {
    let hosts = Hosts::new();
    let options = RpcOptions::new().quarantine(2 << 16);
    // On a worker of its own, since any poll of the other client's would pull for it.
    let idle = hosts.near.device().worker().unwrap();
    let link = ConnectOptions::new().keepalive(None).timeout(LONG);
    let (near, far): (Connection, Connection) =
        rig::pair_with((&idle, &link, &options), (&hosts.far, &link, &options)).unwrap();
    let (other, mut server) = hosts.pair(&options);
    let lazy = Client::new(near);
    server.add(far);
    let large = pattern(0, 1 << 16);
    let [first, kept, calls @ ..] = [(); 10].map(|()| lazy.call(ECHO, &[], LONG));
    let [(_, hasty), (_, patient)] = [(); 2].map(|()| next_echo(&mut server));
    (0..2).for_each(|_| next_echo(&mut server).1.reply(&large).unwrap());

    (0..10).for_each(|_| assert_alive(&other, &mut server));
    assert_eq!((server.stats().requests, quarantined(server.stats())), (14, 2 << 16));
    assert!(patient.has_room(100) && !patient.has_room(large.len()));
    // It is not opened to the peer beyond the quarantine, and goes through the ring.
    let pinned = server.pinned_bytes();
    assert_eq!((hasty.reply(&large), server.pinned_bytes()), (Ok(()), pinned));

    assert!(finish(&mut server, first) == Ok(large.clone()));
    assert_eq!(server.stats().bytes_in_pieces, 1 << 16);
    until(|| lazy.poll().ok().filter(|()| patient.has_room(large.len())));
    patient.reply(&large).unwrap();
    assert!(finish(&mut server, kept) == Ok(large.clone()));
    let lens = calls.map(|call| finish(&mut server, call).unwrap().len());
    assert_eq!(lens, [1 << 16, 1 << 16, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn dropping_a_call_in_mid_pull_stops_the_transfer_and_frees_both_ends() {
    const LEN: usize = 8 << 20;
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&RpcOptions::new().calls(1));
    let call = client.call(ECHO, &[], LONG).unwrap();
    next_echo(&mut server).1.reply(&pattern(0, LEN)).unwrap();
    until(|| client.poll().ok().filter(|()| client.stats().bytes_pulled > 0));
    drop(call);
    assert_alive(&client, &mut server);
    assert!(client.stats().bytes_pulled < LEN as u64 / 2);
    assert_eq!((client.stats().stale_cancelled, quarantined(server.stats())), (1, 0));
}
