//! The rig that `BLUEBELL_RIG` names, and what tests on it have in common.

use std::net::{IpAddr, Ipv4Addr};

use bluebell::connect::{self, Carrier, ConnectError, ConnectOptions, Dialer, Endpoint, Listener};
use bluebell::{
    Access, Completion, DataPath, Device, Domain, GidType, QueueOptions, QueuePair, Received,
    Region, Worker,
};

#[path = "../common/patience.rs"]
mod patience;
pub use patience::{PATIENCE, wait};

pub fn name() -> String {
    std::env::var("BLUEBELL_RIG").unwrap_or_else(|_| "sim".into())
}

/// The devices of a connection's two ends.
pub fn devices() -> (Device, Device) {
    use DataPath::{Direct, Verbs};
    let open = |path| {
        Device::options()
            .path(path)
            .open()
            .unwrap_or_else(|error| panic!("this rig cannot run: {error}"))
    };
    match name().as_str() {
        "sim" => simulated(),
        "libmlx5-direct" | "hardware" => (open(Direct), open(Direct)),
        "libmlx5-verbs" | "rxe" => (open(Verbs), open(Verbs)),
        "libmlx5-mixed" => (open(Direct), open(Verbs)),
        rig => panic!("BLUEBELL_RIG names no rig: {rig}"),
    }
}

fn simulated() -> (Device, Device) {
    let simulator = bluebell::sim::Simulator::new();
    (simulator.device().unwrap(), simulator.device().unwrap())
}

/// Whether librdmacm knows the rig's devices.
pub fn has_connection_manager() -> bool {
    name() != "sim"
}

/// An address of this host that librdmacm resolves to the worker's device.
pub fn own_ip(worker: &Worker) -> IpAddr {
    let domain = worker.device().domain().unwrap();
    let address = worker.queue_pair(&domain, &QueueOptions::new()).unwrap().address();
    if address.gid_type() == GidType::RoceV2 {
        address.gid().ip()
    } else {
        Ipv4Addr::LOCALHOST.into()
    }
}

/// Connects two endpoints: by blobs, or through librdmacm if `BLUEBELL_CARRIER` says so.
pub fn pair_with<'a, 'b, A: Endpoint<'a>, B: Endpoint<'b>>(
    near: (&'a Worker, &ConnectOptions<'a>, &A::Options),
    far: (&'b Worker, &ConnectOptions<'b>, &B::Options),
) -> Result<(A, B), ConnectError> {
    match std::env::var("BLUEBELL_CARRIER").as_deref() {
        Ok("librdmacm") => pair_through_librdmacm(near, far),
        _ => connect::pair_with(near, far),
    }
}

pub fn pair_through_librdmacm<'a, 'b, A: Endpoint<'a>, B: Endpoint<'b>>(
    near: (&'a Worker, &ConnectOptions<'a>, &A::Options),
    far: (&'b Worker, &ConnectOptions<'b>, &B::Options),
) -> Result<(A, B), ConnectError> {
    let (calling, listening) =
        (near.1.clone().carrier(Carrier::RdmaCm), far.1.clone().carrier(Carrier::RdmaCm));
    let mut listener = Listener::bind_with(far.0, (own_ip(far.0), 0), &listening, far.2)?;
    let mut dialer = Dialer::start(near.0, listener.local_addr(), &calling, near.2)?;
    let (mut first, mut second, start) = (None, None, std::time::Instant::now());
    while first.is_none() || second.is_none() {
        assert!(start.elapsed() < PATIENCE, "the ends did not connect");
        second = if second.is_some() { second } else { listener.try_accept()? };
        first = if first.is_some() { first } else { dialer.poll()? };
        std::thread::yield_now();
    }
    Ok(first.zip(second).unwrap())
}

/// One end of a connection.
pub struct End {
    pub worker: Worker,
    pub domain: Domain,
}

impl End {
    pub fn on(device: &Device) -> Self {
        Self { worker: device.worker().unwrap(), domain: device.domain().unwrap() }
    }

    pub fn queue_pair(&self, options: &QueueOptions<'_>) -> QueuePair<'_> {
        self.worker.queue_pair(&self.domain, options).unwrap()
    }

    /// A region that allows everything, and holds `bytes`.
    pub fn region_of(&self, bytes: &[u8]) -> Region {
        let region = self.region(bytes.len());
        region.write(0, bytes).unwrap();
        region
    }

    /// A zeroed region that allows everything.
    pub fn region(&self, len: usize) -> Region {
        self.domain.region(len, Access::all()).unwrap()
    }
}

pub fn ends() -> (End, End) {
    let (near, far) = devices();
    (End::on(&near), End::on(&far))
}

/// Two queue pairs with the same options, connected to each other.
pub fn connect<'a, 'b>(
    near: &'a End,
    far: &'b End,
    options: &QueueOptions<'_>,
) -> (QueuePair<'a>, QueuePair<'b>) {
    join(near.queue_pair(options), far.queue_pair(options))
}

pub fn join<'a, 'b>(
    mut near: QueuePair<'a>,
    mut far: QueuePair<'b>,
) -> (QueuePair<'a>, QueuePair<'b>) {
    near.connect(&far.address()).unwrap();
    far.connect(&near.address()).unwrap();
    (near, far)
}

#[track_caller]
pub fn next_completion(queue: &mut QueuePair) -> Completion {
    wait(queue.worker(), || queue.poll_send())
}

/// Waits for the next completion, which must be the success of `id`.
#[track_caller]
pub fn completed(queue: &mut QueuePair, id: u64) -> Completion {
    let completion = next_completion(queue);
    assert_eq!((completion.result(), completion.id()), (Ok(()), Some(id)));
    completion
}

#[track_caller]
pub fn next_received(queue: &mut QueuePair) -> Received {
    wait(queue.worker(), || queue.poll_recv())
}

pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}
