//! Finding a failure soon, and knowing afterwards what had arrived.

use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Disconnected, Endpoint};
use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions, Records};

use crate::support::Hosts;

#[test]
fn after_a_failure_a_mailbox_knows_exactly_what_the_device_acknowledged() {
    for (&arrival, seed) in
        Arrival::ALL.iter().flat_map(|mode| (0..10).map(move |seed| (mode, seed)))
    {
        let (hosts, mut random) = (Hosts::new(), fastrand::Rng::with_seed(seed));
        let (mut sender, mut receiver): (Records, Records) =
            hosts.pair(&MailboxOptions::new().arrival(arrival));
        let mut send = |sender: &mut Records| match random.u8(..4) {
            0 => sender.try_send_batch(&[[0; 9]; 5]).unwrap_or(0) as u64,
            _ => sender.try_send(&[0; 300][..random.usize(..300)]).is_ok().into(),
        };
        let mut sent = 0;
        for round in 0..seed * 150 + 1 {
            sent += send(&mut sender);
            hosts.sim.settle();
            while round < seed * 150 - seed && receiver.try_recv().unwrap().is_some() {}
            assert!(sender.arrived() <= sent);
        }
        hosts.sim.card_of(hosts.far.device()).unwrap().set_port_active(false);
        assert!((0..20).map(|_| send(&mut sender)).sum::<u64>() >= 20);
        while sender.status().is_ok() {
            hosts.sim.advance(Duration::from_millis(100));
        }
        assert_eq!(sender.arrived(), sent, "{arrival}, seed {seed}");
    }
}

#[test]
fn a_short_message_that_was_cut_off_is_not_said_to_have_arrived() {
    for (&arrival, sent) in Arrival::ALL.iter().flat_map(|mode| [(mode, 1), (mode, 20)]) {
        let hosts = Hosts::new();
        let (mut sender, _receiver): (Records, Records) =
            hosts.pair(&MailboxOptions::new().arrival(arrival));
        (0..sent).for_each(|_| sender.try_send(&[0; 32]).unwrap());
        hosts.sim.settle();
        hosts.sim.card_of(hosts.far.device()).unwrap().set_port_active(false);
        sender.try_send(&[0; 32]).unwrap();
        while sender.status().is_ok() {
            hosts.sim.advance(Duration::from_millis(100));
        }
        assert_eq!(sender.arrived(), sent, "{arrival}");
    }
}

/// The timeout with which the near end gives up on a far one that freezes, and how long that takes.
fn detection(millis: [u64; 2]) -> (Duration, Duration) {
    let hosts = Hosts::new();
    let [ours, theirs] =
        millis.map(|it| ConnectOptions::new().keepalive(Some(Duration::from_millis(it))));
    let options = MailboxOptions::new();
    let (mut near, mut far): (Mailbox<u8>, Mailbox<u8>) =
        connect::pair_with((&hosts.near, &ours, &options), (&hosts.far, &theirs, &options))
            .unwrap();
    // A peer that is still setting up its end is given longer.
    for turn in 0..2000 {
        near.status().unwrap();
        assert!(turn < 200 || far.status().is_ok());
        hosts.sim.advance(Duration::from_micros(50));
    }
    let frozen = hosts.sim.now();
    loop {
        hosts.sim.advance(Duration::from_micros(10));
        match near.status() {
            Ok(()) => {}
            Err(Disconnected::Silent { timeout }) => return (timeout, hosts.sim.now() - frozen),
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_timeout_below_80_ms_holds_only_if_both_ends_ask_for_it() {
    for (asked, agreed) in
        [([1, 1], 1), ([1, 5], 5), ([1, 10_000], 80), ([10_000, 1], 80), ([100, 200], 100)]
    {
        let (timeout, took) = detection(asked);
        assert_eq!(timeout, Duration::from_millis(agreed));
        assert!(took > timeout / 2 && took <= timeout, "{took:?} of {timeout:?}");
    }
}
