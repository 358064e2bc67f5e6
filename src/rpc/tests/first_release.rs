//! A peer that has no capabilities: it cannot take pieces, heads with offers, or another size of ring.

use alloc::string::ToString;
use alloc::vec;
use core::iter;

use super::*;
use crate::Access;
use crate::sim::{CardOptions, Simulator};

const STORE: Method<(u64, [u8]), (u64, [u8])> = Method::new(3);

fn workers(memlock: u64) -> [Worker; 2] {
    let simulator =
        Simulator::builder().stepped().cards(CardOptions::new().memlock(memlock)).build();
    [(); 2].map(|()| simulator.device().unwrap().worker().unwrap())
}

fn try_pair<'w>(
    [near, far]: &'w [Worker; 2],
    options: [&RpcOptions; 2],
) -> Result<(Client<'w>, Server<'w>), connect::ConnectError> {
    let link = ConnectOptions::new().keepalive(None);
    let (near, far): (Connection, Connection) = connect::pair_with(
        (near, &link.clone().without_capabilities(), options[0]),
        (far, &link, options[1]),
    )?;
    let mut server = Server::new();
    server.serve(BYTES).add(far);
    Ok((Client::new(near), server))
}

#[test]
fn rings_have_to_be_the_same_size() {
    let (workers, default) = (workers(u64::MAX), RpcOptions::new());
    let refusal = try_pair(&workers, [&default.clone().ring_bytes(1 << 16), &default]).unwrap_err();
    assert!(["ring size", "65536", "131072"].iter().all(|it| refusal.to_string().contains(it)));
}

#[test]
fn a_payload_that_cannot_be_registered_fails_only_its_call() {
    let workers = workers(7 << 20);
    let (client, mut server) = try_pair(&workers, [&RpcOptions::new(); 2]).unwrap();
    let (huge, no_memory) = (vec![0; 8 << 20], RpcError::NoMemory { len: 8 << 20 });
    assert_eq!(client.call(BYTES, &huge, LONG).err(), Some(no_memory));

    let mut exchange = |request: &[u8], reply: &[u8]| {
        let call = client.call(BYTES, request, LONG).unwrap();
        let (_, responder) = server.wait_request(LONG).unwrap().accept(BYTES).unwrap();
        (responder.reply(reply), call.wait().map(|reply| reply.len()))
    };
    assert_eq!(exchange(&[], &huge), (Err(no_memory), Err(RpcError::Overloaded)));
    // The second fits only once the first's spare region has been given up.
    assert_eq!(exchange(&huge[..4 << 20], &[0]), (Ok(()), Ok(1)));
    assert_eq!(exchange(&huge[..5 << 20], &[0]), (Ok(()), Ok(1)));
}

#[test]
fn a_receiver_with_no_memory_to_pull_into_fails_only_that_call() {
    let (large, no_memory) = ([7; 10_000], RpcError::NoMemory { len: 10_000 });
    for (receiver, request, error) in [(0, &[][..], no_memory), (1, &large, RpcError::Overloaded)] {
        let workers = workers(4 << 20);
        let (client, mut server) = try_pair(&workers, [&RpcOptions::new().calls(1); 2]).unwrap();
        let (served, mut reply) = (server.stats_reader(), Vec::new());
        let mut exchange = || {
            let call = client.call(BYTES, request, LONG).unwrap();
            if let Some(mut request) = server.wait_request(Duration::from_millis(10)) {
                request.accept(BYTES).unwrap().1.reply(&large).unwrap();
            }
            let outcome = call.wait_into(&mut reply);
            assert!(server.wait_request(Duration::from_millis(10)).is_none());
            outcome
        };
        let domain = workers[receiver].device().domain().unwrap();
        let hoard: Vec<_> = iter::from_fn(|| domain.region(1 << 12, Access::LOCAL).ok()).collect();
        assert_eq!(exchange(), Err(error));
        drop(hoard);
        assert_eq!((exchange(), &reply[..]), (Ok(()), &large[..]));
        for stats in [client.stats(), served.read()] {
            assert_eq!(stats.bytes_released, stats.bytes_exposed);
            assert_eq!(stats.calls + stats.requests + stats.requests_refused, 2);
        }
    }
}

