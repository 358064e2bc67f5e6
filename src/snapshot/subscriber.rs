//! The side that reads the value.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;

use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{SnapshotKeys, SnapshotTerms};

use super::seal::{self, Flaw};
use super::{SnapshotError, terms};
use crate::connect::{
    Capabilities, ConnectError, Disconnected, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol,
    Topic,
};
use crate::layout::{Description, Dialect};
use crate::queue::Wakers;
use crate::stats::{Reader, Source as _, statistics};
use crate::worker::{Attempt, Source, Status, Waitable, WorkerState, portable};
use crate::{Access, Deadline, MemoryOptions, PostError, QueueOptions, Region, RemoteSpan, op};

statistics! {
    /// What a subscriber has done.
    pub struct SnapshotStats from SnapshotCounters {
        /// READs that completed.
        reads,
        /// READs discarded because the publisher had marked the value busy.
        discarded_busy,
        /// READs discarded because they mixed versions.
        discarded_torn,
        /// READs discarded because a newer version had already been handed over.
        discarded_old,
    }
}

/// One whole version of a published value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot<T> {
    /// Counts from 1, and never goes down from one read to the next.
    pub version: u64,
    /// What was published as that version.
    pub value: T,
}

/// How a [`Subscriber`] reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberOptions {
    attempts: u32,
    memory: MemoryOptions,
    described: Option<Description>,
}

impl SubscriberOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { attempts: 16, memory: MemoryOptions::DEFAULT, described: None }
    }

    /// How many READs in a row may meet an update before a read fails with
    /// [`SnapshotError::Busy`]. At least 1; the default is 16.
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// The pages that its READs land in: huge ones, or those of the card's NUMA node.
    pub const fn memory(mut self, memory: MemoryOptions) -> Self {
        self.memory = memory;
        self
    }

    /// For the C library, whose `T` is `()`.
    #[doc(hidden)]
    pub const fn described(mut self, layout: Description) -> Self {
        self.described = Some(layout);
        self
    }

    fn layout<T: Layout>(&self) -> Description {
        self.described.unwrap_or(T::DESCRIPTION)
    }
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads a [`Publisher`](super::Publisher)'s value, one READ at a time.
pub struct Subscriber<'w, T> {
    /// First, so that the device lets go of `target` before it is dropped.
    linked: LinkedQueue<'w>,
    target: Region,
    dialect: Dialect,
    copy: Box<[u8]>,
    remote: RemoteSpan,
    identity: u64,
    newest: u64,
    reading: bool,
    failures: u32,
    attempts: u32,
    counters: Arc<SnapshotCounters>,
    layout: PhantomData<fn() -> T>,
}

impl<T: Layout> Subscriber<'_, T> {
    /// Starts a READ if none is under way, and returns the value once one has brought it whole.
    ///
    /// The value was current at some moment since the call that started that READ.
    pub fn try_read(&mut self) -> Result<Option<Snapshot<T>>, SnapshotError> {
        self.linked.link.tick();
        let outcome = self.advance();
        if !matches!(outcome, Ok(Some(_))) {
            self.linked.link.progress();
        }
        outcome
    }

    fn advance(&mut self) -> Result<Option<Snapshot<T>>, SnapshotError> {
        // Ahead of a failure comes a success with no id, for the keepalives before it.
        while self.reading
            && let Some(completion) = self.linked.link.queues().poll_send()
        {
            self.reading = completion.id().is_none() && completion.result().is_ok();
            if let Err(failure) = completion.result() {
                let end = self.linked.link.check().err();
                return Err(end.unwrap_or(Disconnected::Failed(failure)).into());
            }
            if !self.reading
                && let Some(snapshot) = self.inspect()?
            {
                return Ok(Some(snapshot));
            }
        }
        let LinkedQueue { link, queue, .. } = &mut self.linked;
        link.check_input(0)?;
        if !self.reading {
            let read = op::read(
                self.target.span().slice(0, self.copy.len()).map_err(SnapshotError::Refused)?,
                self.remote,
            )
            .signaled(0);
            match queue.post(read).map_err(|rejected| rejected.error) {
                Ok(_) => self.reading = true,
                Err(PostError::Full) => {}
                Err(error) => {
                    return Err(link
                        .check()
                        .map_or_else(Into::into, |()| SnapshotError::Refused(error)));
                }
            }
        }
        Ok(None)
    }

    /// Returns a value that was current at some moment during this call, waiting until `deadline`.
    ///
    /// # Errors
    ///
    /// [`SnapshotError::Busy`] or [`SnapshotError::TimedOut`], after which reading again may succeed,
    /// or [`SnapshotError::Disconnected`].
    pub fn read(&mut self, deadline: impl Into<Deadline>) -> Result<Snapshot<T>, SnapshotError> {
        let worker = Rc::clone(self.linked.link.worker());
        let deadline = deadline.into().on(&worker);
        // A READ left by an earlier call may have fetched its value long ago.
        let outdated = self.counters.reads.get() + u64::from(self.reading);
        self.failures = 0;
        let attempt = || loop {
            match self.advance().transpose() {
                Some(Ok(_)) if self.counters.reads.get() <= outdated => {}
                outcome => break Attempt::from(outcome),
            }
        };
        let outcome = worker.wait(deadline, attempt);
        outcome.unwrap_or(Err(SnapshotError::TimedOut))
    }

    /// What its publisher has of the value.
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// What this subscriber has done so far.
    pub fn stats(&self) -> SnapshotStats {
        self.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<SnapshotStats> {
        Reader::new(self.counters.clone())
    }

    /// Judges the READ that has just completed.
    /// For the C library: the value that a read has just given, as `layout` declares it.
    #[doc(hidden)]
    pub fn copy_value(&self, layout: Description, value: &mut [u8]) {
        value.iter_mut().zip(self.copy.iter().skip(seal::VALUE)).for_each(|(to, from)| *to = *from);
        layout.upgrade(value, self.dialect.version());
    }

    fn inspect(&mut self) -> Result<Option<Snapshot<T>>, SnapshotError> {
        self.counters.reads.add(1);
        let copied = self.target.read(0, &mut self.copy).map_err(|_| Flaw::Torn);
        match copied.and_then(|()| seal::verify(self.identity, self.newest, &self.copy)) {
            Ok((version, bytes)) => {
                let mut value = T::zeroed();
                value
                    .bytes_mut()
                    .get_mut(..bytes.len())
                    .into_iter()
                    .for_each(|it| it.copy_from_slice(bytes));
                if const { T::DESCRIPTION.version() > 1 } {
                    T::DESCRIPTION.upgrade(value.bytes_mut(), self.dialect.version());
                }
                (self.newest, self.failures) = (version, 0);
                return Ok(Some(Snapshot { version, value }));
            }
            Err(Flaw::Busy) => self.counters.discarded_busy.add(1),
            Err(Flaw::Torn) => self.counters.discarded_torn.add(1),
            Err(Flaw::Old) => self.counters.discarded_old.add(1),
        }
        self.failures += 1;
        if self.failures < self.attempts {
            return Ok(None);
        }
        Err(SnapshotError::Busy { attempts: core::mem::take(&mut self.failures) })
    }
}

