//! The few things that the core asks of the operating system outside rdma-core.
#![allow(unsafe_code)]

#[cfg(feature = "std")]
mod clock;
pub(crate) mod descriptor;
pub(crate) mod network;

#[cfg(feature = "std")]
pub(crate) use clock::system_clock;

use crate::Error;
use alloc::borrow::ToOwned;
use alloc::ffi::CString;
use core::ffi::CStr;

pub(crate) fn process_id() -> libc::pid_t {
    // SAFETY: `getpid` has no preconditions.
    unsafe { libc::getpid() }
}

/// Whether the thread has `CAP_IPC_LOCK`, which exempts it from the locked-memory limit.
pub(crate) fn may_lock_any_amount() -> bool {
    // From Linux's `linux/capability.h`. The sets are effective, permitted and inheritable, twice over.
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 14;
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: both arrays are live, and as large as version 3 of `capget` writes.
    unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
    sets[0] >> CAP_IPC_LOCK & 1 == 1
}

/// No two threads that are running have the same.
pub(crate) fn thread_id() -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// The calling thread's `errno`.
pub(crate) fn errno() -> i32 {
    // SAFETY: libc returns a valid pointer to the calling thread's own variable.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn clear_errno() {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = 0 };
}

pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// The error of a call that has just failed and set `errno`.
pub(crate) fn failed(call: &'static str) -> Error {
    Error::Call { call, errno: errno() }
}

/// Fills `bytes` from the operating system's generator. Use `Device::random`, which can replay.
pub(crate) fn fill_random(bytes: &mut [u8]) -> Result<(), Error> {
    getrandom::fill(bytes).map_err(|error| Error::Call {
        call: "getrandom",
        errno: error.raw_os_error().unwrap_or(libc::ENOSYS),
    })
}

/// The value of an environment variable.
pub(crate) fn variable(name: &CStr) -> Option<CString> {
    // SAFETY: the value must not change while it is copied. Changing the environment is `unsafe`,
    // and whoever does so promises that no other thread reads it.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value).to_owned())
    }
}
