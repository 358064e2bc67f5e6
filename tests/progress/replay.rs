//! A stepped simulator replays a run from its seed.

use bluebell::Placement;
use bluebell::connect::{self, ConnectOptions};
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions};
use bluebell::sim::{CardOptions, Chaos, Simulator};

use crate::support::workers;

/// The step at which each message arrived, and how many polls had seen part of one by then.
///
/// Whether a half-placed message passes its checksum depends on the checksum's own bytes, and so on
/// the connection's epoch.
fn history(seed: u64, arrival: Arrival) -> Vec<(u64, u64)> {
    const MESSAGES: u64 = 3000;
    let order =
        if arrival == Arrival::Stamped { Placement::WholeMessage } else { Placement::Unordered };
    let cards = CardOptions::new().placement(order);
    let sim = Simulator::builder().stepped().seed(seed).chaos(Chaos::all()).cards(cards).build();
    let [near, far] = workers(&sim);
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
        let first = history(1, arrival);
        assert!(history(1, arrival) == first, "{arrival} mailboxes ran differently");
        assert!(history(2, arrival) != first, "the seed made no difference");
    }
}
