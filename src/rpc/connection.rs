//! The handshake: a record mailbox's, with the limits of RPC added.

use alloc::format;
use alloc::vec::Vec;
use core::mem;

use bluebell_layouts::mailbox::MailboxTerms;
use bluebell_layouts::rpc::{Limits, RpcKeys, RpcTerms};

use super::RpcOptions;
use super::options::settle;
use super::session::Session;
use super::transfer::Slab;
use super::versions::{Declared, Versions};
use super::wire::HEADER;
use crate::QueueOptions;
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::mailbox::{MailboxOptions, Prepared, Records};
use crate::transport::rc::QueueSizes;
use crate::worker::Lease;

/// A record is at least this long if the ring allows, so that pieces are not tiny.
const SHORTEST_PIECE: u32 = 4096;

/// With the queue's reserve these are powers of two, to which a ring is rounded up.
const SEND_DEPTHS: (usize, usize) = (14, 1022);

/// An RPC connection that has been made and not yet put to use.
///
/// Make it like any [`Endpoint`], and then give it to
/// [`Client::new`](super::Client::new) or [`Server::add`](super::Server::add). Which end dialled
/// does not matter. Only its peer can reach its ring and its payloads, in a shared domain too.
#[derive(Debug)]
pub struct Connection<'w> {
    pub(super) session: Session,
    _lease: Lease<'w>,
}

impl<'w> Endpoint<'w> for Connection<'w> {
    type Options = RpcOptions;
}

/// The mailbox between ends that have `shared` and allow these `limits`.
fn mailbox(options: &RpcOptions, limits: &Limits, shared: Option<Capabilities>) -> MailboxOptions {
    let mailbox = options.mailbox(shared);
    if !shared.is_some_and(|shared| shared.has(Capabilities::SIZES)) {
        return mailbox;
    }
    // Each slot of the ring costs a receive and a CQE. Every call needs one, beside the quarter that a
    // receiver may keep back, and eight receives are for credit.
    let receives = (usize::from(limits.calls) * 4 / 3 + 9).next_power_of_two();
    mailbox.announced_slots(receives.max(32) - 8)
}

impl<'w> Protocol<'w> for Connection<'w> {
    const KIND: Kind = Kind::Rpc;
    const ISOLATES: bool = true;
    type Settings = RpcOptions;
    type Terms = RpcTerms;
    type Keys = RpcKeys;
    type Prepared = (Prepared, RpcOptions, Limits, [Slab; 2]);

    fn terms(options: &RpcOptions, shared: Option<Capabilities>) -> Result<RpcTerms, ConnectError> {
        let limits = options.limits(shared)?;
        Ok(RpcTerms { limits, mailbox: Records::terms(&options.mailbox(shared), shared)? })
    }

    fn agree(
        _: &RpcOptions,
        ours: &RpcTerms,
        theirs: &RpcTerms,
        shared: Capabilities,
    ) -> Result<RpcTerms, ConnectError> {
        let limits = settle(&ours.limits, &theirs.limits)?;
        let mut mailbox = Records::agree(
            &crate::mailbox::MailboxOptions::new(),
            &ours.mailbox,
            &theirs.mailbox,
            shared,
        )?;
        let MailboxTerms { ring_bytes, max_record, .. } = mailbox;
        if max_record != HEADER as u32 + ring_bytes / 4 || ring_bytes < (4 * limits.eager).max(1024)
        {
            return Err(ConnectError::unsupported(format!("the peer's {theirs:?} are unusable")));
        }
        if shared.has(Capabilities::SIZES) {
            // Both rings have room for one more of the longest record.
            mailbox.max_record = max_record.min(HEADER as u32 + limits.eager.max(SHORTEST_PIECE));
        }
        Ok(RpcTerms { limits, mailbox })
    }

    fn topics(options: &RpcOptions) -> Vec<Topic> {
        options.methods.iter().flat_map(Declared::topics).collect()
    }

    fn queue<'q>(
        options: &RpcOptions,
        plan: &Plan<RpcTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        let &Plan { terms: RpcTerms { limits, mailbox: terms }, shared, path } = plan;
        let sizes =
            Records::queue_sizes(&mailbox(options, &limits, shared), &Plan { terms, shared, path });
        // The depth counts the longest inline messages, in whose room two short ones fit. A listener's
        // end only answers as a rule, and holds an answer that does not fit. Any other has room for a
        // request and a cancel of each call, beside the half that may not have been reaped.
        let (calls, is_lean) =
            (usize::from(limits.calls), shared.is_some() && options.has_default_ring());
        let sends = if is_lean && sizes.receive_depth > 0 { calls / 2 } else { 2 * calls }
            .next_power_of_two();
        let send_depth = sends.saturating_sub(2).clamp(SEND_DEPTHS.0, SEND_DEPTHS.1);
        // No message depends on a READ before it, and a fence would hold each behind a pull.
        base.for_endpoint(QueueSizes { send_depth, ..sizes }).auto_fence(false)
    }

    fn prepare(
        link: &Link,
        options: &RpcOptions,
        terms: &RpcTerms,
    ) -> Result<(Self::Prepared, RpcKeys), ConnectError> {
        let slabs = [Slab::new(&terms.limits)?, Slab::new(&terms.limits)?];
        let mailbox = mailbox(options, &terms.limits, Some(link.capabilities()));
        let (prepared, mailbox) = Records::prepare(link, &mailbox, &terms.mailbox)?;
        let keys = RpcKeys { clock: link.worker().now().as_nanos(), mailbox };
        let options = options.agreed(terms.mailbox.ring_bytes as usize, link.capabilities());
        Ok(((prepared, options, terms.limits, slabs), keys))
    }

    fn establish(
        mut linked: LinkedQueue<'w>,
        (prepared, options, limits, slabs): Self::Prepared,
        theirs: &RpcKeys,
    ) -> Result<Self, ConnectError> {
        let versions = Versions::new(&options.methods, mem::take(&mut linked.topics));
        let channel = Records::establish(linked, prepared, &theirs.mailbox)?.into_channel();
        let session = Session::new(channel, options, (limits, versions), slabs, theirs.clock);
        Ok(Self { session, _lease: Lease::default() })
    }

    fn link(&self) -> &Link {
        &self.session.wire.channel.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.session.wire.channel.link
    }

    fn pinned_regions(&self) -> usize {
        self.session.wire.channel.pinned_regions()
    }

    fn finish_sending(&mut self) -> u64 {
        self.session.wire.channel.finish_sending()
    }
}

crate::worker::portable!(Connection<'w>);
