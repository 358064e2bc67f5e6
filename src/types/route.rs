//! Where a route starts, and why none was found.

use super::Address;
use crate::{GidEntry, PortInfo};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

/// Full membership of the default partition.
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;
/// The bit of a P_Key that tells a full member from a limited one.
pub(crate) const FULL_MEMBER: u16 = 0x8000;

/// The partition that a P_Key is a member of; zero for an empty slot.
pub(crate) const fn partition_of(pkey: u16) -> u16 {
    pkey & !FULL_MEMBER
}

/// A port, and the entry of its GID table that packets are sent from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The port.
    pub port: PortInfo,
    /// The entry.
    pub gid: GidEntry,
    /// The P_Key, whose top bit is set for a full member of the partition; `0xffff` on Ethernet.
    pub pkey: u16,
    pub(crate) pkey_index: u16,
}

impl Source {
    pub(crate) fn is_full_member(&self) -> bool {
        self.pkey & FULL_MEMBER != 0
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GidEntry { index, gid, gid_type: kind, foreign, .. } = self.gid;
        let whose = if foreign { ", another namespace's" } else { "" };
        write!(f, "{gid} ({kind}, port {}, index {index}{whose})", self.port.number)
    }
}

/// Why no port, GID or path was found for a queue pair.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// Every port that the options allow is inactive.
    #[error(
        "{device} has no active port to use ({}); check the cable, `ip link`, and on InfiniBand \
         the subnet manager and the port's GUID, as `bluebell doctor` does{}",
        States(ports),
        Others(others)
    )]
    #[non_exhaustive]
    NoActivePort {
        /// The device's name.
        device: String,
        /// The ports that were considered.
        ports: Vec<PortInfo>,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
    /// No GID of an active port is what the options ask for.
    #[error("{device} has no GID{wanted}; {}{}", Candidates(candidates), Others(others))]
    #[non_exhaustive]
    NoGid {
        /// The device's name.
        device: String,
        /// What the options ask for, in words.
        wanted: String,
        /// Every GID of the ports that were considered.
        candidates: Vec<Source>,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
    /// The two ends use different packet formats, or different versions of IP.
    #[error(
        "{theirs} cannot be reached from {} ({}); give both ends GIDs of one type and one IP \
         version, with `RouteOptions::gid`{}",
        ours.gid,
        ours.gid_type,
        Others(others)
    )]
    #[non_exhaustive]
    Unreachable {
        /// The GID that this end sends from.
        ours: GidEntry,
        /// The peer.
        theirs: Address,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
    /// No active port is in the InfiniBand partition that the options or the peer ask for.
    #[error(
        "{device} is not in {}; its P_Keys are {}. The subnet manager sets them, and \
         `RouteOptions::pkey` or BLUEBELL_DEVICE=pkey=0x.. chooses one{}",
        Partition(*wanted),
        Pkeys(available),
        Others(others)
    )]
    #[non_exhaustive]
    NoPartition {
        /// The device's name.
        device: String,
        /// The P_Key asked for, if any was.
        wanted: Option<u16>,
        /// The P_Keys that the ports have.
        available: Vec<u16>,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
    /// The peer is in another InfiniBand subnet, where its LID means nothing.
    #[error(
        "the peer's GID {} is in another InfiniBand subnet than {}, and the handshake does not \
         cross routers{}",
        theirs.gid(),
        ours.gid,
        Others(others)
    )]
    #[non_exhaustive]
    OtherSubnet {
        /// The GID that this end sends from.
        ours: GidEntry,
        /// The peer.
        theirs: Address,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
    /// The peer could not be reached, and the way to it leads through another of the host's devices.
    #[error(
        "the peer was not reached from {device}, and the way to it is through another device. \
         Check that the two are on one network{}. The failure was: {cause}",
        Others(others)
    )]
    #[non_exhaustive]
    WrongDevice {
        /// The device's name.
        device: String,
        /// What went wrong, in words.
        cause: String,
        /// The host's other devices that would have worked.
        others: Vec<String>,
    },
}

impl RouteError {
    pub(crate) fn name_others(&mut self, names: Vec<String>) {
        let (Self::NoActivePort { others, .. }
        | Self::NoGid { others, .. }
        | Self::Unreachable { others, .. }
        | Self::NoPartition { others, .. }
        | Self::OtherSubnet { others, .. }
        | Self::WrongDevice { others, .. }) = self;
        *others = names;
    }
}

struct Others<'a>(&'a [String]);

impl fmt::Display for Others<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        write!(f, ". Or open {}, as with BLUEBELL_DEVICE={first}", self.0.join(" or "))
    }
}

struct Partition(Option<u16>);

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(pkey) => write!(f, "partition {:#06x}", partition_of(pkey)),
            None => f.write_str("any partition"),
        }
    }
}

struct Pkeys<'a>(&'a [u16]);

impl fmt::Display for Pkeys<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("all empty") };
        write!(f, "{first:#06x}")?;
        rest.iter().try_for_each(|pkey| write!(f, ", {pkey:#06x}"))
    }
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
