//! A receive queue: the back end's ring, and the completion queue on which its receives end.

use super::Reservation;
use crate::backend::{CqRing, Cqe, Details, Receiver};
use crate::work::Counters;
use crate::{Rejected, Target};
use alloc::rc::Rc;
use alloc::sync::Arc;
use bluebell_mlx5::prefetch;

pub(crate) struct ReceiveQueue {
    pub(super) receiver: Receiver,
    pub(super) counters: Arc<Counters>,
    pub(super) cq: Rc<Reservation>,
}

impl ReceiveQueue {
    #[inline(always)]
    pub fn post<P: Target>(&self, target: P, id: u64) -> Result<(), Rejected<P::Returned>> {
        self.receiver.post(target, id)
    }

    /// For an owner that will take only immediates, and has posted nothing yet.
    pub fn make_bare(&self) {
        self.receiver.make_bare();
    }

    /// For an owner that will never have more than `receives` outstanding.
    pub fn needs_only(&self, receives: usize) {
        if !self.is_shared() {
            self.cq.shrink_to(receives);
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.receiver.slots().is_shared()
    }

    /// How many receives have been polled.
    pub fn received(&self) -> u64 {
        self.counters.received.get()
    }

    /// What was kept of the CQE of the last successful receive to be polled, if its queue keeps any.
    #[inline(always)]
    pub fn details(&self) -> Option<Details> {
        self.receiver.details(self.counters.received.get())
    }

    pub fn has_timestamps(&self) -> bool {
        self.receiver.has_timestamps()
    }

    /// Whether the worker has taken in receives that have not been polled.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.receiver.has_backlog()
    }

    /// The immediates of those receives, oldest first.
    pub fn immediates(&self) -> impl Iterator<Item = Option<u32>> {
        self.receiver.immediates()
    }

    /// Its completion queue, if no other queue pair completes on it.
    #[inline]
    pub fn exclusive_cq(&self) -> Option<&CqRing> {
        self.cq.exclusive_ring()
    }

    #[inline(always)]
    pub(super) fn count(&self, len: usize) {
        let counters = &*self.counters;
        counters.received.add(1);
        counters.received_bytes.add(len as u64);
    }

    /// Starts to load what this queue's own fields point to.
    #[inline(always)]
    pub(super) fn prefetch_slots(&self) {
        self.receiver.slots().prefetch_self();
        prefetch(&raw const self.counters.received);
    }

    /// Starts to load what it takes to end this CQE's receive, and to post another.
    #[inline(always)]
    pub(super) fn prefetch_for(&self, cqe: &Cqe) {
        self.receiver.prefetch(cqe);
    }
}
