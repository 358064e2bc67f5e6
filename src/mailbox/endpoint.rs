//! Setting up a channel on a queue pair that has become ready.

use alloc::sync::Arc;

use bluebell_layouts::mailbox::{Framing, MailboxKeys};

use super::channel::{Channel, News};
use super::credit::Ledger;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::ring::Cargo;
use super::send::MAX_INLINE;
use super::{Arrival, MailboxOptions};
use crate::connect::{ConnectError, Link};
use crate::{Access, Placement, PostError, QueueOptions, RemoteSpan};

/// Sends beyond this wait for the device even if the peer's ring has room.
const MAX_SENDS: u64 = 1024;

/// Room in the send queue for credit, keepalives and closing.
const CONTROL_SENDS: u64 = 16;

/// The shallowest send queue of a polled mode. A queue signals and reaps once in half its depth, and
/// this much makes that rare. With the queue's reserve, short records then just fill a 32 KiB ring.
const MIN_POLLED_SENDS: u64 = 254;

/// One end's ring, waiting for the peer's keys.
#[derive(Debug)]
pub struct Prepared {
    inbox: Inbox,
    outbound: Cargo,
}

pub(super) fn queue<'q>(
    options: &MailboxOptions,
    [outbound, inbound]: [Cargo; 2],
    base: QueueOptions<'q>,
) -> QueueOptions<'q> {
    let announced =
        options.arrival == Arrival::Immediate || options.fallback == Some(Arrival::Immediate);
    let receives = if announced { inbound.geometry(Framing::Immediate).receives() } else { 0 };
    let outbound = outbound.geometry(Framing::Stamped);
    let least = if announced { 0 } else { MIN_POLLED_SENDS };
    base.send_depth((outbound.slots.min(MAX_SENDS) + CONTROL_SENDS).max(least) as usize)
        .receive_depth(receives as usize)
        .max_inline((outbound.max_len + 32).clamp(64, MAX_INLINE))
}

pub(super) fn prepare(
    link: &mut Link<'_>,
    options: &MailboxOptions,
    [outbound, inbound]: [Cargo; 2],
) -> Result<(Prepared, MailboxKeys), ConnectError> {
    let geometry = inbound.geometry(settle(link, options)?.framing());
    // Fresh, zeroed and under a new key, so nothing from another connection can be in it or reach
    // it. Never with relaxed ordering, which would void the device's promise.
    let region = link.domain().region(geometry.memory(), Access::REMOTE_WRITE)?;
    if geometry.framing == Framing::Immediate {
        for _ in 0..geometry.receives() {
            match link.queue.post_recv((), 0).map_err(|rejected| rejected.error) {
                Ok(_) => {}
                // A shared receive queue that other connections have already filled.
                Err(PostError::Full) => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
    let remote = region.remote();
    let keys = MailboxKeys {
        address: remote.address(),
        key: remote.key(),
        framing: geometry.framing as u32,
    };
    Ok((Prepared { inbox: Inbox::new(region, geometry, link.epoch()), outbound }, keys))
}

/// The mode in which this end will receive.
fn settle(link: &Link<'_>, options: &MailboxOptions) -> Result<Arrival, ConnectError> {
    if options.arrival != Arrival::Stamped
        || options.vouched
        || link.queue.placement() != Placement::Unordered
    {
        return Ok(options.arrival);
    }
    options.fallback.filter(|&fallback| fallback != Arrival::Stamped).ok_or_else(|| {
        ConnectError::unsupported(
            "stamped arrival needs a device that places data in order, and the receiver's makes no \
             such promise; name a `fallback`, choose another mode, or use `vouch_for_order`",
        )
    })
}

pub(super) fn establish<'w>(
    link: Link<'w>,
    Prepared { inbox, outbound }: Prepared,
    theirs: &MailboxKeys,
) -> Result<Channel<'w>, ConnectError> {
    let framing = Framing::from_wire(theirs.framing)
        .ok_or_else(|| ConnectError::unsupported("the peer names an unknown arrival mode"))?;
    let geometry = outbound.geometry(framing);
    let memory = geometry.memory();
    if !theirs.address.is_multiple_of(128) || theirs.address.checked_add(memory as u64).is_none() {
        return Err(ConnectError::unsupported("the peer's ring is at an impossible address"));
    }
    let remote = RemoteSpan::new(theirs.address, memory, theirs.key);
    let staging = link.domain().region(memory, Access::empty())?;
    let max_inline = link.queue.limits().max_inline;
    if max_inline < size_of::<u64>() && framing != Framing::Immediate {
        return Err(ConnectError::unsupported(
            "the polled modes need a device that can send inline",
        ));
    }
    Ok(Channel {
        outbox: Outbox::new(geometry, remote, staging, max_inline, link.epoch()),
        ledger: Ledger::new(inbox.geometry.credit_step()),
        link,
        inbox,
        counters: Arc::default(),
        unverified: None,
        violation: None,
        closing: false,
        reported: News::default(),
    })
}

impl Channel<'_> {
    /// Refuses further sends, and returns how many records were ever sent.
    pub(super) fn finish_sending(&mut self) -> u64 {
        self.closing = true;
        self.outbox.set_limit(0);
        self.counters.sent.get()
    }
}

