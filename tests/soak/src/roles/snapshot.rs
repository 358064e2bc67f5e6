//! A value that is replaced on one thread while READs of it are served on others.

use std::array;
use std::sync::atomic::Ordering::Relaxed;

use bluebell::Worker;
use bluebell::connect::{Disconnected, Endpoint};
use bluebell::snapshot::{Feed, Publisher, SnapshotError, Subscriber};
use fastrand::Rng;

use super::Role;
use crate::ledger::{Plan, Side};

type Value = [u64; 20];

fn value(mut version: Rng) -> Value {
    array::from_fn(|_| version.u64(..))
}

pub fn publisher(worker: &Worker, side: &Side<'_>) -> Publisher<Value> {
    Publisher::new(&worker.device().domain().unwrap(), &value(side.ours(1))).unwrap()
}

pub struct Writer<'w> {
    feed: Feed<'w, Value>,
    publisher: Publisher<Value>,
}

impl<'w> Writer<'w> {
    pub fn new(feed: Feed<'w, Value>, publisher: Publisher<Value>) -> Self {
        Self { feed, publisher }
    }
}

impl<'w> Role<'w> for Writer<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        if side.random.u8(..4) == 0 {
            self.publisher.publish(&value(side.ours(self.publisher.version() + 1)));
        }
        side.expect_nothing();
        match self.feed.status() {
            Ok(()) => return true,
            Err(Disconnected::Closed) => {}
            Err(end) => side.excuse(end),
        }
        false
    }
}

pub struct Reader<'w> {
    subscriber: Subscriber<'w, Value>,
    newest: u64,
}

impl<'w> Reader<'w> {
    pub fn new(subscriber: Subscriber<'w, Value>) -> Self {
        Self { subscriber, newest: 1 }
    }

    fn read(&mut self, side: &mut Side<'w>) -> Result<bool, Disconnected> {
        let (totals, before) = (&side.world.totals, self.subscriber.stats());
        match self.subscriber.try_read() {
            Ok(Some(snapshot)) => {
                let version = snapshot.version;
                assert!(version >= self.newest, "{side} went back from version {}", self.newest);
                assert!(snapshot.value == value(side.theirs(version)), "{side}: {version} is torn");
                self.newest = version;
                side.count(&totals.snapshots, 1);
            }
            Ok(None) | Err(SnapshotError::Busy { .. }) => {}
            Err(SnapshotError::Disconnected(end)) => return Err(end),
            Err(error) => panic!("{side} could not read: {error}"),
        }
        let stats = self.subscriber.stats() - before;
        totals.mixed_snapshots.fetch_add(stats.discarded_busy + stats.discarded_torn, Relaxed);
        Ok(true)
    }
}

impl<'w> Role<'w> for Reader<'w> {
    fn poll(&mut self, side: &mut Side<'w>) -> bool {
        let goes_on = match side.plan() {
            Plan::GoOn => self.read(side),
            Plan::Close => self.subscriber.poll_close().map(|is_closed| !is_closed),
            Plan::Abort => {
                self.subscriber.abort();
                Ok(false)
            }
        };
        goes_on.map_err(|end| side.excuse(end)).unwrap_or(false)
    }
}
