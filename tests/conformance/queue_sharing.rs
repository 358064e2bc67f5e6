//! Queue pairs that share completion queues, receive queues, workers and devices.

use crate::rig::*;
use bluebell::{Cause, Error, Event, Inline, PostError, QueueOptions, op};
use std::time::Duration;

fn small<'w>() -> QueueOptions<'w> {
    QueueOptions::new().send_depth(8).receive_depth(8).max_inline(28)
}

#[test]
fn the_worker_names_each_queue_pair_that_has_a_completion() {
    let (near, far) = ends();
    let shared = far.worker.completion_queue(4 * small().completions_needed()).unwrap();
    let options = small().completion_queue(&shared);
    let mut links: Vec<_> =
        (0..4).map(|_| join(near.queue_pair(&small()), far.queue_pair(&options))).collect();
    for (token, (_, peer)) in links.iter_mut().enumerate() {
        peer.set_token(token as u64);
        (0..2).for_each(|id| peer.post_recv((), id).unwrap());
    }
    for token in [2, 0, 3] {
        links[token].0.post(op::send(()).immediate(token as u32).signaled(0)).unwrap();
        completed(&mut links[token].0, 0);
    }
    // Polling the last to be sent to sets the others' completions aside.
    assert_eq!(next_received(&mut links[3].1).immediate(), Some(3));
    assert!(links[1].1.poll_recv().is_none());
    for token in [2, 0] {
        assert_eq!(wait(&far.worker, || far.worker.poll()), Event::Ready(token));
        assert_eq!(links[token as usize].1.poll_recv().unwrap().immediate(), Some(token as u32));
    }
    assert_eq!(far.worker.poll(), None);
}

#[test]
fn a_dropped_queue_pairs_completions_reach_nobody_and_its_room_is_reused() {
    let (near, far) = ends();
    let shared = near.worker.completion_queue(2 * small().completions_needed()).unwrap();
    let attach = || near.worker.queue_pair(&near.domain, &small().completion_queue(&shared));
    let link = || join(attach().unwrap(), far.queue_pair(&small()));
    let target = far.region(1);
    let (mut survivor, _peer) = link();
    for round in 0..6 {
        let (mut doomed, _peer) = link();
        assert!(matches!(
            attach(),
            Err(Error::CompletionQueueFull { needed: 10, available: 0, .. })
        ));
        doomed.post(op::write(Inline(b"a"), target.remote()).signaled(round)).unwrap();
        completed(&mut doomed, round);
        assert!(
            doomed.poll_send().is_none()
                && doomed.poll_recv().is_none()
                && doomed.failure().is_none()
        );

        // Fill both. The doomed one's SENDs find no receive, and are all flushed.
        while doomed.post_recv((), 99).is_ok() {}
        while doomed.post(op::send(())).is_ok() {}
        (0..8).for_each(|id| {
            _ = survivor.post(op::write(Inline(b"b"), target.remote()).signaled(id)).unwrap()
        });
        doomed.abort().unwrap();
        drop(doomed);
        (0..8).for_each(|id| drop(completed(&mut survivor, id)));
    }
    assert_eq!(survivor.failure(), None);
}

#[test]
fn a_shared_receive_queue_serves_every_peer_and_outlives_them() {
    const DEPTH: usize = 6;
    let (near, far) = ends();
    let shared = far.worker.shared_receive_queue(&far.domain, DEPTH, 1).unwrap();
    let mut pool = far.domain.pool(DEPTH + 1, 8).unwrap();
    (0..DEPTH).for_each(|id| shared.post_recv(pool.take().unwrap(), id as u64).unwrap());
    assert_eq!(shared.post_recv(pool.take().unwrap(), 0).unwrap_err().error, PostError::Full);
    let link =
        || join(near.queue_pair(&small()), far.queue_pair(&small().shared_receive_queue(&shared)));

    // Peers that leave with messages unpolled must not take receives with them.
    for _ in 0..DEPTH {
        let (mut queue, _peer) = link();
        queue.post(op::send(Inline(b"ignored"))).unwrap();
        queue.post(op::send(Inline(b"ignored")).signaled(0)).unwrap();
        completed(&mut queue, 0);
    }

    let mut links = [link(), link(), link()];
    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..40_u64 {
        let mut order = [0, 0, 1, 1, 2, 2];
        for (nth, &index) in order.iter().enumerate() {
            links[index]
                .0
                .post(op::send(Inline(&(round * 10 + nth as u64).to_le_bytes())))
                .unwrap();
        }
        random.shuffle(&mut order);
        let mut next = [0, 2, 4];
        for index in order {
            let received = next_received(&mut links[index].1);
            let (id, buffer) = (received.id(), received.into_buffer().unwrap());
            assert_eq!(*buffer, (round * 10 + next[index]).to_le_bytes());
            next[index] += 1;
            links[index].1.post_recv(buffer, id).unwrap();
        }
    }
}

