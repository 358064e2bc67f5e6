//! Snapshots: a value that one side publishes and its peers READ, without the publisher's CPU.
//!
//! No device promises to read even one cache line atomically, so a READ that meets an update can
//! return any mixture of bytes. A [`Subscriber`] accepts a READ only if its version and its 64-bit
//! checksum agree with the value, which a mixture does with a probability of about 2^-64.
//!
//! ```
//! use bluebell::connect::{self, ConnectOptions};
//! use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
//!
//! bluebell::layout! { struct Quote { bid: i64, ask: i64 } }
//!
//! # let device = bluebell::sim::Simulator::new().device()?;
//! # let worker = device.worker()?;
//! let mut publisher = Publisher::new(&device.domain()?, &Quote { bid: 99, ask: 101 })?;
//!
//! // Between hosts, the feed's options go to `Listener::<Feed<Quote>>::bind_with`, and the
//! // subscriber comes from `Endpoint::connect`. Keep each feed for as long as its subscriber reads.
//! let (mut subscriber, _feed): (Subscriber<Quote>, Feed<Quote>) = connect::pair_with(
//!     (&worker, &ConnectOptions::new(), &SubscriberOptions::new()),
//!     (&worker, &ConnectOptions::new(), &publisher.feed_options()),
//! )?;
//!
//! publisher.publish(&Quote { bid: 100, ask: 101 });
//! let latest = subscriber.read(std::time::Duration::from_secs(60))?;
//! assert_eq!((latest.version, latest.value.bid), (2, 100));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod publisher;
mod seal;
mod subscriber;
mod terms;

pub use error::SnapshotError;
pub use publisher::{Feed, FeedOptions, Publisher, PublisherStats};
pub use subscriber::{Snapshot, SnapshotStats, Subscriber, SubscriberOptions};
