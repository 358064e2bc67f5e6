//! Resumable links: failures, restarts, strangers and closing.

use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Disconnected};
use bluebell::mailbox::{Arrival, MailboxError, MailboxOptions};
use bluebell::resumable::{Link, LinkOptions};
use bluebell::{Event, Worker};

use crate::failover::{Rails, Traffic, Words, words};

const LONG: Duration = Duration::from_secs(30);

#[track_caller]
fn until(rails: &Rails, mut is_done: impl FnMut() -> bool) {
    let deadline = rails.sim.now() + LONG;
    while !is_done() {
        assert!(rails.sim.now() < deadline, "it never happened");
        rails.sim.advance(Duration::from_micros(50));
    }
}

#[track_caller]
fn meet(rails: &Rails, ends: &mut [Link<'_, Words>; 2], paths: usize) {
    until(rails, || {
        ends.iter_mut()
            .map(|end| end.poll().unwrap() && end.paths() == paths)
            .filter(|&it| it)
            .count()
            == 2
    });
}

fn join<'w>(workers: [&'w Worker; 2], [near, far]: [&mut Link<'w, Words>; 2]) {
    let (link, options) = (Rails::brisk(), MailboxOptions::new());
    let (ours, theirs) =
        connect::pair_with((workers[0], &link, &options), (workers[1], &link, &options)).unwrap();
    near.add(ours);
    far.add(theirs);
}

fn endure(seed: u64, total: u64, options: &LinkOptions) -> bluebell::resumable::LinkStats {
    let rails = Rails::new(seed);
    let options = options.clone().back_off(Duration::from_micros(200), Duration::from_millis(3));
    let mut traffic = Traffic::new(&rails, rails.link(&options, &Rails::brisk()), total, seed);
    while traffic.received != [total; 2] {
        traffic.turn();
        traffic.meddle();
        assert!(rails.sim.now().as_nanos() < 60_000_000_000, "stuck at {:?}", traffic.received);
    }
    assert_eq!(rails.sim.take_findings(), []);
    traffic.ends[0].stats() + traffic.ends[1].stats()
}

#[test]
fn a_million_messages_each_way_arrive_once_and_in_order_while_ports_and_links_fail() {
    let stats = endure(1, 1_000_000, &LinkOptions::new());
    println!("{stats}");
    assert!(stats.switches > 200 && stats.resent > 1000 && stats.calls_failed > 50, "{stats}");
    assert_eq!((stats.restarts, stats.paths_refused), (0, 0));
}

#[test]
fn so_do_they_in_the_polled_modes_through_tiny_rings_and_without_a_standby() {
    for (seed, &arrival) in (2..).zip(Arrival::ALL) {
        for (slots, standby) in [(1, true), (64, false)] {
            let mailbox = MailboxOptions::new().arrival(arrival).slots(slots);
            let options = LinkOptions::new().mailbox(mailbox).capacity(8).standby(standby);
            assert!(endure(seed, 500 * slots as u64 + 1500, &options).switches > 4);
        }
    }
}

#[test]
fn with_a_standby_delivery_resumes_within_five_milliseconds_of_a_port_going_down() {
    let mut resumed = 0;
    for card in 0..4 {
        let rails = Rails::new(card as u64);
        let mut traffic =
            Traffic::new(&rails, rails.link(&LinkOptions::new(), &Rails::brisk()), u64::MAX, 1);
        meet(&rails, &mut traffic.ends, 2);
        (0..100).for_each(|_| traffic.turn());
        rails.cards[card].set_port_active(false);
        let (down, sent) = (rails.sim.now(), traffic.sent);
        while traffic.received[0] <= sent[1] || traffic.received[1] <= sent[0] {
            traffic.turn();
        }
        println!("card {card}: {:?}", rails.sim.now() - down);
        assert!(rails.sim.now() - down <= Duration::from_millis(5));
        resumed += traffic.ends[0].stats().switches - 1;
    }
    assert!(resumed > 0, "no port that carried the messages was among them");
}

