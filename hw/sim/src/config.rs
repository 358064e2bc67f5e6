//! What a fabric and its cards are like.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::description::{Node, Transport};
use crate::interfaces::{LOOPBACK, LOOPBACK_INDEX};

/// Full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The network that a port is on unless another is named.
pub(crate) const DEFAULT_NETWORK: &str = "default";
/// The slots in a GID table, unless more are filled.
pub(crate) const GID_SLOTS: usize = 16;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    /// Ports are addressed by LID.
    #[default]
    InfiniBand,
    /// RoCE: ports are addressed by GID.
    Ethernet,
}

/// The protocol of a GID table entry, numbered as `enum ib_uverbs_gid_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GidKind {
    /// InfiniBand.
    #[serde(rename = "infiniband")]
    InfiniBand = 0,
    /// RoCE v1.
    RoceV1 = 1,
    /// RoCE v2.
    RoceV2 = 2,
}

/// An address, with the protocol that it is used with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// The address, in network order.
    pub address: [u8; 16],
    /// Its protocol.
    pub kind: GidKind,
}

/// A filled slot of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// What it holds.
    pub gid: Gid,
    /// On Ethernet, the name and the index of its network interface.
    pub interface: Option<(String, u32)>,
    /// Whether the host's programs can use it.
    pub standing: Standing,
}

/// Whether a host's programs can use an entry of a GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// They can.
    Own,
    /// They see it, but it belongs to another network namespace.
    Foreign,
    /// They cannot even read it.
    Unreadable,
}

impl GidEntry {
    /// A usable entry. On Ethernet it is said to be on `lo`, which every namespace has.
    pub fn new(gid: Gid) -> Self {
        let interface =
            (gid.kind != GidKind::InfiniBand).then(|| (LOOPBACK.into(), LOOPBACK_INDEX));
        Self { gid, interface, standing: Standing::Own }
    }

    /// The table that Linux makes of an interface's addresses: each as RoCE v1, then as v2.
    pub(crate) fn table(addresses: &[[u8; 16]], interface: &(String, u32)) -> Vec<Option<Self>> {
        let both = |&address| [GidKind::RoceV1, GidKind::RoceV2].map(|kind| Gid { address, kind });
        let entry = |gid| Some(Self { interface: Some(interface.clone()), ..Self::new(gid) });
        let mut table: Vec<_> = addresses.iter().flat_map(both).map(entry).collect();
        table.resize(table.len().max(GID_SLOTS), None);
        table
    }
}

/// A port's logical state, numbered as `enum ibv_port_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PortState {
    /// There is no link.
    Down = 1,
    /// There is a link, which no subnet manager has configured.
    Init = 2,
    /// It is configured, but carries nothing yet.
    Armed = 3,
    /// It carries traffic.
    #[default]
    Active = 4,
}

/// A port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// What it speaks.
    pub link_layer: LinkLayer,
    /// Its state.
    pub state: PortState,
    /// The network that it is plugged into.
    pub network: String,
    /// Whether its packets are lost somewhere beyond it, which its state does not show.
    pub is_cut: bool,
    /// Its LID; 0 on Ethernet. Programs see [`assigned_lid`](Self::assigned_lid).
    pub lid: u16,
    /// Whether no subnet manager has given it that LID yet.
    pub awaits_lid: bool,
    /// Its subnet manager's LID, or 0.
    pub sm_lid: u16,
    /// Whether it is an InfiniBand port that is found by its GID, as a virtual function is.
    pub needs_global_header: bool,
    /// The active MTU in bytes.
    pub mtu: u32,
    /// Its P_Key table. The top bit of a key marks a full member of the partition.
    pub pkeys: Vec<u16>,
    /// Its network interface, if it has one.
    pub interface: Option<String>,
    /// Its GID table, holes included.
    pub gids: Vec<Option<GidEntry>>,
}

/// What a port's default addresses are made from. The first is 1.
#[derive(Clone, Copy)]
pub(crate) struct Number(pub u16);

impl Number {
    pub fn guid(self) -> u64 {
        0x0200_00ff_febb_0000 | u64::from(self.0)
    }

    pub fn link_local(self) -> [u8; 16] {
        Self::link_local_of(self.guid())
    }

