//! How two queue pairs reach each other: port, GID, MTU, READ depth, timeouts and retries.
//!
//! The defaults need no help on most hosts. [`RouteOptions`] overrides each of them.

mod options;
mod partition;
mod select;
#[cfg(test)]
mod tests;

pub use crate::types::{Address, RouteError, Source};
pub use options::RouteOptions;

use crate::provider::{GlobalRoute, Path, Route};
use crate::types::{DEFAULT_PKEY, MAX_NUMBER, partition_of};
use crate::{Device, DeviceInfo, Error, Gid, GidType};
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt;
use partition::Table;

/// This end of a route, settled when its queue pair is created.
///
/// Nothing is cached between queue pairs, because an address can move to another slot of the GID
/// table whenever a link flaps.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    /// `None` only in tests of the arithmetic.
    device: Option<Device>,
    source: Source,
    options: RouteOptions,
    psn: u32,
    initiator_depth: u8,
    responder_depth: u8,
}

impl Local {
    pub(crate) fn resolve(device: &Device, options: &RouteOptions) -> Result<Self, Error> {
        options.validate()?;
        let (source, options) = (options.source(device)?, options.or_defaults_of(device));
        let local = Self::new(source, device.info(), &options, || device.random())?;
        Ok(Self { device: Some(device.clone()), ..local })
    }

    fn new(
        source: Source,
        device: &DeviceInfo,
        options: &RouteOptions,
        random: impl FnOnce() -> Result<[u8; 4], Error>,
    ) -> Result<Self, Error> {
        // A random first PSN keeps packets of an earlier connection from being taken for this one's.
        let psn = match options.first_psn {
            Some(psn) => psn,
            None => u32::from_le_bytes(random()?) & MAX_NUMBER,
        };
        Ok(Self {
            device: None,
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

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// The READs and atomics that this end may send, and those that it serves.
    #[cfg(feature = "std")]
    pub(crate) fn depths(&self) -> (u8, u8) {
        (round_down(self.initiator_depth), self.responder_depth)
    }

    /// A route that the connection manager has found, with this end's limits and timers.
    #[cfg(feature = "std")]
    pub(crate) fn adopt(&self, route: Route) -> Route {
        let (sends, serves) = self.depths();
        let initiator_depth = round_down(route.initiator_depth.min(sends));
        let responder_depth = round_down(route.responder_depth.min(serves));
        self.options.applied_to(Route { initiator_depth, responder_depth, ..route })
    }

    /// The way to a multicast group, with this end's quality of service.
    pub(crate) fn adopt_path(&self, path: Path) -> Path {
        self.options.applied_to_path(path)
    }

    pub(crate) fn address(&self, qpn: u32) -> Address {
        let Source { port, gid, pkey, .. } = self.source;
        Address::new(qpn, self.psn)
            .with_pkey(pkey)
            .with_global_header(gid.gid_type == GidType::InfiniBand && self.needs_global_header())
            .with_gid(gid.gid, gid.gid_type)
            .with_lid(port.lid)
            .with_mtu(port.mtu.min(self.options.max_mtu))
            .with_read_depth(self.responder_depth)
    }

    fn needs_global_header(&self) -> bool {
        self.source.port.grh_required || self.options.global_header == Some(true)
    }

    /// The slot of the P_Key table to use. A responder has chosen in view of the initiator's
    /// partition, and its choice is final, so an initiator follows it unless told otherwise.
    fn pkey_index_for(&self, peer: &Address) -> Result<u16, RouteError> {
        let Source { ref port, pkey, pkey_index, .. } = self.source;
        let RouteOptions { hints, pkey: pinned, .. } = self.options;
        let stated = peer.partition();
        let agrees = partition_of(pkey) == partition_of(stated.unwrap_or(DEFAULT_PKEY));
        let initiates = hints.in_handshake && hints.peer.is_none();
        let Some(device) = self.device.as_ref().filter(|_| initiates && !agrees) else {
            return Ok(pkey_index);
        };
        let table = Table { device, port };
        let index = match pinned {
            None => table.meeting(stated).map(|slot| slot.index),
            Some(_) => stated.is_none().then_some(pkey_index),
        };
        index.ok_or_else(|| RouteError::NoPartition {
            device: device.info().name.clone(),
            wanted: stated,
            available: pinned
                .map_or_else(|| table.slots().map(|slot| slot.pkey).collect(), |_| [pkey].into()),
            others: Vec::new(),
        })
    }

    /// Checks that packets from `source` can get to `peer`.
    fn check_reach(&self, source: &Source, peer: &Address) -> Result<(), RouteError> {
        let (ours, theirs, others) = (source.gid, *peer, Vec::new());
        if !peer.is_reachable_from(&ours) {
            return Err(RouteError::Unreachable { ours, theirs, others });
        }
        // An address that was built by hand can hold a router's LID.
        if self.options.hints.in_handshake && peer.is_in_another_subnet_than(&ours) {
            return Err(RouteError::OtherSubnet { ours, theirs, others });
        }
        Ok(())
    }

    /// Adds to `error` the host's other devices that can reach `peer`.
    fn naming_others(&self, mut error: RouteError, peer: &Address) -> RouteError {
        let mut options = RouteOptions::new().hinted(None, Some(*peer));
        options.pkey = peer.partition();
        let reaches = |other: &Device| {
            options.source_on(other).ok().filter(|source| self.check_reach(source, peer).is_ok())
        };
        error.name_others(self.device.iter().flat_map(|device| device.others(reaches)).collect());
        error
    }

    /// Puts a failure to reach `peer` down to the choice of device, if another would have done better.
    pub(crate) fn blame(&self, peer: &Address, cause: &dyn fmt::Display) -> Option<Error> {
        let device = self.device.as_ref()?;
        let others = device.better_for(peer, self.options.hints.local_ip);
        let (device, cause) = (device.info().name.clone(), cause.to_string());
        (!others.is_empty()).then(|| RouteError::WrongDevice { device, cause, others }.into())
    }

    /// Adds to an error of connecting to `peer`. On RoCE the kernel looks the next hop up in that step.
    pub(crate) fn explain(&self, peer: &Address, error: Error) -> Error {
        let is_unresolved = matches!(
            error,
            Error::Call { errno: libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, .. }
        );
        is_unresolved.then(|| self.blame(peer, &error)).flatten().unwrap_or(error)
    }

    pub(crate) fn route_to(&self, peer: &Address) -> Result<Route, Error> {
        peer.validate()?;
        let pkey_index = self
            .check_reach(&self.source, peer)
            .and_then(|()| self.pkey_index_for(peer))
            .map_err(|error| self.naming_others(error, peer))?;
        let Source { port, gid, .. } = self.source;
        let is_global = gid.gid_type != GidType::InfiniBand
            || self.needs_global_header()
            || peer.global_header()
            || peer.is_in_another_subnet_than(&gid);
        if is_global && peer.gid() == Gid::default() {
            let problem = "is missing, and packets to it need a global header";
            return Err(Error::Invalid { field: "the peer's GID", problem });
        }
        let options = &self.options;
        let path = Path {
            port: port.number,
            peer_lid: peer.lid(),
            global: is_global.then_some(GlobalRoute {
                peer_gid: peer.gid(),
                gid_index: gid.index,
                traffic_class: options.traffic_class,
                flow_label: options.flow_label,
                hop_limit: options.hop_limit,
            }),
            service_level: options.service_level,
        };
        Ok(Route {
            path,
            pkey_index,
            mtu: port.mtu.min(options.max_mtu).min(peer.mtu()),
            peer_qpn: peer.qpn(),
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
