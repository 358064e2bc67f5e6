//! What a host says about an interface, and the `ioctl`s that ask (Linux's `netdevice(7)`).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use zerocopy::IntoBytes;

use super::{Sockets, sockaddr};
use crate::Interface;
use crate::description::Prefix;
use crate::host::caller::Program;
use crate::host::errno::{ENODEV, Errno, Result};
use crate::interfaces::{LOOPBACK, LOOPBACK_INDEX};

/// Room for RoCE's largest packets.
pub(in crate::host) const INTERFACE_MTU: u32 = 4200;

const NAME: u32 = libc::SIOCGIFNAME as u32;
const INDEX: u32 = libc::SIOCGIFINDEX as u32;
const FLAGS: u32 = libc::SIOCGIFFLAGS as u32;
const MTU: u32 = libc::SIOCGIFMTU as u32;
const ADDRESS: u32 = libc::SIOCGIFADDR as u32;
const NETMASK: u32 = libc::SIOCGIFNETMASK as u32;
/// The `ioctl`s that the simulator answers.
pub(in crate::host) const INTERFACE_REQUESTS: [u32; 6] =
    [NAME, INDEX, FLAGS, MTU, ADDRESS, NETMASK];

impl Sockets<'_> {
    /// The host's interfaces, `lo` first.
    pub(super) fn interfaces(&self) -> impl Iterator<Item = Interface> {
        let addresses = vec![
            Prefix { address: Ipv4Addr::LOCALHOST.into(), len: 8 },
            Prefix { address: Ipv6Addr::LOCALHOST.into(), len: 128 },
        ];
        let (name, index, routes) = (LOOPBACK.into(), LOOPBACK_INDEX, Vec::new());
        let described = self.machine.interfaces.iter().cloned();
        [Interface { name, index, addresses, routes, infiniband: None }]
            .into_iter()
            .chain(described)
    }

    /// Its `IFF_*` bits.
    pub(super) fn flags(&self, interface: &Interface) -> u32 {
        let kind = match interface.index {
            LOOPBACK_INDEX => libc::IFF_LOOPBACK,
            _ => libc::IFF_BROADCAST | libc::IFF_MULTICAST,
        };
        let has_carrier = self.machine.has_carrier(&interface.name);
        let carrier = if has_carrier { libc::IFF_RUNNING | libc::IFF_LOWER_UP } else { 0 };
        (libc::IFF_UP | kind | carrier) as u32
    }

    /// `data` is a `struct ifreq`: a name, and then the value.
    pub(super) fn ask_interface(&self, request: u32, data: u64) -> Result<u64> {
        let name: [u8; libc::IFNAMSIZ] = self.program().read(data)?;
        let value = data + name.len() as u64;
        if request == NAME {
            let index: u32 = self.program().read(value)?;
            let found = self.interfaces().find(|it| it.index == index).ok_or(ENODEV)?;
            return self.caller.write(data, format!("{}\0", found.name).as_bytes()).map(|()| 0);
        }
        let name = name.split(|byte| *byte == 0).next();
        let found = self.interfaces().find(|it| Some(it.name.as_bytes()) == name).ok_or(ENODEV)?;
        let ipv4 = found.addresses.iter().find(|prefix| prefix.address.is_ipv4());
        let ipv4 = ipv4.ok_or(Errno(libc::EADDRNOTAVAIL));
        let encode = |address: IpAddr| sockaddr::encode((address, 0).into());
        let answer = match request {
            INDEX => found.index.as_bytes().into(),
            FLAGS => (self.flags(&found) as u16).as_bytes().into(),
            MTU => INTERFACE_MTU.as_bytes().into(),
            ADDRESS => encode(ipv4?.address),
            _ => encode(Prefix { address: Ipv4Addr::BROADCAST.into(), len: ipv4?.len }.subnet()),
        };
        self.caller.write(value, &answer).map(|()| 0)
    }
}
