//! The two halves of `tests/scenarios/mailboxes.sh`, each of which runs in its own guest.

use std::time::Duration;

use bluebell::connect::{ConnectOptions, Disconnected, Endpoint, Listener};
use bluebell::mailbox::{Arrival, MailboxError, MailboxOptions, Records};
use bluebell::snapshot::{Feed, Publisher, SnapshotError, Subscriber};
use bluebell::{Device, Worker};

const RECORDS: u64 = 1500;
const PATIENCE: Duration = Duration::from_secs(120);
type Book = [u64; 300];

/// Soft-RoCE promises no order, so the last of these falls back.
fn modes() -> [(MailboxOptions, Arrival); 3] {
    let options = |arrival| MailboxOptions::new().arrival(arrival).ring_bytes(32 << 10);
    [
        (options(Arrival::Immediate), Arrival::Immediate),
        (options(Arrival::Checksummed), Arrival::Checksummed),
        (options(Arrival::Stamped).fallback(Arrival::Checksummed), Arrival::Checksummed),
    ]
}

fn record(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let longest = if random.u8(..4) == 0 { 4096 } else { 64 };
    let mut record = vec![0; random.usize(..=longest)];
    random.fill(&mut record);
    record
}

fn address(port: u16) -> (String, u16) {
    (std::env::var("B").expect("the scenario sets $B"), 7471 + port)
}

fn patient<'w>() -> ConnectOptions<'w> {
    ConnectOptions::new().timeout(PATIENCE).keepalive(Some(PATIENCE))
}

/// Sends every record while checking that the peer's are the same, and then closes.
fn exchange(worker: &Worker, mut peer: Records) {
    let (mut sent, mut received, deadline) = (0, 0, worker.now() + PATIENCE);
    while sent < RECORDS || received < RECORDS {
        assert!(worker.now() < deadline, "sent {sent}, received {received}");
        let batch: Vec<_> = (sent..RECORDS.min(sent + 1 + sent % 3)).map(record).collect();
        match peer.try_send_batch(&batch) {
            Err(MailboxError::Full) => worker.relax(),
            taken => sent += taken.unwrap() as u64,
        }
        while received < RECORDS
            && let Some(arrived) = peer.try_recv().unwrap()
        {
            assert!(arrived == record(received), "record {received} is wrong");
            received += 1;
        }
    }
    peer.close(PATIENCE).unwrap();
    assert_eq!(peer.recv(deadline), Err(Disconnected::Closed.into()));
}

#[test]
#[ignore = "needs the two guests of tests/scenarios/mailboxes.sh"]
fn listen() {
    let device = Device::open_default().unwrap();
    let worker = device.worker().unwrap();
    let bind = |(port, (options, _)): (u16, &(_, _))| {
        Listener::<Records>::bind_with(&worker, address(port), &patient(), options)
    };
    let listeners: Vec<_> = (0..).zip(&modes()).map(bind).collect();
    let mut book = Publisher::<Book>::new(&device.domain().unwrap(), &[1; 300]).unwrap();
    // If the subscriber's parting word is lost, only a keepalive ends the feed.
    let watchful = patient().keepalive(Some(Duration::from_secs(20)));
    let mut feeds =
        Listener::<Feed<Book>>::bind_with(&worker, address(3), &watchful, &book.feed_options())
            .unwrap();
    println!("listening");

    for listener in listeners {
        exchange(&worker, listener.unwrap().accept(PATIENCE).unwrap());
    }
    let (mut feed, deadline) = (feeds.accept(PATIENCE).unwrap(), worker.now() + PATIENCE);
    while feed.status().is_ok() && worker.now() < deadline {
        book.publish(&[book.version() + 1; 300]);
        worker.wait(worker.now() + Duration::from_millis(2));
    }
}

#[test]
#[ignore = "needs the two guests of tests/scenarios/mailboxes.sh"]
fn dial() {
    let worker = Device::open_default().unwrap().worker().unwrap();
    for (port, (options, settled)) in (0..).zip(modes()) {
        let peer = Records::connect_with(&worker, address(port), &patient(), &options).unwrap();
        assert_eq!(peer.arrival(), settled);
        exchange(&worker, peer);
    }
    let mut book =
        Subscriber::<Book>::connect_with(&worker, address(3), &patient(), &Default::default())
            .unwrap();
    let (mut newest, mut versions, deadline) = (0, 0, worker.now() + PATIENCE);
    while versions < 200 {
        let read = match book.read(deadline) {
            Err(SnapshotError::Busy { .. }) => continue,
            read => read.unwrap(),
        };
        assert!(read.value == [read.version; 300] && read.version >= newest);
        versions += u32::from(read.version > newest);
        newest = read.version;
    }
}
