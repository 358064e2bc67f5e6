//! The publisher's end of one subscriber's connection, until it is added.

use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;
use core::net::{IpAddr, Ipv6Addr};

use bluebell_layouts::broadcast::{BroadcastKeys, BroadcastTerms};

use super::{Position, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::Description;
use crate::mailbox::{Channel, MailboxOptions, Prepared, Rings};
use crate::worker::Lease;
use crate::{Gid, QueueOptions};

/// What a [`Feed`] is accepted with. It comes from [`Publisher::feed_options`](super::Publisher::feed_options).
pub struct FeedOptions<M> {
    pub(super) source: Source,
    pub(super) messages: PhantomData<fn(M)>,
}

/// What a subscriber learns of its publisher.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub messages: Description,
    pub session: u64,
    pub slots: usize,
    pub group: Option<IpAddr>,
}

impl<M> Clone for FeedOptions<M> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<M> fmt::Debug for FeedOptions<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedOptions").field("session", &self.source.session).finish_non_exhaustive()
    }
}

/// The publisher's end of a connection to a [`Subscriber`](super::Subscriber). It carries nothing until it is
/// [added](super::Publisher::add).
pub struct Feed<'w, M> {
    pub(super) channel: Channel,
    /// Of the publisher that it was accepted for.
    pub(super) session: u64,
    position: Option<Position>,
    _lease: Lease<'w>,
    messages: PhantomData<fn(M)>,
}

impl<M> Feed<'_, M> {
    /// Where the subscriber wants to go on from, if it has had messages before.
    pub fn position(&self) -> Option<Position> {
        self.position
    }
}

fn rings(terms: &BroadcastTerms) -> Rings {
    Rings([terms::ring(terms), terms::REQUESTS])
}

impl<'w, M> Endpoint<'w> for Feed<'w, M> {
    type Options = FeedOptions<M>;
}

impl<'w, M> Protocol<'w> for Feed<'w, M> {
    const KIND: Kind = Kind::Broadcast;
    type Settings = FeedOptions<M>;
    type Terms = BroadcastTerms;
    type Keys = BroadcastKeys;
    type Prepared = (Prepared, u64);

    fn terms(
        options: &FeedOptions<M>,
        _: Option<Capabilities>,
    ) -> Result<BroadcastTerms, ConnectError> {
        terms::state(options.source.messages, true, options.source.slots)
    }

    fn agree(
        options: &FeedOptions<M>,
        ours: &BroadcastTerms,
        theirs: &BroadcastTerms,
        shared: Capabilities,
    ) -> Result<BroadcastTerms, ConnectError> {
        terms::agree(options.source.messages, [ours, theirs], shared)
    }

    fn topics(options: &FeedOptions<M>) -> Vec<Topic> {
        terms::topics(options.source.messages)
    }

    fn queue<'q>(
        _: &FeedOptions<M>,
        plan: &Plan<BroadcastTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        rings(&plan.terms).queue(&MailboxOptions::new(), plan, base)
    }

    fn prepare(
        link: &Link,
        options: &FeedOptions<M>,
        terms: &BroadcastTerms,
    ) -> Result<(Self::Prepared, BroadcastKeys), ConnectError> {
        let (Source { session, group, .. }, (prepared, ring)) =
            (options.source, rings(terms).prepare(link, &MailboxOptions::new())?);
        let group = Gid::from(group.unwrap_or(Ipv6Addr::UNSPECIFIED.into())).0;
        Ok(((prepared, session), BroadcastKeys { ring, session, next: 0, group }))
    }

    fn establish(
        linked: LinkedQueue<'w>,
        (prepared, session): Self::Prepared,
        theirs: &BroadcastKeys,
    ) -> Result<Self, ConnectError> {
        let position = (theirs.session != 0)
            .then_some(Position { session: theirs.session, next: theirs.next });
        let channel = Rings::establish(linked, prepared, &theirs.ring)?;
        Ok(Self { channel, session, position, _lease: Lease::default(), messages: PhantomData })
    }

    fn link(&self) -> &Link {
        &self.channel.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.channel.link
    }

    fn pinned_regions(&self) -> usize {
        self.channel.pinned_regions()
    }

    fn finish_sending(&mut self) -> u64 {
        self.channel.finish_sending()
    }
}

impl<M> fmt::Debug for Feed<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.describe("Feed", f)
    }
}
