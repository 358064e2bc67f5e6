//! The side channel's part of the handshake: one blob each way, whatever carries them.

use super::message::{Body, Transcript, abridged, decode_address, encode_address, printable};
use super::protocol::agreed_terms;
use super::{Capabilities, ConnectError, ConnectOptions, Connecting, Endpoint, LinkedQueue, Peer};
use crate::{QueuePair, Worker};
use alloc::string::ToString;
use alloc::vec::Vec;
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{Introduction, message, refusal};
use core::fmt;
use core::net::{IpAddr, SocketAddr};
use zerocopy::IntoBytes;

/// What the carrier of the blobs knows. The user's own channel knows nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct SideChannel {
    /// The listener's challenge, which both ends have seen.
    pub transcript: Transcript,
    pub local_ip: Option<IpAddr>,
    pub peer: Option<SocketAddr>,
    #[cfg(feature = "std")]
    pub resolved: Option<crate::provider::rdma_core::cm::Resolved>,
}

/// The initiator's half of a handshake over the user's own channel.
///
/// Send its [`blob`](Self::blob) to the peer, which makes a [`Request`] of it, and pass the reply to
/// [`finish`](Self::finish). The reply may take any time. The [module](super) has an example.
pub struct Offer<'w, E: Endpoint<'w>> {
    queue: QueuePair<'w>,
    options: ConnectOptions<'w>,
    endpoint_options: E::Options,
    terms: E::Terms,
    side: SideChannel,
    blob: Vec<u8>,
}

impl<'w, E: Endpoint<'w>> Offer<'w, E> {
    /// Creates this end's queue pair.
    pub fn new(
        worker: &'w Worker,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        Self::over(SideChannel::default(), worker, options, endpoint_options)
    }

    pub(super) fn over(
        mut side: SideChannel,
        worker: &'w Worker,
        options: &ConnectOptions<'w>,
        endpoint_options: &E::Options,
    ) -> Result<Self, ConnectError> {
        options.validate()?;
        let terms = E::terms(endpoint_options, None)?;
        let queue =
            options.queue_pair::<E>((worker, endpoint_options), (terms, None), &side, None)?;
        side.transcript = side.transcript.keyed(options.secret.clone());
        let fixed = introduction::<E>(&queue, (options, endpoint_options), options.capabilities)?;
        let hello = Body { fixed, terms: terms.as_bytes(), text: &options.greeting };
        let blob = hello.seal(message::HELLO, &mut side.transcript);
        let (options, endpoint_options) = (options.clone(), endpoint_options.clone());
        Ok(Self { queue, options, endpoint_options, terms, side, blob })
    }

    /// The bytes to send: at most [`MAX_BLOB`](super::MAX_BLOB), with no memory key among them.
    pub fn blob(&self) -> &[u8] {
        &self.blob
    }

    /// Takes the peer's reply, and starts the last step, which runs over RDMA.
    pub fn finish(mut self, reply: &[u8]) -> Result<Connecting<'w, E>, ConnectError> {
        let opened = self.side.transcript.open(reply);
        let (kind, body) = opened.map_err(|error| refusal_of_stranger(reply).unwrap_or(error))?;
        let body = Body::parse(body)?;
        let shared = self.options.capabilities.shared_with(Capabilities::of(&body.fixed));
        let terms = agreed_terms::<E>(
            (&self.endpoint_options, &self.terms),
            body.fixed.protocol,
            body.terms,
            shared,
        );
        let reason = printable(body.text);
        let terms = match (kind, body.fixed.refusal) {
            (message::WELCOME, _) => terms?,
            (message::REFUSAL, refusal::APPLICATION) => {
                return Err(ConnectError::Refused { reason });
            }
            (message::REFUSAL, refusal::TERMS) => {
                return Err(terms.err().unwrap_or(ConnectError::PeerSetUp { reason }));
            }
            (message::REFUSAL, _) => return Err(ConnectError::PeerSetUp { reason }),
            _ => return Err(ConnectError::malformed("the message is not a reply to an offer")),
        };
        let peer = peer_of(&body, &self.side)?;
        let mut linked =
            LinkedQueue::new::<E>(self.queue, &self.options, &self.endpoint_options, peer)?;
        linked.link.begin(self.side.transcript.epoch(), true);
        let prepared = E::prepare(&linked.link, &self.endpoint_options, &terms);
        let timeout = self.options.timeout;
        Connecting::initiate(linked, prepared, self.side.transcript, timeout, body.fixed.control)
    }
}

