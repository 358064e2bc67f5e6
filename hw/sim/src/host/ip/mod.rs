//! A described host's network interfaces, as its programs find them through sockets.
//!
//! Programs learn of interfaces by `ioctl` (`interface`) and by netlink (`netlink`). Their sockets
//! are real ones on the loopback interface, where each simulated address has an alias (`aliases`).

mod aliases;
mod interface;
mod netlink;
pub(super) mod sockaddr;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, OFlags};
use rustix::net::{self, SocketFlags, SocketType, sockopt};

pub(super) use self::aliases::Aliases;
pub(super) use self::interface::{INTERFACE_MTU, INTERFACE_REQUESTS};
use super::caller::{Caller, Program};
use super::errno::{EINVAL, Errno, Result, require};
use super::filter::SocketCall;
use super::machine::Machine;
use super::paused::Paused;
use super::seccomp::Answer;
use super::switchboard::Sorted;

/// Everything that one call on a socket can touch.
pub(super) struct Sockets<'a> {
    pub machine: &'a Machine,
    pub reserved: &'a Range<u32>,
    pub caller: &'a Paused<'a>,
}

/// A program's socket, and the alias that it is to be connected to.
pub(super) struct Connection(OwnedFd, SocketAddr);

impl Connection {
    /// Waits if the program's own call would have.
    pub(super) fn make(self) -> Result<u64> {
        Ok(net::connect(&self.0, &self.1).map(|()| 0)?)
    }
}

/// Whether an address means the same on every host.
fn is_universal(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified() || address.is_multicast()
}

