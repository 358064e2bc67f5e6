//! The choices that every kind of connection has.

use super::exchange::SideChannel;
use super::message::Secret;
use super::{Capabilities, ConnectError, Endpoint, Kind, Plan};
use crate::route::{Address, RouteOptions};
use crate::{Device, Domain, Error, QueueOptions, QueuePair, SharedReceiveQueue, Worker};
use alloc::vec::Vec;
use bluebell_layouts::handshake::MAX_TEXT;
use core::time::Duration;

/// A shorter key could be guessed from one recorded handshake.
const MIN_KEY_LEN: usize = 16;

/// What carries the handshake of a [`Listener`](super::Listener) and its callers. Both ends need the same.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Carrier {
    /// A TCP connection, on any network that joins the two hosts.
    #[default]
    Tcp,
    /// librdmacm, which needs no TCP port. The address is one on the RDMA network, and chooses the port and
    /// the GID. It has to lead through the worker's device, which
    /// [`cm::device_for`](super::cm::device_for) opens.
    RdmaCm,
}

/// How to connect, whatever the [`Endpoint`]. A value out of range is reported on first use.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectOptions<'w> {
    queue: QueueOptions<'w>,
    domain: Option<Domain>,
    #[cfg(feature = "std")]
    pub(super) carrier: Carrier,
    pub(super) secret: Option<Secret>,
    key_len: usize,
    pub(super) greeting: Vec<u8>,
    pub(super) timeout: Duration,
    keepalive: Option<Duration>,
    pub(super) token: Option<u64>,
    pub(super) max_pending: Option<usize>,
    pub(super) capabilities: Capabilities,
}

impl Default for ConnectOptions<'_> {
    fn default() -> Self {
        Self {
            queue: QueueOptions::new(),
            domain: None,
            #[cfg(feature = "std")]
            carrier: Carrier::Tcp,
            secret: None,
            key_len: MIN_KEY_LEN,
            greeting: Vec::new(),
            timeout: Duration::from_secs(10),
            keepalive: Some(Duration::from_secs(10)),
            token: None,
            max_pending: None,
            capabilities: Capabilities::OFFERED,
        }
    }
}

impl<'w> ConnectOptions<'w> {
    /// The defaults, which each method gives.
    pub fn new() -> Self {
        Self::default()
    }

    /// The queue pair's route and shared queues. A mailbox, a snapshot or RPC sizes its own queues, but
    /// for the sizes that are set here, which it raises to the least that it needs.
    pub fn queue(self, queue: QueueOptions<'w>) -> Self {
        Self { queue, ..self }
    }

    /// Joins a domain, and so shares its pools and regions. Its peers can reach each other's rings,
    /// except with RPC, which keeps them apart by memory windows. By default each connection has its own,
    /// or that of its shared receive queue.
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    /// What carries the handshake; TCP by default. Blobs that you carry yourself need none.
    #[cfg(feature = "std")]
    pub fn carrier(self, carrier: Carrier) -> Self {
        Self { carrier, ..self }
    }

    /// Makes each end prove that it holds this key, of at least 16 random bytes. It authenticates
    /// the handshake, and does not encrypt anything.
    pub fn pre_shared_key(self, key: &[u8]) -> Self {
        Self { secret: Some(Secret::new(key)), key_len: key.len(), ..self }
    }

    /// Up to 256 bytes for the peer's application, such as a name. They travel in the clear.
    pub fn greeting(self, greeting: &[u8]) -> Self {
        Self { greeting: greeting.into(), ..self }
    }

    /// How long a handshake may take; 10 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How soon a dead or frozen peer is reported: 10 s by default, and at least 1 ms. The ends use
    /// the shorter of their two, and each must drive its worker at least twice in that time.
    ///
    /// Below 80 ms they use the longer, so that neither can be hurried by the other. That is for threads
    /// that spin on cores of their own, and never block or set up connections meanwhile.
    ///
    /// With `None` this end sends no keepalives and is expected to send none, so it can leave its
    /// worker alone. The peer still finds out if it dies, but not if it freezes.
    pub fn keepalive(self, keepalive: Option<Duration>) -> Self {
        Self { keepalive, ..self }
    }

    /// The token in the [`Event::Ready`](crate::Event::Ready) that says a listener or a handshake
    /// can go on. A finished connection has a token of [its own](Endpoint::set_token).
    pub fn token(self, token: u64) -> Self {
        Self { token: Some(token), ..self }
    }

