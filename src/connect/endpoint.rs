//! What every kind of connection can do.

use super::{Disconnected, Peer, Protocol};
use crate::worker::Attempt;
use crate::{Deadline, Domain};
use alloc::rc::Rc;
#[cfg(feature = "std")]
use {
    super::{ConnectError, ConnectOptions},
    crate::Worker,
    std::net::ToSocketAddrs,
};

/// One end of a connection: a plain [`Connection`](super::Connection), a mailbox, a snapshot reader
/// or feed, or an RPC endpoint. Only this crate implements it.
///
/// Dropping an endpoint that was not closed aborts it.
#[expect(private_bounds, reason = "it seals the trait, and keeps generic code from the internals")]
pub trait Endpoint<'w>: Protocol<'w, Settings = <Self as Endpoint<'w>>::Options> {
    /// What can be chosen about this kind of endpoint, besides the [`ConnectOptions`](super::ConnectOptions).
    type Options: Clone;

    /// Connects to a [`Listener`](super::Listener), with the default options.
    #[cfg(feature = "std")]
    fn connect(worker: &'w Worker, address: impl ToSocketAddrs) -> Result<Self, ConnectError>
    where
        Self::Options: Default,
    {
        Self::connect_with(worker, address, &ConnectOptions::new(), &Self::Options::default())
    }

    /// Connects to a [`Listener`](super::Listener), at the first of a name's addresses to answer.
    /// Each has 250 ms before the next is called as well. The worker is driven meanwhile.
    /// [`Dialer`](super::Dialer) connects without waiting.
    ///
    /// # Errors
    ///
    /// [`ConnectError::Socket`] or [`NoListener`](ConnectError::NoListener) if nobody listens,
    /// [`Mismatch`](ConnectError::Mismatch) if the ends
    /// differ in protocol or layouts, [`Authentication`](ConnectError::Authentication) or
    /// [`Refused`](ConnectError::Refused) if this end is not let in, and
    /// [`TimedOut`](ConnectError::TimedOut) after the options' timeout.
    #[cfg(feature = "std")]
    fn connect_with(
        worker: &'w Worker,
        address: impl ToSocketAddrs,
        options: &ConnectOptions<'w>,
        endpoint_options: &Self::Options,
    ) -> Result<Self, ConnectError> {
        super::carrier::connect(worker, address, options, endpoint_options)
    }

    /// Ends this end's sending, and waits until all that it sent is in the peer's memory. That does
    /// not mean that the peer's application has read it.
    ///
    /// The peer receives every message and then [`Disconnected::Closed`]. This end can still
    /// receive; to lose nothing, do so until it gets `Closed` too. If the peer has itself closed and
    /// then leaves or is lost, this succeeds without having delivered what was still on its way. If
    /// the time runs out, the connection is aborted.
    fn close(&mut self, deadline: impl Into<Deadline>) -> Result<(), Disconnected> {
        let worker = Rc::clone(self.link().worker());
        let (deadline, sent) = (deadline.into().on(&worker), self.finish_sending());
        let attempt = || match self.link().poll_close(sent) {
            Ok(false) => Attempt::Blocked,
            outcome => Attempt::Done(outcome.map(drop)),
        };
        worker.wait(deadline, attempt).unwrap_or_else(|| {
            self.link_mut().end(Disconnected::CloseTimedOut);
            Err(Disconnected::CloseTimedOut)
        })
    }

    /// [`close`](Self::close) without waiting. The worker carries it on, and names the connection
    /// when it is over; call this until it says `true`.
    fn poll_close(&mut self) -> Result<bool, Disconnected> {
        let sent = self.finish_sending();
        self.link_mut().progress();
        self.link().poll_close(sent)
    }

    /// Stops the connection now. Work in flight ends with an error and gives back its buffers.
    ///
    /// The peer is told if that takes under a millisecond, and otherwise finds out by keepalive.
    fn abort(&mut self) {
        self.link_mut().abort();
    }

    /// `Ok` while the peer is there, as far as this end knows, and otherwise why it is not.
    fn status(&mut self) -> Result<(), Disconnected> {
        self.link_mut().progress();
        self.link().check()
    }

    /// A random number that is the same at both ends, and new for every connection.
    fn epoch(&self) -> u64 {
        self.link().epoch()
    }

    /// The other end.
    fn peer<'a>(&'a self) -> &'a Peer
    where
        'w: 'a,
    {
        self.link().peer()
    }

    /// The domain whose memory this connection's work can use, and whose regions its peer can reach.
    fn domain<'a>(&'a self) -> &'a Domain
    where
        'w: 'a,
    {
        self.link().domain()
    }

    /// The bytes that it pins, which count against `ulimit -l`: its regions, its queue pair, and its
    /// share of the worker's completion queues. On the verbs path the queues' part is an estimate.
    fn pinned_bytes(&self) -> usize {
        self.link().pinned_bytes() + self.pinned_regions()
    }

    /// Sets the token in this connection's [`Event::Ready`](crate::Event::Ready), and raises one, so
    /// that nothing which came under the old token is missed.
    fn set_token(&mut self, token: u64) {
        let readiness = self.link().readiness();
        readiness.set_token(Some(token));
        readiness.announce();
    }
}