impl Sockets<'_> {
    pub(super) fn sort(&self, call: SocketCall) -> Result<Sorted> {
        // `None` where the call is none of the simulator's business.
        let returned = match call {
            SocketCall::Connect { fd, address, len } => match self.simulated(address, len) {
                Some(peer) => return self.prepare_connection(fd, peer).map(Sorted::Connecting),
                None => self.netlink(fd).map(|_| 0),
            },
            SocketCall::Bind { fd, address, len } => match self.simulated(address, len) {
                Some(own) => Some(self.bind(&self.caller.copy(fd)?, own).map(|()| 0)?),
                None => self.netlink(fd).map(|_| 0),
            },
            SocketCall::Name { fd, of_peer, address, len_address } => {
                let name = self.netlink(fd).map(|_| netlink::name(of_peer));
                let name = name.or_else(|| self.simulated_name(fd, of_peer).map(sockaddr::encode));
                name.map(|name| self.give_name(&name, address, len_address)).transpose()?
            }
            SocketCall::Accept { fd, address, len_address, flags } => {
                self.accept(fd, address, len_address, SocketFlags::from_bits_retain(flags))?
            }
            SocketCall::AskInterface { request, data } => Some(self.ask_interface(request, data)?),
            SocketCall::OpenNetlink { flags } => Some(self.open_netlink(flags)?),
            SocketCall::Send { fd, bytes, len } => {
                self.netlink(fd).map(|socket| self.send(&socket, &[[bytes, len]])).transpose()?
            }
            SocketCall::SendMessage { fd, header } => {
                self.netlink(fd).map(|socket| self.send_message(&socket, header)).transpose()?
            }
            SocketCall::ReceiveMessage { fd, header, flags } => match self.netlink(fd) {
                Some(socket) => self.receive_message(&socket, header, flags)?,
                None => None,
            },
        };
        Ok(Sorted::Answered(returned.map_or(Answer::Proceed, |it| Answer::Return(Ok(it)))))
    }

    fn program(&self) -> &Caller<'_> {
        self.caller
    }

    /// The address that a call passes, if it is one that only the simulator can know about.
    fn simulated(&self, address: u64, len: u32) -> Option<SocketAddr> {
        let bytes = self.caller.read_up_to(address, sockaddr::LONGEST.min(len as usize));
        sockaddr::decode(&bytes).filter(|address| !is_universal(address.ip().to_canonical()))
    }

    fn bind(&self, socket: &OwnedFd, own: SocketAddr) -> Result<()> {
        let is_own = self.machine.interfaces.with_address(own.ip().to_canonical()).is_some();
        require(is_own, Errno(libc::EADDRNOTAVAIL))?;
        if own.is_ipv6() {
            // An alias is an IPv4 address.
            sockopt::set_ipv6_v6only(socket, false)?;
        }
        Ok(net::bind(socket, &self.machine.network.aliases.of(own))?)
    }

    fn prepare_connection(&self, fd: u32, peer: SocketAddr) -> Result<Connection> {
        let (socket, network) = (self.caller.copy(fd)?, &self.machine.network);
        let route = self.machine.interfaces.route(peer.ip());
        let (_, source) = route.ok_or(Errno(libc::ENETUNREACH))?;
        if sockopt::socket_type(&socket)? == SocketType::STREAM {
            // Any server on the wildcard address would answer at the alias.
            let has_it =
                |it: &Machine| it.interfaces.with_address(peer.ip().to_canonical()).is_some();
            require(network.machines().iter().any(|it| has_it(it)), Errno(libc::EHOSTUNREACH))?;
        }
        let own = SocketAddr::try_from(net::getsockname(&socket)?)?;
        if own.ip().is_unspecified() && own.port() == 0 {
            self.bind(&socket, sockaddr::with_ip(own, source))?;
        } else if own.ip().is_unspecified() {
            // It cannot be bound again, and Linux will give it 127.0.0.1.
            network.aliases.note_source(own.port(), source);
        }
        Ok(Connection(socket, network.aliases.of(peer)))
    }

    /// Only the kernel can make a call wait and still let signals in, so a listener that blocks is
    /// left to it, and names its peer by the alias.
    fn accept(
        &self,
        fd: u32,
        address: u64,
        len_address: u64,
        flags: SocketFlags,
    ) -> Result<Option<u64>> {
        let listener = self.caller.copy(fd)?;
        let is_ip = SocketAddr::try_from(net::getsockname(&listener)?).is_ok();
        if address == 0 || !is_ip || !fs::fcntl_getfl(&listener)?.contains(OFlags::NONBLOCK) {
            return Ok(None);
        }
        let (socket, peer) = net::acceptfrom_with(listener, flags | SocketFlags::CLOEXEC)?;
        let peer = SocketAddr::try_from(peer.ok_or(EINVAL)?)?;
        let own = net::getsockname(&socket)?.try_into().ok();
        let peer = self.machine.network.aliases.original(peer, own).unwrap_or(peer);
        self.give_name(&sockaddr::encode(peer), address, len_address)?;
        let Paused { listener, call, .. } = self.caller;
        let given =
            listener.give(call, socket.as_fd(), None, flags.contains(SocketFlags::CLOEXEC))?;
        Ok(Some(given.into()))
    }

    /// The address of a socket or of its peer, if that is an alias.
    fn simulated_name(&self, fd: u32, of_peer: bool) -> Option<SocketAddr> {
        let socket = self.caller.copy(fd).ok()?;
        let own = net::getsockname(&socket).ok()?.try_into().ok();
        let peer = net::getpeername(&socket).ok().flatten().and_then(|it| it.try_into().ok());
        let (end, other) = if of_peer { (peer, own) } else { (own, peer) };
        self.machine.network.aliases.original(end?, other)
    }

    /// Writes as much of a socket's address as there is room for, and its whole length.
    fn give_name(&self, name: &[u8], address: u64, len_address: u64) -> Result<u64> {
        let room = usize::try_from(self.program().read::<i32>(len_address)?).map_err(|_| EINVAL)?;
        self.caller.write(address, &name[..name.len().min(room)])?;
        self.caller.write(len_address, &(name.len() as u32).to_ne_bytes()).map(|()| 0)
    }
}