impl<'w, T: Layout> Endpoint<'w> for Subscriber<'w, T> {
    type Options = SubscriberOptions;
}

impl<'w, T: Layout> Protocol<'w> for Subscriber<'w, T> {
    const KIND: Kind = Kind::Snapshot;
    type Settings = SubscriberOptions;
    type Terms = SnapshotTerms;
    type Keys = SnapshotKeys;
    type Prepared = (Region, u32);

    fn terms(
        options: &SubscriberOptions,
        _: Option<Capabilities>,
    ) -> Result<SnapshotTerms, ConnectError> {
        if options.attempts == 0 {
            return Err(ConnectError::unsupported("`attempts` is 0; make it at least 1"));
        }
        Ok(terms::of(options.layout::<T>(), false))
    }

    fn agree(
        options: &Self::Settings,
        ours: &SnapshotTerms,
        theirs: &SnapshotTerms,
        shared: Capabilities,
    ) -> Result<SnapshotTerms, ConnectError> {
        terms::agree(options.layout::<T>(), ours, theirs, shared)
    }

    fn topics(options: &Self::Settings) -> Vec<Topic> {
        terms::topics(options.layout::<T>())
    }

    fn queue<'q>(
        _: &SubscriberOptions,
        _: &Plan<SnapshotTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        base.for_endpoint(terms::QUEUE)
    }

    fn prepare(
        link: &Link,
        options: &SubscriberOptions,
        _: &SnapshotTerms,
    ) -> Result<(Self::Prepared, SnapshotKeys), ConnectError> {
        let target = link.domain().region_with(
            seal::VALUE + options.layout::<T>().size(),
            Access::LOCAL,
            options.memory,
        )?;
        Ok(((target, options.attempts), SnapshotKeys::zeroed()))
    }

    fn establish(
        mut linked: LinkedQueue<'w>,
        (target, attempts): Self::Prepared,
        theirs: &SnapshotKeys,
    ) -> Result<Self, ConnectError> {
        let dialect = terms::dialect(&mut linked)?;
        let older = dialect.peers_sizes.iter().filter(|&&(version, _)| version < dialect.version());
        let address = older
            .fold(theirs.address, |at, &(_, size)| at.wrapping_add(seal::footprint(size) as u64));
        let len = seal::VALUE + dialect.longest();
        Ok(Self {
            linked,
            target,
            dialect,
            copy: vec![0; len].into(),
            remote: RemoteSpan::new(address, len, theirs.key),
            identity: theirs.identity,
            newest: 0,
            reading: false,
            failures: 0,
            attempts,
            counters: Arc::default(),
            layout: PhantomData,
        })
    }

    fn link(&self) -> &Link {
        &self.linked.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.linked.link
    }

    fn pinned_regions(&self) -> usize {
        self.target.pinned_bytes()
    }

    fn finish_sending(&mut self) -> u64 {
        0
    }
}

impl<T> Waitable for Subscriber<'_, T> {}

impl<T> Source for Subscriber<'_, T> {
    fn status(&self) -> Status {
        let link = &self.linked.link;
        let has_ended = link.check_input(0).is_err();
        Status::of(!self.reading || link.queues().send.has_backlog() || has_ended, false)
    }

    fn wakers(&self) -> &Wakers {
        &self.linked.link.readiness().wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        core::slice::from_ref(self.linked.link.worker())
    }
}

impl<T> fmt::Debug for Subscriber<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber")
            .field("link", &self.linked.link)
            .field("newest", &self.newest)
            .finish_non_exhaustive()
    }
}

portable!(Subscriber<'w, T: Layout>);
