//! A software ConnectX: the card, and the kernel's rules for its objects.
//!
//! A [`Fabric`] holds cards. A program opens one as a [`Context`], creates queues whose rings lie
//! in its own memory, and from then on only writes WQEs and rings doorbells. The engine reads
//! those bytes, moves the data and writes CQEs, all with code of its own, so that it is a witness
//! independent of any driver. [`host`] puts the kernel's interface in front of it for programs in
//! other processes.
//!
//! This crate is a part of `bluebell`, and any release may change its API. Tests use `bluebell::sim`.

mod attributes;
mod bus;
mod config;
mod context;
pub mod description;
mod engine;
mod errno;
mod event;
mod fabric;
mod fault;
pub mod host;
mod interfaces;
mod local;
mod membership;
mod objects;
mod piece;
mod report;
mod space;

pub use attributes::{GlobalRoute, Path, QpAttributes, QpMask, QpState};
pub use config::{
    CardConfig, Chaos, Config, DEFAULT_PKEY, Gid, GidEntry, GidKind, LinkLayer, Placement, Port,
    PortState, Standing, limits,
};
pub use context::Context;
pub use engine::{COUNTER_KHZ, ClockPage};
pub use errno::Errno;
pub use event::{AsyncKind, Event, EventSink};
pub use fabric::{CardId, Fabric};
pub use fault::{Sabotage, Syndrome};
pub use interfaces::{Interface, Interfaces};
pub use local::LocalSpace;
pub use membership::Membership;
pub use objects::{Access, CqInit, MrInit, QpInit, Receives, SrqInit, Transport};
pub use piece::{Grain, Piece};
pub use report::{Finding, Mistake, Objects, Traffic};
pub use space::{
    AddressSpace, Extent, FIRST_REGISTER, HeapPage, REGISTER_HALF, UAR_WORDS, UarPage,
};