    /// How many callers a listener deals with at once. Further callers wait, and take the place of one
    /// that has been silent for a second.
    ///
    /// By default it sets up 64 at once, and awaits the offers of up to 1,024, or of as many as a
    /// quarter of the process's descriptors allow. Through librdmacm, where each caller holds a small queue
    /// pair, it deals with 64 in all.
    pub fn max_pending(self, max_pending: usize) -> Self {
        Self { max_pending: Some(max_pending), ..self }
    }

    /// Offers nothing that a peer of the first release would not.
    #[cfg(test)]
    pub(crate) fn without_capabilities(self) -> Self {
        Self { capabilities: Capabilities::default(), ..self }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let keepalives = 1..=u32::MAX as usize;
        if self.keepalive.is_some() {
            Error::check_range("keepalive, in ms,", self.keepalive_ms() as usize, keepalives)?;
        }
        if self.key_len < MIN_KEY_LEN {
            return Err(Error::Invalid {
                field: "pre_shared_key",
                problem: "is shorter than 16 bytes",
            });
        }
        Error::check_range("the greeting's length", self.greeting.len(), 0..=MAX_TEXT)?;
        Error::check_range("max_pending", self.max_pending.unwrap_or(1), 1..=1 << 16)
    }

    #[cfg(feature = "std")]
    pub(super) fn check_carrier(&self, worker: &Worker) -> Result<(), Error> {
        if self.carrier == Carrier::RdmaCm {
            super::cm::check_provider(worker.device())
        } else {
            Ok(())
        }
    }

    /// Zero means none.
    pub(super) fn keepalive_ms(&self) -> u32 {
        self.keepalive.map_or(0, |timeout| timeout.as_millis().try_into().unwrap_or(u32::MAX))
    }

    /// The route of a queue pair on `device`, whose handshake goes over `side`.
    #[cfg_attr(
        not(feature = "std"),
        expect(unused_variables, reason = "only librdmacm names a device")
    )]
    pub(super) fn route(
        &self,
        device: &Device,
        side: &SideChannel,
        peer: Option<Address>,
    ) -> Result<RouteOptions, Error> {
        let route = self.queue.route.clone().hinted(side.local_ip, peer);
        #[cfg(feature = "std")]
        if let Some((resolved, address)) = side.resolved.as_ref().zip(side.peer) {
            super::cm::check_device(device, &resolved.device, address)?;
            return Ok(route.or_resolved(&resolved.path, resolved.pkey));
        }
        Ok(route)
    }

    /// The domain that the connection joins, unless it gets its own.
    pub(super) fn shared_domain<E: Endpoint<'w>>(&self, options: &E::Options) -> Option<Domain> {
        let of_receives = self.queue.shared_receive_queue.as_ref().map(SharedReceiveQueue::domain);
        <E as super::Protocol>::domain(options)
            .or_else(|| self.domain.as_ref().or(of_receives).cloned())
    }

    /// An initiator's `shared` is `None`, and its `terms` are its own.
    pub(super) fn queue_pair<E: Endpoint<'w>>(
        &self,
        (worker, options): (&'w Worker, &E::Options),
        (terms, shared): (E::Terms, Option<Capabilities>),
        side: &SideChannel,
        peer: Option<Address>,
    ) -> Result<QueuePair<'w>, ConnectError> {
        let (device, joined) = (worker.device(), self.shared_domain::<E>(options));
        if E::ISOLATES && joined.is_some() && !device.info().windows {
            return Err(ConnectError::unsupported(
                "this device has no memory windows, so the other peers of a domain could read an RPC \
                 connection's data; leave out `domain` and any shared receive queue",
            ));
        }
        let domain = joined.map_or_else(|| device.domain(), Ok)?;
        let base = self.queue.clone().route(self.route(device, side, peer)?);
        let plan = Plan { terms, shared, path: device.path() };
        let create = |base| worker.queue_pair(&domain, &E::queue(options, &plan, base));
        match create(base.clone()) {
            // An endpoint works with sizes of its own, so no size that the user names may stop it.
            Err(_) if E::KIND != Kind::QueuePair && base.has_sizes() => {
                Ok(create(base.without_sizes())?)
            }
            created => Ok(created?),
        }
    }
}
