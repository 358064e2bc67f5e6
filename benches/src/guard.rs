//! Runs a loop with allocation and system calls forbidden.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem};

use anyhow::{Result, ensure};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

/// The exit status for a use of the allocator. A system call ends the process with SIGSYS.
const ALLOCATED: i32 = 3;

static FORBIDDEN: AtomicBool = AtomicBool::new(false);

struct Watchful;

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

// SAFETY: every request goes to the system's allocator as it came, or ends the process.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        exit_if_forbidden();
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    /// The provided method would write the zeros, and so make resident what a program never touches.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        exit_if_forbidden();
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        exit_if_forbidden();
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn exit_if_forbidden() {
    if FORBIDDEN.load(Ordering::Relaxed) {
        exit(ALLOCATED);
    }
}

fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends the process with success if `work` behaves, since nothing lifts a seccomp filter.
pub fn run(work: impl FnOnce()) -> Result<()> {
    allow_only_exit()?;
    FORBIDDEN.store(true, Ordering::Relaxed);
    work();
    exit(0)
}

fn allow_only_exit() -> Result<()> {
    let statement = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        statement(BPF_LD | BPF_W | BPF_ABS, mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
        statement(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_exit_group as u32, 1),
        statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the calls only restrict this process, and the kernel copies `program` during the last.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0_usize) == 0
            && libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) == 0
    };
    ensure!(installed, "cannot filter system calls: {}", io::Error::last_os_error());
    Ok(())
}
