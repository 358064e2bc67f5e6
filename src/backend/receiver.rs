//! One queue pair's end of a receive queue, which may be its own or shared.
#![allow(unsafe_code)]

use super::Poll;
use super::completion::{self, CqRing, Cqe, Ring, Side, WorkCompletion};
use super::details::{Details, Log};
use super::receive::{Backlog, ReceiveSlots};
use crate::work::unlikely;
use crate::{Received, Rejected, Target};
use alloc::rc::Rc;
use bluebell_mlx5::CompletionRing;
use bluebell_mlx5::cqe::{Kind, QueueWord};
use core::mem::MaybeUninit;

pub(crate) struct Receiver {
    slots: Rc<ReceiveSlots>,
    backlog: Backlog,
    pub(super) cq: Rc<CqRing>,
    qpn: u32,
    /// The same, as an mlx5 CQE carries it.
    queue_word: QueueWord,
    log: Option<Rc<Log>>,
}

impl Receiver {
    pub(super) fn new(
        slots: Rc<ReceiveSlots>,
        cq: Rc<CqRing>,
        qpn: u32,
        queue_word: QueueWord,
    ) -> Self {
        let log = cq.detailed().map(|detailed| detailed.log(qpn, slots.depth + 1));
        Self { slots, backlog: Backlog::new(&cq), cq, qpn, queue_word, log }
    }

    /// What was kept of the CQE of the receive that succeeded as number `count`, from 1. It lasts until
    /// the next is polled.
    #[inline(always)]
    pub fn details(&self, count: u64) -> Option<Details> {
        self.log.as_ref()?.of_receive(count)
    }

    pub fn has_timestamps(&self) -> bool {
        self.cq.detail == super::Detail::Timestamps
    }

    #[inline(always)]
    pub fn slots(&self) -> &Rc<ReceiveSlots> {
        &self.slots
    }

    /// Refuses receives from now on, unless the queue is shared and so outlives the queue pair.
    pub fn fail(&self) {
        self.slots.shut();
    }

    #[inline(always)]
    pub fn post<P: Target>(&self, target: P, id: u64) -> Result<(), Rejected<P::Returned>> {
        self.slots.post(target, id)
    }

    /// The mlx5 ring, if there is one and no CQE that was taken in comes before those in it.
    #[inline(always)]
    fn next_in_ring(&self) -> Option<&CompletionRing> {
        self.backlog.leads_to_ring().then(|| match &self.cq.queue {
            Ring::Direct(ring) => ring,
            // SAFETY: the backlog was made for this completion queue.
            _ => unsafe { core::hint::unreachable_unchecked() },
        })
    }

    /// Fast path: takes the next CQE if it is a success of this queue pair's, and none is before it.
    #[inline(always)]
    pub fn poll(&self) -> Poll<Received> {
        if let Some(ring) = self.next_in_ring()
            && let Ok(entry) =
                ring.peek_expecting(completion::FIRST_ARRIVAL, completion::LAST_ARRIVAL)
        {
            let Some(entry) = entry else { return Poll::Empty };
            let cqe = entry.cqe();
            if cqe.queue.same_queue(self.queue_word) {
                let (index, arrival) =
                    (cqe.wqe_counter.get().into(), completion::arrival(entry.kind(), cqe));
                entry.consume();
                // SAFETY: the device has just said that this receive has ended, and the CQE is consumed.
                return Poll::Done(unsafe { self.slots.take(index, arrival) });
            }
        }
        unlikely();
        if let Ring::Verbs(queue) = self.cq.queue
            && self.backlog.is_empty()
        {
            let mut room = MaybeUninit::uninit();
            let Some(polled) = WorkCompletion::next(queue, &mut room) else { return Poll::Empty };
            if polled.is_success_of(self.qpn) {
                let Cqe { counter, arrival, .. } = polled.decode(Side::Receives);
                // SAFETY: as above.
                return Poll::Done(unsafe { self.slots.take(counter.into(), arrival) });
            }
            return Poll::Other(Some(polled.decode_cold(Side::Receives)));
        }
        Poll::Other(None)
    }

    /// Lets [`poll_immediate`](Self::poll_immediate) apply, if nothing has been posted yet.
    pub fn make_bare(&self) {
        self.slots.make_bare();
    }

    /// Fast path for receives that have no memory: takes the next CQE if it is of a WRITE to this queue pair,
    /// and replaces its receive. Gives the immediate and the WRITE's length.
    #[inline(always)]
    pub fn poll_immediate(&self) -> Poll<(u32, u32)> {
        let slots = &*self.slots;
        if let Some(ring) = self.next_in_ring()
            && slots.is_bare()
            && let Ok(entry) = ring.peek_expecting(Kind::WRITE_IMMEDIATE, Kind::WRITE_IMMEDIATE)
        {
            let Some(entry) = entry else { return Poll::Empty };
            let cqe = entry.cqe();
            if cqe.queue.same_queue(self.queue_word) {
                let write = (cqe.immediate.get(), cqe.byte_count.get());
                // First, so that the completion queue has room for what the new receive brings.
                entry.consume();
                // SAFETY: the queue is bare, and its receives end in order, with none in the backlog.
                unsafe { slots.renew() };
                return Poll::Done(write);
            }
        }
        unlikely();
        Poll::Other(None)
    }

    /// Takes in one of this queue pair's CQEs, and keeps its receive until it is polled.
    #[inline(always)]
    pub fn take_in(&self, Cqe { qpn, counter, arrival }: Cqe) {
        debug_assert_eq!(qpn, self.qpn);
        // SAFETY: a `Cqe` is the device's word, given once, that this receive has ended.
        unsafe { self.slots.set_aside(&self.backlog, counter.into(), arrival) };
    }

    /// Starts to load what [`take_in`](Self::take_in) will touch for this CQE.
    #[inline(always)]
    pub fn prefetch(&self, cqe: &Cqe) {
        self.slots.prefetch(cqe.counter.into());
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// The immediates of the receives that were taken in, oldest first.
    pub fn immediates(&self) -> impl Iterator<Item = Option<u32>> {
        self.slots.arrivals(&self.backlog).map(|arrival| arrival.immediate)
    }

    /// As [`poll_immediate`](Self::poll_immediate), for the oldest of the CQEs that were taken in.
    #[inline(always)]
    pub fn next_immediate_taken_in(&self) -> Option<(u32, u32)> {
        self.slots.renew_oldest(&self.backlog)
    }

    /// The oldest receive among the CQEs that were taken in.
    #[inline(always)]
    pub fn next_taken_in(&self) -> Option<Received> {
        self.slots.take_oldest(&self.backlog)
    }

    /// Gives back to a shared queue the receives that this queue pair used up and never polled.
    pub fn repost(&self) {
        self.slots.repost(&self.backlog);
    }

    /// # Safety
    ///
    /// The device has let go of every outstanding receive, and will write no CQE for it.
    pub(super) unsafe fn flush_all(&self) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.slots.flush_all(&self.backlog) };
    }
}
