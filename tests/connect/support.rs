//! What the tests have in common.

use bluebell::connect::{self, ConnectError, ConnectOptions, Connection, Disconnected};
use bluebell::sim::{Card, CardOptions, Simulator};
use bluebell::{Event, Worker, op};
use std::process::Command;

#[path = "../common/patience.rs"]
mod patience;
pub use patience::{PATIENCE, wait};

/// A card with one worker.
pub struct Host {
    pub card: Card,
    pub worker: Worker,
}

impl Host {
    pub fn new(sim: &Simulator) -> Self {
        Self::with(sim, &CardOptions::new())
    }

    pub fn with(sim: &Simulator, options: &CardOptions) -> Self {
        let card = sim.add_card(options).unwrap();
        Self { worker: card.open().unwrap().worker().unwrap(), card }
    }
}

/// Two hosts on a virtual clock.
pub fn stepped() -> (Simulator, Host, Host) {
    let sim = Simulator::stepped(5);
    let (near, far) = (Host::new(&sim), Host::new(&sim));
    (sim, near, far)
}

pub fn try_pair<'w>(
    near: (&'w Worker, &ConnectOptions<'w>),
    far: (&'w Worker, &ConnectOptions<'w>),
) -> Result<(Connection<'w>, Connection<'w>), ConnectError> {
    connect::pair_with((near.0, near.1, &()), (far.0, far.1, &()))
}

pub fn pair<'w>(near: &'w Host, far: &'w Host) -> (Connection<'w>, Connection<'w>) {
    connect::pair(&near.worker, &far.worker).unwrap()
}

/// Sends a message that is only its number.
pub fn send(connection: &mut Connection, number: u32) {
    connection.post(op::send(()).immediate(number)).unwrap();
}

#[track_caller]
pub fn next(connection: &mut Connection) -> Result<u32, Disconnected> {
    let received = wait(connection.worker(), || connection.try_recv().transpose())?;
    Ok(received.immediate().unwrap())
}

#[track_caller]
pub fn assert_works<'w>(one: &mut Connection<'w>, other: &mut Connection<'w>) {
    one.post_recv((), 0).unwrap();
    other.post_recv((), 0).unwrap();
    send(one, 1);
    send(other, 2);
    assert_eq!((next(other), next(one)), (Ok(1), Ok(2)));
}

pub fn events(worker: &Worker) -> Vec<Event> {
    std::iter::from_fn(|| worker.poll()).collect()
}

/// Runs the calling test again in a process of its own, and `body` there.
pub fn in_own_process(body: impl FnOnce()) {
    in_prepared_process(|_| (), body);
}

pub fn in_prepared_process(prepare: impl FnOnce(&mut Command), body: impl FnOnce()) {
    const MARK: &str = "BLUEBELL_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    prepare(&mut child);
    let output =
        child.args([&name, "--exact", "--include-ignored"]).env(MARK, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}
