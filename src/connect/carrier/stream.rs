//! Whole handshake messages over either carrier, without ever waiting.

use super::{cm, tcp};
use crate::connect::exchange::SideChannel;
use crate::connect::message::Transcript;
use crate::connect::{Carrier, ConnectError};
use crate::os::descriptor;
use crate::provider::rdma_core::cm::Id;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, RawFd};

/// The callers that may wait in the kernel for a place. Linux caps it at `net.core.somaxconn`, or at
/// `net.rdma_ucm.max_backlog`.
pub(in crate::connect) const BACKLOG: i32 = 4096;

/// The listener speaks first, so a call's success and its failure both show as input.
#[derive(Debug)]
pub(super) enum Stream {
    Tcp(tcp::Stream),
    Cm(Box<cm::Stream>),
}

impl Stream {
    pub fn dial(
        carrier: Carrier,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<Self, ConnectError> {
        Ok(match carrier {
            Carrier::Tcp => Self::Tcp(tcp::Stream::dial(peer)?),
            Carrier::RdmaCm => Self::Cm(cm::Stream::dial(peer, timeout)?.into()),
        })
    }

    pub fn peer(&self) -> SocketAddr {
        match self {
            Self::Tcp(stream) => stream.peer,
            Self::Cm(stream) => stream.peer,
        }
    }

    pub fn descriptor(&self) -> RawFd {
        match self {
            Self::Tcp(stream) => stream.descriptor(),
            Self::Cm(stream) => stream.descriptor(),
        }
    }

    pub fn side_channel(&self, transcript: Transcript) -> SideChannel {
        let (local, resolved) = match self {
            Self::Tcp(stream) => (stream.local_addr(), None),
            Self::Cm(stream) => (stream.local_addr(), stream.resolved.clone()),
        };
        SideChannel {
            transcript,
            local_ip: local.map(|it| it.ip()),
            peer: Some(self.peer()),
            resolved,
        }
    }

    pub fn send(&mut self, message: &[u8]) -> Result<(), ConnectError> {
        match self {
            Self::Tcp(stream) => stream.send(message),
            Self::Cm(stream) => stream.send(message),
        }
    }

    /// The next message, once all of it has come.
    pub fn receive(&mut self) -> Result<Option<Vec<u8>>, ConnectError> {
        match self {
            Self::Tcp(stream) => stream.receive(),
            Self::Cm(stream) => stream.receive(),
        }
    }

    /// Whether dropping it now could lose its last message. A socket's kernel would go on sending. This
    /// ends within seconds, and the descriptor then turns readable.
    pub fn is_sending(&mut self) -> bool {
        if let Self::Cm(stream) = self { stream.is_sending() } else { false }
    }

    /// Hangs up once its last message has gone, for a caller that has no worker to leave that to.
    pub fn linger(mut self) {
        const STEP: Duration = Duration::from_millis(10);
        for _ in 0..300 {
            if !self.is_sending() {
                return;
            }
            descriptor::wait(&mut [descriptor::for_input(self.descriptor())], STEP);
        }
    }
}

/// What a listener takes its callers from.
pub(super) enum Acceptor {
    Tcp(TcpListener),
    Cm(Id),
}

impl Acceptor {
    /// Also gives the address, with its port.
    pub fn bind(carrier: Carrier, address: SocketAddr) -> Result<(Self, SocketAddr), ConnectError> {
        match carrier {
            Carrier::Tcp => {
                tcp::listen(address).map(|(socket, address)| (Self::Tcp(socket), address))
            }
            Carrier::RdmaCm => {
                crate::connect::cm::listen(address).map(|(id, address)| (Self::Cm(id), address))
            }
        }
    }

    pub fn descriptor(&self) -> RawFd {
        match self {
            Self::Tcp(socket) => socket.as_raw_fd(),
            Self::Cm(id) => id.descriptor(),
        }
    }

    /// Fails as `accept(2)` does.
    pub fn accept(&mut self) -> io::Result<Stream> {
        match self {
            Self::Tcp(socket) => tcp::Stream::accept(socket).map(Stream::Tcp),
            Self::Cm(id) => cm::Stream::accept(id).map(|stream| Stream::Cm(stream.into())),
        }
    }
}
