//! The side that owns the value.

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{SnapshotKeys, SnapshotTerms};

use super::{seal, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol,
};
use crate::{Access, Domain, Error, MemoryOptions, QueueOptions, Region};

#[derive(Debug)]
struct Published {
    region: Region,
    domain: Domain,
    /// Random, so that one publisher's value never verifies as another's.
    identity: u64,
}

/// The one writer of a value. It needs no worker, so it may live on any thread.
#[derive(Debug)]
pub struct Publisher<T> {
    options: FeedOptions<T>,
    version: u64,
}

impl<T: Layout> Publisher<T> {
    /// Publishes `value` as version 1, in memory that peers in `domain` may read but not write.
    pub fn new(domain: &Domain, value: &T) -> Result<Self, Error> {
        Self::new_with(domain, value, MemoryOptions::new())
    }

    /// As [`new`](Self::new), with a choice of pages.
    pub fn new_with(domain: &Domain, value: &T, memory: MemoryOptions) -> Result<Self, Error> {
        let len = seal::VALUE + size_of::<T>().next_multiple_of(8);
        let region = domain.region_with(len, Access::REMOTE_READ, memory)?;
        let identity = u64::from_ne_bytes(domain.device().random()?);
        let published = Arc::new(Published { region, domain: domain.clone(), identity });
        let mut publisher =
            Self { options: FeedOptions { published, layout: PhantomData }, version: 0 };
        publisher.publish(value);
        Ok(publisher)
    }

    /// Replaces the value and returns its version. It never waits for readers.
    #[inline]
    pub fn publish(&mut self, value: &T) -> u64 {
        let Published { region, identity, .. } = &*self.options.published;
        let words = region.words();
        self.version += 1;
        seal::write(*identity, self.version, value.bytes(), |index, word| {
            if let Some(target) = words.get(index) {
                target.store(word, Relaxed);
            }
        });
        self.version
    }

    /// The version last published.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The bytes that the value pins, however many feeds it has.
    pub fn pinned_bytes(&self) -> usize {
        self.options.published.region.pinned_bytes()
    }

    /// The options with which a [`Feed`] connects a subscriber to this value.
    pub fn feed_options(&self) -> FeedOptions<T> {
        self.options.clone()
    }
}

/// Names a [`Publisher`]'s value, and keeps its last version readable after it is dropped.
#[derive(Clone, Debug)]
pub struct FeedOptions<T> {
    published: Arc<Published>,
    layout: PhantomData<fn() -> T>,
}

/// The publisher's end of one subscriber's connection. The subscriber can read while this lives.
///
/// Its worker has to be driven, for the keepalives. Drop it once [`status`](Endpoint::status) fails.
/// It joins the publisher's domain, so its peer can reach whatever else has a remote key there.
#[derive(Debug)]
pub struct Feed<'w, T> {
    linked: LinkedQueue<'w>,
    _options: FeedOptions<T>,
}

impl<'w, T: Layout> Endpoint<'w> for Feed<'w, T> {
    type Options = FeedOptions<T>;
}

impl<'w, T: Layout> Protocol<'w> for Feed<'w, T> {
    const KIND: Kind = Kind::Snapshot;
    type Settings = FeedOptions<T>;
    type Terms = SnapshotTerms;
    type Keys = SnapshotKeys;
    type Prepared = FeedOptions<T>;

    fn terms(_: &FeedOptions<T>, _: Option<Capabilities>) -> Result<SnapshotTerms, ConnectError> {
        Ok(terms::of::<T>(true))
    }

    fn agree(
        ours: &SnapshotTerms,
        theirs: &SnapshotTerms,
        _: Capabilities,
    ) -> Result<SnapshotTerms, ConnectError> {
        terms::agree(ours, theirs)
    }

    fn domain(options: &FeedOptions<T>) -> Option<Domain> {
        Some(options.published.domain.clone())
    }

    fn queue<'q>(
        _: &FeedOptions<T>,
        _: &Plan<SnapshotTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        base.for_endpoint(terms::QUEUE)
    }

    fn prepare(
        _: &Link,
        options: &FeedOptions<T>,
        _: &SnapshotTerms,
    ) -> Result<(FeedOptions<T>, SnapshotKeys), ConnectError> {
        let (remote, identity) = (options.published.region.remote(), options.published.identity);
        let keys =
            SnapshotKeys { address: remote.address(), identity, key: remote.key(), reserved: 0 };
        Ok((options.clone(), keys))
    }

    fn establish(
        linked: LinkedQueue<'w>,
        options: FeedOptions<T>,
        _: &SnapshotKeys,
    ) -> Result<Self, ConnectError> {
        Ok(Self { linked, _options: options })
    }

    fn link(&self) -> &Link {
        &self.linked.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.linked.link
    }

    fn finish_sending(&mut self) -> u64 {
        0
    }
}
