//! One receiver, many senders.

use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Disconnected, Endpoint};
use bluebell::mailbox::{Arrival, FanIn, Mailbox, MailboxError, MailboxOptions, PeerId, Records};
use bluebell::{Event, Placement, QueueOptions};

use crate::support::Hosts;

type Numbers<'w> = Mailbox<'w, u64>;

/// A peer in each mode, `rounds` times over.
fn mixed(hosts: &Hosts, rounds: usize) -> (FanIn<'_, Numbers<'_>>, Vec<(PeerId, Numbers<'_>)>) {
    let mut server = FanIn::new(&hosts.far);
    let clients = Arrival::ALL.repeat(rounds).into_iter().map(|arrival| {
        let (client, seat) = hosts.pair(&MailboxOptions::new().arrival(arrival));
        (server.insert(seat), client)
    });
    let clients = clients.collect();
    (server, clients)
}

#[test]
fn every_peer_with_a_message_gets_a_turn_before_any_gets_two() {
    let hosts = Hosts::new();
    let (mut server, mut clients) = mixed(&hosts, 3);
    assert_eq!(server.try_recv(), Ok(None));
    for (_, client) in &mut clients {
        (0..20).for_each(|number| client.try_send(&number).unwrap());
    }
    hosts.sim.settle();
    let everyone: Vec<_> = clients.iter().map(|client| client.0).collect();
    for number in 0..20 {
        let mut round: Vec<_> =
            everyone.iter().map(|_| server.try_recv().unwrap().unwrap()).collect();
        round.sort();
        assert_eq!(round, everyone.iter().map(|&peer| (peer, number)).collect::<Vec<_>>());
    }
    assert_eq!(server.recv(hosts.sim.now()), Ok(None));
}

#[test]
fn a_peer_that_leaves_is_reported_once_and_its_name_is_never_reused() {
    let hosts = Hosts::new();
    let (mut server, mut clients) = mixed(&hosts, 1);
    let (staying, mut stayer) = clients.pop().unwrap();
    for (leaving, mut leaver) in clients {
        assert_eq!(server.try_recv(), Ok(None));
        leaver.try_send(&7).unwrap();
        leaver.close(Duration::from_secs(1)).unwrap();
        assert_eq!(server.recv(hosts.deadline()), Ok(Some((leaving, 7))));
        let error = server.recv(hosts.deadline()).unwrap_err();
        assert_eq!(
            (error.peer, error.error),
            (leaving, MailboxError::Disconnected(Disconnected::Closed))
        );
        stayer.try_send(&8).unwrap();
        assert_eq!(server.recv(hosts.deadline()), Ok(Some((staying, 8))));

        assert!(server.remove(leaving).is_some() && server.remove(leaving).is_none());
        let (_client, seat) = hosts.pair(&MailboxOptions::new());
        let newcomer = server.insert(seat);
        assert_eq!(newcomer.index(), leaving.index());
        assert!(server.get_mut(leaving).is_none() && server.remove(newcomer).is_some());
    }
    assert_eq!((server.len(), server.iter().count()), (1, 1));
}

#[test]
fn a_close_that_the_worker_reports_together_with_the_last_message_is_not_missed() {
    let hosts = Hosts::new();
    let (mut client, seat) = hosts.pair::<Numbers>(&MailboxOptions::new());
    let mut server = FanIn::new(&hosts.far);
    let peer = server.insert(seat);
    assert_eq!(server.try_recv(), Ok(None));
    client.try_send(&7).unwrap();
    client.close(Duration::from_secs(1)).unwrap();
    hosts.sim.advance(Duration::from_secs(2));
    while let Some(event) = hosts.far.poll() {
        assert!(server.notify(&event));
    }
    assert_eq!(server.try_recv(), Ok(Some((peer, 7))));
    assert_eq!(server.try_recv().unwrap_err().error, Disconnected::Closed.into());
}

#[test]
fn a_quiet_peer_is_heard_within_two_rounds_of_busy_ones() {
    const BUSY: usize = 5;
    let hosts = Hosts::new();
    let mut server = FanIn::new(&hosts.far);
    let mut clients = [(); BUSY + 1].map(|()| {
        let (client, seat) = hosts.pair::<Numbers>(&MailboxOptions::new());
        (server.insert(seat), client)
    });
    let [busy @ .., (quiet, quiet_client)] = &mut clients;
    for (_, client) in busy {
        (0..60).for_each(|number| client.try_send(&number).unwrap());
    }
    hosts.sim.settle();
    (0..2 * BUSY).for_each(|_| assert!(server.try_recv().unwrap().is_some()));
    quiet_client.try_send(&7).unwrap();
    hosts.sim.settle();
    assert!((0..=2 * BUSY).any(|_| server.try_recv() == Ok(Some((*quiet, 7)))));
}

#[test]
fn a_reply_that_takes_in_an_announcement_does_not_hide_its_message() {
    let hosts = Hosts::new();
    let (mut client, seat) =
        hosts.pair::<Records>(&MailboxOptions::new().ring_bytes(64).max_record(8));
    let mut server = FanIn::new(&hosts.far);
    let peer = server.insert(seat);
    server.get_mut(peer).unwrap().try_send(b"fills it").unwrap();
    assert_eq!(server.try_recv(), Ok(None));
    assert!(server.can_sleep());
    client.try_send(b"request").unwrap();
    hosts.sim.settle();
    assert_eq!(server.get_mut(peer).unwrap().try_send(b"more"), Err(MailboxError::Full));
    assert_eq!(server.try_recv(), Ok(Some((peer, &b"request"[..]))));
}

#[test]
fn a_wait_for_records_ends_with_the_next_one_or_at_its_deadline() {
    let hosts = Hosts::new();
    let mut server = FanIn::new(&hosts.far);
    for &arrival in Arrival::ALL {
        let (mut client, seat) = hosts.pair::<Records>(&MailboxOptions::new().arrival(arrival));
        let (peer, deadline) = (server.insert(seat), hosts.far.now() + Duration::from_millis(1));
        assert_eq!(server.recv(deadline), Ok(None));
        assert!(hosts.far.now() >= deadline);
        client.try_send(b"in flight").unwrap();
        assert_eq!(server.recv(hosts.deadline()), Ok(Some((peer, &b"in flight"[..]))));
        server.remove(peer);
    }
}

#[test]
fn events_about_others_are_kept_for_the_caller() {
    let hosts = Hosts::new();
    let mut server = FanIn::<Records>::new(&hosts.far);
    let (mut client, mut outsider) = hosts.pair::<Records>(&MailboxOptions::new());
    outsider.set_token(42);
    client.try_send(b"hello").unwrap();
    hosts.sim.settle();
    assert_eq!(server.try_recv(), Ok(None));
    assert_eq!((server.take_event(), server.take_event()), (Some(Event::Ready(42)), None));
}

#[test]
fn mailboxes_that_change_places_are_heard_in_their_new_ones() {
    let hosts = Hosts::new();
    let [(mut left, mut ours), (mut right, mut theirs)] = [(); 2].map(|()| mixed(&hosts, 1));
    for ((one, _), (other, _)) in ours.iter().zip(&theirs) {
        std::mem::swap(left.get_mut(*one).unwrap(), right.get_mut(*other).unwrap());
    }
    assert_eq!((left.try_recv(), right.try_recv()), (Ok(None), Ok(None)));
    for (server, clients) in [(&mut left, &mut theirs), (&mut right, &mut ours)] {
        for (peer, client) in clients {
            client.try_send(&7).unwrap();
            let (from, number) = server.recv(hosts.deadline()).unwrap().unwrap();
            assert_eq!((from.index(), number), (peer.index(), 7));
        }
    }
}

#[test]
fn a_thousand_peers_on_shared_queues_are_all_served_under_chaos() {
    const PEERS: usize = 1024;
    const EACH: u64 = 12;
    let hosts = Hosts::chaotic(Placement::Unordered, 1);
    let completions = hosts.far.completion_queue(1 << 18).unwrap();
    let receives =
        hosts.far.shared_receive_queue(&hosts.far.device().domain().unwrap(), 8192, 1).unwrap();
    let quiet = ConnectOptions::new().keepalive(None);
    let shared = QueueOptions::new().completion_queue(&completions).shared_receive_queue(&receives);
    let (shared, options) = (quiet.clone().queue(shared), MailboxOptions::new().slots(4));

    let mut server = FanIn::<Mailbox<u64>>::new(&hosts.far);
    let mut clients: Vec<(Mailbox<u64>, u64)> = (0..PEERS)
        .map(|_| {
            let (client, seat) = connect::pair_with(
                (&hosts.near, &quiet, &options),
                (&hosts.far, &shared, &options),
            )
            .unwrap();
            server.insert(seat);
            (client, 0)
        })
        .collect();

    let (mut random, mut heard) = (fastrand::Rng::with_seed(1), vec![0; PEERS]);
    let deadline = hosts.deadline();
    while heard.iter().any(|&count| count < EACH) {
        for _ in 0..256 {
            let (client, sent) = &mut clients[random.usize(..PEERS)];
            if *sent < EACH && client.try_send(sent).is_ok() {
                *sent += 1;
            }
        }
        hosts.far.relax();
        while let Some((peer, number)) = server.try_recv().unwrap() {
            assert_eq!(number, heard[peer.index()]);
            heard[peer.index()] += 1;
        }
        assert!(hosts.sim.now() < deadline);
    }
    assert!(server.can_sleep());
}
