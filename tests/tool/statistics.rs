//! The library's statistics against what the simulator, which counts by itself, saw on the wire.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bluebell::mailbox::{Arrival, MailboxError, MailboxOptions, Records};
use bluebell::sim::{Simulator, Traffic};
use bluebell::{Access, Device, Inline, QueueOptions, QueuePair, QueueStats, Region, connect, op};

fn traffic(sim: &Simulator, device: &Device) -> Traffic {
    sim.card_of(device).unwrap().traffic()
}

#[track_caller]
fn assert_matches_wire(stats: QueueStats, before: Traffic, after: Traffic) {
    let seen = |count: fn(&Traffic) -> u64| count(&after) - count(&before);
    for (name, counted, seen) in [
        ("writes", stats.writes + stats.control_writes, seen(|wire| wire.writes)),
        ("immediate writes", stats.immediate_writes, seen(|wire| wire.immediate_writes)),
        ("sends", stats.sends, seen(|wire| wire.sends)),
        ("immediate sends", stats.immediate_sends, seen(|wire| wire.immediate_sends)),
        ("reads", stats.reads, seen(|wire| wire.reads)),
        ("compare-and-swaps", stats.compare_swaps, seen(|wire| wire.compare_swaps)),
        ("fetch-and-adds", stats.fetch_adds, seen(|wire| wire.fetch_adds)),
        (
            "two-sided",
            stats.two_sided,
            seen(|wire| wire.sends + wire.immediate_sends + wire.immediate_writes),
        ),
        ("requests", stats.requests, seen(Traffic::requests)),
        ("bytes", stats.one_sided_bytes + stats.two_sided_bytes, seen(|wire| wire.bytes)),
        ("inlined", stats.inlined, seen(|wire| wire.inlined)),
        ("fenced", stats.fenced, seen(|wire| wire.fenced)),
        ("BlueFlame doorbells", stats.blueflame_doorbells, seen(|wire| wire.blueflame_doorbells)),
        ("plain doorbells", stats.plain_doorbells, seen(|wire| wire.plain_doorbells)),
        (
            "doorbells",
            stats.doorbells,
            seen(|wire| wire.blueflame_doorbells + wire.plain_doorbells),
        ),
    ] {
        assert_eq!(counted, seen, "{name} in\n{stats}");
    }
}

/// Rings one doorbell, for an operation or a batch of any kind.
fn post_something(
    random: &mut fastrand::Rng,
    queue: &mut QueuePair<'_>,
    ours: &Region,
    theirs: &Region,
) {
    let len = random.usize(1..=100);
    let (bytes, remote) = (Inline(&[7; 400][..len * random.usize(1..=4)]), theirs.remote());
    let (span, word) = (ours.span().slice(0, 40 * len).unwrap(), ours.span().slice(0, 8).unwrap());
    let piece = |index: usize| {
        (ours.span().slice(index * len, len).unwrap(), remote.slice(index * len, len).unwrap())
    };
    let pieces = (0..random.usize(1..=40)).map(piece);
    match random.u8(..12) {
        0 => _ = queue.post(op::write(bytes, remote)).unwrap(),
        1 => _ = queue.post(op::write(span, remote).fenced()).unwrap(),
        2 => _ = queue.post(op::write(span, remote).immediate(1)).unwrap(),
        3 => _ = queue.post(op::send(bytes)).unwrap(),
        4 => _ = queue.post(op::send(span).immediate(2).signaled(0)).unwrap(),
        5 => _ = queue.post(op::read(span, remote.slice(0, span.len()).unwrap())).unwrap(),
        6 => _ = queue.post(op::fetch_add(word, remote, 1)).unwrap(),
        7 => _ = queue.post(op::compare_swap(word, remote, 1, 2)).unwrap(),
        8 => _ = queue.flush(0).unwrap(),
        9 => _ = queue.read_then(remote.slice(0, span.len()).unwrap(), op::send(span)).unwrap(),
        10 => queue.batch(|batch| {
            pieces.for_each(|(from, to)| _ = batch.push(op::write(from, to)).unwrap())
        }),
        _ => queue.merging_batch(|batch| {
            pieces.for_each(|(to, from)| _ = batch.push(op::read(to, from)).unwrap())
        }),
    }
}

