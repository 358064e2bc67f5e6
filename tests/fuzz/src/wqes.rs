//! Send and receive WQEs, doorbells and records, through the simulator's card.
//!
//! The card always comes to rest, writes only to its regions and its completion ring, reports only
//! its own queue pair, and finds no fault with a WQE that has none.

#[allow(dead_code, reason = "the simulator's tests use the rest")]
#[path = "../../../hw/sim/tests/card/driver.rs"]
mod driver;

use std::time::Duration;

use bluebell_sim::{Chaos, Config, Fabric, Mistake, Objects, QpInit, Transport};

use self::driver::*;
use crate::{Input, Tally};

const NOP: u8 = 0x00;
const WRITE_IMMEDIATE: u8 = 0x09;
const SEND_IMMEDIATE: u8 = 0x0b;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;
/// Ordered so that each transport has the first few.
const OPCODES: [u8; 8] =
    [SEND, SEND_IMMEDIATE, NOP, WRITE, WRITE_IMMEDIATE, READ, COMPARE_SWAP, FETCH_ADD];

const BLOCK: u64 = 64;
const RING_BYTES: u64 = DEPTH as u64 * BLOCK;

pub fn run(input: &mut Input<'_>) -> Tally {
    let (chaos, strict) = (Chaos::from_bits_truncate(input.any::<u8>().into()), input.flag());
    let fabric = Fabric::without_thread(Config { seed: 0, stepped: true, chaos, strict });
    let transport = input.pick(&[Transport::Rc, Transport::Rc, Transport::Uc, Transport::Ud]);
    let adjust = input.pick::<fn(&mut QpInit)>(&[
        |_| {},
        |init| init.scatter_receives = init.transport != Transport::Ud,
        |init| init.scatter_responses = init.transport == Transport::Rc,
    ]);
    let mut ends = [0, 1].map(|index| End::new(&fabric, index, transport, adjust));
    ends[0].connect(&ends[1], |_| {});
    ends[1].connect(&ends[0], |_| {});

    let (mut is_honest, mut tally) = (true, Tally::default());
    while !input.is_empty() && tally.refused < 8 {
        ends.rotate_left(input.rarely().into());
        let [end, peer] = &mut ends;
        for _ in 0..=input.below(3) {
            is_honest &= act(end, peer, input);
        }
        let before = ends.each_ref().map(private_memory);
        fabric.settle();
        if input.rarely() {
            fabric.advance(Duration::from_millis(20));
        }
        assert!(before == ends.each_ref().map(private_memory), "the card wrote out of bounds");
        for end in &mut ends {
            for cqe in std::iter::from_fn(|| end.poll()).take(DEPTH.into()).collect::<Vec<_>>() {
                assert_eq!(cqe[57..60], end.qpn.to_be_bytes()[1..]);
                let is_error = cqe[63] >> 4 >= 13;
                *if is_error { &mut tally.refused } else { &mut tally.accepted } += 1;
            }
        }
        for finding in fabric.take_findings() {
            let text = finding.to_string();
            // Work that waits for a receive can be overrun, and is then anything at all.
            is_honest &= finding.mistake != Mistake::OverwrittenWqe;
            assert!(!is_honest || finding.mistake != Mistake::MalformedWqe, "{text}");
        }
    }
    let cards = ends.map(|end| end.context.card());
    assert_eq!(cards.map(|card| fabric.objects(card)), [Objects::default(); 2]);
    tally
}

/// All that lies outside the region and the completion ring.
fn private_memory(end: &End) -> [Vec<u8>; 2] {
    let after_ring = CQ_RING + RING_BYTES;
    [end.load(0, CQ_RING as usize), end.load(after_ring, (DATA - after_ring) as usize)]
}

/// Says whether what it did leaves every WQE well formed.
fn act(end: &mut End, peer: &mut End, input: &mut Input<'_>) -> bool {
    match input.below(16) {
        0..9 => {
            let mut wqe = well_formed(end, peer, input);
            let mut is_spoiled = input.spoil(&mut wqe);
            wqe.resize(wqe.len().max(1).next_multiple_of(BLOCK as usize).min(1024), 0);
            let mut doorbell = wqe[..if input.flag() { 8 } else { wqe.len().min(256) }].to_vec();
            is_spoiled |= input.spoil(&mut doorbell);
            doorbell.truncate(256);
            end.post_with(&wqe, &doorbell);
            return !is_spoiled;
        }
        9..14 => peer.post_receive(input.near(1024) as u32, input.near(DATA + 0x4000)),
        14 => end.arm(input.any::<u8>().into(), input.flag()),
        _ => {
            let (start, len) = input.pick(&[
                (SEND_RING, RING_BYTES),
                (RECEIVE_RING, u64::from(DEPTH) * 16),
                (QP_RECORD, 8),
                (CQ_RECORD, 8),
            ]);
            end.store(start + input.below(len as usize) as u64, &[input.any()]);
            return false;
        }
    }
    true
}

/// A WQE whose form is right, whatever its keys, addresses and lengths.
fn well_formed(end: &End, peer: &End, input: &mut Input<'_>) -> Vec<u8> {
    let mut segments = Vec::new();
    let opcode = match end.init.transport {
        Transport::Rc => input.pick(&OPCODES),
        Transport::Uc => input.pick(&OPCODES[..5]),
        Transport::Ud => {
            let mut vector = vec![0; 48];
            vector[..4].copy_from_slice(&QKEY.to_be_bytes());
            vector[8..12].copy_from_slice(&(1 << 31 | peer.qpn).to_be_bytes());
            vector[14..16].copy_from_slice(&peer.lid().to_be_bytes());
            segments.push(vector);
            input.pick(&OPCODES[..3])
        }
    };
    let address = |input: &mut Input<'_>| {
        let within = DATA + 8 * input.below(256) as u64;
        if input.rarely() { input.any::<u16>().into() } else { input.near(within) }
    };
    if !matches!(opcode, SEND | SEND_IMMEDIATE | NOP) {
        segments.push(remote(address(input), input.near(peer.key.into()) as u32));
    }
    let is_atomic = matches!(opcode, COMPARE_SWAP | FETCH_ADD);
    if is_atomic {
        segments.push(input.payload(16));
    }
    for _ in 0..if is_atomic { 1 } else { input.below(4) } {
        let len = if is_atomic { 8 } else { input.below(100) };
        segments.push(if opcode < READ && input.flag() {
            inline(&input.payload(len))
        } else {
            let (len, key) = (input.near(len as u64) as u32, input.near(end.key.into()) as u32);
            pointer(len & (u32::MAX >> 1), key, address(input))
        });
    }
    end.wqe(opcode, input.pick(&[SIGNALED, SIGNALED | SOLICITED, SIGNALED | FENCED, 0]), &segments)
}
