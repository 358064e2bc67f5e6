//! Broadcast, over connections and by multicast.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bluebell::broadcast::{
    Delivery, Position, Publisher, PublisherOptions, Reason, Slow, Subscriber, SubscriberId,
    SubscriberOptions,
};
use bluebell::connect::{ConnectError, Disconnected};
use bluebell::mailbox::{Arrival, MailboxError, Violation};
use bluebell::ud::DatagramOptions;
use bluebell::{Inline, op};
use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::DatagramHead;

use crate::audience::{Auditor, Tick, subscribe, tick};
use crate::support::Hosts;

const LONG: Duration = Duration::from_secs(60);
const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));

struct Stage<'w> {
    hosts: &'w Hosts,
    publisher: Publisher<'w, Tick>,
}

impl<'w> Stage<'w> {
    fn new(hosts: &'w Hosts, options: &PublisherOptions) -> Self {
        Self { hosts, publisher: Publisher::new(&hosts.near, options).unwrap() }
    }

    fn add(&mut self, options: &SubscriberOptions) -> (Auditor<'w>, SubscriberId) {
        let (subscriber, feed) =
            subscribe((&self.publisher, &self.hosts.near), &self.hosts.far, options);
        (
            Auditor::new(subscriber, self.publisher.position().next),
            self.publisher.add(feed).unwrap(),
        )
    }

    fn resume(&mut self, from: Option<Position>, snapshot: Option<&[u8]>) -> Subscriber<'w, Tick> {
        let options = SubscriberOptions::new().resume_from(from).max_snapshot(1 << 20);
        let (subscriber, feed) =
            subscribe((&self.publisher, &self.hosts.near), &self.hosts.far, &options);
        assert_eq!(feed.position(), from);
        match snapshot {
            Some(snapshot) => self.publisher.add_with_snapshot(feed, || snapshot).unwrap(),
            None => self.publisher.add(feed).unwrap(),
        };
        subscriber
    }

    fn publish(&mut self, count: usize) {
        for _ in 0..count {
            let next = self.publisher.position().next;
            assert_eq!(self.publisher.publish(&tick(next), LONG), Ok(next));
        }
        self.hosts.sim.settle();
    }

    #[track_caller]
    fn until(&self, mut is_done: impl FnMut() -> bool) {
        let deadline = self.hosts.deadline();
        while !is_done() {
            assert!(self.hosts.sim.now() < deadline, "it never happened");
            self.hosts.near.poll();
            self.hosts.sim.advance(Duration::from_micros(200));
        }
    }

    #[track_caller]
    fn catch_up(&self, auditor: &mut Auditor<'_>) {
        self.until(|| {
            auditor.read(usize::MAX);
            auditor.next == self.publisher.position().next
        });
    }

    #[track_caller]
    fn next(&self, subscriber: &mut Subscriber<'_, Tick>) -> Result<Delivery<Tick>, MailboxError> {
        let mut found = None;
        self.until(|| {
            found = subscriber.try_recv().transpose();
            found.is_some()
        });
        found.unwrap()
    }
}

fn message(number: u64) -> Result<Delivery<Tick>, MailboxError> {
    Ok(Delivery::Message { number, message: tick(number) })
}

