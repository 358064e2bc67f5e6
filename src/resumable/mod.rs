//! Resumable links: a mailbox that outlives its connections.
//!
//! A [`Link`] carries messages once and in order over one of several [`Path`]s, which may be on different
//! devices. It keeps what the peer has not acknowledged, and after a failure goes on from exactly there.
//!
//! ```
//! use bluebell::resumable::{Link, LinkOptions};
//! use bluebell::connect::ConnectOptions;
//! use std::time::Duration;
//!
//! # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
//! let mut server = Link::<(), u64>::new(&worker, &LinkOptions::new())?;
//! let address = server.listen(&worker, "127.0.0.1:0", &ConnectOptions::new())?;
//!
//! let mut client = Link::<u64, ()>::new(&worker, &LinkOptions::new())?;
//! // Each further address is a path that stands by.
//! client.dial(&worker, address, &ConnectOptions::new())?;
//! # while !client.poll()? { server.poll()?; }
//!
//! client.send(&7, Duration::from_secs(60))?;
//! assert_eq!(server.recv(Duration::from_secs(60))?, 7);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backlog;
mod calls;
mod leg;
mod link;
mod notes;
mod options;
mod path;
mod session;
mod stats;
mod switch;

pub use backlog::Unsettled;
pub use link::Link;
pub use options::LinkOptions;
pub use path::Path;
pub use stats::LinkStats;
