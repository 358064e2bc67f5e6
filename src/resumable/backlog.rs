//! The messages that the peer has not acknowledged.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

/// What a link had taken, and its peer had not acknowledged, oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsettled<S> {
    /// These were sent. The peer may have acted on any number of the first ones.
    pub in_doubt: Vec<S>,
    /// These followed, and never left this end.
    pub unsent: Vec<S>,
}

/// Messages count from zero.
pub(super) struct Backlog<S> {
    /// A power of two of them.
    slots: Box<[Option<S>]>,
    pub acknowledged: u64,
    /// No path that has been given up carried this message, or a later one.
    pub transmitted: u64,
    pub next: u64,
}

impl<S: Copy> Backlog<S> {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: vec![None; capacity.next_power_of_two()].into(),
            acknowledged: 0,
            transmitted: 0,
            next: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// There is room for the messages before this one.
    pub fn room_until(&self) -> u64 {
        self.acknowledged + self.slots.len() as u64
    }

    #[inline(always)]
    pub fn push(&mut self, message: &S) {
        let index = self.next as usize & self.slots.len().wrapping_sub(1);
        if let Some(slot) = self.slots.get_mut(index) {
            *slot = Some(*message);
        }
        self.next += 1;
    }

    pub fn messages(&self, numbers: Range<u64>) -> impl Iterator<Item = &S> {
        numbers.filter_map(|number| self.slots[number as usize & (self.slots.len() - 1)].as_ref())
    }

    pub fn grow(&mut self, capacity: usize) {
        if capacity > self.slots.len() {
            let mut grown = Self {
                acknowledged: self.acknowledged,
                transmitted: self.transmitted,
                next: self.acknowledged,
                ..Self::new(capacity)
            };
            self.messages(self.acknowledged..self.next).for_each(|message| grown.push(message));
            *self = grown;
        }
    }

    /// Counts from zero again.
    pub fn clear(&mut self) -> Unsettled<S> {
        let sent = self.transmitted.max(self.acknowledged);
        let [in_doubt, unsent] = [self.acknowledged..sent, sent..self.next]
            .map(|numbers| self.messages(numbers).copied().collect());
        (self.acknowledged, self.transmitted, self.next) = (0, 0, 0);
        Unsettled { in_doubt, unsent }
    }
}
