//! Time: the host's, which a `no_std` caller supplies, and the device's.

use core::fmt;
use core::num::NonZeroU64;
use core::ops::{Add, AddAssign, Sub};
use core::time::Duration;

/// A point in time, in nanoseconds since some start that the [`Clock`] chooses.
///
/// Arithmetic saturates, so a very long timeout means "never" and not a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// Later than any other instant.
    pub const MAX: Self = Self(u64::MAX);

    /// The instant so many nanoseconds after the clock's start.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's start.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A source of time that never goes back. Any `Fn() -> Instant` is one.
pub trait Clock: Send + 'static {
    /// The time now. Polling calls this, so it should not enter the kernel.
    fn now(&self) -> Instant;
}

impl<F: Fn() -> Instant + Send + 'static> Clock for F {
    #[inline]
    fn now(&self) -> Instant {
        self()
    }
}

/// A reading of a device's own counter. Its [`DeviceClock`](crate::DeviceClock) turns that into time.
///
/// Timestamps have no order, since the counter can wrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timestamp(NonZeroU64);

impl Timestamp {
    /// The reading of so many cycles.
    #[inline]
    pub const fn from_cycles(cycles: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(cycles))
    }

    /// The counter, as the device gave it.
    #[inline]
    pub const fn cycles(self) -> u64 {
        self.0.get() - 1
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timestamp").field(&self.cycles()).finish()
    }
}
