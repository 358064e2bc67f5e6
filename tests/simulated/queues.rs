//! Rings under pressure: wrapping, sharing and both sizes of CQE.

use crate::support::{Net, contents};
use bluebell::connect::{self, Connection};
use bluebell::sim::{CardOptions, Chaos, Syndrome};
use bluebell::ud::{DatagramOptions, DatagramQueue};
use bluebell::{
    Access, Cause, Error, Event, Inline, LinkLayer, PostError, QueueOptions, RemoteSpan, op,
};
use std::sync::Arc;
use std::time::Duration;

#[test]
fn a_failed_queue_pairs_completions_never_reach_the_next_with_its_number() {
    let net = Net::calm();
    let options = QueueOptions::new().send_depth(14).receive_depth(8).max_inline(0);
    let queue = net.a.worker.completion_queue(2 * options.completions_needed()).unwrap();
    let (options, target) = (options.completion_queue(&queue), net.b.region(1, 0));
    let source = net.a.region(1, 1);
    let write = || op::write(source.span(), target.remote());
    let (mut steady, _steady_peer) = net.pair_with(&options);
    let mut number = None;
    for round in 0..20 {
        let (mut doomed, _peer) = net.pair_with(&options);
        assert_eq!(*number.get_or_insert(format!("{doomed:?}")), format!("{doomed:?}"));
        let third = net.a.worker.queue_pair(&net.a.domain, &options);
        assert!(matches!(third, Err(Error::CompletionQueueFull { .. })));
        doomed.post(write().signaled(round)).unwrap();
        let first = net.completion(&mut doomed);
        assert_eq!((first.id(), first.result()), (Some(round), Ok(())));
        assert!(doomed.poll_send().is_none() && doomed.poll_recv().is_none());

        let posted = (0..).take_while(|id| steady.post(write().signaled(*id)).is_ok()).count();
        net.sim.settle();
        // Unsignaled work takes an entry too when it is flushed.
        net.a.card.fail_work(0, Syndrome::RemoteAccess);
        while doomed.post(write()).is_ok() {}
        while doomed.post_recv((), 0).is_ok() {}
        net.sim.settle();
        drop(doomed);
        for id in 0..posted as u64 {
            let completion = net.completion(&mut steady);
            assert_eq!((completion.id(), completion.result()), (Some(id), Ok(())));
        }
    }
}

/// A queue's positions start 2^16 short of 2^32, so this takes them past both wraps.
#[test]
fn two_hundred_thousand_messages_of_every_size_cross_every_wrap_under_chaos() {
    const MESSAGES: u32 = 200_000;
    let net = Net::new(1, Chaos::LINES | Chaos::DELAY, &CardOptions::new());
    let (mut a, mut b) = net.pair_with(&QueueOptions::new().send_depth(7));
    let mut pool = net.b.domain.pool(32, 220).unwrap();
    let pattern: Vec<u8> = (0..512_u32).map(|at| (at * 7) as u8).collect();
    let message = |number: u32| &pattern[number as usize % 251..][..number as usize * 37 % 221];
    let (mut sent, mut received) = (0, 0);
    while received < MESSAGES {
        while let Some(buffer) = pool.take() {
            b.post_recv(buffer, 0).unwrap();
        }
        let arrival = net.wait(|| {
            if sent < MESSAGES.min(received + 32) {
                match a.post(op::send(Inline(message(sent))).immediate(sent)) {
                    Ok(_) => sent += 1,
                    Err(rejected) => assert_eq!(rejected.error, PostError::Full),
                }
            }
            b.poll_recv()
        });
        assert_eq!(arrival.immediate(), Some(received));
        assert_eq!(*arrival.into_buffer().unwrap(), *message(received));
        received += 1;
    }
    assert_eq!(net.a.card.traffic().immediate_sends, MESSAGES.into());
}

