//! Unreliable datagrams (UD): one queue pair for any number of peers, and multicast.
//!
//! A datagram is one packet, of at most the port's MTU. It arrives whole or not at all, and nobody is told
//! which: it is dropped if the network loses it, or if the receiver has no room.
//!
//! ```
//! use bluebell::ud::DatagramOptions;
//! use bluebell::{Inline, op};
//! use std::time::Duration;
//!
//! # let device = bluebell::sim::Simulator::new().device()?;
//! # let (worker, domain) = (device.worker()?, device.domain()?);
//! let mut server = worker.datagram_queue(&domain, &DatagramOptions::new())?;
//! let mut client = worker.datagram_queue(&domain, &DatagramOptions::new())?;
//!
//! let to_server = client.destination(&server.address())?;
//! client.post(&to_server, op::send(Inline(b"ping")))?;
//!
//! let sender = server.recv(Duration::from_secs(60))?.ok_or("nothing came")?.sender();
//! let to_client = server.destination(&sender)?;
//! server.post(&to_client, op::send(Inline(b"pong")))?;
//! assert_eq!(*client.recv(Duration::from_secs(60))?.ok_or("nothing came")?, *b"pong");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod datagram;
mod groups;
mod handles;
mod options;
mod queue;

pub use crate::work::Destination;
pub use batch::DatagramBatch;
pub use datagram::Datagram;
pub use options::DatagramOptions;
pub use queue::DatagramQueue;
