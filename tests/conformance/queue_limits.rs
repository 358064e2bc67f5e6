//! Queues refuse what does not fit, by name and without harm, and never overflow or deadlock.

use crate::rig::*;
use bluebell::{DataPath, Error, Inline, PostError, QueueOptions, QueuePair, RemoteSpan, op};
use std::collections::VecDeque;

/// Checks that `post` is refused with `expected`, and that nothing reached the queue.
#[track_caller]
fn refused<T: std::fmt::Debug, E: Into<PostError>>(
    queue: &mut QueuePair,
    expected: PostError,
    post: impl FnOnce(&mut QueuePair) -> Result<T, E>,
) {
    let before = (queue.stats().requests, queue.stats().doorbells, queue.last_wqe());
    assert_eq!(post(queue).map_err(Into::into).unwrap_err(), expected);
    assert_eq!((queue.stats().requests, queue.stats().doorbells, queue.last_wqe()), before);
}

#[test]
fn each_kind_of_bad_work_has_its_own_error() {
    use PostError::*;
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().max_segments(2));
    let (local, remote) = (near.region_of(&[9; 64]), far.region(64));
    let (span, target) = (local.span(), remote.remote());
    let word = span.slice(0, 8).unwrap();
    let halves = [span.slice(0, 4).unwrap(), span.slice(4, 4).unwrap()];
    let foreign = near.worker.device().domain().unwrap().region(8, Default::default()).unwrap();

    let queue = &mut queue;
    refused(queue, TooManySegments, |queue| queue.post(op::send(&[word; 3])));
    refused(queue, TooManySegments, |queue| queue.post_recv(&[word; 3], 0));
    refused(queue, OutOfRemoteBounds, |queue| {
        queue.post(op::write(span, target.slice(1, 63).unwrap()))
    });
    refused(queue, OutOfRemoteBounds, |queue| queue.post(op::read(&[span, word], target)));
    refused(queue, OutOfRemoteBounds, |queue| {
        queue.post(op::fetch_add(word, target.slice(64, 0).unwrap(), 1))
    });
    refused(queue, MisalignedAtomic, |queue| {
        queue.post(op::fetch_add(word, target.slice(4, 8).unwrap(), 1))
    });
    refused(queue, AtomicLength, |queue| queue.post(op::compare_swap(span, target, 0, 1)));
    refused(queue, AtomicLength, |queue| queue.post(op::compare_swap(&halves, target, 0, 1)));
    refused(queue, WrongDomain, |queue| queue.post(op::write(foreign.span(), target)));
    refused(queue, WrongDomain, |queue| queue.post(op::send(&[word, foreign.span()])));
    refused(queue, WrongDomain, |queue| queue.post_recv(foreign.span(), 0));
    refused(queue, WrongDomain, |queue| queue.batch(|batch| batch.push(op::send(foreign.span()))));
    refused(queue, OutOfRemoteBounds, |queue| {
        queue.read_then(target, op::write(span, RemoteSpan::EMPTY))
    });
    refused(queue, OutOfRemoteBounds, |queue| {
        queue.read_then(RemoteSpan::EMPTY, op::write(span, target))
    });
    for (offset, len) in [(0, 65), (64, 1), (65, 0), (usize::MAX, 2), (2, usize::MAX)] {
        assert_eq!(
            (span.slice(offset, len).err(), target.slice(offset, len).err()),
            (Some(OutOfBounds), Some(OutOfBounds))
        );
    }

    queue.post(op::write(span, target).signaled(1)).unwrap();
    completed(queue, 1);
    assert_eq!(contents(&remote), [9; 64]);
}

#[test]
fn lengths_that_sum_past_31_or_32_bits_are_refused() {
    const PART: usize = 160 << 20;
    let (near, far) = ends();
    let segments = near.worker.device().info().max_segments.min(28);
    let (mut queue, _peer) =
        connect(&near, &far, &QueueOptions::new().max_segments(segments).send_depth(2));
    let region = near.region(PART);
    for count in [13, 26] {
        let list = vec![region.span(); count];
        let anywhere = RemoteSpan::new(0, usize::MAX, 0);
        refused(&mut queue, PostError::MessageTooLong, |queue| {
            queue.post(op::write(&list[..], anywhere))
        });
        refused(&mut queue, PostError::MessageTooLong, |queue| queue.post_recv(&list[..], 0));
    }
}

#[test]
fn too_much_inline_data_gets_a_lower_grant_that_holds_exactly() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().max_inline(4096));
    let limit = queue.limits().max_inline;
    assert!((64..1024).contains(&limit), "granted {limit}");
    let (data, target) = (random_bytes(4, limit + 1), far.region(limit + 1));
    queue.post(op::write(Inline(&[]), target.remote())).unwrap();
    queue.post(op::write(Inline(&data[..limit]), target.remote()).signaled(1)).unwrap();
    refused(&mut queue, PostError::InlineTooLong, |queue| {
        queue.post(op::write(Inline(&data), target.remote()))
    });
    completed(&mut queue, 1);
    assert_eq!(contents(&target), [&data[..limit], &[0]].concat());
}

#[test]
fn impossible_options_are_refused_by_name() {
    let (near, _far) = ends();
    let new = QueueOptions::new;
    for (options, name) in [
        (new().send_depth(0), "send_depth"),
        (new().send_depth(usize::MAX), "send_depth"),
        (new().receive_depth(usize::MAX), "receive_depth"),
        (new().max_segments(0), "max_segments"),
        (new().max_segments(usize::MAX), "max_segments"),
    ] {
        let error = near.worker.queue_pair(&near.domain, &options).unwrap_err();
        assert!(matches!(error, Error::OutOfRange { field, .. } if field == name), "{error}");
    }
}