#[test]
fn small_messages_reach_their_buffers_at_both_sizes_of_cqe_and_on_both_link_layers() {
    for (size, link_layer) in [(64, LinkLayer::InfiniBand), (128, LinkLayer::Ethernet)] {
        let net =
            Net::new(1, Chaos::all(), &CardOptions::new().cqe_size(size).link_layer(link_layer));
        let (mut a, mut b) = net.pair_with(&QueueOptions::new().send_depth(2));
        for len in 1..=65 {
            let (inbox, copy) = (net.b.region(len, 0), net.a.region(len, 0));
            let message = vec![len as u8; len];
            b.post_recv(inbox.span(), 0).unwrap();
            a.post(op::send(Inline(&message))).unwrap();
            a.post(op::read(copy.span(), inbox.remote()).signaled(0)).unwrap();
            assert_eq!((net.outcome(&mut a), net.wait(|| b.poll_recv()).len()), (Ok(()), len));
            assert_eq!((contents(&inbox), contents(&copy)), (message.clone(), message));
        }
        b.post_recv((), 0).unwrap();
        a.post(op::send(Inline(b"too long"))).unwrap();
        assert_eq!(net.outcome(&mut a), Err(Cause::RemoteInvalidRequest));
    }
}

#[test]
fn reads_beyond_the_depth_wait_their_turn_and_atomics_keep_their_order() {
    let net = Net::new(1, Chaos::all(), &CardOptions::new().read_depth(2));
    let ((mut a, _b), word, results) = (net.pair(), net.b.region(8, 0), net.a.region(64 * 8, 0));
    for index in 0..64 {
        let result = results.span().slice(index * 8, 8).unwrap();
        a.post(op::fetch_add(result, word.remote(), 1).signaled(0)).unwrap();
    }
    (0..64).for_each(|_| assert_eq!(net.outcome(&mut a), Ok(())));
    assert_eq!(contents(&results), Vec::from_iter((0..64_u64).flat_map(u64::to_ne_bytes)));
}

#[test]
fn a_sender_that_found_its_queue_full_is_named_when_there_is_room() {
    let net = Net::calm();
    let (mut a, _b) = net.pair();
    a.set_token(7);
    let write = || op::write((), RemoteSpan::EMPTY);
    for _ in 0..2 {
        while a.post(write()).is_ok() {}
        assert_eq!(net.a.worker.wait(Duration::from_secs(1)), Some(Event::Ready(7)));
        a.post(write()).unwrap();
    }
    // The library's own completions are otherwise no news.
    net.sim.settle();
    while net.a.worker.poll().is_some() {}
    for _ in 0..1000 {
        a.post(write()).unwrap();
        net.sim.settle();
        assert_eq!(net.a.worker.poll(), None);
    }
}

#[test]
fn a_full_queue_takes_a_flush_and_a_keepalive_in_either_order() {
    for flush_first in [true, false] {
        let net = Net::calm();
        let (mut a, _b): (Connection, Connection) =
            connect::pair(&net.a.worker, &net.b.worker).unwrap();
        net.sim.settle();
        // The peer posts no receive, so none of these can finish.
        while a.post(op::send(())).is_ok() {}
        let before = a.stats().control_writes;
        if flush_first {
            a.flush(1).unwrap();
            assert_eq!(a.flush(2), Err(PostError::Full), "it took the keepalive's place");
        }
        while a.stats().control_writes == before + u64::from(flush_first) {
            assert_eq!(a.failure(), None);
            net.a.worker.wait(Duration::from_millis(100));
        }
        if !flush_first {
            a.flush(1).unwrap();
        }
        assert_eq!(a.flush(2), Err(PostError::Full));
    }
}

