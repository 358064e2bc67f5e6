//! Whole messages on a socket that never blocks.

use super::socket_error;
use crate::connect::ConnectError;
use crate::connect::exchange::Carrier;
use crate::connect::message::{Transcript, expected_len};
use alloc::vec::Vec;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, RawFd};

#[derive(Debug)]
pub(super) struct Stream {
    socket: TcpStream,
    peer: SocketAddr,
    /// The part of the next message that has come.
    input: Vec<u8>,
}

impl Stream {
    /// Takes a socket that is in non-blocking mode.
    pub(super) fn new(socket: TcpStream, peer: SocketAddr) -> Self {
        Self { socket, peer, input: Vec::new() }
    }

    pub(super) fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub(super) fn carrier(&self, transcript: Transcript) -> Carrier {
        let local_ip = self.socket.local_addr().ok().map(|local| local.ip());
        Carrier { transcript, local_ip, peer: Some(self.peer) }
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
