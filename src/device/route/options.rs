//! The overrides, and their encodings in `ibv_qp_attr`.

use super::{Address, MAX_NUMBER};
use crate::provider::Path;
#[cfg(feature = "std")]
use crate::provider::Route;
use crate::types::partition_of;
use crate::{Device, Error, Gid, GidType, Mtu};
use core::net::IpAddr;
use core::time::Duration;

/// Overrides for the values that a queue pair otherwise chooses or negotiates.
///
/// A value out of range is reported when the queue pair is created.
///
/// ```
/// use bluebell::route::RouteOptions;
/// use core::net::{IpAddr, Ipv4Addr};
///
/// let storage_network = IpAddr::from(Ipv4Addr::new(192, 0, 2, 7));
/// let route = RouteOptions::new().gid(storage_network).traffic_class(106).rnr_retries(Some(3));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct RouteOptions {
    pub(super) port: Option<u8>,
    pub(super) gid: Option<Gid>,
    pub(super) gid_type: Option<GidType>,
    pub(super) gid_index: Option<u8>,
    /// The index of the network interface that the device was opened by.
    pub(super) interface: Option<u32>,
    pub(super) pkey: Option<u16>,
    pub(super) global_header: Option<bool>,
    pub(super) max_mtu: Mtu,
    pub(super) max_read_depth: u8,
    pub(super) first_psn: Option<u32>,
    ack_timeout: Duration,
    pub(super) retries: u8,
    rnr_retries: Option<u8>,
    rnr_timer: Duration,
    pub(super) traffic_class: u8,
    pub(super) service_level: u8,
    pub(super) flow_label: u32,
    pub(super) hop_limit: u8,
    pub(super) hints: Hints,
}

/// What a handshake knows that helps to choose among GIDs. Hints never rule one out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hints {
    /// Whether the peer's address comes from a handshake, and so is the peer's own account of itself.
    pub(super) in_handshake: bool,
    /// The address that the kernel's routes chose for a TCP connection to the peer.
    pub(super) local_ip: Option<IpAddr>,
    pub(super) peer: Option<Address>,
}

