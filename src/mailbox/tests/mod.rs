//! Tests that need to put bytes in a ring that no sender would.

mod fast_paths;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use bluebell_layouts::mailbox::{CreditWord, Header, IMMEDIATE_IS_CREDIT};

use super::channel::Channel;
use super::receive::PLACEMENT_TIMEOUT;
use super::ring::START;
use super::{Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, Messages, Records, Violation};
use crate::connect::{self, ConnectOptions, Disconnected, Endpoint};
use crate::sim::Simulator;
use crate::{Inline, Worker, op};

fn simulated() -> (Simulator, Worker) {
    let sim = Simulator::stepped(1);
    let worker = sim.device().unwrap().worker().unwrap();
    (sim, worker)
}

/// Two ends with rings of 16 slots, and records of up to 300 bytes.
fn pair<'w, M: Endpoint<'w, Options = MailboxOptions>>(
    worker: &'w Worker,
    arrival: Arrival,
) -> (M, M) {
    let options = MailboxOptions::new().arrival(arrival).slots(16).ring_bytes(1024).max_record(300);
    let end = (worker, &ConnectOptions::new().keepalive(None), &options);
    connect::pair_with(end, end).unwrap()
}

/// WRITEs `word` into the peer's memory, bypassing the protocol.
fn poke(sim: &Simulator, from: &mut Channel, offset: usize, word: u64, immediate: Option<u32>) {
    let word = word.to_le_bytes();
    let work = op::write(Inline(&word), from.outbox.target(offset, word.len()));
    match immediate {
        Some(immediate) => from.qp.send.post(work.immediate(immediate)).unwrap(),
        None => from.qp.send.post(work).unwrap(),
    };
    sim.settle();
}

fn poke_header(sim: &Simulator, from: &mut Channel, arrival: Arrival, header: u64) {
    let offset = from.outbox.geometry.header_at(START);
    poke(sim, from, offset, header, (arrival == Arrival::Immediate).then_some(1));
}

#[test]
fn a_wild_length_ends_that_connection_alone() {
    let (sim, worker) = simulated();
    for arrival in [Arrival::Immediate, Arrival::Stamped] {
        let (mut bystander, mut its_peer) = pair::<Records>(&worker, arrival);
        for len in [301, 1 << 20, u32::MAX] {
            let (mut wild, mut victim) = pair::<Records>(&worker, arrival);
            poke_header(&sim, &mut wild.channel, arrival, Header::pack(len, 0, 1));
            let error = MailboxError::Protocol(Violation::Length(len as usize));
            assert_eq!(victim.try_recv(), Err(error));
            assert_eq!(victim.try_recv(), Err(error));
            assert_eq!(victim.try_send(b"x"), Err(error));
            let gone = wild.recv(worker.now() + Duration::from_secs(60));
            assert_eq!(gone, Err(Disconnected::PeerAborted.into()));
        }
        let (mut wild, mut victim) = pair::<Mailbox<u64>>(&worker, arrival);
        poke_header(&sim, &mut wild.channel, arrival, Header::pack(7, 0, 1));
        assert_eq!(victim.try_recv(), Err(MailboxError::Protocol(Violation::Length(7))));

        bystander.try_send(b"fine").unwrap();
        sim.settle();
        assert_eq!(its_peer.try_recv(), Ok(Some(&b"fine"[..])));
    }
}

#[test]
fn a_wild_stamp_is_a_protocol_error() {
    let (sim, worker) = simulated();
    for &arrival in Arrival::ALL {
        let (mut wild, mut victim) = pair::<Records>(&worker, arrival);
        let header = Header::pack(8, 0, 77);
        poke_header(&sim, &mut wild.channel, arrival, header);
        assert_eq!(victim.try_recv(), Err(MailboxError::Protocol(Violation::Stamp(header))));
    }

    let (mut wild, mut victim) = pair::<Records>(&worker, Arrival::Stamped);
    poke_header(&sim, &mut wild.channel, Arrival::Stamped, Header::pack(100, 0, 1));
    assert_eq!(victim.try_recv(), Ok(None));
    let different = Header::pack(101, 0, 1);
    poke(&sim, &mut wild.channel, START + 120, different, None);
    assert_eq!(victim.try_recv(), Err(MailboxError::Protocol(Violation::Stamp(different))));
}

