//! The handshake: a record mailbox's, with the limits of RPC added.

use bluebell_layouts::rpc::{Limits, RpcKeys, RpcTerms};

use super::RpcOptions;
use super::options::settle;
use super::session::Session;
use super::transfer::Slab;
use crate::QueueOptions;
use crate::connect::{ConnectError, Endpoint, Kind, Link, LinkedQueue, Protocol};
use crate::mailbox::{Prepared, Records};
use crate::worker::Lease;

/// An RPC connection that has been made and not yet put to use.
///
/// Make it like any [`Endpoint`], and then give it to
/// [`Client::new`](super::Client::new) or [`Server::add`](super::Server::add). Which end dialled
/// does not matter. It always has a domain of its own, so that only its peer can read its payloads.
#[derive(Debug)]
pub struct Connection<'w> {
    pub(super) session: Session,
    _lease: Lease<'w>,
}

impl<'w> Endpoint<'w> for Connection<'w> {
    type Options = RpcOptions;
}

impl<'w> Protocol<'w> for Connection<'w> {
    const KIND: Kind = Kind::Rpc;
    type Settings = RpcOptions;
    type Terms = RpcTerms;
    type Keys = RpcKeys;
    type Prepared = (Prepared, RpcOptions, Limits, [Slab; 2]);

    fn terms(options: &RpcOptions) -> Result<RpcTerms, ConnectError> {
        Ok(RpcTerms { limits: options.limits()?, mailbox: Records::terms(&options.mailbox())? })
    }

    fn agree(ours: &RpcTerms, theirs: &RpcTerms) -> Result<(), ConnectError> {
        settle(&ours.limits, &theirs.limits)?;
        Records::agree(&ours.mailbox, &theirs.mailbox)
    }

    fn queue<'q>(options: &RpcOptions, base: QueueOptions<'q>) -> QueueOptions<'q> {
        // No message depends on a READ before it, and a fence would hold each behind a pull.
        Records::queue(&options.mailbox(), base).auto_fence(false)
    }

    fn prepare(
        link: &Link,
        options: &RpcOptions,
        theirs: &RpcTerms,
    ) -> Result<(Self::Prepared, RpcKeys), ConnectError> {
        if link.shares_domain() {
            return Err(ConnectError::unsupported(
                "an RPC connection cannot join a domain, whose other peers could then read its \
                 large payloads; leave out `domain` and any shared receive queue",
            ));
        }
        let limits = settle(&options.limits()?, &theirs.limits)?;
        let slabs = [Slab::new(&limits)?, Slab::new(&limits)?];
        let (prepared, mailbox) = Records::prepare(link, &options.mailbox(), &theirs.mailbox)?;
        let keys = RpcKeys { clock: link.worker().now().as_nanos(), mailbox };
        Ok(((prepared, options.clone(), limits, slabs), keys))
    }

    fn establish(
        linked: LinkedQueue<'w>,
        (prepared, options, limits, slabs): Self::Prepared,
        theirs: &RpcKeys,
    ) -> Result<Self, ConnectError> {
        let channel = Records::establish(linked, prepared, &theirs.mailbox)?.into_channel();
        let session = Session::new(channel, options, limits, slabs, theirs.clock);
        Ok(Self { session, _lease: Lease::default() })
    }

    fn link(&self) -> &Link {
        &self.session.wire.channel.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.session.wire.channel.link
    }

    fn finish_sending(&mut self) -> u64 {
        self.session.wire.channel.finish_sending()
    }
}