impl<'w, E: Endpoint<'w>> fmt::Debug for Offer<'w, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offer").field("address", &self.queue.address()).finish_non_exhaustive()
    }
}

/// A peer's offer, authenticated and not yet answered. Nothing has been set up for it.
#[derive(Debug)]
pub struct Request<'w> {
    options: ConnectOptions<'w>,
    hello: Hello,
}

/// What a request has that belongs to no worker.
#[derive(Debug)]
pub(super) struct Hello {
    side: SideChannel,
    pub peer: Peer,
    protocol: u8,
    terms: Vec<u8>,
}

impl Hello {
    pub fn refuse(mut self, reason: &str) -> Vec<u8> {
        let fixed = Introduction { refusal: refusal::APPLICATION, ..Layout::zeroed() };
        let body = Body { fixed, terms: &[], text: abridged(reason) };
        body.seal(message::REFUSAL, &mut self.side.transcript)
    }

    /// The request that `options` are to answer. Their key plays no part, since it has been authenticated.
    #[cfg(feature = "std")]
    pub fn under<'w>(self, options: &ConnectOptions<'w>) -> Request<'w> {
        Request { options: options.clone(), hello: self }
    }

    /// Has the kernel find the next hop to the peer now, which it does on connecting a queue pair, so that
    /// it remembers when the real one is connected. A failure will show then.
    #[cfg(feature = "std")]
    pub fn resolve_next_hop<'w>(&self, worker: &'w Worker, options: &ConnectOptions<'w>) {
        let address = self.peer.address();
        let Ok(route) = options.route(worker.device(), &self.side, Some(address)) else { return };
        let least = crate::QueueOptions::new().send_depth(1).receive_depth(1).route(route);
        if address.gid_type() != crate::GidType::InfiniBand {
            let _ = worker
                .device()
                .domain()
                .and_then(|it| worker.queue_pair(&it, &least)?.connect(&address));
        }
    }
}

impl<'w> Request<'w> {
    /// Reads the blob of an [`Offer`].
    pub fn parse(blob: &[u8], options: &ConnectOptions<'w>) -> Result<Self, ConnectError> {
        Self::over(SideChannel::default(), blob, options)
    }

    pub(super) fn over(
        mut side: SideChannel,
        blob: &[u8],
        options: &ConnectOptions<'w>,
    ) -> Result<Self, ConnectError> {
        options.validate()?;
        side.transcript = side.transcript.keyed(options.secret.clone());
        let (message::HELLO, body) = side.transcript.open(blob)? else {
            return Err(ConnectError::malformed("the message is not an offer"));
        };
        let body = Body::parse(body)?;
        let (peer, protocol) = (peer_of(&body, &side)?, body.fixed.protocol);
        let hello = Hello { side, peer, protocol, terms: body.terms.into() };
        Ok(Self { options: options.clone(), hello })
    }

    #[cfg(feature = "std")]
    pub(super) fn into_hello(self) -> Hello {
        self.hello
    }

    /// Who is asking.
    pub fn peer(&self) -> &Peer {
        &self.hello.peer
    }

    /// The reply that turns the peer away. It holds the first 256 bytes of `reason`, and no address
    /// or key.
    pub fn refuse(self, reason: &str) -> Vec<u8> {
        self.hello.refuse(reason)
    }