impl Default for RouteOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl RouteOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            port: None,
            gid: None,
            gid_type: None,
            gid_index: None,
            interface: None,
            pkey: None,
            global_header: None,
            max_mtu: Mtu::Bytes4096,
            max_read_depth: u8::MAX,
            first_psn: None,
            ack_timeout: Duration::from_millis(268),
            retries: 7,
            rnr_retries: None,
            rnr_timer: Duration::from_micros(640),
            traffic_class: 0,
            service_level: 0,
            flow_label: 0,
            hop_limit: 64,
            hints: Hints { in_handshake: false, local_ip: None, peer: None },
        }
    }

    /// Uses this port, and not the active one with the best GID.
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Sends from this GID or IP address, whichever slot of the table it is in.
    pub fn gid(self, gid: impl Into<Gid>) -> Self {
        Self { gid: Some(gid.into()), ..self }
    }

    /// Uses only GIDs of this type. By default RoCE v2 comes before v1.
    pub fn gid_type(self, gid_type: GidType) -> Self {
        Self { gid_type: Some(gid_type), ..self }
    }

    /// Uses this slot of the GID table. Prefer [`gid`](Self::gid): slots change when a link flaps.
    pub fn gid_index(self, index: u8) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Uses this InfiniBand partition, whichever slot it is in; the membership bit is ignored. By
    /// default it is the first of which the port is a full member, or the one that the peer has chosen.
    pub fn pkey(self, pkey: u16) -> Self {
        Self { pkey: Some(pkey), ..self }
    }

    /// Puts a global routing header on InfiniBand packets, in both directions, even if neither port
    /// says that it needs one. RoCE always has one.
    pub fn global_header(self, forced: bool) -> Self {
        Self { global_header: Some(forced), ..self }
    }

    /// Caps the path MTU, which is otherwise the smaller of the two ports'.
    pub fn max_mtu(self, max_mtu: Mtu) -> Self {
        Self { max_mtu, ..self }
    }

    /// Caps the READs and atomics in flight in each direction, from 1. They are otherwise as many
    /// as both devices allow. Either way the number is rounded down to a power of two.
    pub fn max_read_depth(self, max_read_depth: u8) -> Self {
        Self { max_read_depth, ..self }
    }

    /// Starts from this 24-bit packet sequence number, and not from a random one.
    pub fn first_psn(self, psn: u32) -> Self {
        Self { first_psn: Some(psn), ..self }
    }

    /// How long the device waits for an acknowledgement before it sends again; 268 ms by default.
    ///
    /// It is rounded up to 4.096 µs times a power of two, within 8 µs to 2.4 hours. A card's firmware
    /// may wait longer than a short timeout asks; `cargo xtask hw-test` measures that.
    pub fn ack_timeout(self, ack_timeout: Duration) -> Self {
        Self { ack_timeout, ..self }
    }

    /// How often an unacknowledged packet is sent again, up to the default of 7.
    ///
    /// Soft-RoCE takes 7 for no limit (Linux's `rxe_comp.c`), so there only keepalives find a dead peer.
    pub fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// How often a message is sent again when the peer has no receive posted, up to 6.
    ///
    /// The default, `None`, sets no limit. Keepalives wait behind such a message, so on a
    /// connection the stall still ends, at the keepalive timeout.
    pub fn rnr_retries(self, rnr_retries: Option<u8>) -> Self {
        Self { rnr_retries, ..self }
    }

    /// How long the *peer* is told to wait when this end has no receive posted; 0.64 ms by default.
    ///
    /// It is rounded up to one of 32 steps, within 10 µs to 655 ms.
    pub fn rnr_timer(self, rnr_timer: Duration) -> Self {
        Self { rnr_timer, ..self }
    }

    /// The traffic class; on RoCE v2, the DSCP times four plus the ECN bits. Zero by default.
    pub fn traffic_class(self, traffic_class: u8) -> Self {
        Self { traffic_class, ..self }
    }

    /// The service level, up to 15; on Ethernet, the VLAN priority. Zero by default.
    pub fn service_level(self, service_level: u8) -> Self {
        Self { service_level, ..self }
    }

    /// The 20-bit flow label, from which RoCE v2 takes its UDP source port. The default of zero
    /// leaves that to the driver.
    pub fn flow_label(self, flow_label: u32) -> Self {
        Self { flow_label, ..self }
    }

    /// The hop limit of an InfiniBand global header, from 1; 64 by default.
    ///
    /// It does nothing on RoCE v2, where Linux puts the IP route's own in its place (`verbs.c`,
    /// `ib_resolve_unicast_gid_dmac`): set that with `ip route ... hoplimit`.
    pub fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit, ..self }
    }

    pub(crate) fn hinted(self, local_ip: Option<IpAddr>, peer: Option<Address>) -> Self {
        Self { hints: Hints { in_handshake: true, local_ip, peer }, ..self }
    }

    /// Fills in the connection manager's choice, as far as these options make none.
    #[cfg(feature = "std")]
    pub(crate) fn or_resolved(self, path: &Path, pkey: u16) -> Self {
        let path = self.applied_to_path(*path);
        let options = Self {
            service_level: path.service_level,
            traffic_class: path.global.map_or(self.traffic_class, |global| global.traffic_class),
            pkey: self.pkey.or(Some(pkey).filter(|&pkey| pkey != crate::types::DEFAULT_PKEY)),
            ..self
        };
        let gid_index = path.global.map(|global| global.gid_index);
        if options.names_a_place() {
            options
        } else {
            Self { port: Some(path.port), gid_index, ..options }
        }
    }

    pub(crate) fn names_a_place(&self) -> bool {
        self.port.is_some() || self.gid.is_some() || self.gid_index.is_some()
    }

    /// Replaces the connection manager's timers, which are slow: 655 ms after "receiver not ready", and
    /// 2.1 s or more for an acknowledgement (Linux's `cm.c`, `cm_init_qp_rtr_attr` and `cm_ack_timeout`).
    #[cfg(feature = "std")]
    pub(crate) fn applied_to(&self, route: Route) -> Route {
        Route {
            path: self.applied_to_path(route.path),
            timeout: self.timeout_code(),
            retries: self.retries,
            rnr_retries: self.rnr_retries_code(),
            rnr_timer: self.rnr_timer_code(),
            ..route
        }
    }

    /// A traffic class or a service level that is set here comes before the connection manager's.
    pub(super) fn applied_to_path(&self, mut path: Path) -> Path {
        let or = |ours: u8, theirs: &mut u8| *theirs = if ours == 0 { *theirs } else { ours };
        or(self.service_level, &mut path.service_level);
        path.global.iter_mut().for_each(|global| or(self.traffic_class, &mut global.traffic_class));
        path
    }

    pub(in crate::device) fn on_interface(self, index: u32) -> Self {
        Self { interface: Some(index), ..self }
    }

    pub(in crate::device) fn or_pkey(self, pkey: u16) -> Self {
        Self { pkey: self.pkey.or(Some(pkey)), ..self }
    }

    /// Without any choice of a port or a GID.
    pub(in crate::device) fn anywhere(self) -> Self {
        Self { port: None, gid: None, gid_index: None, interface: None, ..self }
    }

    /// Fills in what the device was opened with. A port or a GID that is named here replaces that
    /// whole choice, since the two could contradict each other.
    pub(super) fn or_defaults_of(&self, device: &Device) -> Self {
        let Some(origin) = device.0.origin.get() else { return self.clone() };
        let defaults = &origin.route;
        let Self { port, gid, gid_index, interface, .. } =
            *if self.names_a_place() { self } else { defaults };
        let (pkey, global_header) =
            (self.pkey.or(defaults.pkey), self.global_header.or(defaults.global_header));
        Self { port, gid, gid_index, interface, pkey, global_header, ..self.clone() }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        if self.pkey.is_some_and(|pkey| partition_of(pkey) == 0) {
            return Err(Error::Invalid { field: "pkey", problem: "names no partition" });
        }
        let psn = self.first_psn.unwrap_or(0);
        Error::check_range("first_psn", psn as usize, 0..=MAX_NUMBER as usize)?;
        Error::check_range("max_read_depth", self.max_read_depth.into(), 1..=255)?;
        Error::check_range("retries", self.retries.into(), 0..=7)?;
        Error::check_range("rnr_retries", self.rnr_retries.unwrap_or(0).into(), 0..=6)?;
        Error::check_range("service_level", self.service_level.into(), 0..=15)?;
        Error::check_range("flow_label", self.flow_label as usize, 0..=0xf_ffff)?;
        Error::check_range("hop_limit", self.hop_limit.into(), 1..=255)
    }

    /// The timeout is 4.096 µs × 2^code. Code 0 would mean for ever.
    pub(super) fn timeout_code(&self) -> u8 {
        (1..31).find(|code| Duration::from_nanos(4096 << code) >= self.ack_timeout).unwrap_or(31)
    }

    /// Code 7 means no limit.
    pub(super) fn rnr_retries_code(&self) -> u8 {
        self.rnr_retries.unwrap_or(7)
    }

    /// Codes 1 to 31 go 10, 20, 30, 40, 60, 80, 120 µs and so on, and code 0 is the longest
    /// (Linux `enum ib_rnr_timeout`).
    pub(super) fn rnr_timer_code(&self) -> u8 {
        let micros = |code: u8| match code {
            1 => 10,
            _ if code.is_multiple_of(2) => 10 << (code / 2),
            _ => 15 << (code / 2),
        };
        (1..32).find(|&code| Duration::from_micros(micros(code)) >= self.rnr_timer).unwrap_or(0)
    }
}
