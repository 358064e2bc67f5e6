//! Flow control, and what earlier laps leave behind.

use std::time::Duration;

use bluebell::connect::Endpoint;
use bluebell::mailbox::{Arrival, Mailbox, MailboxError, MailboxOptions, Records};

use crate::support::Hosts;

fn slots(arrival: Arrival, slots: usize) -> MailboxOptions {
    MailboxOptions::new().arrival(arrival).slots(slots)
}

#[test]
fn a_ring_holds_exactly_its_slots_and_frees_them_all() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        for count in [1, 2, 3, 5, 64, 1000] {
            let (mut sender, mut receiver) =
                hosts.pair::<Mailbox<u64>>(&slots(arrival, count as usize));
            (0..count).for_each(|number| sender.try_send(&number).unwrap());
            hosts.sim.settle();
            assert_eq!(sender.try_send(&0), Err(MailboxError::Full));
            assert_eq!(sender.stats().credit_stalls, 1);
            (0..count).for_each(|number| assert_eq!(receiver.try_recv(), Ok(Some(number))));
            assert_eq!(receiver.try_recv(), Ok(None));
            hosts.sim.settle();
            let room = sender.try_send_batch(&[0; 1000]).unwrap() as u64;
            assert!(room <= count && room > count - count.div_ceil(4), "{room} of {count}");
        }
    }
}

#[test]
fn credit_travels_with_replies_and_otherwise_alone() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let (mut client, mut server) = hosts.pair::<Mailbox<u64>>(&slots(arrival, 16));
        for number in 0..200 {
            client.try_send(&number).unwrap();
            let request = server.recv(hosts.deadline()).unwrap();
            server.try_send(&request).unwrap();
            assert_eq!(client.recv(hosts.deadline()), Ok(number));
        }
        assert_eq!((client.queue_pair().stats() + server.queue_pair().stats()).inlined, 400);
        assert_eq!((client.stats() + server.stats()).credit_writes, 0);

        for number in 0..200 {
            client.send(&number, hosts.deadline()).unwrap();
            assert_eq!(server.recv(hosts.deadline()), Ok(number));
        }
        assert_eq!(server.stats().credit_writes, 200 / 4);
    }
}

#[test]
fn a_sender_that_never_receives_finds_the_credit_in_its_unread_messages() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let (mut deaf, mut peer) = hosts.pair::<Mailbox<u64>>(&slots(arrival, 16));
        for number in 0..48 {
            deaf.try_send(&number).unwrap();
            assert_eq!(peer.recv(hosts.deadline()), Ok(number));
            if number % 3 == 2 {
                peer.try_send(&number).unwrap();
            }
        }
        assert_eq!(peer.stats().credit_writes, 0);
        (0..16).for_each(|reply| assert_eq!(deaf.recv(hosts.deadline()), Ok(3 * reply + 2)));
    }
}

#[test]
fn the_longest_record_always_gets_room_in_the_end() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival).ring_bytes(1024).max_record(13 * 56);
        let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
        for short_records in (0..5).cycle().take(40) {
            for len in std::iter::repeat_n(1, short_records).chain([13 * 56]) {
                assert_eq!(sender.has_room(len), Ok(true));
                sender.try_send(&vec![7; len]).unwrap();
                assert_eq!(receiver.recv(hosts.deadline()).unwrap(), vec![7; len]);
                hosts.sim.settle();
            }
        }
    }
}

#[test]
fn an_unread_message_does_not_confuse_credit_when_the_count_wraps() {
    let hosts = Hosts::new();
    // A record of 56 KiB takes 1,024 slots, so 2^14 of them wrap the 24 bits.
    let options = MailboxOptions::new().arrival(Arrival::Stamped).max_record(56 << 10);
    let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
    let mut record = vec![0; 56 << 10];
    receiver.try_send(b"unread for a long time").unwrap();
    for _ in 0..(1 << 14) - 1 {
        sender.send(&record, hosts.deadline()).unwrap();
        hosts.sim.settle();
        assert_eq!(receiver.try_recv_into(&mut record), Ok(Some(56 << 10)));
    }
    // Taken at face value, its credit of 0 would now free a record that has not been read.
    assert_eq!(sender.try_recv(), Ok(Some(&b"unread for a long time"[..])));
    hosts.sim.settle();
    (0..4).for_each(|_| sender.try_send(&record).unwrap());
    assert_eq!(sender.try_send(&record), Err(MailboxError::Full));
    assert_eq!(receiver.recv(hosts.deadline()).unwrap().len(), 56 << 10);
    sender.send(&record, hosts.deadline()).unwrap();
}

#[test]
fn payload_that_imitates_a_header_is_never_taken_for_one() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival).ring_bytes(7 * 64).max_record(3 * 56);
        let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
        let mut random = fastrand::Rng::with_seed(1);
        // Long enough for the lap number to wrap several times.
        for _ in 0..4000 {
            let header = [8, 0, 0, 0, 0, 0, 0, random.u8(1..)];
            let record = header.repeat(random.usize(..=21));
            sender.send(&record, hosts.deadline()).unwrap();
            assert_eq!(receiver.recv(hosts.deadline()), Ok(&record[..]));
            assert_eq!(receiver.try_recv(), Ok(None));
        }
        assert_eq!(receiver.stats().incomplete_polls, 0);
    }
}

