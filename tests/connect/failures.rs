//! Losing connections, timed on the simulator's virtual clock.

use crate::support::{
    Host, PATIENCE, assert_works, events, next, pair, send, stepped, try_pair, wait,
};
use bluebell::bulk::Transfer;
use bluebell::connect::{self, ConnectError, ConnectOptions, Connection, Disconnected, Endpoint};
use bluebell::sim::{Chaos, Simulator, Syndrome};
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell::{Access, Cause, Event, QueueOptions, Worker, op};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_millis(800);
const SILENT: Result<(), Disconnected> = Err(Disconnected::Silent { timeout: TIMEOUT });

fn watchful<'w>(near: &'w Host, far: &'w Host) -> (Connection<'w>, Connection<'w>) {
    let options = ConnectOptions::new().keepalive(Some(TIMEOUT));
    try_pair((&near.worker, &options), (&far.worker, &ConnectOptions::new())).unwrap()
}

/// Lets time pass with only these workers polled, and gives their events.
fn run(sim: &Simulator, workers: &[&Worker], time: Duration) -> Vec<Event> {
    let (end, mut seen) = (sim.now() + time, Vec::new());
    while sim.now() < end {
        sim.advance(Duration::from_millis(1));
        workers.iter().for_each(|worker| seen.extend(events(worker)));
    }
    seen
}

#[test]
fn a_peer_that_dies_or_freezes_at_any_moment_is_named_within_the_timeout() {
    for moment in 0..24 {
        let (sim, near, far) = stepped();
        let (mut watcher, _peer) = watchful(&near, &far);
        let both = [&near.worker, &far.worker];
        watcher.set_token(1 << 40);
        run(&sim, &both, 2 * TIMEOUT + Duration::from_millis(9 * moment));
        let still_polled = match moment % 3 {
            0 => &both[..1],
            1 => {
                far.card.set_frozen(true);
                &both[..]
            }
            _ => {
                far.card.kill();
                &both[..1]
            }
        };
        assert!(!run(&sim, still_polled, TIMEOUT / 2).contains(&Event::Ready(1 << 40)));
        assert!(run(&sim, still_polled, TIMEOUT / 2).contains(&Event::Ready(1 << 40)));
        assert_eq!(watcher.status(), SILENT);
    }
}

#[test]
fn using_one_connection_keeps_all_of_the_workers_connections_alive() {
    let (sim, near, far) = stepped();
    let (mut used, mut used_peer) = watchful(&near, &far);
    let (mut idle, mut idle_peer) = watchful(&near, &far);
    // A burst first, after which the clock is read as seldom as it ever is.
    for step in 0..2000 {
        sim.advance(Duration::from_millis(if step < 1000 { 0 } else { 10 }));
        assert!(used.try_recv().unwrap().is_none() && used_peer.try_recv().unwrap().is_none());
    }
    assert_works(&mut idle, &mut idle_peer);
    let beats = idle.stats().control_writes;
    assert!((90..=110).contains(&beats), "{beats} keepalives in ten seconds");
}

#[test]
fn an_end_that_was_itself_stalled_does_not_blame_its_peer() {
    let (sim, near, far) = stepped();
    let (mut one, mut other) = watchful(&near, &far);
    sim.advance(100 * TIMEOUT);
    run(&sim, &[&near.worker, &far.worker], 2 * TIMEOUT);
    assert_works(&mut one, &mut other);
}

#[test]
fn an_end_without_keepalives_may_rest_but_its_death_is_still_found() {
    let (sim, near, far) = stepped();
    let options = |keepalive| ConnectOptions::new().keepalive(keepalive);
    let (mut watcher, resting) =
        try_pair((&near.worker, &options(Some(TIMEOUT))), (&far.worker, &options(None))).unwrap();
    run(&sim, &[&near.worker], 10 * TIMEOUT);
    assert_eq!((watcher.status(), resting.stats().control_writes), (Ok(()), 1));
    far.card.kill();
    run(&sim, &[&near.worker], Duration::from_secs(3));
    let Err(Disconnected::Failed(failure)) = watcher.status() else { panic!("not found") };
    assert_eq!(failure.cause(), Cause::RetriesExceeded);
}

#[test]
fn messages_count_as_signs_of_life() {
    let (sim, near, far) = stepped();
    let (mut receiver, mut sender) = watchful(&near, &far);
    for number in 0..100 {
        receiver.post_recv((), 0).unwrap();
        // Posting alone runs no timers.
        send(&mut sender, number);
        assert_eq!(next(&mut receiver), Ok(number));
        sim.advance(TIMEOUT / 8);
        assert!(receiver.try_recv().unwrap().is_none());
    }
    assert_eq!(sender.stats().control_writes, 1, "only the handshake's");
}

