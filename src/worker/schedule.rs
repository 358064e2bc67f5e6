//! Deadlines in order, each of which can be moved or cancelled without allocating.

use crate::Instant;
use alloc::vec::Vec;

/// A binary heap of slots by deadline, which knows where each slot is.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    heap: Vec<(Instant, usize)>,
    positions: Vec<Option<usize>>,
}

impl Schedule {
    /// Makes room for one more slot. Slots are numbered from 0.
    pub(super) fn add_slot(&mut self) {
        self.positions.push(None);
        self.heap.reserve(self.positions.len() - self.heap.len());
    }

    /// The earliest deadline, and its slot.
    pub(super) fn first(&self) -> Option<(Instant, usize)> {
        self.heap.first().copied()
    }

    /// Replaces the slot's deadline.
    pub(super) fn set(&mut self, slot: usize, deadline: Option<Instant>) {
        if let Some(position) = self.positions[slot].take() {
            self.heap.swap_remove(position);
            if position < self.heap.len() {
                self.settle(position);
            }
        }
        if let Some(deadline) = deadline {
            self.heap.push((deadline, slot));
            self.settle(self.heap.len() - 1);
        }
    }

    /// Moves an entry up or down to where it belongs.
    fn settle(&mut self, mut position: usize) {
        let entry = self.heap[position];
        loop {
            let parent = position.checked_sub(1).map(|before| before / 2);
            let children = 2 * position + 1..self.heap.len().min(2 * position + 3);
            let child = || children.min_by_key(|&child| self.heap[child]);
            let next = parent
                .filter(|&parent| entry < self.heap[parent])
                .or_else(|| child().filter(|&child| self.heap[child] < entry));
            let Some(next) = next else { break };
            self.heap.swap(position, next);
            self.positions[self.heap[position].1] = Some(position);
            position = next;
        }
        self.positions[entry.1] = Some(position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_deadline_is_first_after_any_changes() {
        const SLOTS: usize = 37;
        let mut random = fastrand::Rng::with_seed(5);
        let mut schedule = Schedule::default();
        (0..SLOTS).for_each(|_| schedule.add_slot());
        let capacity = schedule.heap.capacity();
        let mut model = [None; SLOTS];
        for _ in 0..20_000 {
            let first = schedule.first().filter(|_| random.bool());
            let slot = first.map_or(random.usize(..SLOTS), |(_, slot)| slot);
            model[slot] = (random.u8(..4) > 0).then(|| Instant::from_nanos(random.u64(..100)));
            schedule.set(slot, model[slot]);
            let expected = (0..SLOTS).filter_map(|slot| Some((model[slot]?, slot))).min();
            assert_eq!(schedule.first(), expected);
        }
        assert_eq!(schedule.heap.capacity(), capacity);
    }
}
