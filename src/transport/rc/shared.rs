//! The queues that many queue pairs of one worker can share.

use crate::backend::{ReceiveSlots, Side};
use crate::queue::Cq;
use crate::work::MAX_SEGMENTS;
use crate::{Domain, Error, Rejected, Target, Worker};
use alloc::rc::Rc;
use core::fmt;

/// The most receives in a queue, so that a CQE's 16-bit counter names just one.
pub(super) const MAX_RECEIVE_DEPTH: usize = 1 << 15;

/// Completion queues for many queue pairs: one for their sends, and one for their receives.
///
/// A worker shares queues by itself once it has more than four queue pairs; make one to choose its
/// size and when its memory is pinned. There is nothing to poll here. [`Worker::poll`] says which queue pair has a completion, and that
/// queue pair hands it over. Clones share the queues.
#[derive(Clone)]
pub struct CompletionQueue<'w> {
    pub(super) sends: Rc<Cq>,
    pub(super) receives: Rc<Cq>,
    _worker: &'w Worker,
}

/// Receives for many queue pairs of one domain, so that memory follows the traffic and not the
/// number of peers.
///
/// Each receive ends on the queue pair whose message took it. If that is dropped first, the receive
/// is posted again. Clones share the queue.
#[derive(Clone)]
pub struct SharedReceiveQueue<'w> {
    pub(super) slots: Rc<ReceiveSlots>,
    pub(super) worker: &'w Worker,
}

impl Worker {
    /// Creates a shared completion queue. Each queue pair on it takes up at most its
    /// [`completions_needed`](crate::QueueOptions::completions_needed) of `capacity`, and one that
    /// does not fit is refused, so the queue cannot overrun.
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue<'_>, Error> {
        let sends = Cq::new(&self.state().dispatcher, Side::Sends, capacity)?;
        Ok(CompletionQueue {
            sends,
            receives: Cq::new(&self.state().dispatcher, Side::Receives, capacity)?,
            _worker: self,
        })
    }

    /// Creates a shared queue for `depth` receives, each into at most `max_segments` spans.
    pub fn shared_receive_queue(
        &self,
        domain: &Domain,
        depth: usize,
        max_segments: usize,
    ) -> Result<SharedReceiveQueue<'_>, Error> {
        let device = self.device();
        super::setup::check_domain(device, domain)?;
        Error::check_range(
            "depth",
            depth,
            1..=device.info().max_shared_queue_depth.min(MAX_RECEIVE_DEPTH - 1),
        )?;
        Error::check_range(
            "max_segments",
            max_segments,
            1..=device.info().max_segments.min(MAX_SEGMENTS),
        )?;
        let slots = Rc::new(ReceiveSlots::shared(domain, depth, max_segments)?);
        Ok(SharedReceiveQueue { slots, worker: self })
    }
}

impl SharedReceiveQueue<'_> {
    /// Posts a receive, as [`QueuePair::post_recv`](crate::QueuePair::post_recv) does.
    #[inline]
    pub fn post_recv<P: Target>(&self, target: P, id: u64) -> Result<(), Rejected<P::Returned>> {
        self.slots.post(target, id)
    }

    /// How many receives can be outstanding.
    pub fn depth(&self) -> usize {
        self.slots.depth
    }

    /// The domain that its queue pairs and memory must be in.
    pub fn domain(&self) -> &Domain {
        &self.slots.domain
    }
}

// Without these, the borrow would end at a queue's last use and not at its drop. The worker could
// then go to another thread, while this one still had counts of its `Rc`s to give up.
impl Drop for CompletionQueue<'_> {
    fn drop(&mut self) {}
}

impl Drop for SharedReceiveQueue<'_> {
    fn drop(&mut self) {}
}

impl fmt::Debug for CompletionQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue").finish_non_exhaustive()
    }
}

impl fmt::Debug for SharedReceiveQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedReceiveQueue").field("depth", &self.depth()).finish_non_exhaustive()
    }
}
