//! A transfer between a local span and a remote one.

use super::BulkError;
use crate::worker::{Attempt, Polled};
use crate::{Completion, Deadline, PostError, QueuePair, RemoteSpan, Span, Ticket, op};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug)]
enum Direction {
    Read,
    Write,
}

/// A READ or WRITE of any size, which advances each time that it is polled.
///
/// Keep it to one queue pair. Dropping it posts no more pieces, and lets those in flight finish.
#[derive(Debug)]
#[must_use = "a transfer does nothing until it is polled"]
pub struct Transfer {
    direction: Direction,
    local: Span,
    remote: RemoteSpan,
    piece_len: usize,
    depth: usize,
    posted: usize,
    done: usize,
    /// A ring of the pieces in flight: each one's ticket, and the offset at which it ends.
    pieces: [Option<(Ticket, usize)>; MAX_DEPTH],
    oldest: usize,
    in_flight: usize,
}

impl Transfer {
    /// The id of the completions that a transfer asks for.
    pub const ID: u64 = u64::MAX;

    /// Fills `target` from the start of `source`.
    pub fn read(target: Span, source: RemoteSpan) -> Result<Self, BulkError> {
        Self::new(Direction::Read, target, source)
    }

    /// Copies `source` to the start of `target`.
    pub fn write(source: Span, target: RemoteSpan) -> Result<Self, BulkError> {
        Self::new(Direction::Write, source, target)
    }

    fn new(direction: Direction, local: Span, remote: RemoteSpan) -> Result<Self, BulkError> {
        if local.len() > remote.len() {
            return Err(PostError::OutOfRemoteBounds.into());
        }
        Ok(Self {
            direction,
            local,
            remote,
            piece_len: 256 << 10,
            depth: 16,
            posted: 0,
            done: 0,
            pieces: [None; MAX_DEPTH],
            oldest: 0,
            in_flight: 0,
        })
    }

    /// The length of each operation, kept between 1 and the device's limit. The default is 256 KiB.
    pub fn piece_len(self, bytes: usize) -> Self {
        Self { piece_len: bytes.max(1), ..self }
    }

    /// How many pieces are in flight at most, kept between 1 and 32. The default is 16.
    pub fn depth(self, pieces: usize) -> Self {
        Self { depth: pieces.clamp(1, MAX_DEPTH), ..self }
    }

    /// How many bytes, from the start, have been transferred.
    pub fn progress(&self) -> usize {
        self.done
    }

    /// Whether all of them have.
    pub fn is_complete(&self) -> bool {
        self.done == self.local.len()
    }

    /// Takes the queue's send completions, posts what it can, and says whether the transfer is
    /// complete. Completions of other work are dropped: to keep them, use [`post`](Self::post) and
    /// [`complete`](Self::complete) instead. It drives the worker.
    pub fn poll(&mut self, queue: &mut QueuePair<'_>) -> Result<bool, BulkError> {
        let (worker, before) = (queue.worker().state(), (self.posted, self.done));
        let is_complete = self.advance(queue)?;
        if (self.posted, self.done) == before || worker.is_due() {
            let cq = queue.queues().send.exclusive_cq();
            worker.progress(worker.now(), Polled { cq, task: None });
        }
        Ok(is_complete)
    }

    #[inline]
    fn advance(&mut self, queue: &mut QueuePair<'_>) -> Result<bool, BulkError> {
        while !self.is_complete()
            && let Some(completion) = queue.queues().poll_send()
        {
            self.complete(&completion);
        }
        self.post(queue).map(|()| self.is_complete())
    }

    /// Waits until the transfer is complete. At `deadline` it aborts the queue pair instead, so that
    /// no further piece is carried out.
    pub fn wait(
        mut self,
        queue: &mut QueuePair<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<(), BulkError> {
        let worker = queue.worker().state();
        let attempt = || match self.advance(queue) {
            Ok(false) => Attempt::Blocked,
            outcome => Attempt::Done(outcome.map(drop)),
        };
        let outcome = worker.wait(deadline.into().on(worker), attempt);
        outcome.unwrap_or_else(|| {
            // If this fails the device itself has, which stops the work too.
            let _ = queue.abort();
            Err(BulkError::TimedOut)
        })
    }

    /// Posts, with one doorbell, as many pieces as the depth and the queue have room for. It fails
    /// if the queue pair has failed with the transfer incomplete.
    pub fn post(&mut self, queue: &mut QueuePair<'_>) -> Result<(), BulkError> {
        if let Some(failure) = queue.failure().filter(|_| !self.is_complete()) {
            return Err(failure.into());
        }
        if self.in_flight == self.depth || self.posted == self.local.len() {
            return Ok(());
        }
        let piece_len = self.piece_len.min(queue.limits().max_message.max(1));
        let posted = queue.batch(|batch| {
            while self.in_flight < self.depth && self.posted < self.local.len() {
                let len = piece_len.min(self.local.len() - self.posted);
                let local = self.local.slice(self.posted, len)?;
                let remote = self.remote.slice(self.posted, len)?;
                let ticket = match self.direction {
                    Direction::Read => batch.push(op::read(local, remote).signaled(Self::ID))?,
                    Direction::Write => batch.push(op::write(local, remote).signaled(Self::ID))?,
                };
                self.posted += len;
                self.pieces[(self.oldest + self.in_flight) % MAX_DEPTH] =
                    Some((ticket, self.posted));
                self.in_flight += 1;
            }
            Ok(())
        });
        match posted {
            Ok(()) | Err(PostError::Full) => Ok(()),
            Err(error) => Err(queue.failure().map_or(error.into(), BulkError::Failed)),
        }
    }

    /// Notes a send completion, and says whether it ended a piece of this transfer. If that piece
    /// failed, the next [`post`](Self::post) says why.
    pub fn complete(&mut self, completion: &Completion) -> bool {
        let Some((_, end)) = self.pieces[self.oldest].take_if(|piece| completion.covers(piece.0))
        else {
            return false;
        };
        (self.oldest, self.in_flight) = ((self.oldest + 1) % MAX_DEPTH, self.in_flight - 1);
        if completion.result().is_ok() {
            self.done = end;
        }
        true
    }
}
