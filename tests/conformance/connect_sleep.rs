//! Sleeping on a worker's descriptor.
#![allow(unsafe_code)]

use crate::connect::{expect, next, pair, patient, send, workers};
use crate::rig::{PATIENCE, completed};
use bluebell::connect::{Connection, Disconnected, Endpoint, Listener};
use bluebell::{Event, Worker, op};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc;
use std::time::Duration;

pub fn is_readable(worker: &Worker, within: Duration) -> bool {
    let mut descriptor =
        libc::pollfd { fd: worker.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    unsafe { libc::poll(&mut descriptor, 1, within.as_millis() as i32) == 1 }
}

/// Polls and arms until the worker may sleep.
pub fn settle(worker: &Worker) {
    while worker.poll().is_some() || !worker.arm().unwrap() {}
}

#[test]
fn a_completion_at_any_point_around_arming_is_seen() {
    let (near, far) = workers();
    // Without keepalives, no timer hides a lost wake-up for long enough to pass for the message.
    let quiet = || patient().keepalive(Some(100 * PATIENCE));
    let (mut sender, mut sleeper) = pair((&near, quiet()), (&far, quiet()));
    sleeper.set_token(77);
    let mut land = |number| {
        sender.post(op::send(()).immediate(number).signaled(0)).unwrap();
        completed(&mut sender, 0);
    };
    // The arm's sequence number has two bits, and the consumer's index moves between arms.
    for round in 0..24 {
        expect(&mut sleeper, 2);
        land(0);
        assert_eq!(next(&mut sleeper), Ok(0));
        while far.poll().is_some() {}
        match round % 3 {
            0 => {
                land(round);
                assert!(
                    !far.arm().unwrap() || is_readable(&far, PATIENCE),
                    "landed before the arm"
                );
            }
            1 => {
                settle(&far);
                land(round);
                assert!(is_readable(&far, PATIENCE), "landed after the arm");
            }
            _ => {
                settle(&far);
                settle(&far);
                land(round);
                assert!(is_readable(&far, PATIENCE), "landed after two arms");
            }
        }
        assert_eq!(far.wait(far.now() + PATIENCE), Some(Event::Ready(77)));
        assert_eq!(next(&mut sleeper), Ok(round));
    }
    // An event can trail its completion, so the descriptor may take a moment to fall silent.
    let falls_silent = (0..100).any(|_| {
        settle(&far);
        !is_readable(&far, Duration::from_millis(20))
    });
    assert!(falls_silent);

    // An event that nobody has taken must not keep the queues from being destroyed.
    expect(&mut sleeper, 1);
    land(0);
    assert!(is_readable(&far, PATIENCE));
}

fn sleep_for_next(connection: &mut Connection) -> Result<u32, Disconnected> {
    let worker = connection.worker();
    loop {
        if let Some(received) = connection.try_recv()? {
            expect(connection, 1);
            return Ok(received.immediate().unwrap());
        }
        assert!(worker.wait(worker.now() + PATIENCE).is_some(), "a wake-up was lost");
    }
}

#[test]
fn two_threads_that_sleep_between_all_messages_never_stall() {
    const ROUNDS: u32 = 300;
    let (near, far) = workers();
    near.set_spin(Duration::ZERO);
    far.set_spin(Duration::ZERO);
    let quiet = || patient().keepalive(Some(100 * PATIENCE));
    let (tell, address) = mpsc::channel();
    let echo = std::thread::spawn(move || {
        let mut listener = Listener::bind_with(&far, "127.0.0.1:0", &quiet(), &()).unwrap();
        tell.send(listener.local_addr()).unwrap();
        let mut server: Connection = listener.accept(PATIENCE).unwrap();
        expect(&mut server, 2);
        for _ in 0..ROUNDS {
            let number = sleep_for_next(&mut server).unwrap();
            send(&mut server, number);
        }
        server.close(PATIENCE).unwrap();
    });
    let mut client =
        Connection::connect_with(&near, address.recv().unwrap(), &quiet(), &()).unwrap();
    expect(&mut client, 2);
    for number in 0..ROUNDS {
        send(&mut client, number);
        assert_eq!(sleep_for_next(&mut client), Ok(number));
    }
    echo.join().unwrap();
}

#[test]
fn a_sleeper_is_woken_to_keep_watch_over_its_connections() {
    let (near, far) = workers();
    let timeout = Duration::from_millis(200);
    let (mut watcher, _frozen) =
        pair((&near, patient().keepalive(Some(timeout))), (&far, patient()));
    while watcher.status().is_ok() {
        while near.poll().is_some() {}
        if near.arm().unwrap() && watcher.failure().is_none() {
            assert!(is_readable(&near, PATIENCE));
        }
    }
    assert_eq!(watcher.status(), Err(Disconnected::Silent { timeout }));
}
