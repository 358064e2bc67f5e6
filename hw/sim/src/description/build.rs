//! From a description to cards, with addresses of their own wherever it names none.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use super::{Device, Host, Prefix, Transport};
use crate::config::{DEFAULT_NETWORK, GID_SLOTS, Number};
use crate::interfaces::{LOOPBACK, LOOPBACK_INDEX};
use crate::{
    CardConfig, Gid, GidEntry, GidKind, Interface, Interfaces, LinkLayer, Port, PortState, Standing,
};

/// An index that is too high to name an interface of this namespace.
const ABSENT_INDEX: u32 = 30_000;

/// What a described host consists of.
#[derive(Debug)]
pub struct Hardware {
    /// Its cards, ready to plug in.
    pub cards: Vec<CardConfig>,
    /// The interfaces that its description names.
    pub interfaces: Interfaces,
}

/// Another host already has one of a description's addresses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{device} port {port} has {address}, which another host has on the network {network:?}")]
pub struct Clash {
    device: String,
    port: u8,
    address: String,
    network: String,
}

/// An address by which a port is found on its network.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Lid(u16),
    Gid([u8; 16]),
}

fn claims(port: &Port) -> impl Iterator<Item = Claim> {
    // Virtual functions share a LID, and those that have no GUID yet share a GID.
    let has_lid = !matches!(port.lid, 0 | u16::MAX) && !port.needs_global_header;
    let own = port.gids.iter().flatten().filter(|entry| entry.standing == Standing::Own);
    let gids = own.map(|entry| entry.gid.address).filter(|gid| gid[8..] != [0; 8]);
    gids.map(Claim::Gid).chain(has_lid.then_some(Claim::Lid(port.lid)))
}

