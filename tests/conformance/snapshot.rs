//! Snapshots.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bluebell::connect::ConnectOptions;
use bluebell::snapshot::{Feed, Publisher, SnapshotError, Subscriber, SubscriberOptions};

use crate::rig::{self, End, PATIENCE};

type Book = [u64; 200];

fn subscribe<'w>(
    near: &'w End,
    far: &'w End,
    to: &Publisher<Book>,
) -> (Subscriber<'w, Book>, Feed<'w, Book>) {
    let patient = ConnectOptions::new().timeout(PATIENCE).keepalive(None);
    rig::pair_with(
        (&near.worker, &patient, &SubscriberOptions::new()),
        (&far.worker, &patient, &to.feed_options()),
    )
    .unwrap()
}

#[test]
fn every_subscriber_reads_the_latest_version_with_one_read() {
    let (near, far) = rig::ends();
    let mut publisher = Publisher::new(&far.domain, &[1; 200]).unwrap();
    let mut connections = [(); 3].map(|()| subscribe(&near, &far, &publisher));
    for version in 1..=5 {
        for (subscriber, _) in &mut connections {
            let read = subscriber.read(near.worker.now() + PATIENCE).unwrap();
            assert!(read.version == version && read.value == [version; 200]);
            assert_eq!(subscriber.stats().reads, version);
        }
        assert_eq!(publisher.publish(&[version + 1; 200]), version + 1);
    }
}

#[test]
fn reads_are_whole_while_another_thread_publishes() {
    let (near, far) = rig::ends();
    let mut publisher = Publisher::new(&far.domain, &[1; 200]).unwrap();
    let (mut subscriber, _feed) = subscribe(&near, &far, &publisher);
    let (done, start) = (AtomicBool::new(false), Instant::now());
    let reads = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) && start.elapsed() < PATIENCE {
                (0..20).for_each(|_| _ = publisher.publish(&[publisher.version() + 1; 200]));
                thread::sleep(Duration::from_micros(50));
            }
        });
        let (mut reads, deadline) = (Vec::new(), near.worker.now() + PATIENCE);
        while reads.len() < 100 && start.elapsed() < PATIENCE {
            match subscriber.read(deadline) {
                Err(SnapshotError::Busy { .. }) => {}
                read if reads.last() == Some(&read) => {}
                read => reads.push(read),
            }
        }
        done.store(true, Relaxed);
        reads.into_iter().map(Result::unwrap).collect::<Vec<_>>()
    });
    assert_eq!(reads.len(), 100);
    assert!(reads.iter().all(|read| read.value == [read.version; 200]));
    assert!(reads.is_sorted_by_key(|read| read.version));
}
