//! A large payload, and what arrives or is decided while it is being pulled.

use alloc::sync::Arc;

use bluebell_layouts::rpc::cause;

use super::*;

#[test]
fn a_second_reply_does_not_take_the_place_of_one_that_is_being_pulled() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let call = client.call(BYTES, &[], LONG).unwrap();
    let _source = forger.offer(Label::of(kind::REPLY));
    forger.send(FIRST_TAG, Label::of(kind::REPLY), &[1]);
    assert_eq!(call.wait(), Ok([7; 1000].to_vec()));
    assert_eq!(client.stats().stale_duplicate, 1);
}

#[test]
fn a_reply_that_does_not_fit_is_released_and_its_call_not_cancelled() {
    let worker = worker();
    let (client, mut forger) = pair(&worker);
    let small = client.domain().pool(1, 999).unwrap().take().unwrap();
    let reading = client.call(BYTES, &[], LONG).unwrap().read_into(small);
    let _source = forger.offer(Label::of(kind::REPLY));
    assert_eq!(reading.wait().err(), Some(RpcError::TooLong { len: 1000, max: 999 }));
    let _next = client.call(NUMBER, &0, LONG).unwrap();
    let kinds =
        core::iter::repeat_with(|| forger.next_label().kind).filter(|&it| it != kind::CLOCK);
    assert!(kinds.take(3).eq([kind::REQUEST, kind::REPLY_RELEASED, kind::REQUEST]));
}

#[test]
fn a_request_that_is_cancelled_before_its_pull_is_not_blamed_on_load() {
    let worker = worker();
    let (victim, mut forger) = pair(&worker);
    let mut server = Server::new();
    server.serve(BYTES).add(victim);
    let _source = forger.offer(Label::unpack(BYTES.label()));
    forger.send(FIRST_TAG, Label::of(kind::CANCEL), &[]);
    assert!(server.wait_request(Duration::from_millis(1)).is_none());
    let refusal =
        until(worker.state(), || Some(forger.next_label()).filter(|it| it.kind == kind::FAILURE));
    assert_eq!(refusal.subject, cause::UNANSWERED);
}

#[test]
fn the_hook_is_not_shown_a_stale_offer_as_if_it_were_the_payload() {
    let (worker, shown) = (worker(), Arc::new(spin::Mutex::new(Vec::new())));
    let log = Arc::clone(&shown);
    let options = RpcOptions::new().on_discard(move |it| log.lock().push(it.payload().to_vec()));
    let (client, mut forger) = pair_with(&worker, &options);
    let _source = forger.offer(Label::of(kind::REPLY));
    forger.send(FIRST_TAG, Label::of(kind::REPLY), &[1]);
    until(worker.state(), || client.poll().ok().filter(|()| shown.lock().len() == 2));
    assert_eq!(*shown.lock(), [&[][..], &[1]]);
}

#[test]
fn nothing_is_bound_for_an_offer_that_the_ring_has_no_room_for() {
    let sim = crate::sim::Simulator::stepped(6);
    let worker = sim.device().unwrap().worker().unwrap();
    let (_client, mut forger) = pair_with(&worker, &RpcOptions::new().ring_bytes(4096));
    let wire = &mut forger.0.session.wire;
    assert_eq!(wire.check_room_for_offer(0), Ok(()));
    while wire.channel.has_room(64).unwrap() {
        wire.channel.send(&[0; 8], &[]).unwrap();
        sim.settle();
    }
    // The last slot takes 56 bytes: a header, an offer and a head of 16.
    assert_eq!(wire.check_room_for_offer(16), Ok(()));
    assert_eq!(wire.check_room_for_offer(17), Err(RpcError::Full));
    wire.channel.send(&[0; 8], &[]).unwrap();
    assert_eq!(wire.check_room_for_offer(0), Err(RpcError::Full));
}
