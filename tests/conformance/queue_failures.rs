//! Failed work names its cause, and every operation ends once and returns its buffer.

use crate::rig::*;
use bluebell::route::RouteOptions;
use bluebell::{Access, Cause, DataPath, Inline, QueueOptions, QueuePair, RemoteSpan, Ticket, op};

/// Polls until each ticket has been covered once. Gives how each ended, the ids, and the buffers' first bytes.
fn drain(queue: &mut QueuePair, tickets: &[Ticket]) -> (Vec<Result<(), Cause>>, Vec<u64>, Vec<u8>) {
    let (mut results, mut ids, mut buffers) = (vec![None; tickets.len()], Vec::new(), Vec::new());
    while results.contains(&None) {
        let completion = next_completion(queue);
        for (result, _) in
            results.iter_mut().zip(tickets).filter(|(_, ticket)| completion.covers(**ticket))
        {
            assert_eq!(
                result.replace(completion.result().map_err(|failure| failure.cause())),
                None,
                "it ended twice"
            );
        }
        ids.extend(completion.id());
        buffers.extend(completion.into_buffers().map(|buffer| buffer[0]));
    }
    (results.into_iter().flatten().collect(), ids, buffers)
}

#[test]
fn the_failed_operation_is_singled_out_and_the_rest_are_flushed() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (mut pool, target) = (near.domain.pool(8, 1).unwrap(), far.region(8));
    let read_only = far.domain.region(1, Access::REMOTE_READ).unwrap();
    let tickets = queue.batch(|batch| {
        [0, 1, 2, 3, 4, 5, 6, 7].map(|number: u8| {
            let mut buffer = pool.take().unwrap();
            buffer[0] = number + 1;
            let remote = if number == 3 {
                read_only.remote()
            } else {
                target.remote().slice(number.into(), 1).unwrap()
            };
            let work = op::write(buffer, remote);
            batch
                .push(if number.is_multiple_of(5) { work.signaled(number.into()) } else { work })
                .unwrap()
        })
    });
    let (results, ids, buffers) = drain(&mut queue, &tickets);
    let flushed = Err(Cause::Flushed);
    assert_eq!(
        results,
        [Ok(()), Ok(()), Ok(()), Err(Cause::RemoteAccess), flushed, flushed, flushed, flushed]
    );
    assert_eq!((ids, buffers), (vec![0, 5], (1..=8).collect()));
    assert_eq!((contents(&target), contents(&read_only)), (vec![1, 2, 3, 0, 0, 0, 0, 0], vec![0]));
    assert!(queue.poll_send().is_none());

    let failure = queue.failure().unwrap();
    let raw = if near.worker.device().path() == DataPath::Direct {
        (Some(0x13), None)
    } else {
        (None, Some(10))
    };
    assert_eq!(
        (failure.cause(), (failure.syndrome(), failure.verbs_status())),
        (Cause::RemoteAccess, raw)
    );
    assert!(failure.to_string().starts_with("remote access error ("), "{failure}");
    assert_eq!((queue.stats().errors, queue.stats().flushed), (1, 4));
}

#[test]
fn the_real_error_is_reported_even_if_a_flush_is_polled_first() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    queue.post_recv(near.domain.pool(1, 8).unwrap().take().unwrap(), 4).unwrap();
    queue.post(op::write(Inline(b"x"), RemoteSpan::new(4096, 1, 0xdead))).unwrap();
    let received = next_received(&mut queue);
    assert_eq!((received.id(), received.result().unwrap_err().cause()), (4, Cause::Flushed));
    assert_eq!(received.into_buffer().unwrap().capacity(), 8);
    wait(&near.worker, || queue.failure().filter(|failure| failure.cause() == Cause::RemoteAccess));
    assert_eq!(next_completion(&mut queue).result().unwrap_err().cause(), Cause::RemoteAccess);
}

#[test]
fn a_region_allows_only_its_own_rights_and_only_in_its_own_domain() {
    let (near, far) = ends();
    let (local, other_domain) = (near.region(8), far.worker.device().domain().unwrap());
    let everything_but = |right: Access| far.domain.region(8, Access::all() - right).unwrap();
    let cases = [
        (everything_but(Access::REMOTE_READ), Access::REMOTE_READ),
        (everything_but(Access::REMOTE_WRITE), Access::REMOTE_WRITE),
        (everything_but(Access::REMOTE_ATOMIC), Access::REMOTE_ATOMIC),
        (other_domain.region(8, Access::all()).unwrap(), Access::REMOTE_WRITE),
    ];
    for (region, attempt) in cases {
        let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
        match attempt {
            Access::REMOTE_READ => _ = queue.post(op::read(local.span(), region.remote())).unwrap(),
            Access::REMOTE_WRITE => {
                _ = queue.post(op::write(Inline(&[1; 8]), region.remote())).unwrap()
            }
            _ => _ = queue.post(op::fetch_add(local.span(), region.remote(), 1)).unwrap(),
        }
        assert_eq!(
            next_completion(&mut queue).result().unwrap_err().cause(),
            Cause::RemoteAccess,
            "{attempt:?}"
        );
        assert_eq!(contents(&region), [0; 8]);
    }
}

#[test]
fn a_send_that_is_too_long_for_its_receive_fails_at_both_ends() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new());
    let inbox = far.region(16);
    peer.post_recv(inbox.span().slice(0, 8).unwrap(), 0).unwrap();
    queue.post(op::send(Inline(&[1; 9]))).unwrap();
    assert!(next_completion(&mut queue).result().is_err());
    assert!(next_received(&mut peer).result().is_err());
    assert_eq!(contents(&inbox)[8..], [0; 8]);
}

