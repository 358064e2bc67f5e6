//! The choice of a port and a GID.

use super::{RouteError, RouteOptions, Source};
use crate::{Device, Error, Gid, GidEntry, GidType, PortInfo, PortState};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

impl RouteOptions {
    /// The port and GID that a queue pair with these options would get now.
    ///
    /// Among the entries that the options allow, RoCE v2 comes before v1, a routable address before
    /// a link-local one, IPv4 before IPv6, and then the lowest port and slot. A handshake also
    /// favours an entry that can reach the peer's, and the address of its own TCP connection.
    pub fn source(&self, device: &Device) -> Result<Source, Error> {
        let numbers = self.port.map_or(1..=device.info().ports, |port| port..=port);
        let ports = numbers.map(|port| device.port(port)).collect::<Result<Vec<_>, _>>()?;
        let is_active = |port: &&PortInfo| port.state == PortState::Active;
        let name = &device.info().name;
        if !ports.iter().any(|port| is_active(&port)) {
            return Err(RouteError::NoActivePort { device: name.clone(), ports }.into());
        }
        let mut candidates = Vec::new();
        for &port in ports.iter().filter(is_active) {
            candidates
                .extend(device.gids(port.number)?.into_iter().map(|gid| Source { port, gid }));
        }
        Ok(self.choose(name, candidates)?)
    }

    pub(super) fn choose(
        &self,
        device: &str,
        candidates: Vec<Source>,
    ) -> Result<Source, RouteError> {
        let allowed = candidates.iter().filter(|source| self.allows(&source.gid));
        let best = allowed.min_by_key(|source| self.drawbacks(&source.gid)).copied();
        best.ok_or_else(|| RouteError::NoGid {
            device: device.into(),
            wanted: self.wanted(),
            candidates,
        })
    }

    fn allows(&self, entry: &GidEntry) -> bool {
        self.gid.is_none_or(|gid| gid == entry.gid)
            && self.gid_type.is_none_or(|kind| kind == entry.gid_type)
            && self.gid_index.is_none_or(|index| index == entry.index)
    }

    /// What speaks against an entry, the weightiest first.
    fn drawbacks(&self, entry: &GidEntry) -> [bool; 6] {
        let on_ethernet = entry.gid_type != GidType::InfiniBand;
        let peer = self.hints.peer;
        [
            peer.is_some_and(|peer| !peer.is_reachable_from(entry)),
            entry.gid_type == GidType::RoceV1,
            on_ethernet
                && peer.is_some_and(|peer| is_routable(peer.gid()) != is_routable(entry.gid)),
            self.hints.local_ip.is_some_and(|ip| ip.to_canonical() != entry.gid.ip()),
            on_ethernet && !is_routable(entry.gid),
            on_ethernet && entry.gid.ip().is_ipv6(),
        ]
    }

    fn wanted(&self) -> String {
        let gid = self.gid.map(|gid| format!(" {gid}"));
        let kind = self.gid_type.map(|kind| format!(" of type {kind}"));
        let index = self.gid_index.map(|index| format!(" at index {index}"));
        [gid, kind, index].into_iter().flatten().collect()
    }
}

fn is_routable(gid: Gid) -> bool {
    match gid.ip() {
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_loopback(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local() && !ip.is_loopback(),
    }
}
