//! The handshake's messages, carried by librdmacm.
//!
//! Private data holds 56 bytes in a request, which is too few for an offer. So the connection manager
//! connects a small queue pair of the handshake's own: the listener's challenge is the private data of its
//! reply, and the offer and its answer are one SEND each.

use crate::Error;
use crate::connect::message::expected_len;
use crate::connect::{ConnectError, cm};
use crate::provider::rdma_core::cm::{Event, Id, Pipe, Resolved};
use alloc::vec::Vec;
use bluebell_layouts::handshake::MAGIC;
use core::time::Duration;
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;

#[derive(Debug)]
pub(super) struct Stream {
    pipe: Pipe,
    pub peer: SocketAddr,
    stage: Stage,
    pub resolved: Option<Resolved>,
}

#[derive(Debug)]
enum Stage {
    /// Each step of resolving may take this long.
    Dialling(Duration),
    /// A caller that has not been challenged, and whether it is bluebell's.
    Called(bool),
    Connected,
}

impl Stream {
    pub fn dial(peer: SocketAddr, timeout: Duration) -> Result<Self, ConnectError> {
        let mut pipe = Pipe::new(Id::reliable()?)?;
        pipe.id.resolve_address(peer, timeout)?;
        Ok(Self { pipe, peer, stage: Stage::Dialling(timeout), resolved: None })
    }

    pub fn accept(listener: &mut Id) -> io::Result<Self> {
        let as_io = |error| match error {
            Error::Call { errno, .. } => io::Error::from_raw_os_error(errno),
            error => io::Error::other(error),
        };
        match listener.next_event().map_err(as_io)? {
            None => Err(io::ErrorKind::WouldBlock.into()),
            Some(Event::Request(id, private_data)) => {
                let peer = id.peer_addr().unwrap_or(([0; 4], 0).into());
                let stage = Stage::Called(private_data.starts_with(&MAGIC));
                Ok(Self { pipe: Pipe::new(id).map_err(as_io)?, peer, stage, resolved: None })
            }
            Some(Event::DeviceRemoved) => Err(io::Error::from_raw_os_error(libc::ENODEV)),
            Some(_) => Err(io::ErrorKind::Interrupted.into()),
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.pipe.descriptor()
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.pipe.id.local_addr()
    }

    pub fn send(&mut self, message: &[u8]) -> Result<(), ConnectError> {
        match self.stage {
            Stage::Called(false) => Err(ConnectError::malformed(
                "the caller is not bluebell; accept such programs with `connect::cm::Listener`",
            )),
            Stage::Called(true) => {
                let offer = self.pipe.open(message)?;
                (self.resolved, self.stage) = (Some(self.pipe.connect()?), Stage::Connected);
                Ok(self.pipe.id.accept(offer)?)
            }
            _ => Ok(self.pipe.send(message)?),
        }
    }

    pub fn receive(&mut self) -> Result<Option<Vec<u8>>, ConnectError> {
        // Events first: a peer that hangs up has had its message acknowledged, which is then here.
        let ended = match self.take_events() {
            Ok(Some(challenge)) => return Ok(Some(challenge)),
            outcome => outcome,
        };
        self.pipe.receive()?.map_or(ended, |message| Ok(Some(message)))
    }

    /// Goes on connecting, and gives the challenge when that comes.
    fn take_events(&mut self) -> Result<Option<Vec<u8>>, ConnectError> {
        while let Some(event) = self.pipe.id.next_event()? {
            match (event, &self.stage) {
                (Event::AddressResolved, &Stage::Dialling(timeout)) => {
                    self.pipe.id.resolve_route(timeout)?
                }
                (Event::RouteResolved, _) => {
                    let offer = self.pipe.open(&MAGIC)?;
                    self.pipe.id.connect(offer)?;
                }
                (Event::Response(mut challenge), _) => {
                    // Private data comes padded.
                    challenge.truncate(expected_len(&challenge)?);
                    (self.resolved, self.stage) = (Some(self.pipe.connect()?), Stage::Connected);
                    self.pipe.id.establish()?;
                    return Ok(Some(challenge));
                }
                (event, _) => cm::check(event, self.peer)?,
            }
        }
        Ok(None)
    }

    pub fn is_sending(&mut self) -> bool {
        self.take_events().is_ok() && self.pipe.is_sending()
    }
}