#[test]
fn a_record_that_never_verifies_is_a_protocol_error_in_the_end() {
    let (sim, worker) = simulated();
    for len in [8, u32::MAX] {
        let (mut wild, mut victim) = pair::<Records>(&worker, Arrival::Checksummed);
        poke_header(&sim, &mut wild.channel, Arrival::Checksummed, Header::pack(len, 0, 1));
        assert_eq!(victim.try_recv(), Ok(None));
        sim.advance(PLACEMENT_TIMEOUT / 2);
        assert_eq!(victim.try_recv(), Ok(None));
        sim.advance(PLACEMENT_TIMEOUT / 2);
        assert_eq!(victim.try_recv(), Err(MailboxError::Protocol(Violation::Checksum)));
    }
}

#[test]
fn wild_credit_by_any_route_is_a_protocol_error() {
    let (sim, worker) = simulated();
    for credit in [17, 0x80_0000, 0xff_ffff] {
        for (arrival, offset, word, immediate) in [
            (Arrival::Stamped, 0, CreditWord::encode(credit, 1), None),
            (Arrival::Stamped, START + 56, Header::pack(8, credit, 1), None),
            (Arrival::Immediate, 8, 0, Some(IMMEDIATE_IS_CREDIT | credit as u32)),
        ] {
            let (mut wild, mut victim) = pair::<Mailbox<u64>>(&worker, arrival);
            assert_eq!(victim.try_send_batch(&[0; 16]), Ok(16));
            poke(&sim, &mut wild.channel, offset, word, immediate);
            assert_eq!(victim.try_send(&0), Err(MailboxError::Protocol(Violation::Credit(credit))));
        }
    }
}

#[test]
fn a_wild_announcement_is_a_protocol_error() {
    let (sim, worker) = simulated();
    for immediate in [0, 17, u32::MAX] {
        let (mut wild, mut victim) = pair::<Records>(&worker, Arrival::Immediate);
        poke(&sim, &mut wild.channel, 8, 0, Some(immediate));
        assert_eq!(
            victim.try_recv(),
            Err(MailboxError::Protocol(Violation::Announcement(immediate)))
        );
    }
}

#[test]
fn random_rubbish_in_a_ring_never_panics_or_gives_an_overlong_record() {
    let (sim, worker) = simulated();
    let mut random = fastrand::Rng::with_seed(4);
    let (mut records, mut violations) = (0, 0);
    for round in 0..600 {
        let arrival = Arrival::ALL[round % 3];
        let (mut wild, mut victim) = pair::<Records>(&worker, arrival);
        let header = Header::pack(random.u32(..310), 0, 1);
        for word in victim.channel.inbox.region().words() {
            let near_miss = Header::pack(random.u32(..400), random.u64(..3), random.u8(..3));
            let rubbish = if random.bool() { near_miss } else { random.u64(..) };
            word.store(if random.u8(..8) == 0 { rubbish } else { header }, Relaxed);
        }
        if arrival == Arrival::Immediate {
            poke(&sim, &mut wild.channel, 8, 0, Some(16));
        }
        for _ in 0..40 {
            match victim.try_recv() {
                Ok(record) => {
                    records += record.inspect(|it| assert!(it.len() <= 300)).iter().count()
                }
                Err(error) => violations += usize::from(matches!(error, MailboxError::Protocol(_))),
            }
            let _ = victim.try_send(&[0; 100]);
        }
    }
    assert!(records > 100 && violations > 100, "{records} records, {violations} violations");
}

fn first_slot(records: &Records) -> [u8; 64] {
    let mut slot = [0; 64];
    records.channel.inbox.region().read(START, &mut slot).unwrap();
    slot
}

