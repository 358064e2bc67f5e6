//! Failures of work, peers and links, and how the library reports them.

use crate::support::{Net, contents};
use bluebell::route::RouteOptions;
use bluebell::sim::{Simulator, Syndrome};
use bluebell::{Cause, Event, Inline, PortState, QueueOptions, QueuePair, RemoteSpan, Ticket, op};
use std::time::Duration;

#[test]
fn each_syndrome_is_named_and_kept_and_the_work_behind_it_is_flushed() {
    let cases = [
        (Syndrome::LocalLength, 0x01, Cause::LocalLength),
        (Syndrome::LocalOperation, 0x02, Cause::LocalOperation),
        (Syndrome::LocalProtection, 0x04, Cause::LocalProtection),
        (Syndrome::Flushed, 0x05, Cause::Flushed),
        (Syndrome::WindowBind, 0x06, Cause::Other),
        (Syndrome::BadResponse, 0x10, Cause::BadResponse),
        (Syndrome::LocalAccess, 0x11, Cause::LocalAccess),
        (Syndrome::RemoteInvalidRequest, 0x12, Cause::RemoteInvalidRequest),
        (Syndrome::RemoteAccess, 0x13, Cause::RemoteAccess),
        (Syndrome::RemoteOperation, 0x14, Cause::RemoteOperation),
        (Syndrome::RetriesExceeded, 0x15, Cause::RetriesExceeded),
        (Syndrome::ReceiverNotReady, 0x16, Cause::ReceiverNotReady),
        (Syndrome::RemoteAbort, 0x22, Cause::RemoteAbort),
    ];
    for (syndrome, code, cause) in cases {
        let net = Net::calm();
        let ((mut a, _b), target) = (net.pair(), net.b.region(1, 0));
        net.a.card.fail_work(1, syndrome);
        for id in 1..=3 {
            a.post(op::write(Inline(&[id]), target.remote()).signaled(id.into())).unwrap();
        }
        assert_eq!(net.outcome(&mut a), Ok(()));
        let failure = net.completion(&mut a).result().unwrap_err();
        assert_eq!((failure.cause(), failure.syndrome()), (cause, Some(code)));
        assert_eq!((net.outcome(&mut a), contents(&target)), (Err(Cause::Flushed), vec![1]));
        if cause != Cause::Flushed {
            assert_eq!(a.failure(), Some(failure));
        }
    }
}

#[test]
fn a_paused_receiver_ends_finite_retries_soon_and_by_name() {
    let net = Net::calm();
    let route = RouteOptions::new().rnr_retries(Some(3));
    let (mut a, mut b) = net.pair_with(&QueueOptions::new().route(route));
    (0..8).for_each(|id| b.post_recv((), id).unwrap());
    for id in 0..64 {
        a.post(op::send(()).signaled(id)).unwrap();
    }
    let start = net.sim.now();
    let outcomes: Vec<_> = (0..64).map(|_| net.outcome(&mut a)).collect();
    let expected = [&[Ok(()); 8][..], &[Err(Cause::ReceiverNotReady)], &[Err(Cause::Flushed); 55]];
    assert_eq!(outcomes, expected.concat());
    assert_eq!(net.a.card.traffic().not_ready, 4);
    assert!(net.sim.now() - start < Duration::from_millis(10), "the default timer is short");
}

#[test]
fn by_default_a_send_waits_for_its_receive_and_goes_soon_after() {
    let net = Net::calm();
    let (mut a, mut b) = net.pair();
    a.post(op::send(()).signaled(0)).unwrap();
    net.sim.advance(Duration::from_secs(1));
    assert!(a.poll_send().is_none());
    b.post_recv((), 0).unwrap();
    net.sim.advance(Duration::from_millis(2));
    assert_eq!(a.poll_send().map(|completion| completion.result()), Some(Ok(())));
}

#[test]
fn a_dead_peer_shows_only_when_something_is_sent() {
    let net = Net::calm();
    let (mut a, _b) = net.pair();
    net.b.card.kill();
    net.sim.advance(Duration::from_secs(3600));
    assert_eq!((net.a.worker.poll(), a.failure()), (None, None));
    a.flush(0).unwrap();
    assert_eq!(net.outcome(&mut a), Err(Cause::RetriesExceeded));
    assert_eq!(net.a.card.traffic().timeouts, 8);
}

#[test]
fn a_frozen_peers_card_still_answers_but_sends_nothing() {
    let net = Net::calm();
    let ((mut a, mut b), ours, theirs) = (net.pair(), net.a.region(1, 0), net.b.region(1, 0));
    net.b.card.set_frozen(true);
    b.post(op::write(Inline(&[2]), ours.remote()).signaled(0)).unwrap();
    a.post(op::write(Inline(&[1]), theirs.remote()).signaled(0)).unwrap();
    net.sim.advance(Duration::from_secs(10));
    assert_eq!(
        (net.outcome(&mut a), contents(&theirs), contents(&ours)),
        (Ok(()), vec![1], vec![0])
    );
    net.b.card.set_frozen(false);
    assert_eq!((net.outcome(&mut b), contents(&ours)), (Ok(()), vec![2]));
}

