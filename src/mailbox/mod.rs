//! Mailboxes: rings of messages that one WRITE fills, and that hand over only whole messages.
//!
//! - [`Mailbox`] carries one [layout](mod@crate::layout) in each direction.
//! - [`Messages`] carries a message set, whose kinds are layouts.
//! - [`Records`] carries byte strings of varying length.
//! - [`FanIn`] receives from many of any of those, fairly.
//!
//! They connect like any [`Endpoint`](crate::connect::Endpoint). [`Arrival`] chooses how a receiver
//! learns that a message is whole.

mod arrivals;
mod channel;
mod credit;
pub(crate) mod dynamic;
mod endpoint;
mod error;
mod fan_in;
mod inbox;
mod message;
mod options;
mod outbox;
mod receive;
mod records;
mod ring;
mod rings;
mod send;
mod short;
mod stats;
mod terms;
#[cfg(all(test, feature = "sim"))]
mod tests;
mod typed;

pub(crate) use channel::Channel;
pub(crate) use endpoint::Prepared;
pub use error::{MailboxError, Violation};
pub use fan_in::{FanIn, Member, PeerError, PeerId};
pub use options::{Arrival, MailboxOptions};
pub use records::Records;
pub(crate) use ring::ShortRecord;
pub(crate) use rings::{Ring, Rings};
pub use stats::{FanInStats, MailboxStats, Occupancy};
pub use typed::{Mailbox, Messages};
