//! Several replies to one call.

use std::task::Poll;

use super::*;

fn small_window() -> RpcOptions {
    RpcOptions::new().eager_limit(500).stream_window(2000)
}

#[test]
fn items_of_any_size_come_in_order_and_then_the_end_mark() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&small_window().calls(1));
    let item = |n: usize| pattern(n, [0, 500, 1, 501, 499, 70_000, 9000, 33][n % 8]);
    // The counts end the stream on a small item, on a large one, and at once.
    for count in [200, 6, 0] {
        let mut stream = until(|| client.stream(FEED, &(), LONG).ok());
        let mut responder = Some(next_feed(&mut server));
        let (mut sent, mut received, mut bytes) = (0, 0, Vec::new());
        until(|| {
            while sent < count && responder.as_mut()?.try_send(&item(sent)).is_ok() {
                sent += 1;
            }
            if let Some(responder) = responder.take_if(|_| sent == count) {
                responder.finish().unwrap();
            }
            serve_one(&mut server);
            let Poll::Ready(next) = stream.try_next_into(&mut bytes) else { return None };
            let Some(outcome) = next else { return Some(()) };
            assert!(outcome == Ok(()) && bytes == item(received), "item {received}");
            received += 1;
            None
        });
        assert_eq!((received, stream.next()), (count, None));
    }
    assert_eq!((client.stats().calls_answered, client.stats().items_received), (3, 206));
}

#[test]
fn an_unread_stream_holds_back_its_sender_and_nothing_else() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&small_window());
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    let mut responder = next_feed(&mut server);
    (0..20).for_each(|n| responder.send(&[n; 96], LONG).unwrap());
    assert_alive(&client, &mut server);
    assert_eq!(responder.send(&[], Duration::from_millis(5)), Err(RpcError::Full));

    stream.set_token(5);
    for n in 0..10 {
        assert_eq!(client.next_finished(), Some(5));
        assert_eq!(stream.next(), Some(Ok(vec![n; 96])));
    }
    (20..30).for_each(|n| responder.send(&[n; 96], LONG).unwrap());
    assert_eq!(responder.try_send(&[]), Err(RpcError::Full));
    responder.finish().unwrap();
    assert!(stream.eq((10..30).map(|n| Ok(vec![n; 96]))));
}

#[test]
fn a_stream_that_breaks_off_gives_its_items_and_then_the_reason() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&small_window());
    for reason in [RpcError::Application(3), RpcError::Unanswered] {
        let stream = client.stream(FEED, &(), LONG).unwrap();
        let mut responder = next_feed(&mut server);
        let items = [pattern(1, 10), pattern(2, 9000)];
        items.iter().for_each(|item| responder.send(item, LONG).unwrap());
        if let RpcError::Application(code) = reason {
            responder.fail(code).unwrap();
        } else {
            drop(responder);
        }
        assert!(stream.eq(items.map(Ok).into_iter().chain([Err(reason)])));
    }
    let unanswered = client.stream(FEED, &(), Duration::from_millis(5)).unwrap();
    assert!(unanswered.eq([Err(RpcError::TimedOut)]));
}

#[test]
fn dropping_a_stream_stops_its_sender_and_discards_the_rest() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&small_window().calls(1));
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    stream.set_token(0);
    let mut responder = next_feed(&mut server);
    responder.send(b"buffered", LONG).unwrap();
    until(|| client.next_finished());
    responder.send(b"on its way", LONG).unwrap();
    responder.send(&pattern(0, 9000), LONG).unwrap();
    drop(stream);

    assert_eq!(responder.send(b"unwanted", LONG), Err(RpcError::Cancelled));
    responder.finish().unwrap();
    assert_alive(&client, &mut server);
    assert_eq!((client.stats().stale_cancelled, client.stats().bytes_pulled), (4, 0));
    assert_eq!(server.stats().bytes_released, server.stats().bytes_exposed);
}

#[test]
fn a_consumer_that_stays_behind_gets_every_item_whole() {
    let hosts = Hosts::new();
    let (client, mut server) = hosts.pair(&small_window());
    let mut stream = client.stream(FEED, &(), LONG).unwrap();
    let mut responder = next_feed(&mut server);
    // Its queue of items never empties, and so wraps in the middle of some.
    let item = |n: usize| pattern(n, 90 + n % 7);
    for n in 0..100 {
        responder.send(&item(n), LONG).unwrap();
        assert_alive(&client, &mut server);
        if let Some(oldest) = n.checked_sub(3) {
            assert_eq!(stream.next(), Some(Ok(item(oldest))));
        }
    }
}