#[test]
fn of_a_hundred_subscribers_only_the_frozen_and_the_slow_one_miss_anything() {
    let hosts = Hosts::new();
    let frozen_host = hosts.sim.device().unwrap().worker().unwrap();
    let mut stage = Stage::new(&hosts, &PublisherOptions::new().history(512).slots(64));
    let (subscriber, feed) =
        subscribe((&stage.publisher, &hosts.near), &frozen_host, &SubscriberOptions::new());
    let (mut frozen, frozen_id) = (Auditor::new(subscriber, 0), stage.publisher.add(feed).unwrap());
    let (mut slow, slow_id) = stage.add(&SubscriberOptions::new());
    let modes = Arrival::ALL.iter().cycle().take(98);
    let mut others: Vec<_> =
        modes.map(|&mode| stage.add(&SubscriberOptions::new().arrival(mode))).collect();
    for _ in 0..100 {
        stage.publish(40);
        others.iter_mut().for_each(|(auditor, _)| auditor.read(usize::MAX));
        slow.read(20);
        hosts.sim.settle();
    }
    assert!(
        stage.publisher.lag(frozen_id) >= Some(4000) && stage.publisher.lag(slow_id) > Some(512)
    );
    for (auditor, id) in &mut others {
        assert_eq!((auditor.next, auditor.missed), (4000, 0));
        assert!(stage.publisher.lag(*id) < Some(64));
    }
    for auditor in [&mut frozen, &mut slow] {
        stage.catch_up(auditor);
        let stats = auditor.subscriber.stats();
        assert_eq!((stats.missed, stats.received + stats.missed), (auditor.missed, 4000));
    }
    // All but its ring, less the record that says where it starts, and the history.
    assert_eq!(frozen.missed, 4000 - 63 - 512);
    assert_eq!(stage.publisher.stats().missed, frozen.missed + slow.missed);
    let deadline = hosts.sim.now() + Duration::from_millis(11);
    stage.until(|| {
        slow.read(1);
        hosts.sim.now() > deadline
    });
    assert_eq!(stage.publisher.lag(slow_id), Some(0));
}

#[test]
fn back_pressure_stops_the_publisher_and_loses_nothing() {
    let hosts = Hosts::new();
    let mut stage =
        Stage::new(&hosts, &PublisherOptions::new().history(16).slots(8).slow(Slow::BackPressure));
    let (mut auditor, id) = stage.add(&SubscriberOptions::new());
    stage.publish(7 + 16);
    assert_eq!(stage.publisher.try_publish(&tick(23)), Err(MailboxError::Full));
    assert_eq!(
        stage.publisher.publish(&tick(23), Duration::from_millis(5)),
        Err(MailboxError::TimedOut)
    );
    auditor.read(4);
    assert_eq!(hosts.near.wait_any(&[&stage.publisher], LONG), Some(0));
    stage.publish(1);
    stage.catch_up(&mut auditor);
    assert_eq!((auditor.missed, stage.publisher.stats().published), (0, 24));

    stage.publisher.set_slow(id, Slow::Gap);
    stage.publish(100);
    stage.catch_up(&mut auditor);
    assert!(auditor.missed > 0);
}

#[test]
fn a_slow_subscriber_is_disconnected_and_learns_its_gap_when_it_returns() {
    let hosts = Hosts::new();
    let mut stage =
        Stage::new(&hosts, &PublisherOptions::new().history(16).slots(8).slow(Slow::Disconnect));
    let (mut auditor, id) = stage.add(&SubscriberOptions::new());
    stage.publish(7 + 16);
    assert_eq!(stage.publisher.next_departure(), None);
    stage.publish(10);
    let departure = stage.publisher.next_departure().unwrap();
    assert_eq!(
        (departure.subscriber, departure.reason, stage.publisher.lag(id)),
        (id, Reason::TooSlow, None)
    );
    auditor.read(7);
    assert_eq!(stage.next(&mut auditor.subscriber), Err(Disconnected::PeerAborted.into()));

    let mut again = stage.resume(auditor.subscriber.position(), None);
    assert_eq!(
        [stage.next(&mut again), stage.next(&mut again)],
        [Ok(Delivery::Gap(7..17)), message(17)]
    );
    let (_, newer) = stage.add(&SubscriberOptions::new());
    assert!(!stage.publisher.remove(id) && stage.publisher.remove(newer));
    assert_eq!(stage.publisher.subscribers().len(), 1);
}

