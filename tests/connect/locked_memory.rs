//! The limit on locked memory.
#![allow(unsafe_code)]

use crate::support::in_prepared_process;
use bluebell::sim::{CardOptions, Simulator};
use bluebell::{Access, Device, Error, Worker};
use std::os::unix::process::CommandExt;
use std::process::Command;

const LIMIT: u64 = 64 << 10;

#[track_caller]
fn assert_names_the_limit(error: &Error, at_least: usize) {
    let is_right =
        matches!(*error, Error::LockedMemory { bytes, limit: LIMIT, .. } if bytes >= at_least);
    assert!(is_right && error.to_string().contains("ulimit -l"), "{error}");
}

fn a_large_region_is_refused_and_then_a_small_one_works(device: &Device) {
    let domain = device.domain().unwrap();
    // Anything that a failure left pinned would add up.
    for _ in 0..4 {
        assert_names_the_limit(&domain.region(16 << 20, Access::LOCAL).unwrap_err(), 16 << 20);
        domain.region(24 << 10, Access::LOCAL).unwrap();
    }
}

fn a_large_queue_is_refused_and_then_a_small_one_works(worker: &Worker) {
    assert_names_the_limit(&worker.completion_queue(1 << 14).unwrap_err(), 1 << 20);
    worker.completion_queue(16).unwrap();
}

#[test]
fn the_error_gives_the_size_the_limit_and_the_remedy() {
    let card = Simulator::stepped(0).add_card(&CardOptions::new().memlock(LIMIT)).unwrap();
    let worker = card.open().unwrap().worker().unwrap();
    let before = card.objects();
    a_large_region_is_refused_and_then_a_small_one_works(worker.device());
    a_large_queue_is_refused_and_then_a_small_one_works(&worker);
    assert_eq!(card.objects(), before);
}

fn lower_the_limit(child: &mut Command) {
    const CAP_IPC_LOCK: libc::c_ulong = 14;
    let lower = || {
        // SAFETY: the pointer is to a live `rlimit`. Only root can give up the capability, and only
        // root has it.
        unsafe {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK);
            libc::setrlimit(
                libc::RLIMIT_MEMLOCK,
                &libc::rlimit { rlim_cur: LIMIT, rlim_max: LIMIT },
            );
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls and nothing else.
    unsafe { child.pre_exec(lower) };
}

mod rxe {
    use super::*;

    /// Soft-RoCE's queues are kernel memory, which the limit does not count.
    #[test]
    #[ignore = "needs the rxe rig"]
    fn the_kernels_refusal_gives_the_size_the_limit_and_the_remedy() {
        in_prepared_process(lower_the_limit, || {
            let device = Device::open_default().unwrap();
            a_large_region_is_refused_and_then_a_small_one_works(&device);
        });
    }
}

mod libmlx5 {
    use super::*;

    #[test]
    #[ignore = "needs the libmlx5 rig"]
    fn libmlx5s_refusal_gives_the_size_the_limit_and_the_remedy() {
        in_prepared_process(lower_the_limit, || {
            let worker = Device::open_default().unwrap().worker().unwrap();
            a_large_region_is_refused_and_then_a_small_one_works(worker.device());
            a_large_queue_is_refused_and_then_a_small_one_works(&worker);
        });
    }
}
