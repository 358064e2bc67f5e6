//! A thread of its own network, on which a resumable link and a broadcast go on while things break.

#[path = "../../common/audience.rs"]
mod audience;
#[path = "../../common/failover.rs"]
mod failover;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use bluebell::broadcast::{Publisher, PublisherOptions, SubscriberOptions};
use bluebell::mailbox::Arrival;
use bluebell::resumable::LinkOptions;
use bluebell::ud::DatagramOptions;
use fastrand::Rng;

use self::audience::{Auditor, subscribe, tick};
use self::failover::{Rails, Traffic};
use crate::world::World;

/// In virtual time. Something has lost a message if nothing arrives for this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(world: &World) {
    let (rails, mut random) = (Rails::new(world.seed), Rng::with_seed(world.seed));
    let options = LinkOptions::new().back_off(Duration::from_micros(200), Duration::from_millis(3));
    let mut traffic =
        Traffic::new(&rails, rails.link(&options, &Rails::brisk()), u64::MAX, world.seed);

    let [source, sink] = [(); 2].map(|()| rails.sim.device().unwrap().worker().unwrap());
    let options = PublisherOptions::new().history(256).slots(32).multicast([239, 0, 0, 1].into());
    let mut publisher = Publisher::new(&source, &options).unwrap();
    let mut audience = Vec::new();
    for (&arrival, listens) in Arrival::ALL.iter().zip([true, false, false]) {
        let options = SubscriberOptions::new().arrival(arrival);
        let (mut subscriber, feed) = subscribe((&publisher, &source), &sink, &options);
        publisher.add(feed).unwrap();
        if listens {
            subscriber.join_group(&DatagramOptions::new().receive_depth(16), PATIENCE).unwrap();
        }
        audience.push(Auditor::new(subscriber, 0));
    }

    let (totals, mut last_news) = (&world.totals, [(0, rails.sim.now()); 5]);
    while !world.is_stopping.load(SeqCst) {
        // Its network is the faster, and is not to crowd out the other kinds of endpoint.
        if totals.over_links.load(Relaxed) + totals.broadcast.load(Relaxed) > totals.messages() / 3
        {
            std::thread::sleep(Duration::from_millis(1));
            continue;
        }
        traffic.turn();
        traffic.meddle();
        for _ in 0..random.usize(..16) {
            let _ = publisher.try_publish(&tick(publisher.position().next));
        }
        audience.iter_mut().for_each(|auditor| auditor.read(random.usize(..20)));
        assert_eq!(publisher.next_departure(), None);

        let counts =
            traffic.received.into_iter().chain(audience.iter().map(|auditor| auditor.next));
        for (count, (last, since)) in counts.zip(&mut last_news) {
            if std::mem::replace(last, count) != count {
                *since = rails.sim.now();
            }
            assert!(
                rails.sim.now() - *since < PATIENCE,
                "a link or a broadcast is stuck at {count}"
            );
        }
        let heard = audience
            .iter()
            .map(|auditor| auditor.subscriber.stats())
            .sum::<bluebell::broadcast::SubscriberStats>();
        totals.over_links.store(traffic.received.iter().sum(), Relaxed);
        totals.switches.store(traffic.ends[0].stats().switches, Relaxed);
        totals.broadcast.store(heard.received, Relaxed);
        totals.recovered.store(heard.recovered, Relaxed);
    }
    assert_eq!(rails.sim.take_findings(), []);
}
