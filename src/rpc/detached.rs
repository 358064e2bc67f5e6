//! Answering a call from another thread.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use bluebell_layouts::rpc::cause;

use super::payload::{Outbound, total_len};
use super::{BytePayload, Payload, Responder};
use crate::DeviceBuffer;
use crate::Instant;
use crate::queue::Block;
use crate::worker::RemoteMark;

/// Memory for a longer reply is not kept for the slot's next.
const LONGEST_KEPT: usize = 8 << 10;

/// What a detached responder and its connection share.
#[derive(Default)]
struct Parcel {
    is_cancelled: AtomicBool,
    /// The worker looks only once the responder has finished with it, so neither waits.
    answer: spin::Mutex<Answer>,
}

#[derive(Default)]
struct Answer {
    kind: Option<Kind>,
    bytes: Vec<u8>,
    buffer: Option<Block>,
}

#[derive(Clone, Copy)]
enum Kind {
    /// `bytes` has its two parts, of which the first is this long, unless `buffer` stands for that.
    Reply(usize),
    Failure(u16, u32),
}

/// What a detached responder has left for its worker to send.
pub(super) enum Delivery<'a> {
    Reply(Outbound<'a>),
    /// The head and the bytes.
    FromDevice(&'a [u8], DeviceBuffer),
    /// The cause and the code.
    Failure(u16, u32),
}

/// A slot's end of its detached responders. Dropping it tells the last that nobody is listening.
#[derive(Default)]
pub(super) struct Detachment(Arc<Parcel>);

impl Detachment {
    /// Makes it ready for a new responder.
    pub fn renew(&mut self, is_cancelled: bool) {
        if Arc::strong_count(&self.0) > 1 {
            *self = Self::default();
        }
        self.0.is_cancelled.store(is_cancelled, Relaxed);
    }

    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// Sends the answer by `send`, if one has been left.
    pub fn deliver(&self, send: impl FnOnce(Delivery<'_>)) {
        let Some(mut answer) = self.0.answer.try_lock() else { return };
        let Answer { kind, bytes, buffer } = &mut *answer;
        match (kind.take(), buffer.take()) {
            (None, _) => {}
            (Some(Kind::Failure(cause, code)), _) => send(Delivery::Failure(cause, code)),
            (Some(Kind::Reply(_)), Some(Block::Device(buffer))) => {
                send(Delivery::FromDevice(bytes, buffer))
            }
            (Some(Kind::Reply(_)), Some(Block::Host(buffer))) => {
                send(Delivery::Reply(Outbound::lent(buffer, bytes)))
            }
            (Some(Kind::Reply(first)), None) => {
                send(Delivery::Reply(Outbound::copied(bytes.split_at(first).into())));
            }
        }
        if bytes.capacity() > LONGEST_KEPT {
            *bytes = Vec::new();
        }
    }
}

impl Drop for Detachment {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Answers one call with an `R`, from any thread. [`Responder::detach`] makes one.
///
/// The answer wakes the worker, which sends it. Dropping it fails the call with
/// [`RpcError::Unanswered`](super::RpcError::Unanswered).
#[must_use = "dropping a responder fails the call"]
pub struct DetachedResponder<R: ?Sized> {
    /// `None` once it has answered.
    call: Option<(Arc<Parcel>, RemoteMark)>,
    deadline: Instant,
    reply: PhantomData<fn(&R)>,
}

impl<R: ?Sized> Responder<'_, R> {
    /// Gives a responder that can go to another thread, such as one that waits for a disk. The worker
    /// meanwhile serves other calls and keeps its connections alive.
    pub fn detach(self) -> DetachedResponder<R> {
        let (deadline, mut call) = (self.deadline(), self.into_call());
        let (index, shared) = (call.take_slot(), &call.peer.session);
        let parcel = Arc::clone(&shared.borrow().callee.detach(index).0);
        let call = Some((parcel, shared.remote_mark(index)));
        DetachedResponder { call, deadline, reply: PhantomData }
    }
}

impl<R: ?Sized> DetachedResponder<R> {
    /// Ends the call with [`RpcError::Application`](super::RpcError::Application) and this code.
    pub fn fail(mut self, code: u32) {
        self.answer(|_| Kind::Failure(cause::APPLICATION, code));
    }

    /// As [`Responder::deadline`].
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the worker has heard that the caller has cancelled, timed out or gone.
    pub fn is_cancelled(&self) -> bool {
        self.call.as_ref().is_none_or(|(parcel, _)| parcel.is_cancelled.load(Relaxed))
    }

    fn answer(&mut self, fill: impl FnOnce(&mut Answer) -> Kind) {
        let Some((parcel, mark)) = self.call.take() else { return };
        let mut answer = parcel.answer.lock();
        answer.bytes.clear();
        answer.kind = Some(fill(&mut answer));
        drop(answer);
        // First, so that the slot's next call finds the parcel free.
        drop(parcel);
        mark.set();
    }
}

impl<R: Payload + ?Sized> DetachedResponder<R> {
    /// Copies the reply, for the worker to send as [`Responder::reply`] would.
    pub fn reply(mut self, reply: R::Sent<'_>) {
        let parts = R::parts(reply);
        self.answer(|answer| {
            if answer.bytes.try_reserve(total_len(parts)).is_err() {
                return Kind::Failure(cause::OVERLOADED, 0);
            }
            parts.iter().for_each(|part| answer.bytes.extend_from_slice(part));
            Kind::Reply(parts[0].len())
        });
    }
}

impl<R: BytePayload + ?Sized> DetachedResponder<R> {
    /// Leaves the reply for the worker to send as [`Responder::reply_from`] would.
    pub fn reply_from(mut self, reply: R::Registered<'_>) {
        let (head, buffer) = R::split(reply);
        self.leave(head, Block::Host(buffer));
    }

    /// Leaves the reply for the worker to send as [`Responder::reply_from_device`] would.
    pub fn reply_from_device(mut self, (head, buffer): (&R::Head, DeviceBuffer)) {
        self.leave(R::head_bytes(head), Block::Device(buffer));
    }

    fn leave(&mut self, head: &[u8], block: Block) {
        self.answer(|answer| {
            answer.bytes.extend_from_slice(head);
            answer.buffer = Some(block);
            Kind::Reply(0)
        });
    }
}

impl<R: ?Sized> Drop for DetachedResponder<R> {
    fn drop(&mut self) {
        self.answer(|_| Kind::Failure(cause::UNANSWERED, 0));
    }
}

impl<R: ?Sized> fmt::Debug for DetachedResponder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DetachedResponder")
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parcel_is_reused_unless_its_last_responder_still_has_it() {
        let mut detachment = Detachment::default();
        detachment.0.answer.lock().bytes.push(1);
        detachment.renew(false);
        assert_eq!(detachment.0.answer.lock().bytes, [1]);
        let held = Arc::clone(&detachment.0);
        detachment.renew(false);
        assert!(held.is_cancelled.load(Relaxed) && !detachment.0.is_cancelled.load(Relaxed));
    }

    #[test]
    fn only_a_short_replys_memory_is_kept() {
        for (len, kept) in [(LONGEST_KEPT, LONGEST_KEPT), (LONGEST_KEPT + 1, 0)] {
            let detachment = Detachment::default();
            detachment.0.answer.lock().bytes.reserve_exact(len);
            detachment.deliver(|_| unreachable!("no answer was left"));
            assert_eq!(detachment.0.answer.lock().bytes.capacity(), kept);
        }
    }
}