#[test]
fn a_late_joiner_gets_a_snapshot_and_then_the_very_next_message() {
    let hosts = Hosts::new();
    let mut stage = Stage::new(&hosts, &PublisherOptions::new());
    let book: Vec<u8> = (0..100_000_u32).map(|at| (at % 251) as u8).collect();
    stage.publish(5000);
    let mut late = stage.resume(None, Some(&book));
    stage.publish(300);
    assert_eq!(stage.next(&mut late), Ok(Delivery::Snapshot(book.clone())));
    (5000..5300).for_each(|number| assert_eq!(stage.next(&mut late), message(number)));

    // One that the history still reaches needs none, and one that it does not is told what it skips.
    let at = |next| Some(Position { next, ..late.position().unwrap() });
    let (mut near, mut far) = (stage.resume(at(2000), Some(&book)), stage.resume(at(9), Some(&[])));
    assert_eq!(stage.next(&mut near), message(2000));
    assert_eq!(
        [stage.next(&mut far), stage.next(&mut far)],
        [Ok(Delivery::Gap(9..5300)), Ok(Delivery::Snapshot(Vec::new()))]
    );

    let mut small = stage.resume(None, Some(&vec![0; (1 << 20) + 1]));
    assert_eq!(stage.next(&mut small), Err(MailboxError::Protocol(Violation::Snapshot(1 << 20))));
    let (_, feed) = subscribe(
        (&stage.publisher, &hosts.near),
        &hosts.far,
        &SubscriberOptions::new().resume_from(at(5301)),
    );
    assert!(stage.publisher.add(feed).unwrap_err().to_string().contains("not been published"));
}

#[test]
fn a_subscriber_is_told_of_a_restart_and_of_the_end() {
    let hosts = Hosts::new();
    let mut old = Stage::new(&hosts, &PublisherOptions::new());
    let (mut auditor, _) = old.add(&SubscriberOptions::new());
    old.publish(50);
    old.catch_up(&mut auditor);

    let mut new = Stage::new(&hosts, &PublisherOptions::new());
    let (_, feed) = subscribe((&old.publisher, &hosts.near), &hosts.far, &SubscriberOptions::new());
    assert!(new.publisher.add(feed).unwrap_err().to_string().contains("feed_options"));
    let mut subscriber = new.resume(auditor.subscriber.position(), None);
    new.publish(1000);
    assert!(!new.publisher.poll_close());
    assert_eq!(new.publisher.try_publish(&tick(0)), Err(Disconnected::Closed.into()));
    assert_eq!(new.next(&mut subscriber), Ok(Delivery::Restarted));
    (0..1000).for_each(|number| assert_eq!(new.next(&mut subscriber), message(number)));
    assert_eq!(new.next(&mut subscriber), Err(Disconnected::Closed.into()));
    assert_eq!(new.publisher.close(LONG), Ok(()));
}

#[test]
fn each_subscriber_reads_a_set_in_its_own_version() {
    mod old {
        bluebell::layout! {
            pub struct Trade { pub price: u64 }
            pub enum Market { Trade(Trade) = 1 }
        }
    }
    bluebell::layout! {
        struct Trade { price: u64, #[since(2)] venue: u64 }
        enum Market { Trade(Trade) = 1, Halt([u8; 300]) = 2 }
    }
    let hosts = Hosts::new();
    let mut publisher =
        Publisher::<Market>::new(&hosts.far, &PublisherOptions::new().multicast(GROUP)).unwrap();
    let options = (&SubscriberOptions::new(), &publisher.feed_options());
    let (mut older, feed): (Subscriber<old::Market>, _) =
        hosts.connect(options.0, options.1).unwrap();
    publisher.add(feed).unwrap();
    let (mut same, feed): (Subscriber<Market>, _) = hosts.connect(options.0, options.1).unwrap();
    publisher.add(feed).unwrap();
    same.join_group(&DatagramOptions::new(), LONG).unwrap();
    let other =
        hosts.connect::<Subscriber<u32>, bluebell::broadcast::Feed<Market>>(options.0, options.1);
    assert!(matches!(other, Err(ConnectError::Mismatch { .. })));

    for round in 0..200 {
        let messages =
            [Market::Halt([round as u8; 300]), Market::Trade(Trade { price: round, venue: 5 })];
        for message in messages {
            let number = publisher.publish(&message, LONG).unwrap();
            assert_eq!(same.recv(LONG), Ok(Delivery::Message { number, message }));
        }
        assert_eq!(older.recv(LONG), Err(MailboxError::UnknownKind { tag: 2 }));
        let message = old::Market::Trade(old::Trade { price: round });
        assert_eq!(older.recv(LONG), Ok(Delivery::Message { number: 2 * round + 1, message }));
    }
}

fn listener<'w>(stage: &mut Stage<'w>, depth: usize) -> Auditor<'w> {
    let (mut auditor, id) = stage.add(&SubscriberOptions::new());
    auditor.subscriber.join_group(&DatagramOptions::new().receive_depth(depth), LONG).unwrap();
    while stage.publisher.lag(id).is_some() {
        stage.hosts.sim.settle();
        auditor.read(1);
        stage.hosts.near.poll();
    }
    auditor
}

