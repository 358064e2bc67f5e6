//! A queue pair's two queues, and what concerns both: their CQEs, and failure.

use super::health::Health;
use super::receive::ReceiveQueue;
use super::send::SendQueue;
use super::{Readiness, Reservation};
use crate::backend::{Cqe, Parts, Poll, QpObject, Side};
use crate::provider::{Handle, Route};
use crate::work::{Outcome, op, unlikely};
use crate::{Cause, Completion, Domain, Error, Failure, Placement, Received, RemoteSpan, Window};
use alloc::rc::Rc;
use alloc::vec::Vec;
use bluebell_mlx5::prefetch;
use core::mem::offset_of;

/// It is all in cells, because polling one queue pair can deliver completions to another that shares
/// its completion queue. All that a receive needs lies after `send`, and is prefetched together.
///
/// The dispatcher holds it until it has been [closed](Self::close), so no field is dropped while the
/// device can still use it.
#[repr(C, align(64))]
pub(crate) struct WorkQueues {
    pub send: SendQueue,
    object: QpObject,
    pub receive: ReceiveQueue,
    pub readiness: Readiness,
    health: Health,
}

impl WorkQueues {
    /// Makes a new queue pair known to the dispatcher of its completion queues.
    pub fn new(parts: Parts, send_cq: Rc<Reservation>, receive_cq: Rc<Reservation>) -> Rc<Self> {
        let Parts { object, sender, receiver } = parts;
        let counters = sender.counters().clone();
        let queues = Rc::new(Self {
            readiness: Readiness::new(&send_cq.dispatcher().lists, Some(object.number.into())),
            object,
            receive: ReceiveQueue { receiver, counters, cq: receive_cq },
            health: Health::default(),
            send: SendQueue { sender, cq: send_cq },
        });
        queues.send.cq.dispatcher().add_queue_pair(&queues);
        queues
    }

    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.object.number
    }

    pub fn domain(&self) -> &Domain {
        &self.object.domain
    }

    /// `None` once it is closed.
    pub fn handle(&self) -> Option<Handle> {
        self.object.handle()
    }

    pub fn connect(&self, route: &Route) -> Result<(), Error> {
        self.object.connect(&self.send.sender, route)
    }

    pub fn window(&self) -> Result<Window, Error> {
        self.object.window(&self.send.sender)
    }

    /// What its rings pin, with its share of its completion queues. Shared receives are nobody's.
    pub fn pinned_bytes(&self) -> usize {
        let receives = if self.receive.is_shared() { 0 } else { self.receive.cq.pinned_bytes() };
        self.object.ring_bytes + self.send.cq.pinned_bytes() + receives
    }

    pub fn placement(&self) -> Placement {
        self.object.placement()
    }

    pub fn last_wqe(&self) -> Option<Vec<u8>> {
        self.object.last_wqe(&self.send.sender)
    }

    #[inline(always)]
    pub(super) fn prefetch_for_receiving(&self) {
        const LEN: usize = size_of::<WorkQueues>() - offset_of!(WorkQueues, receive);
        prefetch((&raw const self.receive).cast::<[u8; LEN]>());
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_send(&self) -> Option<Completion> {
        match self.send.completions().poll() {
            Poll::Done(completion) => return Some(completion),
            Poll::Empty => return None,
            Poll::Other(cqe) => self.deliver(Side::Sends, cqe),
        }
        // Rebuilt field by field, which keeps the fast path's result out of memory.
        let Completion { start, end, id, failure, buffers, timestamp } =
            self.poll_send_general()?;
        Some(Completion { start, end, id, failure, buffers, timestamp })
    }

    #[inline(never)]
    fn poll_send_general(&self) -> Option<Completion> {
        let (completions, cq) = (self.send.completions(), &self.send.cq);
        let next = || completions.next_taken_in(self.health.has_failed());
        if let Some(completion) = next() {
            return Some(completion);
        }
        if self.health.has_failed() {
            self.end_silent_tail();
        }
        let found = cq.dispatcher().dispatch_for(self, cq.ring());
        if self.health.has_failed() {
            next().or_else(|| completions.last())
        } else if found {
            next()
        } else {
            None
        }
    }

    /// Unsignaled work that succeeded before a failure is never flushed, so it takes one more
    /// request to end it, as in Linux's `ib_drain_sq`.
    #[cold]
    fn end_silent_tail(&self) {
        let send = &self.send;
        send.reap();
        let flush = || send.sender.post_control(op::write((), RemoteSpan::EMPTY), send.reaper());
        if self.health.is_reset_due.take()
            || (send.is_connected() && send.completions().has_silent_tail() && flush().is_err())
        {
            let _ = self.reset();
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_recv(&self) -> Option<Received> {
        match self.receive.receiver.poll() {
            Poll::Done(received) => {
                self.receive.count(received.len());
                return Some(received);
            }
            Poll::Empty => return None,
            Poll::Other(cqe) => self.deliver(Side::Receives, cqe),
        }
        // As in `poll_send`.
        let Received { id, len, immediate, is_write, outcome, buffer, .. } =
            self.poll_recv_general()?;
        // Looked up here, where it is no work for a caller that never asks.
        let timestamp = self.receive.details().and_then(|details| details.timestamp);
        let received =
            |outcome| Received { id, len, immediate, is_write, outcome, buffer, timestamp };
        // A failure leaves by a way of its own, so that the caller's test for one joins neither success.
        Some(match outcome {
            Outcome::Succeeded => received(Outcome::Succeeded),
            Outcome::Failed(failure) => received(Outcome::Failed(core::hint::black_box(failure))),
        })
    }

    #[inline(never)]
    fn poll_recv_general(&self) -> Option<Received> {
        let receive = &self.receive;
        if !receive.has_backlog() {
            receive.cq.dispatcher().dispatch_for(self, receive.cq.ring());
        }
        let received = receive.receiver.next_taken_in()?;
        if received.result().is_ok() {
            receive.count(received.len());
        }
        Some(received)
    }

    /// For an owner whose receives have no memory: takes the next one that has ended, and replaces it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_immediate(&self) -> Option<u32> {
        self.or_taken_in(self.poll_immediate_in_ring())
    }

    /// Its fast path alone, which never applies to a queue that keeps details.
    #[inline(always)]
    pub fn poll_immediate_in_ring(&self) -> Poll<u32> {
        match self.receive.receiver.poll_immediate() {
            Poll::Done((immediate, len)) => {
                self.receive.count(len as usize);
                Poll::Done(immediate)
            }
            Poll::Empty => Poll::Empty,
            Poll::Other(_) => Poll::Other(None),
        }
    }

    /// The rest of it, after that has `polled`.
    #[inline(always)]
    pub fn or_taken_in(&self, polled: Poll<u32>) -> Option<u32> {
        match polled {
            Poll::Done(immediate) => Some(immediate),
            Poll::Empty => None,
            Poll::Other(_) => self.poll_immediate_taken_in(),
        }
    }

    /// Apart from the general path, whose frame would cost as much again.
    #[inline(never)]
    fn poll_immediate_taken_in(&self) -> Option<u32> {
        let Some((immediate, len)) = self.receive.receiver.next_immediate_taken_in() else {
            return self.poll_immediate_general();
        };
        self.receive.count(len as usize);
        Some(immediate)
    }

    /// It passes over receives that have failed, since the queue pair's failure tells of them.
    #[inline(never)]
    fn poll_immediate_general(&self) -> Option<u32> {
        let mut ended = core::iter::from_fn(|| self.poll_recv());
        let immediate = ended.find(|received| received.result().is_ok())?.immediate();
        // This fails only on a failed queue pair.
        let _ = self.receive.post((), 0);
        Some(immediate.unwrap_or(0))
    }

    /// Hands over a CQE that a fast path took and had no use for.
    #[inline(always)]
    fn deliver(&self, side: Side, cqe: Option<Cqe>) {
        if let Some(cqe) = cqe {
            unlikely();
            self.send.cq.dispatcher().deliver_while_polling(self, side, cqe);
        }
    }

    /// Takes in one of its CQEs, and says whether its caller now has something to poll.
    #[inline(always)]
    pub(super) fn take_in(&self, side: Side, cqe: Cqe) -> bool {
        let failure = cqe.failure().inspect(|&failure| self.note_failed_work(failure));
        if side == Side::Receives {
            self.receive.receiver.take_in(cqe);
            return true;
        }
        let completions = self.send.completions();
        if !completions.take_in(cqe) {
            self.note_failed_work(Failure::new(Cause::Other));
        }
        // Even with no completion there is room now, or a failed queue's work is over.
        if completions.take_notice() || (failure.is_none() && self.health.has_failed()) {
            self.readiness.announce();
        }
        failure.is_some() || completions.has_backlog()
    }

    /// Counts and records a CQE's failure.
    #[cold]
    fn note_failed_work(&self, failure: Failure) {
        let counters = self.send.counters();
        if failure.cause() == Cause::Flushed { &counters.flushed } else { &counters.errors }.add(1);
        self.fail(failure);
    }

    /// Takes no more work from now on. The first failure is announced even to a caller that is polling
    /// one of the queues, since the other's work has yet to be ended.
    #[cold]
    fn fail(&self, failure: Failure) {
        if !self.health.has_failed() {
            self.readiness.announce();
        }
        self.health.record(failure);
        self.send.sender.fail();
        self.send.completions().bypass_ring();
        self.receive.receiver.fail();
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.health.has_failed()
    }

    /// Whether it has completions to poll or has failed, or, once, has room after it was full.
    pub fn has_news(&self) -> bool {
        self.receive.has_backlog()
            || self.send.has_backlog()
            || self.has_failed()
            || self.send.take_news()
    }

    /// The first real error, if the queue pair has failed.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        if self.health.failure()?.cause() == Cause::Stopped {
            // A flush on one completion queue can be polled before its cause on the other.
            self.reap();
        }
        self.health.failure()
    }

    /// Takes in every CQE that waits on either completion queue.
    pub fn reap(&self) {
        self.send.cq.reap();
        self.receive.cq.reap();
    }

    /// Fails the queue pair, and has the device flush its work.
    pub fn abort(&self) -> Result<(), Error> {
        if self.object.is_out_of_reach() {
            return Ok(());
        }
        self.reap();
        self.fail(Failure::new(Cause::Aborted));
        self.readiness.announce();
        self.object.stop().or_else(|_| self.reset())
    }

    /// Ends all outstanding work without the device's help, for when no flush can be expected. Each
    /// poll tries again a reset that was refused, so a refusal is not announced.
    #[cold]
    pub fn reset(&self) -> Result<(), Error> {
        if self.object.is_out_of_reach() {
            return Ok(());
        }
        self.fail(Failure::new(Cause::Other));
        if self.send.sender.is_batching() {
            // A batch's closure can drive the worker, and its work has not been rung in yet.
            self.health.is_reset_due.set(true);
        } else {
            self.object.reset((&self.send.sender, &self.receive.receiver), || self.reap())?;
        }
        self.readiness.announce();
        Ok(())
    }

    /// Ends its work now, and says whether the device is known to have let go of that work's memory.
    #[cold]
    pub(super) fn let_go(&self) -> bool {
        if self.object.is_out_of_reach() {
            return self.object.is_gone();
        }
        self.reset().is_ok() && !self.send.sender.is_batching()
    }

    /// Whether it has been closed, and the device has let go of it.
    pub fn is_gone(&self) -> bool {
        self.object.is_gone()
    }

    /// Destroys the queue pair, unless that has been done. If the device will not let go of it, it
    /// stays with the dispatcher for good, and so do its buffers and its domain.
    pub fn close(&self) {
        if self.object.is_out_of_reach() {
            return;
        }
        let (device, receiver) = (self.domain().device(), &self.receive.receiver);
        // Its token may soon be another's.
        self.readiness.set_token(None);
        if receiver.slots().is_shared() {
            // This flushes a shared receive that a message had started to fill, and on verbs the
            // provider would discard the CQEs of those that it had finished.
            if self.abort().is_ok() && self.send.is_connected() {
                device.await_last_receive(self.number());
            }
            self.reap();
        }
        self.fail(Failure::new(Cause::Aborted));
        if self.object.destroy((&self.send.sender, receiver)) {
            device.forget_queue_pair(self.number());
            // On the direct path its CQEs outlive it, and its number can be given out again.
            self.reap();
            receiver.repost();
            self.send.cq.dispatcher().remove_queue_pair(self.number());
        }
    }
}
