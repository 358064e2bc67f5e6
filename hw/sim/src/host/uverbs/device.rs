//! The card, and what the kernel says about it (`mlx5_ib_query_device` and `mlx5_ib_query_port`).

use crate::host::Options;
use crate::host::abi::mlx5::ClockInfo;
use crate::host::abi::verbs::{DeviceAttributes, GidEntry, PortAttributes};
use crate::host::clock::Epoch;
use crate::host::errno::{EINVAL, ENODATA, ENODEV, Result, require};
use crate::host::identity::{FIRMWARE_NUMBER, NodeNumber};
use crate::{CardConfig, CardId, Fabric, LinkLayer, Port, PortState, Standing, limits};

/// Port events, a system image GUID and "receiver not ready" (`IB_UVERBS_DEVICE_*`).
const CAPABILITIES: u32 = 1 << 10 | 1 << 11 | 1 << 12;
/// Memory windows, of types 1 and 2B.
const WINDOWS: u32 = 1 << 17 | 1 << 24;
const ATOMIC_WITHIN_CARD: u32 = 1;
/// A ConnectX's 512-byte send descriptor, less its control and remote address segments.
const MAX_SEGMENTS: u32 = 30;
pub(super) const MAX_SRQ_SEGMENTS: u32 = limits::RECEIVE_STRIDE / 16 - 1;
/// What Linux reports as a timestamp's bits, although it tells the time by fewer.
pub(super) const TIMESTAMP_MASK: u64 = u64::MAX >> 1;

const PORT_HAS_IP_GIDS: u32 = 1 << 26;
const PORT_NEEDS_GRH: u8 = 1;
const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
/// Four EDR lanes, in units of 100 Mb/s.
pub(super) const PORT_SPEED: u64 = 1000;

#[derive(Debug)]
pub(in crate::host) struct Device {
    pub fabric: Fabric,
    pub id: CardId,
    pub options: Options,
    pub node: NodeNumber,
    pub epoch: Epoch,
}

/// `enum ibv_mtu` for a number of bytes, or 0 for none.
pub(in crate::host) fn mtu_code(bytes: u32) -> u8 {
    (bytes >> 7).checked_ilog2().unwrap_or(0) as u8
}

impl Device {
    pub(in crate::host) fn clock_page(&self) -> ClockInfo {
        self.epoch.page(self.fabric.now())
    }

    pub(in crate::host) fn card(&self) -> CardConfig {
        self.fabric.card(self.id)
    }

    fn port(&self, number: u32) -> Result<Port> {
        self.card().ports.into_iter().nth(number.wrapping_sub(1) as usize).ok_or(EINVAL)
    }

    pub(super) fn attributes(&self) -> DeviceAttributes {
        let card = self.card();
        let read_depth = card.read_depth.into();
        DeviceAttributes {
            fw_ver: FIRMWARE_NUMBER,
            node_guid: card.guid.to_be_bytes(),
            sys_image_guid: card.guid.to_be_bytes(),
            max_mr_size: u64::MAX,
            page_size_cap: !0xfff,
            vendor_id: card.vendor_id,
            vendor_part_id: card.part_id,
            max_qp: limits::OBJECTS,
            max_qp_wr: limits::RING_ENTRIES,
            device_cap_flags: CAPABILITIES | if card.windows { WINDOWS } else { 0 },
            max_sge: MAX_SEGMENTS,
            max_sge_rd: MAX_SEGMENTS,
            max_cq: limits::OBJECTS,
            max_cqe: limits::CQ_ENTRIES - 1,
            max_mr: limits::OBJECTS,
            max_mw: if card.windows { limits::OBJECTS } else { 0 },
            max_pd: limits::OBJECTS,
            max_qp_rd_atom: read_depth,
            max_res_rd_atom: read_depth * limits::OBJECTS,
            max_qp_init_rd_atom: read_depth,
            atomic_cap: ATOMIC_WITHIN_CARD,
            max_multicast: [limits::OBJECTS; 3],
            max_ah: i32::MAX as u32,
            max_srq: limits::OBJECTS,
            max_srq_wr: limits::RING_ENTRIES - 1,
            max_srq_sge: MAX_SRQ_SEGMENTS,
            max_pkeys: card.ports.iter().map(|port| port.pkeys.len() as u16).max().unwrap_or(0),
            local_ca_ack_delay: 16,
            phys_port_cnt: card.ports.len() as u8,
            ..Default::default()
        }
    }

    pub(super) fn port_attributes(&self, number: u32) -> Result<PortAttributes> {
        let port = self.port(number)?;
        // InfiniBand's "Disabled" and "LinkUp".
        let phys_state = if port.state == PortState::Down { 3 } else { 5 };
        let common = PortAttributes {
            max_msg_sz: limits::MESSAGE as u32,
            gid_tbl_len: port.gids.len() as u32,
            pkey_tbl_len: port.pkeys.len() as u16,
            lid: port.assigned_lid(),
            sm_lid: port.sm_lid,
            flags: if port.is_found_by_gid() { PORT_NEEDS_GRH } else { 0 },
            state: port.state as u8,
            phys_state,
            max_mtu: mtu_code(4096),
            active_mtu: mtu_code(port.mtu),
            active_width: WIDTH_4X,
            active_speed: SPEED_EDR,
            ..Default::default()
        };
        Ok(match port.link_layer {
            LinkLayer::InfiniBand => {
                PortAttributes { link_layer: 1, max_vl_num: 1, subnet_timeout: 18, ..common }
            }
            LinkLayer::Ethernet => {
                PortAttributes { link_layer: 2, port_cap_flags: PORT_HAS_IP_GIDS, ..common }
            }
        })
    }

    pub(super) fn gid(&self, port: u32, index: u32) -> Result<GidEntry> {
        let slot = self.port(port)?.gids.into_iter().nth(index as usize).ok_or(EINVAL)?;
        describe_gid(port, index, &slot.ok_or(ENODATA)?)
    }

    /// Every port's entries, without the holes.
    pub(super) fn gids(&self) -> Result<Vec<GidEntry>> {
        let tables = (1..).zip(self.card().ports).flat_map(|(number, port)| {
            let slots = (0..).zip(port.gids);
            slots.filter_map(move |(index, slot)| Some(describe_gid(number, index, &slot?)))
        });
        tables.collect()
    }
}

/// An entry that cannot be read fails as in libibverbs' `query_sysfs_gid_ndev_ifindex`.
fn describe_gid(port: u32, index: u32, entry: &crate::GidEntry) -> Result<GidEntry> {
    require(entry.standing != Standing::Unreadable, ENODEV)?;
    let netdev_ifindex = entry.interface.as_ref().map_or(0, |(_, index)| *index);
    Ok(GidEntry {
        gid: entry.gid.address,
        index,
        port,
        kind: entry.gid.kind as u32,
        netdev_ifindex,
    })
}
