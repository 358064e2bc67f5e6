//! The questions of `NETLINK_ROUTE`, by which `getifaddrs` and `ip` list links, addresses and
//! routes (Linux's `rtnetlink(7)`). Nothing can be changed.
//!
//! A program's socket is really a Unix one that is connected to itself. Answers wait in it, so it
//! can be polled, and the simulator has nothing to remember.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::net::{self, RecvFlags, SendFlags};
use zerocopy::{FromBytes, IntoBytes};

use super::sockaddr::{family, octets};
use super::{INTERFACE_MTU, Sockets};
use crate::Interface;
use crate::description::Prefix;
use crate::host::abi::route::{AddressMessage, Header, LinkMessage, MessageHeader, RouteMessage};
use crate::host::abi::zero_extended;
use crate::host::caller::Program;
use crate::host::errno::{EINVAL, ENODEV, EOPNOTSUPP, Errno, Result, require};
use crate::interfaces::LOOPBACK_INDEX;

const SOCKET_PREFIX: &str = "bluebell-sim-netlink/";
/// Each socket talks only to the kernel, so all can have one port id.
const PORT_ID: u32 = 1;
/// glibc reads an answer a page at a time.
const DATAGRAM: usize = 4096;
const LONGEST_REQUEST: u64 = 1 << 16;
/// `IF_OPER_DOWN` and `IF_OPER_UP`.
const OPERATIONAL: [u8; 2] = [2, 6];

/// A `struct sockaddr_nl`: the kernel's, or the socket's own.
pub(super) fn name(of_kernel: bool) -> Vec<u8> {
    let port = if of_kernel { 0 } else { PORT_ID };
    [[libc::AF_NETLINK as u16, 0].as_bytes(), [port, 0].as_bytes()].concat()
}

/// A message's fixed part, and then its attributes.
fn body(fixed: &[u8], attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut body = fixed.to_vec();
    for (kind, value) in attributes {
        body.extend([[4 + value.len() as u16, *kind].as_bytes(), value].concat());
        body.resize(body.len().next_multiple_of(4), 0);
    }
    body
}

