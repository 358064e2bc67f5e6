//! The device's own times of sending and of arrival.

use std::time::{Duration, Instant};

use bluebell::mailbox::{Arrival, Mailbox, MailboxOptions};
use bluebell::ud::DatagramOptions;
use bluebell::{DeviceClock, Error, Inline, QueueOptions, op};

use crate::connect::patient;
use crate::rig::{self, End, PATIENCE, completed, next_received};

const PAUSE: Duration = Duration::from_millis(50);

/// `None` on a device that has no clock, once it has been seen to say so.
fn clock(end: &End) -> Option<DeviceClock> {
    if end.worker.device().info().timestamps {
        return Some(end.worker.device().clock().unwrap());
    }
    assert_eq!(rig::name(), "rxe");
    let refused = end.worker.queue_pair(&end.domain, &QueueOptions::new().timestamps(true));
    assert!(matches!(refused, Err(Error::NoTimestamps { .. })));
    assert!(matches!(end.worker.device().clock(), Err(Error::NoTimestamps { .. })));
    None
}

#[test]
fn completions_carry_the_time_of_their_work_and_not_of_the_poll() {
    let (near, far) = rig::ends();
    let (Some(near_clock), Some(far_clock)) = (clock(&near), clock(&far)) else { return };
    let (mut sender, mut receiver) =
        rig::connect(&near, &far, &QueueOptions::new().timestamps(true));
    let (start, before) = (Instant::now(), near_clock.now().unwrap());
    let sent = [0, 1].map(|id| {
        receiver.post_recv((), id).unwrap();
        sender.post(op::send(()).signaled(id)).unwrap();
        let time = completed(&mut sender, id).timestamp().unwrap();
        let until = near.worker.now() + PAUSE;
        while near.worker.now() < until {
            near.worker.wait(until);
        }
        time
    });
    let arrived = [0, 1].map(|_| next_received(&mut receiver).timestamp().unwrap());
    assert!(
        before.cycles() <= sent[0].cycles()
            && sent[1].cycles() < near_clock.now().unwrap().cycles()
    );
    for (clock, [first, second]) in [(near_clock, sent), (far_clock, arrived)] {
        let apart = clock.between(first, second);
        assert!(apart > PAUSE * 9 / 10 && apart < start.elapsed().max(2 * PAUSE), "{apart:?}");
        let in_nanos = Duration::from_nanos(clock.nanos(second) - clock.nanos(first));
        assert!(in_nanos.abs_diff(apart) < apart / 1000, "{in_nanos:?} and {apart:?}");
        assert_eq!(clock.between(second, first), Duration::ZERO);
    }
}

#[test]
fn there_are_none_unless_they_are_asked_for() {
    let (near, far) = rig::ends();
    let (mut sender, mut receiver) = rig::connect(&near, &far, &QueueOptions::new());
    receiver.post_recv((), 0).unwrap();
    sender.post(op::send(()).signaled(1)).unwrap();
    assert_eq!(
        (completed(&mut sender, 1).timestamp(), next_received(&mut receiver).timestamp()),
        (None, None)
    );
}

#[test]
fn mailbox_messages_and_datagrams_carry_their_time_of_arrival() {
    let (near, far) = rig::ends();
    let Some(clock) = clock(&far) else { return };
    let (stamping, options) = (
        patient().queue(QueueOptions::new().timestamps(true)),
        MailboxOptions::new().arrival(Arrival::Immediate),
    );
    let (mut sender, mut receiver): (Mailbox<u64, u64>, Mailbox<u64, u64>) =
        rig::pair_with((&near.worker, &patient(), &options), (&far.worker, &stamping, &options))
            .unwrap();
    let mut last = clock.now().unwrap();
    for number in 0..300 {
        sender.send(&number, PATIENCE).unwrap();
        assert_eq!(receiver.recv(PATIENCE), Ok(number));
        let time = receiver.timestamp().unwrap();
        assert!(time.cycles() >= last.cycles() && clock.between(last, time) < PATIENCE);
        last = time;
    }

    let mut queue =
        far.worker.datagram_queue(&far.domain, &DatagramOptions::new().timestamps(true)).unwrap();
    let itself = queue.destination(&queue.address()).unwrap();
    queue.post(&itself, op::send(Inline(b"now"))).unwrap();
    assert!(queue.recv(PATIENCE).unwrap().unwrap().timestamp().unwrap().cycles() > last.cycles());
}
