//! Broadcast: one publisher, many subscribers, and every message numbered.
//!
//! A message is encoded once. It goes to each subscriber over its connection, or to all of them as one
//! multicast datagram, and is kept in a bounded history from which the slow and the unlucky catch up. A
//! subscriber gets every number in order: as a message, or in a [gap](Delivery::Gap).
//!
//! ```
//! use bluebell::broadcast::{Delivery, Feed, Publisher, PublisherOptions, Subscriber, SubscriberOptions};
//! use bluebell::connect::{self, ConnectOptions};
//! use std::time::Duration;
//!
//! bluebell::layout! {
//!     struct Quote { bid: i64, ask: i64 }
//! }
//!
//! # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
//! let mut publisher = Publisher::<Quote>::new(&worker, &PublisherOptions::new())?;
//! // Between hosts, these come from `Endpoint::connect` and `Listener::accept`.
//! let (mut subscriber, feed): (Subscriber<Quote>, Feed<Quote>) = connect::pair_with(
//!     (&worker, &ConnectOptions::new(), &SubscriberOptions::new()),
//!     (&worker, &ConnectOptions::new(), &publisher.feed_options()),
//! )?;
//! publisher.add(feed)?;
//!
//! let quote = Quote { bid: 99, ask: 101 };
//! assert_eq!(publisher.try_publish(&quote)?, 0);
//! assert_eq!(subscriber.recv(Duration::from_secs(60))?, Delivery::Message { number: 0, message: quote });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod feed;
mod group;
mod history;
mod hub;
mod member;
mod multicast;
mod options;
mod publisher;
mod reader;
mod roster;
mod sequence;
mod stats;
mod subscriber;
mod terms;

pub use feed::{Feed, FeedOptions};
pub use hub::{Departure, Reason, SubscriberId};
pub use options::{Position, PublisherOptions, Slow, SubscriberOptions};
pub use publisher::Publisher;
pub use reader::Delivery;
pub use stats::{PublisherStats, SubscriberStats};
pub use subscriber::Subscriber;
