//! Where a route starts, and why none was found.

use super::Address;
use crate::{GidEntry, PortInfo};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

/// A port, and the entry of its GID table that packets are sent from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The port.
    pub port: PortInfo,
    /// The entry.
    pub gid: GidEntry,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GidEntry { index, gid, gid_type: kind } = self.gid;
        write!(f, "{gid} ({kind}, port {}, index {index})", self.port.number)
    }
}

/// Why no port, GID or path was found for a queue pair.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// Every port that the options allow is inactive.
    #[error(
        "{device} has no active port to use ({}); check the cable, `ip link`, and on InfiniBand \
         the subnet manager",
        States(ports)
    )]
    #[non_exhaustive]
    NoActivePort {
        /// The device's name.
        device: String,
        /// The ports that were considered.
        ports: Vec<PortInfo>,
    },
    /// No GID of an active port is what the options ask for.
    #[error("{device} has no GID{wanted}; {}", Candidates(candidates))]
    #[non_exhaustive]
    NoGid {
        /// The device's name.
        device: String,
        /// What the options ask for, in words.
        wanted: String,
        /// Every GID of the ports that were considered.
        candidates: Vec<Source>,
    },
    /// The two ends use different packet formats, or different versions of IP.
    #[error(
        "{theirs} cannot be reached from {} ({}); give both ends GIDs of one type and one IP \
         version, with `RouteOptions::gid`",
        ours.gid,
        ours.gid_type
    )]
    #[non_exhaustive]
    Unreachable {
        /// The GID that this end sends from.
        ours: GidEntry,
        /// The peer.
        theirs: Address,
    },
}

struct States<'a>(&'a [PortInfo]);

impl fmt::Display for States<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, port) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}port {} is {:?}", port.number, port.state)?;
        }
        Ok(())
    }
}

struct Candidates<'a>(&'a [Source]);

impl fmt::Display for Candidates<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else {
            return f.write_str("its table is empty, so give its network interface an IP address");
        };
        write!(f, "choose one of {first}")?;
        rest.iter().try_for_each(|source| write!(f, ", {source}"))
    }
}
