//! `Batch::extend` does what a `push` of each piece of work would, wherever in the ring it starts.

use crate::rig::*;
use bluebell::{Buffer, Inline, PostError, QueueOptions, QueuePair, Region, RemoteSpan, op};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Small, so that most batches meet the ring's end or a signal that is due.
const DEPTH: usize = 24;
const ROUNDS: u64 = 60;
const SLOT: usize = 100;

fn options() -> QueueOptions<'static> {
    QueueOptions::new().send_depth(DEPTH).max_inline(SLOT).receive_depth(DEPTH)
}

fn slot(region: &Region, index: usize) -> RemoteSpan {
    region.remote().slice(index * SLOT, SLOT).unwrap()
}

/// Polls up to the completion of `id`, and gives the buffers that came back on the way.
fn buffers_until(queue: &mut QueuePair, id: u64) -> Vec<Buffer> {
    let mut buffers = Vec::new();
    loop {
        let completion = next_completion(queue);
        let (result, found) = (completion.result(), completion.id());
        buffers.extend(completion.into_buffers());
        assert!(result.is_ok() && found.is_none_or(|found| found == id), "{result:?} {found:?}");
        if found.is_some() {
            return buffers;
        }
    }
}

/// Has `post` write pieces of every count and length to slots, with one batch that is signaled with
/// the given id. Checks what arrives and what is counted, and gives the count of inlined work.
fn write_rounds(mut post: impl FnMut(&End, &mut QueuePair, &[(&[u8], RemoteSpan)], u64)) -> u64 {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &options());
    let target = far.region(DEPTH * SLOT);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(5), vec![0; DEPTH * SLOT]);
    let (mut writes, mut bytes, mut batches, mut batched) = (0, 0, 0, 0);
    for round in 0..ROUNDS {
        let (data, count) = (random_bytes(round, DEPTH * SLOT), random.usize(1..=DEPTH));
        let mut pieces = Vec::new();
        for (index, whole) in data.chunks(SLOT).take(count).enumerate() {
            let len = if random.u8(..16) == 0 { 0 } else { random.usize(1..=SLOT) };
            expected[index * SLOT..][..len].copy_from_slice(&whole[..len]);
            pieces.push((&whole[..len], slot(&target, index)));
            bytes += len as u64;
        }
        post(&near, &mut queue, &pieces, round);
        assert!(contents(&target) == expected, "round {round}");
        writes += count as u64;
        if count > 1 {
            (batches, batched) = (batches + 1, batched + count as u64);
        }
        let stats = queue.stats();
        assert_eq!((stats.writes, stats.requests, stats.write_bytes), (writes, writes, bytes));
        assert_eq!(
            (stats.doorbells, stats.batches, stats.batched_requests),
            (round + 1, batches, batched)
        );
    }
    queue.stats().inlined
}

#[test]
fn spans_arrive_and_are_counted() {
    let inlined = write_rounds(|near, queue, pieces, id| {
        let source = near.region(DEPTH * SLOT);
        let works = pieces.iter().enumerate().map(|(index, &(data, to))| {
            source.write(index * SLOT, data).unwrap();
            op::write(source.span().slice(index * SLOT, data.len()).unwrap(), to)
        });
        queue.batch(|batch| {
            batch.extend(works).unwrap();
            batch.signal(id).unwrap();
        });
        completed(queue, id);
    });
    assert_eq!(inlined, 0);
}

#[test]
fn inline_data_arrives_from_an_iterator_that_hides_its_length() {
    let mut posted = 0;
    let inlined = write_rounds(|_, queue, pieces, id| {
        let mut works = pieces.iter().map(|&(data, to)| op::write(Inline(data), to));
        queue.batch(|batch| {
            batch.extend(std::iter::from_fn(|| works.next())).unwrap();
            batch.signal(id).unwrap();
        });
        completed(queue, id);
        posted += pieces.len() as u64;
    });
    assert_eq!(inlined, posted);
}

#[test]
fn buffers_arrive_and_come_back_in_order() {
    write_rounds(|near, queue, pieces, id| {
        let mut pool = near.domain.pool(DEPTH, SLOT).unwrap();
        let mut works = pieces.iter().map(|&(data, to)| {
            let mut buffer = pool.take().unwrap();
            buffer.set_len(data.len()).unwrap();
            buffer.copy_from_slice(data);
            op::write(buffer, to)
        });
        queue.batch(|batch| {
            batch.extend(works.by_ref().take(3)).unwrap();
            batch.extend(works).unwrap();
            batch.signal(id).unwrap();
        });
        let returned = buffers_until(queue, id);
        assert!(returned.iter().map(|buffer| &**buffer).eq(pieces.iter().map(|piece| piece.0)));
    });
}

