//! What a fabric and its cards are like.

use std::net::{Ipv4Addr, Ipv6Addr};

/// How a fabric runs.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Decides every choice that the cards make.
    pub seed: u64,
    /// Run only in [`Fabric::step`](crate::Fabric::step), on a virtual clock, and start no thread.
    pub stepped: bool,
    /// The legal liberties that the cards take.
    pub chaos: Chaos,
    /// Fail a queue pair whose doorbell is wrong, where a card might silently send wrong bytes.
    pub strict: bool,
}

bitflags::bitflags! {
    /// Things that a card may legally do, as far as its [`Placement`] allows.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Chaos: u32 {
        /// Move a message's cache lines one by one, in any order.
        const LINES = 1;
        /// Also split a line into aligned 8-byte words.
        const WORDS = 1 << 1;
        /// Also split a word into bytes.
        const BYTES = 1 << 2;
        /// Let unfenced work overtake a READ or an atomic.
        const OVERTAKE = 1 << 3;
        /// Let a WRITE land before an earlier one to other addresses, in relaxed-ordering memory
        /// or on a card that promises no order.
        const REORDER_WRITES = 1 << 4;
        /// Start work and report completions late.
        const DELAY = 1 << 5;
    }
}

/// What a card promises about the order in which one message's bytes reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Nothing.
    Any,
    /// Ascending within each aligned block of 128 bytes.
    Blocks,
    /// Ascending throughout.
    InOrder,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// Ports are addressed by LID.
    InfiniBand,
    /// RoCE: ports are addressed by GID.
    Ethernet,
}

/// The protocol of a GID table entry, numbered as `enum ib_uverbs_gid_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand = 0,
    /// RoCE v1.
    RoceV1 = 1,
    /// RoCE v2.
    RoceV2 = 2,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// The address, in network order.
    pub address: [u8; 16],
    /// Its protocol.
    pub kind: GidKind,
}

/// A port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// What it speaks.
    pub link_layer: LinkLayer,
    /// Whether the link is up.
    pub active: bool,
    /// Its LID; 0 on Ethernet.
    pub lid: u16,
    /// The active MTU in bytes.
    pub mtu: u32,
    /// Its GID table, holes included.
    pub gids: Vec<Option<Gid>>,
}

/// A card. Limits that no test has reason to vary are in [`limits`].
#[derive(Clone, Debug)]
pub struct CardConfig {
    /// The node GUID.
    pub guid: u64,
    /// Its ports; verbs numbers them from 1.
    pub ports: Vec<Port>,
    /// What it promises about placement.
    pub placement: Placement,
    /// The READs and atomics that a queue pair may have outstanding, in either direction.
    pub read_depth: u8,
    /// Give a new memory region the very key of the last one freed. Otherwise the low byte
    /// counts up, as under Linux, and a key returns only after 256 registrations.
    pub reuse_keys: bool,
}

impl CardConfig {
    /// A card with one active port, whose addresses differ from those of every other `index`.
    pub fn new(index: u8, link_layer: LinkLayer) -> Self {
        let host = u16::from(index) + 1;
        let guid = 0x0200_00ff_febb_0000 | u64::from(host);
        let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(guid)).octets();
        // 198.18.0.0/15 is set aside for test networks (RFC 2544).
        let routable = Ipv4Addr::from_bits(0xc612_0000 | u32::from(host)).to_ipv6_mapped().octets();
        let entry = |address, kind| Some(Gid { address, kind });
        let (lid, mut gids) = match link_layer {
            LinkLayer::InfiniBand => (host, vec![entry(link_local, GidKind::InfiniBand)]),
            LinkLayer::Ethernet => {
                let both = |gid| [entry(gid, GidKind::RoceV1), entry(gid, GidKind::RoceV2)];
                (0, [both(link_local), both(routable)].concat())
            }
        };
        gids.resize(16, None);
        Self {
            guid,
            ports: vec![Port { link_layer, active: true, lid, mtu: 4096, gids }],
            placement: Placement::Any,
            read_depth: 16,
            reuse_keys: true,
        }
    }
}

/// Limits common to all cards.
pub mod limits {
    /// Objects of each kind on one card.
    pub const OBJECTS: u32 = 1 << 17;
    /// Entries in a completion ring.
    pub const CQ_ENTRIES: u32 = 1 << 22;
    /// 64-byte blocks in a send ring, and entries in a receive ring.
    pub const RING_ENTRIES: u32 = 1 << 15;
    /// Bytes in a receive WQE.
    pub const RECEIVE_STRIDE: u32 = 512;
    /// Bytes in a message.
    pub const MESSAGE: u64 = 1 << 31;
    /// Entries in a partition key table. The only key is the default one, 0xffff.
    pub const PKEYS: u16 = 1;
}
