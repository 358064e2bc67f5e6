//! The card takes every liberty that its promises leave it, and no other.

use crate::support::{Net, contents};
use bluebell::sim::{CardOptions, Chaos, Grain, Orders, Sabotage};
use bluebell::{Access, Inline, MemoryOptions, Placement, Region, op};
use std::collections::BTreeSet;

fn card(placement: Placement) -> CardOptions {
    CardOptions::new().placement(placement)
}

/// Every state that the CPU sees `target` in, step by step, over many WRITEs of ones onto zeros.
fn glimpses(net: &Net, target: &Region) -> Vec<Vec<u8>> {
    let (mut a, _b) = net.pair();
    let source = net.a.region(target.len(), 1);
    let mut seen = Vec::new();
    for _ in 0..300 {
        target.write(0, &vec![0; target.len()]).unwrap();
        a.post(op::write(source.span(), target.remote()).signaled(0)).unwrap();
        let completion = net.wait(|| {
            seen.push(contents(target));
            a.poll_send()
        });
        assert_eq!((completion.result(), contents(target)), (Ok(()), contents(&source)));
    }
    seen
}

/// Whether some aligned `unit` was seen with a byte in place before an earlier one.
fn out_of_order(seen: &[Vec<u8>], unit: usize) -> bool {
    seen.iter().flat_map(|state| state.chunks(unit)).any(|unit| !unit.iter().rev().is_sorted())
}

#[test]
fn a_write_lands_in_any_order_that_the_card_has_not_ruled_out() {
    // Whether disorder shows within a word, a line, a block and the whole.
    let cases = [
        (Placement::Unordered, Chaos::all(), [true, true, true, true]),
        (Placement::Unordered, Chaos::WORDS, [false, true, true, true]),
        (Placement::Unordered, Chaos::LINES, [false, false, true, true]),
        (Placement::Unordered, Chaos::empty(), [false; 4]),
        (Placement::Within128Bytes, Chaos::all(), [false, false, false, true]),
        (Placement::WholeMessage, Chaos::all(), [false; 4]),
    ];
    for (placement, chaos, expected) in cases {
        let net = Net::new(1, chaos, &card(placement));
        let seen = glimpses(&net, &net.b.region(1024, 0));
        let disorder = [8, 64, 128, 1024].map(|unit| out_of_order(&seen, unit));
        assert_eq!(disorder, expected, "{placement:?}, {chaos:?}");
        let partial = seen.iter().any(|state| state.contains(&0) && state.contains(&1));
        assert_eq!(partial, !chaos.is_empty());
    }
}

#[test]
fn relaxed_memory_voids_the_promise() {
    let net = Net::new(1, Chaos::all(), &card(Placement::WholeMessage));
    let options = MemoryOptions::new().relaxed_ordering(true);
    let target = net.b.domain.region_with(256, Access::REMOTE_WRITE, options).unwrap();
    assert!(out_of_order(&glimpses(&net, &target), 256));
}

#[test]
fn a_flag_in_a_later_write_can_land_first_but_an_immediate_cannot() {
    let flag_came_first = |placement, immediate: bool| {
        let net = Net::new(1, Chaos::all(), &card(placement));
        let ((mut a, mut b), target) = (net.pair(), net.b.region(65, 0));
        (1..=255).any(|round| {
            a.post(op::write(Inline(&[round; 64]), target.remote())).unwrap();
            let flag = [round];
            let flag = op::write(Inline(&flag), target.remote().slice(64, 1).unwrap());
            if immediate {
                b.post_recv((), 0).unwrap();
                a.post(flag.immediate(0)).unwrap();
                net.wait(|| b.poll_recv());
            } else {
                a.post(flag).unwrap();
                net.wait(|| (contents(&target)[64] == round).then_some(()));
            }
            let early = contents(&target) != [round; 65];
            net.sim.settle();
            early
        })
    };
    assert!(flag_came_first(Placement::Unordered, false));
    assert!(!flag_came_first(Placement::Unordered, true));
    assert!(!flag_came_first(Placement::WholeMessage, false));
}

