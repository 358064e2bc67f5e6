//! Queue pairs: the safe interface to both data paths.
//!
//! [`pair`] is the public handle to a [`Core`](state::Core), which the worker's [`Home`] can reach
//! too, since a shared completion queue hands each CQE to whichever queue pair it is for.
//!
//! - Out: [`op`] and [`payload`] describe work, [`post`] and [`batch`] check it, [`ledger`] finds it
//!   room, and [`direct`] or [`verbs`] gives it to the device. [`merge`] and [`chain`] build on batches.
//! - Back: [`cq`] reads completions, [`ledger`] and [`receive`] match them with work, and [`poll`]
//!   hands them to the caller as [`completion`]s.
//!
//! Posting and polling are forced inline into the caller, except in debug builds, where a copy at
//! every call would only slow the compiler.

mod batch;
mod chain;
mod completion;
mod counters;
mod cq;
mod direct;
mod home;
mod ledger;
mod merge;
pub mod op;
mod options;
mod pair;
mod payload;
mod poll;
mod post;
mod receive;
mod setup;
mod shared;
mod state;
mod verbs;

pub use batch::Batch;
pub use completion::{Completion, Received, Ticket};
pub use counters::QueueStats;
pub use home::Doorbell;
pub(crate) use home::Home;
pub use options::{QueueLimits, QueueOptions};
pub use pair::QueuePair;
pub use payload::{Inline, Source, Target};
pub use shared::{CompletionQueue, SharedReceiveQueue};
pub(crate) use state::Core;

/// Marks the branch that calls it as the unlikely one.
#[cold]
#[inline(always)]
fn unlikely() {}
