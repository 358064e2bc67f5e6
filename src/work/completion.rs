//! What polling a queue pair gives back.

use crate::{Buffer, Buffers, Failure, Timestamp};

/// A posted operation's place in its send queue. Later operations have greater tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// The end of one or more operations of a send queue: all since its previous completion, up to the
/// one that was signaled. Every operation is covered by exactly one completion.
///
/// Success means that the peer's device has acknowledged the work. It does not mean that the peer's
/// program has read the data, nor even that its CPU can see it yet.
#[derive(Debug)]
pub struct Completion {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) id: Option<u64>,
    pub(crate) failure: Option<Failure>,
    pub(crate) buffers: Buffers,
    pub(crate) timestamp: Option<Timestamp>,
}

impl Completion {
    /// The id that the last operation was [signaled](crate::op::Work::signaled) with. A completion
    /// that nobody asked for has none; it is there to hand back buffers, or because the queue pair
    /// failed.
    #[inline(always)]
    pub fn id(&self) -> Option<u64> {
        self.id
    }

    /// Whether this is the completion that ends the operation of that ticket.
    #[inline(always)]
    pub fn covers(&self, ticket: Ticket) -> bool {
        (self.start..self.end).contains(&ticket.0)
    }

    /// How the operations ended. One that fails has a completion to itself, and all after it are
    /// [flushed](crate::Cause::Flushed).
    #[inline(always)]
    pub fn result(&self) -> Result<(), Failure> {
        self.failure.map_or(Ok(()), Err)
    }

    /// When the device completed the last operation, if that succeeded and the queue has
    /// [timestamps](crate::QueueOptions::timestamps).
    #[inline(always)]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.timestamp
    }

    /// The operations' buffers, whether they succeeded or not.
    #[inline(always)]
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }
}

/// How a receive ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Arrival {
    pub len: u32,
    pub immediate: Option<u32>,
    pub is_write: bool,
    pub failure: Option<Failure>,
}

/// An `Option<Failure>` with a tag of its own, which is quicker to test than the option's niche.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(crate) enum Outcome {
    Succeeded,
    Failed(Failure),
}

/// The end of one receive.
#[derive(Debug)]
pub struct Received {
    pub(crate) id: u64,
    pub(crate) len: u32,
    pub(crate) immediate: Option<u32>,
    pub(crate) is_write: bool,
    pub(crate) outcome: Outcome,
    pub(crate) buffer: Option<Buffer>,
    pub(crate) timestamp: Option<Timestamp>,
}

impl Received {
    /// The id that the receive was posted with.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether a message arrived.
    #[inline(always)]
    pub fn result(&self) -> Result<(), Failure> {
        match self.outcome {
            Outcome::Succeeded => Ok(()),
            Outcome::Failed(failure) => Err(failure),
        }
    }

    /// The message's length in bytes; zero on failure.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether the length is zero.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The immediate, if the message had one.
    #[inline(always)]
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// Whether the message was a WRITE, whose bytes went where the peer chose and not to the
    /// receive's target.
    #[inline(always)]
    pub fn is_write(&self) -> bool {
        self.is_write
    }

    /// When the message reached the device, if the queue has
    /// [timestamps](crate::QueueOptions::timestamps).
    #[inline(always)]
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.timestamp.filter(|_| self.result().is_ok())
    }

    /// The receive's buffer, if it had one, cut to the bytes that were put in it.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffer
    }
}
