//! A kernel that fails one call of the test's choosing.
//!
//! A program's own `ioctl` and `mmap` take the place of libc's, for the libraries that it loads too.
#![allow(unsafe_code)]

use libc::{c_int, c_long, c_ulong, c_void, off64_t};
use std::cell::Cell;

/// The type byte of every RDMA `ioctl`: `RDMA_IOCTL_MAGIC` in Linux's `rdma_user_ioctl_cmds.h`.
const RDMA: u8 = 0x1b;

/// The objects and methods that destroy a domain, a completion queue and a queue pair
/// (`ib_user_ioctl_cmds.h`). A worker's set-up calls them, and what cannot be destroyed is meant to leak.
const DESTRUCTORS: [[u16; 2]; 3] = [[1, 0], [3, 1], [4, 1]];

thread_local! {
    static CALLS_TO_PASS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Lets `skip` of this thread's RDMA `ioctl`s and `mmap`s pass, and fails the next with `EIO`.
pub fn fail_after(skip: usize) {
    CALLS_TO_PASS.set(Some(skip));
}

/// Says whether the failure was still to come.
pub fn cancel() -> bool {
    CALLS_TO_PASS.take().is_some()
}

fn fail_or(call: impl FnOnce() -> c_long) -> c_long {
    if CALLS_TO_PASS.replace(CALLS_TO_PASS.get().and_then(|left| left.checked_sub(1))) != Some(0) {
        return call();
    }
    // SAFETY: each thread has an `errno` of its own.
    unsafe { *libc::__errno_location() = libc::EIO };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller has met the system call's conditions.
    let call = || unsafe { libc::syscall(libc::SYS_ioctl, descriptor, request, argument) };
    // SAFETY: an RDMA `ioctl` takes an `ib_uverbs_ioctl_hdr`: a length, the object, the method.
    let method = || unsafe { argument.cast::<u16>().add(1).cast::<[u16; 2]>().read() };
    let may_fail = (request >> 8) as u8 == RDMA && !DESTRUCTORS.contains(&method());
    (if may_fail { fail_or(call) } else { call() }) as c_int
}

/// Which of its two names a library calls depends on how it was built.
macro_rules! mmap {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            at: *mut c_void,
            len: usize,
            protection: c_int,
            flags: c_int,
            descriptor: c_int,
            offset: off64_t,
        ) -> *mut c_void {
            let [protection, flags, descriptor] = [protection, flags, descriptor].map(c_long::from);
            // SAFETY: the caller has met the system call's conditions.
            fail_or(|| unsafe {
                libc::syscall(libc::SYS_mmap, at, len, protection, flags, descriptor, offset)
            }) as *mut c_void
        }
    )*};
}

mmap!(mmap, mmap64);
