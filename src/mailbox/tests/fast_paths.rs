//! That the fast paths are taken, which no caller can tell but by the time that it saves.

use super::*;
use crate::mailbox::message::has_versions;

#[test]
fn a_short_record_goes_by_the_fast_write_and_comes_by_the_fast_copy() {
    let (sim, worker) = simulated();
    for &arrival in Arrival::ALL {
        let (mut sender, mut receiver) = pair::<Mailbox<u64>>(&worker, arrival);
        sender.try_send(&1).unwrap();
        assert_eq!(receiver.recv(Duration::from_secs(1)), Ok(1));
        assert!(sender.channel.outbox.raise_inline_limits());
        let last_slot = sender.channel.outbox.target(START + 15 * 64, 8);
        assert!(sender.channel.qp.send.try_write([&[0; 8], &[], &[]], last_slot, None));

        sender.try_send(&2).unwrap();
        sim.settle();
        let (inbox, mut copy) = (&receiver.channel.inbox, [0; 8]);
        assert_eq!(inbox.copy_exact(inbox.framing, &mut copy[..7]), None);
        assert!(inbox.copy_exact(inbox.framing, &mut copy).is_some());
        assert_eq!(copy, 2_u64.to_le_bytes());
    }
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
fn only_a_layout_past_its_first_version_pays_for_versions() {
    crate::layout! { struct Grown { first: u64, #[since(2)] second: u64 } }
    assert_eq!([has_versions::<u64>(), has_versions::<Grown>()], [false, true]);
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