/// The value of an attribute of the message whose fixed part is a `T`.
fn attribute<T>(body: &[u8], wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(size_of::<T>()..)?;
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
        let value = rest.get(4..len.into())?;
        if kind == wanted {
            return Some(value);
        }
        rest = rest.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

fn terminated(name: &str) -> Vec<u8> {
    [name.as_bytes(), &[0]].concat()
}

fn describe_address(interface: &Interface, prefix: &Prefix) -> Vec<u8> {
    let scope = match prefix.address {
        address if address.is_loopback() => libc::RT_SCOPE_HOST,
        IpAddr::V6(address) if address.is_unicast_link_local() => libc::RT_SCOPE_LINK,
        _ => libc::RT_SCOPE_UNIVERSE,
    };
    let fixed = AddressMessage {
        family: family(prefix.address),
        prefix_len: prefix.len,
        flags: libc::IFA_F_PERMANENT as u8,
        scope,
        index: interface.index,
    };
    let (address, label) = (octets(prefix.address), terminated(&interface.name));
    let attributes =
        [(libc::IFA_ADDRESS, &*address), (libc::IFA_LOCAL, &address), (libc::IFA_LABEL, &label)];
    body(fixed.as_bytes(), &attributes[..if prefix.address.is_ipv4() { 3 } else { 1 }])
}

fn describe_route(interface: &Interface, to: Prefix, source: Option<IpAddr>) -> Vec<u8> {
    let fixed = RouteMessage {
        family: family(to.address),
        destination_len: to.len,
        table: libc::RT_TABLE_MAIN,
        protocol: libc::RTPROT_KERNEL,
        kind: libc::RTN_UNICAST,
        ..Default::default()
    };
    let (destination, source) = (octets(to.subnet()), source.map(octets));
    let mut attributes = vec![(libc::RTA_OIF, interface.index.as_bytes())];
    attributes.extend((to.len > 0).then_some((libc::RTA_DST, &*destination)));
    attributes.extend(source.as_deref().map(|source| (libc::RTA_PREFSRC, source)));
    body(fixed.as_bytes(), &attributes)
}

impl Sockets<'_> {
    pub(super) fn open_netlink(&self, flags: i32) -> Result<u64> {
        let name = format!("{SOCKET_PREFIX}{:x}", fastrand::u128(..));
        let address = SocketAddr::from_abstract_name(name)?;
        let socket = UnixDatagram::bind_addr(&address)?;
        socket.connect_addr(&address)?;
        socket.set_nonblocking(flags & libc::SOCK_NONBLOCK != 0)?;
        let close_on_exec = flags & libc::SOCK_CLOEXEC != 0;
        self.caller.give_within(socket.as_fd(), self.reserved.clone(), close_on_exec).map(u64::from)
    }

    /// The caller's descriptor, if it is one of those.
    pub(super) fn netlink(&self, fd: u32) -> Option<UnixDatagram> {
        let copy = self.reserved.contains(&fd).then(|| self.caller.copy(fd))?;
        let socket = UnixDatagram::from(copy.ok()?);
        let name = socket.local_addr().ok()?;
        name.as_abstract_name()?.starts_with(SOCKET_PREFIX.as_bytes()).then_some(socket)
    }

    /// The address and length of each of a message's buffers.
    fn buffers(&self, header: &MessageHeader) -> Result<Vec<[u64; 2]>> {
        require(header.buffer_count <= libc::UIO_MAXIOV as u64, Errno(libc::EMSGSIZE))?;
        let bytes = self.caller.read_bytes(header.buffers, header.buffer_count as usize * 16)?;
        Ok(bytes.chunks(16).map(zero_extended).collect())
    }

    pub(super) fn send_message(&self, socket: &UnixDatagram, header: u64) -> Result<u64> {
        self.send(socket, &self.buffers(&self.program().read(header)?)?)
    }

    pub(super) fn send(&self, socket: &UnixDatagram, buffers: &[[u64; 2]]) -> Result<u64> {
        let mut requests = Vec::new();
        for &[address, len] in buffers {
            require(len <= LONGEST_REQUEST - requests.len() as u64, Errno(libc::EMSGSIZE))?;
            requests.extend(self.caller.read_bytes(address, len as usize)?);
        }
        let mut rest = &requests[..];
        while let Ok((header, _)) = Header::read_from_prefix(rest)
            && let Some(request) = rest.get(size_of::<Header>()..header.len as usize)
        {
            for datagram in self.answer(header, request) {
                net::send(socket, &datagram, SendFlags::DONTWAIT)
                    .map_err(|_| Errno(libc::ENOBUFS))?;
            }
            rest = rest.get(header.len.next_multiple_of(4) as usize..).unwrap_or_default();
        }
        Ok(requests.len() as u64)
    }

    /// `None` if nothing waits, so that the kernel makes the caller wait too, or not.
    pub(super) fn receive_message(
        &self,
        socket: &UnixDatagram,
        address: u64,
        flags: u32,
    ) -> Result<Option<u64>> {
        let mut header: MessageHeader = self.program().read(address)?;
        let (flags, mut datagram) = (RecvFlags::from_bits_truncate(flags), [0; DATAGRAM]);
        let peek = flags & RecvFlags::PEEK;
        let Ok((len, _)) = net::recv(socket, &mut datagram, peek | RecvFlags::DONTWAIT) else {
            return Ok(None);
        };
        let mut rest = &datagram[..len];
        for [address, room] in self.buffers(&header)? {
            let (part, later) = rest.split_at(rest.len().min(room as usize));
            self.caller.write(address, part)?;
            rest = later;
        }
        if header.name != 0 {
            let name = name(true);
            self.caller.write(header.name, &name[..name.len().min(header.name_len as usize)])?;
            header.name_len = name.len() as u32;
        }
        (header.control_len, header.flags) = (0, if rest.is_empty() { 0 } else { libc::MSG_TRUNC });
        self.caller.write(address, header.as_bytes())?;
        Ok(Some((len - if flags.contains(RecvFlags::TRUNC) { 0 } else { rest.len() }) as u64))
    }

    /// The datagrams that answer a request.
    fn answer(&self, request: Header, question: &[u8]) -> Vec<Vec<u8>> {
        let has = |flags: i32| request.flags & flags as u16 != 0;
        let is_dump = has(libc::NLM_F_DUMP);
        let found = if is_dump {
            self.list(request.kind, question)
        } else {
            self.get(request.kind, question)
        };
        let verdict = |errno: i32| {
            (libc::NLMSG_ERROR as u16, [(-errno).as_bytes(), request.as_bytes()].concat())
        };
        let (flags, messages) = match found {
            Ok(bodies) => {
                // Each `RTM_NEW*` is two below its `RTM_GET*`.
                let mut messages =
                    Vec::from_iter(bodies.into_iter().map(|it| (request.kind - 2, it)));
                let done = is_dump.then(|| (libc::NLMSG_DONE as u16, vec![0; 4]));
                messages.extend(done.or_else(|| has(libc::NLM_F_ACK).then(|| verdict(0))));
                (if is_dump { libc::NLM_F_MULTI as u16 } else { 0 }, messages)
            }
            Err(Errno(errno)) => (0, vec![verdict(errno)]),
        };
        let mut datagrams: Vec<Vec<u8>> = Vec::new();
        for (kind, body) in messages {
            let len = (size_of::<Header>() + body.len()) as u32;
            let header = Header { len, kind, flags, port: PORT_ID, ..request };
            let message = [header.as_bytes(), &body].concat();
            match datagrams.last_mut() {
                Some(last) if is_dump && last.len() + message.len() <= DATAGRAM => {
                    last.extend(message)
                }
                _ => datagrams.push(message),
            }
        }
        datagrams
    }

    fn list(&self, kind: u16, question: &[u8]) -> Result<Vec<Vec<u8>>> {
        let wanted = question.first().copied().unwrap_or(0);
        let is_wanted = |prefix: &&Prefix| wanted == 0 || wanted == family(prefix.address);
        let mut bodies = Vec::new();
        for it in self.interfaces() {
            let addresses = it.addresses.iter().filter(is_wanted);
            match kind {
                libc::RTM_GETLINK => bodies.push(self.describe_link(&it)),
                libc::RTM_GETADDR => bodies.extend(addresses.map(|own| describe_address(&it, own))),
                // The routes of `lo` are not in the main table.
                libc::RTM_GETROUTE if it.index == LOOPBACK_INDEX => {}
                libc::RTM_GETROUTE => {
                    bodies
                        .extend(addresses.map(|own| describe_route(&it, *own, Some(own.address))));
                    let routes = it.routes.iter().filter(is_wanted);
                    bodies.extend(routes.map(|route| describe_route(&it, *route, None)));
                }
                _ => return Err(EOPNOTSUPP),
            }
        }
        Ok(bodies)
    }

    fn get(&self, kind: u16, question: &[u8]) -> Result<Vec<Vec<u8>>> {
        let found = match kind {
            libc::RTM_GETLINK => {
                let index = zero_extended::<LinkMessage>(question).index;
                let name = attribute::<LinkMessage>(question, libc::IFLA_IFNAME);
                let is_it =
                    |it: &Interface| it.index == index || name == Some(&terminated(&it.name));
                self.describe_link(&self.interfaces().find(is_it).ok_or(ENODEV)?)
            }
            libc::RTM_GETROUTE => {
                let to = attribute::<RouteMessage>(question, libc::RTA_DST).ok_or(EINVAL)?;
                let address = <[u8; 4]>::try_from(to).map(IpAddr::from);
                let address = address.or(<[u8; 16]>::try_from(to).map(IpAddr::from));
                let to = Prefix { address: address.map_err(|_| EINVAL)?, len: 8 * to.len() as u8 };
                let all = crate::Interfaces::new(self.interfaces().collect());
                let (interface, source) = all.route(to.address).ok_or(Errno(libc::ENETUNREACH))?;
                describe_route(interface, to, Some(source))
            }
            _ => return Err(EOPNOTSUPP),
        };
        Ok(vec![found])
    }

    fn describe_link(&self, interface: &Interface) -> Vec<u8> {
        let (index, flags) = (interface.index, self.flags(interface));
        let (kind, hardware_address, broadcast) = match (index, interface.infiniband) {
            (LOOPBACK_INDEX, _) => (libc::ARPHRD_LOOPBACK, vec![0; 6], vec![0; 6]),
            (_, Some([own, broadcast])) => (libc::ARPHRD_INFINIBAND, own.into(), broadcast.into()),
            _ => (libc::ARPHRD_ETHER, [&[2, 0][..], &index.to_be_bytes()].concat(), vec![0xff; 6]),
        };
        let state = OPERATIONAL[usize::from(flags & libc::IFF_RUNNING as u32 != 0)];
        body(
            LinkMessage { kind, index, flags, ..Default::default() }.as_bytes(),
            &[
                (libc::IFLA_IFNAME, &terminated(&interface.name)),
                (libc::IFLA_ADDRESS, &hardware_address),
                (libc::IFLA_BROADCAST, &broadcast),
                (libc::IFLA_MTU, INTERFACE_MTU.as_bytes()),
                (libc::IFLA_TXQLEN, 1000_u32.as_bytes()),
                (libc::IFLA_OPERSTATE, &[state]),
            ],
        )
    }
}
