//! An id's own address: binding, listening and resolving (Linux's `cma.c`).

use std::ops::RangeInclusive;

use super::Manager;
use super::address::{self, Address, Place};
use super::channel::Event;
use super::id::{Id, State};
use crate::host::abi::cm::EventKind;
use crate::host::errno::{EADDRINUSE, EADDRNOTAVAIL, EINVAL, ENODEV, Errno, Result, require};
use crate::host::machine::Machine;

/// Linux's default `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
/// `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

impl Id {
    /// Why it may not have `address` beside `other` (`cma_check_port`).
    fn clash(&self, address: Address, listens: bool, other: &Self) -> Option<Errno> {
        let theirs = other.source.filter(|theirs| theirs.port() == address.port())?;
        let both_reuse = self.reuses_address && other.reuses_address;
        let are_apart = (&self.host, self.port_space) != (&other.host, other.port_space)
            || other.is_passive
            || (both_reuse && !listens && other.state != State::Listening)
            || (self.is_one_family
                && other.is_one_family
                && address.socket.is_ipv4() != theirs.socket.is_ipv4());
        match () {
            () if are_apart => None,
            () if address.ip().is_unspecified() || theirs.ip().is_unspecified() => {
                Some(EADDRNOTAVAIL)
            }
            () => (address.ip() == theirs.ip()).then_some(EADDRINUSE),
        }
    }

    /// Whether it listens for requests like `caller`'s, which have come to `place`.
    pub(super) fn listens_for(&self, caller: &Self, place: &Place) -> bool {
        let (Some(ours), Some(asked)) = (self.source, caller.destination) else { return false };
        let takes_family = ours.socket.is_ipv4() == asked.ip().is_ipv4()
            || (ours.socket.is_ipv6() && !self.is_one_family);
        let takes_address = if ours.ip().is_unspecified() {
            takes_family
        } else {
            ours.ip() == asked.ip() || (ours.ip().is_loopback() && asked.ip().is_unspecified())
        };
        self.state == State::Listening
            && self.host == place.host
            && (self.port_space, self.transport) == (caller.port_space, caller.transport)
            && ours.port() == asked.port()
            && takes_address
    }
}

impl Manager {
    fn check_port(&self, number: u32, address: Address, listens: bool) -> Result<()> {
        let mut others = self.ids.iter().filter(|(other, _)| **other != number);
        let id = self.ids.get(&number).ok_or(EINVAL)?;
        others.find_map(|(_, other)| id.clash(address, listens, other)).map_or(Ok(()), Err)
    }

    fn free_port(&mut self, number: u32, address: Address) -> Result<u16> {
        let last = self.last_ephemeral_port;
        let later = EPHEMERAL.filter(|port| *port > last);
        let mut ports = later.chain(EPHEMERAL.filter(|port| *port <= last));
        let is_free = |port: &u16| self.check_port(number, address.with_port(*port), true).is_ok();
        self.last_ephemeral_port = ports.find(is_free).ok_or(EADDRNOTAVAIL)?;
        Ok(self.last_ephemeral_port)
    }

    pub(super) fn bind(&mut self, machine: &Machine, number: u32, address: Address) -> Result<()> {
        require(self.ids.get(&number).is_some_and(|id| id.state == State::Idle), EINVAL)?;
        let local = if address.is_loopback_or_wildcard() {
            None
        } else {
            let place = Place::all_of(machine).into_iter().find(|place| place.ip == address.ip());
            let is_the_hosts = machine.interfaces.with_address(address.ip()).is_some();
            Some(place.ok_or(if is_the_hosts { ENODEV } else { EADDRNOTAVAIL })?)
        };
        let address = match address.port() {
            0 => address.with_port(self.free_port(number, address)?),
            _ => self.check_port(number, address, false).map(|()| address)?,
        };
        let id = self.ids.get_mut(&number).ok_or(EINVAL)?;
        (id.source, id.local) = (Some(address), local);
        id.enter(State::Bound);
        Ok(())
    }

    pub(super) fn listen(&mut self, machine: &Machine, number: u32, backlog: u32) -> Result<()> {
        if self.ids.get(&number).is_some_and(|id| id.state == State::Idle) {
            self.bind(machine, number, Address { socket: ([0; 4], 0).into(), is_gid: false })?;
        }
        let bound = self.ids.get(&number).filter(|id| id.state == State::Bound);
        self.check_port(number, bound.and_then(|id| id.source).ok_or(EINVAL)?, true)?;
        let id = self.ids.get_mut(&number).ok_or(EINVAL)?;
        id.backlog = if (1..=MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        id.enter(State::Listening);
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        machine: &Machine,
        number: u32,
        (source, destination): (Option<Address>, Address),
    ) -> Result<()> {
        if self.ids.get(&number).is_some_and(|id| id.state == State::Idle) {
            self.bind(machine, number, source.unwrap_or(destination.wildcard()))?;
        }
        let id = self.ids.get_mut(&number).filter(|id| id.state == State::Bound).ok_or(EINVAL)?;
        let source = id.source.filter(|it| it.socket.is_ipv4() == destination.socket.is_ipv4());
        let source = source.ok_or(EINVAL)?;
        let event = match address::resolve(machine, id.local.as_ref(), destination) {
            Ok((local, remote)) => {
                if source.ip().is_unspecified() {
                    let is_loopback = destination.is_loopback_or_wildcard();
                    id.source =
                        Some(source.with_ip(if is_loopback { destination.ip() } else { local.ip }));
                }
                (id.destination, id.local, id.remote) = (Some(destination), Some(local), remote);
                id.enter(State::AddressResolved);
                Event::new(EventKind::AddressResolved, 0)
            }
            Err(Errno(errno)) => Event::new(EventKind::AddressError, -errno),
        };
        self.post(number, event);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, number: u32) -> Result<()> {
        let id = self.ids.get_mut(&number).filter(|id| id.state == State::AddressResolved);
        let id = id.ok_or(EINVAL)?;
        let event = if id.remote.is_some() {
            id.enter(State::RouteResolved);
            Event::new(EventKind::RouteResolved, 0)
        } else {
            Event::new(EventKind::RouteError, -libc::EINVAL)
        };
        self.post(number, event);
        Ok(())
    }
}
