//! Each mistake that the checker knows, committed and named.

use std::time::{Duration, Instant};

use bluebell_sim::*;

use crate::driver::*;

/// Settles, and checks that the one finding is `mistake` and mentions `words`.
#[track_caller]
fn assert_named(fabric: &Fabric, mistake: Mistake, words: &[&str]) {
    fabric.settle();
    let findings = fabric.take_findings();
    assert_eq!(findings.iter().map(|finding| finding.mistake).collect::<Vec<_>>(), [mistake]);
    let text = findings[0].to_string();
    assert!(words.iter().chain(&["queue pair 0x10100"]).all(|word| text.contains(word)), "{text}");
}

/// Waits for a threaded card's next CQE, without stepping it.
fn wait(end: &mut End) -> Vec<u8> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(cqe) = end.poll() {
            return cqe;
        }
        assert!(Instant::now() < deadline, "no completion");
        std::thread::sleep(Duration::from_micros(50));
    }
}

#[test]
fn correct_posting_is_never_blamed_however_doorbells_overwrite_each_other() {
    for stepped in [true, false] {
        let fabric = Fabric::new(Config { stepped, strict: true, ..Config::default() }).unwrap();
        let (mut a, b) = pair(&fabric, Transport::Rc);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..if stepped { 20_000 } else { 300 } {
            let (posts, mut last) = (rng.usize(1..=4), Vec::new());
            for _ in 0..posts {
                last = (0..rng.usize(1..=220)).map(|_| rng.u8(..)).collect();
                let wqe = a.write_to(&b, &last);
                a.post_with(&wqe, if rng.bool() { &wqe } else { &wqe[..8] });
            }
            if stepped {
                fabric.step();
            }
            (0..posts).for_each(|_| assert_eq!(wait(&mut a)[63] >> 4, 0));
            assert_eq!(b.load(DATA, last.len()), last);
        }
        assert_eq!(fabric.take_findings(), []);
    }
}

#[test]
fn a_malformed_wqe_fails_and_is_named_with_its_flaw() {
    let flaws = [
        (3, 0x7f, "opcode is unknown"),
        (7, 0, "1 to 63 units"),
        (7, 1, "too short"),
        (7, 9, "record ends in the middle"),
        (2, 5, "index"),
        (0, 1, "modifier"),
        (9, 1, "reserved"),
        (11, 0xe8, "fence mode"),
        (35, 200, "runs past its end"),
        (3, READ, "placed inline"),
    ];
    for (at, byte, words) in flaws {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        let mut wqe = a.write_to(&b, b"hello");
        wqe[at] = byte;
        a.post_with(&wqe, &wqe[..8]);
        assert_named(&fabric, Mistake::MalformedWqe, &[words]);
        assert_eq!((a.syndromes(), b.load(DATA, 5)), (vec![0x02], vec![0; 5]));
    }
}

#[test]
fn posting_past_the_rings_capacity_is_named() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    (0..=DEPTH).for_each(|_| a.post(a.write_to(&b, b"x")));
    assert_named(&fabric, Mistake::OverwrittenWqe, &["17 blocks are outstanding in a ring of 16"]);
}

#[test]
fn changing_a_wqe_before_it_completes_is_named() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    fabric.hold(Some(Grain::Line));
    a.post(a.write_to(&b, b"hello"));
    fabric.settle();
    a.store(SEND_RING + 36, b"j");
    fabric.hold(None);
    assert_named(
        &fabric,
        Mistake::OverwrittenWqe,
        &["byte 36", "Write, index 0", "5 bytes inline"],
    );
}

#[test]
fn an_overrun_is_named_and_kills_the_queue() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    for _ in 0..=DEPTH {
        assert_eq!(fabric.take_findings(), []);
        a.post(a.write_to(&b, b"x"));
        fabric.settle();
    }
    assert_named(&fabric, Mistake::CqOverrun, &["all 16 entries", "index 16"]);
    assert_eq!(a.events(), [Some(AsyncKind::CqError), Some(AsyncKind::QpFatal)]);
    assert_eq!(a.syndromes(), [0; 16]);
}

#[test]
fn unfenced_work_on_a_reads_memory_is_named_and_other_work_is_not() {
    let cases = [
        (0, 0, 64, Some("local")),
        (0, 64, 4, Some("remote")),
        (0, 64, 64, None),
        (FENCED, 0, 0, None),
    ];
    for (flags, source, target, side) in cases {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        a.post(a.wqe(READ, 0, &[remote(DATA, b.key), pointer(64, a.key, DATA)]));
        a.post(a.wqe(
            WRITE,
            flags,
            &[remote(DATA + target, b.key), pointer(8, a.key, DATA + source)],
        ));
        match side {
            Some(side) => assert_named(
                &fabric,
                Mistake::MissingFence,
                &[side, "Read, index 0", "Write, index 1"],
            ),
            None => assert_eq!(fabric.take_findings(), []),
        }
    }
}