    pub fn link_local_of(guid: u64) -> [u8; 16] {
        Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(guid)).octets()
    }

    /// 198.18.0.0/15 is set aside for test networks (RFC 2544).
    pub fn routable(self) -> [u8; 16] {
        Ipv4Addr::from_bits(0xc612_0000 | u32::from(self.0)).to_ipv6_mapped().octets()
    }
}

impl Port {
    pub(crate) fn numbered(number: Number, link_layer: LinkLayer) -> Self {
        let (lid, sm_lid, gids) = match link_layer {
            LinkLayer::InfiniBand => {
                let mut gids = vec![None; GID_SLOTS];
                let gid = Gid { address: number.link_local(), kind: GidKind::InfiniBand };
                gids[0] = Some(GidEntry::new(gid));
                (number.0, 1, gids)
            }
            LinkLayer::Ethernet => {
                let addresses = [number.link_local(), number.routable()];
                (0, 0, GidEntry::table(&addresses, &(LOOPBACK.into(), LOOPBACK_INDEX)))
            }
        };
        Self {
            link_layer,
            state: PortState::Active,
            network: DEFAULT_NETWORK.into(),
            is_cut: false,
            lid,
            awaits_lid: false,
            sm_lid,
            needs_global_header: false,
            mtu: 4096,
            pkeys: vec![DEFAULT_PKEY],
            interface: None,
            gids,
        }
    }

    pub(crate) fn enter(&mut self, state: PortState) {
        self.state = state;
        let is_configured = matches!(state, PortState::Armed | PortState::Active);
        if is_configured && self.link_layer == LinkLayer::InfiniBand {
            // Only a subnet manager takes a port so far.
            (self.awaits_lid, self.sm_lid) = (false, self.sm_lid.max(1));
        }
    }

    /// The LID that it reports.
    pub fn assigned_lid(&self) -> u16 {
        if self.awaits_lid { 0 } else { self.lid }
    }

    /// Whether every path from it, and to it, must have a global route.
    pub fn is_found_by_gid(&self) -> bool {
        self.link_layer == LinkLayer::Ethernet || self.needs_global_header
    }
}

/// A card. Limits that no test has reason to vary are in [`limits`].
#[derive(Clone, Debug)]
pub struct CardConfig {
    /// The kernel's name for it.
    pub name: String,
    /// The node GUID.
    pub guid: u64,
    /// The IEEE vendor id that it reports.
    pub vendor_id: u32,
    /// The part number that it reports.
    pub part_id: u32,
    /// The family of transports that it reports.
    pub transport: Transport,
    /// Whether it has RC queue pairs. Without them it has no other kind that is modelled.
    pub rc: bool,
    /// Whether programs can open it.
    pub node: Node,
    /// Whether it is an SR-IOV virtual function.
    pub virtual_function: bool,
    /// Its ports; verbs numbers them from 1.
    pub ports: Vec<Port>,
    /// What it promises about placement.
    pub placement: Placement,
    /// The READs and atomics that a queue pair may have outstanding, in either direction.
    pub read_depth: u8,
    /// Give a new memory region the very key of the last one freed, as Linux can from its cache of
    /// keys (hw/mlx5/mr.c, `pop_mkey_locked`). Otherwise a key returns after 256 registrations.
    pub reuse_keys: bool,
    /// Whether it has memory windows.
    pub windows: bool,
}

impl CardConfig {
    /// A card with one active port, whose addresses differ from those of every other `index`.
    pub fn new(index: u8, link_layer: LinkLayer) -> Self {
        let number = Number(u16::from(index) + 1);
        Self { ports: vec![Port::numbered(number, link_layer)], ..Self::numbered(number) }
    }

    /// A ConnectX-5 that has no port yet.
    pub(crate) fn numbered(number: Number) -> Self {
        Self {
            name: "mlx5_0".into(),
            guid: number.guid(),
            vendor_id: 0x02c9,
            part_id: 4119,
            transport: Transport::InfiniBand,
            rc: true,
            node: Node::Present,
            virtual_function: false,
            ports: Vec::new(),
            placement: Placement::Any,
            read_depth: 16,
            reuse_keys: true,
            windows: true,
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
    /// Bytes in a message: a ConnectX's `log_max_msg` is 30.
    pub const MESSAGE: u64 = 1 << 30;
}
