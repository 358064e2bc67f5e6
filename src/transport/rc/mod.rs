//! Reliable connections (RC): queue pairs, their options, and the queues that they can share.

mod options;
mod pair;
mod setup;
mod shared;

pub use options::QueueOptions;
pub(crate) use options::QueueSizes;
pub(crate) use pair::Qp;
pub use pair::QueuePair;
pub(super) use setup::{create, probe_register};
pub use shared::{CompletionQueue, SharedReceiveQueue};
