//! A vector that is changed through a shared reference, without the flag that a `RefCell` sets and clears.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::cell::UnsafeCell;

/// As with a `Cell`, items are copied in and out and never lent.
pub(crate) struct CellVec<T>(UnsafeCell<Vec<T>>);

impl<T: Copy> CellVec<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(Vec::new()))
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<T> {
        // SAFETY: it is not `Sync`, and no method calls out while it holds a reference.
        unsafe { (&*self.0.get()).get(index).copied() }
    }

    /// Does nothing past the end.
    #[inline(always)]
    pub fn set(&self, index: usize, item: T) {
        // SAFETY: as in `get`.
        if let Some(place) = unsafe { (&mut *self.0.get()).get_mut(index) } {
            *place = item;
        }
    }

    /// Gives the new item's index.
    pub fn push(&self, item: T) -> usize {
        // SAFETY: as in `get`. The vector is out of its cell while the allocator runs.
        let swap = |items| unsafe { self.0.get().replace(items) };
        let mut items = swap(Vec::new());
        let index = items.len();
        items.push(item);
        swap(items);
        index
    }
}
