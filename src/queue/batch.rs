//! The public face of a batch.

use super::WorkQueues;
use crate::backend::OpenBatch;
use crate::work::op::{Kind, Outbound, Work};
use crate::{PostError, Rejected, RemoteSpan, Source, Target, Ticket};
use core::fmt;

/// Work that is rung in together, when the closure given to
/// [`QueuePair::batch`](crate::QueuePair::batch) returns.
pub struct Batch<'q> {
    queues: &'q WorkQueues,
    open: OpenBatch<'q>,
}

impl<'q> Batch<'q> {
    /// Opens a batch for `fill`, and rings it in. Callers only ever borrow it, so cannot forget it.
    #[inline(always)]
    pub(crate) fn run<T>(
        queues: &'q WorkQueues,
        merges: bool,
        fill: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut batch = Self { queues, open: OpenBatch::new(&queues.send.sender, merges) };
        let result = fill(&mut batch);
        if batch.open.try_close(merges) {
            core::mem::forget(batch);
        }
        result
    }

    /// Adds work to the batch. If it is refused, the work before it is still rung in.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.open.add_run(&mut core::iter::once(work), self.queues.send.reaper())?;
        Ok(self.open.newest())
    }

    /// Adds each of `works` as [`push`](Self::push) would, and stops at the first that is refused.
    ///
    /// This is the fastest way to fill a batch, since the accounts are kept once for a run of work.
    /// If the iterator panics, some of the work that it gave last may not be posted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn extend<P: Source, K: Kind>(
        &mut self,
        works: impl IntoIterator<Item = Work<P, K>>,
    ) -> Result<(), Rejected<P::Returned>> {
        let mut works = works.into_iter();
        while self.open.add_run(&mut works, self.queues.send.reaper())? {}
        Ok(())
    }

    /// Asks for a completion with `id` that ends all the work so far, by signaling the newest. If
    /// there is none, or it has an id already, an empty WRITE is added for the purpose.
    #[inline(always)]
    pub fn signal(&mut self, id: u64) -> Result<(), PostError> {
        self.open.signal(id, self.queues.send.reaper())
    }

    /// Adds a READ into `work`'s payload and then `work`, fenced: both or neither.
    pub(crate) fn read_then<P: Target, K: Outbound>(
        &mut self,
        source: RemoteSpan,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.open.add_chain(source, work, self.queues.send.reaper())?;
        Ok(self.open.newest())
    }
}

impl Drop for Batch<'_> {
    /// Small enough to be inlined even where the closure unwinds, or the cursor would have to be
    /// kept in memory for it.
    #[inline(always)]
    fn drop(&mut self) {
        if !self.open.close() {
            // The caller has its tickets, so it learns of the refusal from their completions.
            let _ = self.queues.reset();
        }
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("requests", &self.open.requests()).finish()
    }
}
