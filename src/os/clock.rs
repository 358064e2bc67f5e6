//! The system's clock.
#![allow(unsafe_code)]

use crate::{Clock, Instant};

/// The system's monotonic clock. Every worker of a process counts from the same start.
pub(crate) fn system_clock() -> impl Clock {
    static START: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    let start = *START.get_or_init(monotonic_nanos);
    move || Instant::from_nanos(monotonic_nanos().saturating_sub(start))
}

/// The clock of `std::time::Instant`, whose arithmetic costs several times as much as the reading.
#[inline]
fn monotonic_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`. It cannot fail, since Linux always has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