#[test]
fn a_doorbell_without_its_record_is_named_and_starts_nothing() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    let wqe = a.write_to(&b, b"hello");
    a.put_in_ring(&wqe);
    a.ring(&wqe);
    assert_named(&fabric, Mistake::MissingRecord, &["names WQE 0", "Write"]);
    assert_eq!(b.load(DATA, 5), [0; 5]);
}

#[test]
fn a_record_without_its_doorbell_is_named_and_starts_nothing() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    a.put_in_ring(&a.write_to(&b, b"hello"));
    a.write_record();
    fabric.advance(Duration::from_secs(1));
    assert_named(&fabric, Mistake::MissingDoorbell, &["record says 1", "Write"]);
    assert_eq!(b.load(DATA, 5), [0; 5]);
}

#[test]
fn a_second_copy_to_the_same_half_is_named_but_plain_doorbells_need_not_alternate() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    for len in [8, 8, 8, 64, 64] {
        assert_eq!(fabric.take_findings(), []);
        let wqe = a.write_to(&b, b"x");
        a.half = 0;
        a.post_with(&wqe, &wqe[..len]);
    }
    assert_named(&fabric, Mistake::WrongHalf, &["half 0", "index 4"]);
}

#[test]
fn a_copy_that_differs_is_named_and_the_seed_decides_which_is_executed() {
    let run = |seed| {
        let fabric = stepped(seed);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        let (wqe, copy) = (a.write_to(&b, b"the ring"), a.write_to(&b, b"the copy"));
        a.post_with(&wqe, &copy);
        assert_named(&fabric, Mistake::BlueFlameMismatch, &["at byte 40", "8 bytes inline"]);
        String::from_utf8(b.load(DATA, 8)).unwrap()
    };
    let landed: std::collections::BTreeSet<_> = (0..16).map(run).collect();
    assert_eq!(Vec::from_iter(landed), ["the copy", "the ring"]);
}

#[test]
fn a_copy_of_less_than_whole_blocks_is_named() {
    let fabric = stepped(0);
    let (mut a, b) = pair(&fabric, Transport::Rc);
    let wqe = a.write_to(&b, b"hello");
    a.post_with(&wqe, &wqe[..48]);
    assert_named(&fabric, Mistake::BlueFlameMismatch, &["stops short"]);
}

#[test]
fn posting_before_the_queue_pair_is_ready_is_named() {
    let fabric = stepped(0);
    let mut a = End::new(&fabric, 0, Transport::Rc, |_| {});
    a.post(a.write_to(&a, b"x"));
    assert_named(&fabric, Mistake::PostedTooEarly, &["Init"]);
}

#[test]
fn a_strict_threaded_card_fails_a_queue_pair_for_a_wrong_half_or_a_wrong_copy() {
    for mistake in [Mistake::WrongHalf, Mistake::BlueFlameMismatch] {
        let fabric = Fabric::new(Config { strict: true, ..Config::default() }).unwrap();
        let (mut a, b) = pair(&fabric, Transport::Rc);
        let failure = (0..100).find_map(|_| {
            let wqe = a.write_to(&b, b"hello");
            let mut copy = wqe.clone();
            if mistake == Mistake::WrongHalf {
                a.half = 0;
            } else {
                copy[38] ^= 1;
            }
            a.post_with(&wqe, &copy);
            Some(wait(&mut a)).filter(|cqe| cqe[63] >> 4 == 13)
        });
        assert_eq!(failure.map(|cqe| cqe[55]), Some(0x02));
        assert_eq!(fabric.take_findings()[0].mistake, mistake);
    }
}

#[test]
fn work_behind_a_bind_needs_a_small_fence() {
    const UMR: u8 = 0x25;
    for (fence, is_named) in [(0, true), (0x20, false), (FENCED, false)] {
        let fabric = stepped(0);
        let (mut a, b) = pair(&fabric, Transport::Rc);
        let window = a.context.create_window(a.init.pd).unwrap();
        let mut body = vec![0; 176];
        (body[0], body[5], body[50]) = (0xb0, 4, 0x10);
        body[8..16].copy_from_slice(&0x203c_6041_u64.to_be_bytes());
        body[52..56].copy_from_slice(&(a.qpn << 8 | 1).to_be_bytes());
        body[64..80].copy_from_slice(&[DATA, 8].map(u64::to_be_bytes).concat());
        body[112..128].copy_from_slice(&pointer(8, a.key, DATA));
        let mut bind = a.wqe(UMR, 0, &[body]);
        bind[12..16].copy_from_slice(&window.to_be_bytes());
        a.post(bind);
        fabric.settle();
        assert_eq!(a.context.deregister(a.key), Err(Errno::BUSY));
        let mut write = a.write_to(&b, b"the key");
        write[11] |= fence;
        a.post(write);
        if is_named {
            assert_named(&fabric, Mistake::MissingFence, &["memory window"]);
        }
        fabric.settle();
        assert_eq!(fabric.take_findings(), []);
        assert_eq!(
            (a.context.destroy_window(window), a.context.deregister(a.key)),
            (Ok(()), Ok(()))
        );
    }
}