#[test]
fn multicast_recovers_what_the_history_has_and_names_exactly_the_rest() {
    let hosts = Hosts::new();
    let mut stage = Stage::new(&hosts, &PublisherOptions::new().multicast(GROUP).history(256));
    let (mut roomy, mut cramped) = (listener(&mut stage, 1024), listener(&mut stage, 8));
    // The last of each burst are lost, and only a heartbeat shows it.
    for burst in [5, 9, 200, 40] {
        stage.publish(burst);
        stage.catch_up(&mut cramped);
    }
    assert_eq!(cramped.missed, 0);
    stage.publish(500);
    stage.catch_up(&mut cramped);
    stage.catch_up(&mut roomy);
    let recovered = cramped.subscriber.stats().recovered;
    assert!((500 - 256 - 8..=500 - 256 - 7).contains(&cramped.missed) && recovered > 400);
    assert_eq!((roomy.missed, roomy.subscriber.stats().recovered), (0, 0));
    assert_eq!(
        (stage.publisher.stats().caught_up, stage.publisher.stats().missed),
        (recovered, cramped.missed)
    );

    stage.publish(100);
    assert!(!stage.publisher.poll_close());
    for auditor in [&mut roomy, &mut cramped] {
        (754..854)
            .for_each(|number| assert_eq!(stage.next(&mut auditor.subscriber), message(number)));
        assert_eq!(stage.next(&mut auditor.subscriber), Err(Disconnected::Closed.into()));
    }
    assert_eq!(stage.publisher.close(LONG), Ok(()));
}

#[test]
fn bad_datagrams_are_counted_and_never_delivered() {
    let hosts = Hosts::new();
    let mut stage = Stage::new(&hosts, &PublisherOptions::new().multicast(GROUP));
    let mut auditor = listener(&mut stage, 64);
    let domain = hosts.near.device().domain().unwrap();
    let mut queue = hosts.near.datagram_queue(&domain, &DatagramOptions::new()).unwrap();
    let (group, session) =
        (queue.join_as_sender(GROUP, LONG).unwrap(), stage.publisher.position().session);
    let datagram = |session, number| {
        [DatagramHead { session, number, len: 32, tag: 0, kind: 0 }.bytes(), tick(number).bytes()]
            .concat()
    };
    stage.publish(3);
    let bad = [
        datagram(session, 1),
        datagram(!session, 3),
        b"hello".to_vec(),
        datagram(session, 3)[..40].to_vec(),
        datagram(session, 3)[..12].to_vec(),
        datagram(session, 1 << 50),
    ];
    bad.iter().for_each(|bytes| _ = queue.post(&group, op::send(Inline(bytes))).unwrap());
    let until = hosts.sim.now() + Duration::from_millis(2);
    stage.until(|| {
        auditor.read(9);
        hosts.sim.now() > until
    });
    let stats = auditor.subscriber.stats();
    assert_eq!(
        [auditor.next, stats.duplicates, stats.foreign, stats.truncated, stats.overruns],
        [3, 1, 2, 2, 1]
    );

    // Out of order, and then again from the publisher. After the wild number it still recovers losses.
    [4, 3].iter().for_each(|&number| {
        _ = queue.post(&group, op::send(Inline(&datagram(session, number)))).unwrap()
    });
    hosts.sim.settle();
    stage.publish(300);
    stage.catch_up(&mut auditor);
    let stats = auditor.subscriber.stats();
    assert_eq!([auditor.missed, stats.reordered, stats.duplicates], [0, 1, 3]);
}
