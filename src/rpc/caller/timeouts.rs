//! Finds the calls whose deadline has passed, at a cost per call of one comparison.
//!
//! Each group of slots has a lower bound on its deadlines. Starting a call may lower it, and ending
//! one leaves it alone. Only when the clock passes a bound are that group's slots looked at.

use alloc::boxed::Box;
use alloc::vec;
use core::ops::Range;

use crate::Instant;

const GROUP: usize = 32;

pub(super) struct Timeouts {
    bounds: Box<[Instant]>,
    earliest: Instant,
    slots: usize,
}

impl Timeouts {
    pub(super) fn new(slots: usize) -> Self {
        let bounds = vec![Instant::MAX; slots.div_ceil(GROUP)].into();
        Self { bounds, earliest: Instant::MAX, slots }
    }

    /// No deadline is before this.
    #[inline(always)]
    pub(super) fn earliest(&self) -> Instant {
        self.earliest
    }

    #[inline(always)]
    pub(super) fn watch(&mut self, slot: usize, deadline: Instant) {
        if let Some(bound) = self.bounds.get_mut(slot / GROUP)
            && deadline < *bound
        {
            *bound = deadline;
            self.earliest = self.earliest.min(deadline);
        }
    }

    /// The next slots from `from` on that may be due. They are forgotten, so the caller watches
    /// again those that are not, and goes on from the range's end until there is none.
    pub(super) fn take_due(&mut self, now: Instant, from: usize) -> Option<Range<usize>> {
        if now < self.earliest {
            return None;
        }
        let Some(group) =
            (from.div_ceil(GROUP)..self.bounds.len()).find(|&g| self.bounds[g] <= now)
        else {
            self.earliest = self.bounds.iter().copied().min().unwrap_or(Instant::MAX);
            return None;
        };
        self.bounds[group] = Instant::MAX;
        Some(group * GROUP..self.slots.min((group + 1) * GROUP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_deadline_is_found_on_time_without_looking_at_every_slot() {
        const SLOTS: usize = 1000;
        let mut random = fastrand::Rng::with_seed(6);
        let mut timeouts = Timeouts::new(SLOTS);
        let mut deadlines = [None; SLOTS];
        let mut looked_at = 0;
        for tick in 0..5000 {
            let now = Instant::from_nanos(tick);
            deadlines[random.usize(..SLOTS)] = None;
            let (slot, deadline) = (random.usize(..SLOTS), tick + random.u64(..500));
            deadlines[slot] = Some(Instant::from_nanos(deadline));
            timeouts.watch(slot, Instant::from_nanos(deadline));

            let mut from = 0;
            while let Some(slots) = timeouts.take_due(now, from) {
                from = slots.end;
                for slot in slots {
                    looked_at += 1;
                    deadlines[slot].take_if(|deadline| *deadline <= now);
                    deadlines[slot].inspect(|deadline| timeouts.watch(slot, *deadline));
                }
            }
            assert!(timeouts.earliest() > now);
            assert!(deadlines.iter().flatten().all(|deadline| *deadline >= timeouts.earliest()));
        }
        assert!(looked_at <= 5000 * GROUP, "looked at {looked_at} slots");
    }
}
