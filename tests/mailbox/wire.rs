//! What a message costs on the wire.

use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions, Records};
use bluebell::sim::CardOptions;

use crate::support::Hosts;

#[test]
fn small_messages_go_inline_by_blueflame_in_as_few_blocks_as_possible() {
    let hosts = Hosts::new();
    for (arrival, one_block) in
        [(Arrival::Immediate, 20), (Arrival::Stamped, 20), (Arrival::Checksummed, 12)]
    {
        let (mut sender, _receiver) =
            hosts.pair::<Records>(&MailboxOptions::new().arrival(arrival));
        for (len, blocks) in [(0, 1), (one_block, 1), (one_block + 1, 2), (56, 2), (180, 4)] {
            let before = sender.queue_pair().stats();
            sender.try_send(&vec![1; len]).unwrap();
            hosts.sim.settle();
            let cost = sender.queue_pair().stats() - before;
            assert_eq!(
                (cost.requests, cost.inlined, cost.blueflame_doorbells),
                (1, 1, 1),
                "{arrival}, {len}"
            );
            assert_eq!(
                sender.queue_pair().last_wqe().unwrap().len().div_ceil(64),
                blocks,
                "{arrival}, {len}"
            );
        }
    }
}

#[test]
fn a_batch_takes_one_doorbell_and_one_write_for_each_lap() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival).slots(16);
        let (mut sender, mut receiver) = hosts.pair::<Mailbox<u32>>(&options);
        assert_eq!(sender.try_send_batch(&[]), Ok(0));
        for requests in [1, 2] {
            let (before, messages) = (sender.queue_pair().stats(), [3, 1, 4, 1, 5, 9, 2, 6, 5, 3]);
            assert_eq!(sender.try_send_batch(&messages), Ok(10));
            let cost = sender.queue_pair().stats() - before;
            assert_eq!((cost.doorbells, cost.requests), (1, requests));
            assert_eq!(messages.map(|_| receiver.recv(hosts.deadline()).unwrap()), messages);
            hosts.sim.settle();
        }
        let (sent, received) = (sender.stats_reader().read(), receiver.stats());
        assert_eq!(
            (sent.sent, sent.sent_bytes, sent.batches, sent.batched_messages),
            (20, 80, 2, 20)
        );
        assert_eq!((received.received, received.received_bytes), (20, 80));
    }
}

#[test]
fn a_card_with_little_inline_room_still_carries_short_messages() {
    let hosts = Hosts::with(CardOptions::new().max_inline(28), 0);
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) =
            hosts.pair::<Mailbox<[u64; 4]>>(&MailboxOptions::new().arrival(arrival).slots(2));
        for number in 0..10 {
            sender.send(&[number; 4], hosts.deadline()).unwrap();
            assert_eq!(receiver.recv(hosts.deadline()), Ok([number; 4]));
        }
    }
}

#[test]
fn a_full_send_queue_refuses_messages_and_loses_none() {
    let hosts = Hosts::new();
    let options = MailboxOptions::new().arrival(Arrival::Stamped).slots(20_000);
    let (mut sender, mut receiver) = hosts.pair::<Mailbox<u64>>(&options);
    let queued = (0..20_000).take_while(|number| sender.try_send(number).is_ok()).count() as u64;
    assert_eq!((sender.stats().queue_stalls, sender.stats().credit_stalls), (1, 0));
    assert!(sender.try_send_batch(&[0, 0]).is_err());
    (queued..20_000).for_each(|number| sender.send(&number, hosts.deadline()).unwrap());
    (0..20_000).for_each(|number| assert_eq!(receiver.recv(hosts.deadline()), Ok(number)));
}
