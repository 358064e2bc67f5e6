//! This process's end: its worker, a side channel to the other process, and the ways to connect.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bluebell::connect::{ConnectError, ConnectOptions, Endpoint, Listener, Offer, Request};
use bluebell::{Device, Worker};

use crate::Result;

/// It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    Tcp,
    Blobs,
}

/// How a handshake travels.
#[derive(Clone, Copy)]
pub struct Route {
    pub carrier: Carrier,
    pub has_key: bool,
}

impl Route {
    pub fn options<'w>(self) -> ConnectOptions<'w> {
        let options = ConnectOptions::new().timeout(PATIENCE);
        if self.has_key { options.pre_shared_key(b"a key that both ends know") } else { options }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.carrier == Carrier::Tcp { "by TCP" } else { "by blobs" })?;
        f.write_str(if self.has_key { " with a key" } else { "" })
    }
}

pub struct Peer {
    pub worker: Worker,
    pub is_responder: bool,
    side_channel: UnixStream,
}

impl Peer {
    pub fn initiator(side_channel: UnixStream) -> Result<Self> {
        side_channel.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { worker: Device::open_default()?.worker()?, is_responder: false, side_channel })
    }

    pub fn responder(side_channel: UnixStream) -> Result<Self> {
        Ok(Self { is_responder: true, ..Self::initiator(side_channel)? })
    }

    pub fn tell(&self, bytes: &[u8]) -> Result {
        let len = u16::try_from(bytes.len())?.to_le_bytes();
        Ok((&self.side_channel).write_all(&[&len, bytes].concat())?)
    }

    pub fn hear(&self) -> Result<Vec<u8>> {
        let mut len = [0; 2];
        (&self.side_channel).read_exact(&mut len).map_err(|_| "the other process has stopped")?;
        let mut bytes = vec![0; u16::from_le_bytes(len).into()];
        (&self.side_channel).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Waits until the other process has come as far.
    pub fn meet(&self) -> Result {
        self.tell(&[])?;
        self.hear().map(drop)
    }

    /// Connects to the other process, and checks what the handshake told each end.
    pub fn connect<'w, E: Endpoint<'w>>(&'w self, route: Route, options: &E::Options) -> Result<E> {
        let (ours, theirs) =
            if self.is_responder { (b"welcome", b"hello!!") } else { (b"hello!!", b"welcome") };
        let link = route.options().greeting(ours);
        let endpoint: E = self.handshake(&self.worker, route.carrier, &link, options)??;
        assert_eq!(endpoint.peer().greeting(), theirs);
        self.tell(&endpoint.epoch().to_le_bytes())?;
        assert_eq!(self.hear()?, endpoint.epoch().to_le_bytes(), "the epochs differ");
        Ok(endpoint)
    }

    /// One handshake. The outer error is the side channel's.
    pub fn handshake<'w, E: Endpoint<'w>>(
        &self,
        worker: &'w Worker,
        carrier: Carrier,
        link: &ConnectOptions<'w>,
        options: &E::Options,
    ) -> Result<std::result::Result<E, ConnectError>> {
        Ok(match (carrier, self.is_responder) {
            (Carrier::Tcp, true) => {
                let mut listener = Listener::bind_with(worker, "127.0.0.1:0", link, options)?;
                self.tell(listener.local_addr().to_string().as_bytes())?;
                accept_one(worker, &mut listener)
            }
            (Carrier::Tcp, false) => {
                E::connect_with(worker, String::from_utf8(self.hear()?)?, link, options)
            }
            (Carrier::Blobs, true) => {
                let (outcome, reply) = match Request::parse(&self.hear()?, link) {
                    Ok(request) => request.accept(worker, options),
                    Err(error) => (Err(error.clone()), error.reply()),
                };
                self.tell(&reply)?;
                outcome.and_then(|connecting| connecting.wait())
            }
            (Carrier::Blobs, false) => {
                let offer = Offer::new(worker, link, options)?;
                self.tell(offer.blob())?;
                offer.finish(&self.hear()?).and_then(|connecting| connecting.wait())
            }
        })
    }
}

/// The outcome of the next handshake, whether or not it succeeds.
fn accept_one<'w, E: Endpoint<'w>>(
    worker: &Worker,
    listener: &mut Listener<'w, E>,
) -> std::result::Result<E, ConnectError> {
    let deadline = worker.now() + PATIENCE;
    loop {
        match listener.accept(Duration::from_millis(10)) {
            Err(ConnectError::NoPeer { last_failure: Some(failure), .. }) => return Err(*failure),
            Err(ConnectError::NoPeer { .. }) if worker.now() < deadline => {}
            outcome => return outcome,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_responder { "at the responder" } else { "at the initiator" })
    }
}

/// Bytes that differ with their place and with their length.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + len) % 251) as u8).collect()
}
