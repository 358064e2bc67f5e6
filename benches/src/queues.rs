//! The shapes that the C drivers have too, with the same work and the same part for the device.
//!
//! Operation N goes to remote offset N, which is checked against the remote span each time. The
//! spans and the payload reach each loop through memory, so the compiler knows nothing of them.

use std::hint::black_box;

use anyhow::{Context, Result};
use bluebell::{Access, Buffer, Buffers, Inline, QueueOptions, RemoteSpan, Span, op};

use crate::harness::Harness;
use crate::stand_in::{Kind, Played, RECEIVE_BYTES, REMOTE_KEY, Shape};

const INLINE_BYTES: usize = 16;
const POINTER_BYTES: usize = 64;
const INLINE_SIGNAL_EVERY: usize = 64;
const BATCH: usize = 16;

const INLINE: Shape = Shape::new(INLINE_BYTES, 1, INLINE_SIGNAL_EVERY, true);
const SIGNALED: Shape = Shape::new(POINTER_BYTES, 1, 1, false);
const BATCHED: Shape = Shape::new(POINTER_BYTES, BATCH, BATCH, false);

/// Everything that a loop works with.
pub struct Queue<'w> {
    played: Played<'w>,
    posted: usize,
    remote: RemoteSpan,
    payload: [u8; POINTER_BYTES],
    local: Span,
    /// The shape's length, for loops that learn it at run time.
    len: usize,
    /// Buffers that hold the payload, for the loops that post one at a time or a batch.
    buffer: Option<Buffer>,
    buffers: Buffers,
    unused_buffers: Vec<Buffer>,
}

/// Runs `body` on a queue pair of the C drivers' size. Without a shape it is a loop of receives.
fn run(harness: &Harness, shape: Option<Shape>, body: fn(&mut Queue<'_>, usize)) -> Result<()> {
    let (worker, domain) = (harness.device.worker()?, harness.device.domain()?);
    let payload = std::array::from_fn(|index| index as u8 + 1);
    let region = domain.region(POINTER_BYTES, Access::empty())?;
    region.write(0, &payload)?;
    let mut pool = domain.pool(BATCH + 1, POINTER_BYTES)?;
    let mut filled = || {
        let mut buffer = pool.take().context("the pool is empty")?;
        buffer.set_len(POINTER_BYTES)?;
        buffer.copy_from_slice(&payload);
        Ok(buffer)
    };

    let options = QueueOptions::new().send_depth(256).receive_depth(256).max_inline(28);
    let mut queue_pair = worker.queue_pair(&domain, &options)?;
    queue_pair.connect(&queue_pair.address())?;
    let kind = if shape.is_some() { Kind::Send } else { Kind::Receive };
    let mut queue = Queue {
        played: Played::new(&harness.stand_in, queue_pair, kind)?,
        posted: 0,
        remote: RemoteSpan::new(0, 1 << 30, REMOTE_KEY),
        payload,
        local: region.span(),
        len: shape.map_or(RECEIVE_BYTES, |shape| shape.length as usize),
        buffer: Some(filled()?),
        buffers: Buffers::default(),
        unused_buffers: (0..BATCH).map(|_| filled()).collect::<Result<_>>()?,
    };
    harness.run_checked_by(
        |body| match shape {
            Some(shape) => harness.stand_in.check_writes(body, &shape),
            None => harness.stand_in.check_receives(body),
        },
        &mut |count| body(black_box(&mut queue), count as usize),
    )
}

impl Queue<'_> {
    /// The numbers of the next `count` operations.
    #[inline(always)]
    fn take(&mut self, count: usize) -> std::ops::Range<usize> {
        self.posted += count;
        self.posted - count..self.posted
    }

    /// The constant, or the same length as the loop reads it from memory each time.
    #[inline(always)]
    fn len<const CONSTANT: bool>(&self, constant: usize) -> usize {
        if CONSTANT { constant } else { *black_box(&self.len) }
    }

    /// Completes the signaled operation `number`, and polls it.
    #[inline(always)]
    fn complete(&mut self, number: usize) -> Buffers {
        self.played.device.complete(Kind::Send, number);
        let completion = self.played.queue_pair.poll_send().expect("it has completed");
        completion.result().expect("it succeeded");
        assert!(completion.id().expect("it was signaled") == number as u64);
        completion.into_buffers()
    }

    #[inline(always)]
    fn arrive(&mut self, number: usize) -> Option<Buffer> {
        self.played.device.complete(Kind::Receive, number);
        let received = self.played.queue_pair.poll_recv().expect("it has arrived");
        assert!(received.result().is_ok() && received.id() == number as u64);
        assert!(received.len() == RECEIVE_BYTES);
        received.into_buffer()
    }
}

