//! Real or virtual time, in nanoseconds since the fabric started.

use std::time::Instant;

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

    /// Moves a virtual clock forward to `time`.
    pub fn skip_to(&mut self, time: u64) {
        if let Self::Virtual(now) = self {
            *now = time.max(*now);
        }
    }
}
