//! What one end tells the other.

use super::{DEFAULT_PKEY, partition_of};
use crate::{Error, Gid, GidEntry, GidType, Mtu};
use core::fmt;

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub(crate) const MAX_NUMBER: u32 = 0xff_ffff;

/// How to reach a queue pair. It holds no memory key.
///
/// A queue pair gives its own. For a peer that is not bluebell, build one from whatever that
/// program sends:
///
/// ```
/// use bluebell::route::Address;
/// use bluebell::{Gid, GidType, Mtu};
///
/// let ip: core::net::IpAddr = "192.0.2.7".parse()?;
/// let peer = Address::new(0x11, 0xabcdef)
///     .with_gid(Gid::from(ip), GidType::RoceV2)
///     .with_mtu(Mtu::Bytes4096)
///     .with_read_depth(16);
/// assert_eq!(peer.to_string(), "queue pair 0x11 at 192.0.2.7 (RoCE v2)");
/// # Ok::<(), core::net::AddrParseError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Address {
    qpn: u32,
    psn: u32,
    gid: Gid,
    gid_type: GidType,
    lid: u16,
    mtu: Mtu,
    read_depth: u8,
    global_header: bool,
    /// The low 15 bits of its P_Key, or zero if it does not say.
    partition: u16,
}

impl Address {
    /// A queue pair by its number and the first packet sequence number that it sends.
    ///
    /// Add a GID on RoCE, or a LID on InfiniBand. Until told more, it has an MTU of 1024 and serves
    /// one READ at a time, which any peer can.
    pub const fn new(qpn: u32, psn: u32) -> Self {
        let (gid, gid_type) = (Gid([0; 16]), GidType::InfiniBand);
        let (mtu, read_depth) = (Mtu::Bytes1024, 1);
        Self {
            qpn,
            psn,
            gid,
            gid_type,
            lid: 0,
            mtu,
            read_depth,
            global_header: false,
            partition: 0,
        }
    }

    /// Sets the port's GID, and the packet format that it is used with.
    pub const fn with_gid(self, gid: Gid, gid_type: GidType) -> Self {
        Self { gid, gid_type, ..self }
    }

    /// Sets the port's InfiniBand LID. For a peer in another subnet, give the router's LID.
    pub const fn with_lid(self, lid: u16) -> Self {
        Self { lid, ..self }
    }

    /// Sets the largest path MTU that this end accepts.
    pub const fn with_mtu(self, mtu: Mtu) -> Self {
        Self { mtu, ..self }
    }

    /// Sets how many READs and atomics this end serves at once (`max_dest_rd_atomic`).
    pub const fn with_read_depth(self, read_depth: u8) -> Self {
        Self { read_depth, ..self }
    }

    /// Sets whether InfiniBand packets to this end need a global routing header, as those to a
    /// virtual function do. The address then needs its GID as well as its LID.
    pub const fn with_global_header(self, global_header: bool) -> Self {
        Self { global_header, ..self }
    }

    /// The queue pair's number.
    pub const fn qpn(&self) -> u32 {
        self.qpn
    }

    /// The first packet sequence number that it sends.
    pub const fn psn(&self) -> u32 {
        self.psn
    }

    /// The port's GID.
    pub const fn gid(&self) -> Gid {
        self.gid
    }

    /// The packet format that the GID is used with.
    pub const fn gid_type(&self) -> GidType {
        self.gid_type
    }

    /// The port's LID on InfiniBand; zero on Ethernet.
    pub const fn lid(&self) -> u16 {
        self.lid
    }

    /// The largest path MTU that this end accepts.
    pub const fn mtu(&self) -> Mtu {
        self.mtu
    }

    /// How many READs and atomics this end serves at once.
    pub const fn read_depth(&self) -> u8 {
        self.read_depth
    }

    /// Whether InfiniBand packets to this end need a global routing header.
    pub const fn global_header(&self) -> bool {
        self.global_header
    }

    /// States the partition, unless this is the P_Key that nearly every port has.
    pub(crate) fn with_pkey(self, pkey: u16) -> Self {
        Self { partition: if pkey == DEFAULT_PKEY { 0 } else { partition_of(pkey) }, ..self }
    }

    pub(crate) fn partition(&self) -> Option<u16> {
        Some(self.partition).filter(|&partition| partition != 0)
    }

    /// The partition, and in the top bit the need for a global header, as the handshake carries
    /// them. They are zero unless the fabric calls for one, and older releases ignore them.
    pub(crate) fn fabric_needs(&self) -> [u8; 2] {
        (self.partition | u16::from(self.global_header) << 15).to_le_bytes()
    }

    pub(crate) fn with_fabric_needs(self, bytes: [u8; 2]) -> Self {
        let bits = u16::from_le_bytes(bytes);
        Self { partition: partition_of(bits), global_header: bits >> 15 == 1, ..self }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        // Numbers 0 and 1 are the management queue pairs, and the highest means multicast.
        let last = MAX_NUMBER as usize;
        Error::check_range("the peer's queue pair number", self.qpn as usize, 2..=last - 1)?;
        Error::check_range("the peer's first PSN", self.psn as usize, 0..=last)?;
        let ip = self.gid.ip();
        match self.gid_type {
            // LIDs from 0xc000 are multicast.
            GidType::InfiniBand => {
                Error::check_range("the peer's LID", self.lid.into(), 1..=0xbfff)
            }
            _ if ip.is_unspecified() || ip.is_multicast() => {
                Err(Error::Invalid { field: "the peer's GID", problem: "is not a unicast address" })
            }
            _ => Ok(()),
        }
    }

    /// Whether packets sent from `source` are of the kind that this end listens for.
    pub(crate) fn is_reachable_from(&self, source: &GidEntry) -> bool {
        let same_family = self.gid.ip().is_ipv4() == source.gid.ip().is_ipv4();
        self.gid_type == source.gid_type && (self.gid_type == GidType::InfiniBand || same_family)
    }

    /// Whether an InfiniBand router lies between `source` and this end.
    pub(crate) fn is_in_another_subnet_than(&self, source: &GidEntry) -> bool {
        self.gid_type == GidType::InfiniBand
            && self.gid != Gid::default()
            && self.gid.0[..8] != source.gid.0[..8]
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gid_type {
            GidType::InfiniBand => write!(f, "queue pair {:#x} at LID {}", self.qpn, self.lid),
            kind => write!(f, "queue pair {:#x} at {} ({kind})", self.qpn, self.gid),
        }
    }
}
