//! The initiator's side of a handshake over TCP.

use super::stream::Stream;
use super::{first_that_works, pause, socket_error};
use crate::connect::message::Transcript;
use crate::connect::{ConnectError, ConnectOptions, Connecting, Endpoint, Offer};
use crate::worker::Alarm;
use crate::{Instant, Worker};
use bluebell_layouts::handshake::message;
use core::{fmt, mem};
use socket2::{Socket, Type};
use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

/// A connection to a [`Listener`](super::Listener) in the making, which never waits on the network.
///
/// Whenever it can go on, its worker gives an [`Event::Ready`](crate::Event::Ready) with the
/// options' [token](ConnectOptions::token).
pub struct Dialer<'w, E: Endpoint<'w>> {
    worker: &'w Worker,
    options: ConnectOptions<'w>,
    endpoint_options: E::Options,
    deadline: Instant,
    /// `None` once the handshake has ended.
    call: Option<(Stream, Alarm<'w>)>,
    stage: Stage<'w, E>,
}

enum Stage<'w, E: Endpoint<'w>> {
    Calling,
    Offered(Offer<'w, E>),
    Connecting(Connecting<'w, E>),
}

impl<'w, E: Endpoint<'w>> Dialer<'w, E> {
    /// Starts to connect. It takes an address and not a name, since resolving a name can block.
    pub fn start(
        worker: &'w Worker,
        address: SocketAddr,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        options.validate()?;
        E::terms(endpoint_options)?;
        let socket = open(address)
            .map_err(|error| socket_error(format_args!("connecting to {address}"), &error))?;
        let stream = Stream::new(socket, address);
        let deadline = worker.now() + options.timeout;
        let alarm = Alarm::new(worker, options.token);
        alarm.watch(stream.descriptor())?;
        alarm.set(Some(deadline));
        Ok(Self {
            worker,
            options: options.clone(),
            endpoint_options: endpoint_options.clone(),
            deadline,
            call: Some((stream, alarm)),
            stage: Stage::Calling,
        })
    }

    /// Goes as far as it can, and gives the connection once it is up.
    pub fn poll(&mut self) -> Result<Option<E>, ConnectError> {
        let outcome = self.advance();
        if !matches!(outcome, Ok(None)) {
            (self.call, self.stage) = (None, Stage::Calling);
        }
        outcome
    }

    fn advance(&mut self) -> Result<Option<E>, ConnectError> {
        let (stream, _) = self.call.as_mut().ok_or(ConnectError::Ended)?;
        let awaited = loop {
            let awaited = match &mut self.stage {
                Stage::Calling => "the listener to answer",
                Stage::Offered(_) => "the listener's reply",
                Stage::Connecting(connecting) => return connecting.poll(),
            };
            let Some(input) = stream.receive()? else { break awaited };
            self.stage = match mem::replace(&mut self.stage, Stage::Calling) {
                Stage::Offered(offer) => Stage::Connecting(offer.finish(&input)?.by(self.deadline)),
                _ => {
                    let mut transcript = Transcript::default();
                    if transcript.open(&input)?.0 != message::CHALLENGE {
                        return Err(ConnectError::malformed("the peer is not a listener"));
                    }
                    let channel = stream.channel(transcript);
                    let offer =
                        Offer::over(channel, self.worker, &self.options, &self.endpoint_options)?;
                    stream.send(offer.blob())?;
                    Stage::Offered(offer)
                }
            };
        };
        if self.worker.now() >= self.deadline {
            return Err(ConnectError::TimedOut { awaited, after: self.options.timeout });
        }
        Ok(None)
    }

    fn wait(mut self) -> Result<E, ConnectError> {
        loop {
            if let Some(endpoint) = self.poll()? {
                return Ok(endpoint);
            }
            if let Stage::Connecting(connecting) = self.stage {
                return connecting.wait();
            }
            let socket = self.call.as_ref().map(|(stream, _)| stream.descriptor());
            pause(self.worker, socket.as_slice(), self.deadline);
        }
    }
}

impl<'w, E: Endpoint<'w>> fmt::Debug for Dialer<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peer = self.call.as_ref().map(|(stream, _)| stream.peer());
        f.debug_struct("Dialer").field("peer", &peer).finish_non_exhaustive()
    }
}

/// The listener speaks first, so success and failure both show as input.
fn open(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(socket2::Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

pub(in crate::connect) fn connect<'w, E: Endpoint<'w>>(
    worker: &'w Worker,
    name: impl ToSocketAddrs,
    options: &ConnectOptions<'w>,
    endpoint_options: &E::Options,
) -> Result<E, ConnectError> {
    first_that_works(name, |address| {
        Dialer::start(worker, address, options, endpoint_options)?.wait()
    })
}