#[test]
fn the_sum_over_queue_pairs_is_what_went_on_the_wire() {
    let sim = Simulator::stepped(1);
    let (near, far) = (sim.device().unwrap(), sim.device().unwrap());
    let (near_worker, far_worker) = (near.worker().unwrap(), far.worker().unwrap());
    let (near_domain, far_domain) = (near.domain().unwrap(), far.domain().unwrap());
    let ours = near_domain.region(4096, Access::empty()).unwrap();
    let theirs = far_domain
        .region(4096, Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        .unwrap();
    let mut pairs = [false, true].map(|auto_fence| {
        let options = QueueOptions::new().send_depth(256).max_inline(400).auto_fence(auto_fence);
        let mut sender = near_worker.queue_pair(&near_domain, &options).unwrap();
        let mut receiver = far_worker.queue_pair(&far_domain, &options).unwrap();
        sender.connect(&receiver.address()).unwrap();
        receiver.connect(&sender.address()).unwrap();
        receiver.post_recv(theirs.span(), 0).unwrap();
        (sender, receiver)
    });

    let readers = pairs.each_ref().map(|(sender, _)| sender.stats_reader());
    let total = || readers.iter().map(|reader| reader.read()).sum::<QueueStats>();
    let finished = AtomicBool::new(false);
    let watched = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut requests = 0;
            while !finished.load(Relaxed) && requests < 1000 {
                let now = total().requests;
                assert!(now >= requests, "a count went backwards");
                requests = now;
                std::thread::yield_now();
            }
        });
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (sender, receiver) = &mut pairs[random.usize(..2)];
            post_something(&mut random, sender, &ours, &theirs);
            sim.settle();
            std::iter::from_fn(|| sender.poll_send())
                .for_each(|completion| completion.result().unwrap());
            if receiver.poll_recv().is_some() {
                receiver.post_recv(theirs.span(), 0).unwrap();
            }
        }
        finished.store(true, Relaxed);
        watcher.join().unwrap();
        scope.spawn(total).join().unwrap()
    });

    assert_matches_wire(watched, Traffic::default(), traffic(&sim, &near));
    let received: QueueStats = pairs.iter().map(|(_, receiver)| receiver.stats()).sum();
    assert_eq!(
        (received.received, received.received_bytes),
        (watched.two_sided, watched.two_sided_bytes)
    );
    let unexercised: Vec<_> =
        watched.iter().filter(|(_, count)| *count == 0).map(|(name, _)| name).collect();
    assert_eq!(
        unexercised,
        [
            "window_changes",
            "verbs_doorbells",
            "received",
            "received_bytes",
            "stalls",
            "refused",
            "errors",
            "flushed"
        ]
    );
}

#[test]
fn a_mailbox_accounts_for_every_request_that_it_causes() {
    for &arrival in Arrival::ALL {
        let sim = Simulator::stepped(2);
        let (near, far) = (sim.device().unwrap(), sim.device().unwrap());
        let (near_worker, far_worker) = (near.worker().unwrap(), far.worker().unwrap());
        let link = connect::ConnectOptions::new().keepalive(None);
        let options = MailboxOptions::new().arrival(arrival).max_record(40).ring_bytes(1024);
        let (mut sender, mut receiver) = connect::pair_with::<Records, Records>(
            (&near_worker, &link, &options),
            (&far_worker, &link, &options),
        )
        .unwrap();
        sim.settle();
        let wire = [&near, &far].map(|device| traffic(&sim, device));
        let before = [&sender, &receiver].map(|end| end.queue_pair().stats());

        let (mut sent, mut full) = (0, 0);
        for turn in 0..1000 {
            match sender.try_send(&[1; 20]) {
                Ok(()) => sent += 1,
                Err(MailboxError::Full) => full += 1,
                Err(error) => panic!("{error}"),
            }
            sim.settle();
            while turn % 50 == 49 && receiver.try_recv().unwrap().is_some() {
                sim.settle();
            }
        }

        let (out, back) = (sender.stats(), receiver.stats());
        assert!(full > 0 && back.credit_writes > 0);
        assert_eq!(
            (out.sent, out.sent_bytes, out.credit_stalls + out.queue_stalls),
            (sent, 20 * sent, full)
        );
        assert_eq!((back.received, back.received_bytes), (sent, 20 * sent));
        for (end, device, wire, before, requests) in [
            (&sender, &near, wire[0], before[0], out.sent),
            (&receiver, &far, wire[1], before[1], back.credit_writes),
        ] {
            assert_matches_wire(end.queue_pair().stats() - before, wire, traffic(&sim, device));
            assert_eq!(traffic(&sim, device).requests() - wire.requests(), requests, "{arrival}");
        }
    }
}
