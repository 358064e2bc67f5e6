//! READs and WRITEs of any size, split into pieces of which several are in flight at once.
//!
//! A device limits the length of one operation, and one very long operation shows no progress.
//! [`read`] and [`write`](fn@write) wait for the whole transfer; a [`Transfer`] never waits.
//!
//! ```no_run
//! # use bluebell::{QueuePair, Region, RemoteSpan, bulk};
//! # fn example(queue: &mut QueuePair, image: &Region, target: RemoteSpan) -> Result<(), bulk::BulkError> {
//! bulk::write(queue, image.span(), target, core::time::Duration::from_secs(30))
//! # }
//! ```

mod transfer;

pub use transfer::Transfer;

use crate::{Deadline, Failure, PostError, QueuePair, RemoteSpan, Span};

/// Why a transfer did not finish. Any part of it may have been done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BulkError {
    /// The transfer, or a piece of it, could not be posted.
    #[error(transparent)]
    Refused(#[from] PostError),
    /// The queue pair failed. This is its first error, not a flush behind it.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The deadline passed, and the queue pair was aborted.
    #[error("the transfer missed its deadline, so its queue pair was aborted")]
    TimedOut,
}

/// Fills `target` from the start of `source`, as [`Transfer::wait`] does.
pub fn read(
    queue: &mut QueuePair<'_>,
    target: Span,
    source: RemoteSpan,
    deadline: impl Into<Deadline>,
) -> Result<(), BulkError> {
    Transfer::read(target, source)?.wait(queue, deadline)
}

/// Copies `source` to the start of `target`, as [`Transfer::wait`] does.
pub fn write(
    queue: &mut QueuePair<'_>,
    source: Span,
    target: RemoteSpan,
    deadline: impl Into<Deadline>,
) -> Result<(), BulkError> {
    Transfer::write(source, target)?.wait(queue, deadline)
}
