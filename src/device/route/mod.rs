//! How two queue pairs reach each other: port, GID, MTU, READ depth, timeouts and retries.
//!
//! The defaults need no help on most hosts. [`RouteOptions`] overrides each of them.

mod options;
mod select;
#[cfg(test)]
mod tests;

pub(crate) use crate::os::random;
pub use crate::types::{Address, RouteError, Source};
pub use options::RouteOptions;

use crate::provider::{GlobalRoute, Route};
use crate::types::MAX_NUMBER;
use crate::{Device, DeviceInfo, Error, Gid, GidType};

/// This end of a route, settled when its queue pair is created.
///
/// Nothing is cached between queue pairs, because an address can move to another slot of the GID
/// table whenever a link flaps.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    source: Source,
    options: RouteOptions,
    psn: u32,
    initiator_depth: u8,
    responder_depth: u8,
}

impl Local {
    pub(crate) fn resolve(device: &Device, options: &RouteOptions) -> Result<Self, Error> {
        options.validate()?;
        Self::new(options.source(device)?, device.info(), options)
    }

    fn new(source: Source, device: &DeviceInfo, options: &RouteOptions) -> Result<Self, Error> {
        // A random first PSN keeps packets of an earlier connection from being taken for this one's.
        let psn = match options.first_psn {
            Some(psn) => psn,
            None => u32::from_le_bytes(random()?) & MAX_NUMBER,
        };
        Ok(Self {
            source,
            options: options.clone(),
            psn,
            initiator_depth: device.max_initiator_depth.min(options.max_read_depth),
            responder_depth: round_down(device.max_responder_depth.min(options.max_read_depth)),
        })
    }

    pub(crate) fn port(&self) -> u8 {
        self.source.port.number
    }

    pub(crate) fn address(&self, qpn: u32) -> Address {
        let Source { port, gid } = self.source;
        Address::new(qpn, self.psn)
            .with_gid(gid.gid, gid.gid_type)
            .with_lid(port.lid)
            .with_mtu(port.mtu.min(self.options.max_mtu))
            .with_read_depth(self.responder_depth)
    }

    pub(crate) fn route_to(&self, peer: &Address) -> Result<Route, Error> {
        peer.validate()?;
        let Source { port, gid } = self.source;
        if !peer.is_reachable_from(&gid) {
            return Err(RouteError::Unreachable { ours: gid, theirs: *peer }.into());
        }
        let other_subnet = peer.gid() != Gid::default() && peer.gid().0[..8] != gid.gid.0[..8];
        let is_global = gid.gid_type != GidType::InfiniBand || port.grh_required || other_subnet;
        let options = &self.options;
        Ok(Route {
            port: port.number,
            mtu: port.mtu.min(options.max_mtu).min(peer.mtu()),
            peer_qpn: peer.qpn(),
            peer_lid: peer.lid(),
            global: is_global.then_some(GlobalRoute {
                peer_gid: peer.gid(),
                gid_index: gid.index,
                traffic_class: options.traffic_class,
                flow_label: options.flow_label,
                hop_limit: options.hop_limit,
            }),
            service_level: options.service_level,
            send_psn: self.psn,
            receive_psn: peer.psn(),
            initiator_depth: round_down(self.initiator_depth.min(peer.read_depth())),
            responder_depth: self.responder_depth,
            timeout: options.timeout_code(),
            retries: options.retries,
            rnr_retries: options.rnr_retries_code(),
            rnr_timer: options.rnr_timer_code(),
        })
    }
}

/// A card keeps a READ depth as a power of two, and releases of Linux differ in which way they round
/// (mlx5 `qp.c`, `log_sra_max`). Any other depth could go up at this end and down at the peer's.
fn round_down(depth: u8) -> u8 {
    depth.checked_ilog2().map_or(0, |log| 1 << log)
}
