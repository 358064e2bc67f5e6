//! That the fast paths are taken, which no caller can tell but by the time that it saves.

use bluebell_layouts::mailbox::Framing;

use super::*;
use crate::backend::ShortWrite;

#[test]
fn a_short_record_goes_by_the_fast_write_and_comes_by_the_fast_copy() {
    let (sim, worker) = simulated();
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) = pair::<Mailbox<u64>>(&worker, arrival);
        sender.try_send(&1).unwrap();
        assert_eq!(receiver.recv(Duration::from_secs(1)), Ok(1));
        assert!(sender.channel.qp.send.has_short_gate());
        assert!(sender.channel.outbox.raise_inline_limits(true));
        let last_slot = sender.channel.outbox.target(START + 15 * 64, 8);
        let write = ShortWrite { parts: [&[0; 8], &[], &[]], to: last_slot, immediate: None };
        assert!(sender.channel.qp.send.try_write(write).is_some());

        sender.try_send(&2).unwrap();
        sim.settle();
        let (inbox, mut copy) = (&receiver.channel.inbox, [0; 8]);
        assert_eq!(inbox.copy_exact(inbox.framing, &mut copy[..7]), None);
        assert!(inbox.copy_exact(inbox.framing, &mut copy).is_some());
        assert_eq!(copy, 2_u64.to_le_bytes());
    }
}

#[test]
fn a_short_header_keeps_only_the_low_bits_of_its_credit() {
    let (_sim, worker) = simulated();
    let (mut sender, _receiver) = pair::<Mailbox<u64>>(&worker, Arrival::Immediate);
    let (outbox, credit, mut room) = (&mut sender.channel.outbox, 0xfedc_ba98_7654, [0; 64]);
    assert!(outbox.raise_inline_limits(true));
    let record = (Some(0x8001), [&[0; 8][..], &[]]);
    let write = outbox.frame_short(Framing::Immediate, record, credit, &mut room);
    assert_eq!(write.parts[0], Header::pack(Header::tagged(8, 0x8001), credit, 1).to_le_bytes());
}

#[test]
fn a_record_is_seen_without_being_taken_and_an_empty_ring_shows_none() {
    let (sim, worker) = simulated();
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) = pair::<Mailbox<u64>>(&worker, arrival);
        let has_record = |channel: &mut Channel| {
            sim.settle();
            channel.take_in_completions();
            channel.has_record()
        };
        assert!(!has_record(&mut receiver.channel));
        sender.try_send(&1).unwrap();
        assert!(has_record(&mut receiver.channel));
        assert_eq!(receiver.try_recv(), Ok(Some(1)));
        assert!(!has_record(&mut receiver.channel));
    }
}

#[test]
fn a_new_connection_has_the_others_choose_their_pulse_again() {
    let (_sim, worker) = simulated();
    let (mut first, _peer) = pair::<Mailbox<u64>>(&worker, Arrival::Stamped);
    (0..20).for_each(|_| first.channel.link.progress());
    assert!(!first.channel.link.ticker.is_due());
    let (mut second, _its_peer): (Mailbox<u64>, Mailbox<u64>) =
        connect::pair(&worker, &worker).unwrap();
    (0..20).for_each(|_| second.channel.link.progress());
    assert!(!second.channel.link.ticker.is_due());
    assert!(first.channel.link.ticker.is_due());
}