/// Every subset of the bytes is a moment in some order of placing them one by one.
#[test]
fn a_checksummed_record_is_refused_with_any_of_its_bytes_missing() {
    let (sim, worker) = simulated();
    let (mut sender, mut receiver) = pair::<Records>(&worker, Arrival::Checksummed);
    for _ in 0..16 {
        sender.try_send(b"stale").unwrap();
        sim.settle();
        receiver.try_recv().unwrap().unwrap();
    }
    sim.settle();
    let old = first_slot(&receiver);
    sender.try_send(b"fresh!").unwrap();
    sim.settle();
    let new = first_slot(&receiver);

    let changed: Vec<usize> = (0..64).filter(|&byte| old[byte] != new[byte]).collect();
    assert!(changed.len() >= 12);
    let all = (1u32 << changed.len()) - 1;
    for placed in 0..=all {
        let mut slot = old;
        for (bit, &byte) in changed.iter().enumerate() {
            slot[byte] = if placed >> bit & 1 == 1 { new[byte] } else { old[byte] };
        }
        receiver.channel.inbox.region().write(START, &slot).unwrap();
        assert_eq!(receiver.try_recv(), Ok((placed == all).then_some(&b"fresh!"[..])));
    }
}

#[test]
fn a_checksummed_record_of_another_connection_does_not_verify() {
    let (sim, worker) = simulated();
    let (mut earlier, heard) = pair::<Records>(&worker, Arrival::Checksummed);
    earlier.try_send(b"old news").unwrap();
    sim.settle();
    let (_sender, mut receiver) = pair::<Records>(&worker, Arrival::Checksummed);
    receiver.channel.inbox.region().write(START, &first_slot(&heard)).unwrap();
    assert_eq!(receiver.try_recv(), Ok(None));
    assert_eq!(receiver.stats().incomplete_polls, 1);
}

bluebell_layouts::layout! {
    enum Pair { Word(u64) = 1, Words([u64; 12]) = 2 }
    struct Old { id: u64 }
    struct New { id: u64, #[since(2, default = [2; 9])] more: [u64; 9] }
}

#[test]
fn an_unknown_kind_is_reported_and_skipped_and_a_wrong_length_ends_the_connection() {
    let (_sim, worker) = simulated();
    let patience = Duration::from_secs(60);
    for &arrival in Arrival::ALL {
        let ((mut liar, victim), mut fan_in) =
            (pair::<Messages<Pair>>(&worker, arrival), FanIn::<Messages<Pair>>::new(&worker));
        let peer = fan_in.insert(victim);
        for len in [0, 8, 96] {
            liar.channel.send_tagged(Some(9), [&[1; 96][..len], &[]], true).unwrap();
            liar.try_send(&Pair::Word(7)).unwrap();
            assert_eq!(
                fan_in.recv(patience).unwrap_err().error,
                MailboxError::UnknownKind { tag: 9 }
            );
            assert_eq!(fan_in.recv(patience), Ok(Some((peer, Pair::Word(7)))));
        }
        assert_eq!(fan_in.get(peer).unwrap().stats().unknown_kinds, 3);
        liar.channel.send_tagged(Some(2), [&[1; 8], &[]], true).unwrap();
        assert_eq!(
            fan_in.recv(patience).unwrap_err().error,
            MailboxError::Protocol(Violation::Length(8))
        );
    }
}

#[test]
fn a_peer_of_the_first_release_gets_and_gives_the_first_version() {
    let (_sim, worker) = simulated();
    let (patience, link) = (Duration::from_secs(60), ConnectOptions::new());
    let released = link.clone().without_capabilities();
    for &arrival in Arrival::ALL {
        let options = MailboxOptions::new().arrival(arrival);
        let (mut old, mut new): (Mailbox<Old>, Mailbox<New>) =
            connect::pair_with((&worker, &released, &options), (&worker, &link, &options)).unwrap();
        for id in 0..200 {
            old.try_send(&Old { id }).unwrap();
            let got = new.recv(patience).unwrap();
            new.try_send(&got).unwrap();
            assert_eq!((got, old.recv(patience)), (New { id, more: [2; 9] }, Ok(Old { id })));
        }
    }
}
