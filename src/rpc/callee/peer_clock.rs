//! Translates a caller's deadlines to this end's clock.
//!
//! A request carries its deadline on the caller's own clock. So neither end reads a clock for it,
//! and the time that it spent queued counts. A reading of that clock arrives now and then. It is
//! late by its journey, so the translation errs late, and the fastest recent reading is the best.

use crate::Instant;

/// Clocks may drift apart by one part in 2^12, which is 244 parts per million.
const DRIFT_SHIFT: u32 = 12;

/// A reading this old gives way to any other, in case a clock jumped.
const SHELF_LIFE_NANOS: u64 = 8_000_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct PeerClock {
    theirs: u64,
    ours: u64,
    /// Since when every reading has been slower than the one in use.
    doubted_since: Option<u64>,
}

impl PeerClock {
    /// The peer's clock read `theirs` some time before `now`.
    pub(super) fn new(theirs: u64, now: Instant) -> Self {
        Self { theirs, ours: now.as_nanos(), doubted_since: None }
    }

    pub(super) fn observe(&mut self, theirs: u64, now: Instant) {
        let expired = now.as_nanos().saturating_sub(self.ours) > SHELF_LIFE_NANOS;
        if expired || now <= self.translate(theirs) {
            *self = Self::new(theirs, now);
        }
    }

    /// As [`observe`](Self::observe), where a late deadline does harm. One slow reading may have sat in
    /// the ring through a stall, so only a long run of them is taken for a jump.
    pub(super) fn observe_warily(&mut self, theirs: u64, now: Instant) {
        let since = *self.doubted_since.get_or_insert(now.as_nanos());
        if now.as_nanos().saturating_sub(since) > SHELF_LIFE_NANOS || now <= self.translate(theirs)
        {
            *self = Self::new(theirs, now);
        }
    }

    /// By when, on our clock, the peer's has reached `theirs`.
    pub(super) fn translate(&self, theirs: u64) -> Instant {
        if theirs == Instant::MAX.as_nanos() {
            return Instant::MAX;
        }
        Instant::from_nanos(match theirs.checked_sub(self.theirs) {
            Some(ahead) => self.ours.saturating_add(ahead).saturating_add(ahead >> DRIFT_SHIFT),
            None => self.ours.saturating_sub(self.theirs - theirs),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn at(seconds: u64) -> Instant {
        Instant::from_nanos(seconds * SECOND)
    }

    #[test]
    fn the_fastest_recent_reading_wins() {
        // Our clock is 100 s ahead, and the first reading took 3 s.
        let mut clock = PeerClock::new(0, at(103));
        clock.observe(4 * SECOND, at(104));
        assert_eq!(clock.translate(4 * SECOND), at(104));
        clock.observe(5 * SECOND, at(107));
        assert_eq!(clock.translate(3 * SECOND), at(103));
        // Ours then jumps by a minute.
        clock.observe(6 * SECOND, at(166));
        assert_eq!(clock.translate(6 * SECOND), at(166));
    }

    #[test]
    fn a_wary_clock_tells_a_stall_from_a_jump() {
        let mut clock = PeerClock::new(0, at(0));
        clock.observe_warily(0, at(60));
        assert_eq!(clock.translate(0), at(0));
        // Ours has jumped by a minute after all.
        (1..=9).for_each(|second| clock.observe_warily(second * SECOND, at(60 + second)));
        assert_eq!(clock.translate(9 * SECOND), at(69));
    }

    #[test]
    fn drift_never_makes_a_deadline_early() {
        let clock = PeerClock::new(0, at(0));
        let ours_running_200_ppm_fast = at(10_002);
        assert!(
            (ours_running_200_ppm_fast..at(10_003)).contains(&clock.translate(10_000 * SECOND))
        );
        assert_eq!(PeerClock::new(SECOND, at(0)).translate(u64::MAX), Instant::MAX);
    }
}
