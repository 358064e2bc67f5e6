//! Transfers that are split and pipelined.

use bluebell::bulk::{self, BulkError, Transfer};
use bluebell::{Cause, Instant, PostError, QueueOptions, QueuePair, Region, RemoteSpan, op};

use crate::rig::{self, contents};

/// Runs `test` with a queue pair of `send_depth`, a local region and a remote one.
fn with_queue(len: usize, send_depth: usize, test: impl FnOnce(&mut QueuePair, &Region, &Region)) {
    let (near, far) = rig::ends();
    let (mut queue, _peer) = rig::connect(&near, &far, &QueueOptions::new().send_depth(send_depth));
    test(&mut queue, &near.region(len), &far.region(len));
}

fn soon(queue: &QueuePair) -> Instant {
    queue.worker().now() + rig::PATIENCE
}

fn fill(region: &Region, seed: u64) -> Vec<u8> {
    let bytes = rig::random_bytes(seed, region.len());
    region.write(0, &bytes).unwrap();
    bytes
}

#[test]
fn every_length_moves_exactly_its_bytes_each_way() {
    with_queue(5 << 20, 64, |queue, local, remote| {
        for len in [0, 1, 256 << 10, (256 << 10) + 1, (5 << 20) - 3] {
            let span = local.span().slice(3, len).unwrap();
            let (mut ours, mut theirs) = (fill(local, 1), fill(remote, 2));
            let deadline = soon(queue);
            bulk::write(queue, span, remote.remote(), deadline).unwrap();
            theirs[..len].copy_from_slice(&ours[3..][..len]);
            assert!(contents(remote) == theirs, "writing {len} bytes");

            let theirs = fill(remote, 3);
            bulk::read(queue, span, remote.remote(), deadline).unwrap();
            ours[3..][..len].copy_from_slice(&theirs[..len]);
            assert!(contents(local) == ours, "reading {len} bytes");
        }
    });
}

#[test]
fn pieces_are_pipelined_up_to_the_depth() {
    with_queue(100_000, 64, |queue, local, remote| {
        let bytes = fill(remote, 1);
        let mut transfer =
            Transfer::read(local.span(), remote.remote()).unwrap().piece_len(1000).depth(7);
        (0..2).for_each(|_| transfer.post(queue).unwrap());
        assert_eq!((queue.stats().reads, transfer.progress()), (7, 0));
        let deadline = soon(queue);
        transfer.wait(queue, deadline).unwrap();
        assert_eq!(queue.stats().reads, 100);
        assert!(contents(local) == bytes);
    });
}

#[test]
fn transfers_share_a_shallow_queue_with_other_work() {
    with_queue(200_000, 4, |queue, local, remote| {
        let bytes = fill(local, 1);
        let mut transfers = [0, 100_000].map(|at| {
            let (from, to) = (local.span().slice(at, 100_000), remote.remote().slice(at, 100_000));
            Transfer::write(from.unwrap(), to.unwrap()).unwrap().piece_len(999)
        });
        queue.post(op::write((), RemoteSpan::EMPTY).signaled(7)).unwrap();
        let (deadline, mut others) = (soon(queue), Vec::new());
        while !transfers.iter().all(Transfer::is_complete) {
            assert!(queue.worker().now() < deadline);
            transfers.iter_mut().for_each(|transfer| transfer.post(queue).unwrap());
            transfers.reverse();
            while let Some(completion) = queue.poll_send() {
                if !transfers.iter_mut().any(|transfer| transfer.complete(&completion)) {
                    others.push(completion.id());
                }
            }
            queue.worker().relax();
        }
        assert_eq!(others, [Some(7)]);
        assert!(contents(remote) == bytes);
    });
}

#[test]
fn a_transfer_that_overruns_is_refused_or_fails_with_the_first_cause() {
    with_queue(10_000, 64, |queue, local, remote| {
        let short = remote.remote().slice(4000, 6000).unwrap();
        let refusal = Transfer::write(local.span(), short).unwrap_err();
        assert_eq!(refusal, BulkError::Refused(PostError::OutOfRemoteBounds));

        let exaggerated = RemoteSpan::new(short.address(), 10_000, short.key());
        let mut transfer = Transfer::write(local.span(), exaggerated).unwrap().piece_len(1000);
        let deadline = soon(queue);
        let error = loop {
            match transfer.poll(queue) {
                Ok(complete) => assert!(!complete && queue.worker().now() < deadline),
                Err(error) => break error,
            }
            queue.worker().relax();
        };
        assert!(
            matches!(error, BulkError::Failed(failure) if failure.cause() == Cause::RemoteAccess)
        );
        assert!(transfer.progress() <= 6000);
    });
}

#[test]
fn a_missed_deadline_stops_the_queue_pair() {
    with_queue(10_000, 64, |queue, local, remote| {
        let now = queue.worker().now();
        assert_eq!(
            bulk::write(queue, local.span(), remote.remote(), now),
            Err(BulkError::TimedOut)
        );
        assert!(queue.failure().is_some());
    });
}