#[test]
fn a_port_that_goes_down_is_left_without_waiting_for_a_keepalive() {
    for card in 0..4 {
        let rails = Rails::new(0);
        let mut traffic = Traffic::new(
            &rails,
            rails.link(&LinkOptions::new(), &ConnectOptions::new()),
            u64::MAX,
            1,
        );
        meet(&rails, &mut traffic.ends, 2);
        rails.cards[card].set_port_active(false);
        let down = rails.sim.now();
        while traffic.received.iter().any(|&count| count < 5000) {
            traffic.turn();
        }
        assert!(rails.sim.now() - down < Duration::from_millis(50));
    }
}

#[test]
fn a_restarted_peer_is_named_and_what_it_may_lack_is_handed_back() {
    for survivor_dials in [true, false] {
        let rails = Rails::new(0);
        let workers = [&rails.workers[0], &rails.workers[2]];
        let new = |end: usize| {
            Link::<Words>::new(workers[end], &LinkOptions::new().capacity(256)).unwrap()
        };
        let mut ends = [new(0), new(1)];
        macro_rules! connect {
            () => {{
                let [survivor, other] = &mut ends;
                if survivor_dials {
                    join(workers, [survivor, other])
                } else {
                    join([workers[1], workers[0]], [other, survivor])
                }
            }};
        }
        assert_eq!(ends[0].try_send(&words(0)), Err(MailboxError::Full));
        connect!();
        meet(&rails, &mut ends, 1);
        (0..10).for_each(|number| ends[0].try_send(&words(number)).unwrap());
        (0..10).for_each(|number| assert_eq!(ends[1].recv(LONG), Ok(words(number))));
        until(&rails, || {
            ends.iter_mut().all(|end| end.poll().unwrap()) && ends[0].unacknowledged() == 0
        });

        // The peer's last word arrives, and is not read until after it has died.
        ends[1].try_send(&words(99)).unwrap();
        (10..110).for_each(|number| ends[0].try_send(&words(number)).unwrap());
        rails.sim.settle();
        ends[1] = new(1);
        until(&rails, || !ends[0].poll().unwrap());
        connect!();
        until(&rails, || {
            ends[1].poll().is_ok() && ends[0].poll() == Err(MailboxError::PeerRestarted)
        });
        assert_eq!(ends[0].try_send(&words(110)), Err(MailboxError::PeerRestarted));
        assert_eq!(
            [ends[0].try_recv(), ends[0].try_recv()],
            [Ok(Some(words(99))), Err(MailboxError::PeerRestarted)]
        );

        let unsettled = ends[0].start_over().unwrap();
        assert_eq!(unsettled.in_doubt, (10..74).map(words).collect::<Vec<_>>());
        assert_eq!(unsettled.unsent, (74..110).map(words).collect::<Vec<_>>());
        if survivor_dials {
            connect!();
        }
        meet(&rails, &mut ends, 1);
        ends[0].try_send(&words(1000)).unwrap();
        assert_eq!((ends[1].recv(LONG), ends[0].stats().restarts), (Ok(words(1000)), 1));
    }
}

#[test]
fn a_stranger_and_a_caller_without_the_key_are_refused_and_the_link_goes_on() {
    let rails = Rails::new(0);
    let keyed = |key: u8| Rails::brisk().pre_shared_key(&[key; 16]);
    let mut traffic = Traffic::new(&rails, rails.link(&LinkOptions::new(), &keyed(1)), u64::MAX, 1);
    let address = traffic.ends[1].listen(&rails.workers[2], "127.0.0.1:0", &keyed(1)).unwrap();
    meet(&rails, &mut traffic.ends, 2);

    // One is new, one has the wrong key, and one has a session with somebody else.
    let mut callers =
        [(); 4].map(|()| Link::<Words>::new(&rails.workers[0], &LinkOptions::new()).unwrap());
    let [_, _, married, spouse] = &mut callers;
    join([&rails.workers[0]; 2], [married, spouse]);
    until(&rails, || {
        traffic.turn();
        married.poll().unwrap() & spouse.poll().unwrap()
    });
    for (caller, key) in callers.iter_mut().zip([1, 2, 1]) {
        caller.dial(&rails.workers[0], address, &keyed(key)).unwrap();
    }
    until(&rails, || {
        traffic.turn();
        let carried = callers.each_mut().map(|caller| caller.poll().unwrap());
        assert_eq!(carried, [false, false, true, true]);
        callers[0].stats().paths_refused > 1
            && callers[1].stats().calls_failed > 1
            && callers[2].stats().paths_refused > 1
    });
    assert!(callers[1].last_error().unwrap().to_string().contains("key"));
    let stats = traffic.ends[1].stats();
    assert!(stats.paths_refused >= 4 && (stats.switches, stats.restarts) == (1, 0), "{stats}");
}

