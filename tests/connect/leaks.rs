//! Set-up that fails, and set-up that is repeated, leave nothing behind.
#![allow(unsafe_code)]

use crate::failing_kernel;
use crate::support::{
    PATIENCE, assert_works, in_own_process, in_prepared_process, next, try_pair, wait,
};
use bluebell::connect::{
    self, ConnectError, ConnectOptions, Connection, Dialer, Disconnected, Endpoint, Listener,
};
use bluebell::rpc::{self, RpcOptions};
use bluebell::sim::{CardOptions, Objects, Simulator};
use bluebell::{DataPath, Device, Error, QueueOptions, Worker};
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

/// What the process holds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Footprint {
    descriptors: usize,
    heap_bytes: usize,
    mapped_pages: usize,
}

impl Footprint {
    fn now() -> Self {
        let first_number = |line: String| line.split(' ').next().unwrap().parse().unwrap();
        let mapped_pages = first_number(fs::read_to_string("/proc/self/statm").unwrap());
        // SAFETY: the call has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            heap_bytes: heap.uordblks + heap.hblkhd,
            mapped_pages,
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

/// Every kind of set-up call that a program makes. `done` is called before anything is taken down.
fn set_up_everything(
    open: impl FnOnce() -> Result<Device, Error>,
    done: impl FnOnce(),
) -> Result<(), ConnectError> {
    let device = open()?;
    let (near, far, domain) = (device.worker()?, device.worker()?, device.domain()?);
    let _pool = domain.pool(4, 64)?;
    let shared = QueueOptions::new()
        .completion_queue(&far.completion_queue(1024)?)
        .shared_receive_queue(&far.shared_receive_queue(&domain, 8, 1)?);
    let (mut client, mut served) =
        try_pair((&near, &ConnectOptions::new()), (&far, &ConnectOptions::new().queue(shared)))?;
    done();
    assert_works(&mut client, &mut served);
    Ok(())
}

/// The call that an error names.
fn failed_call(error: &ConnectError) -> String {
    let message = error.to_string();
    message.split_once(" failed: ").unwrap_or_else(|| panic!("{message}")).0.to_owned()
}

#[test]
fn failing_each_set_up_call_in_turn_names_it_and_leaks_nothing() {
    in_own_process(|| {
        let sim = Simulator::stepped(0);
        let card = sim.add_card(&CardOptions::new()).unwrap();
        set_up_everything(|| card.open(), || ()).unwrap();
        let before = Footprint::now();
        let mut calls = BTreeSet::new();
        for skip in 0.. {
            sim.fail_set_up(skip, libc::EIO);
            let outcome = set_up_everything(|| card.open(), || ());
            assert_eq!(card.objects(), Objects::default(), "after {outcome:?}");
            if sim.cancel_set_up_failure() {
                break;
            }
            // Without a thread domain a worker goes on, with plain doorbells.
            if let Err(error) = outcome {
                calls.insert(failed_call(&error));
            }
        }
        assert!(calls.len() >= 7, "{calls:?}");
        before.assert_unchanged();
    });
}

#[test]
fn rpc_options_that_need_too_much_memory_are_an_error() {
    in_own_process(|| {
        // Whatever the kernel's policy on overcommitting.
        let limit = libc::rlimit { rlim_cur: 64 << 30, rlim_max: 64 << 30 };
        // SAFETY: the pointer is to a live `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let worker = Simulator::stepped(0).device().unwrap().worker().unwrap();
        let largest = RpcOptions::new().calls(16_384).ring_bytes(64 << 20).eager_limit(16 << 20);
        let end = (&worker, &ConnectOptions::new(), &largest);
        let error = connect::pair_with::<rpc::Connection, rpc::Connection>(end, end).unwrap_err();
        assert!(error.to_string().contains("`calls` or `eager_limit`"), "{error}");
    });
}

fn limit_descriptors(rlim_cur: u64) {
    let limit = libc::rlimit { rlim_cur, rlim_max: 256 };
    // SAFETY: the pointer is to a live `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
}

#[test]
fn a_listener_outlasts_a_lack_of_descriptors() {
    in_own_process(|| {
        let worker = Simulator::new().device().unwrap().worker().unwrap();
        let (options, reports) = (ConnectOptions::new(), std::cell::RefCell::new(Vec::new()));
        let mut listener = Listener::<Connection>::bind(&worker, "127.0.0.1:0")
            .unwrap()
            .on_failure(|_, error| reports.borrow_mut().push(error.to_string()));
        let mut dialer = Dialer::start(&worker, listener.local_addr(), &options, &()).unwrap();

        limit_descriptors(0);
        let report = wait(&worker, || {
            assert!(listener.try_accept().unwrap().is_none());
            reports.borrow_mut().pop()
        });
        limit_descriptors(256);
        assert!(report.contains("ulimit -n"), "{report}");

        let mut served =
            wait(&worker, || dialer.poll().and_then(|_| listener.try_accept()).unwrap());
        assert_works(&mut wait(&worker, || dialer.poll().unwrap()), &mut served);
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
        let before = Footprint::now();
        let mut failures = 0;
        loop {
            limit_descriptors(failures);
            let outcome = attempt();
            limit_descriptors(256);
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

/// Fails each `ioctl` and `mmap` of set-up in turn, and gives the calls that the errors name.
fn fail_each_kernel_call(path: DataPath) -> BTreeSet<String> {
    let attempt = |skip| {
        failing_kernel::fail_after(skip);
        let mut is_past_the_last = false;
        let done = || is_past_the_last = failing_kernel::cancel();
        (set_up_everything(|| Device::options().path(path).open(), done), is_past_the_last)
    };
    attempt(usize::MAX).0.unwrap();
    let mut calls = BTreeSet::new();
    for skip in 0.. {
        let before = Footprint::now();
        let (outcome, is_past_the_last) = attempt(skip);
        assert_eq!(Footprint::now(), before, "after call {skip} failed: {outcome:?}");
        calls.extend(outcome.err().as_ref().map(failed_call));
        if is_past_the_last {
            break;
        }
    }
    calls
}

const SET_UP_CALLS: [&str; 13] = [
    "ibv_open_device",
    "ibv_query_device",
    "ibv_query_port",
    "ibv_query_gid_table",
    "ibv_create_comp_channel",
    "ibv_alloc_pd",
    "mmap",
    "ibv_reg_mr",
    "ibv_create_cq",
    "ibv_create_srq",
    "ibv_modify_qp to INIT",
    "ibv_modify_qp to RTR",
    "ibv_modify_qp to RTS",
];

fn failing_kernel_calls_are_named_and_leak_nothing(paths: &[DataPath]) {
    // Without the allocator's cache the heap is exact, and one lost object shows.
    let exact =
        |child: &mut Command| _ = child.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    in_prepared_process(exact, || {
        for &path in paths {
            let calls = fail_each_kernel_call(path);
            let create_qp =
                if path == DataPath::Direct { "mlx5dv_create_qp" } else { "ibv_create_qp" };
            for call in SET_UP_CALLS.into_iter().chain([create_qp]) {
                assert!(calls.contains(call), "on {path:?}, {call} is not among {calls:?}");
            }
        }
    });
}

mod rxe {
    #[test]
    #[ignore = "needs the rxe rig"]
    fn failing_each_kernel_call_in_turn_names_it_and_leaks_nothing() {
        super::failing_kernel_calls_are_named_and_leak_nothing(&[super::DataPath::Verbs]);
    }

    #[test]
    #[ignore = "needs the rxe rig"]
    fn connections_leave_descriptors_and_memory_flat() {
        super::cycles_through_rdma_core(40);
    }
}

mod libmlx5 {
    use bluebell::DataPath::{Direct, Verbs};

    #[test]
    #[ignore = "needs the libmlx5 rig"]
    fn failing_each_kernel_call_in_turn_names_it_and_leaks_nothing() {
        super::failing_kernel_calls_are_named_and_leak_nothing(&[Direct, Verbs]);
    }

    #[test]
    #[ignore = "needs the libmlx5 rig"]
    fn connections_leave_descriptors_and_memory_flat() {
        super::cycles_through_rdma_core(200);
    }
}
