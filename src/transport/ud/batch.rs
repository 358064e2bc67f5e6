//! Datagrams behind one doorbell.

use super::Destination;
use crate::work::op::{Work, kind};
use crate::{Batch, Rejected, Source, Ticket};

/// Datagrams that are rung in together, when the closure given to
/// [`DatagramQueue::batch`](super::DatagramQueue::batch) returns.
#[derive(Debug)]
pub struct DatagramBatch<'b, 'q>(pub(super) &'b mut Batch<'q>);

impl DatagramBatch<'_, '_> {
    /// Adds a datagram. If it is refused, those before it are still rung in.
    #[inline(always)]
    pub fn push<P: Source>(
        &mut self,
        to: &Destination,
        work: Work<P, kind::Send>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        self.0.push(work.to(to))
    }

    /// Adds each as [`push`](Self::push) would, and stops at the first that is refused. This is the fastest
    /// way to fill a batch.
    #[inline(always)]
    pub fn extend<'d, P: Source>(
        &mut self,
        datagrams: impl IntoIterator<Item = (&'d Destination, Work<P, kind::Send>)>,
    ) -> Result<(), Rejected<P::Returned>> {
        self.0.extend(datagrams.into_iter().map(|(to, work)| work.to(to)))
    }
}
