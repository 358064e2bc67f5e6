use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count with one writer and any number of readers.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// A load and a store, since `fetch_add` would be a locked instruction. A second writer would lose counts.
    #[inline(always)]
    pub(crate) fn add(&self, amount: u64) {
        self.add_and_get(amount);
    }

    #[inline(always)]
    pub(crate) fn add_and_get(&self, amount: u64) -> u64 {
        let sum = self.get().wrapping_add(amount);
        self.0.store(sum, Relaxed);
        sum
    }

    /// For the rare count that several threads add to.
    pub(crate) fn add_shared(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