#[test]
fn replies_wait_for_memory_that_will_come_back() {
    let workers = workers(8 << 20);
    let (client, mut server) = try_pair(&workers, [&RpcOptions::new(); 2]).unwrap();
    let calls = [(); 16].map(|()| client.call(BYTES, &[], 60 * LONG).unwrap());
    let kept = [(); 16].map(|()| server.wait_request(LONG).unwrap().accept(BYTES).unwrap().1);
    (0..).zip(kept).for_each(|(n, responder)| responder.reply(&vec![n; 1 << 20]).unwrap());
    for (n, mut call) in (0..).zip(calls) {
        let reply = until(workers[0].state(), || {
            assert!(server.wait_request(Duration::from_micros(100)).is_none());
            call.try_take()
        });
        assert!(reply == Ok(vec![n; 1 << 20]));
    }
    assert_eq!(server.stats().bytes_in_pieces, 0);
}

#[test]
fn calls_from_and_into_buffers_work_by_copies() {
    let workers = workers(u64::MAX);
    let (client, mut server) = try_pair(&workers, [&RpcOptions::new(); 2]).unwrap();
    let mut near = client.domain().pool(2, 100_000).unwrap();
    let mut far = server.serve_head_first(STORE).clients()[0].domain().pool(1, 100_000).unwrap();
    let mut source = near.take().unwrap();
    source.set_len(100_000).unwrap();
    source.fill(4);
    let call = client.call_from(STORE, (&5, source), LONG).unwrap().head_first();

    let (head, unread) = server.wait_request(LONG).unwrap().accept_head(STORE).unwrap();
    assert_eq!((head, unread.len()), (5, 100_000));
    unread.read_into(far.take().unwrap()).unwrap();
    let ((_, bytes), responder) = server.wait_request(LONG).unwrap().accept_filled(STORE).unwrap();
    responder.reply_from((&6, bytes)).unwrap();
    assert_eq!(call.wait_head(), Ok((6, 100_000)));
    let (head, bytes) = call.read_into(near.take().unwrap()).wait().unwrap();
    assert!(head == 6 && *bytes == [4; 100_000]);
}

#[test]
fn replies_past_the_quarantine_wait_unpinned_until_the_client_has_read_those_before() {
    const LEN: usize = 64 << 10;
    let (workers, options) = (workers(u64::MAX), RpcOptions::new().quarantine(2 * LEN));
    let (client, mut server) = try_pair(&workers, [&options; 2]).unwrap();
    let calls = [(); 6].map(|()| client.call(BYTES, &[], LONG).unwrap());
    let kept = [(); 6].map(|()| server.wait_request(LONG).unwrap().accept(BYTES).unwrap().1);
    let idle = server.pinned_bytes();
    kept.into_iter().for_each(|responder| responder.reply(&[7; LEN]).unwrap());
    assert!(server.wait_request(Duration::from_millis(1)).is_none());
    assert_eq!(server.pinned_bytes() - idle, 2 * LEN);
    for mut call in calls {
        let reply = until(workers[0].state(), || {
            assert!(server.try_request().is_none());
            call.try_take()
        });
        assert!(reply == Ok(vec![7; LEN]));
    }
}

#[test]
fn a_request_that_must_wait_for_pinned_memory_finds_the_client_full() {
    let workers = workers(7 << 20);
    let (client, mut server) = try_pair(&workers, [&RpcOptions::new(); 2]).unwrap();
    let large = vec![0; 4 << 20];
    let first = client.call(BYTES, &large, LONG).unwrap();
    assert_eq!(client.call(BYTES, &large, LONG).err(), Some(RpcError::Full));
    server.wait_request(LONG).unwrap().accept(BYTES).unwrap().1.reply(&[]).unwrap();
    assert_eq!(first.wait(), Ok(vec![]));
    assert!(client.call(BYTES, &large, LONG).is_ok());
}