#[test]
fn the_deepest_send_queue_that_is_offered_is_made_or_refused_by_name() {
    let (near, _far) = ends();
    let create =
        |depth| near.worker.queue_pair(&near.domain, &QueueOptions::new().send_depth(depth));
    let Err(Error::OutOfRange { max, .. }) = create(usize::MAX) else {
        panic!("no limit is named")
    };
    match create(max as usize) {
        Ok(queue) => assert_eq!(queue.limits().send_depth, max as usize),
        // A provider's own WQEs can be larger than its limit on their number allows for.
        Err(Error::Invalid { field, .. }) if field.contains("send_depth") => {
            assert_eq!(near.worker.device().path(), DataPath::Verbs)
        }
        Err(error) => assert!(matches!(error, Error::LockedMemory { .. }), "{error}"),
    }
}

#[test]
fn work_in_the_wrong_state_is_handed_back() {
    let (near, far) = ends();
    let mut queue = near.queue_pair(&QueueOptions::new());
    let mut buffer = near.domain.pool(1, 4).unwrap().take().unwrap();
    buffer.copy_from_slice(b"mine");
    let rejected = queue.post(op::send(buffer)).unwrap_err();
    assert_eq!((rejected.error, &*rejected.payload), (PostError::NotConnected, &b"mine"[..]));
    refused(&mut queue, PostError::NotConnected, |queue| queue.flush(0));

    let (mut queue, peer) = join(queue, far.queue_pair(&QueueOptions::new()));
    assert!(matches!(queue.connect(&peer.address()), Err(Error::Invalid { .. })));
    queue.abort().unwrap();
    let rejected = queue.post_recv(rejected.payload, 0).unwrap_err();
    assert_eq!(rejected.error, PostError::Failed);
    refused(&mut queue, PostError::Failed, |queue| queue.post(op::send(rejected.payload)));
    refused(&mut queue, PostError::Failed, |queue| queue.batch(|batch| batch.push(op::send(()))));
}

#[test]
fn a_full_queue_hands_the_buffer_back_and_resumes_after_a_poll() {
    const DEPTH: usize = 16;
    let (near, far) = ends();
    let options = QueueOptions::new().send_depth(DEPTH).max_inline(0).receive_depth(10 * DEPTH);
    let (mut queue, mut peer) = connect(&near, &far, &options);
    let (mut pool, inbox) = (near.domain.pool(10 * DEPTH, 1).unwrap(), far.region(10 * DEPTH));
    (0..10 * DEPTH)
        .for_each(|n| peer.post_recv(inbox.span().slice(n, 1).unwrap(), n as u64).unwrap());
    assert_eq!(peer.post_recv((), 0).unwrap_err().error, PostError::Full);

    let (mut returned, mut stalls) = (Vec::new(), 0);
    for number in 0..10 * DEPTH {
        let mut buffer = pool.take().unwrap();
        buffer[0] = number as u8;
        while let Err(rejected) = queue.post(op::send(buffer)) {
            assert_eq!((rejected.error, rejected.payload[0]), (PostError::Full, number as u8));
            assert_eq!(number - returned.len(), DEPTH, "it was full early or late");
            returned.extend(next_completion(&mut queue).into_buffers().map(|buffer| buffer[0]));
            (buffer, stalls) = (rejected.payload, stalls + 1);
        }
        // The peer's answer would come before our own completion, and frees nothing here.
        assert_eq!(next_received(&mut peer).id(), number as u64);
    }
    queue.flush(1).unwrap();
    while returned.len() < 10 * DEPTH {
        returned.extend(next_completion(&mut queue).into_buffers().map(|buffer| buffer[0]));
    }
    let numbers: Vec<u8> = (0..10 * DEPTH as u8).collect();
    assert_eq!((returned, contents(&inbox)), (numbers.clone(), numbers));
    assert!(stalls > 0 && queue.stats().stalls == stalls);
}

#[test]
fn unsignaled_work_never_needs_a_poll_however_small_the_queue() {
    let (near, far) = ends();
    let target = far.region(220);
    for depth in [1, 2, 3, 16] {
        let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().send_depth(depth));
        let mut random = fastrand::Rng::with_seed(depth as u64);
        for _ in 0..300 {
            let data = &[0; 220][..random.usize(..=220)];
            wait(&near.worker, || queue.post(op::write(Inline(data), target.remote())).ok());
        }
        queue.flush(1).unwrap();
        completed(&mut queue, 1);
    }
}

/// Positions start 2^16 below 2^32, so this crosses both wraps, and laps both rings many times.
#[test]
fn work_of_every_size_survives_the_wrap_of_every_counter() {
    const SLOTS: usize = 64;
    const SLOT: usize = 220;
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &QueueOptions::new().send_depth(24));
    let (target, pattern) = (far.region(SLOTS * SLOT), random_bytes(23, 2 * SLOT));
    let mut random = fastrand::Rng::with_seed(23);
    let mut tickets = VecDeque::new();
    for round in 0..70_000 / SLOTS as u64 {
        let data: [_; SLOTS] =
            std::array::from_fn(|_| &pattern[random.usize(..SLOT)..][..random.usize(1..=SLOT)]);
        for (slot, data) in data.iter().enumerate() {
            let work = op::write(Inline(data), target.remote().slice(slot * SLOT, SLOT).unwrap());
            let work = if slot == SLOTS - 1 { work.signaled(round) } else { work };
            tickets.push_back(wait(&near.worker, || queue.post(work).ok()));
        }
        let completion = completed(&mut queue, round);
        assert!(tickets.drain(..).all(|ticket| completion.covers(ticket)));
        let arrived = contents(&target);
        assert!(
            data.iter().zip(arrived.chunks(SLOT)).all(|(data, slot)| slot.starts_with(data)),
            "round {round}"
        );
    }
}
