//! Plain values that every layer shares: errors, time, access rights, and descriptions of a device,
//! a route and a queue pair. Nothing here calls the operating system or a device.

mod access;
mod address;
mod device;
mod error;
mod failure;
mod interface;
mod route;
mod time;

pub use access::Access;
pub use address::Address;
pub(crate) use address::MAX_NUMBER;
pub use device::{
    DataPath, DeviceInfo, Gid, GidEntry, GidType, LinkLayer, Mtu, Placement, PortInfo, PortState,
};
pub use error::{Error, PostError, Rejected};
pub use failure::{Cause, Failure};
pub(crate) use interface::Interface;
pub(crate) use route::{DEFAULT_PKEY, FULL_MEMBER, partition_of};
pub use route::{RouteError, Source};
pub use time::{Clock, Instant, Timestamp};