/// The methods that `Mailbox` and `Records` have in common.
macro_rules! common_methods {
    () => {
        /// How this end detects what it receives, after any fallback.
        pub fn arrival(&self) -> Arrival {
            Arrival::of(self.channel.inbox.geometry.framing)
        }

        /// How the peer detects what this end sends.
        pub fn peer_arrival(&self) -> Arrival {
            Arrival::of(self.channel.outbox.geometry.framing)
        }

        /// Whether the worker may sleep without missing a message, credit or the connection's end.
        ///
        /// One event stands for any number of messages, and a send can take in what a receive was
        /// waiting for. Ask after the last call before sleeping, and after `false` try each
        /// direction again. It is always false in the polled modes.
        pub fn can_sleep(&mut self) -> bool {
            self.channel.can_sleep()
        }

        /// The queue pair underneath, for its limits, counters and newest WQE.
        pub fn queue_pair(&self) -> &crate::QueuePair<'w> {
            &self.channel.link.queue
        }

        /// What this end has done so far.
        pub fn stats(&self) -> super::MailboxStats {
            crate::stats::Source::read(&*self.channel.counters)
        }

        /// Gives the same as [`Self::stats`] on any thread.
        pub fn stats_reader(&self) -> crate::stats::Reader<super::MailboxStats> {
            crate::stats::Reader::new(self.channel.counters.clone())
        }
    };
}

/// The part of `Protocol` that they have in common.
macro_rules! common_protocol {
    () => {
        const KIND: crate::connect::Kind = crate::connect::Kind::Mailbox;
        type Settings = MailboxOptions;
        type Terms = MailboxTerms;
        type Keys = MailboxKeys;
        type Prepared = endpoint::Prepared;

        fn agree(ours: &MailboxTerms, theirs: &MailboxTerms) -> Result<(), ConnectError> {
            terms::agree(ours, theirs)
        }

        fn queue<'q>(options: &MailboxOptions, base: QueueOptions<'q>) -> QueueOptions<'q> {
            endpoint::queue(options, Self::cargo(options), base)
        }

        fn prepare(
            link: &mut Link<'w>,
            options: &MailboxOptions,
            _: &MailboxTerms,
        ) -> Result<(Self::Prepared, MailboxKeys), ConnectError> {
            endpoint::prepare(link, options, Self::cargo(options))
        }

        fn establish(
            link: Link<'w>,
            ours: Self::Prepared,
            theirs: &MailboxKeys,
        ) -> Result<Self, ConnectError> {
            endpoint::establish(link, ours, theirs).map(Self::over)
        }

        #[inline(always)]
        fn link(&self) -> &Link<'w> {
            &self.channel.link
        }

        #[inline(always)]
        fn link_mut(&mut self) -> &mut Link<'w> {
            &mut self.channel.link
        }

        fn finish_sending(&mut self) -> Result<Option<u64>, crate::connect::Disconnected> {
            Ok(Some(self.channel.finish_sending()))
        }
    };
}

pub(super) use {common_methods, common_protocol};
