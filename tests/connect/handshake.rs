//! The blob form: admission, authentication, and blobs that are not what they should be.

use crate::support::{Host, assert_works, events, stepped, try_pair, wait};
use bluebell::connect::{
    ConnectError, ConnectOptions, Connecting, Connection, Endpoint, MAX_BLOB, Offer, Request,
};
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions};
use bluebell::route::RouteOptions;
use bluebell::sim::{CardOptions, Objects};
use bluebell::{Placement, QueueOptions, Worker};
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{Header, Introduction};
use hmac::{Hmac, KeyInit, Mac};
use std::time::Duration;

const KEY: &[u8] = b"sixteen or more bytes";

fn offer<'w>(worker: &'w Worker, options: &ConnectOptions<'w>) -> Offer<'w, Connection<'w>> {
    Offer::new(worker, options, &()).unwrap()
}

fn accept<'w>(
    worker: &'w Worker,
    options: &ConnectOptions<'w>,
    blob: &[u8],
) -> (Connecting<'w, Connection<'w>>, Vec<u8>) {
    let (connecting, reply) = Request::parse(blob, options).unwrap().accept(worker, &());
    (connecting.unwrap(), reply)
}

fn introduction(blob: &[u8]) -> Introduction {
    Introduction::split_from(&blob[size_of::<Header>()..]).unwrap().0
}

#[test]
fn a_reply_may_take_any_time_and_both_ends_learn_of_each_other() {
    let (sim, near, far) = stepped();
    let keyed = ConnectOptions::new().pre_shared_key(KEY);
    let offer = offer(&near.worker, &keyed.clone().greeting(&[7; 256]));
    assert!(offer.blob().len() <= MAX_BLOB);
    sim.advance(Duration::from_secs(3600));
    let (mut responder, reply) = accept(&far.worker, &keyed.greeting(b"hello"), offer.blob());
    // Longer than the device would go on sending to a queue pair that is not connected yet.
    sim.advance(Duration::from_secs(8));
    assert!(responder.poll().unwrap().is_none());

    let initiator = offer.finish(&reply).unwrap();
    let mut served = wait(&far.worker, || responder.poll().unwrap());
    let mut client = initiator.wait().unwrap();
    assert_eq!(responder.poll().unwrap_err(), ConnectError::Ended);
    assert_eq!(
        (client.peer().greeting(), served.peer().greeting()),
        (&b"hello"[..], &[7; 256][..])
    );
    assert_eq!((client.peer().address(), client.epoch()), (served.address(), served.epoch()));
    assert_works(&mut client, &mut served);
}

#[test]
fn a_refusal_sets_nothing_up_and_reveals_no_key_or_address() {
    let (_sim, near, far) = stepped();
    let options = ConnectOptions::new();
    let before: Objects = far.card.objects();
    let offer = offer(&near.worker, &options.clone().greeting(b"tenant 9"));
    assert_eq!(introduction(offer.blob()).control, Layout::zeroed());
    let request = Request::parse(offer.blob(), &options).unwrap();
    assert_eq!(request.peer().greeting(), b"tenant 9");
    let reply = request.refuse(&format!("no\x1b[2J{}", "é".repeat(200)));
    assert_eq!(far.card.objects(), before);
    let Introduction { address, control, .. } = introduction(&reply);
    assert_eq!((address, control), (Layout::zeroed(), Layout::zeroed()));
    let ConnectError::Refused { reason, .. } = offer.finish(&reply).unwrap_err() else { panic!() };
    assert_eq!(reason, format!("no\u{fffd}[2J{}", "é".repeat(125)));
}

#[test]
fn both_ends_notice_keys_that_differ() {
    let (_sim, near, far) = stepped();
    let keyed = |key| ConnectOptions::new().pre_shared_key(key);
    let (none, right, wrong) = (ConnectOptions::new(), keyed(KEY), keyed(b"sixteen other bytes"));
    for (ours, theirs) in [(&wrong, &right), (&none, &right), (&right, &none)] {
        let offer = offer(&near.worker, ours);
        let error = Request::parse(offer.blob(), theirs).unwrap_err();
        for error in [offer.finish(&error.reply()).unwrap_err(), error] {
            assert!(matches!(error, ConnectError::Authentication { .. }), "{error}");
        }
    }
    // A responder without the key cannot pass for one that has it.
    let (_, reply) = accept(&far.worker, &none, offer(&near.worker, &none).blob());
    let error = offer(&near.worker, &right).finish(&reply).unwrap_err();
    assert!(matches!(error, ConnectError::Authentication { .. }), "{error}");
    assert!(!format!("{right:?}").contains("115, 105"), "the key is in {right:?}");
}

