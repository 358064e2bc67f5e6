//! Real or virtual time, in nanoseconds since the fabric started.

use std::time::Instant;

/// The frequency of the counter that stamps completions, as on a ConnectX-5.
pub const COUNTER_KHZ: u64 = 156_250;
/// The bits of the counter that Linux tells the time by (mlx5/core/lib/clock.c).
pub const COUNTER_MASK: u64 = (1 << 41) - 1;

/// The counter's value `now` nanoseconds after the start. Those 41 bits wrap every four hours, and
/// here first after a second, so that a short test meets a wrap.
pub fn cycles_at(now: u64) -> u64 {
    let elapsed = u128::from(now) * u128::from(COUNTER_KHZ) / 1_000_000;
    COUNTER_MASK + 1 - COUNTER_KHZ * 1000 + elapsed as u64
}

pub enum Clock {
    Real(Instant),
    Virtual(u64),
}

impl Clock {
    pub fn now(&self) -> u64 {
        match self {
            Self::Real(start) => start.elapsed().as_nanos() as u64,
            Self::Virtual(now) => *now,
        }
    }

    pub fn cycles(&self) -> u64 {
        cycles_at(self.now())
    }

    /// Moves a virtual clock forward to `time`.
    pub fn skip_to(&mut self, time: u64) {
        if let Self::Virtual(now) = self {
            *now = time.max(*now);
        }
    }
}
