//! The side that owns the value.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{SnapshotKeys, SnapshotTerms};

use super::{seal, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::{Description, Dialect};
use crate::stats::{Reader, Source as _, statistics};
use crate::worker::portable;
use crate::{Access, Domain, Error, MemoryOptions, QueueOptions, Region};

statistics! {
    /// What a publisher has done. Its subscribers' READs pass it by, and they count those.
    pub struct PublisherStats from PublisherCounters {
        /// Values published.
        published,
        /// Feeds that were connected.
        feeds_opened,
        /// Those of them that have been dropped.
        feeds_closed,
    }
}

#[derive(Debug)]
struct Published {
    counters: Arc<PublisherCounters>,
    /// The layout's versions, newest first: the number, the size, and the word at which its copy starts.
    copies: Vec<(u16, usize, usize)>,
    region: Region,
    domain: Domain,
    /// Random, so that one publisher's value never verifies as another's.
    identity: u64,
    layout: Description,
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
        let mut publisher = Self::described(domain, T::DESCRIPTION, memory)?;
        publisher.publish(value);
        Ok(publisher)
    }

    /// For the C library, whose `T` is `()`. It has no value until one is published.
    #[doc(hidden)]
    pub fn described(
        domain: &Domain,
        layout: Description,
        memory: MemoryOptions,
    ) -> Result<Self, Error> {
        let len: usize = layout.versions().map(|it| seal::footprint(it.size())).sum();
        let copies = layout.versions().scan(len, |end, layout| {
            *end -= seal::footprint(layout.size());
            Some((layout.version(), layout.size(), *end / 8))
        });
        let (copies, counters) = (copies.collect(), Arc::default());
        let region = domain.region_with(len, Access::REMOTE_READ, memory)?;
        let identity = u64::from_ne_bytes(domain.device().random()?);
        let published = Arc::new(Published {
            counters,
            copies,
            region,
            domain: domain.clone(),
            identity,
            layout,
        });
        Ok(Self { options: FeedOptions { published, layout: PhantomData }, version: 0 })
    }

    /// Replaces the value and returns its version. It never waits for readers. A layout that has gained
    /// fields is written once for each of its versions.
    #[inline]
    pub fn publish(&mut self, value: &T) -> u64 {
        if const { T::DESCRIPTION.version() > 1 } {
            return self.publish_bytes({ *value }.bytes_mut());
        }
        self.begin();
        self.write(value.bytes(), 0);
        self.version
    }

    /// The same for the bytes of a value, which it turns into each older version.
    #[doc(hidden)]
    pub fn publish_bytes(&mut self, value: &mut [u8]) -> u64 {
        self.begin();
        let Published { copies, layout, .. } = &*self.options.published;
        for &(version, size, start) in copies {
            layout.downgrade(value, version);
            self.write(value.get(..size).unwrap_or_default(), start);
        }
        self.version
    }

    #[inline]
    fn begin(&mut self) {
        self.version += 1;
        self.options.published.counters.published.add(1);
    }

    #[inline]
    fn write(&self, value: &[u8], start: usize) {
        let Published { region, identity, .. } = &*self.options.published;
        let words = region.words().get(start..).unwrap_or_default();
        seal::write(*identity, self.version, value, |index, word| {
            if let Some(target) = words.get(index) {
                target.store(word, Relaxed);
            }
        });
    }

    /// What it has done so far.
    pub fn stats(&self) -> PublisherStats {
        self.options.published.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<PublisherStats> {
        Reader::new(self.options.published.counters.clone())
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
    dialect: Dialect,
    _open: Open<T>,
}

/// Keeps the value, and counts the feed's end.
#[derive(Debug)]
struct Open<T>(FeedOptions<T>);

impl<T> Drop for Open<T> {
    fn drop(&mut self) {
        self.0.published.counters.feeds_closed.add_shared(1);
    }
}

impl<T> Feed<'_, T> {
    /// What its subscriber understands of the value.
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }
}

portable!(Feed<'w, T: Layout>);

impl<'w, T: Layout> Endpoint<'w> for Feed<'w, T> {
    type Options = FeedOptions<T>;
}

impl<'w, T: Layout> Protocol<'w> for Feed<'w, T> {
    const KIND: Kind = Kind::Snapshot;
    type Settings = FeedOptions<T>;
    type Terms = SnapshotTerms;
    type Keys = SnapshotKeys;
    type Prepared = FeedOptions<T>;

    fn terms(
        options: &FeedOptions<T>,
        _: Option<Capabilities>,
    ) -> Result<SnapshotTerms, ConnectError> {
        Ok(terms::of(options.published.layout, true))
    }

    fn agree(
        options: &Self::Settings,
        ours: &SnapshotTerms,
        theirs: &SnapshotTerms,
        shared: Capabilities,
    ) -> Result<SnapshotTerms, ConnectError> {
        terms::agree(options.published.layout, ours, theirs, shared)
    }

    fn topics(options: &Self::Settings) -> Vec<Topic> {
        terms::topics(options.published.layout)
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
        mut linked: LinkedQueue<'w>,
        options: FeedOptions<T>,
        _: &SnapshotKeys,
    ) -> Result<Self, ConnectError> {
        let dialect = terms::dialect(&mut linked)?;
        options.published.counters.feeds_opened.add_shared(1);
        Ok(Self { linked, dialect, _open: Open(options) })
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
