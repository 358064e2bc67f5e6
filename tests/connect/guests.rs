//! The two ends of `tests/scenarios/connections.sh`, each in a Soft-RoCE guest of its own.

use crate::support::PATIENCE;
use bluebell::connect::{
    ConnectOptions, Connection, Disconnected, Endpoint, Listener, Offer, Request,
};
use bluebell::route::RouteOptions;
use bluebell::{Access, Device, Inline, Mtu, QueueOptions, Received, RemoteSpan, Worker, op};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const TOTAL: usize = 64 << 20;
/// The sizes around the smaller MTU first.
const PIECES: [usize; 4] = [1023, 1024, 1025, 65536];
/// A lost packet has everything behind it sent again, so little is kept in flight.
const IN_FLIGHT: usize = 2;

fn options<'w>() -> ConnectOptions<'w> {
    ConnectOptions::new().pre_shared_key(b"the scenario's own key").timeout(PATIENCE)
}

/// Soft-RoCE waits out the timeout for most losses.
fn lossy<'w>() -> ConnectOptions<'w> {
    let route = RouteOptions::new().ack_timeout(Duration::from_millis(60));
    options().queue(QueueOptions::new().route(route)).keepalive(Some(PATIENCE))
}

fn worker() -> Worker {
    Device::open_default().unwrap().worker().unwrap()
}

fn listener_address() -> String {
    format!("{}:7471", env::var("A").unwrap())
}

/// The user's own channel: files in a directory that both guests have.
fn file(name: &str) -> PathBuf {
    PathBuf::from(env::var("SCRATCH").unwrap()).join(name)
}

fn publish(name: &str, blob: &[u8]) {
    fs::write(file("draft"), blob).unwrap();
    fs::rename(file("draft"), file(name)).unwrap();
}

fn collect(name: &str) -> Vec<u8> {
    let start = Instant::now();
    loop {
        match fs::read(file(name)) {
            Ok(blob) => return blob,
            Err(error) => assert!(start.elapsed() < PATIENCE, "{name}: {error}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

fn receive(connection: &mut Connection) -> Result<Received, Disconnected> {
    let worker = connection.worker();
    loop {
        if let Some(received) = connection.try_recv()? {
            return Ok(received);
        }
        worker.wait(worker.now() + PATIENCE);
    }
}

/// Words that differ from each other, and are quick to make under emulation.
fn pattern(len: usize) -> impl Iterator<Item = u64> {
    (1..=len as u64 / 8).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn take_in(mut connection: Connection, len: usize) {
    let target = connection.domain().region(len, Access::REMOTE_WRITE).unwrap();
    let remote = target.remote();
    let address = remote.address().to_le_bytes();
    connection.post(op::send(Inline(&address)).immediate(remote.key())).unwrap();
    assert_eq!(receive(&mut connection).unwrap_err(), Disconnected::Closed);
    let words = target.words().iter().map(|word| word.load(std::sync::atomic::Ordering::Relaxed));
    assert!(words.eq(pattern(len)));
    println!("{len} bytes arrived intact, at an MTU of {}", connection.limits().mtu.unwrap());
}

fn send_out(mut connection: Connection, len: usize) {
    let worker = connection.worker();
    let mut pool = connection.domain().pool(1, 8).unwrap();
    connection.post_recv(pool.take().unwrap(), 0).unwrap();
    let source = connection.domain().region(len, Access::LOCAL).unwrap();
    for (word, value) in source.words().iter().zip(pattern(len)) {
        word.store(value, std::sync::atomic::Ordering::Relaxed);
    }
    let message = receive(&mut connection).unwrap();
    let key = message.immediate().unwrap();
    let address = u64::from_le_bytes(message.into_buffer().unwrap()[..].try_into().unwrap());
    let target = RemoteSpan::new(address, len, key);

    let (mut offset, mut in_flight) = (0, 0);
    let mut sizes = PIECES.into_iter().chain(std::iter::repeat(PIECES[3]));
    while offset < len {
        if in_flight < IN_FLIGHT {
            let size = sizes.next().unwrap().min(len - offset);
            let (from, to) = (source.span().slice(offset, size), target.slice(offset, size));
            connection.post(op::write(from.unwrap(), to.unwrap()).signaled(0)).unwrap();
            (offset, in_flight) = (offset + size, in_flight + 1);
        } else if let Some(completion) = connection.poll_send() {
            completion.result().unwrap();
            in_flight -= 1;
        } else {
            worker.wait(worker.now() + PATIENCE);
        }
    }
    connection.close(PATIENCE).unwrap();
}

#[test]
#[ignore = "one end of a two-guest scenario"]
fn survivor() {
    let worker = worker();
    let mut listener = Listener::bind_with(&worker, listener_address(), &lossy(), &()).unwrap();
    println!("listening");
    take_in(listener.accept(PATIENCE).unwrap(), TOTAL);

    let offer = Offer::<Connection>::new(&worker, &lossy(), &()).unwrap();
    publish("offer", offer.blob());
    let connection = offer.finish(&collect("reply")).unwrap().wait().unwrap();
    send_out(connection, 1 << 20);

    // The peer's keepalive timeout is the shorter, so it is the one in force.
    let mut doomed: Connection = listener.accept(PATIENCE).unwrap();
    println!("watching");
    let end = receive(&mut doomed).unwrap_err();
    println!("lost: {end}");
    assert!(matches!(end, Disconnected::Failed(_) | Disconnected::Silent { .. }));

    let replacement: Connection = listener.accept(2 * PATIENCE).unwrap();
    assert_eq!(replacement.peer().address().gid(), doomed.peer().address().gid());
    assert_ne!(replacement.epoch(), doomed.epoch());
    assert_eq!(replacement.limits().mtu, Some(Mtu::Bytes1024));
    take_in(replacement, 1 << 20);
}

#[test]
#[ignore = "one end of a two-guest scenario"]
fn victim() {
    let worker = worker();
    send_out(Connection::connect_with(&worker, listener_address(), &lossy(), &()).unwrap(), TOTAL);

    let (connecting, reply) =
        Request::parse(&collect("offer"), &lossy()).unwrap().accept(&worker, &());
    publish("reply", &reply);
    take_in(connecting.unwrap().wait().unwrap(), 1 << 20);

    let mut idle = Connection::connect_with(&worker, listener_address(), &options(), &()).unwrap();
    println!("idle");
    panic!("this guest should have been killed by now: {:?}", receive(&mut idle));
}

#[test]
#[ignore = "one end of a two-guest scenario"]
fn replacement() {
    let worker = worker();
    let connection = Connection::connect_with(&worker, listener_address(), &lossy(), &()).unwrap();
    assert_eq!(connection.limits().mtu, Some(Mtu::Bytes1024));
    send_out(connection, 1 << 20);
}
