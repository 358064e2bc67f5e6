//! The choice of a port, a GID and a partition.

use super::partition::{Slot, Table};
use super::{RouteError, RouteOptions, Source};
use crate::types::{DEFAULT_PKEY, partition_of};
use crate::{Device, Error, GidEntry, GidType, PortInfo, PortState};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

impl RouteOptions {
    /// The port, GID and partition that a queue pair with these options would get now.
    ///
    /// Among the entries that the options allow, this network namespace's come before another's,
    /// RoCE v2 before v1, a routable address before a link-local one, IPv4 before IPv6, and then the
    /// lowest port and slot. A handshake also favours an entry that can reach the peer's, and the
    /// address of its own TCP connection.
    pub fn source(&self, device: &Device) -> Result<Source, Error> {
        let mut outcome = self.or_defaults_of(device).source_on(device);
        if let Err(Error::Route(error)) = &mut outcome {
            error.name_others(device.others(|other| self.source_on(other).ok()));
        }
        outcome
    }

    /// As [`source`](Self::source), whatever the device was opened with.
    pub(in crate::device) fn source_on(&self, device: &Device) -> Result<Source, Error> {
        let numbers = self.port.map_or(1..=device.info().ports, |port| port..=port);
        let ports = numbers.map(|port| device.port(port)).collect::<Result<Vec<_>, _>>()?;
        let active = || ports.iter().filter(|port| port.state == PortState::Active);
        let (name, others) = (device.info().name.clone(), Vec::new());
        if active().next().is_none() {
            return Err(RouteError::NoActivePort { device: name, ports, others }.into());
        }
        let in_partition = |port: &PortInfo| Some((*port, self.slot_in(Table { device, port })?));
        let members: Vec<_> = active().filter_map(in_partition).collect();
        if members.is_empty() {
            let slots = active().flat_map(|port| Table { device, port }.slots());
            let available = slots.map(|slot| slot.pkey).collect();
            let wanted = self.pkey;
            return Err(RouteError::NoPartition { device: name, wanted, available, others }.into());
        }
        let mut candidates = Vec::new();
        for (port, Slot { index: pkey_index, pkey }) in members {
            let gids = device.gids(port.number)?.into_iter();
            candidates.extend(gids.map(|gid| Source { port, gid, pkey, pkey_index }));
        }
        Ok(self.choose(&name, candidates)?)
    }

    /// The partition that the options name. Otherwise a responder follows the initiator if it can.
    fn slot_in(&self, table: Table<'_>) -> Option<Slot> {
        let Some(peer) = self.hints.peer.filter(|_| self.pkey.is_none()) else {
            return table.best(self.pkey);
        };
        // A peer states the default partition only as a limited member, and two of those cannot talk.
        let is_hopeless = |slot: &Slot| {
            slot.pkey == partition_of(DEFAULT_PKEY) && peer.partition() == Some(slot.pkey)
        };
        table
            .meeting(peer.partition())
            .filter(|slot| !is_hopeless(slot))
            .or_else(|| table.best(None))
    }

    pub(super) fn choose(
        &self,
        device: &str,
        candidates: Vec<Source>,
    ) -> Result<Source, RouteError> {
        let allowed = candidates.iter().filter(|source| self.allows(&source.gid));
        let best = allowed.min_by_key(|source| self.drawbacks(source)).copied();
        best.ok_or_else(|| RouteError::NoGid {
            device: device.into(),
            wanted: self.wanted(),
            candidates,
            others: Vec::new(),
        })
    }

    fn allows(&self, entry: &GidEntry) -> bool {
        self.gid.is_none_or(|gid| gid == entry.gid)
            && self.gid_type.is_none_or(|kind| kind == entry.gid_type)
            && self.gid_index.is_none_or(|index| index == entry.index)
            && self.interface.is_none_or(|index| index == entry.interface && !entry.foreign)
    }

    /// What speaks against a source, the weightiest first.
    fn drawbacks(&self, source: &Source) -> [bool; 9] {
        let (entry, peer) = (&source.gid, self.hints.peer);
        let on_ethernet = entry.gid_type != GidType::InfiniBand;
        [
            peer.is_some_and(|peer| !peer.is_reachable_from(entry)),
            peer.is_some_and(|peer| peer.is_in_another_subnet_than(entry)),
            entry.foreign,
            entry.gid_type == GidType::RoceV1,
            on_ethernet && peer.is_some_and(|peer| peer.gid().is_routable() != entry.is_routable()),
            self.hints.local_ip.is_some_and(|ip| ip.to_canonical() != entry.gid.ip()),
            !entry.is_routable(),
            !source.is_full_member(),
            on_ethernet && entry.gid.ip().is_ipv6(),
        ]
    }

    fn wanted(&self) -> String {
        let gid = self.gid.map(|gid| format!(" {gid}"));
        let kind = self.gid_type.map(|kind| format!(" of type {kind}"));
        let index = self.gid_index.map(|index| format!(" at index {index}"));
        let interface = self.interface.map(|_| " on the interface that it was opened by".into());
        [gid, kind, index, interface].into_iter().flatten().collect()
    }
}
