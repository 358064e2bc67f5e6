//! What a device and its ports say about themselves.

use alloc::string::String;
use core::fmt;
use core::net::{IpAddr, Ipv6Addr};

/// How work reaches the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataPath {
    /// WQEs are built in the mlx5 send queue, and CQEs read from its ring, with no call into C.
    Direct,
    /// Work goes through libibverbs, on any RDMA device.
    Verbs,
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Verbs => "verbs",
        })
    }
}

/// A device's identity and limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Its firmware's version.
    pub firmware: String,
    /// The IEEE vendor id; `0x2c9` for a ConnectX.
    pub vendor_id: u32,
    /// The vendor's part number; 4119 for a ConnectX-5.
    pub part_id: u32,
    /// The node's GUID.
    pub guid: u64,
    /// Whether this is bluebell's software ConnectX and not a card.
    pub simulated: bool,
    /// The number of ports. They are numbered from 1.
    pub ports: u8,
    /// The NUMA node that the card is attached to, if that is known.
    pub numa_node: Option<u32>,
    /// The most work requests in a queue.
    pub max_queue_depth: usize,
    /// The most work requests in a shared receive queue; zero if it has none.
    pub max_shared_queue_depth: usize,
    /// The most segments in a work request.
    pub max_segments: usize,
    /// The most entries in a completion queue.
    pub max_completions: usize,
    /// The most READs and atomics that a queue pair can have outstanding as their initiator.
    pub max_initiator_depth: u8,
    /// The most READs and atomics that a queue pair can serve at once.
    pub max_responder_depth: u8,
    /// Whether it has compare-and-swap and fetch-and-add.
    pub atomics: bool,
    /// Whether it has type 2 [memory windows](crate::Window).
    pub windows: bool,
    /// Whether it stamps completions with its own [clock](crate::DeviceClock).
    pub timestamps: bool,
}

impl DeviceInfo {
    /// Soft-RoCE has no vendor: `RXE_VENDOR_ID` in Linux's `rxe_param.h`, and zero in old kernels.
    pub(crate) fn is_software(&self) -> bool {
        matches!(self.vendor_id, 0 | 0xff_ffff)
    }
}

/// The order in which a device promises to place the bytes of one incoming WRITE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Placement {
    /// No promise.
    Unordered,
    /// Ascending within each aligned block of 128 bytes; the blocks in any order.
    Within128Bytes,
    /// Ascending throughout.
    WholeMessage,
}

/// A port's state and addressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// The port's number, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub state: PortState,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// The MTU in force.
    pub mtu: Mtu,
    /// The largest MTU that it supports.
    pub max_mtu: Mtu,
    /// Its local identifier on InfiniBand; zero on Ethernet.
    pub lid: u16,
    /// The longest message, in bytes.
    pub max_message: u32,
    /// Whether InfiniBand packets need a global routing header even within the subnet.
    pub grh_required: bool,
}

/// A port's logical state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is a link, which no subnet manager has configured.
    Initializing,
    /// The link is configured but not yet in use.
    Armed,
    /// The port carries traffic.
    Active,
}

/// The network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand, addressed by LID.
    InfiniBand,
    /// Ethernet (RoCE), addressed by GID.
    Ethernet,
}

/// The most payload in one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1024 bytes.
    Bytes1024,
    /// 2048 bytes.
    Bytes2048,
    /// 4096 bytes.
    Bytes4096,
}

impl Mtu {
    const ALL: [Self; 5] =
        [Self::Bytes256, Self::Bytes512, Self::Bytes1024, Self::Bytes2048, Self::Bytes4096];

    /// The MTU of exactly this many bytes, if there is one.
    pub fn from_bytes(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The MTU in bytes.
    pub const fn bytes(self) -> usize {
        128 << self as usize
    }

    /// From an `ibv_mtu`, which the discriminants equal.
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&mtu| mtu as u32 == code)
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// A port's global identifier. On RoCE it is one of the interface's IP addresses.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The GID as an IP address: IPv4 if it is a mapped one.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether, as an IP address, it is good beyond its own link.
    pub(crate) fn is_routable(self) -> bool {
        match self.ip() {
            IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_loopback(),
            IpAddr::V6(ip) => !ip.is_unicast_link_local() && !ip.is_loopback(),
        }
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

/// The packet format that a GID is used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidType {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, in bare Ethernet frames, which cannot be routed.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

impl fmt::Display for GidType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// One filled slot of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// The slot. It can change when the address is removed and added again.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// The packet format.
    pub gid_type: GidType,
    /// Whether the address is another network namespace's. A container sees every namespace's GIDs.
    pub foreign: bool,
    /// The index of its network interface, in that interface's namespace; zero if it has none.
    pub(crate) interface: u32,
}

impl GidEntry {
    pub(crate) const fn new(index: u8, gid: Gid, gid_type: GidType) -> Self {
        Self { index, gid, gid_type, foreign: false, interface: 0 }
    }

    /// Whether it reaches the whole fabric. On InfiniBand the LID does, whatever the GID's prefix.
    pub(crate) fn is_routable(&self) -> bool {
        self.gid_type == GidType::InfiniBand || self.gid.is_routable()
    }
}
