//! The side that reads the value.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use core::fmt;
use core::marker::PhantomData;

use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{SnapshotKeys, SnapshotTerms};

use super::seal::{self, Flaw};
use super::{SnapshotError, terms};
use crate::connect::{ConnectError, Disconnected, Endpoint, Kind, Link, Protocol};
use crate::stats::{Reader, Source, statistics};
use crate::{Access, Deadline, PostError, QueueOptions, Region, RemoteSpan, op};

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
}

impl SubscriberOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { attempts: 16 }
    }

    /// How many READs in a row may meet an update before a read fails with
    /// [`SnapshotError::Busy`]. At least 1; the default is 16.
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads a [`Publisher`](super::Publisher)'s value, one READ at a time.
pub struct Subscriber<'w, T> {
    /// First, so that the device lets go of `landing` before it is dropped.
    link: Link<'w>,
    landing: Region,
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
    const LEN: usize = seal::VALUE + size_of::<T>();

    /// Starts a READ if none is under way, and returns the value once one has brought it whole.
    ///
    /// The value was current at some moment since the call that started that READ.
    pub fn try_read(&mut self) -> Result<Option<Snapshot<T>>, SnapshotError> {
        // Ahead of a failure comes a success with no id, for the keepalives before it.
        if self.reading
            && let Some(completion) = self.link.queue.poll_send()
            && (completion.id().is_some() || completion.result().is_err())
        {
            self.reading = false;
            if let Err(failure) = completion.result() {
                return Err(self
                    .link
                    .check()
                    .err()
                    .unwrap_or(Disconnected::Failed(failure))
                    .into());
            }
            if let Some(snapshot) = self.inspect()? {
                return Ok(Some(snapshot));
            }
        }
        self.link.idle(0)?;
        if !self.reading {
            let read = op::read(self.landing.span(), self.remote).signaled(0);
            match self.link.queue.post(read).map_err(|rejected| rejected.error) {
                Ok(_) => self.reading = true,
                Err(PostError::Full) => {}
                Err(error) => {
                    return Err(self
                        .link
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
        let worker = self.link.worker();
        let deadline = deadline.into().on(worker);
        // A READ left by an earlier call may have fetched its value long ago.
        let outdated = self.counters.reads.get() + u64::from(self.reading);
        self.failures = 0;
        loop {
            match self.try_read()? {
                Some(snapshot) if self.counters.reads.get() > outdated => return Ok(snapshot),
                Some(_) => {}
                None if worker.now() >= deadline => return Err(SnapshotError::TimedOut),
                None => worker.relax(),
            }
        }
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
    fn inspect(&mut self) -> Result<Option<Snapshot<T>>, SnapshotError> {
        self.counters.reads.add(1);
        let copied = self.landing.read(0, &mut self.copy).map_err(|_| Flaw::Torn);
        match copied.and_then(|()| seal::verify(self.identity, self.newest, &self.copy)) {
            Ok((version, value)) => {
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

    fn terms(options: &SubscriberOptions) -> Result<SnapshotTerms, ConnectError> {
        if options.attempts == 0 {
            return Err(ConnectError::unsupported("`attempts` is 0; make it at least 1"));
        }
        Ok(terms::of::<T>(false))
    }

    fn agree(ours: &SnapshotTerms, theirs: &SnapshotTerms) -> Result<(), ConnectError> {
        terms::agree(ours, theirs)
    }

    fn queue<'q>(_: &SubscriberOptions, base: QueueOptions<'q>) -> QueueOptions<'q> {
        base.send_depth(8).receive_depth(0)
    }

    fn prepare(
        link: &mut Link<'w>,
        options: &SubscriberOptions,
        _: &SnapshotTerms,
    ) -> Result<(Self::Prepared, SnapshotKeys), ConnectError> {
        let landing = link.domain().region(Self::LEN, Access::empty())?;
        Ok(((landing, options.attempts), SnapshotKeys::zeroed()))
    }

    fn establish(
        link: Link<'w>,
        (landing, attempts): Self::Prepared,
        theirs: &SnapshotKeys,
    ) -> Result<Self, ConnectError> {
        Ok(Self {
            link,
            landing,
            copy: vec![0; Self::LEN].into(),
            remote: RemoteSpan::new(theirs.address, Self::LEN, theirs.key),
            identity: theirs.identity,
            newest: 0,
            reading: false,
            failures: 0,
            attempts,
            counters: Arc::default(),
            layout: PhantomData,
        })
    }

    fn link(&self) -> &Link<'w> {
        &self.link
    }

    fn link_mut(&mut self) -> &mut Link<'w> {
        &mut self.link
    }

    fn finish_sending(&mut self) -> Result<Option<u64>, Disconnected> {
        Ok(Some(0))
    }
}

impl<T> fmt::Debug for Subscriber<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber")
            .field("link", &self.link)
            .field("newest", &self.newest)
            .finish_non_exhaustive()
    }
}
