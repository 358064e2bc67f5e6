//! Translation between the library's terms and the simulator's, which shares no type with it.

use super::CardOptions;
use super::card::PORT;
use crate::provider::{AsyncEvent, Route};
use crate::{
    Access, DeviceInfo, Error, Gid, GidEntry, GidType, LinkLayer, Mtu, Placement, PortInfo,
    PortState,
};
use alloc::format;
use alloc::vec::Vec;
use bluebell_sim::{self as sim, AsyncKind, GidKind, limits};

pub(super) fn card(index: u8, options: &CardOptions) -> Result<sim::CardConfig, Error> {
    if !matches!(options.cqe_size, 64 | 128) {
        return Err(Error::Invalid { field: "cqe_size", problem: "must be 64 or 128" });
    }
    Error::check_range("max_inline", options.max_inline, 0..=CardOptions::new().max_inline)?;
    let link_layer = match options.link_layer {
        LinkLayer::InfiniBand => sim::LinkLayer::InfiniBand,
        LinkLayer::Ethernet => sim::LinkLayer::Ethernet,
    };
    let mut config = sim::CardConfig::new(index, link_layer);
    config.read_depth = options.read_depth;
    config.reuse_keys = options.reuse_keys;
    config.placement = match options.placement {
        Placement::Unordered => sim::Placement::Any,
        Placement::Within128Bytes => sim::Placement::Blocks,
        Placement::WholeMessage => sim::Placement::InOrder,
    };
    for port in &mut config.ports {
        port.mtu = options.mtu.bytes() as u32;
        if options.gids.is_some() {
            port.gids.clear();
        }
        for entry in options.gids.iter().flatten() {
            port.gids.resize(port.gids.len().max(usize::from(entry.index) + 1), None);
            port.gids[usize::from(entry.index)] = Some(gid(entry.gid, entry.gid_type));
        }
    }
    Ok(config)
}

pub(super) fn gid(gid: Gid, kind: GidType) -> sim::Gid {
    let kind = match kind {
        GidType::InfiniBand => GidKind::InfiniBand,
        GidType::RoceV1 => GidKind::RoceV1,
        GidType::RoceV2 => GidKind::RoceV2,
    };
    sim::Gid { address: gid.0, kind }
}

pub(super) fn gid_entries(port: &sim::Port) -> Vec<GidEntry> {
    let entry = |(index, slot): (u8, &Option<sim::Gid>)| {
        let sim::Gid { address, kind } = (*slot)?;
        let kind = match kind {
            GidKind::InfiniBand => GidType::InfiniBand,
            GidKind::RoceV1 => GidType::RoceV1,
            GidKind::RoceV2 => GidType::RoceV2,
        };
        Some(GidEntry { index, gid: Gid(address), gid_type: kind })
    };
    (0..=u8::MAX).zip(&port.gids).filter_map(entry).collect()
}

pub(super) fn port_info(port: &sim::Port, options: &CardOptions) -> PortInfo {
    PortInfo {
        number: PORT,
        state: if port.active { PortState::Active } else { PortState::Down },
        link_layer: options.link_layer,
        mtu: options.mtu,
        max_mtu: Mtu::Bytes4096,
        lid: port.lid,
        max_message: 1 << 30,
        grh_required: false,
    }
}

/// A ConnectX-5's identity and limits.
pub(super) fn device_info(index: u8, config: &sim::CardConfig) -> DeviceInfo {
    DeviceInfo {
        name: format!("sim_{index}"),
        firmware: env!("CARGO_PKG_VERSION").into(),
        vendor_id: 0x2c9,
        part_id: 4119,
        guid: config.guid,
        simulated: true,
        ports: PORT,
        numa_node: None,
        max_queue_depth: limits::RING_ENTRIES as usize,
        max_shared_queue_depth: limits::RING_ENTRIES as usize - 1,
        max_segments: 30,
        max_completions: limits::CQ_ENTRIES as usize - 1,
        max_initiator_depth: config.read_depth,
        max_responder_depth: config.read_depth,
        atomics: true,
    }
}

pub(super) fn access(access: Access, relaxed_ordering: bool) -> sim::Access {
    let mut rights = sim::Access::LOCAL_WRITE;
    rights.set(sim::Access::REMOTE_WRITE, access.contains(Access::REMOTE_WRITE));
    rights.set(sim::Access::REMOTE_READ, access.contains(Access::REMOTE_READ));
    rights.set(sim::Access::REMOTE_ATOMIC, access.contains(Access::REMOTE_ATOMIC));
    rights.set(sim::Access::RELAXED_ORDERING, relaxed_ordering);
    rights
}

pub(super) fn attributes(route: &Route) -> sim::QpAttributes {
    let global = route.global.map(|global| sim::GlobalRoute {
        gid: global.peer_gid.0,
        source_index: global.gid_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
    });
    let (port, lid, service_level) = (route.port, route.peer_lid, route.service_level);
    sim::QpAttributes {
        path: sim::Path { port, lid, service_level, global },
        mtu: route.mtu.bytes() as u32,
        peer_qpn: route.peer_qpn,
        send_psn: route.send_psn,
        receive_psn: route.receive_psn,
        initiator_depth: route.initiator_depth,
        responder_depth: route.responder_depth,
        timeout: route.timeout,
        retry_count: route.retries,
        rnr_retry: route.rnr_retries,
        min_rnr_timer: route.rnr_timer,
        ..Default::default()
    }
}

pub(super) fn event(kind: AsyncKind, element: u32) -> Option<AsyncEvent> {
    let port = element as u8;
    Some(match kind {
        AsyncKind::PortActive => AsyncEvent::PortActive { port },
        AsyncKind::PortError => AsyncEvent::PortDown { port },
        AsyncKind::GidChange => AsyncEvent::AddressChanged { port },
        AsyncKind::QpFatal | AsyncKind::QpRequestError | AsyncKind::QpAccessError => {
            AsyncEvent::QueuePairFailed { qpn: element }
        }
        AsyncKind::LastWqeReached => AsyncEvent::LastReceive { qpn: element },
        AsyncKind::DeviceFatal => AsyncEvent::DeviceFailed,
        _ => return None,
    })
}
