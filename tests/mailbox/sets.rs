//! Message sets, and layouts that have gained fields.

use bluebell::connect::{ConnectError, ConnectOptions, Endpoint, Offer, Request};
use bluebell::layout::Layout;
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, Messages};
use bluebell::{Placement, Worker};

use crate::support::Hosts;

bluebell::layout! {
    struct Short { number: u64 }
    struct Line { number: u64, rest: [u8; 48] }
    struct Long { number: u64, rest: [u64; 40] }
    enum Any { Nothing(()) = 0, Short(Short) = 7, Line(Line) = 8, Long(Long) = 65535 }
    enum Fewer { Short(Short) = 7, Other(u8) = 9 }

    struct First { id: u64, reserved: [u8; 8] }
    struct Third {
        #[was(id)]
        number: u64,
        #[since(3, within = reserved, default = 33)]
        venue: u32,
        reserved: [u8; 4],
        #[since(2, default = [2; 12])]
        legs: [u64; 12],
    }
}

fn message(number: u64, random: &mut fastrand::Rng) -> Any {
    match random.u8(..8) {
        0 => Any::Nothing(()),
        1 => Any::Line(Line { number, rest: [number as u8; 48] }),
        2 => Any::Long(Long { number, rest: [!number; 40] }),
        _ => Any::Short(Short { number }),
    }
}

#[test]
fn kinds_of_every_length_arrive_whole_and_in_order_under_chaos() {
    for (seed, (&arrival, slots)) in
        (0..).zip(Arrival::ALL.iter().flat_map(|mode| [(mode, 1), (mode, 5)]))
    {
        let hosts = Hosts::chaotic(Placement::Within128Bytes, seed);
        let (mut sender, mut receiver) =
            hosts.pair::<Messages<Any>>(&MailboxOptions::new().arrival(arrival).slots(slots));
        let mut random = fastrand::Rng::with_seed(seed);
        let messages: Vec<_> = (0..4000).map(|number| message(number, &mut random)).collect();
        let (mut sent, mut received) = (0, 0);
        while received < messages.len() {
            let batch = &messages[sent..messages.len().min(sent + random.usize(1..4))];
            sent += match batch {
                [one] => sender.try_send(one).map_or(0, |()| 1),
                _ => sender.try_send_batch(batch).unwrap_or(0),
            };
            hosts.sim.step();
            if let Some(message) = receiver.try_recv().unwrap() {
                assert_eq!(message, messages[received], "{arrival}");
                received += 1;
            }
        }
        assert_eq!(sender.stats().sent_bytes, receiver.stats().received_bytes);
    }
}

#[test]
fn a_kind_sends_no_more_than_its_layout_alone_would() {
    let hosts = Hosts::new();
    let wire = || hosts.sim.card_of(hosts.near.device()).unwrap().traffic().bytes;
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival);
        let ((mut set, _a), (mut plain, _b)) =
            (hosts.pair::<Messages<Any>>(&options), hosts.pair::<Mailbox<Short>>(&options));
        let cost = |sent: Result<(), _>, before| {
            hosts.sim.settle();
            (sent, wire() - before)
        };
        let before = wire();
        let of_set = cost(set.try_send(&Any::Short(Short { number: 1 })), before);
        let before = wire();
        assert_eq!(of_set, cost(plain.try_send(&Short { number: 1 }), before));
        assert_eq!(set.stats().sent_bytes, 8);
    }
}

#[test]
fn a_kind_that_the_peer_lacks_is_refused_before_anything_is_sent() {
    let (hosts, options) = (Hosts::new(), MailboxOptions::new());
    let (mut more, fewer) =
        hosts.connect::<Messages<Any>, Messages<Fewer>>(&options, &options).unwrap();
    let (known, unknown) = (Any::Short(Short { number: 1 }), Any::Nothing(()));
    let dialect = more.outbound();
    assert_eq!(
        [known.tag(), unknown.tag(), 9].map(|tag| dialect.version_of(tag)),
        [Some(1), None, None]
    );
    assert!(!dialect.is_complete());

    let (refusal, before) = (MailboxError::PeerLacksKind { tag: 0 }, more.queue_pair().stats());
    assert_eq!(more.try_send(&unknown), Err(refusal));
    assert_eq!(more.send(&unknown, hosts.deadline()), Err(refusal));
    assert_eq!(more.try_send_batch(&[unknown, known]), Err(refusal));
    assert_eq!(more.queue_pair().stats(), before);
    assert_eq!(more.try_send_batch(&[known, known, unknown, known]), Ok(2));

    let mut fan_in = FanIn::<Messages<Fewer>>::new(&hosts.far);
    let peer = fan_in.insert(fewer);
    for _ in 0..2 {
        assert_eq!(
            fan_in.recv(hosts.deadline()),
            Ok(Some((peer, Fewer::Short(Short { number: 1 }))))
        );
    }
    assert_eq!((fan_in.try_recv(), more.status()), (Ok(None), Ok(())));
    assert_eq!((fan_in.stats().received, fan_in.stats().inserted), (2, 1));
}

#[test]
fn versions_talk_in_every_mode_over_many_laps() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival).slots(3);
        let (mut old, mut new) =
            hosts.connect::<Mailbox<First>, Messages<Third>>(&options, &options).unwrap();
        assert_eq!(
            [new.outbound().version(), new.inbound().version(), old.outbound().version()],
            [1; 3]
        );
        assert!(old.outbound().is_complete() && !new.outbound().is_complete());
        for number in 0..1000 {
            old.send(&First { id: number, reserved: [9; 8] }, hosts.deadline()).unwrap();
            let got = new.recv(hosts.deadline()).unwrap();
            assert_eq!(got, Third { number, venue: 33, reserved: [9; 4], legs: [2; 12] });
            assert_eq!(new.try_send_batch(&[Third { reserved: [0; 4], ..got }]), Ok(1));
            assert_eq!(old.recv(hosts.deadline()), Ok(First { id: number, reserved: [0; 8] }));
        }
        assert_eq!((new.stats().sent_bytes, new.stats().received_bytes), (16_000, 16_000));
    }
}

