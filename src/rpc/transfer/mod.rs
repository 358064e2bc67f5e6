//! Where payloads wait, and how those too long for a message get to the peer.
//!
//! The sender [offers](Offers) one, and the receiver [pulls](Pulls) it by READ. Where either end cannot
//! pin memory for that, the receiver asks for it in pieces through the ring, which is pinned already.

mod budget;
mod copier;
mod offered;
mod offers;
mod pulls;
mod slab;
mod staging;

pub(super) use budget::Budget;
pub(super) use copier::Copier;
pub(super) use offered::Offered;
pub(super) use offers::Offers;
pub(super) use pulls::{Landed, Pulled, Pulls, Target};
pub(super) use slab::Slab;
pub(super) use staging::Staging;

/// The id of every READ. Ids below those here belong to the flushes behind replies.
pub(super) const READ_ID: u64 = 1 << 63;
/// The ids of the invalidations that take back requests, and replies.
pub(super) const REQUEST_RECALL_ID: u64 = READ_ID + 1;
pub(super) const REPLY_RECALL_ID: u64 = READ_ID + 2;
