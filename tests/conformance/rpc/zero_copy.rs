//! Payloads that go from one program's buffer to the other's.

use std::thread;

use bluebell::{Buffer, Domain, Pool};

use super::*;

pub const STORE: Method<(u64, [u8]), u64> = Method::new(3);
pub const LOAD: Method<u64, (u64, [u8])> = Method::new(4);
pub const MIB: usize = 1 << 20;

/// A client and a server that each have a domain of their own making.
pub struct Store<'w> {
    pub client: Client<'w>,
    pub server: Server<'w>,
    pub near: Domain,
    pub far: Domain,
}

impl Hosts {
    pub fn store(&self) -> Store<'_> {
        let domains = [&self.near, &self.far].map(|worker| worker.device().domain().unwrap());
        let links = domains
            .each_ref()
            .map(|it| ConnectOptions::new().keepalive(None).timeout(LONG).domain(it));
        let options = RpcOptions::new();
        let (near, far): (Connection, Connection) = crate::rig::pair_with(
            (&self.near, &links[0], &options),
            (&self.far, &links[1], &options),
        )
        .unwrap();
        let mut server = new_server();
        server.serve_head_first(STORE).serve(LOAD).add(far);
        let [near_domain, far_domain] = domains;
        Store { client: Client::new(near), server, near: near_domain, far: far_domain }
    }
}

impl Store<'_> {
    fn copied(&self) -> u64 {
        self.client.stats().bytes_copied + self.server.stats().bytes_copied
    }

    /// Drives both ends until `pool` has a buffer.
    fn await_return(&mut self, pool: &mut Pool) -> Buffer {
        until(|| {
            assert!(self.server.try_request().is_none());
            let _ = self.client.poll();
            pool.take()
        })
    }
}

/// One buffer that is a whole registration, which every device can lend.
fn pool(domain: &Domain, len: usize) -> Pool {
    domain.pool(1, len).unwrap()
}

fn filled(pool: &mut Pool, seed: usize) -> Buffer {
    let mut buffer = pool.take().unwrap();
    buffer.set_len(buffer.capacity()).unwrap();
    let bytes = pattern(seed, buffer.len());
    buffer.copy_from_slice(&bytes);
    buffer
}

#[test]
fn a_request_lands_in_the_buffer_that_the_server_names_after_its_head() {
    let hosts = Hosts::new();
    let mut store = hosts.store();
    let (mut source, mut sink) = (pool(&store.near, MIB), pool(&store.far, 2 * MIB));
    for block in 0..3 {
        let Store { client, server, .. } = &mut store;
        let request = (&block, filled(&mut source, block as usize));
        let mut call = client.call_from(STORE, request, LONG).unwrap();
        let (head, unread) = until(|| server.try_request()?.accept_head(STORE));
        assert_eq!(
            (head, unread.len(), server.stats().bytes_pulled),
            (block, MIB, block * MIB as u64)
        );
        assert!(source.take().is_none(), "the server can still read it");
        unread.read_into(sink.take().unwrap()).unwrap();

        let ((head, bytes), responder) = until(|| server.try_request()?.accept_filled(STORE));
        assert!(head == block && *bytes == *pattern(block as usize, MIB));
        responder.reply(&block).unwrap();
        assert_eq!(until(|| call.try_take()), Ok(block));
    }
    assert_eq!(store.copied(), 0);
}

#[test]
fn a_reply_lands_in_the_buffer_that_the_client_names_before_or_after_its_head() {
    let hosts = Hosts::new();
    let mut store = hosts.store();
    let (mut source, mut sink) = (pool(&store.far, MIB), pool(&store.near, MIB));
    for is_named_first in [true, false, true] {
        let call = store.client.call(LOAD, &5, LONG).unwrap();
        let (_, responder) = until(|| store.server.try_request()?.accept(LOAD));
        responder.reply_from((&9, filled(&mut source, 9))).unwrap();
        let mut reading = if is_named_first {
            call.read_into(sink.take().unwrap())
        } else {
            let (call, pulled) = (call.head_first(), store.client.stats().bytes_pulled);
            assert_eq!(until(|| call.try_head()), Ok((9, MIB)));
            assert_eq!(store.client.stats().bytes_pulled, pulled);
            call.read_into(sink.take().unwrap())
        };
        assert!(source.take().is_none());
        let (head, bytes) = until(|| reading.try_take()).unwrap();
        assert!(head == 9 && *bytes == *pattern(9, MIB));
        store.await_return(&mut source);
    }
    assert_eq!(store.copied(), 0);
}

