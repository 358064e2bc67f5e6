//! Socket addresses, and the ports that they stand for.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::config::Number;
use crate::host::errno::{EINVAL, ENETUNREACH, ENODEV, Errno, Result};
use crate::host::ip::sockaddr;
use crate::host::machine::Machine;
use crate::host::network::Network;
use crate::{CardId, Gid, GidKind, Interfaces, LinkLayer, Port, PortState, Standing};

const AF_IB: u16 = 27;
/// The bytes of a `struct sockaddr_ib`.
const IB_LEN: usize = 48;

/// An IP address and port, or for `AF_IB` a GID and the low bits of a service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub socket: SocketAddr,
    pub is_gid: bool,
}

impl Address {
    /// `None` for the unspecified family.
    pub(super) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let family = u16::from_ne_bytes(*bytes.first_chunk().ok_or(EINVAL)?);
        if family == AF_IB {
            let bytes: &[u8; IB_LEN] = bytes.first_chunk().ok_or(EINVAL)?;
            let gid: [u8; 16] = std::array::from_fn(|index| bytes[8 + index]);
            let socket = (gid, u16::from_be_bytes([bytes[30], bytes[31]])).into();
            return Ok(Some(Self { socket, is_gid: true }));
        }
        let socket = (family != 0).then(|| sockaddr::decode(bytes).ok_or(EINVAL)).transpose()?;
        Ok(socket.map(|socket| Self { socket, is_gid: false }))
    }

    pub(super) fn encode(self, port_space: u16, pkey: u16) -> Vec<u8> {
        let (true, IpAddr::V6(gid)) = (self.is_gid, self.socket.ip()) else {
            return sockaddr::encode(self.socket);
        };
        let service = u64::from(port_space) << 16 | u64::from(self.socket.port());
        let head = [AF_IB.to_ne_bytes(), pkey.to_be_bytes(), [0; 2], [0; 2]].concat();
        [&head[..], &gid.octets(), &service.to_be_bytes(), &[0xff; 8], &[0; 8]].concat()
    }

    pub(super) fn ip(self) -> IpAddr {
        self.socket.ip().to_canonical()
    }

    pub(super) fn port(self) -> u16 {
        self.socket.port()
    }

    pub(super) fn with_ip(self, ip: IpAddr) -> Self {
        Self { socket: sockaddr::with_ip(self.socket, ip), ..self }
    }

    pub(super) fn with_port(self, port: u16) -> Self {
        Self { socket: (self.socket.ip(), port).into(), ..self }
    }

    /// The wildcard of its family.
    pub(super) fn wildcard(self) -> Self {
        let ip =
            if self.socket.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0_u8; 16]) };
        Self { socket: (ip, 0).into(), ..self }
    }

    /// Whether it means this host, and no port in particular.
    pub(super) fn is_loopback_or_wildcard(self) -> bool {
        self.ip().is_loopback() || self.ip().is_unspecified()
    }
}

/// One address of one port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub host: String,
    pub ip: IpAddr,
    pub card: CardId,
    pub guid: u64,
    pub port: u8,
    pub gid: Gid,
    pub gid_index: u8,
    pub pkey: u16,
    pub pkey_index: u16,
}

impl Place {
    /// Every address of a host's ports, those that Linux would choose first.
    pub(super) fn all_of(machine: &Machine) -> Vec<Self> {
        let mut places = Vec::new();
        for device in machine.present() {
            let card = device.card();
            for (number, port) in (1..).zip(&card.ports) {
                let slots = (0..=u8::MAX).zip(&port.gids);
                let own = slots.filter_map(|(index, slot)| Some((index, slot.as_ref()?)));
                for (gid_index, entry) in own.filter(|(_, it)| it.standing == Standing::Own) {
                    for (ip, pkey_index) in addresses(port, entry.gid, &machine.interfaces) {
                        let place = Self {
                            host: machine.name.clone(),
                            ip,
                            card: device.id,
                            guid: card.guid,
                            port: number,
                            gid: entry.gid,
                            gid_index,
                            pkey: port.pkeys.get(pkey_index).copied().unwrap_or(0),
                            pkey_index: pkey_index as u16,
                        };
                        places.push((port.state != PortState::Active, place));
                    }
                }
            }
        }
        places.sort_by_key(|(is_down, it)| {
            (*is_down, it.gid.kind == GidKind::RoceV1, it.ip.is_ipv6())
        });
        places.into_iter().map(|(_, place)| place).collect()
    }

