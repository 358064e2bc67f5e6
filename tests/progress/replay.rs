//! A stepped simulator replays a run from its seed.

use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions};
use bluebell::rpc::{Client, Connection, RpcOptions};
use bluebell::sim::{CardOptions, Chaos, Simulator};
use bluebell::snapshot::{Feed, Publisher, Subscriber, SubscriberOptions};
use bluebell::{Access, Placement, QueueOptions};

use crate::support::{FETCH, LONG, answer, pattern, server, workers};

/// Runs a scenario twice from one seed, and once from another.
fn assert_replays<T: PartialEq>(what: &str, order: Placement, run: impl Fn(&Simulator) -> T) {
    let simulator = |seed| {
        let cards = CardOptions::new().placement(order);
        Simulator::builder().stepped().seed(seed).chaos(Chaos::all()).cards(cards).build()
    };
    let first = run(&simulator(1));
    // Or `mmap` might give the second run the very addresses of the first.
    let domain = simulator(0).device().unwrap().domain().unwrap();
    let _in_the_way = [(); 64].map(|()| domain.region(1, Access::LOCAL).unwrap());
    assert!(run(&simulator(1)) == first, "{what} ran differently");
    assert!(run(&simulator(2)) != first, "the seed made no difference to {what}");
}

/// The step at which each message arrived, and how many polls had seen part of one by then.
///
/// Whether a half-placed message passes its checksum depends on the checksum's own bytes, and so on
/// the connection's epoch.
fn arrivals(sim: &Simulator, arrival: Arrival) -> Vec<(u64, u64)> {
    const MESSAGES: u64 = 3000;
    let [near, far] = workers(sim);
    let (link, options) = (ConnectOptions::new(), MailboxOptions::new().arrival(arrival));
    let (mut sender, mut receiver): (Mailbox<u64>, Mailbox<u64>) =
        connect::pair_with((&near, &link, &options), (&far, &link, &options)).unwrap();
    let (mut sent, mut history) = (0, Vec::new());
    for step in 0..1000 * MESSAGES {
        sent += u64::from(sent < MESSAGES && sender.try_send(&sent).is_ok());
        sim.step();
        if let Some(number) = receiver.try_recv().unwrap() {
            history.push((step, receiver.stats().incomplete_polls));
            if number + 1 == MESSAGES {
                return history;
            }
        }
    }
    panic!("only {} messages came", history.len());
}

#[test]
fn mailboxes_of_every_mode_replay_from_the_seed() {
    for &arrival in Arrival::ALL {
        let is_stamped = arrival == Arrival::Stamped;
        let order = if is_stamped { Placement::WholeMessage } else { Placement::Unordered };
        assert_replays(&format!("{arrival} mailboxes"), order, |sim| arrivals(sim, arrival));
    }
}

/// The offer of a large reply holds an address, which goes into its record's checksum.
#[test]
fn checksummed_calls_with_large_replies_replay_from_the_seed() {
    assert_replays("calls", Placement::Unordered, |sim| {
        let [near, far] = workers(sim);
        let link = ConnectOptions::new();
        let options = RpcOptions::new().arrival(Arrival::Checksummed);
        let (ours, theirs): (Connection, Connection) =
            connect::pair_with((&near, &link, &options), (&far, &link, &options)).unwrap();
        let (client, mut server) = (Client::new(ours), server());
        server.add(theirs);
        let answered_at = |len| {
            let mut call = client.call(FETCH, &len, LONG).unwrap();
            loop {
                near.relax();
                answer(&mut server);
                if let Some(reply) = call.try_take() {
                    assert!(reply.unwrap() == pattern(len, len as usize));
                    return sim.now();
                }
            }
        };
        let times: Vec<_> = (5000..20_000).step_by(100).map(answered_at).collect();
        assert!(client.stats().bytes_pulled > 0);
        (client.epoch(), times)
    });
}

/// Whether a READ that mixes two versions verifies depends on the seal's own bytes, and so on the
/// publisher's identity.
#[test]
fn a_snapshot_that_changes_under_its_reader_replays_from_the_seed() {
    assert_replays("a snapshot", Placement::Unordered, |sim| {
        let [near, far] = workers(sim);
        let mut publisher = Publisher::new(&far.device().domain().unwrap(), &0).unwrap();
        let (link, options) = (ConnectOptions::new(), SubscriberOptions::new());
        let (mut subscriber, _feed): (Subscriber<u64>, Feed<u64>) =
            connect::pair_with((&near, &link, &options), (&far, &link, &publisher.feed_options()))
                .unwrap();
        let read = |step: u64| {
            if step.is_multiple_of(16) {
                publisher.publish(&step);
            }
            sim.step();
            subscriber.try_read()
        };
        let reads: Vec<_> = (0..50_000).map(read).collect();
        assert!(subscriber.stats().discarded_torn > 0);
        // Its `Debug` is all that shows a publisher's identity.
        (reads, format!("{publisher:?}").split_once("identity").unwrap().1.to_owned())
    });
}

#[test]
fn what_a_program_tells_its_peer_replays_from_the_seed() {
    assert_replays("addresses", Placement::Unordered, |sim| {
        let [worker] = workers(sim);
        let domain = worker.device().domain().unwrap();
        let regions = [1, 10_000, 1].map(|len| domain.region(len, Access::REMOTE_READ).unwrap());
        let queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
        (regions.map(|region| region.remote()), queue.address())
    });
}

/// Or a stepped run would hide what a stale key can reach on a real host.
#[test]
fn the_addresses_of_unmapped_pages_are_given_out_again() {
    let domain = Simulator::stepped(0).device().unwrap().domain().unwrap();
    let region = || domain.region(8, Access::LOCAL).unwrap();
    let (kept, dropped) = (region(), region().remote());
    assert_ne!(kept.remote().address(), dropped.address());
    assert_eq!(region().remote(), dropped);
}

#[test]
fn a_threaded_simulator_takes_no_random_numbers_from_its_seed() {
    let first_psns = || {
        let [worker] = workers(&Simulator::new());
        let domain = worker.device().domain().unwrap();
        [(); 3].map(|()| worker.queue_pair(&domain, &QueueOptions::new()).unwrap().address().psn())
    };
    assert_ne!(first_psns(), first_psns());
}
