//! Completion queues, and the promises that keep them from overrunning.

use super::Dispatcher;
use crate::Error;
use crate::backend::{CqRing, Detail, ReceiveSlots, Side};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

/// How many of a worker's queue pairs get completion queues of their own. Those are the fastest to
/// poll, but the worker has to look at each.
const MAX_EXCLUSIVE: usize = 4;

/// Under a locked-memory limit, a shared queue has one entry for so many of its bytes. With entries of
/// 64 bytes that is a 64th of the limit.
const PINNED_BYTES_PER_ENTRY: u64 = 64 * 64;

/// A completion queue that its dispatcher polls for as long as it lives.
pub(crate) struct Cq {
    ring: Rc<CqRing>,
    /// Whether it was made for one queue pair alone.
    is_exclusive: bool,
    /// Entries that no queue has been promised. Promises cover every outstanding WQE, since even
    /// an unsignaled one has a CQE when it is flushed.
    unreserved: Cell<usize>,
    /// The shared receive queues that complete here. Each needs its entries only once.
    shared: RefCell<Vec<(Weak<ReceiveSlots>, Weak<Reservation>)>>,
    dispatcher: Rc<Dispatcher>,
}

/// Entries of a completion queue that are promised to one send or receive queue.
pub(crate) struct Reservation {
    cq: Rc<Cq>,
    entries: Cell<usize>,
}

impl Cq {
    /// A queue that the program shares among queue pairs of its choice.
    pub fn new(dispatcher: &Rc<Dispatcher>, side: Side, entries: usize) -> Result<Rc<Self>, Error> {
        Self::create(dispatcher, (side, Detail::None), entries, false)
    }

    fn create(
        dispatcher: &Rc<Dispatcher>,
        kind: (Side, Detail),
        entries: usize,
        is_exclusive: bool,
    ) -> Result<Rc<Self>, Error> {
        let ring = dispatcher.add_ring(kind, entries)?;
        let count = &dispatcher.pool(kind).exclusive;
        count.set(count.get() + usize::from(is_exclusive));
        let (unreserved, shared) = (Cell::new(entries), RefCell::default());
        Ok(Rc::new(Self { ring, is_exclusive, unreserved, shared, dispatcher: dispatcher.clone() }))
    }

    /// Finds room for `entries` in the queue that suits the worker best: one of their own, one that is
    /// shared already, or a new shared one. They are those of `slots`, if that is given.
    pub fn choose(
        dispatcher: &Rc<Dispatcher>,
        kind: (Side, Detail),
        entries: usize,
        slots: Option<&Rc<ReceiveSlots>>,
    ) -> Result<Rc<Reservation>, Error> {
        let pool = dispatcher.pool(kind);
        if pool.exclusive.get() < MAX_EXCLUSIVE {
            return Self::create(dispatcher, kind, entries.max(1), true)?.reserve(entries, slots);
        }
        pool.shared.borrow_mut().retain(|cq| cq.strong_count() > 0);
        let shared: Vec<Rc<Self>> = pool.shared.borrow().iter().filter_map(Weak::upgrade).collect();
        let existing = shared.iter().find_map(|cq| cq.reservation_of(slots?));
        let room = || shared.iter().find_map(|cq| cq.reserve(entries, slots).ok());
        if let Some(reservation) = existing.or_else(room) {
            return Ok(reservation);
        }
        // Doubling the total keeps the queues few, and at least half of their memory in use. A ring
        // has a power of two of entries, of which the device keeps one back.
        let total: usize = shared.iter().map(|cq| cq.ring.entries).sum();
        let wanted = (total.max(2 * entries) + 1).next_power_of_two() - 1;
        let device = dispatcher.device();
        // Entries that wait for queue pairs must not use up the memory that those would need.
        let affordable = device
            .provider()
            .pinning_limit()
            .map_or(usize::MAX, |bytes| (1 << (bytes / PINNED_BYTES_PER_ENTRY).max(1).ilog2()) - 1);
        let most = device.info().max_completions.min(affordable);
        let mut capacity = wanted.min(most).max(entries).max(1);
        let cq = loop {
            match Self::create(dispatcher, kind, capacity, false) {
                // The locked-memory limit may still allow a smaller one.
                Err(_) if capacity / 2 >= entries.max(1) => capacity /= 2,
                created => break created?,
            }
        };
        pool.shared.borrow_mut().push(Rc::downgrade(&cq));
        cq.reserve(entries, slots)
    }

