//! Polling one queue pair: inlined while the next CQE is simply its own, and in general otherwise.
#![allow(unsafe_code)]

use super::cq::{Polled, Side};
use super::state::SendPoll;
use super::{Completion, Core, Received, cq, unlikely};
use crate::provider::Queue;
use bluebell_mlx5::cqe::Kind;
use core::mem::MaybeUninit;

impl Core {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn poll_send(&self) -> Option<Completion> {
        if self.send_poll.get() == SendPoll::Ring {
            let Queue::Direct(ring) = &self.send_cq.queue else {
                // SAFETY: it is `Ring` only on the direct path.
                unsafe { core::hint::unreachable_unchecked() }
            };
            if let Ok(entry) = ring.peek_expecting(Kind::REQUESTER, Kind::REQUESTER) {
                let entry = entry?;
                let (cqe, mark) = (entry.cqe(), self.ledger.oldest_mark());
                if cqe.queue.same_queue(self.queue_word) && mark.is_awaited(cqe.wqe_counter.get()) {
                    entry.consume();
                    // SAFETY: the ledger has taken nothing in, so this is the oldest mark's CQE.
                    return Some(unsafe { self.ledger.complete_awaited(mark) });
                }
            }
        }
        unlikely();
        if let Queue::Verbs(queue) = self.send_cq.queue
            && self.send_poll.get() == SendPoll::Verbs
        {
            let mut room = MaybeUninit::uninit();
            let polled = Polled::next(queue, &mut room)?;
            let mark = self.ledger.oldest_mark();
            if polled.is_success_of(self.number)
                && mark.is_awaited(polled.report(Side::Sends).counter)
            {
                // SAFETY: as above.
                return Some(unsafe { self.ledger.complete_awaited(mark) });
            }
            self.send_cq.deliver_polled(self, polled);
        }
        // Rebuilt field by field, which keeps the inlined path's result out of memory.
        let Completion { start, end, id, failure, buffers } = self.poll_send_general()?;
        Some(Completion { start, end, id, failure, buffers })
    }

    #[inline(never)]
    fn poll_send_general(&self) -> Option<Completion> {
        if self.send_poll.get() == SendPoll::Ledger {
            if let Some(completion) = self.next_set_aside() {
                return Some(completion);
            }
            if self.failure.get().is_some() {
                self.end_silent_tail();
            }
        }
        let found = self.send_cq.dispatch_for(self);
        if self.failure.get().is_some() {
            self.next_set_aside().or_else(|| self.ledger.last_completion())
        } else if found {
            self.next_set_aside()
        } else {
            None
        }
    }

    #[inline(always)]
    fn next_set_aside(&self) -> Option<Completion> {
        let completion = self.ledger.next_completion();
        self.send_poll.set(match self.send_cq.queue {
            _ if self.ledger.retire_unwanted() || self.failure.get().is_some() => SendPoll::Ledger,
            Queue::Direct(_) => SendPoll::Ring,
            Queue::Verbs(_) => SendPoll::Verbs,
        });
        completion
    }

    /// Unsignaled work that succeeded before a failure is never flushed, so it takes one more
    /// request to end it, as in Linux's `ib_drain_sq`.
    #[cold]
    fn end_silent_tail(&self) {
        self.send_cq.dispatch_all();
        if self.abandon_due.take()
            || (self.connected.get() && self.ledger.has_silent_tail() && self.flush(None).is_err())
        {
            let _ = self.abandon();
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn poll_recv(&self) -> Option<Received> {
        if let Queue::Direct(ring) = &self.receive_cq.queue
            && self.arrivals.is_empty()
            && let Ok(entry) = ring.peek_expecting(cq::FIRST_ARRIVAL, cq::LAST_ARRIVAL)
        {
            let entry = entry?;
            let cqe = entry.cqe();
            if cqe.queue.same_queue(self.queue_word) {
                let (index, arrival) =
                    (cqe.wqe_counter.get().into(), cq::arrival(entry.kind(), cqe));
                // SAFETY: the device has just said that this receive has ended, and the CQE is consumed.
                let received = unsafe { self.receives.take(index, arrival) };
                entry.consume();
                self.count_received(&received);
                return Some(received);
            }
        }
        unlikely();
        if let Queue::Verbs(queue) = self.receive_cq.queue
            && self.arrivals.is_empty()
        {
            let mut room = MaybeUninit::uninit();
            let polled = Polled::next(queue, &mut room)?;
            if polled.is_success_of(self.number) {
                let report = polled.report(Side::Receives);
                // SAFETY: as above.
                let received = unsafe { self.receives.take(report.counter.into(), report.arrival) };
                self.count_received(&received);
                return Some(received);
            }
            self.receive_cq.deliver_polled(self, polled);
        }
        // As in `poll_send`.
        let Received { id, len, immediate, is_write, outcome, buffer } =
            self.poll_recv_general()?;
        Some(Received { id, len, immediate, is_write, outcome, buffer })
    }

    #[inline(never)]
    fn poll_recv_general(&self) -> Option<Received> {
        if self.arrivals.is_empty() {
            self.receive_cq.dispatch_for(self);
        }
        let received = self.receives.take_oldest(&self.arrivals)?;
        if received.result().is_ok() {
            self.count_received(&received);
        }
        Some(received)
    }

    #[inline(always)]
    fn count_received(&self, received: &Received) {
        let counters = &*self.counters;
        counters.received.add(1);
        counters.received_bytes.add(received.len() as u64);
    }
}
