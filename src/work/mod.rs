//! Work requests and their completions as plain values: what is asked, what is allowed, what comes
//! back, and how it is counted. Nothing here touches a device.

mod completion;
mod counters;
mod destination;
mod limits;
pub mod op;
mod payload;

pub(crate) use completion::{Arrival, Outcome};
pub use completion::{Completion, Received, Ticket};
pub use counters::QueueStats;
pub(crate) use counters::{Counters, DoorbellKind};
pub use destination::Destination;
pub(crate) use destination::{AddressHandle, Addressed};
pub use limits::QueueLimits;
pub(crate) use limits::{
    Checked, MAX_INLINE, MAX_SEGMENTS, Rules, largest_blocks, largest_datagram_blocks,
};
pub(crate) use payload::{Data, segment};
pub use payload::{Inline, Source, Target};

/// Marks the branch that calls it as the unlikely one.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}