pub fn inline<const CONSTANT: bool>(harness: &mut Harness) -> Result<()> {
    run(harness, Some(INLINE), |queue, count| {
        for number in queue.take(count) {
            let len = queue.len::<CONSTANT>(INLINE_BYTES);
            let target = queue.remote.slice(number, len).expect("it is in bounds");
            let work = op::write(Inline(&queue.payload[..len]), target);
            if (number + 1) % INLINE_SIGNAL_EVERY == 0 {
                queue.played.queue_pair.post(work.signaled(number as u64)).expect("there is room");
                queue.complete(number);
            } else {
                queue.played.queue_pair.post(work).expect("there is room");
            }
        }
    })
}

pub fn signaled<const CONSTANT: bool>(harness: &mut Harness) -> Result<()> {
    run(harness, Some(SIGNALED), |queue, count| {
        let local = queue.local;
        for number in queue.take(count) {
            let len = queue.len::<CONSTANT>(POINTER_BYTES);
            let source = local.slice(0, len).expect("it is in bounds");
            let target = queue.remote.slice(number, len).expect("it is in bounds");
            let work = op::write(source, target).signaled(number as u64);
            queue.played.queue_pair.post(work).expect("there is room");
            queue.complete(number);
        }
    })
}

pub fn signaled_buffers(harness: &mut Harness) -> Result<()> {
    run(harness, Some(SIGNALED), |queue, count| {
        let mut buffer = queue.buffer.take().expect("it came back");
        for number in queue.take(count) {
            let target = queue.remote.slice(number, POINTER_BYTES).expect("it is in bounds");
            let work = op::write(buffer, target).signaled(number as u64);
            queue.played.queue_pair.post(work).expect("there is room");
            buffer = queue.complete(number).next().expect("it comes back");
        }
        queue.buffer = Some(buffer);
    })
}

pub fn batch<const CONSTANT: bool>(harness: &mut Harness) -> Result<()> {
    run(harness, Some(BATCHED), |queue, count| {
        let (local, remote) = (queue.local, queue.remote);
        for first in queue.take(count).step_by(BATCH) {
            let (last, len) = (first + BATCH - 1, &queue.len);
            queue.played.queue_pair.batch(|batch| {
                let works = (first..first + BATCH).map(|number| {
                    let len = if CONSTANT { POINTER_BYTES } else { *black_box(len) };
                    let source = local.slice(0, len).expect("it is in bounds");
                    let target = remote.slice(number, len).expect("it is in bounds");
                    op::write(source, target)
                });
                batch.extend(works).expect("there is room");
                batch.signal(last as u64).expect("there is room");
            });
            queue.complete(last);
        }
    })
}

/// Each batch posts the buffers that the one before it gave back.
pub fn batch_buffers(harness: &mut Harness) -> Result<()> {
    #[inline(always)]
    fn post(queue: &mut Queue<'_>, first: usize, buffers: impl Iterator<Item = Buffer>) -> Buffers {
        let (last, remote) = (first + BATCH - 1, queue.remote);
        queue.played.queue_pair.batch(|batch| {
            let works = buffers.zip(first..).map(|(buffer, number)| {
                let target = remote.slice(number, POINTER_BYTES).expect("it is in bounds");
                op::write(buffer, target)
            });
            batch.extend(works).expect("there is room");
            batch.signal(last as u64).expect("there is room");
        });
        queue.complete(last)
    }

    run(harness, Some(BATCHED), |queue, count| {
        let mut buffers = std::mem::take(&mut queue.buffers);
        for first in queue.take(count).step_by(BATCH) {
            buffers = if first == 0 {
                let mut unused = std::mem::take(&mut queue.unused_buffers);
                let returned = post(queue, first, unused.drain(..));
                // Freeing the vector here would trip the guard.
                queue.unused_buffers = unused;
                returned
            } else {
                post(queue, first, buffers)
            };
        }
        queue.buffers = buffers;
    })
}

pub fn receive(harness: &mut Harness) -> Result<()> {
    run(harness, None, |queue, count| {
        let target = queue.local.slice(0, RECEIVE_BYTES).expect("it is in bounds");
        for number in queue.take(count) {
            queue.played.queue_pair.post_recv(target, number as u64).expect("there is room");
            queue.arrive(number);
        }
    })
}

pub fn receive_buffers(harness: &mut Harness) -> Result<()> {
    run(harness, None, |queue, count| {
        let mut buffer = queue.buffer.take().expect("it came back");
        for number in queue.take(count) {
            queue.played.queue_pair.post_recv(buffer, number as u64).expect("there is room");
            buffer = queue.arrive(number).expect("it comes back");
        }
        queue.buffer = Some(buffer);
    })
}