#[test]
fn a_shared_receive_that_a_dropped_queue_pair_took_is_posted_again() {
    const LEN: usize = 4 << 20;
    let (near, far) = ends();
    let (source, shared) =
        (near.region(LEN), far.worker.shared_receive_queue(&far.domain, 1, 1).unwrap());
    let link =
        || join(near.queue_pair(&small()), far.queue_pair(&small().shared_receive_queue(&shared)));
    let mut buffer = far.domain.pool(1, LEN).unwrap().take().unwrap();
    // Soft-RoCE does not say when it has given back a receive that it had begun to fill.
    let rounds = if far.worker.device().info().name.starts_with("rxe") { 1 } else { 8 };
    for round in 0..rounds {
        shared.post_recv(buffer, round).unwrap();
        let (mut sender, dropped) = link();
        if round == 0 {
            sender.post(op::send(Inline(b"unread")).signaled(0)).unwrap();
            completed(&mut sender, 0);
        } else {
            sender.post(op::send(source.span())).unwrap();
            std::thread::sleep(Duration::from_micros(50 << round));
        }
        drop(dropped);

        let (mut sender, mut next) = link();
        sender.post(op::send(Inline(b"next"))).unwrap();
        let received = next_received(&mut next);
        assert_eq!((received.result(), received.id()), (Ok(()), round));
        buffer = received.into_buffer().unwrap();
        assert_eq!(&*buffer, b"next");
    }
}

#[test]
fn one_queue_pairs_failure_leaves_its_neighbour_running() {
    let (near, far) = ends();
    let shared = near.worker.completion_queue(64).unwrap();
    let link =
        || join(near.queue_pair(&small().completion_queue(&shared)), far.queue_pair(&small()));
    let ((mut failing, _peer), (mut healthy, _other_peer)) = (link(), link());
    let (closed, open) = (far.domain.region(1, Default::default()).unwrap(), far.region(1));
    failing.post(op::write(Inline(b"x"), closed.remote())).unwrap();
    for id in 0..50 {
        healthy.post(op::write(Inline(b"y"), open.remote()).signaled(id)).unwrap();
        completed(&mut healthy, id);
    }
    assert_eq!(next_completion(&mut failing).result().unwrap_err().cause(), Cause::RemoteAccess);
    assert_eq!(healthy.failure(), None);
}

#[test]
fn shared_queues_of_another_worker_or_domain_are_refused() {
    let (near, _far) = ends();
    let other = End::on(near.worker.device());
    let completions = other.worker.completion_queue(1024).unwrap();
    let other_workers = other.worker.shared_receive_queue(&near.domain, 4, 1).unwrap();
    let other_domains = near.worker.shared_receive_queue(&other.domain, 4, 1).unwrap();
    for options in [
        small().completion_queue(&completions),
        small().shared_receive_queue(&other_workers),
        small().shared_receive_queue(&other_domains),
    ] {
        assert!(matches!(
            near.worker.queue_pair(&near.domain, &options),
            Err(Error::Invalid { .. })
        ));
    }
}

/// Beyond 16 queue pairs libmlx5 hands doorbell registers out again, and threads that share one
/// corrupt each other's WQEs of more than one block.
#[test]
fn sixty_four_queue_pairs_on_eight_threads_deliver_every_byte() {
    let (near_device, far_device) = devices();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            // Made here and moved, as a worker may be.
            let (near, far) = (End::on(&near_device), End::on(&far_device));
            scope.spawn(move || {
                let options = QueueOptions::new().send_depth(4).receive_depth(1);
                let mut links: Vec<_> =
                    (0..8).map(|_| (connect(&near, &far, &options), far.region(200))).collect();
                for round in 0..30 {
                    let data =
                        |link: usize| random_bytes(thread << 32 | round << 8 | link as u64, 200);
                    for (link, ((queue, _), target)) in links.iter_mut().enumerate() {
                        queue
                            .post(op::write(Inline(&data(link)), target.remote()).signaled(round))
                            .unwrap();
                    }
                    for (link, ((queue, _), target)) in links.iter_mut().enumerate() {
                        completed(queue, round);
                        assert_eq!(contents(target), data(link));
                    }
                }
            });
        }
    });
}
