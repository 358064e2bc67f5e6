//! An RDMA driver for latency-critical engines.
//!
//! On a ConnectX card it builds WQEs directly in the send queue, rings them in by BlueFlame and
//! reads completions from the card's ring. On any other RDMA device the same program runs over
//! verbs. **It has not yet run on a card**: the direct path is held byte for byte against libmlx5,
//! and runs on a software ConnectX.
//!
//! ```
//! use bluebell::{Access, Inline, QueueOptions, op};
//!
//! # let simulator = bluebell::sim::Simulator::new();
//! # let device = simulator.device()?;
//! # /*
//! let device = bluebell::Device::open_default()?;
//! # */
//! let (worker, domain) = (device.worker()?, device.domain()?);
//! let region = domain.region(5, Access::REMOTE_WRITE)?;
//!
//! // A queue pair that is its own peer.
//! let mut queue = worker.queue_pair(&domain, &QueueOptions::new())?;
//! queue.connect(&queue.address())?;
//!
//! queue.post(op::write(Inline(b"hello"), region.remote()).signaled(1))?;
//! let deadline = worker.now() + core::time::Duration::from_secs(60);
//! let completion = loop {
//!     match queue.poll_send() {
//!         Some(completion) => break completion,
//!         None if worker.now() < deadline => worker.relax(),
//!         None => return Err("the WRITE did not complete".into()),
//!     }
//! };
//! completion.result()?;
//! assert_eq!(region.into_vec(), b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # A tour
//!
//! Each layer uses only those above it in this list.
//!
//! 1. A [`Device`] runs one [`DataPath`]. A [`Domain`] is the unit of trust on it.
//! 2. Memory is a [`Region`], which peers may reach and which is never a slice, or a [`Buffer`],
//!    which is a slice and moves into the queue while work uses it. A [`Window`] opens part of a
//!    region to one peer alone. [`DeviceMemory`] is a GPU's, which the CPU never touches.
//! 3. A [`Worker`] is one thread's share of the device. Its [`QueuePair`]s post the operations in
//!    [`op`], along a [`route`]. [`bulk`] splits transfers of any size, and [`ud`] sends datagrams and
//!    multicast. A poll or a wait on any of a worker's endpoints advances them all, and [`Worker::wait_any`] waits for several at once.
//! 4. [`connect`] sets connections up, keeps them alive and closes them.
//! 5. A [`mailbox`] carries whole messages, and a [`snapshot`] the latest value, of a type declared
//!    with [`layout!`].
//! 6. [`rpc`] matches replies to calls, and discards the stale ones. [`broadcast`] numbers messages for many
//!    subscribers, and a `resumable` link outlives its connections.
//!
//! Every layer keeps [`stats`]. Calls named `try_` or `poll` never wait, and those that do wait take a
//! [`Deadline`]: a `Duration` or an [`Instant`].
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | none | Everything that needs only `alloc` and libc. The caller supplies the [`Clock`]. |
//! | `std` (default) | TCP and librdmacm set-up, resumable links, the system clock and `/sys`. |
//! | `sim` | `bluebell::sim`, a software ConnectX with chaos and faults, for your own tests. |
//! | `cli` | The `bluebell` tool. |
#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

pub mod broadcast;
pub mod connect;
#[doc(hidden)]
pub mod dynamic;
pub mod layout;
pub mod mailbox;
#[cfg(feature = "std")]
pub mod resumable;
pub mod rpc;
#[cfg(feature = "sim")]
pub mod sim;
pub mod snapshot;
pub mod stats;

mod backend;
mod device;
#[cfg(test)]
mod fixtures;
#[cfg(any(test, doctest))]
mod manual;
mod memory;
mod os;
mod provider;
mod queue;
mod transport;
mod types;
mod work;
mod worker;

pub use backend::Doorbell;
pub use device::{Device, DeviceClock, DeviceOptions, route};
pub use memory::{
    Buffer, Buffers, DeviceBuffer, DeviceMemory, DevicePool, Domain, MemoryOptions, Pool, Region,
    RemoteSpan, Span, Window,
};
pub use queue::Batch;
pub use transport::rc::{CompletionQueue, QueueOptions, QueuePair, SharedReceiveQueue};
pub use transport::{bulk, ud};
pub use types::{
    Access, Cause, Clock, DataPath, DeviceInfo, Error, Failure, Gid, GidEntry, GidType, Instant,
    LinkLayer, Mtu, Placement, PortInfo, PortState, PostError, Rejected, Timestamp,
};
pub use work::{Completion, Inline, QueueLimits, QueueStats, Received, Source, Target, Ticket, op};
pub use worker::{
    Any, Bundle, Bundled, Deadline, Event, Parcel, Portable, Waitable, Worker, WorkerStats,
};
