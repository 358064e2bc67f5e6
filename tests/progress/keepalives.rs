//! Driving the worker twice in each keepalive timeout is enough, whatever came before.

use std::time::Duration;

use bluebell::Worker;
use bluebell::connect::{self, ConnectOptions, Endpoint};
use bluebell::mailbox::{FanIn, Mailbox};
use bluebell::rpc::{Client, Connection};
use bluebell::sim::Simulator;

use crate::support::{ECHO, LONG, answer, server, workers};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A pace of driving that follows a burst.
struct Run {
    sim: Simulator,
    near: Worker,
    far: Worker,
    burst: u64,
    pause: Duration,
}

/// Runs `test` after bursts of every length up to 64, and requires the far end to stay connected.
fn after_every_burst(test: impl Fn(&Run) -> bool) {
    after_bursts(&Vec::from_iter(1..=64), test);
}

fn after_bursts(bursts: &[u64], test: impl Fn(&Run) -> bool) {
    for pause in [TIMEOUT / 10, TIMEOUT / 2] {
        let is_dropped = |&burst: &u64| {
            let sim = Simulator::stepped(burst);
            let [near, far] = workers(&sim);
            !test(&Run { sim, near, far, burst, pause })
        };
        let dropped: Vec<_> = bursts.iter().copied().filter(is_dropped).collect();
        assert!(dropped.is_empty(), "driven every {pause:?}, after bursts of {dropped:?}");
    }
}

impl Run {
    fn pair<'w, E: Endpoint<'w, Options: Default>>(&'w self) -> (E, E) {
        let (link, options) = (ConnectOptions::new().keepalive(Some(TIMEOUT)), Default::default());
        connect::pair_with((&self.near, &link, &options), (&self.far, &link, &options)).unwrap()
    }

    /// A near end that has had a burst sent to it, and the far end.
    fn mailboxes(&self) -> (Mailbox<'_, u64>, Mailbox<'_, u64>) {
        let (near, mut far) = self.pair::<Mailbox<u64>>();
        (0..self.burst).for_each(|number| far.send(&number, LONG).unwrap());
        self.sim.settle();
        (near, far)
    }

    /// Three timeouts, in which the far worker is attentive and `drive` alone drives the near one.
    fn idle(&self, mut drive: impl FnMut()) {
        const TICK: Duration = Duration::from_millis(50);
        for _ in 0..(3 * TIMEOUT).div_duration_f64(self.pause) as u32 {
            for _ in 0..self.pause.div_duration_f64(TICK) as u32 {
                self.sim.advance(TICK);
                while self.far.poll().is_some() {}
            }
            drive();
        }
    }
}

#[test]
fn slow_polls_of_a_mailbox_keep_it_alive() {
    after_every_burst(|run| {
        let (mut near, mut far) = run.mailboxes();
        (0..run.burst).for_each(|number| assert_eq!(near.try_recv(), Ok(Some(number))));
        run.idle(|| _ = near.try_recv());
        far.status().is_ok()
    });
}

#[test]
fn slow_polls_of_a_fan_in_keep_its_members_alive() {
    after_every_burst(|run| {
        let (near, mut far) = run.mailboxes();
        let mut members = FanIn::new(&run.near);
        members.insert(near);
        (0..run.burst).for_each(|_| assert!(members.try_recv().unwrap().is_some()));
        run.idle(|| _ = members.try_recv());
        far.status().is_ok()
    });
}

#[test]
fn slow_polls_of_a_server_keep_its_clients_alive() {
    after_every_burst(|run| {
        let (near, far) = run.pair::<Connection>();
        let (mut server, client) = (server(), Client::new(far));
        server.add(near);
        for number in 0..run.burst {
            let call = client.call(ECHO, &number, LONG).unwrap();
            run.sim.settle();
            answer(&mut server);
            assert_eq!(call.wait(), Ok(number));
        }
        run.idle(|| _ = answer(&mut server));
        client.poll().is_ok()
    });
}

/// Here the slow polls find messages, as those of a program that has much to do for each would.
#[test]
fn working_slowly_through_a_backlog_keeps_a_mailbox_alive() {
    after_every_burst(|run| {
        let (mut near, mut far) = run.mailboxes();
        (0..run.burst / 2).for_each(|number| assert_eq!(near.try_recv(), Ok(Some(number))));
        run.idle(|| _ = near.try_recv());
        far.status().is_ok()
    });
}

/// The clock is read least often after a long burst, and a send that succeeds has no other cause to.
#[test]
fn slow_sends_after_a_long_burst_keep_this_and_a_hastier_connection_alive() {
    after_bursts(&[255, 256, 257, 600, 1000, 1100], |run| {
        let (_hasty, mut its_peer) = run.pair::<Mailbox<u64>>();
        let (mut near, mut far) = crate::support::mailboxes(&run.near, &run.far);
        for number in 0..run.burst {
            near.try_send(&number).unwrap();
            run.sim.settle();
            assert_eq!(far.try_recv(), Ok(Some(number)));
        }
        run.idle(|| near.try_send(&0).unwrap());
        its_peer.status().is_ok() && far.status().is_ok()
    });
}

#[test]
fn slow_sends_keep_a_connection_alive_beside_a_hastier_one_that_has_ended() {
    after_bursts(&[600, 1000, 1100], |run| {
        let link = ConnectOptions::new().keepalive(Some(TIMEOUT / 2));
        let options = Default::default();
        let (mut ended, _): (Mailbox<u64>, Mailbox<u64>) =
            connect::pair_with((&run.near, &link, &options), (&run.far, &link, &options)).unwrap();
        assert!(ended.status().is_err());
        let (mut near, mut far) = run.pair::<Mailbox<u64>>();
        for number in 0..run.burst {
            near.try_send(&number).unwrap();
            run.sim.settle();
            assert_eq!(far.try_recv(), Ok(Some(number)));
        }
        run.idle(|| _ = near.try_send(&0));
        far.status().is_ok()
    });
}

#[test]
fn working_slowly_through_what_a_peer_has_left_keeps_another_alive() {
    after_bursts(&[50, 64], |run| {
        let (mut left, far) = run.mailboxes();
        let (_other, mut its_peer) = run.pair::<Mailbox<u64>>();
        drop(far);
        (0..16).for_each(|_| assert!(left.status().is_err()));
        run.idle(|| assert!(left.try_recv().unwrap().is_some()));
        its_peer.status().is_ok()
    });
}
