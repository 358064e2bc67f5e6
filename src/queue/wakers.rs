//! The futures that wait for one endpoint or one list.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::task::Waker;

/// Names a future among those that wait for the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WaiterId(u64);

impl WaiterId {
    /// For the one future that has what it waits for mutably borrowed.
    pub const OWNER: Self = Self(0);

    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Default)]
pub(crate) struct Wakers {
    /// Spares the hot path a borrow.
    has_any: Cell<bool>,
    all: RefCell<Vec<(WaiterId, Waker)>>,
}

impl Wakers {
    /// Has `waker` woken once, in place of any other with this id.
    pub fn set(&self, id: WaiterId, waker: &Waker) {
        let is_same = |(other, old): &(WaiterId, Waker)| *other == id && old.will_wake(waker);
        if !self.all.borrow().iter().any(is_same) {
            // Cloning and dropping a waker run the executor's code, so neither is done under the borrow.
            let waker = waker.clone();
            self.remove(id);
            self.all.borrow_mut().push((id, waker));
            self.has_any.set(true);
        }
    }

    pub fn remove(&self, id: WaiterId) {
        let mut wakers = self.all.borrow_mut();
        let removed = wakers.iter().position(|(other, _)| *other == id);
        let removed = removed.map(|index| wakers.swap_remove(index));
        self.has_any.set(!wakers.is_empty());
        // Dropping a waker runs the executor's code.
        drop(wakers);
        drop(removed);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.has_any.get()
    }

    pub(super) fn move_to(&self, woken: &mut Vec<Waker>) {
        woken.extend(self.all.borrow_mut().drain(..).map(|(_, waker)| waker));
        self.has_any.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_future_has_one_waker_until_it_is_removed_or_woken() {
        let (wakers, mut woken) = (Wakers::default(), Vec::new());
        let ids = [WaiterId::OWNER, WaiterId::new(), WaiterId::new()];
        assert!(wakers.is_empty());
        ids.iter().chain(&ids).for_each(|id| wakers.set(*id, Waker::noop()));
        wakers.remove(ids[1]);
        assert!(!wakers.is_empty());
        wakers.move_to(&mut woken);
        assert!(wakers.is_empty() && woken.len() == 2);

        wakers.set(ids[1], Waker::noop());
        wakers.remove(ids[1]);
        assert!(wakers.is_empty());
    }
}
