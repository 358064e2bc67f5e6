//! Real or virtual time, in nanoseconds since the fabric started.

use std::time::{Duration, Instant};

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

/// What turns the counter into nanoseconds since the fabric started (Linux's mlx5/core/lib/clock.c,
/// `mlx5_timecounter_init`).
#[derive(Clone, Copy, Debug)]
pub struct ClockPage {
    /// How often it has been refreshed.
    pub refreshes: u64,
    /// The time of the last refresh.
    pub nanos: u64,
    /// What that leaves over, in units of 2^-[`SHIFT`](Self::SHIFT) ns.
    pub fraction: u64,
    /// The counter then.
    pub cycles: u64,
}

impl ClockPage {
    /// The bits of a fraction.
    pub const SHIFT: u32 = 23;
    /// A cycle's length, in the same units.
    pub const MULTIPLIER: u64 = ((1_000_000 << Self::SHIFT) + COUNTER_KHZ / 2) / COUNTER_KHZ;
    /// The bits of the counter that count.
    pub const MASK: u64 = COUNTER_MASK;
    /// The cycles between two refreshes: half of those whose product with the multiplier overflows.
    pub const PERIOD: u64 = (u64::MAX >> 1) / Self::MULTIPLIER;

    /// The page as it was last refreshed, when the fabric has run for `age`.
    pub fn at(age: Duration) -> Self {
        let refreshes = (cycles_at(age.as_nanos() as u64) - cycles_at(0)) / Self::PERIOD;
        let scaled = u128::from(refreshes * Self::PERIOD) * u128::from(Self::MULTIPLIER);
        Self {
            refreshes,
            nanos: (scaled >> Self::SHIFT) as u64,
            fraction: scaled as u64 % (1 << Self::SHIFT),
            cycles: (cycles_at(0) + refreshes * Self::PERIOD) & COUNTER_MASK,
        }
    }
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
