//! Snapshots that meet updates, and the harness catching a scheme that does not survive that.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bluebell::connect::{self, ConnectError, ConnectOptions, Connection, Disconnected, Endpoint};
use bluebell::layout::Layout;
use bluebell::sim::Grain;
use bluebell::snapshot::{Feed, Publisher, SnapshotError, Subscriber, SubscriberOptions};
use bluebell::{Access, Placement, Region, op};

use crate::harness::{Fault, Published, every_collision};
use crate::support::Hosts;

struct Ours<'w, const WORDS: usize> {
    publisher: Publisher<[u64; WORDS]>,
    feed: Feed<'w, [u64; WORDS]>,
    subscriber: Subscriber<'w, [u64; WORDS]>,
}

impl<'w, const WORDS: usize> Ours<'w, WORDS> {
    fn new(hosts: &'w Hosts, attempts: u32) -> Self {
        let publisher = Publisher::new(&hosts.far.device().domain().unwrap(), &[1; WORDS]).unwrap();
        let options = SubscriberOptions::new().attempts(attempts);
        let (subscriber, feed) = hosts.connect(&options, &publisher.feed_options()).unwrap();
        Self { publisher, feed, subscriber }
    }
}

impl<const WORDS: usize> Published for Ours<'_, WORDS> {
    const STEPS: usize = 1;

    fn write(&mut self) {
        self.publisher.publish(&[self.publisher.version() + 1; WORDS]);
    }

    fn finish_writing(&mut self) {}

    fn start_read(&mut self) {
        assert_eq!(self.subscriber.try_read(), Ok(None));
    }

    fn finish_read(&mut self) -> Option<Vec<u64>> {
        match self.subscriber.try_read() {
            Err(SnapshotError::Busy { attempts: 1 }) => None,
            read => read.unwrap().map(|read| [&read.value[..], &[read.version]].concat()),
        }
    }
}

#[test]
fn a_snapshot_is_whole_or_refused_however_a_read_meets_updates() {
    let hosts = Hosts::promising(Placement::Unordered);
    // Of the 2^(n+1) patterns of updates around n pieces, four leave the READ itself alone.
    let by_line = every_collision(&hosts.sim, &mut Ours::<30>::new(&hosts, 1), Grain::Line);
    assert_eq!(by_line, Ok((24 * 4, 24 * 28)));
    let by_word = every_collision(&hosts.sim, &mut Ours::<3>::new(&hosts, 1), Grain::Word);
    assert_eq!(by_word, Ok((120 * 4, 120 * 60)));
}

/// The other well-known scheme: two lines, each with a version and a word of the value. It is sound
/// if lines are read atomically, but only when the writer first marks them busy.
struct LineVersions<'w> {
    reader: Connection<'w>,
    _writer: Connection<'w>,
    value: Region,
    landing: Region,
    /// Each store of an update: the word, and whether it gets the busy mark or the new version.
    stores: &'static [(usize, bool)],
    step: usize,
}

impl<'w> LineVersions<'w> {
    fn new(hosts: &'w Hosts, marks_busy: bool) -> Self {
        let (reader, writer): (Connection, Connection) = hosts.connect(&(), &()).unwrap();
        let stores = &[(0, true), (8, true), (1, false), (9, false), (0, false), (8, false)];
        Self {
            value: writer.domain().region(128, Access::REMOTE_READ).unwrap(),
            landing: reader.domain().region(128, Access::empty()).unwrap(),
            reader,
            _writer: writer,
            stores: if marks_busy { stores } else { &stores[2..] },
            step: 0,
        }
    }
}

impl Published for LineVersions<'_> {
    const STEPS: usize = 7;

    fn write(&mut self) {
        let (word, busy) = self.stores[self.step % self.stores.len()];
        let version = (self.step / self.stores.len() + 1) as u64;
        self.value.words()[word].store(if busy { u64::MAX } else { version }, Relaxed);
        self.step += 1;
    }

    fn finish_writing(&mut self) {
        while !self.step.is_multiple_of(self.stores.len()) {
            self.write();
        }
    }

    fn start_read(&mut self) {
        self.reader.post(op::read(self.landing.span(), self.value.remote()).signaled(0)).unwrap();
    }

    fn finish_read(&mut self) -> Option<Vec<u64>> {
        self.reader.poll_send().unwrap().result().unwrap();
        let [first, a, second, b] =
            [0, 1, 8, 9].map(|word| self.landing.words()[word].load(Relaxed));
        (first == second && first != u64::MAX).then(|| vec![a, b])
    }
}

#[test]
fn the_harness_catches_a_writer_that_skips_its_busy_mark() {
    let hosts = Hosts::promising(Placement::Unordered);
    let careful = every_collision(&hosts.sim, &mut LineVersions::new(&hosts, true), Grain::Line);
    assert!(matches!(careful, Ok((1.., 1..))), "{careful:?}");
    let careless = every_collision(&hosts.sim, &mut LineVersions::new(&hosts, false), Grain::Line);
    assert_eq!(careless, Err(Fault::Wrong));
}

