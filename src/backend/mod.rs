//! The seam between the queues and the two data paths, mlx5 rings and verbs.
//!
//! All of the data path's `unsafe` is here, with the bookkeeping that makes it sound: work is checked
//! and given room before the device sees it, and its memory is given back only against a [`Cqe`].
//! Nothing here knows of workers, readiness or why a queue pair failed.
//!
//! - Out: a [`Sender`] posts lone work, and an [`OpenBatch`] many under one doorbell. Each has one
//!   fast path, guarded by a [gate](gates), and they share one general path.
//! - In: a [`Receiver`] posts receives and matches them with their CQEs.
//!
//! The fast paths are forced inline into the caller, except in debug builds, where a copy at every
//! call would only slow the compiler.

mod batch;
mod cell_vec;
mod completion;
mod details;
mod doorbell;
mod flat_rc;
mod gates;
mod in_flight;
mod merge;
mod mlx5;
mod poll;
mod queue_pair;
mod receive;
mod receiver;
mod send;
mod short;
mod verbs;
mod window;

pub(crate) use batch::OpenBatch;
pub(crate) use cell_vec::CellVec;
pub(crate) use completion::{CqRing, Cqe, Side};
pub(crate) use details::{Detail, Details};
pub use doorbell::Doorbell;
pub(crate) use doorbell::Doorbells;
pub(crate) use flat_rc::FlatRc;
pub(crate) use in_flight::RESERVE;
pub(crate) use poll::{Completions, Poll};
pub(crate) use queue_pair::{Parts, QpObject, QpRequest};
pub(crate) use receive::ReceiveSlots;
pub(crate) use receiver::Receiver;
pub(crate) use send::Sender;
pub(crate) use short::{ShortWrite, join};