/// The errors of the initiator and of the responder, and whether they came before anything was set up.
fn mismatch<'w, A: Endpoint<'w, Options: Default>, B: Endpoint<'w, Options: Default>>(
    worker: &'w Worker,
) -> ([String; 2], bool) {
    let link = ConnectOptions::new();
    let offer = Offer::<A>::new(worker, &link, &Default::default()).unwrap();
    let (second, reply) =
        Request::parse(offer.blob(), &link).unwrap().accept::<B>(worker, &Default::default());
    let (first, is_early) = (offer.finish(&reply), second.is_err());
    let second = second.and_then(|it| it.wait()).err().unwrap();
    let errors = [first.and_then(|it| it.wait()).err().unwrap(), second];
    let detail = |error| match error {
        ConnectError::Mismatch { detail: Some(ref detail), .. }
            if error.to_string().ends_with(detail) =>
        {
            detail.clone()
        }
        _ => panic!("{error}"),
    };
    (errors.map(detail), is_early)
}

#[test]
fn a_mismatch_names_the_first_field_that_differs_at_both_ends() {
    bluebell::layout! {
        struct A { id: u64, price: i64 }
        struct B { id: u64, price: u64 }
        struct C { id: u64, limit: [u8; 8] }
        struct D { id: u64 }
        struct E where line = 128 { id: u64, price: i64 }
        struct Deep { a: A, b: A, c: A, d: A, e: A, levels: [A; 3] }
        struct Deeper { a: A, b: A, c: A, d: A, e: A, levels: [B; 3] }
        enum Side: u8 { Buy = 1, Sell = 2 }
        enum Swapped: u8 { Buy = 2, Sell = 1 }
        struct Fork { id: u64, #[since(2)] price: i64 }
        struct OtherFork { id: u64, #[since(2)] price: f64 }
        enum Set { New(A) = 1 }
        enum Changed { New(B) = 1 }
        enum Retagged { New(A) = 2 }
    }
    let hosts = Hosts::new();
    macro_rules! check {
        ($($ours:ty, $theirs:ty, $is_early:literal => $initiator:literal, $responder:literal;)*) => {$(
            let found = mismatch::<Messages<$ours, ()>, Messages<(), $theirs>>(&hosts.near);
            assert_eq!(found, ([$initiator, $responder].map(String::from), $is_early));
        )*};
    }
    check! {
        A, B, true => "field `price` is i64 for this end and u64 for the peer",
            "field `price` is u64 for this end and i64 for the peer";
        A, C, true => "this end has `price: i64` where the peer has another field, of [u8; 8]",
            "this end has `limit: [u8; 8]` where the peer has another field, of i64";
        A, D, true => "this end has `price: i64` where the peer has no more fields",
            "this end has no more fields where the peer has one of i64";
        A, E, true => "the fields seem the same, so compare `line` and `slot`",
            "the fields seem the same, so compare `line` and `slot`";
        Deep, Deeper, false => "field `levels[].price` is i64 for this end and u64 for the peer",
            "field `levels[].price` is u64 for this end and i64 for the peer";
        Side, Swapped, false => "`Side::Buy` is 1 for this end and 2 for the peer",
            "`Swapped::Buy` is 2 for this end and 1 for the peer";
        Fork, OtherFork, false => "field `price` is i64 for this end and f64 for the peer",
            "field `price` is f64 for this end and i64 for the peer";
        Set, Changed, false => "in kind `New`, field `price` is i64 for this end and u64 for the peer",
            "in kind `New`, field `price` is u64 for this end and i64 for the peer";
        Set, Retagged, false => "in kind `New`, the tag is 1 for this end and 2 for the peer",
            "in kind `New`, the tag is 2 for this end and 1 for the peer";
        Set, A, false => "this end has a message set and the peer has one layout",
            "the peer has a message set and this end has one layout";
    }
}

#[test]
fn occupancy_counts_what_waits_and_what_is_unreleased() {
    let hosts = Hosts::new();
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) =
            hosts.pair::<Mailbox<Short>>(&MailboxOptions::new().arrival(arrival).slots(16));
        let mut both = |sends, receives| {
            (0..sends).for_each(|_| sender.try_send(&Short::zeroed()).unwrap());
            hosts.sim.settle();
            (0..receives).for_each(|_| assert!(receiver.try_recv().unwrap().is_some()));
            hosts.sim.settle();
            (sender.occupancy().unreleased, receiver.occupancy().waiting, sender.occupancy().slots)
        };
        assert_eq!(
            [both(0, 0), both(10, 0), both(0, 3), both(6, 5)],
            [(0, 0, 16), (10, 10, 16), (10, 7, 16), (8, 8, 16)]
        );
    }
}

#[test]
fn a_layout_with_too_many_nested_fields_to_describe_still_connects() {
    macro_rules! six_of {
        ($($name:ident($inner:ty))*) => {
            bluebell::layout! {$(
                struct $name { first: $inner, second: $inner, third: $inner, fourth: $inner, fifth: $inner, sixth: $inner }
            )*}
        };
    }
    six_of!(A(u8) B(A) C(B) D(C) E(D));
    let hosts = Hosts::new();
    let (mut sender, mut receiver) = hosts.pair::<Mailbox<E>>(&MailboxOptions::new());
    sender.try_send(&E::zeroed()).unwrap();
    assert!(receiver.recv(hosts.deadline()) == Ok(E::zeroed()));
}
