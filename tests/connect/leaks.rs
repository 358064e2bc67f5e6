//! Set-up that fails, and set-up that is repeated, leave nothing behind.
#![allow(unsafe_code)]

use crate::support::{PATIENCE, assert_works, in_own_process, next, try_pair, wait};
use bluebell::connect::{
    ConnectError, ConnectOptions, Connection, Dialer, Disconnected, Endpoint, Listener,
};
use bluebell::sim::{Card, CardOptions, Objects, Simulator};
use bluebell::{Device, QueueOptions, Worker};
use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

/// What the process holds.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    descriptors: usize,
    heap_bytes: usize,
    mapped_pages: usize,
}

impl Footprint {
    fn now() -> Self {
        let statm = fs::read_to_string("/proc/self/statm").unwrap();
        // SAFETY: the call has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            heap_bytes: heap.uordblks + heap.hblkhd,
            mapped_pages: statm.split(' ').next().unwrap().parse().unwrap(),
        }
    }

    /// The allocator's caches make the heap wander by a little.
    #[track_caller]
    fn assert_unchanged(self) {
        let now = Self::now();
        let is_flat = now.descriptors == self.descriptors
            && now.heap_bytes <= self.heap_bytes + (64 << 10)
            && now.mapped_pages <= self.mapped_pages + 64;
        assert!(is_flat, "from {self:?} to {now:?}");
    }
}

/// Every kind of set-up call that a program makes, from opening the device on.
fn set_up_everything(card: &Card) -> Result<(), ConnectError> {
    let device = card.open()?;
    let (near, far, domain) = (device.worker()?, device.worker()?, device.domain()?);
    let _pool = domain.pool(4, 64)?;
    let shared = QueueOptions::new()
        .completion_queue(&far.completion_queue(1024)?)
        .shared_receive_queue(&far.shared_receive_queue(&domain, 8, 1)?);
    let (mut client, mut served) =
        try_pair((&near, &ConnectOptions::new()), (&far, &ConnectOptions::new().queue(shared)))?;
    assert_works(&mut client, &mut served);
    Ok(())
}

#[test]
fn failing_each_set_up_call_in_turn_names_it_and_leaks_nothing() {
    in_own_process(|| {
        let sim = Simulator::stepped(0);
        let card = sim.add_card(&CardOptions::new()).unwrap();
        set_up_everything(&card).unwrap();
        let before = Footprint::now();
        let mut calls = BTreeSet::new();
        for skip in 0.. {
            sim.fail_set_up(skip, libc::EIO);
            let outcome = set_up_everything(&card);
            assert_eq!(card.objects(), Objects::default(), "after {outcome:?}");
            if sim.cancel_set_up_failure() {
                break;
            }
            // Without a thread domain a worker goes on, with plain doorbells.
            if let Err(error) = outcome {
                calls.insert(error.to_string().split_once(" failed: ").unwrap().0.to_owned());
            }
        }
        assert!(calls.len() >= 7, "{calls:?}");
        before.assert_unchanged();
    });
}

#[test]
fn running_out_of_descriptors_at_each_point_is_an_error_and_leaks_nothing() {
    in_own_process(|| {
        let card = Simulator::stepped(0).add_card(&CardOptions::new()).unwrap();
        let attempt = || -> Result<(), ConnectError> {
            let worker = card.open()?.worker()?;
            let listener = Listener::<Connection>::bind(&worker, "127.0.0.1:0")?;
            let options = ConnectOptions::new();
            Dialer::<Connection>::start(&worker, listener.local_addr(), &options, &()).map(drop)
        };
        let set_limit = |rlim_cur| {
            let limit = libc::rlimit { rlim_cur, rlim_max: 256 };
            // SAFETY: the pointer is to a live `rlimit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        };
        let before = Footprint::now();
        let mut failures = 0;
        loop {
            set_limit(failures);
            let outcome = attempt();
            set_limit(256);
            before.assert_unchanged();
            assert_eq!(card.objects(), Objects::default());
            let Err(error) = outcome else { break };
            assert!(error.to_string().contains("ulimit -n"), "{error}");
            failures += 1;
        }
        assert!(failures > 6);
    });
}

/// Connects, talks and closes, over TCP on every tenth cycle.
fn cycles_leave_the_footprint_flat(near: &Worker, far: &Worker, cycles: usize) {
    // A virtual clock races ahead while a socket is awaited.
    let options = ConnectOptions::new().timeout(Duration::MAX).keepalive(Some(100 * PATIENCE));
    let options = options.queue(QueueOptions::new().send_depth(8).receive_depth(8));
    let mut listener = Listener::bind_with(far, "127.0.0.1:0", &options, &()).unwrap();
    let mut cycle = |number: usize| {
        let (mut client, mut served) = if number.is_multiple_of(10) {
            let mut dialer = Dialer::start(near, listener.local_addr(), &options, &()).unwrap();
            let served = wait(far, || dialer.poll().and_then(|_| listener.try_accept()).unwrap());
            (wait(near, || dialer.poll().unwrap()), served)
        } else {
            try_pair((near, &options), (far, &options)).unwrap()
        };
        assert_works(&mut client, &mut served);
        client.close(PATIENCE).unwrap();
        assert_eq!(next(&mut served), Err(Disconnected::Closed));
    };
    (0..11).for_each(&mut cycle);
    let before = Footprint::now();
    (0..cycles).for_each(&mut cycle);
    before.assert_unchanged();
}

#[test]
fn ten_thousand_connections_leave_descriptors_and_memory_flat() {
    in_own_process(|| {
        let card = Simulator::stepped(0).add_card(&CardOptions::new()).unwrap();
        let device = card.open().unwrap();
        let (near, far) = (device.worker().unwrap(), device.worker().unwrap());
        let before = card.objects();
        cycles_leave_the_footprint_flat(&near, &far, 10_000);
        assert_eq!(card.objects(), before);
    });
}

fn cycles_through_rdma_core(cycles: usize) {
    in_own_process(|| {
        let worker = Device::open_default().unwrap().worker().unwrap();
        cycles_leave_the_footprint_flat(&worker, &worker, cycles);
    });
}

mod rxe {
    #[test]
    #[ignore = "needs the rxe rig"]
    fn connections_leave_descriptors_and_memory_flat() {
        super::cycles_through_rdma_core(40);
    }
}

mod libmlx5 {
    #[test]
    #[ignore = "needs the libmlx5 rig"]
    fn connections_leave_descriptors_and_memory_flat() {
        super::cycles_through_rdma_core(200);
    }
}