#[test]
fn closing_both_ends_loses_nothing_although_neither_reads_and_a_path_fails() {
    let rails = Rails::new(0);
    let mut ends = rails.link(&LinkOptions::new(), &Rails::brisk());
    meet(&rails, &mut ends, 2);
    for end in &mut ends {
        (0..500).for_each(|number| end.try_send(&words(number)).unwrap());
        assert_eq!(end.poll_close(), Ok(false));
        assert_eq!(end.try_send(&words(500)), Err(Disconnected::Closed.into()));
    }
    rails.cards[0].set_link_cut(1, true).unwrap();
    until(&rails, || {
        ends.iter_mut().map(|end| end.poll_close().unwrap()).filter(|&it| it).count() == 2
    });
    for mut end in ends {
        (0..500).for_each(|number| assert_eq!(end.try_recv(), Ok(Some(words(number)))));
        assert_eq!(end.try_recv(), Err(Disconnected::Closed.into()));
    }
}

#[test]
fn a_program_that_acts_only_on_events_is_told_of_everything() {
    let rails = Rails::new(0);
    let mut ends = rails.link(
        &LinkOptions::new().capacity(64),
        &Rails::brisk().keepalive(Some(Duration::from_millis(100))).timeout(LONG),
    );
    ends.iter_mut().for_each(|end| end.set_token(7));
    let (mut sent, mut received) = (0, 0);
    until(&rails, || {
        let is_named = |worker: &Worker| {
            std::iter::from_fn(|| worker.poll()).filter(|it| *it == Event::Ready(7)).count() > 0
        };
        let named = rails.workers.each_ref().map(is_named);
        if named[0] || named[1] {
            ends[0].poll().unwrap();
            while sent < 3000 && ends[0].try_send(&words(sent)).is_ok() {
                sent += 1;
            }
        }
        while (named[2] || named[3])
            && let Some(message) = ends[1].try_recv().unwrap()
        {
            assert_eq!(message, words(received));
            received += 1;
            match received {
                1000 => rails.cards[0].set_link_cut(1, true).unwrap(),
                2000 => [(0, false), (1, true)]
                    .into_iter()
                    .for_each(|(card, cut)| rails.cards[card].set_link_cut(1, cut).unwrap()),
                _ => {}
            }
        }
        received == 3000
    });
    assert!(ends[0].stats().switches > 1);
}

#[test]
fn a_kind_that_the_peer_lacks_is_refused_even_without_a_path() {
    mod old {
        bluebell::layout! { pub enum Request { New(u64) = 1 } }
    }
    bluebell::layout! { enum Request { New(u64) = 1, Cancel(u32) = 2 } }
    let rails = Rails::new(0);
    let (near, far) = (&rails.workers[0], &rails.workers[2]);
    let mut new = Link::<Request, ()>::new(near, &LinkOptions::new()).unwrap();
    let mut old = Link::<(), old::Request>::new(far, &LinkOptions::new()).unwrap();
    new.dial(near, old.listen(far, "127.0.0.1:0", &Rails::brisk()).unwrap(), &Rails::brisk())
        .unwrap();
    for is_up in [true, false] {
        rails.cards[0].set_port_active(is_up);
        until(&rails, || (new.poll(), old.poll()) == (Ok(is_up), Ok(is_up)));
        assert_eq!(new.try_send(&Request::Cancel(1)), Err(MailboxError::PeerLacksKind { tag: 2 }));
        new.try_send(&Request::New(is_up.into())).unwrap();
    }
    rails.cards[0].set_port_active(true);
    for expected in [1, 0] {
        until(&rails, || {
            new.poll().is_ok()
                && old
                    .try_recv()
                    .unwrap()
                    .inspect(|it| assert_eq!(*it, old::Request::New(expected)))
                    .is_some()
        });
    }
}
