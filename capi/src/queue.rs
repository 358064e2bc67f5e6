//! The plain operations of a queue pair.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::connect::Connection;
use bluebell::op::{self, Kind, Outbound, Work};
use bluebell::{Inline, QueuePair, RemoteSpan, Source, Span};

use crate::arguments::{bytes, create, need};
use crate::connect::bluebell_protocol;
use crate::endpoint::{Any, bluebell_endpoint, of_kind};
use crate::memory::{bluebell_region, bluebell_remote};
use crate::status::bluebell_status::{self, *};
use crate::status::{Outcome, fail, guard, invalid};

/// Sends to the peer's next receive.
pub const BLUEBELL_SEND: u32 = 1;
/// Writes to the peer's memory.
pub const BLUEBELL_WRITE: u32 = 2;
/// Reads from it.
pub const BLUEBELL_READ: u32 = 3;
/// Replaces 8 bytes of it with `operand` if they are `expected`, and reads what they were.
pub const BLUEBELL_COMPARE_SWAP: u32 = 4;
/// Adds `operand` to 8 bytes of it, and reads what they were.
pub const BLUEBELL_FETCH_ADD: u32 = 5;

/// The work has a completion, with its `id`.
pub const BLUEBELL_SIGNALED: u32 = 1;
/// It starts only when earlier READs and atomics have ended.
pub const BLUEBELL_FENCED: u32 = 2;
/// It carries `immediate`, and a WRITE then takes a receive.
pub const BLUEBELL_WITH_IMMEDIATE: u32 = 4;

/// One operation.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_work {
    /// `sizeof` this struct.
    pub size: usize,
    /// `BLUEBELL_SEND`, or one of those after it.
    pub operation: u32,
    /// Any of `BLUEBELL_SIGNALED` and those after it.
    pub flags: u32,
    /// What its completion says.
    pub id: u64,
    /// The local memory, whose bytes the device uses until the work has ended.
    pub region: *const bluebell_region,
    /// Where in that it starts.
    pub offset: usize,
    /// Without a region, bytes to send that are copied at once. At most 220 go by BlueFlame.
    pub inline_bytes: *const c_void,
    /// How many bytes it moves.
    pub length: usize,
    /// The peer's memory.
    pub remote: bluebell_remote,
    /// Where in that it starts.
    pub remote_offset: usize,
    /// Of an atomic.
    pub operand: u64,
    /// See `BLUEBELL_COMPARE_SWAP`.
    pub expected: u64,
    /// See `BLUEBELL_WITH_IMMEDIATE`.
    pub immediate: u32,
    /// Zero.
    pub reserved: u32,
}

/// How work or a receive has ended.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_completion {
    /// As it was posted.
    pub id: u64,
    /// The bytes that a receive got.
    pub length: usize,
    /// `BLUEBELL_SIGNALED` if it has an `id`, and `BLUEBELL_WITH_IMMEDIATE` if it has an `immediate`.
    pub flags: u32,
    /// The sender's.
    pub immediate: u32,
}