#[test]
fn the_peer_hears_of_an_abort_or_a_drop_at_once_and_it_is_no_close() {
    let (sim, near, far) = stepped();
    let (mut aborted, mut first) = pair(&near, &far);
    let (dropped, mut second) = pair(&near, &far);
    let start = sim.now();
    aborted.abort();
    drop(dropped);
    assert_eq!([next(&mut first), next(&mut second)], [Err(Disconnected::PeerAborted); 2]);
    assert!(sim.now() - start < Duration::from_millis(10));
    assert_eq!(aborted.close(PATIENCE), Err(Disconnected::Aborted));
    assert!(first.post(op::send(())).is_err());
}

#[test]
fn a_close_never_overtakes_a_message_under_chaos() {
    for seed in 0..200 {
        let sim = Simulator::builder().stepped().seed(seed).chaos(Chaos::all()).build();
        let (near, far) = (Host::new(&sim), Host::new(&sim));
        let (mut sender, mut receiver) = pair(&near, &far);
        let count = seed as u32 % 20;
        for number in 0..count {
            receiver.post_recv((), 0).unwrap();
            send(&mut sender, number);
        }
        let (mut sender, mut received) = (Some(sender), 0);
        // The receiver looks at every step of the close, and the sender leaves as soon as it may.
        let end = wait(&far.worker, || {
            sender.take_if(|sender| sender.poll_close().unwrap());
            receiver.try_recv().map(|message| received += u32::from(message.is_some())).err()
        });
        assert_eq!((end, received), (Disconnected::Closed, count), "seed {seed}");
        assert_eq!(receiver.close(PATIENCE), Ok(()));
    }
}

#[test]
fn a_closed_end_can_still_receive_and_a_sleeper_sees_its_close_through() {
    let (_sim, near, far) = stepped();
    let (mut closer, mut other) = pair(&near, &far);
    events(&near.worker);
    while !closer.poll_close().unwrap() {
        assert!(near.worker.wait(near.worker.now() + Duration::from_millis(100)).is_some());
    }
    assert_eq!(next(&mut other), Err(Disconnected::Closed));
    closer.post_recv((), 0).unwrap();
    send(&mut other, 4);
    other.close(PATIENCE).unwrap();
    assert_eq!([next(&mut closer), next(&mut closer)], [Ok(4), Err(Disconnected::Closed)]);
}

#[test]
fn a_close_that_cannot_deliver_says_so() {
    let (_sim, near, far) = stepped();
    let (mut sender, _no_receives) = pair(&near, &far);
    sender.post(op::send(()).signaled(8)).unwrap();
    assert_eq!(sender.close(Duration::from_millis(50)), Err(Disconnected::CloseTimedOut));
    let stuck = wait(&near.worker, || sender.poll_send().filter(|it| it.id() == Some(8)));
    assert!(stuck.result().is_err());
}

#[test]
fn one_peers_failure_leaves_the_others_on_its_completion_queue_running() {
    let (sim, server, steady) = stepped();
    let (dying, faulty) = (Host::new(&sim), Host::new(&sim));
    let shared = server.worker.completion_queue(4096).unwrap();
    let options = ConnectOptions::new().keepalive(Some(TIMEOUT));
    let serving = options.clone().queue(QueueOptions::new().completion_queue(&shared));
    let [mut steady, mut dead, mut broken] = [&steady, &dying, &faulty]
        .map(|host| try_pair((&host.worker, &options), (&server.worker, &serving)).unwrap());
    dying.card.kill();
    server.card.fail_work(0, Syndrome::RemoteOperation);
    send(&mut broken.1, 0);
    sim.settle();
    for number in 0..100 {
        dead.1.post_recv((), 0).unwrap();
        send(&mut dead.1, number);
    }
    for _ in 0..100 {
        assert_works(&mut steady.0, &mut steady.1);
        sim.advance(TIMEOUT / 50);
    }
    assert_eq!(dead.1.status(), SILENT);
    let Err(Disconnected::Failed(failure)) = broken.1.status() else { panic!("not failed") };
    assert_eq!(failure.cause(), Cause::RemoteOperation);
}

#[test]
fn an_unsignaled_send_that_fails_is_noticed_long_before_a_keepalive() {
    let (sim, near, far) = stepped();
    for by_receiving in [false, true] {
        let (mut sender, _peer) = pair(&near, &far);
        let start = sim.now();
        near.card.fail_work(0, Syndrome::RemoteOperation);
        send(&mut sender, 0);
        wait(&near.worker, || {
            if by_receiving { sender.try_recv().err() } else { sender.status().err() }
        });
        assert!(sim.now() - start < Duration::from_millis(100));
    }
}

