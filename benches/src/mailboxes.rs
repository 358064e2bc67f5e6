//! Sending plus receiving one message, and one receiver with many senders.

use std::hint::black_box;

use anyhow::{Result, ensure};
use bluebell::QueueOptions;
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxOptions, Messages};

use crate::harness::{self, Harness};
use crate::message::Message;

type Link<'w> = Mailbox<'w, Message, Message>;

/// Each message has a doorbell of its own. Credits flow back in WRITEs of their own, and are counted.
pub fn one_way(harness: &mut Harness, arrival: Arrival) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    // The stand-in promises no order, though it keeps one.
    let options = MailboxOptions::new().arrival(arrival).vouch_for_order(true);
    let connection = harness::connect_options();
    let (mut sender, mut receiver): (Link, Link) =
        harness.connect((&near, &connection), (&far, &connection), &options)?;

    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    harness.run_messages(|count| {
        let mut last = next;
        for _ in 0..count {
            next.send_by(|message| sender.try_send(message)).expect("the ring has room");
            stand_in.execute();
            last.keep(receiver.try_recv().expect("the link is up").expect("it has arrived"));
        }
        last
    })
}

bluebell::layout! {
    enum Set { Cancel(u64) = 1, Order(Message) = 2, Replace([u64; 3]) = 3 }
}

/// As [`one_way`], with the message as one kind of a set. The receiver does not know which kind comes.
pub fn in_set(harness: &mut Harness, arrival: Arrival) -> Result<()> {
    let (near, far) = (harness.worker()?, harness.worker()?);
    let options = MailboxOptions::new().arrival(arrival).vouch_for_order(true);
    let connection = harness::connect_options();
    let (mut sender, mut receiver): (Messages<Set>, Messages<Set>) =
        harness.connect((&near, &connection), (&far, &connection), &options)?;

    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    harness.run_messages(|count| {
        let mut last = Message::numbered(0);
        for _ in 0..count {
            next.send_by(|message| sender.try_send(&Set::Order(*message)))
                .expect("the ring has room");
            stand_in.execute();
            match receiver.try_recv().expect("the link is up").expect("it has arrived") {
                Set::Order(message) => last.keep(message),
                Set::Cancel(id) => _ = black_box(id),
                Set::Replace(fields) => _ = black_box(fields),
            }
        }
        last
    })
}

/// The receiver's cost for each message, when all its peers share a completion queue and send in
/// random order. The senders stand for other hosts, and are not measured.
pub fn fan_in(harness: &mut Harness, peers: usize) -> Result<()> {
    /// Messages that arrive between the receiver's turns.
    const BURST: u64 = 32;
    /// Enough for a mailbox of the default size.
    const COMPLETIONS_PER_PEER: usize = 256;

    let (near, far) = (harness.worker()?, harness.worker()?);
    let resident_before = harness::resident_bytes()?;
    let [near_queue, far_queue] =
        [&near, &far].map(|worker| worker.completion_queue(peers * COMPLETIONS_PER_PEER));
    let (near_queue, far_queue) = (near_queue?, far_queue?);
    let [sending, receiving] = [&near_queue, &far_queue].map(|shared| {
        harness::connect_options().queue(QueueOptions::new().completion_queue(shared))
    });
    let options = MailboxOptions::new();
    let (mut senders, mut receiver) = (Vec::new(), FanIn::new(&far));
    for _ in 0..peers {
        let (sender, end): (Link, Link) =
            harness.connect((&near, &sending), (&far, &receiving), &options)?;
        senders.push(sender);
        receiver.insert(end);
    }
    // Both ends of each connection are in this process, and alike. With one, the heap's own growth
    // would be most of the figure.
    let grown = harness::resident_bytes()? - resident_before;
    harness.bytes_per_peer = (peers > 1).then_some(grown / (2 * peers as u64));

    let (stand_in, mut next) = (harness.stand_in, Message::numbered(0));
    let mut random = fastrand::Rng::with_seed(1);
    // New peers are reported ready, and one poll takes only so many reports.
    for _ in 0..peers {
        ensure!(receiver.try_recv()?.is_none(), "a message arrived before any was sent");
    }
    let mut send = |count| {
        for _ in 0..count {
            let sender = &mut senders[random.usize(..peers)];
            next.send_by(|message| sender.try_send(message)).expect("the ring has room");
            stand_in.carry_connection(sender.queue_pair());
        }
    };
    harness.run_messages(|mut count| {
        let mut last = Message::numbered(u64::MAX);
        while count > 0 {
            let burst = count.min(BURST);
            stand_in.execute_loop(&mut send, burst);
            for _ in 0..burst {
                last.keep(
                    receiver.try_recv().expect("the links are up").expect("it has arrived").1,
                );
            }
            count -= burst;
        }
        last
    })
}
