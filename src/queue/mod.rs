//! Send queues, receive queues and completion queues, for any transport.
//!
//! A [`Dispatcher`] hands each CQE to the [`WorkQueues`] that it names, which keep it with the work
//! that it ends. So a shared completion queue is never blocked by a queue pair that nobody polls.
//! Their [`Readiness`] then puts them on the [`ReadyList`] of whoever owns them, where they stay until
//! that owner has looked.

mod batch;
mod burst;
mod completion;
mod directory;
mod dispatch;
mod health;
mod landing;
mod readiness;
mod ready_list;
mod receive;
mod send;
mod wakers;
mod work_queues;

pub use batch::Batch;
pub(crate) use completion::{Cq, Reservation};
pub(crate) use dispatch::Dispatcher;
pub(crate) use landing::{Block, Landing};
pub(crate) use readiness::{Readiness, ReadyLists};
pub(crate) use ready_list::{Entry, ReadyList};
pub(crate) use wakers::{WaiterId, Wakers};
pub(crate) use work_queues::WorkQueues;

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
