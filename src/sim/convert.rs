//! Translation between the library's terms and the simulator's, which shares no type with it.

use super::CardOptions;
use crate::provider::{AsyncEvent, Path, Route};
use crate::{
    Access, DeviceInfo, Error, Gid, GidEntry, GidType, LinkLayer, Mtu, Placement, PortInfo,
    PortState,
};
use alloc::vec::Vec;
use bluebell_sim::{self as sim, AsyncKind, GidKind, limits};

pub(super) fn card(
    config: sim::CardConfig,
    options: &CardOptions,
) -> Result<sim::CardConfig, Error> {
    if !matches!(options.cqe_size, 64 | 128) {
        return Err(Error::Invalid { field: "cqe_size", problem: "must be 64 or 128" });
    }
    Error::check_range("max_inline", options.max_inline, 0..=CardOptions::new().max_inline)?;
    let placement = match options.placement {
        Placement::Unordered => sim::Placement::Any,
        Placement::Within128Bytes => sim::Placement::Blocks,
        Placement::WholeMessage => sim::Placement::InOrder,
    };
    let &CardOptions { read_depth, reuse_keys, windows, .. } = options;
    Ok(sim::CardConfig { placement, read_depth, reuse_keys, windows, ..config })
}

pub(super) fn adjust_port(port: &mut sim::Port, options: &CardOptions) {
    port.mtu = options.mtu.bytes() as u32;
    if options.gids.is_some() {
        port.gids.clear();
    }
    for entry in options.gids.iter().flatten() {
        let index = usize::from(entry.index);
        port.gids.resize(port.gids.len().max(index + 1), None);
        port.gids[index] = Some(sim::GidEntry::new(gid(entry.gid, entry.gid_type)));
    }
}

pub(super) fn link_layer(link_layer: LinkLayer) -> sim::LinkLayer {
    match link_layer {
        LinkLayer::InfiniBand => sim::LinkLayer::InfiniBand,
        LinkLayer::Ethernet => sim::LinkLayer::Ethernet,
    }
}

pub(super) fn port_state(state: PortState) -> sim::PortState {
    match state {
        PortState::Down => sim::PortState::Down,
        PortState::Initializing => sim::PortState::Init,
        PortState::Armed => sim::PortState::Armed,
        PortState::Active => sim::PortState::Active,
    }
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
    let entry = |(index, slot): (u8, &Option<sim::GidEntry>)| {
        let entry = slot.as_ref().filter(|entry| entry.standing != sim::Standing::Unreadable)?;
        let sim::Gid { address, kind } = entry.gid;
        let kind = match kind {
            GidKind::InfiniBand => GidType::InfiniBand,
            GidKind::RoceV1 => GidType::RoceV1,
            GidKind::RoceV2 => GidType::RoceV2,
        };
        let foreign = entry.standing == sim::Standing::Foreign;
        let interface = entry.interface.as_ref().map_or(0, |(_, index)| *index);
        Some(GidEntry { foreign, interface, ..GidEntry::new(index, Gid(address), kind) })
    };
    (0..=u8::MAX).zip(&port.gids).filter_map(entry).collect()
}

pub(super) fn port_info(number: u8, port: &sim::Port) -> PortInfo {
    PortInfo {
        number,
        state: match port.state {
            sim::PortState::Down => PortState::Down,
            sim::PortState::Init => PortState::Initializing,
            sim::PortState::Armed => PortState::Armed,
            sim::PortState::Active => PortState::Active,
        },
        link_layer: match port.link_layer {
            sim::LinkLayer::InfiniBand => LinkLayer::InfiniBand,
            sim::LinkLayer::Ethernet => LinkLayer::Ethernet,
        },
        mtu: Mtu::from_bytes(port.mtu as usize).unwrap_or(Mtu::Bytes4096),
        max_mtu: Mtu::Bytes4096,
        lid: port.assigned_lid(),
        max_message: limits::MESSAGE as u32,
        grh_required: port.needs_global_header,
    }
}

/// A card's identity, with a ConnectX-5's limits.
pub(super) fn device_info(config: &sim::CardConfig) -> DeviceInfo {
    DeviceInfo {
        name: config.name.clone(),
        firmware: env!("CARGO_PKG_VERSION").into(),
        vendor_id: config.vendor_id,
        part_id: config.part_id,
        guid: config.guid,
        simulated: true,
        ports: config.ports.len() as u8,
        numa_node: None,
        max_queue_depth: limits::RING_ENTRIES as usize,
        max_shared_queue_depth: limits::RING_ENTRIES as usize - 1,
        max_segments: 30,
        max_completions: limits::CQ_ENTRIES as usize - 1,
        max_initiator_depth: config.read_depth,
        max_responder_depth: config.read_depth,
        atomics: true,
        windows: config.windows,
        timestamps: true,
    }
}

pub(super) fn access(access: Access, relaxed_ordering: bool) -> sim::Access {
    let mut rights = sim::Access::LOCAL_WRITE | sim::Access::WINDOW_BIND;
    rights.set(sim::Access::REMOTE_WRITE, access.contains(Access::REMOTE_WRITE));
    rights.set(sim::Access::REMOTE_READ, access.contains(Access::REMOTE_READ));
    rights.set(sim::Access::REMOTE_ATOMIC, access.contains(Access::REMOTE_ATOMIC));
    rights.set(sim::Access::RELAXED_ORDERING, relaxed_ordering);
    rights
}

pub(super) fn path(path: &Path) -> sim::Path {
    let global = path.global.map(|global| sim::GlobalRoute {
        gid: global.peer_gid.0,
        source_index: global.gid_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
    });
    sim::Path { port: path.port, lid: path.peer_lid, service_level: path.service_level, global }
}

pub(super) fn attributes(route: &Route) -> sim::QpAttributes {
    sim::QpAttributes {
        path: path(&route.path),
        mtu: route.mtu.bytes() as u32,
        pkey_index: route.pkey_index,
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