#[test]
fn waits_end_at_their_deadline_and_lose_nothing() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) = hosts.pair::<Mailbox<u64>>(&slots(arrival, 1));
        let soon = hosts.sim.now() + Duration::from_millis(50);
        assert_eq!(receiver.recv(soon), Err(MailboxError::TimedOut));
        assert!((soon..soon + Duration::from_millis(50)).contains(&hosts.sim.now()));
        sender.send(&1, soon).unwrap();
        assert_eq!(sender.send(&2, soon + Duration::from_millis(100)), Err(MailboxError::TimedOut));
        assert_eq!(receiver.recv(soon), Ok(1));
        sender.send(&3, hosts.deadline()).unwrap();
        assert_eq!(receiver.recv(hosts.deadline()), Ok(3));
    }
}

#[test]
fn a_mailbox_may_not_sleep_on_what_the_other_direction_took_in() {
    let hosts = Hosts::new();
    let (mut near, mut far) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Immediate, 1));
    near.try_send(&1).unwrap();
    assert_eq!(near.try_send(&2), Err(MailboxError::Full));
    assert!(near.can_sleep());

    assert_eq!(far.recv(hosts.deadline()), Ok(1));
    hosts.sim.settle();
    assert_eq!(near.try_recv(), Ok(None));
    assert!(!near.can_sleep(), "the receive took in credit");

    far.try_send(&9).unwrap();
    hosts.sim.settle();
    near.try_send(&2).unwrap();
    assert!(!near.can_sleep(), "the send took in an announcement");
    assert_eq!(near.try_recv(), Ok(Some(9)));
    assert!(near.can_sleep());

    let (mut polled, _) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Stamped, 1));
    assert!(!polled.can_sleep());
}

#[test]
fn a_mailbox_may_not_sleep_on_what_an_earlier_event_announced() {
    let hosts = Hosts::new();
    let (mut near, mut far) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Immediate, 4));
    (0..3).for_each(|number| near.try_send(&number).unwrap());
    near.close(hosts.deadline()).unwrap();
    hosts.sim.advance(Duration::from_secs(2));
    while hosts.far.poll().is_some() {}
    for number in 0..3 {
        assert!(!far.can_sleep(), "message {number} waits");
        assert_eq!(far.try_recv(), Ok(Some(number)));
    }
    assert!(!far.can_sleep(), "the close waits");
    assert!(far.try_recv().is_err() && far.can_sleep());

    hosts.sim.settle();
    while hosts.near.poll().is_some() {}
    assert!(near.can_sleep(), "credit that nobody waits for keeps nobody awake");
}

#[test]
fn a_sender_that_gave_up_is_told_of_credit_once_and_may_then_sleep() {
    let hosts = Hosts::new();
    let (mut near, mut far) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Immediate, 1));
    near.try_send(&1).unwrap();
    assert_eq!(near.try_send(&2), Err(MailboxError::Full));
    assert_eq!(far.recv(hosts.deadline()), Ok(1));
    hosts.sim.settle();
    assert_eq!([near.can_sleep(), near.can_sleep()], [false, true]);
}

#[test]
fn a_blocked_sender_may_not_sleep_on_credit_that_came_in_a_message() {
    let hosts = Hosts::new();
    let (mut near, mut far) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Immediate, 8));
    (0..8).for_each(|number| near.try_send(&number).unwrap());
    assert_eq!(near.try_send(&8), Err(MailboxError::Full));
    assert_eq!(far.recv(hosts.deadline()), Ok(0));
    far.try_send(&9).unwrap();
    assert_eq!(near.recv(hosts.deadline()), Ok(9));
    assert!(!near.can_sleep());
    assert_eq!(near.try_send(&8), Ok(()));
}

#[test]
fn a_sender_may_not_sleep_on_a_full_send_queue() {
    let hosts = Hosts::new();
    let (mut near, _far) = hosts.pair::<Mailbox<u64>>(&slots(Arrival::Immediate, 16_000));
    while near.try_send(&0).is_ok() {}
    assert_eq!(near.stats().credit_stalls, 0);
    assert!(!near.can_sleep(), "the queue empties without an event");
}

#[test]
fn a_send_that_is_refused_drives_the_worker_and_one_that_goes_seldom_does() {
    let hosts = Hosts::new();
    let (mut sender, _receiver) = hosts.pair::<Records>(&MailboxOptions::new().ring_bytes(1 << 16));
    let turns = || hosts.near.stats().turns;
    let (start, sent) = (turns(), (0..).take_while(|_| sender.try_send(&[0]).is_ok()).count());
    assert!(turns() - start < sent as u64 / 4);
    let start = turns();
    (0..10).for_each(|_| assert_eq!(sender.try_send(&[0]), Err(MailboxError::Full)));
    assert!(turns() - start >= 10);
}

#[test]
fn a_message_that_was_waited_for_leaves_no_event_behind() {
    let hosts = Hosts::new();
    let (mut sender, mut receiver) = hosts.pair::<Mailbox<u64>>(&MailboxOptions::new());
    receiver.set_token(7);
    sender.try_send(&1).unwrap();
    assert_eq!(receiver.recv(hosts.deadline()), Ok(1));
    assert_eq!(hosts.far.poll(), None);
}
