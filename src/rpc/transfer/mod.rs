//! Where payloads wait, and how those too long for a message get to the peer.

mod pulls;
mod quarantine;
mod slab;

pub(super) use pulls::{Pulled, Pulls, Target, parse_offer};
pub(super) use quarantine::Quarantine;
pub(super) use slab::Slab;