#[test]
fn a_send_with_no_receive_ends_as_not_ready_when_retries_are_finite() {
    let (near, far) = ends();
    let (mut queue, _peer) =
        connect(&near, &far, &QueueOptions::new().route(RouteOptions::new().rnr_retries(Some(1))));
    queue.post(op::send(Inline(b"anyone?"))).unwrap();
    assert_eq!(next_completion(&mut queue).result().unwrap_err().cause(), Cause::ReceiverNotReady);
}

#[test]
fn a_fenced_write_behind_a_failed_read_never_reaches_its_target() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let (unreadable, target) = (far.domain.region(64, Access::LOCAL).unwrap(), far.region(64));
    let mut buffer = near.domain.pool(1, 64).unwrap().take().unwrap();
    buffer.fill(0xee);
    let ticket = queue
        .read_then(unreadable.remote(), op::write(buffer, target.remote()).signaled(1))
        .unwrap();
    assert_eq!(drain(&mut queue, &[ticket]), (vec![Err(Cause::Flushed)], vec![1], vec![0xee]));
    assert_eq!(
        (queue.failure().unwrap().cause(), contents(&target)),
        (Cause::RemoteAccess, vec![0; 64])
    );
}

#[test]
fn abort_ends_stuck_work_once_and_returns_every_buffer() {
    let (near, far) = ends();
    // The peer posts no receive, so none of the SENDs can finish.
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new());
    let mut pool = near.domain.pool(36, 1).unwrap();
    (0..4).for_each(|id| queue.post_recv(pool.take().unwrap(), id).unwrap());
    let tickets: Vec<_> = (0..32)
        .map(|number: u8| {
            let mut buffer = pool.take().unwrap();
            buffer[0] = number;
            let work = op::send(buffer);
            queue.post(if number % 10 == 3 { work.signaled(number.into()) } else { work }).unwrap()
        })
        .collect();
    queue.abort().unwrap();
    assert_eq!(
        drain(&mut queue, &tickets),
        (vec![Err(Cause::Flushed); 32], vec![3, 13, 23], (0..32).collect())
    );
    for id in 0..4 {
        let received = next_received(&mut queue);
        assert_eq!((received.id(), received.result().unwrap_err().cause()), (id, Cause::Flushed));
    }
    assert_eq!(queue.failure().unwrap().cause(), Cause::Aborted);
    assert_eq!(std::iter::from_fn(|| pool.take()).collect::<Vec<_>>().len(), 36);
}

/// Such work is never flushed, because it has already succeeded.
#[test]
fn abort_ends_an_unsignaled_tail_that_had_no_completion_coming() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &QueueOptions::new());
    let mut buffer = near.domain.pool(1, 1).unwrap().take().unwrap();
    buffer[0] = 42;
    let inbox = far.region(1);
    peer.post_recv(inbox.span(), 0).unwrap();
    let ticket = queue.post(op::send(buffer)).unwrap();
    next_received(&mut peer);
    // A round trip the other way, by which time the acknowledgement has come too.
    peer.flush(0).unwrap();
    completed(&mut peer, 0);
    queue.abort().unwrap();
    assert_eq!(drain(&mut queue, &[ticket]).2, [42]);
}

#[test]
fn a_dropped_queue_frees_its_buffers_and_a_forgotten_one_never_does() {
    let (near, far) = ends();
    let mut pool = near.domain.pool(2, 8).unwrap();
    let stuck = |pool: &mut bluebell::Pool| {
        let (mut queue, peer) = connect(&near, &far, &QueueOptions::new());
        queue.post_recv(pool.take().unwrap(), 0).unwrap();
        queue.post(op::send(pool.take().unwrap())).unwrap();
        assert!(pool.take().is_none());
        (queue, peer)
    };
    drop(stuck(&mut pool));
    let (queue, mut peer) = stuck(&mut pool);
    std::mem::forget(queue);
    // The device still fills the forgotten receive, so that buffer must never be lent again.
    peer.post(op::send(Inline(b"late")).signaled(1)).unwrap();
    completed(&mut peer, 1);
    near.worker.poll();
    assert!(pool.take().is_none());
}

#[test]
fn everything_can_be_dropped_in_any_order() {
    let (device, far_device) = devices();
    let far = End::on(&far_device);
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..24 {
        let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
        let (region, mut pool) =
            (domain.region(64, Access::all()).unwrap(), domain.pool(3, 64).unwrap());
        let completions = worker.completion_queue(1024).unwrap();
        let receives = worker.shared_receive_queue(&domain, 4, 1).unwrap();
        let options =
            QueueOptions::new().completion_queue(&completions).shared_receive_queue(&receives);
        let (mut queue, peer) = join(
            worker.queue_pair(&domain, &options).unwrap(),
            far.queue_pair(&QueueOptions::new()),
        );
        receives.post_recv(pool.take().unwrap(), 0).unwrap();
        queue.post(op::send(pool.take().unwrap())).unwrap();
        queue.post(op::send(region.span())).unwrap();
        let stats = queue.stats_reader();
        let mut parts: Vec<Box<dyn std::fmt::Debug>> = vec![
            Box::new(pool.take()),
            Box::new(pool),
            Box::new(region),
            Box::new(domain),
            Box::new(options),
            Box::new(completions),
            Box::new(receives),
            Box::new(queue),
            Box::new(peer),
        ];
        random.shuffle(&mut parts);
        drop(parts);
        assert_eq!((stats.read().sends, worker.poll()), (2, None));
    }
}