#[test]
fn under_chaos_versions_are_whole_and_never_go_back() {
    let hosts = Hosts::chaotic(Placement::Unordered, 1);
    let mut ours = Ours::<20>::new(&hosts, u32::MAX);
    let (mut random, mut newest, mut whole) = (fastrand::Rng::with_seed(1), 0, 0);
    while whole < 20_000 {
        if random.u8(..16) == 0 {
            ours.write();
        }
        hosts.sim.step();
        if let Some(read) = ours.subscriber.try_read().unwrap() {
            assert!(read.value == [read.version; 20] && read.version >= newest);
            (newest, whole) = (read.version, whole + 1);
        }
    }
    let stats = ours.subscriber.stats();
    assert!(stats.discarded_torn > 100 && stats.reads == whole + stats.discarded_torn, "{stats}");
}

#[test]
fn a_reader_that_meets_an_update_every_time_gets_busy_and_can_try_again() {
    let hosts = Hosts::new();
    let mut ours = Ours::<20>::new(&hosts, 3);
    hosts.sim.hold(Grain::Line);
    for _ in 0..3 {
        assert_eq!(ours.subscriber.try_read(), Ok(None));
        while let Some(piece) = hosts.sim.pieces().first() {
            hosts.sim.move_piece(piece);
            ours.write();
        }
    }
    hosts.sim.release();
    assert_eq!(ours.subscriber.try_read(), Err(SnapshotError::Busy { attempts: 3 }));
    assert_eq!(ours.subscriber.read(hosts.deadline()).unwrap().version, ours.publisher.version());
}

#[test]
fn a_read_does_not_return_what_an_abandoned_one_fetched() {
    let hosts = Hosts::new();
    let mut ours = Ours::<2>::new(&hosts, 1);
    hosts.sim.hold(Grain::Line);
    let soon = hosts.sim.now() + Duration::from_micros(100);
    assert_eq!(ours.subscriber.read(soon), Err(SnapshotError::TimedOut));
    hosts.sim.release();
    hosts.sim.settle();
    ours.write();
    assert_eq!(ours.subscriber.read(hosts.deadline()).unwrap().value, [2; 2]);
}

#[test]
fn a_read_that_fails_behind_a_keepalive_does_not_return_the_last_value() {
    let hosts = Hosts::new();
    let mut publisher = Publisher::new(&hosts.far.device().domain().unwrap(), &1u64).unwrap();
    let (mut subscriber, _feed): (Subscriber<u64>, Feed<u64>) = connect::pair_with(
        (&hosts.near, &ConnectOptions::new(), &SubscriberOptions::new()),
        (&hosts.far, &ConnectOptions::new(), &publisher.feed_options()),
    )
    .unwrap();
    assert_eq!(subscriber.read(hosts.deadline()).unwrap().value, 1);
    hosts.sim.advance(Duration::from_secs(2));
    hosts.near.poll();
    hosts.sim.settle();
    publisher.publish(&2);

    hosts.sim.card_of(hosts.far.device()).unwrap().kill();
    let outcome = subscriber.read(hosts.deadline());
    assert!(matches!(outcome, Err(SnapshotError::Disconnected(_))), "{outcome:?}");
}

#[test]
fn the_last_version_outlives_its_publisher_but_not_its_feed() {
    let hosts = Hosts::new();
    let Ours { publisher, feed, mut subscriber } = Ours::<2>::new(&hosts, 1);
    drop(publisher);
    assert_eq!(subscriber.read(hosts.deadline()).unwrap().value, [1; 2]);
    drop(feed);
    let gone = subscriber.read(hosts.deadline());
    assert_eq!(gone, Err(SnapshotError::Disconnected(Disconnected::PeerAborted)));
}

#[test]
fn a_wrong_layout_or_role_fails_the_connection() {
    let hosts = Hosts::new();
    let ours = Ours::<2>::new(&hosts, 1);
    let (source, options) = (ours.publisher.feed_options(), SubscriberOptions::new());
    assert_eq!(ours.feed.epoch(), ours.subscriber.epoch());

    let error = hosts.connect::<Subscriber<u128>, Feed<_>>(&options, &source).unwrap_err();
    assert!(matches!(error, ConnectError::Mismatch { .. }), "{error}");
    for fingerprint in [u128::FINGERPRINT, <[u64; 2]>::FINGERPRINT] {
        assert!(error.to_string().contains(&format!("{fingerprint:016x}")), "{error}");
    }
    let error = hosts.connect::<Subscriber<u8>, Subscriber<u8>>(&options, &options).unwrap_err();
    assert_eq!(error.to_string(), "both ends of a snapshot are subscribers");
    let error =
        hosts.connect::<Subscriber<[u64; 2]>, Feed<_>>(&options.attempts(0), &source).unwrap_err();
    assert!(error.to_string().contains("`attempts` is 0"), "{error}");
}