    /// Its port, as it is now.
    pub(super) fn port_of(&self, network: &Network) -> Port {
        network.fabric.card(self.card).ports.swap_remove(usize::from(self.port) - 1)
    }

    /// The longest packet that gets to `other` now, or 0 if none does.
    pub(super) fn mtu_to(&self, other: &Self, network: &Network) -> u32 {
        const FULL_MEMBER: u16 = 1 << 15;
        let meet = (self.pkey ^ other.pkey) & !FULL_MEMBER == 0
            && (self.pkey | other.pkey) & FULL_MEMBER != 0
            && self.gid.kind == other.gid.kind
            && [self, other].iter().all(|it| !network.fabric.is_removed(it.card));
        let ours = self.port_of(network);
        match (meet, (self.card, self.port) == (other.card, other.port)) {
            (false, _) => 0,
            (true, true) => ours.mtu_to(&ours),
            (true, false) => ours.mtu_to(&other.port_of(network)),
        }
    }
}

/// The addresses that stand for a GID, each with its slot of the P_Key table.
fn addresses(port: &Port, gid: Gid, interfaces: &Interfaces) -> Vec<(IpAddr, usize)> {
    let own = (Ipv6Addr::from(gid.address).to_canonical(), 0);
    if port.link_layer == LinkLayer::Ethernet {
        return vec![own];
    }
    let mut addresses = Vec::new();
    for interface in interfaces.iter() {
        let Some([link, broadcast]) = interface.infiniband else { continue };
        let partition = u16::from_be_bytes([broadcast[8], broadcast[9]]);
        let slot = port.pkeys.iter().position(|pkey| (pkey ^ partition) << 1 == 0);
        if let Some(slot) = slot.filter(|_| link[4..] == gid.address) {
            addresses.extend(interface.addresses.iter().map(|prefix| (prefix.address, slot)));
        }
    }
    if addresses.is_empty() {
        // With no IPoIB interface, it has the address that a RoCE port of its number would have.
        addresses.push((Ipv6Addr::from(Number(port.lid).routable()).to_canonical(), 0));
    }
    addresses.push(own);
    addresses
}

/// The ports at the two ends of the way to `destination`, from `bound` if that is given. A multicast
/// group is at no one port.
pub(super) fn resolve(
    machine: &Machine,
    bound: Option<&Place>,
    destination: Address,
) -> Result<(Place, Option<Place>)> {
    let (ip, network) = (destination.ip(), &machine.network);
    let mut sources = bound.map_or_else(|| Place::all_of(machine), |place| vec![place.clone()]);
    if destination.is_loopback_or_wildcard() {
        let local = sources.into_iter().next().ok_or(ENODEV)?;
        return Ok((local.clone(), Some(local)));
    }
    if bound.is_none() {
        match machine.interfaces.route(ip).filter(|_| !destination.is_gid) {
            Some((_, source)) => sources.retain(|place| place.ip == source),
            None if machine.interfaces.iter().next().is_none()
                || destination.is_gid
                || ip.is_multicast() =>
            {
                sources.retain(|place| place.ip.is_ipv4() == ip.is_ipv4());
                sources.sort_by_key(|place| place.ip != ip);
            }
            None => return Err(ENETUNREACH),
        }
    }
    let first = sources.first().ok_or(ENODEV)?;
    if ip.is_multicast() {
        return Ok((first.clone(), None));
    }
    let everywhere = network.machines().into_iter().flat_map(|machine| Place::all_of(&machine));
    let owners = Vec::from_iter(everywhere.filter(|place| place.ip == ip));
    let way = |local: &Place| {
        let remote = owners.iter().find(|remote| local.mtu_to(remote, network) > 0)?;
        Some((local.clone(), Some(remote.clone())))
    };
    // Linux says so only once nobody has answered for the address.
    sources.iter().find_map(way).ok_or(Errno::TIMED_OUT)
}
