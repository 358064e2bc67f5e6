//! Whole messages on a socket that never blocks.

use super::socket_error;
use super::stream::BACKLOG;
use crate::connect::ConnectError;
use crate::connect::message::expected_len;
use alloc::vec::Vec;
use socket2::{Domain, Socket, Type};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};

#[derive(Debug)]
pub(super) struct Stream {
    socket: TcpStream,
    pub peer: SocketAddr,
    /// The part of the next message that has come.
    input: Vec<u8>,
}

impl Stream {
    pub(super) fn dial(peer: SocketAddr) -> Result<Self, ConnectError> {
        let connect = |socket: Socket| match socket.connect(&peer.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Self { socket: socket.into(), peer, input: Vec::new() }),
        };
        open(peer)
            .and_then(connect)
            .map_err(|error| socket_error(format_args!("connecting to {peer}"), &error))
    }

    pub(super) fn accept(listener: &TcpListener) -> io::Result<Self> {
        let (socket, peer) = listener.accept()?;
        socket.set_nonblocking(true).map(|()| Self { socket, peer, input: Vec::new() })
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub(super) fn local_addr(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()
    }

    /// All that an end ever sends fits the smallest socket buffer, so this never has to wait.
    pub(super) fn send(&mut self, message: &[u8]) -> Result<(), ConnectError> {
        self.socket.write_all(message).map_err(|error| self.failed(&error))
    }

    /// The next message, once all of it has come. A bad header fails without waiting for more.
    pub(super) fn receive(&mut self) -> Result<Option<Vec<u8>>, ConnectError> {
        loop {
            let (have, need) = (self.input.len(), expected_len(&self.input)?);
            if have == need {
                return Ok(Some(core::mem::take(&mut self.input)));
            }
            self.input.resize(need, 0);
            let read = self.socket.read(&mut self.input[have..]);
            self.input.truncate(have + read.as_ref().map_or(0, |&count| count));
            match read {
                Ok(0) if have > 0 => {
                    return Err(ConnectError::malformed("the message is cut short"));
                }
                Ok(0) => {
                    let hung_up = io::Error::new(io::ErrorKind::UnexpectedEof, "the peer hung up");
                    return Err(self.failed(&hung_up));
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(self.failed(&error)),
            }
        }
    }

    fn failed(&self, error: &io::Error) -> ConnectError {
        socket_error(format_args!("the TCP connection with {}", self.peer), error)
    }
}

fn open(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

/// Also gives the address, with its port.
pub(super) fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), ConnectError> {
    let listen = |socket: Socket| {
        if address.is_ipv6() {
            // Otherwise `[::]` would take every IPv4 address as well.
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from(socket);
        socket.local_addr().map(|address| (socket, address))
    };
    open(address)
        .and_then(listen)
        .map_err(|error| socket_error(format_args!("binding {address}"), &error))
}