#[test]
fn a_recorded_offer_or_reply_makes_no_second_connection() {
    let (_sim, near, far) = stepped();
    let options = ConnectOptions::new().pre_shared_key(KEY).timeout(Duration::from_secs(1));
    let original = offer(&near.worker, &options);
    let recorded = original.blob().to_vec();
    let (responder, reply) = accept(&far.worker, &options, &recorded);
    let initiator = original.finish(&reply).unwrap();
    let (mut served, mut client) = (responder.wait().unwrap(), initiator.wait().unwrap());

    let sent_before = far.card.traffic().writes;
    let (mut replayed, _) = accept(&far.worker, &options, &recorded);
    let error = wait(&far.worker, || replayed.poll().err());
    assert!(matches!(error, ConnectError::TimedOut { .. }), "{error}");
    assert_eq!(far.card.traffic().writes, sent_before, "its keys were never sent");
    let error = offer(&near.worker, &options).finish(&reply).unwrap_err();
    assert!(matches!(error, ConnectError::Authentication { .. }), "{error}");
    assert_works(&mut client, &mut served);
}

#[test]
fn a_blob_that_is_cut_stretched_or_changed_anywhere_is_refused() {
    let (_sim, near, far) = stepped();
    for options in [ConnectOptions::new(), ConnectOptions::new().pre_shared_key(KEY)] {
        let spoilt = |blob: &[u8], at: usize| {
            let mut changed = blob.to_vec();
            changed[at] ^= 1 << (at % 8);
            [changed, blob[..at].to_vec(), [blob, &[0]].concat()]
        };
        let blob = offer(&near.worker, &options).blob().to_vec();
        for at in 0..blob.len() {
            assert!(spoilt(&blob, at).iter().all(|blob| Request::parse(blob, &options).is_err()));
            let offer = offer(&near.worker, &options);
            let (_, reply) = accept(&far.worker, &options, offer.blob());
            assert!(offer.finish(&spoilt(&reply, at)[at % 3]).is_err());
        }
    }
}

#[test]
fn a_newer_version_is_refused_with_both_numbers() {
    let (_sim, near, _far) = stepped();
    let mut blob = offer(&near.worker, &ConnectOptions::new()).blob().to_vec();
    blob[4] = 2;
    blob.resize(10 * MAX_BLOB, 0);
    let error = Request::parse(&blob, &ConnectOptions::new()).unwrap_err();
    assert!(matches!(error, ConnectError::Version { ours: 1, theirs: 2, .. }), "{error}");
}

/// Tags an unkeyed offer as `docs/connections.md` says, without the library's help.
fn retag(blob: &mut [u8]) {
    let (message, tag) = blob.split_last_chunk_mut::<32>().unwrap();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&[]).unwrap();
    *tag = mac.chain_update([0; 32]).chain_update(message).finalize().into_bytes().into();
}

#[test]
fn reserved_fields_are_ignored() {
    let (_sim, near, far) = stepped();
    let mut blob = offer(&near.worker, &ConnectOptions::new()).blob().to_vec();
    let mut later = introduction(&blob);
    (later.reserved, later.address.reserved, later.control.reserved) = ([!0; 6], [!0; 2], !0);
    blob[size_of::<Header>()..][..size_of::<Introduction>()].copy_from_slice(later.bytes());
    retag(&mut blob);
    let (_connecting, reply) = accept(&far.worker, &ConnectOptions::new(), &blob);
    let Introduction { refusal, reserved, address, control, .. } = introduction(&reply);
    // Of the capabilities that were offered, it answers with those that it has.
    assert_eq!((refusal, reserved), (0, [7, 0, 0, 0, 0, 0]));
    assert_eq!((address.reserved, control.reserved), ([0; 2], 0));
}

#[test]
fn nonsense_behind_a_good_tag_is_an_error_and_leaks_nothing() {
    let (_sim, near, far) = stepped();
    let options = ConnectOptions::new();
    let original = offer(&near.worker, &options.clone().greeting(b"name")).blob().to_vec();
    let before = far.card.objects();
    let mut random = fastrand::Rng::with_seed(11);
    let (mut unread, mut refused, mut accepted) = (0, 0, 0);
    for _ in 0..3000 {
        let mut blob = original.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..blob.len() - 32);
            blob[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        retag(&mut blob);
        match Request::parse(&blob, &options).map(|it| it.accept::<Connection>(&far.worker, &())) {
            Err(_) => unread += 1,
            Ok((Err(_), _)) => refused += 1,
            Ok((Ok(_), _)) => accepted += 1,
        }
    }
    assert!(unread > 100 && refused > 100 && accepted > 100, "{unread}, {refused}, {accepted}");
    assert_eq!(far.card.objects(), before);
}

