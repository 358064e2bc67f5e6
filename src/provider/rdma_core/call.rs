//! libibverbs' ways of reporting failure, turned into errors.
//!
//! A provider may fail without setting `errno` (`bnxt_re/verbs.c`, `__bnxt_re_create_qp`). So each
//! function here clears it and then makes the call, and such a failure has an `errno` of zero.

use crate::{Error, os};
use core::ffi::c_int;
use core::ptr::NonNull;

/// For a call that returns an object, or null and sets `errno`.
pub(super) fn created<T>(
    call: &'static str,
    make: impl FnOnce() -> *mut T,
) -> Result<NonNull<T>, Error> {
    os::clear_errno();
    NonNull::new(make()).ok_or_else(|| os::failed(call))
}

/// Like [`created`], for a call that pins about `bytes` of memory.
pub(super) fn pinned<T>(
    call: &'static str,
    bytes: usize,
    make: impl FnOnce() -> *mut T,
) -> Result<NonNull<T>, Error> {
    os::clear_errno();
    NonNull::new(make()).ok_or_else(|| Error::pinning(call, os::errno(), bytes, locked_limit()))
}

/// For a call that returns zero or an errno. Some providers return -1 and set `errno` instead.
pub(super) fn succeeded(call: &'static str, make: impl FnOnce() -> c_int) -> Result<(), Error> {
    os::clear_errno();
    match make() {
        0 => Ok(()),
        -1 => Err(os::failed(call)),
        errno => Err(Error::Call { call, errno: errno.saturating_abs() }),
    }
}

/// A size for a C `int` or `uint32_t`. One too large for either stays too large for any device.
pub(super) fn saturate(size: usize) -> u32 {
    size.min(c_int::MAX as usize) as u32
}

/// `RLIMIT_MEMLOCK`, unless it is unlimited.
pub(super) fn locked_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: libc::RLIM64_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable. It stays unlimited if the call fails.
    unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) };
    Some(limit.rlim_cur).filter(|&bytes| bytes != libc::RLIM64_INFINITY)
}