/// A plain queue pair, with the handshake and keepalives of any connection. The caller owns `*protocol`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_protocol_queue(
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    guard(|| create(protocol, || Ok(bluebell_protocol::of::<Connection<'static>>((), Any::Queue))))
}

impl bluebell_work {
    fn post<P: Source, K: Kind>(&self, queue: &mut QueuePair<'_>, work: Work<P, K>) -> Outcome {
        let work = if self.flags & BLUEBELL_SIGNALED != 0 { work.signaled(self.id) } else { work };
        let posted =
            queue.post(if self.flags & BLUEBELL_FENCED != 0 { work.fenced() } else { work });
        posted.map(drop).map_err(|rejected| rejected.error.into())
    }

    fn post_outbound<P: Source, K: Outbound>(
        &self,
        queue: &mut QueuePair<'_>,
        work: Work<P, K>,
    ) -> Outcome {
        self.post(
            queue,
            if self.flags & BLUEBELL_WITH_IMMEDIATE != 0 {
                work.immediate(self.immediate)
            } else {
                work
            },
        )
    }

    fn remote(&self) -> Outcome<RemoteSpan> {
        let bluebell_remote { address, size, key, .. } = self.remote;
        Ok(RemoteSpan::new(address, size as usize, key).slice(self.remote_offset, self.length)?)
    }

    fn send_or_write(&self, queue: &mut QueuePair<'_>, source: impl Source) -> Outcome {
        if self.operation == BLUEBELL_SEND {
            self.post_outbound(queue, op::send(source))
        } else {
            self.post_outbound(queue, op::write(source, self.remote()?))
        }
    }
}

/// Posts one operation. The struct and inline bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_queue_post(
    queue: Option<&mut bluebell_endpoint>,
    work: Option<&bluebell_work>,
) -> bluebell_status {
    guard(|| {
        let (queue, work) = (&mut **of_kind!(queue, Queue), need(work)?);
        let known = BLUEBELL_SIGNALED
            | BLUEBELL_FENCED
            | if work.operation <= BLUEBELL_WRITE { BLUEBELL_WITH_IMMEDIATE } else { 0 };
        if work.size != size_of::<bluebell_work>() || work.flags & !known != 0 {
            return Err(invalid(
                "the work's `size` is not its `sizeof`, or it has a flag that its operation has not",
            ));
        }
        // SAFETY: the caller vouches for the region.
        let span: Option<Span> = unsafe { work.region.as_ref() }
            .map(|region| region.0.span().slice(work.offset, work.length))
            .transpose()?;
        match (work.operation, span) {
            (BLUEBELL_SEND | BLUEBELL_WRITE, Some(span)) => work.send_or_write(queue, span),
            (BLUEBELL_SEND | BLUEBELL_WRITE, None) => {
                // SAFETY: the caller vouches for the bytes.
                work.send_or_write(queue, Inline(unsafe { bytes(work.inline_bytes, work.length)? }))
            }
            (BLUEBELL_READ, Some(span)) => work.post(queue, op::read(span, work.remote()?)),
            (BLUEBELL_COMPARE_SWAP, Some(span)) => work
                .post(queue, op::compare_swap(span, work.remote()?, work.expected, work.operand)),
            (BLUEBELL_FETCH_ADD, Some(span)) => {
                work.post(queue, op::fetch_add(span, work.remote()?, work.operand))
            }
            _ => Err(invalid("the operation is unknown, or needs a region")),
        }
    })
}

/// Posts a receive into part of a region, whose bytes the device owns until it has ended. Without a region it
/// takes only an immediate.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_queue_post_receive(
    queue: Option<&mut bluebell_endpoint>,
    region: Option<&bluebell_region>,
    offset: usize,
    length: usize,
    id: u64,
) -> bluebell_status {
    guard(|| {
        let queue = of_kind!(queue, Queue);
        Ok(match region {
            Some(region) => queue
                .post_recv(region.0.span().slice(offset, length)?, id)
                .map_err(|rejected| rejected.error),
            None => queue.post_recv((), id).map_err(|rejected| rejected.error),
        }?)
    })
}

/// Gives the next completion of work, which ends all the work before it too. After `BLUEBELL_FAILED` it is that
/// of work that failed. It borrows the queue.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_queue_poll_send(
    queue: Option<&mut bluebell_endpoint>,
    completion: Option<&mut MaybeUninit<bluebell_completion>>,
) -> bluebell_status {
    guard(|| {
        let (place, ended) =
            (need(completion)?, of_kind!(queue, Queue).poll_send().ok_or(BLUEBELL_AGAIN)?);
        let flags = if ended.id().is_some() { BLUEBELL_SIGNALED } else { 0 };
        place.write(bluebell_completion {
            id: ended.id().unwrap_or(0),
            length: 0,
            flags,
            immediate: 0,
        });
        ended.result().map_err(|failure| fail(BLUEBELL_FAILED, failure))
    })
}

/// Gives the next receive that has succeeded, or why the connection has ended. It borrows the queue.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_queue_poll_receive(
    queue: Option<&mut bluebell_endpoint>,
    completion: Option<&mut MaybeUninit<bluebell_completion>>,
) -> bluebell_status {
    guard(|| {
        let (place, received) =
            (need(completion)?, of_kind!(queue, Queue).try_recv()?.ok_or(BLUEBELL_AGAIN)?);
        let flags = BLUEBELL_SIGNALED
            | if received.immediate().is_some() { BLUEBELL_WITH_IMMEDIATE } else { 0 };
        place.write(bluebell_completion {
            id: received.id(),
            length: received.len(),
            flags,
            immediate: received.immediate().unwrap_or(0),
        });
        Ok(())
    })
}
