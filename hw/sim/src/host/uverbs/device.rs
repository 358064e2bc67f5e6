//! The card, and what the kernel says about it (`mlx5_ib_query_device` and `mlx5_ib_query_port`).

use std::io;
use std::time::UNIX_EPOCH;

use crate::host::Options;
use crate::host::abi::mlx5::ClockInfo;
use crate::host::abi::verbs::{DeviceAttributes, GidEntry, PortAttributes};
use crate::host::errno::{EINVAL, ENODATA, Result};
use crate::host::identity::{FIRMWARE_NUMBER, IEEE_VENDOR, INTERFACE_INDEX, PCI_DEVICE};
use crate::{CardConfig, CardId, Config, Fabric, LinkLayer, Placement, Port, limits};

/// Port events, a system image GUID and "receiver not ready" (`IB_UVERBS_DEVICE_*`).
const CAPABILITIES: u32 = 1 << 10 | 1 << 11 | 1 << 12;
const ATOMIC_WITHIN_CARD: u32 = 1;
/// A ConnectX's 512-byte send descriptor, less its control and remote address segments.
const MAX_SEGMENTS: u32 = 30;
pub(super) const MAX_SRQ_SEGMENTS: u32 = limits::RECEIVE_STRIDE / 16 - 1;
/// Completions are stamped in nanoseconds.
pub(super) const CLOCK_KHZ: u64 = 1_000_000;
pub(super) const CLOCK_MASK: u64 = u64::MAX >> 1;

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
    /// What turns a timestamp into the time of day.
    pub clock: ClockInfo,
}

/// `enum ibv_mtu` for a number of bytes, or 0 for none.
pub(super) fn mtu_code(bytes: u32) -> u8 {
    (bytes >> 7).checked_ilog2().unwrap_or(0) as u8
}

impl Device {
    pub(in crate::host) fn new(options: &Options) -> io::Result<Self> {
        let fabric =
            Fabric::new(Config { seed: options.seed, chaos: options.chaos, ..Config::default() })?;
        let placement = if options.places_in_order { Placement::InOrder } else { Placement::Any };
        let id = fabric.add_card(CardConfig {
            placement,
            reuse_keys: false,
            ..CardConfig::new(0, options.link_layer)
        });
        if let Some((sabotage, period)) = options.sabotage {
            fabric.sabotage(Some(sabotage), period);
        }
        let clock = ClockInfo {
            nsec: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            cycles: fabric.now().as_nanos() as u64,
            mult: 1,
            mask: CLOCK_MASK,
            overflow_period: CLOCK_MASK / 2,
            ..Default::default()
        };
        Ok(Self { fabric, id, options: options.clone(), clock })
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
            vendor_id: IEEE_VENDOR,
            vendor_part_id: PCI_DEVICE,
            max_qp: limits::OBJECTS,
            max_qp_wr: limits::RING_ENTRIES,
            device_cap_flags: CAPABILITIES,
            max_sge: MAX_SEGMENTS,
            max_sge_rd: MAX_SEGMENTS,
            max_cq: limits::OBJECTS,
            max_cqe: limits::CQ_ENTRIES - 1,
            max_mr: limits::OBJECTS,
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
            max_pkeys: limits::PKEYS,
            local_ca_ack_delay: 16,
            phys_port_cnt: card.ports.len() as u8,
            ..Default::default()
        }
    }

    pub(super) fn port_attributes(&self, number: u32) -> Result<PortAttributes> {
        let port = self.port(number)?;
        // `enum ibv_port_state`, and InfiniBand's "LinkUp" and "Disabled".
        let (state, phys_state) = if port.active { (4, 5) } else { (1, 3) };
        let common = PortAttributes {
            max_msg_sz: limits::MESSAGE as u32,
            gid_tbl_len: port.gids.len() as u32,
            pkey_tbl_len: limits::PKEYS,
            lid: port.lid,
            sm_lid: port.lid,
            state,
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
            LinkLayer::Ethernet => PortAttributes {
                link_layer: 2,
                port_cap_flags: PORT_HAS_IP_GIDS,
                flags: PORT_NEEDS_GRH,
                ..common
            },
        })
    }

    pub(super) fn gid(&self, port: u32, index: u32) -> Result<GidEntry> {
        let Port { gids, link_layer, .. } = self.port(port)?;
        let gid = gids.get(index as usize).ok_or(EINVAL)?.ok_or(ENODATA)?;
        let netdev_ifindex = if link_layer == LinkLayer::Ethernet { INTERFACE_INDEX } else { 0 };
        Ok(GidEntry { gid: gid.address, index, port, kind: gid.kind as u32, netdev_ifindex })
    }

    /// Every port's entries, without the holes.
    pub(super) fn gids(&self) -> Vec<GidEntry> {
        let ports = self.card().ports.into_iter().zip(1..);
        let places = ports.flat_map(|(port, number)| {
            (0..port.gids.len() as u32).map(move |index| (number, index))
        });
        places.filter_map(|(port, index)| self.gid(port, index).ok()).collect()
    }
}
