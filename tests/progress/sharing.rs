//! A poll or a wait on one thing takes nothing from another, and holds none up.

use std::iter;
use std::time::Duration;

use bluebell::Worker;
use bluebell::connect::Listener;
use bluebell::mailbox::{FanIn, Mailbox};
use bluebell::sim::Simulator;

use crate::support::{ECHO, FETCH, LONG, answer, client, mailboxes, pattern, server, workers};

type Members<'w> = FanIn<'w, Mailbox<'w, u64>>;

/// A fan-in that has found its members empty, and their senders.
fn fan_in<'w>(
    hub: &'w Worker,
    far: &'w Worker,
    len: usize,
) -> (Members<'w>, Vec<Mailbox<'w, u64>>) {
    let (ours, senders): (Vec<_>, _) = (0..len).map(|_| mailboxes(hub, far)).unzip();
    let mut members = Members::new(hub);
    for mailbox in ours {
        members.insert(mailbox);
    }
    assert_eq!(drain(&mut members), []);
    (members, senders)
}

/// What it delivers until it says that it may sleep, in ascending order.
fn drain(members: &mut Members) -> Vec<u64> {
    let mut received = Vec::new();
    for _ in 0..100 {
        received.extend(iter::from_fn(|| members.try_recv().unwrap()).map(|(_, number)| number));
        if members.can_sleep() {
            received.sort_unstable();
            return received;
        }
    }
    panic!("an empty fan-in never sleeps");
}

fn a_fan_in_keeps_its_message_through(call: impl Fn(&Worker)) {
    let sim = Simulator::stepped(1);
    let [hub, far] = workers(&sim);
    let (mut members, mut senders) = fan_in(&hub, &far, 1);
    senders[0].try_send(&7).unwrap();
    sim.settle();
    call(&hub);
    assert!(!members.can_sleep(), "it would sleep on a message");
    assert_eq!(drain(&mut members), [7]);
}

#[test]
fn a_fan_in_keeps_its_message_through_a_poll_of_the_worker() {
    a_fan_in_keeps_its_message_through(|worker| while worker.poll().is_some() {});
}

#[test]
fn a_fan_in_keeps_its_message_through_a_wait_on_the_worker() {
    a_fan_in_keeps_its_message_through(|worker| {
        worker.wait(Duration::from_millis(1));
    });
}

/// Each of the second fan-in's 100 members has a message when `poll_first` runs.
fn a_second_fan_in_loses_nothing(poll_first: impl for<'w> Fn(&mut Members<'w>, &mut Members<'w>)) {
    let sim = Simulator::stepped(1);
    let [hub, far] = workers(&sim);
    let (mut first, _idle) = fan_in(&hub, &far, 1);
    let (mut second, mut senders) = fan_in(&hub, &far, 100);
    iter::zip(&mut senders, 0..).for_each(|(sender, number)| sender.try_send(&number).unwrap());
    sim.settle();
    poll_first(&mut first, &mut second);
    assert_eq!(drain(&mut second), Vec::from_iter(0..100));
}

#[test]
fn polling_one_fan_in_takes_nothing_from_another() {
    a_second_fan_in_loses_nothing(|first, _| assert_eq!(first.try_recv(), Ok(None)));
}

#[test]
fn forwarding_events_between_fan_ins_loses_none() {
    a_second_fan_in_loses_nothing(|first, second| {
        (0..10).for_each(|_| assert_eq!(first.try_recv(), Ok(None)));
        while let Some(event) = first.take_event() {
            second.notify(&event);
        }
    });
}

#[test]
fn a_member_of_another_worker_is_reported_once_and_can_be_taken_back() {
    let sim = Simulator::stepped(1);
    let [hub, far, other] = workers(&sim);
    let (mut members, mut senders) = fan_in(&hub, &far, 1);
    let (stray, mut its_sender) = mailboxes(&other, &far);
    let stray = members.insert(stray);
    assert_eq!(members.try_recv().map_err(|error| error.peer), Err(stray));

    senders[0].try_send(&1).unwrap();
    its_sender.try_send(&2).unwrap();
    sim.settle();
    assert_eq!(drain(&mut members), [1]);
    assert_eq!(members.remove(stray).unwrap().try_recv(), Ok(Some(2)));
}

#[test]
fn a_large_reply_is_pulled_while_the_caller_waits_for_a_slower_server() {
    const LEN: u64 = 8192;
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut slow_server, mut prompt_server) = (server(), server());
    let slow = client(&near, &far, &mut slow_server);
    let prompt = client(&near, &far, &mut prompt_server);

    let unanswered = slow.call(ECHO, &0, Duration::from_millis(10)).unwrap();
    let answered = prompt.call(FETCH, &LEN, Duration::from_millis(5)).unwrap();
    sim.settle();
    assert_eq!(answer(&mut prompt_server), 1);
    assert_eq!(unanswered.wait(), Err(bluebell::rpc::RpcError::TimedOut));
    assert_eq!(answered.wait().map(|reply| reply == pattern(LEN, LEN as usize)), Ok(true));
}

/// Whichever call takes the socket's signal, `arm` is the last word before a sleep.
#[test]
fn a_loop_does_not_sleep_on_a_caller_of_a_listener_that_has_no_token() {
    let [worker] = workers(&Simulator::new());
    let listener = Listener::<Mailbox<u64>>::bind(&worker, "127.0.0.1:0").unwrap();
    assert!(worker.arm().unwrap());
    let _caller = std::net::TcpStream::connect(listener.local_addr()).unwrap();
    assert_eq!(worker.wait_any(&[&listener], LONG), Some(0));
    assert!(!worker.arm().unwrap());
    // It is told once, so a loop that has stopped accepting can still sleep.
    assert!(worker.arm().unwrap());
}