fn gid_of(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn is_link_local(prefix: &Prefix) -> bool {
    matches!(prefix.address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Hands out the numbers whose default addresses nobody has.
struct Numbers {
    taken: BTreeSet<Claim>,
    last: u16,
}

impl Numbers {
    fn new(host: &Host, present: &[CardConfig]) -> Self {
        let mut taken = BTreeSet::new();
        let guid = |guid: u64| Claim::Gid(Number::link_local_of(guid));
        for card in present {
            taken.insert(guid(card.guid));
            taken.extend(card.ports.iter().flat_map(claims));
            taken.extend(card.ports.iter().map(|port| Claim::Lid(port.lid)));
        }
        taken.extend(host.devices.iter().filter_map(|device| Some(guid(device.guid?.0))));
        for port in host.devices.iter().flat_map(|device| &device.ports) {
            let addresses = port.gids.iter().flatten().filter_map(|gid| gid.address);
            taken.extend(addresses.map(gid_of).map(Claim::Gid).chain(port.lid.map(Claim::Lid)));
        }
        let addresses = host.interfaces.iter().flat_map(|interface| &interface.addresses);
        taken.extend(addresses.map(|prefix| Claim::Gid(gid_of(prefix.address))));
        Self { taken, last: 0 }
    }

    fn next(&mut self) -> Number {
        let is_free = |number: &Number| {
            [Claim::Lid(number.0), Claim::Gid(number.link_local()), Claim::Gid(number.routable())]
                .iter()
                .all(|claim| !self.taken.contains(claim))
        };
        let free = (self.last.saturating_add(1)..u16::MAX).map(Number).find(is_free);
        // If there is none, the last is given twice, and that is reported as a clash.
        self.last = free.map_or(self.last, |number| number.0);
        Number(self.last)
    }
}

impl Host {
    /// Its hardware, for a fabric that has the cards `present`. `real_index` finds an interface
    /// that the description names and does not describe.
    pub fn build(
        &self,
        present: &[CardConfig],
        real_index: &dyn Fn(&str) -> Option<u32>,
    ) -> Result<Hardware, Clash> {
        let numbers = Numbers::new(self, present);
        let mut builder = Builder { numbers, interfaces: self.numbered_interfaces(), real_index };
        let cards: Vec<_> = self.devices.iter().map(|device| builder.card(device)).collect();
        check_clashes(&cards, present)?;
        for port in cards.iter().flat_map(|card| &card.ports) {
            let is_its = |it: &&mut Interface| port.interface.as_ref() == Some(&it.name);
            // An IPoIB parent interface is in the partition of slot 0.
            if port.link_layer == LinkLayer::InfiniBand
                && let Some(interface) = builder.interfaces.iter_mut().find(is_its)
                && let (Some(Some(entry)), Some(&pkey)) = (port.gids.first(), port.pkeys.first())
            {
                interface.put_on_infiniband(entry.gid.address, pkey);
            }
        }
        Ok(Hardware { cards, interfaces: Interfaces::new(builder.interfaces) })
    }

    fn numbered_interfaces(&self) -> Vec<Interface> {
        let given: BTreeSet<_> = self.interfaces.iter().filter_map(|it| it.index).collect();
        let mut free = (LOOPBACK_INDEX + 1..).filter(|index| !given.contains(index));
        let numbered = self.interfaces.iter().cloned().map(|it| Interface {
            name: it.name,
            index: it.index.or_else(|| free.next()).unwrap_or(ABSENT_INDEX),
            addresses: it.addresses,
            routes: it.routes,
            infiniband: None,
        });
        numbered.collect()
    }
}

fn check_clashes(cards: &[CardConfig], present: &[CardConfig]) -> Result<(), Clash> {
    fn placed(port: &Port) -> impl Iterator<Item = (&str, LinkLayer, Claim)> {
        claims(port).map(|claim| (&*port.network, port.link_layer, claim))
    }
    let taken: BTreeSet<_> = present.iter().flat_map(|card| &card.ports).flat_map(placed).collect();
    for card in cards {
        for (number, port) in (1..).zip(&card.ports) {
            let Some((.., claim)) = placed(port).find(|it| taken.contains(it)) else { continue };
            let address = match claim {
                Claim::Lid(lid) => format!("LID {lid}"),
                Claim::Gid(gid) => format!("the address {}", Ipv6Addr::from(gid).to_canonical()),
            };
            let (device, network) = (card.name.clone(), port.network.clone());
            return Err(Clash { device, port: number, address, network });
        }
    }
    Ok(())
}

struct Builder<'a> {
    numbers: Numbers,
    interfaces: Vec<Interface>,
    real_index: &'a dyn Fn(&str) -> Option<u32>,
}

impl Builder<'_> {
    fn card(&mut self, device: &Device) -> CardConfig {
        let numbers: Vec<_> = device.ports.iter().map(|_| self.numbers.next()).collect();
        let usual = CardConfig::numbered(numbers.first().copied().unwrap_or(Number(0)));
        let rc = device.rc.unwrap_or(device.transport == Transport::InfiniBand);
        let port = |(described, number): (&super::Port, Number)| {
            let mut port = self.port(described, number);
            if described.gids.is_none() && described.link == LinkLayer::InfiniBand {
                // A card's ports have consecutive GUIDs, the first being the node's.
                let first = numbers[0].0;
                let guid = device.guid.map(|guid| guid.0.wrapping_add((number.0 - first).into()));
                let address = Number::link_local_of(guid.unwrap_or(number.guid()));
                port.gids[0] = Some(GidEntry::new(Gid { address, kind: GidKind::InfiniBand }));
            } else if !rc && described.gids.as_ref().is_none_or(Vec::is_empty) {
                // Linux's `raw_eth_profile`, in hw/mlx5/ib_rep.c, has no table at all.
                port.gids.clear();
            }
            port
        };
        CardConfig {
            name: device.name.clone(),
            guid: device.guid.map_or(usual.guid, |guid| guid.0),
            vendor_id: device.vendor_id.unwrap_or(usual.vendor_id),
            part_id: device.part_id.unwrap_or(usual.part_id),
            transport: device.transport,
            rc,
            node: device.node,
            virtual_function: device.virtual_function,
            ports: device.ports.iter().zip(numbers.iter().copied()).map(port).collect(),
            ..usual
        }
    }

    fn port(&mut self, described: &super::Port, number: Number) -> Port {
        let mut port = Port::numbered(number, described.link);
        if described.link == LinkLayer::InfiniBand {
            port.lid = described.lid.unwrap_or(port.lid);
            let has_none = matches!(described.state, PortState::Down | PortState::Init);
            port.awaits_lid = has_none && described.lid.is_none();
            port.sm_lid = described.sm_lid.unwrap_or(if has_none { 0 } else { port.sm_lid });
            port.needs_global_header = described.global_header;
        }
        port.state = described.state;
        port.network = described.network.as_deref().unwrap_or(DEFAULT_NETWORK).into();
        port.mtu = described.mtu.unwrap_or(port.mtu);
        port.pkeys = described.pkeys.clone().unwrap_or(port.pkeys);
        port.interface.clone_from(&described.interface);
        if let Some(gids) = &described.gids {
            let slots = gids.iter().map(|gid| usize::from(gid.index) + 1);
            port.gids = vec![None; slots.fold(GID_SLOTS, usize::max)];
            for gid in gids {
                port.gids[usize::from(gid.index)] = Some(self.entry(gid, described));
            }
        } else if let (LinkLayer::Ethernet, Some(name)) = (described.link, &described.interface) {
            port.gids = GidEntry::table(&self.addresses(name, number), &self.indexed(name));
        }
        port
    }

    /// An interface's addresses as GIDs. Linux gives each a link-local one, which comes first.
    fn addresses(&mut self, name: &str, number: Number) -> Vec<[u8; 16]> {
        let Some(interface) = self.interfaces.iter_mut().find(|it| it.name == name) else {
            return vec![number.link_local(), number.routable()];
        };
        if !interface.addresses.iter().any(is_link_local) {
            interface.addresses.push(Prefix { address: number.link_local().into(), len: 64 });
        }
        let mut addresses = interface.addresses.clone();
        addresses.sort_by_key(|prefix| !is_link_local(prefix));
        addresses.iter().map(|prefix| gid_of(prefix.address)).collect()
    }

    fn indexed(&self, name: &str) -> (String, u32) {
        let described = self.interfaces.iter().find(|it| it.name == name).map(|it| it.index);
        let index = described.or((name == LOOPBACK).then_some(LOOPBACK_INDEX));
        (name.into(), index.or_else(|| (self.real_index)(name)).unwrap_or(ABSENT_INDEX))
    }

    fn entry(&self, gid: &super::Gid, port: &super::Port) -> GidEntry {
        let is_ethernet = port.link == LinkLayer::Ethernet;
        let usual = if is_ethernet { GidKind::RoceV2 } else { GidKind::InfiniBand };
        let interface = if gid.foreign {
            let name = gid.interface.as_deref().unwrap_or("foreign0");
            (name.into(), gid.ifindex.unwrap_or(ABSENT_INDEX))
        } else {
            self.indexed(
                gid.interface.as_ref().or(port.interface.as_ref()).map_or(LOOPBACK, |it| it),
            )
        };
        GidEntry {
            gid: Gid {
                address: gid.address.map_or([0; 16], gid_of),
                kind: gid.kind.unwrap_or(usual),
            },
            interface: is_ethernet.then_some(interface),
            standing: match (gid.unreadable, gid.foreign) {
                (true, _) => Standing::Unreadable,
                (false, true) => Standing::Foreign,
                (false, false) => Standing::Own,
            },
        }
    }
}
