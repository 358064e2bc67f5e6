//! Connections that set themselves up, and say when and why they end.
//!
//! Every [`Endpoint`] connects in the same ways, whether it is a plain [`Connection`], a mailbox, a
//! snapshot reader or an RPC endpoint. Over TCP it takes a line at each end:
//!
//! ```no_run
//! # use bluebell::connect::{Connection, Endpoint, Listener};
//! # use std::time::Duration;
//! # let worker = bluebell::Device::open_default()?.worker()?;
//! # let patience = Duration::from_secs(60);
//! let server = Listener::<Connection>::bind(&worker, "192.0.2.7:7471")?.accept(patience)?;
//! let client = Connection::connect(&worker, "192.0.2.7:7471")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Carrier::RdmaCm`] does the same through librdmacm, and [`cm`] connects to other programs that way.
//!
//! Over any other channel it takes one blob each way. This form needs no `std`, and never waits:
//!
//! ```
//! use bluebell::connect::{ConnectOptions, Connection, Endpoint, Offer, Request};
//!
//! # let device = bluebell::sim::Simulator::new().device()?;
//! # let worker = device.worker()?;
//! let options = ConnectOptions::new();
//! let offer = Offer::<Connection>::new(&worker, &options, &())?;
//! // The blob travels to the responder.
//! let (responder, reply) = Request::parse(offer.blob(), &options)?.accept::<Connection>(&worker, &());
//! // The reply travels back.
//! let initiator = offer.finish(&reply)?;
//!
//! let (responder, initiator) = (responder?.wait()?, initiator.wait()?);
//! assert_eq!(initiator.epoch(), responder.epoch());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod capabilities;
#[cfg(feature = "std")]
mod carrier;
mod catalog;
mod close;
#[cfg(feature = "std")]
pub mod cm;
mod connecting;
mod connection;
mod control;
mod endpoint;
mod error;
mod exchange;
mod keepalive;
mod link;
mod message;
mod opening;
mod options;
mod pair;
mod peer;
mod protocol;
#[cfg(test)]
pub(crate) mod replay;
mod watch;

pub(crate) use capabilities::Capabilities;
#[cfg(feature = "std")]
pub use carrier::{Admitted, Dialer, Door, Listener, ListenerStats, Lobby};
pub(crate) use catalog::{Topic, compare_signatures};
pub use connecting::Connecting;
pub use connection::Connection;
pub use endpoint::Endpoint;
pub use error::{ConnectError, Disconnected};
pub use exchange::{Offer, Request};
pub(crate) use link::{Link, LinkedQueue};
pub(crate) use opening::{Opening, Writers};
#[cfg(feature = "std")]
pub use options::Carrier;
pub use options::ConnectOptions;
pub use pair::{pair, pair_with};
pub use peer::Peer;
pub(crate) use protocol::{Kind, Plan, Protocol};
pub(crate) use watch::SmallWrite;

/// The most bytes in the blob of an [`Offer`], or in its reply.
pub const MAX_BLOB: usize = bluebell_layouts::handshake::MAX_MESSAGE;
