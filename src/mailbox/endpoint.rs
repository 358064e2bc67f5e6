//! Setting up a channel on a queue pair that has become ready.

use alloc::sync::Arc;

use bluebell_layouts::mailbox::{Framing, MailboxKeys};

use super::arrivals::Ends;
use super::channel::Channel;
use super::credit::{CreditWindow, Refusal};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::ring::{Contents, Geometry};
use super::send::MAX_INLINE;
use super::stats::Counters;
use super::{Arrival, MailboxOptions};
use crate::connect::{ConnectError, Link, LinkedQueue, Opening, Plan};
use crate::transport::rc::{Qp, QueueSizes};
use crate::{Access, DataPath, MemoryOptions, Placement, PostError, QueuePair, RemoteSpan};

/// Sends beyond this wait for the device even if the peer's ring has room. With the queue's reserve it
/// is a power of two, to which a ring is rounded up.
const MAX_SENDS: u64 = 1022;

/// Room in the send queue for credit, keepalives and closing.
const CONTROL_SENDS: u64 = 16;

/// The shallowest send queue of a polled mode. A queue signals and reaps once in half its depth, and
/// this much makes that rare. With the queue's reserve, short records then just fill a 32 KiB ring.
const MIN_POLLED_SENDS: u64 = 254;

/// One end's ring, waiting for the peer's keys.
#[derive(Debug)]
pub(crate) struct Prepared {
    opening: Opening,
    pub(super) inbox: Inbox,
    pub(super) outbound: Contents,
    memory: MemoryOptions,
}

/// The queues for all that can be in flight.
pub(super) fn queue_sizes<T>(
    options: &MailboxOptions,
    [outbound, inbound]: [Contents; 2],
    plan: &Plan<T>,
) -> QueueSizes {
    let announced =
        options.arrival == Arrival::Immediate || options.fallback == Some(Arrival::Immediate);
    let receives = match plan.shared {
        _ if !announced => 0,
        Some(_) => inbound.geometry(Framing::Immediate).receives(),
        None => inbound.most_receives(),
    };
    let Geometry { slots, min_len, max_len, .. } = outbound.geometry(Framing::Stamped);
    // A record takes at most two blocks of the queue for each slot, and its largest WQE takes four.
    let is_packed = plan.path == DataPath::Direct && min_len == 0 && max_len >= MAX_INLINE;
    let sends = if is_packed {
        (slots / 2).saturating_sub(2).max(CONTROL_SENDS)
    } else {
        slots + CONTROL_SENDS
    };
    let least = if announced { 0 } else { MIN_POLLED_SENDS };
    QueueSizes {
        send_depth: sends.clamp(least, MAX_SENDS) as usize,
        receive_depth: receives as usize,
        max_inline: (max_len + 32).clamp(64, MAX_INLINE),
    }
}

pub(super) fn prepare(
    link: &Link,
    options: &MailboxOptions,
    [outbound, inbound]: [Contents; 2],
) -> Result<(Prepared, MailboxKeys), ConnectError> {
    let geometry = inbound.geometry(settle(link, options)?.framing());
    let (region, opening) = link.open(geometry.memory(), options.memory)?;
    let timestamps = link.queues().receive.has_timestamps();
    let inbox = Inbox::new(region, geometry, link.epoch(), timestamps);
    let (remote, inbox) =
        (opening.remote, inbox.ok_or(ConnectError::unsupported("the ring has no slot"))?);
    let prepared = Prepared { opening, inbox, outbound, memory: options.memory };
    let receives = if geometry.framing == Framing::Immediate { geometry.receives() } else { 0 };
    link.queues().receive.needs_only(receives as usize);
    if receives > 0 {
        link.queues().receive.make_bare();
    }
    for _ in 0..receives {
        match link.queues().receive.post((), 0).map_err(|rejected| rejected.error) {
            Ok(_) => {}
            // A shared receive queue that other connections have already filled.
            Err(PostError::Full) => break,
            Err(error) => return Err(error.into()),
        }
    }
    let keys = MailboxKeys {
        address: remote.address(),
        key: remote.key(),
        framing: geometry.framing as u32,
    };
    Ok((prepared, keys))
}

