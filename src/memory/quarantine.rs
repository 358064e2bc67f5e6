//! The addresses of dropped regions that a peer may still name.
//!
//! A card can give a key out again at the very next registration (Linux `mlx5/mr.c` keeps a cache
//! of them), and `mmap` an address. A peer's late WRITE would then land in the next region. While
//! the old addresses stay mapped, no new region has them, so that WRITE is out of its key's range.

use super::pages::Pages;
use alloc::collections::VecDeque;

/// The most regions held back, which bounds the mappings that they take.
const MAX_REGIONS: usize = 256;
/// The most address space held back besides the newest region's, which bounds the commit charge.
const MAX_BYTES: usize = 1 << 30;

/// A dropped region's mapping. Its pages have been given back.
pub(super) struct Vacated {
    pub pages: Pages,
    /// Whether local work may name it too.
    pub has_spans: bool,
}

#[derive(Default)]
pub(super) struct Quarantine {
    oldest_first: VecDeque<Vacated>,
    bytes: usize,
}

impl Quarantine {
    /// Holds `newest` back, and lets go of as many of the oldest as have to make way.
    pub fn admit(&mut self, newest: Vacated) -> VecDeque<Vacated> {
        let mut released = VecDeque::new();
        while (self.oldest_first.len() >= MAX_REGIONS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= oldest.pages.memory().len();
            released.push_back(oldest);
        }
        self.bytes += newest.pages.memory().len();
        self.oldest_first.push_back(newest);
        released
    }
}