#[test]
fn a_short_flap_is_retried_through_and_a_long_one_is_not() {
    let net = Net::calm();
    let (mut a, _b) = net.pair();
    for (down_for, outcome) in [(1, Ok(())), (60_000, Err(Cause::RetriesExceeded))] {
        net.b.card.set_port_active(false);
        assert_eq!(net.b.worker.device().port(1).unwrap().state, PortState::Down);
        a.flush(0).unwrap();
        net.sim.advance(Duration::from_millis(down_for));
        net.b.card.set_port_active(true);
        assert_eq!(net.outcome(&mut a), outcome);
    }
}

#[test]
fn a_gid_that_moves_breaks_old_queue_pairs_and_serves_new_ones() {
    let net = Net::calm();
    let (mut a, _b) = net.pair();
    for entry in net.a.worker.device().gids(1).unwrap() {
        net.a.card.set_gid(entry.index, None);
        net.a.card.set_gid(entry.index + 20, Some((entry.gid, entry.gid_type)));
    }
    a.flush(0).unwrap();
    assert_eq!(net.outcome(&mut a), Err(Cause::RetriesExceeded));
    let (mut a, _b) = net.pair();
    a.flush(0).unwrap();
    assert_eq!(net.outcome(&mut a), Ok(()));
}

#[test]
fn a_device_leads_to_its_own_card_and_to_no_other_networks() {
    let (sim, other) = (Simulator::stepped(0), Simulator::stepped(0));
    let (first, second, foreign) =
        (sim.device().unwrap(), sim.device().unwrap(), other.device().unwrap());
    sim.card_of(&second).unwrap().set_port_active(false);
    let states = [&first, &second].map(|device| device.port(1).unwrap().state);
    assert_eq!(states, [PortState::Active, PortState::Down]);
    assert!(sim.card_of(&foreign).is_none());
}

#[test]
fn a_batch_that_is_open_when_its_device_fails_is_flushed() {
    let net = Net::calm();
    let ((mut a, _b), source) = (net.pair(), net.b.region(64, 7));
    let mut pool = net.a.domain.pool(1, 64).unwrap();
    let ticket = a.batch(|batch| {
        let ticket = batch.push(op::read(pool.take().unwrap(), source.remote()).signaled(1));
        net.a.card.kill();
        net.wait(|| net.a.worker.poll().filter(|event| *event == Event::DeviceFailed));
        ticket.unwrap()
    });
    let completion = a.poll_send().expect("every operation is covered by a completion");
    assert!(completion.covers(ticket) && completion.result().is_err());
    assert_eq!((completion.id(), completion.into_buffers().count()), (Some(1), 1));
}

/// Takes completions as an event loop would, only when the worker names the queue pair.
fn covered_when_named(net: &Net, queue: &mut QueuePair<'_>, ticket: Ticket) -> Vec<bool> {
    let mut succeeded = Vec::new();
    while net.a.worker.wait(Duration::from_millis(1)).is_some() {
        let completions = std::iter::from_fn(|| queue.poll_send());
        succeeded.extend(completions.filter(|it| it.covers(ticket)).map(|it| it.result().is_ok()));
    }
    succeeded
}

/// At some of these counts the library has signaled the last one, and kept that CQE to itself.
#[test]
fn abort_ends_any_number_of_unsignaled_operations_that_had_succeeded() {
    for count in 1..=16 {
        let net = Net::calm();
        let (mut a, _b) = net.pair_with(&QueueOptions::new().send_depth(4));
        let tickets = (0..count).map(|_| a.post(op::write((), RemoteSpan::EMPTY)).unwrap());
        let last = tickets.max().unwrap();
        net.sim.settle();
        a.abort().unwrap();
        assert_eq!(covered_when_named(&net, &mut a, last), [true], "{count} operations");
    }
}

#[test]
fn a_failure_that_polling_receives_found_still_has_the_sends_ended() {
    let net = Net::calm();
    let (mut a, mut b) = net.pair();
    let ticket = a.post(op::write((), RemoteSpan::EMPTY)).unwrap();
    a.post_recv((), 0).unwrap();
    net.sim.settle();
    b.post(op::send(Inline(b"too long"))).unwrap();
    assert!(net.wait(|| a.poll_recv()).result().is_err());
    assert_eq!(covered_when_named(&net, &mut a, ticket), [true]);
}