#[test]
fn every_length_and_every_source_reaches_a_head_first_server() {
    let hosts = Hosts::new();
    let mut store = hosts.store();
    let foreign = hosts.near.device().domain().unwrap();
    let mut sinks = [pool(&store.far, MIB), pool(&hosts.far.device().domain().unwrap(), MIB)];
    for (number, len) in [0, 1, 4344, 4345, 4353, 300_000].into_iter().enumerate() {
        for domain in [None, Some(&store.near), Some(&foreign)] {
            let (client, server, bytes) = (&store.client, &mut store.server, pattern(len, len));
            let mut call = match domain {
                None => client.call(STORE, (&7, &bytes), LONG).unwrap(),
                Some(domain) => {
                    let mut buffer = domain.pool(2, MIB).unwrap().take().unwrap();
                    buffer.set_len(len).unwrap();
                    buffer.copy_from_slice(&bytes);
                    client.call_from(STORE, (&7, buffer), LONG).unwrap()
                }
            };
            let (head, unread) = until(|| server.try_request()?.accept_head(STORE));
            assert_eq!((head, unread.len()), (7, len));
            unread.read_into(sinks[number % 2].take().unwrap()).unwrap();
            let ((_, landed), responder) = until(|| server.try_request()?.accept_filled(STORE));
            assert!(*landed == *bytes, "{len} bytes");
            responder.reply(&0).unwrap();
            assert_eq!(until(|| call.try_take()), Ok(0));
        }
    }
}

#[test]
fn bytes_that_are_declined_or_do_not_fit_are_never_transferred() {
    let hosts = Hosts::new();
    let mut store = hosts.store();
    let (mut large, mut small) = (pool(&store.near, MIB), pool(&store.far, 100));
    let too_long = RpcError::TooLong { len: MIB as u64, max: 100 };
    let mut call = store.client.call_from(STORE, (&1, filled(&mut large, 1)), LONG).unwrap();
    let (_, unread) = until(|| store.server.try_request()?.accept_head(STORE));
    let rejected = unread.read_into(small.take().unwrap()).unwrap_err();
    assert_eq!(rejected.error, too_long);
    rejected.payload.0.decline().fail(28).unwrap();
    assert_eq!(until(|| call.try_take()), Err(RpcError::Application(28)));
    assert!(large.take().is_some());

    let (mut large, mut small) = (pool(&store.far, MIB), pool(&store.near, 100));
    let mut reading = store.client.call(LOAD, &0, LONG).unwrap().read_into(small.take().unwrap());
    let (_, responder) = until(|| store.server.try_request()?.accept(LOAD));
    responder.reply_from((&0, filled(&mut large, 0))).unwrap();
    assert_eq!(until(|| reading.try_take()).err(), Some(too_long));
    store.await_return(&mut large);
    assert!(small.take().is_some());
    assert_eq!(store.client.stats().bytes_pulled + store.server.stats().bytes_pulled, 0);
}

#[test]
fn buffers_come_back_however_a_call_ends_and_not_before_the_peer_has_let_go() {
    for is_aborted in [false, true] {
        let hosts = Hosts::new();
        let mut store = hosts.store();
        let (mut source, mut sink) = (pool(&store.near, 3 * MIB), pool(&store.far, 3 * MIB));
        let call = store.client.call_from(STORE, (&1, filled(&mut source, 1)), LONG).unwrap();
        let (_, unread) = until(|| store.server.try_request()?.accept_head(STORE));
        unread.read_into(sink.take().unwrap()).unwrap();
        drop(call);
        (0..100).for_each(|_| store.client.poll().unwrap());
        assert!(source.take().is_none(), "the server has not let go");
        if is_aborted {
            store.client.abort();
        }
        until(|| {
            // It may have landed before the cancel came.
            drop(store.server.try_request());
            sink.take()
        });
        store.await_return(&mut source);
    }
}

#[test]
fn a_refused_call_hands_its_buffer_back() {
    let hosts = Hosts::new();
    let store = hosts.store();
    let mut source = pool(&store.near, MIB);
    store.client.abort();
    let rejected = store.client.call_from(STORE, (&1, filled(&mut source, 1)), LONG).unwrap_err();
    assert!(matches!(rejected.error, RpcError::Disconnected(_)));
    assert!(*rejected.payload == *pattern(1, MIB));
}

#[test]
fn a_thread_answers_from_a_buffer_and_wakes_the_worker() {
    let hosts = Hosts::new();
    let mut store = hosts.store();
    let (mut source, mut sink) = (pool(&store.far, MIB), pool(&store.near, MIB));
    let mut reading = store.client.call(LOAD, &5, LONG).unwrap().read_into(sink.take().unwrap());
    let responder = until(|| store.server.try_request()?.accept(LOAD)).1.detach();
    let buffer = filled(&mut source, 5);
    let disk = thread::spawn(move || responder.reply_from((&5, buffer)));
    let (head, bytes) = until(|| {
        hosts.far.poll();
        reading.try_take()
    })
    .unwrap();
    assert!(head == 5 && *bytes == *pattern(5, MIB));
    store.await_return(&mut source);
    assert_eq!((store.copied(), disk.join().is_ok()), (0, true));
}
