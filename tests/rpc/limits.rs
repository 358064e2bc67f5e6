//! The edges: the largest payload, no allocation, and a host that crashes.

use std::time::Duration;

use bluebell::Cause;
use bluebell::connect::Disconnected;
use bluebell::mailbox::Arrival;
use bluebell::rpc::{MAX_PAYLOAD, RpcError, RpcOptions};
use bluebell::sim::Simulator;

use crate::heap::without_allocating;
use crate::support::{BYTES, TIMEOUT, WORDS, pair, workers};

#[test]
fn the_largest_payload_arrives_intact_and_one_more_byte_is_refused() {
    let workers = workers(&Simulator::stepped(1));
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    // Pages of zeros cost nothing, so only one in 61 is marked.
    let mut payload = vec![0; MAX_PAYLOAD + 1];
    for (page, number) in payload.chunks_mut(61 * 4096).zip(1u32..) {
        page[..4].copy_from_slice(&number.to_le_bytes());
    }
    payload[MAX_PAYLOAD - 1] = 1;
    let too_long = RpcError::TooLong { len: MAX_PAYLOAD as u64 + 1, max: MAX_PAYLOAD as u64 };
    assert_eq!(client.call(BYTES, &payload, TIMEOUT).err(), Some(too_long));

    let call = client.call(BYTES, &payload[..MAX_PAYLOAD], TIMEOUT).unwrap();
    let (bytes, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
    assert!(*bytes == payload[..MAX_PAYLOAD]);
    responder.reply(b"got it").unwrap();
    assert_eq!(call.wait().unwrap(), b"got it");
}

#[test]
fn small_calls_allocate_nothing_however_they_end() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    for arrival in [Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed] {
        let (client, mut server) = pair(&workers, &RpcOptions::new().arrival(arrival));
        let mut reply = Vec::with_capacity(100);
        for round in 0..300 {
            let (mut typed, mut bytes, mut late, cancelled) = without_allocating(|| {
                let typed = client.call(WORDS, &[round; 4], TIMEOUT).unwrap();
                let bytes = client.call(BYTES, &[1; 100], TIMEOUT).unwrap();
                let mut late = client.call(WORDS, &[0; 4], Duration::ZERO).unwrap();
                assert_eq!(late.try_take(), Some(Err(RpcError::TimedOut)));
                (typed, bytes, late, client.call(WORDS, &[0; 4], TIMEOUT).unwrap())
            });
            simulator.settle();
            without_allocating(|| {
                drop(cancelled);
                for _ in 0..10 {
                    let Some(mut request) = server.try_request() else { continue };
                    if let Some((words, responder)) = request.accept(WORDS) {
                        responder.reply(&words).unwrap();
                    } else if let Some((bytes, responder)) = request.accept(BYTES) {
                        responder.reply(&bytes).unwrap();
                    }
                }
            });
            simulator.settle();
            without_allocating(|| {
                assert_eq!(bytes.try_take_into(&mut reply), Some(Ok(())));
                assert_eq!(typed.try_take(), Some(Ok([round; 4])));
                assert_eq!(late.try_take(), Some(Err(RpcError::Ended)));
                client.poll().unwrap();
            });
            assert_eq!(reply, [1; 100]);
        }
        assert_eq!((client.stats().stale_timed_out, client.stats().stale_cancelled), (300, 300));
    }
}

#[test]
fn a_crash_in_mid_pull_is_reported_by_its_first_cause_and_leaks_nothing() {
    let simulator = Simulator::stepped(1);
    let workers = workers(&simulator);
    let [near, far] = workers.each_ref().map(|worker| simulator.card_of(worker.device()).unwrap());
    let before = near.objects();
    let (client, mut server) = pair(&workers, &RpcOptions::new());
    let call = client.call(BYTES, &[0; 10_000], TIMEOUT).unwrap();
    let (_, responder) = server.wait_request(TIMEOUT).unwrap().accept(BYTES).unwrap();
    responder.reply(&vec![0; 4 << 20]).unwrap();
    while client.stats().bytes_pulled == 0 {
        simulator.step();
        client.poll().unwrap();
    }
    far.kill();

    let Err(RpcError::Disconnected(Disconnected::Failed(failure))) = call.wait() else { panic!() };
    assert_eq!(failure.cause(), Cause::RetriesExceeded);
    drop(client);
    assert_eq!(near.objects(), before);
}
