//! The handshake: a record mailbox's, with the limits of RPC added.

use bluebell_layouts::rpc::{Limits, RpcKeys, RpcTerms};

use super::RpcOptions;
use super::options::settle;
use super::session::Session;
use crate::QueueOptions;
use crate::connect::{ConnectError, Disconnected, Endpoint, Kind, Link, Protocol};
use crate::mailbox::Records;

/// An RPC connection that has been made and not yet put to use.
///
/// Make it like any [`Endpoint`], and then give it to
/// [`Client::new`](super::Client::new) or [`Server::add`](super::Server::add). Which end dialled
/// does not matter. It always has a domain of its own, so that only its peer can read its payloads.
#[derive(Debug)]
pub struct Connection<'w> {
    pub(super) session: Session<'w>,
}

impl<'w> Endpoint<'w> for Connection<'w> {
    type Options = RpcOptions;
}

impl<'w> Protocol<'w> for Connection<'w> {
    const KIND: Kind = Kind::Rpc;
    type Settings = RpcOptions;
    type Terms = RpcTerms;
    type Keys = RpcKeys;
    type Prepared = (<Records<'w> as Protocol<'w>>::Prepared, RpcOptions, Limits);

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
        link: &mut Link<'w>,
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
        let (prepared, mailbox) = Records::prepare(link, &options.mailbox(), &theirs.mailbox)?;
        let keys = RpcKeys { clock: link.worker().now().as_nanos(), mailbox };
        Ok(((prepared, options.clone(), limits), keys))
    }

    fn establish(
        link: Link<'w>,
        (prepared, options, limits): Self::Prepared,
        theirs: &RpcKeys,
    ) -> Result<Self, ConnectError> {
        let records = Records::establish(link, prepared, &theirs.mailbox)?;
        Ok(Self { session: Session::new(records, options, limits, theirs.clock) })
    }

    fn link(&self) -> &Link<'w> {
        self.session.records.link()
    }

    fn link_mut(&mut self) -> &mut Link<'w> {
        self.session.records.link_mut()
    }

    fn finish_sending(&mut self) -> Result<Option<u64>, Disconnected> {
        self.session.records.finish_sending()
    }
}
