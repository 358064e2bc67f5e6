//! What the ends agree on, and what they refuse.

use std::time::Duration;

use bluebell::connect::{
    self, ConnectError, ConnectOptions, Disconnected, Endpoint, Offer, Request,
};
use bluebell::layout::Layout;
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions, Records};
use bluebell::{Instant, Placement};

use crate::support::Hosts;

bluebell::layout! {
    struct Order { id: u64, price: i64 }
    struct NewOrder { id: u64, limit: i64 }
}

#[track_caller]
fn assert_says(error: &ConnectError, phrases: &[&str]) {
    let message = error.to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

#[test]
fn different_layouts_fail_at_both_ends_and_show_both() {
    let hosts = Hosts::new();
    let (anyone, options) = (ConnectOptions::new(), MailboxOptions::new());
    let offer = Offer::<Mailbox<Order, u8>>::new(&hosts.near, &anyone, &options).unwrap();
    let request = Request::parse(offer.blob(), &anyone).unwrap();
    let (accepted, reply) = request.accept::<Mailbox<u8, NewOrder>>(&hosts.far, &options);

    let old = format!("Order (16 bytes, fingerprint {:016x})", Order::FINGERPRINT);
    let new = format!("NewOrder (16 bytes, fingerprint {:016x})", NewOrder::FINGERPRINT);
    let sides = |ours, theirs| format!("this end has {ours}, the peer has {theirs}");
    assert_says(&accepted.err().unwrap(), &["what we receive", &sides(&new, &old)]);
    assert_says(&offer.finish(&reply).err().unwrap(), &["what we send", &sides(&old, &new)]);
}

#[test]
fn different_lines_or_kinds_fail_and_show_both() {
    let hosts = Hosts::new();
    let options = MailboxOptions::new;
    let error = hosts.connect::<Mailbox<u8>, Records>(&options(), &options()).unwrap_err();
    assert_says(&error, &["typed messages", "records"]);
    let error = hosts.connect::<Records, Records>(&options(), &options().line(128)).unwrap_err();
    assert_says(&error, &["line", "64", "128"]);
}

#[test]
fn where_sizes_differ_the_smaller_holds_at_both_ends() {
    let hosts = Hosts::new();
    let options = MailboxOptions::new;
    for (ours, theirs) in [(8, 200), (200, 8)] {
        let (near, far) = hosts
            .connect::<Mailbox<u64>, Mailbox<u64>>(&options().slots(ours), &options().slots(theirs))
            .unwrap();
        assert_eq!((near.slots(), far.slots()), (8, 8));
        let (mut sender, mut receiver) = (near, far);
        for round in 0..5 {
            (0..8).for_each(|n| sender.send(&(round + n), hosts.deadline()).unwrap());
            assert!(sender.try_send(&0).is_err());
            (0..8).for_each(|n| assert_eq!(receiver.recv(hosts.deadline()), Ok(round + n)));
        }
    }
    let (small_ring, short_records) = (options().ring_bytes(16384), options().max_record(100));
    for (ours, theirs) in [(&small_ring, &short_records), (&short_records, &small_ring)] {
        let (mut sender, mut receiver) = hosts.connect::<Records, Records>(ours, theirs).unwrap();
        assert_eq!((sender.max_record(), receiver.max_record()), (100, 100));
        for round in 0..=255 {
            sender.send(&[round; 100], hosts.deadline()).unwrap();
            assert_eq!(receiver.recv(hosts.deadline()).unwrap(), [round; 100]);
        }
    }
}

#[test]
fn impossible_options_are_refused_by_name() {
    let hosts = Hosts::new();
    let options = MailboxOptions::new;
    for slots in [0, (1 << 20) + 1, usize::MAX] {
        let bad = options().slots(slots);
        assert_says(
            &hosts.connect::<Mailbox<u8>, Mailbox<u8>>(&bad, &bad).unwrap_err(),
            &["`slots`"],
        );
    }
    let huge = options().slots(1 << 20);
    let error =
        hosts.connect::<Mailbox<[u8; 2000]>, Mailbox<[u8; 2000]>>(&huge, &huge).unwrap_err();
    assert_says(&error, &["exceed 1 GiB"]);
    for (bad, phrase) in [
        (options().line(0), "`line` is 0"),
        (options().ring_bytes(0), "`ring_bytes` is 0"),
        (options().ring_bytes(65537), "multiple of 64"),
        (options().ring_bytes(usize::MAX), "`ring_bytes`"),
        (options().max_record(usize::MAX), "`max_record`"),
        (options().ring_bytes(1024).max_record(13 * 56 + 1), "too small"),
    ] {
        assert_says(&hosts.connect::<Records, Records>(&bad, &bad).unwrap_err(), &[phrase]);
    }
}

#[test]
fn half_of_any_ring_fits_one_record() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        for lines in [1, 2, 3, 4, 5, 9, 4097, 10_000] {
            let record = vec![lines as u8; lines * 32];
            let options = MailboxOptions::new()
                .arrival(arrival)
                .ring_bytes(lines * 64)
                .max_record(record.len());
            let (mut sender, mut receiver) = hosts.pair::<Records>(&options);
            for _ in 0..5 {
                sender.send(&record, hosts.deadline()).unwrap();
                assert!(receiver.recv(hosts.deadline()).unwrap() == record);
            }
        }
    }
}