#[test]
fn the_responders_set_up_error_reaches_the_initiator() {
    let (_sim, near, far) = stepped();
    let offer = offer(&near.worker, &ConnectOptions::new());
    let route = RouteOptions::new().gid_index(200);
    let options = ConnectOptions::new().queue(QueueOptions::new().route(route));
    let request = Request::parse(offer.blob(), &options).unwrap();
    let (outcome, reply) = request.accept::<Connection>(&far.worker, &());
    let ConnectError::PeerSetUp { reason, .. } = offer.finish(&reply).unwrap_err() else {
        panic!()
    };
    assert!(reason.contains("no GID at index 200"), "{reason}");
    assert!(outcome.unwrap_err().to_string().starts_with(&reason));
}

#[test]
fn an_error_that_the_initiator_finds_once_connected_reaches_the_responder() {
    let (sim, _near, far) = stepped();
    let unordered = Host::with(&sim, &CardOptions::new().placement(Placement::Unordered));
    let (options, stamped) =
        (ConnectOptions::new(), MailboxOptions::new().arrival(Arrival::Stamped));
    let offer = Offer::<Mailbox<u64, u64>>::new(&unordered.worker, &options, &stamped).unwrap();
    let request = Request::parse(offer.blob(), &options).unwrap();
    let (responder, reply) = request.accept::<Mailbox<u64, u64>>(&far.worker, &stamped);
    let ours = offer.finish(&reply).unwrap().wait().unwrap_err();
    assert!(matches!(ours, ConnectError::Unsupported { .. }), "{ours}");
    let theirs = responder.unwrap().wait().unwrap_err();
    let ConnectError::PeerSetUp { reason, .. } = theirs else { panic!("{theirs}") };
    assert!(!reason.is_empty() && ours.to_string().starts_with(&reason), "{reason}");
}

#[test]
fn ends_of_different_protocols_are_each_shown_both() {
    let (_sim, near, far) = stepped();
    let offer = offer(&near.worker, &ConnectOptions::new());
    let request = Request::parse(offer.blob(), &ConnectOptions::new()).unwrap();
    let (outcome, reply) = request.accept::<Mailbox<u64, u64>>(&far.worker, &MailboxOptions::new());
    let sides = |error| match error {
        ConnectError::Mismatch { what: "protocol", ours, theirs, .. } => [ours, theirs],
        error => panic!("{error}"),
    };
    assert_eq!(sides(outcome.unwrap_err()), ["a mailbox", "a plain queue pair"]);
    assert_eq!(sides(offer.finish(&reply).unwrap_err()), ["a plain queue pair", "a mailbox"]);
}

#[test]
fn options_out_of_range_are_named() {
    let (_sim, near, far) = stepped();
    let new = ConnectOptions::new;
    for (options, name) in [
        (new().pre_shared_key(b"short"), "pre_shared_key"),
        (new().greeting(&[0; 257]), "greeting"),
        (new().keepalive(Some(Duration::ZERO)), "keepalive"),
        (new().max_pending(0), "max_pending"),
    ] {
        let error = try_pair((&near.worker, &options), (&far.worker, &new())).unwrap_err();
        assert!(matches!(error, ConnectError::SetUp(_)), "{error}");
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn an_initiator_that_drives_its_worker_may_collect_its_connection_late() {
    let (sim, near, far) = stepped();
    let options = ConnectOptions::new().keepalive(Some(Duration::from_millis(80)));
    let offer = offer(&near.worker, &options);
    let (responder, reply) = accept(&far.worker, &options, offer.blob());
    let initiator = offer.finish(&reply).unwrap();
    let mut served = responder.wait().unwrap();
    for _ in 0..1000 {
        sim.advance(Duration::from_millis(1));
        events(&near.worker);
        assert_eq!(served.status(), Ok(()));
    }
    assert!(served.stats().control_writes.abs_diff(100) <= 10);
    let mut client = initiator.wait().unwrap();
    assert!(client.stats().control_writes.abs_diff(100) <= 10);
    assert_works(&mut client, &mut served);
}

#[test]
fn a_responder_that_comes_too_late_is_told_that_its_peer_gave_up() {
    let (_sim, near, far) = stepped();
    let hasty = ConnectOptions::new().timeout(Duration::from_millis(10));
    let offer = offer(&near.worker, &hasty);
    let (responder, reply) = accept(&far.worker, &ConnectOptions::new(), offer.blob());
    assert!(matches!(offer.finish(&reply).unwrap().wait(), Err(ConnectError::TimedOut { .. })));
    let error = responder.wait().unwrap_err();
    assert!(matches!(error, ConnectError::PeerSetUp { .. }), "{error}");
    assert!(error.to_string().contains("gave up"), "{error}");
}