#[test]
fn a_read_is_fetched_in_any_order_whatever_the_card_promises_about_placing() {
    let net = Net::new(1, Chaos::LINES, &card(Placement::WholeMessage));
    let ((mut a, _b), source, copy) = (net.pair(), net.b.region(256, 0), net.a.region(256, 0));
    let newer_line_first = (0..100).any(|_| {
        let mut version = 0;
        a.post(op::read(copy.span(), source.remote()).signaled(0)).unwrap();
        net.wait(|| {
            version += 1;
            source.write(0, &[version; 256]).unwrap();
            a.poll_send()
        });
        !contents(&copy).is_sorted()
    });
    assert!(newer_line_first);
}

#[test]
fn every_legal_order_of_a_held_write_is_run_once() {
    // Four lines: 4!, then 4! / (2! × 2!), then one.
    for (placement, count) in
        [(Placement::Unordered, 24), (Placement::Within128Bytes, 6), (Placement::WholeMessage, 1)]
    {
        let net = Net::new(0, Chaos::empty(), &card(placement));
        let ((mut a, _b), source, target) =
            (net.pair(), net.a.region(256, 1), net.b.region(256, 0));
        let (mut orders, mut seen) = (Orders::new(), BTreeSet::new());
        net.sim.hold(Grain::Line);
        while orders.next_run() {
            target.write(0, &[0; 256]).unwrap();
            a.post(op::write(source.span(), target.remote()).signaled(0)).unwrap();
            let (mut order, mut expected) = (Vec::new(), [0; 256]);
            net.sim.deliver(&mut orders, |_, piece| {
                order.push(piece.bytes.start);
                expected[piece.bytes.clone()].fill(1);
                assert_eq!(contents(&target), expected);
            });
            assert_eq!(net.outcome(&mut a), Ok(()));
            seen.insert(order);
        }
        assert_eq!((seen.len(), orders.runs()), (count, count as u64));
    }
}

#[test]
fn a_run_replays_from_its_seed() {
    let run = |seed| {
        let net = Net::new(seed, Chaos::all(), &card(Placement::Unordered));
        (glimpses(&net, &net.b.region(500, 0)), net.sim.now())
    };
    assert!(run(5) == run(5));
    assert!(run(5) != run(6));
}

#[test]
fn long_messages_arrive_whole_under_chaos() {
    let net = Net::new(2, Chaos::all(), &card(Placement::Unordered));
    let (mut a, _b) = net.pair();
    let mut rng = fastrand::Rng::with_seed(2);
    for len in [383, 385, 131_071, 131_073, 3_000_001] {
        let (source, target, copy) =
            (net.a.region(len, 0), net.b.region(len + 3, 0), net.a.region(len, 0));
        let bytes: Vec<_> = (0..len).map(|_| rng.u8(..)).collect();
        source.write(0, &bytes).unwrap();
        let remote = target.remote().slice(3, len).unwrap();
        a.post(op::write(source.span(), remote)).unwrap();
        a.post(op::read(copy.span(), remote).signaled(0)).unwrap();
        assert_eq!(net.outcome(&mut a), Ok(()));
        assert!(contents(&copy) == bytes && contents(&target)[3..] == bytes);
    }
}

#[test]
fn sabotage_damages_data_and_reports_success() {
    let landed = |sabotage| {
        let net = Net::calm();
        let ((mut a, _b), target) = (net.pair(), net.b.region(1, 0));
        net.sim.sabotage(sabotage, 2);
        a.post(op::write(Inline(&[0x0f]), target.remote())).unwrap();
        a.post(op::write(Inline(&[0xf0]), target.remote())).unwrap();
        a.flush(0).unwrap();
        assert_eq!(net.outcome(&mut a), Ok(()));
        contents(&target)[0]
    };
    assert_eq!(landed(None), 0xf0);
    assert_eq!(landed(Some(Sabotage::Drop)), 0x0f);
    assert_eq!((landed(Some(Sabotage::Corrupt)) ^ 0xf0).count_ones(), 1);

    let net = Net::calm();
    net.sim.sabotage(Some(Sabotage::Misorder), 1);
    net.sim.set_chaos(Chaos::LINES);
    assert!(out_of_order(&glimpses(&net, &net.b.region(256, 0)), 256));
}
