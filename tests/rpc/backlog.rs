//! Bursts of calls that are longer than the ring.

use std::iter;
use std::time::Duration;

use bluebell::rpc::{RpcError, RpcOptions};
use bluebell::sim::CardOptions;

use crate::heap::without_allocating;
use crate::support::{BYTES, Site, TIMEOUT, new_server, pattern, serve};

#[test]
fn a_burst_that_fits_the_first_releases_ring_is_taken_and_served_in_order() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let client = site.join(&mut server, &RpcOptions::new());
    let requests: Vec<_> = (0..100).map(|n| pattern(n, n * 90)).collect();
    let calls: Vec<_> =
        requests.iter().map(|it| client.call(BYTES, it, TIMEOUT).unwrap()).collect();
    assert!(client.stats().requests_held > 50);
    for request in &requests {
        site.until(|| {
            while site.near.poll().is_some() {}
            let (bytes, responder) = server.try_request()?.accept(BYTES).unwrap();
            assert!(*bytes == **request);
            responder.reply(&bytes[..1.min(bytes.len())]).ok()
        });
    }
    calls.into_iter().for_each(|call| assert!(call.wait().is_ok()));
}

#[test]
fn the_backlog_is_bounded_and_allocates_nothing() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let (client, mut calls) = (site.join(&mut server, &RpcOptions::new()), Vec::with_capacity(128));
    for _ in 0..3 {
        let call = || client.call(BYTES, &[1; 4096], TIMEOUT);
        without_allocating(|| calls.extend(iter::from_fn(|| call().ok())));
        assert!((32..40).contains(&calls.len()), "{} calls", calls.len());
        assert_eq!(call().err(), Some(RpcError::Full));
        site.until(|| {
            serve(&mut server);
            calls.retain_mut(|call| call.try_take().is_none());
            calls.is_empty().then_some(())
        });
        site.simulator.settle();
    }
}

#[test]
fn a_held_request_whose_call_ends_is_never_sent() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let client = site.join(&mut server, &RpcOptions::new().calls(16));
    let call = |len, timeout| client.call(BYTES, &pattern(0, len), timeout).unwrap();
    for round in 1..=20 {
        let kept = [(); 6].map(|()| call(4096, TIMEOUT));
        let [mut late, mut late_large] = [10, 9000].map(|len| call(len, Duration::from_micros(1)));
        drop([10, 9000].map(|len| call(len, TIMEOUT)));
        site.simulator.advance(Duration::from_millis(1));
        assert_eq!(
            [late.try_take(), late_large.try_take()],
            [const { Some(Err(RpcError::TimedOut)) }; 2]
        );
        for mut call in kept {
            let reply = site.until(|| {
                serve(&mut server);
                call.try_take()
            });
            assert!(reply.is_ok());
        }
        assert_eq!((server.stats().requests, server.stats().requests_refused), (6 * round, 0));
    }
    assert_eq!(client.stats().bytes_exposed, client.stats().bytes_released);
}

#[test]
fn a_close_sends_what_is_held_and_an_abort_ends_it() {
    let (site, mut server) = (Site::new(&CardOptions::new()), new_server());
    let clients = [(); 2].map(|()| site.join(&mut server, &RpcOptions::new()));
    let [closed, aborted] = clients
        .each_ref()
        .map(|it| [(); 20].map(|()| it.call(BYTES, &[1; 4000], TIMEOUT).unwrap()));
    clients[1].abort();
    site.until(|| {
        while let Some(mut request) = server.try_request() {
            let _ = request.accept(BYTES).unwrap().1.reply(&[]);
        }
        clients[0].poll_close().unwrap().then_some(())
    });
    closed.into_iter().for_each(|call| assert_eq!(call.wait(), Ok(Vec::new())));
    aborted
        .into_iter()
        .for_each(|call| assert!(matches!(call.wait(), Err(RpcError::Disconnected(_)))));
}
