//! The loopback addresses that stand in for a network's simulated ones.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use super::sockaddr::with_ip;
use crate::host::lock;

/// The upper half of 127.0.0.0/8, which programs seldom use for themselves.
const FIRST: u32 = 0x7f80_0000;
/// All of it but its broadcast address.
const COUNT: u32 = (1 << 23) - 1;

#[derive(Debug)]
pub(in crate::host) struct Aliases {
    /// Random, so that two networks with the same addresses do not meet.
    offset: u32,
    given: Mutex<Given>,
}

#[derive(Debug, Default)]
struct Given {
    aliases: BTreeMap<IpAddr, IpAddr>,
    originals: BTreeMap<IpAddr, IpAddr>,
    /// By port, the sources of sockets that were bound to the wildcard address and then connected.
    sources: BTreeMap<u16, IpAddr>,
}

impl Aliases {
    pub(in crate::host) fn new() -> Self {
        Self { offset: fastrand::u32(..COUNT), given: Mutex::default() }
    }

    pub(super) fn of(&self, original: SocketAddr) -> SocketAddr {
        let (given, address) = (&mut *lock(&self.given), original.ip().to_canonical());
        let next = Ipv4Addr::from_bits(FIRST + (self.offset + given.aliases.len() as u32) % COUNT);
        let alias = *given.aliases.entry(address).or_insert(next.into());
        given.originals.insert(alias, address);
        with_ip(original, alias)
    }

    pub(super) fn note_source(&self, port: u16, source: IpAddr) {
        lock(&self.given).sources.insert(port, source);
    }

    /// What one end of a socket stands for, if anything. `other` is its other end.
    pub(super) fn original(
        &self,
        end: SocketAddr,
        other: Option<SocketAddr>,
    ) -> Option<SocketAddr> {
        let given = lock(&self.given);
        let aliased = |end: SocketAddr| given.originals.get(&end.ip().to_canonical());
        let source = || aliased(other?).and(given.sources.get(&end.port()));
        Some(with_ip(end, *aliased(end).or_else(source)?))
    }
}