#[test]
fn stamps_need_a_promise_a_fallback_or_the_users_word() {
    let stamped = || MailboxOptions::new().arrival(Arrival::Stamped);
    for placement in [Placement::WholeMessage, Placement::Within128Bytes] {
        let hosts = Hosts::promising(placement);
        let (near, _far) = hosts.pair::<Records>(&stamped().fallback(Arrival::Immediate));
        assert_eq!(near.arrival(), Arrival::Stamped);
    }

    let hosts = Hosts::promising(Placement::Unordered);
    for (near, far) in [
        (stamped(), MailboxOptions::new()),
        (MailboxOptions::new(), stamped()),
        (stamped().fallback(Arrival::Stamped), MailboxOptions::new()),
    ] {
        let error = hosts.connect::<Records, Records>(&near, &far).unwrap_err();
        assert_says(&error, &["places data in order", "`fallback`"]);
    }
    for (options, settled) in [
        (stamped().fallback(Arrival::Immediate), Arrival::Immediate),
        (stamped().fallback(Arrival::Checksummed), Arrival::Checksummed),
        (stamped().vouch_for_order(true), Arrival::Stamped),
    ] {
        let (mut near, mut far) = hosts.pair::<Records>(&options);
        assert_eq!((near.arrival(), far.peer_arrival()), (settled, settled));
        far.try_send(b"hello").unwrap();
        assert_eq!(near.recv(hosts.deadline()), Ok(&b"hello"[..]));
    }
}

#[test]
fn the_two_directions_can_use_any_two_modes() {
    let hosts = Hosts::chaotic(Placement::Within128Bytes, 1);
    for (&near, &far) in
        Arrival::ALL.iter().flat_map(|near| Arrival::ALL.iter().map(move |far| (near, far)))
    {
        let options =
            |arrival| MailboxOptions::new().arrival(arrival).ring_bytes(1024).max_record(200);
        let (mut near, mut far): (Records, Records) =
            hosts.connect(&options(near), &options(far)).unwrap();
        let len = |random: &mut fastrand::Rng| random.usize(..=200);
        assert_eq!(
            crate::harness::stream(&hosts.sim, [&mut near, &mut far], (3000, 255), 2, len),
            Ok(())
        );
        assert!(near.stats().received > 0 && far.stats().received > 0);
    }
}

/// The farewell that says "closed" is overwritten by one that says "closed and gone", and a peer in
/// a hurry destroys its queue pair with that WRITE half placed.
#[test]
fn a_close_is_not_undone_by_a_parting_word_that_is_cut_short() {
    for seed in 0..40 {
        let hosts = Hosts::chaotic(Placement::Unordered, seed);
        let (sim, device) = (hosts.sim.clone(), hosts.sim.device().unwrap());
        let nanos = move || sim.now().as_nanos() * 1000;
        let hurried = device.worker_with_clock(move || Instant::from_nanos(nanos())).unwrap();
        let (link, options) = (ConnectOptions::new().keepalive(None), MailboxOptions::new());
        let (mut leaver, mut stayer): (Records, Records) =
            connect::pair_with((&hurried, &link, &options), (&hosts.far, &link, &options)).unwrap();
        leaver.close(Duration::from_secs(60)).unwrap();
        drop(leaver);
        assert_eq!(stayer.try_recv(), Err(Disconnected::Closed.into()), "seed {seed}");
    }
}
