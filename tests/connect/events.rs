//! A device's events, and the worker's deadlines.

use crate::support::{Host, PATIENCE, events, pair, stepped, wait};
use bluebell::connect::{Disconnected, Endpoint};
use bluebell::sim::Simulator;
use bluebell::{Cause, Event, Inline, RemoteSpan, op};
use std::time::Duration;

const DOWN: Event = Event::PortDown { port: 1 };
const UP: Event = Event::PortActive { port: 1 };

#[test]
fn port_events_wake_every_worker_of_the_device() {
    let host = Host::new(&Simulator::new());
    let listen = |_| {
        let worker = host.worker.device().worker().unwrap();
        worker.set_check_interval(None);
        std::thread::spawn(move || worker.wait(worker.now() + PATIENCE))
    };
    let sleepers: Vec<_> = (0..3).map(listen).collect();
    std::thread::sleep(Duration::from_millis(20));
    host.card.set_port_active(false);
    for sleeper in sleepers {
        assert_eq!(sleeper.join().unwrap(), Some(DOWN));
    }
    assert_eq!(wait(&host.worker, || host.worker.poll()), DOWN);
}

#[test]
fn a_flapping_port_leaves_its_last_state_last_and_no_pile_of_events() {
    let (sim, near, _far) = stepped();
    for active in (0..1001).map(|flap| flap % 2 == 1) {
        near.card.set_port_active(active);
    }
    sim.advance(Duration::from_millis(10));
    assert_eq!(events(&near.worker), [UP, DOWN]);
}

#[test]
fn a_worker_that_may_not_enter_the_kernel_finds_events_only_by_arming() {
    let (sim, near, _far) = stepped();
    near.worker.set_check_interval(None);
    near.card.set_port_active(false);
    sim.advance(Duration::from_secs(1));
    assert_eq!(events(&near.worker), []);
    assert_eq!((near.worker.arm(), events(&near.worker)), (Ok(false), vec![DOWN]));
}

#[test]
fn the_target_of_a_bad_write_learns_of_it_with_no_work_outstanding() {
    let (sim, near, far) = stepped();
    let (mut writer, mut target) = pair(&near, &far);
    let start = sim.now();
    writer.post(op::write(Inline(b"wild"), RemoteSpan::new(64, 4, 0x1234))).unwrap();
    let end = wait(&far.worker, || far.worker.poll().and_then(|_| target.status().err()));
    assert!(matches!(end, Disconnected::Failed(failure) if failure.cause() == Cause::Stopped));
    assert!(sim.now() - start < Duration::from_millis(100), "it took a keepalive");
}

#[test]
fn a_failed_device_ends_its_work_and_says_so() {
    let (_sim, near, far) = stepped();
    let (mut doomed, _peer) = pair(&near, &far);
    doomed.post_recv((), 3).unwrap();
    near.card.kill();
    wait(&near.worker, || near.worker.poll().filter(|&event| event == Event::DeviceFailed));
    assert!(doomed.status().is_err());
    assert_eq!(wait(&near.worker, || doomed.poll_recv()).id(), 3);
}

#[test]
fn the_next_deadline_is_the_next_keepalive_and_a_wait_ends_at_its_own() {
    let (sim, near, far) = stepped();
    assert_eq!(near.worker.next_deadline(), None);
    let connections = pair(&near, &far);
    let left = near.worker.next_deadline().unwrap() - sim.now();
    assert!(left > Duration::from_millis(1200) && left <= Duration::from_millis(1250), "{left:?}");
    drop(connections);
    assert_eq!(near.worker.next_deadline(), None);

    let deadline = sim.now() + Duration::from_millis(30);
    assert_eq!(near.worker.wait(deadline), None);
    assert!(sim.now() >= deadline && sim.now() - deadline < Duration::from_millis(2));
}
