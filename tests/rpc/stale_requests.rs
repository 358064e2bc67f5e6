//! What a server that has stalled does with requests whose callers have given up.

use std::time::Duration;

use bluebell::Worker;
use bluebell::connect;
use bluebell::mailbox::Arrival;
use bluebell::rpc::{Client, Connection, Method, RpcError, RpcOptions, Server};
use bluebell::sim::Simulator;

const WRITE: Method<(u64, [u8]), ()> = Method::new(1);
const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(5);

struct Store<'w> {
    sim: &'w Simulator,
    server: Server<'w>,
    client: Client<'w>,
    block: Vec<u8>,
}

/// Runs `test` in every arrival mode, with blocks that go eagerly and blocks that are pulled.
fn with_every_store(discards: bool, test: impl Fn(&mut Store)) {
    for arrival in [Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed] {
        for len in [0, 500, 10_000] {
            let sim = Simulator::stepped(1);
            let [near, far]: [Worker; 2] =
                [(); 2].map(|()| sim.device().unwrap().worker().unwrap());
            let (link, options) = (Default::default(), RpcOptions::new().arrival(arrival));
            let options = options.vouch_for_order(true).ring_bytes(128 << 10);
            let (ours, theirs): (Connection, Connection) =
                connect::pair_with((&near, &link, &options), (&far, &link, &options)).unwrap();
            let mut server = Server::new();
            server.serve(WRITE).add(theirs);
            server.discard_stale_requests(discards);
            test(&mut Store { sim: &sim, server, client: Client::new(ours), block: vec![7; len] });
        }
    }
}

impl Store<'_> {
    /// Lets the server catch up, and gives the versions that it was asked to write.
    fn resume(&mut self) -> Vec<u64> {
        self.sim.settle();
        let mut written = Vec::new();
        while let Some(mut request) = self.server.wait_request(SHORT) {
            let ((version, _), responder) = request.accept(WRITE).unwrap();
            written.push(version);
            let _ = responder.reply(&());
        }
        written
    }
}

#[test]
fn an_expired_request_is_discarded_though_its_caller_never_said_so() {
    with_every_store(true, |store| {
        let late = store.client.call(WRITE, (&1, &store.block), SHORT).unwrap();
        let timely = store.client.call(WRITE, (&2, &store.block), LONG).unwrap();
        store.sim.advance(2 * SHORT);
        assert_eq!(store.resume(), [2]);
        assert_eq!((late.wait(), timely.wait()), (Err(RpcError::Overloaded), Ok(())));
        let stats = store.server.stats();
        assert_eq!((stats.requests, stats.requests_stale, stats.requests_refused), (1, 1, 0));
    });
}

#[test]
fn a_cancel_is_found_behind_any_number_of_requests() {
    with_every_store(true, |store| {
        let write = |version| store.client.call(WRITE, (&version, &store.block), LONG).unwrap();
        let mut calls: Vec<_> = (0..100).map(write).collect();
        drop(calls.remove(0));
        assert_eq!(store.resume(), Vec::from_iter(1..100));
        assert_eq!(store.server.stats().requests_stale, 1);
    });
}

#[test]
fn the_requests_of_an_aborted_connection_are_discarded() {
    with_every_store(true, |store| {
        let _calls = [1, 2].map(|it| store.client.call(WRITE, (&it, &store.block), LONG).unwrap());
        store.sim.settle();
        store.client.abort();
        assert_eq!(store.resume(), []);
        assert_eq!(store.server.stats().requests_stale, 2);
    });
}

#[test]
fn a_stall_of_many_seconds_does_not_move_the_deadlines() {
    with_every_store(true, |store| {
        store.sim.advance(Duration::from_secs(3));
        store.client.poll().unwrap();
        assert_eq!(store.resume(), []);
        // The caller reports its clock as it waits, and the report sits in the ring with the request.
        let mut first =
            store.client.call(WRITE, (&1, &store.block), Duration::from_secs(1)).unwrap();
        assert_eq!(first.try_take(), None);
        store.sim.advance(Duration::from_secs(6));
        assert_eq!(store.resume(), []);
    });
}

#[test]
fn by_default_an_expired_request_is_served() {
    with_every_store(false, |store| {
        let _late = store.client.call(WRITE, (&1, &store.block), SHORT).unwrap();
        store.sim.advance(2 * SHORT);
        assert_eq!(store.resume(), [1]);
        assert_eq!(store.server.stats().requests_stale, 0);
    });
}
