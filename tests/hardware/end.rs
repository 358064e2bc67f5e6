//! One end of a check, and the TCP connection over which the two ends set up and keep in step.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use bluebell::route::Address;
use bluebell::{DataPath, Device, Gid, GidType, Mtu, QueuePair, RemoteSpan, Worker};
use xxhash_rust::xxh3::xxh3_64;

/// The longest that anything may make no progress.
const PATIENCE: Duration = Duration::from_secs(120);

const GID_TYPES: [GidType; 3] = [GidType::InfiniBand, GidType::RoceV1, GidType::RoceV2];

pub struct End {
    pub device: Device,
    /// Whether this end starts the operations.
    pub leads: bool,
    socket: TcpStream,
}

/// Runs `check` at both ends, on `threads` threads each. `paths` are the leader's and the other's.
pub fn both(paths: [DataPath; 2], threads: usize, check: impl Fn(&End) + Sync) {
    let (listen, peer) = (env::var("BLUEBELL_LISTEN").ok(), env::var("BLUEBELL_PEER").ok());
    let listener = peer.is_none().then(|| {
        let address = listen.as_deref().unwrap_or("127.0.0.1:0");
        TcpListener::bind(address).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"))
    });
    let leader = listen.is_none().then(|| open(paths[0]));
    let follower = listener.as_ref().map(|listener| (open(paths[1]), listener));

    let mut ends = Vec::new();
    for _ in 0..threads {
        if let Some(device) = &leader {
            let local = || listener.as_ref().unwrap().local_addr().unwrap().to_string();
            ends.push(End::new(device, true, dial(&peer.clone().unwrap_or_else(local))));
        }
        if let Some((device, listener)) = &follower {
            ends.push(End::new(device, false, listener.accept().unwrap().0));
        }
    }
    drop(listener);
    // The test harness names its thread after the test.
    let name = xxh3_64(thread::current().name().unwrap_or("").as_bytes());
    thread::scope(|scope| {
        for end in ends {
            let check = &check;
            scope.spawn(move || {
                let ours = [name, end.rounds(u64::MAX)];
                assert_eq!(end.swap(ours), ours, "the two ends are not running the same check");
                check(&end);
                end.meet();
            });
        }
    });
}

fn open(path: DataPath) -> Device {
    Device::options().path(path).open().unwrap_or_else(|error| panic!("{error}"))
}

/// The other host listens only once it has reached the same check.
fn dial(address: &str) -> TcpStream {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match TcpStream::connect(address) {
            Ok(socket) => return socket,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                assert!(Instant::now() < deadline, "nothing listens at {address}");
                thread::sleep(Duration::from_millis(50));
            }
            Err(error) => panic!("cannot reach {address}: {error}"),
        }
    }
}

impl End {
    fn new(device: &Device, leads: bool, socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { device: device.clone(), leads, socket }
    }

    /// How many rounds to run: `on_card`, or far fewer on the simulator.
    pub fn rounds(&self, on_card: u64) -> u64 {
        if self.device.info().simulated { on_card.div_ceil(500) } else { on_card }
    }

    /// Gives the other end some words, and takes as many of its own.
    pub fn swap<const N: usize>(&self, ours: [u64; N]) -> [u64; N] {
        let mut bytes = ours.map(u64::to_le_bytes);
        let mut socket = &self.socket;
        socket
            .write_all(bytes.as_flattened())
            .and_then(|()| socket.read_exact(bytes.as_flattened_mut()))
            .expect("the other end has failed");
        bytes.map(u64::from_le_bytes)
    }

    /// Waits until the other end has come as far.
    pub fn meet(&self) {
        self.swap([0]);
    }

    pub fn swap_spans(&self, ours: RemoteSpan) -> RemoteSpan {
        let [address, len, key] = self.swap([ours.address(), ours.len() as u64, ours.key().into()]);
        RemoteSpan::new(address, len as usize, key as u32)
    }

    /// Connects a queue pair to the other end's, and returns once both are ready.
    pub fn connect(&self, queue: &mut QueuePair<'_>) {
        let ours = queue.address();
        let gid = u128::from_be_bytes(ours.gid().0);
        let [qpn, psn, high, low, gid_type, lid, mtu, depth, global_header] = self.swap([
            ours.qpn().into(),
            ours.psn().into(),
            (gid >> 64) as u64,
            gid as u64,
            GID_TYPES.iter().position(|&kind| kind == ours.gid_type()).unwrap() as u64,
            ours.lid().into(),
            ours.mtu().bytes() as u64,
            ours.read_depth().into(),
            ours.global_header().into(),
        ]);
        let gid = Gid((u128::from(high) << 64 | u128::from(low)).to_be_bytes());
        let theirs = Address::new(qpn as u32, psn as u32)
            .with_gid(gid, GID_TYPES[gid_type as usize])
            .with_lid(lid as u16)
            .with_mtu(Mtu::from_bytes(mtu as usize).unwrap())
            .with_read_depth(depth as u8)
            .with_global_header(global_header != 0);
        queue.connect(&theirs).unwrap();
        self.meet();
    }

    /// Spins until `poll` yields. Fails early if the other end has.
    pub fn wait<T>(&self, worker: &Worker, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
        let mut start = None;
        for turn in 1u64.. {
            if let Some(value) = poll() {
                return value;
            }
            worker.relax();
            if turn.is_multiple_of(1 << 12) {
                let waited = start.get_or_insert_with(Instant::now).elapsed();
                assert!(waited < PATIENCE, "gave up waiting for {what}");
                assert!(self.peek() != Some(0), "the other end has failed");
            }
        }
        unreachable!("the deadline comes first")
    }

    /// Whether the other end has called [`swap`](Self::swap) or [`meet`](Self::meet), or has gone.
    pub fn is_awaited(&self) -> bool {
        self.peek().is_some()
    }

    fn peek(&self) -> Option<usize> {
        self.socket.set_nonblocking(true).unwrap();
        let waiting = self.socket.peek(&mut [0]);
        self.socket.set_nonblocking(false).unwrap();
        match waiting {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            waiting => Some(waiting.unwrap_or(0)),
        }
    }

    /// Waits for the next send completion, which must be a success.
    pub fn complete(&self, worker: &Worker, queue: &mut QueuePair<'_>) {
        self.wait(worker, "a completion", || queue.poll_send()).result().unwrap();
    }
}