/// The mode in which this end will receive.
fn settle(link: &Link, options: &MailboxOptions) -> Result<Arrival, ConnectError> {
    if options.arrival != Arrival::Stamped
        || options.vouched
        || link.queues().placement() != Placement::Unordered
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
    linked: LinkedQueue<'w>,
    prepared: Prepared,
    theirs: &MailboxKeys,
) -> Result<(Channel, QueuePair<'w>), ConnectError> {
    let framing = Framing::from_wire(theirs.framing)
        .ok_or_else(|| ConnectError::unsupported("the peer names an unknown arrival mode"))?;
    let geometry = prepared.outbound.geometry(framing);
    let memory = geometry.memory();
    if !theirs.address.is_multiple_of(128) || theirs.address.checked_add(memory as u64).is_none() {
        return Err(ConnectError::unsupported("the peer's ring is at an impossible address"));
    }
    let remote = RemoteSpan::new(theirs.address, memory, theirs.key);
    let staging = linked.link.domain().region_with(memory, Access::LOCAL, prepared.memory)?;
    let max_inline = linked.queue.limits().max_inline;
    if max_inline < size_of::<u64>() && framing != Framing::Immediate {
        return Err(ConnectError::unsupported(
            "the polled modes need a device that can send inline",
        ));
    }
    let (LinkedQueue { link, queue, .. }, Prepared { opening, inbox, .. }) = (linked, prepared);
    let channel = Channel {
        qp: Qp::new(queue.queues().clone()),
        outbox: Outbox::new(geometry, remote, staging, max_inline, link.epoch()),
        credit_window: CreditWindow::new(inbox.geometry.credit_step()),
        counters: Arc::new(Counters::new([geometry.min_len, inbox.geometry.min_len])),
        ends: Ends::new(),
        link,
        _opening: opening,
        inbox,
        unverified: None,
        violation: None,
        closing: false,
        reported_end: Default::default(),
    };
    Ok((channel, queue))
}

impl Channel {
    /// What its two rings pin.
    pub(crate) fn pinned_regions(&self) -> usize {
        self.inbox.region().pinned_bytes() + self.outbox.staging.pinned_bytes()
    }

    /// Refuses further sends, and returns how many records were ever sent.
    pub(crate) fn finish_sending(&mut self) -> u64 {
        if !core::mem::replace(&mut self.closing, true) {
            self.credit_window.refusal.set(Some(Refusal::Close));
        }
        self.outbox.set_limit(0);
        self.counters.sent.get()
    }
}

/// The methods that all mailboxes have in common.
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
        /// [`Worker::wait_any`](crate::Worker::wait_any) has no need of this.
        ///
        /// One event stands for any number of messages, and a send can take in what a receive was
        /// waiting for. Ask after the last call before sleeping, and after `false` try each
        /// direction again. It is always false in the polled modes.
        pub fn can_sleep(&mut self) -> bool {
            self.channel.can_sleep()
        }

        /// When the last message that was received reached the device. It is known in immediate mode, if
        /// the connection's queue has [timestamps](crate::QueueOptions::timestamps).
        pub fn timestamp(&self) -> Option<crate::Timestamp> {
            self.channel.inbox.timestamp(self.channel.counters.received.get().checked_sub(1)?)
        }

        /// The queue pair underneath, for its limits, counters and newest WQE.
        pub fn queue_pair(&self) -> &crate::QueuePair<'w> {
            &self.queue
        }

        /// How full its rings are. The cost grows with the messages that have come since it was last asked.
        pub fn occupancy(&mut self) -> super::Occupancy {
            self.channel.occupancy()
        }

        /// How many of the messages that it has sent are known to be in the peer's memory. They are the
        /// first ones. That does not mean that the peer's program has read them.
        ///
        /// After a failure it is all that the peer's device acknowledged, and later ones may have arrived
        /// too. While the connection works it lags, since few messages ask for a completion.
        pub fn arrived(&mut self) -> u64 {
            self.channel.arrived()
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

        fn queue<'q>(
            options: &MailboxOptions,
            plan: &Plan<MailboxTerms>,
            base: QueueOptions<'q>,
        ) -> QueueOptions<'q> {
            let contents = Self::contents(&options.under(&plan.terms));
            base.for_endpoint(endpoint::queue_sizes(options, contents, plan))
        }

        #[inline(always)]
        fn link(&self) -> &Link {
            &self.channel.link
        }

        #[inline(always)]
        fn link_mut(&mut self) -> &mut Link {
            &mut self.channel.link
        }

        fn pinned_regions(&self) -> usize {
            self.channel.pinned_regions()
        }

        fn finish_sending(&mut self) -> u64 {
            self.channel.finish_sending()
        }
    };
}

/// Their implementation of `Source`.
macro_rules! common_source {
    () => {
        fn status(&self) -> crate::worker::Status {
            self.channel.status()
        }

        fn wakers(&self) -> &crate::queue::Wakers {
            &self.channel.link.readiness().wakers
        }

        fn workers(&self) -> &[alloc::rc::Rc<crate::worker::WorkerState>] {
            core::slice::from_ref(self.channel.link.worker())
        }
    };
}

pub(super) use {common_methods, common_protocol, common_source};
