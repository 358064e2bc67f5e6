//! A host's network interfaces, and the routes through them.

use std::net::IpAddr;

use crate::description::Prefix;

/// The interface that every namespace has.
pub(crate) const LOOPBACK: &str = "lo";
pub(crate) const LOOPBACK_INDEX: u32 = 1;

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its index.
    pub index: u32,
    /// Its addresses, each with its subnet.
    pub addresses: Vec<Prefix>,
    /// What is reached through it, besides those subnets.
    pub routes: Vec<Prefix>,
    /// Its link and broadcast addresses, if it is IP over InfiniBand.
    pub infiniband: Option<[[u8; 20]; 2]>,
}

impl Interface {
    /// Makes it IP over InfiniBand. Each address is a queue pair number and a GID: the port's, and
    /// that of the partition's broadcast group (RFC 4391, 4 and 9.1.1).
    pub(crate) fn put_on_infiniband(&mut self, gid: [u8; 16], pkey: u16) {
        let (mut own, mut broadcast) = ([0; 20], [0; 20]);
        own[3] = 0x48;
        own[4..].copy_from_slice(&gid);
        broadcast[..8].copy_from_slice(&[0, 0xff, 0xff, 0xff, 0xff, 0x12, 0x40, 0x1b]);
        broadcast[8..10].copy_from_slice(&(pkey | 0x8000).to_be_bytes());
        broadcast[16..].fill(0xff);
        self.infiniband = Some([own, broadcast]);
    }

    /// The address that packets to `peer` come from: one in its subnet, or else of its family.
    fn source(&self, peer: IpAddr) -> Option<IpAddr> {
        let is_link_local = |it| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
        let family = self.addresses.iter().filter(|it| it.address.is_ipv4() == peer.is_ipv4());
        let best = family
            .min_by_key(|it| (it.address != peer, !it.contains(peer), is_link_local(it.address)));
        Some(best?.address)
    }
}

/// The interfaces that a host's description names. `lo` is not among them.
#[derive(Clone, Debug, Default)]
pub struct Interfaces(Vec<Interface>);

impl Interfaces {
    pub(crate) fn new(interfaces: Vec<Interface>) -> Self {
        Self(interfaces)
    }

    /// Each of them, in the description's order.
    pub fn iter(&self) -> impl Iterator<Item = &Interface> {
        self.0.iter()
    }

    /// The one that has `address`.
    pub fn with_address(&self, address: IpAddr) -> Option<&Interface> {
        self.iter().find(|interface| interface.addresses.iter().any(|it| it.address == address))
    }

    /// The way to `peer` and the address to send from: by the longest prefix, then the first.
    pub fn route(&self, peer: IpAddr) -> Option<(&Interface, IpAddr)> {
        let peer = peer.to_canonical();
        let way = |interface| {
            let Interface { addresses, routes, .. }: &Interface = interface;
            let matching = addresses.iter().chain(routes).filter(|prefix| prefix.contains(peer));
            let (len, source) = (matching.map(|it| it.len).max()?, interface.source(peer)?);
            Some(((source != peer, std::cmp::Reverse(len)), interface, source))
        };
        let (_, interface, source) = self.iter().filter_map(way).min_by_key(|(rank, ..)| *rank)?;
        Some((interface, source))
    }
}