    /// Sets up this end, and gives the reply. Send the reply after an error too: it says why.
    ///
    /// The options' timeout starts now, so it has to cover the reply's journey.
    pub fn accept<E: Endpoint<'w>>(
        mut self,
        worker: &'w Worker,
        endpoint_options: &E::Options,
    ) -> (Result<Connecting<'w, E>, ConnectError>, Vec<u8>) {
        let terms = match E::terms(endpoint_options, Some(self.shared())) {
            Ok(terms) => terms,
            Err(error) => return self.fail(refusal::SET_UP, E::KIND as u8, &[], error),
        };
        let outcome = agreed_terms::<E>(
            (endpoint_options, &terms),
            self.hello.protocol,
            &self.hello.terms,
            self.shared(),
        )
        .map_err(|error| (refusal::TERMS, error))
        .and_then(|agreed| {
            let welcomed = self.welcome(worker, endpoint_options, &terms, &agreed);
            welcomed.map_err(|error| (refusal::SET_UP, error))
        });
        match outcome {
            Ok((connecting, reply)) => (Ok(connecting), reply),
            Err((code, error)) => self.fail(code, E::KIND as u8, terms.as_bytes(), error),
        }
    }

    fn shared(&self) -> Capabilities {
        self.options.capabilities.shared_with(self.hello.peer.capabilities)
    }

    fn welcome<E: Endpoint<'w>>(
        &self,
        worker: &'w Worker,
        endpoint_options: &E::Options,
        ours: &E::Terms,
        agreed: &E::Terms,
    ) -> Result<(Connecting<'w, E>, Vec<u8>), ConnectError> {
        let Self { options, hello: Hello { side, peer, .. } } = self;
        let address = Some(peer.address());
        let queue = options.queue_pair::<E>(
            (worker, endpoint_options),
            (*agreed, Some(self.shared())),
            side,
            address,
        )?;
        let mut linked = LinkedQueue::new::<E>(queue, options, endpoint_options, peer.clone())?;
        let control = linked.link.control().key();
        let fixed = introduction::<E>(&linked.queue, (options, endpoint_options), self.shared())?;
        let fixed = Introduction { control, ..fixed };
        let mut transcript = side.transcript.clone();
        let welcome = Body { fixed, terms: ours.as_bytes(), text: &options.greeting };
        let reply = welcome.seal(message::WELCOME, &mut transcript);
        linked.link.begin(transcript.epoch(), false);
        let prepared = E::prepare(&linked.link, endpoint_options, agreed)?;
        Ok((Connecting::respond(linked, prepared, transcript, options.timeout), reply))
    }

    fn fail<T>(
        &mut self,
        refusal: u8,
        protocol: u8,
        terms: &[u8],
        error: ConnectError,
    ) -> (Result<T, ConnectError>, Vec<u8>) {
        let reason = error.to_string();
        let fixed =
            Introduction { refusal, protocol, ..Layout::zeroed() }.offering(self.shared().0);
        let body = Body { fixed, terms, text: abridged(&reason) };
        (Err(error), body.seal(message::REFUSAL, &mut self.hello.side.transcript))
    }
}

impl ConnectError {
    /// The reply to an offer that [`Request::parse`] rejected with this error. Sending it is
    /// optional, and saves the peer from waiting.
    ///
    /// It is made without the pre-shared key, so that a stranger gets nothing to guess the key from.
    pub fn reply(&self) -> Vec<u8> {
        let refusal = match self {
            Self::Authentication { .. } => refusal::AUTHENTICATION,
            _ => refusal::MALFORMED,
        };
        let fixed = Introduction { refusal, ..Layout::zeroed() };
        Body { fixed, terms: &[], text: &[] }.seal(message::REFUSAL, &mut Transcript::default())
    }
}

/// Reads what [`ConnectError::reply`] wrote. Anyone could have, so only its code is believed.
fn refusal_of_stranger(reply: &[u8]) -> Option<ConnectError> {
    let (message::REFUSAL, body) = Transcript::default().open(reply).ok()? else { return None };
    Some(match Body::parse(body).ok()?.fixed.refusal {
        refusal::AUTHENTICATION => {
            ConnectError::Authentication { problem: "the peer's key is not this end's" }
        }
        _ => ConnectError::malformed("the peer did not get this end's offer whole and in time"),
    })
}

fn introduction<'w, E: Endpoint<'w>>(
    queue: &QueuePair<'w>,
    (options, endpoint_options): (&ConnectOptions<'w>, &E::Options),
    offered: Capabilities,
) -> Result<Introduction, ConnectError> {
    let topics =
        if offered.has(Capabilities::CATALOGS) { E::topics(endpoint_options) } else { Vec::new() };
    let introduction = Introduction {
        nonce: queue.worker().device().random()?,
        address: encode_address(&queue.address()),
        keepalive_ms: options.keepalive_ms(),
        protocol: E::KIND as u8,
        ..Layout::zeroed()
    };
    Ok(introduction.offering(offered.0).with_catalog_len(super::catalog::write(&topics)?.len()))
}

fn peer_of(body: &Body<'_>, side: &SideChannel) -> Result<Peer, ConnectError> {
    Ok(Peer {
        address: decode_address(&body.fixed.address)?,
        socket: side.peer,
        greeting: body.text.into(),
        keepalive_ms: body.fixed.keepalive_ms,
        capabilities: Capabilities::of(&body.fixed),
        catalog_len: body.fixed.catalog_len(),
    })
}