#[test]
fn a_datagram_queue_is_ready_only_with_a_datagram_or_a_completion() {
    let net = Net::calm();
    let [mut a, mut b] = [&net.a, &net.b]
        .map(|end| end.worker.datagram_queue(&end.domain, &DatagramOptions::new()).unwrap());
    let is_ready = |queue: &DatagramQueue| {
        net.sim.settle();
        queue.worker().wait_any(&[queue], Duration::from_millis(1)).is_some()
    };
    let to = a.destination(&b.address()).unwrap();
    assert_eq!([&a, &b].map(is_ready), [false, false]);
    a.post(&to, op::send(Inline(b"one"))).unwrap();
    assert_eq!([&a, &b].map(is_ready), [false, true]);
    assert!(b.try_recv().unwrap().is_some());
    a.post(&to, op::send(Inline(b"two")).signaled(2)).unwrap();
    assert!(b.recv(Duration::from_secs(1)).unwrap().is_some());
    assert_eq!([&a, &b].map(is_ready), [true, false]);
    assert_eq!(a.poll_send().unwrap().id(), Some(2));
    assert!(!is_ready(&a));
}

#[test]
fn a_queue_pair_prints_whether_it_is_connected_and_a_batch_how_much_it_has() {
    let net = Net::calm();
    let mut queue = net.a.worker.queue_pair(&net.a.domain, &QueueOptions::new()).unwrap();
    assert!(format!("{queue:?}").contains("connected: false"));
    queue.connect(&queue.address()).unwrap();
    assert!(format!("{queue:?}").contains("connected: true"));
    queue.batch(|batch| {
        (0..2).for_each(|_| _ = batch.push(op::write((), RemoteSpan::EMPTY)).unwrap());
        assert_eq!(format!("{batch:?}"), "Batch { requests: 2 }");
    });
}

#[test]
fn keepalives_go_on_through_a_queue_that_is_full_of_completions_nobody_has_polled() {
    let net = Net::calm();
    let (mut a, b): (Connection, Connection) = connect::pair(&net.a.worker, &net.b.worker).unwrap();
    let write = |id| op::write((), RemoteSpan::EMPTY).signaled(id);
    let posted = (0..).take_while(|id| a.post(write(*id)).is_ok()).count();
    for _ in 0..30 {
        let (before, until) = (a.stats().control_writes, net.sim.now() + Duration::from_secs(2));
        while net.sim.now() < until {
            net.a.worker.wait(Duration::from_millis(100));
            while net.b.worker.poll().is_some() {}
        }
        assert!(a.stats().control_writes > before);
    }
    assert_eq!((a.failure(), b.failure()), (None, None));
    let ids = std::iter::from_fn(|| a.poll_send()).filter_map(|completion| completion.id());
    assert!(ids.eq(0..posted as u64));
}

#[test]
fn a_read_is_refused_where_the_depth_is_zero() {
    let net = Net::new(0, Chaos::empty(), &CardOptions::new().read_depth(0));
    let ((mut a, _b), target, source) = (net.pair(), net.a.region(8, 0), net.b.region(8, 0));
    a.post(op::write((), RemoteSpan::EMPTY)).unwrap();
    let refusal = a.post(op::read(target.span(), source.remote())).unwrap_err();
    assert_eq!(refusal.error, PostError::Unsupported);
}

#[test]
fn a_window_can_be_bound_again_before_its_invalidation_has_been_polled() {
    let net = Net::calm();
    let ((mut a, _b), region) = (net.pair(), Arc::new(net.a.region(8, 0)));
    let mut window = a.window().unwrap();
    for id in 0..3 {
        a.bind(&mut window, &region, 0..8, Access::REMOTE_READ).unwrap();
        a.invalidate(&mut window, id).unwrap();
        net.sim.settle();
    }
    assert!(std::iter::from_fn(|| a.poll_send()).filter_map(|it| it.id()).eq(0..3));
}

#[test]
fn only_a_message_without_bytes_is_empty() {
    let net = Net::calm();
    let ((mut a, mut b), inbox) = (net.pair(), net.b.region(1, 0));
    for bytes in [&[][..], &[1]] {
        b.post_recv(inbox.span(), 0).unwrap();
        a.post(op::send(Inline(bytes))).unwrap();
        assert_eq!(net.wait(|| b.poll_recv()).is_empty(), bytes.is_empty());
    }
}