    /// Promises `entries`, which are those of `slots` if that is given.
    pub fn reserve(
        self: &Rc<Self>,
        entries: usize,
        slots: Option<&Rc<ReceiveSlots>>,
    ) -> Result<Rc<Reservation>, Error> {
        if let Some(reservation) = slots.and_then(|slots| self.reservation_of(slots)) {
            return Ok(reservation);
        }
        let available = self.unreserved.get();
        let left = available.checked_sub(entries);
        self.unreserved.set(left.ok_or(Error::CompletionQueueFull { needed: entries, available })?);
        let reservation = Rc::new(Reservation { cq: Rc::clone(self), entries: entries.into() });
        if let Some(slots) = slots {
            let mut shared = self.shared.borrow_mut();
            shared.retain(|(_, reservation)| reservation.strong_count() > 0);
            shared.push((Rc::downgrade(slots), Rc::downgrade(&reservation)));
        }
        Ok(reservation)
    }

    fn reservation_of(&self, slots: &Rc<ReceiveSlots>) -> Option<Rc<Reservation>> {
        let shared = self.shared.borrow();
        shared.iter().find(|(other, _)| other.as_ptr() == Rc::as_ptr(slots))?.1.upgrade()
    }

    pub fn is_of(&self, dispatcher: &Rc<Dispatcher>) -> bool {
        Rc::ptr_eq(&self.dispatcher, dispatcher)
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        let count = &self.dispatcher.pool((self.ring.side, self.ring.detail)).exclusive;
        count.set(count.get() - usize::from(self.is_exclusive));
        self.dispatcher.remove_ring(&self.ring);
    }
}

impl Reservation {
    #[inline]
    pub fn ring(&self) -> &Rc<CqRing> {
        &self.cq.ring
    }

    /// Gives back the entries beyond those that its queue will ever have outstanding.
    pub(super) fn shrink_to(&self, entries: usize) {
        let spare = self.entries.get().saturating_sub(entries);
        self.entries.set(self.entries.get() - spare);
        self.cq.unreserved.set(self.cq.unreserved.get() + spare);
    }

    /// Its share of what the completion queue pins.
    pub(super) fn pinned_bytes(&self) -> usize {
        let ring = &self.cq.ring;
        if !self.cq.is_exclusive {
            return self.entries.get() * ring.entry_bytes();
        }
        let bytes = (ring.entries + 1).next_power_of_two() * ring.entry_bytes();
        bytes.next_multiple_of(crate::os::page_size())
    }

    /// The ring, if no other queue completes on it.
    #[inline]
    pub fn exclusive_ring(&self) -> Option<&CqRing> {
        self.cq.is_exclusive.then_some(&*self.cq.ring)
    }

    #[inline]
    pub(super) fn dispatcher(&self) -> &Dispatcher {
        &self.cq.dispatcher
    }

    /// Takes in every CQE that waits, whichever queue pair it is for.
    #[inline(never)]
    pub(super) fn reap(&self) {
        if self.cq.ring.may_have_any() {
            self.cq.dispatcher.dispatch(&self.cq.ring);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// The completion queues of one side and detail that the worker made by itself.
#[derive(Default)]
pub(super) struct CqPool {
    exclusive: Cell<usize>,
    shared: RefCell<Vec<Weak<Cq>>>,
}