#[test]
fn signaled_immediate_and_fenced_work_keeps_its_meaning_among_plain_work() {
    let (near, far) = ends();
    let (mut queue, mut peer) = connect(&near, &far, &options());
    let (source, target) = (near.region(SLOT), far.region(9 * SLOT));
    for round in 0..10 {
        let data = random_bytes(round, SLOT);
        source.write(0, &data).unwrap();
        peer.post_recv((), round).unwrap();
        let works =
            (0..9).map(|index| match (index, op::write(source.span(), slot(&target, index))) {
                (2, work) => work.signaled(100),
                (4, work) => work.immediate(7),
                (6, work) => work.fenced(),
                (8, work) => work.signaled(101),
                (_, work) => work,
            });
        queue.batch(|batch| {
            batch.extend(works).unwrap();
            batch.signal(102).unwrap();
        });
        (100..=102).for_each(|id| drop(completed(&mut queue, id)));
        let received = next_received(&mut peer);
        assert_eq!((received.id(), received.immediate(), received.len()), (round, Some(7), SLOT));
        assert_eq!(contents(&target), data.repeat(9));
    }
    // The last work had an id already, so each signal took a WRITE of its own.
    let stats = queue.stats();
    assert_eq!((stats.writes, stats.immediate_writes, stats.fenced), (90, 10, 10));
    assert_eq!((stats.write_bytes, stats.doorbells), (80 * SLOT as u64, 10));
}

#[test]
fn a_refusal_hands_its_buffer_back_and_leaves_the_rest_in_the_iterator() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &options());
    let (mut pool, target) = (near.domain.pool(8, SLOT).unwrap(), far.region(8 * SLOT));
    let mut foreign = near.worker.device().domain().unwrap().pool(1, SLOT).unwrap();
    for (id, error) in [(1, PostError::OutOfRemoteBounds), (2, PostError::WrongDomain)] {
        let mut works = (0..8).map(|index| {
            let fault = (index == 5).then_some(error);
            let pool = if fault == Some(PostError::WrongDomain) { &mut foreign } else { &mut pool };
            let mut buffer = pool.take().unwrap();
            buffer.fill(10 * id + index as u8);
            let short = usize::from(fault == Some(PostError::OutOfRemoteBounds));
            op::write(buffer, slot(&target, index).slice(0, SLOT - short).unwrap())
        });
        let rejected = queue.batch(|batch| batch.extend(&mut works)).unwrap_err();
        assert_eq!((rejected.error, rejected.payload[0], works.len()), (error, 10 * id + 5, 2));
        queue.flush(id.into()).unwrap();
        let sent: Vec<u8> = (0..5).map(|index| 10 * id + index).collect();
        let returned = buffers_until(&mut queue, id.into());
        assert_eq!(returned.iter().map(|buffer| buffer[0]).collect::<Vec<_>>(), sent);
        let arrived: Vec<u8> = contents(&target).into_iter().step_by(SLOT).collect();
        assert_eq!(arrived, [&sent[..], &[0; 3]].concat());
    }
    assert_eq!((queue.stats().writes, queue.stats().refused), (10, 2));
}

#[test]
fn endless_work_stops_when_the_queue_is_full() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &options().max_inline(0));
    let (source, target) = (near.region_of(&[3; SLOT]), far.region(SLOT));
    let works = std::iter::repeat(op::write(source.span(), target.remote()));
    assert_eq!(queue.batch(|batch| batch.extend(works)).unwrap_err().error, PostError::Full);
    assert_eq!((queue.stats().writes, queue.stats().stalls), (DEPTH as u64, 1));
    queue.flush(1).unwrap();
    completed(&mut queue, 1);
    assert_eq!(contents(&target), [3; SLOT]);
}

#[test]
fn a_panicking_iterator_loses_no_buffer_and_leaves_the_queue_usable() {
    const COUNT: usize = 15;
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &options());
    let (mut pool, target) = (near.domain.pool(COUNT, SLOT).unwrap(), far.region(DEPTH * SLOT));
    for round in 1..=COUNT {
        let before = queue.stats().writes;
        let works = (0..).map(|index| {
            if index == round {
                std::panic::resume_unwind(Box::new(()));
            }
            let mut buffer = pool.take().expect("every buffer came back");
            buffer.fill(round as u8);
            op::write(buffer, slot(&target, index))
        });
        catch_unwind(AssertUnwindSafe(|| queue.batch(|batch| batch.extend(works)))).unwrap_err();
        let posted = (queue.stats().writes - before) as usize;
        queue.flush(1).unwrap();
        assert_eq!(buffers_until(&mut queue, 1).len(), posted);
        let arrived = contents(&target).into_iter().step_by(SLOT).map(|byte| byte == round as u8);
        assert!(arrived.eq((0..DEPTH).map(|index| index < posted)), "round {round}");
    }
    assert_eq!(std::iter::from_fn(|| pool.take()).collect::<Vec<_>>().len(), COUNT);
}

#[test]
fn reads_fill_their_spans_and_merge_only_in_a_merging_batch() {
    let (near, far) = ends();
    let (mut queue, _peer) = connect(&near, &far, &options());
    let data = random_bytes(1, 8 * SLOT);
    let source = far.region_of(&data);
    for (merging, reads, merged) in [(false, 8, 0), (true, 9, 7)] {
        let target = near.region(8 * SLOT);
        let fill = |batch: &mut bluebell::Batch<'_>| {
            let part = |index| target.span().slice(index * SLOT, SLOT).unwrap();
            batch.extend((0..8).map(|index| op::read(part(index), slot(&source, index)))).unwrap();
            batch.signal(1).unwrap();
        };
        if merging {
            queue.merging_batch(fill)
        } else {
            queue.batch(fill)
        }
        completed(&mut queue, 1);
        assert_eq!(contents(&target), data);
        assert_eq!((queue.stats().reads, queue.stats().merged), (reads, merged));
    }
}