#[test]
fn a_path_that_carries_nothing_fails_the_handshake_with_advice() {
    let (_sim, near, far) = stepped();
    near.card.set_frozen(true);
    let options = ConnectOptions::new().timeout(Duration::from_millis(100));
    let error = try_pair((&near.worker, &options), (&far.worker, &options)).unwrap_err();
    assert!(matches!(error, ConnectError::TimedOut { .. }) && error.to_string().contains("GID"));
}

#[test]
fn a_queue_pair_that_is_swapped_out_and_dropped_is_never_touched_again() {
    let (sim, near, far) = stepped();
    let (mut connection, _peer) = watchful(&near, &far);
    let spare = near.worker.queue_pair(connection.domain(), &QueueOptions::new()).unwrap();
    drop(std::mem::replace(&mut *connection, spare));
    run(&sim, &[&near.worker], 2 * TIMEOUT);
    assert_eq!(near.worker.next_deadline(), None);
    connection.abort();
}

#[test]
fn a_long_bulk_transfer_keeps_its_workers_connections_alive() {
    let (sim, near, far) = stepped();
    let (mut sender, mut receiver) = watchful(&near, &far);
    let source = sender.domain().region(2000, Access::LOCAL).unwrap();
    let target = receiver.domain().region(2000, Access::REMOTE_WRITE).unwrap();
    let mut transfer =
        Transfer::write(source.span(), target.remote()).unwrap().piece_len(1).depth(1);
    while !transfer.poll(&mut sender).unwrap() {
        run(&sim, &[&far.worker], Duration::from_millis(1));
    }
    assert_eq!(receiver.status(), Ok(()));
}

#[test]
fn completions_that_wait_to_be_polled_hold_up_neither_keepalives_nor_a_close() {
    let loads = [(0, false), (1, false), (usize::MAX, false), (usize::MAX, true)];
    // At the least depth all work is signaled, so every mark of the ledger comes into use.
    let cases = [2, 8].into_iter().flat_map(|depth| loads.map(|load| (depth, load)));
    for (depth, (signaled, flushes)) in cases {
        let (sim, near, far) = stepped();
        let shallow = QueueOptions::new().send_depth(depth).max_inline(28).max_segments(1);
        let options = ConnectOptions::new().keepalive(Some(TIMEOUT)).queue(shallow);
        let (mut sender, mut receiver) =
            try_pair((&near.worker, &options), (&far.worker, &options)).unwrap();
        let target = receiver.domain().region(64, Access::REMOTE_WRITE).unwrap();
        let mut pool = sender.domain().pool(1, 64).unwrap();
        // Unsignaled, but its buffer has to come back.
        let first = sender.post(op::write(pool.take().unwrap(), target.remote())).unwrap();
        let write = |id| op::write((), target.remote()).signaled(id);
        let mut ids: Vec<_> =
            (0..).take(signaled).take_while(|&id| sender.post(write(id)).is_ok()).collect();
        if flushes {
            sender.flush(99).unwrap();
            ids.push(99);
        }
        run(&sim, &[&near.worker, &far.worker], 10 * TIMEOUT);
        assert_eq!([sender.status(), receiver.status()], [Ok(()); 2], "{ids:?}");
        assert_eq!(sender.close(TIMEOUT), Ok(()));

        let completions: Vec<_> = std::iter::from_fn(|| sender.poll_send()).collect();
        assert!(completions[0].covers(first) && completions.iter().all(|it| it.result().is_ok()));
        assert_eq!(completions.iter().filter_map(|it| it.id()).collect::<Vec<_>>(), ids);
        drop(completions);
        assert!(pool.take().is_some());
    }
}

#[test]
fn a_subscriber_may_leave_a_read_for_as_long_as_it_drives_its_worker() {
    let (sim, near, far) = stepped();
    let options = ConnectOptions::new().keepalive(Some(TIMEOUT));
    let mut publisher = Publisher::new(&far.worker.device().domain().unwrap(), &1).unwrap();
    let (mut subscriber, _feed): (Subscriber<u64>, Feed<u64>) = connect::pair_with(
        (&near.worker, &options, &SubscriberOptions::new()),
        (&far.worker, &options, &publisher.feed_options()),
    )
    .unwrap();
    assert_eq!(subscriber.try_read(), Ok(None));
    run(&sim, &[&near.worker, &far.worker], 10 * TIMEOUT);
    publisher.publish(&2);
    assert_eq!(subscriber.read(TIMEOUT).map(|read| read.value), Ok(2));
}
