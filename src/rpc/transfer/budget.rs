//! The memory that a server's connections share for large payloads, and each one's part of it.

use alloc::sync::Arc;
use core::mem;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::Device;

/// The default where the process may pin any amount.
const LARGEST_DEFAULT: u64 = 2 << 30;

/// It is atomic only because the workers of a server that was forgotten can move apart.
#[derive(Debug, Default)]
pub(in crate::rpc) struct Budget {
    /// Zero until it has been chosen.
    limit: AtomicUsize,
    /// What the payloads on their way weigh. At the limit, requests that may add to them wait.
    held: AtomicUsize,
    /// Registered memory, in use or spare.
    pinned: AtomicUsize,
    /// How often a connection could not pin what it needed.
    shortages: AtomicUsize,
    /// How many connections wait for room.
    waiting: AtomicUsize,
}

impl Budget {
    /// Chooses a limit unless there is one. Most of what may be pinned is left to the connections.
    pub fn default_for(&self, device: &Device) {
        if self.limit() == 0 {
            let quarter = device.provider().pinning_limit().map_or(u64::MAX, |bytes| bytes / 4);
            self.set_limit(quarter.min(LARGEST_DEFAULT) as usize);
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes.max(1), Relaxed);
        self.shortages.fetch_add(1, Relaxed);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn pinned(&self) -> usize {
        self.pinned.load(Relaxed)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.held.load(Relaxed) < self.limit()
    }

    /// Whether it has room that no connection has been waiting for.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.waiting.load(Relaxed) == 0 && self.has_room()
    }

    pub fn set_waiting(&self, connections: usize) {
        self.waiting.store(connections, Relaxed);
    }

    /// What a payload that is not pinned weighs. One that is longer than the budget must not stop all
    /// other traffic while it goes.
    pub fn weight_of(&self, len: usize) -> usize {
        len.min(self.limit().div_ceil(4))
    }
}

/// One connection's part of a budget. Dropping it gives all of that back.
pub(in crate::rpc) struct Account {
    budget: Arc<Budget>,
    held: usize,
    /// What it holds besides, and the budget has stopped counting.
    written_off: usize,
    pinned: usize,
    has_moved: bool,
    /// The budget's shortages, as far as it has answered them.
    shortages: usize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        let shortages = budget.shortages.load(Relaxed);
        Self { budget, held: 0, written_off: 0, pinned: 0, has_moved: false, shortages }
    }

    #[inline(always)]
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn move_to(&mut self, budget: &Arc<Budget>) {
        let old = mem::replace(self, Self::new(Arc::clone(budget)));
        self.hold(old.held + old.written_off);
        self.pin(old.pinned);
    }

    pub fn pinned(&self) -> usize {
        self.pinned
    }

    pub fn holds_any(&self) -> bool {
        self.held > 0
    }

    pub fn hold(&mut self, weight: usize) {
        (self.held, self.has_moved) = (self.held + weight, true);
        self.budget.held.fetch_add(weight, Relaxed);
    }

    pub fn let_go(&mut self, weight: usize) {
        let forgiven = weight.min(self.written_off);
        let counted = (weight - forgiven).min(self.held);
        (self.written_off, self.held) = (self.written_off - forgiven, self.held - counted);
        self.budget.held.fetch_sub(counted, Relaxed);
        self.has_moved = true;
    }

    /// Notes that the peer has taken or sent part of a payload.
    pub fn note_movement(&mut self) {
        self.has_moved = true;
    }

    /// Stops counting what it holds if nothing has moved since the last call, so that peers which have
    /// frozen cannot keep the others waiting. Says whether that made room.
    pub fn write_off_if_stuck(&mut self) -> bool {
        let stuck = if mem::take(&mut self.has_moved) { 0 } else { mem::take(&mut self.held) };
        self.written_off += stuck;
        self.budget.held.fetch_sub(stuck, Relaxed);
        stuck > 0
    }

    pub fn can_pin(&self, bytes: usize) -> bool {
        self.budget.pinned().saturating_add(bytes) <= self.budget.limit()
    }

    pub fn pin(&mut self, bytes: usize) {
        self.pinned += bytes;
        self.budget.pinned.fetch_add(bytes, Relaxed);
    }

    pub fn unpin(&mut self, bytes: usize) {
        self.pinned -= bytes;
        self.budget.pinned.fetch_sub(bytes, Relaxed);
    }

    /// Asks the other connections for their spare memory.
    pub fn report_shortage(&mut self) {
        self.budget.shortages.fetch_add(1, Relaxed);
        self.shortages = self.shortages.wrapping_add(1);
    }

    /// Whether another connection has asked for spare memory since the last call.
    pub fn take_shortage(&mut self) -> bool {
        let now = self.budget.shortages.load(Relaxed);
        mem::replace(&mut self.shortages, now) != now
    }

    pub fn clear(&mut self) {
        self.let_go(self.held + self.written_off);
        self.unpin(self.pinned);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_gets_room_ahead_of_a_connection_that_waits_for_it() {
        let budget = Budget::default();
        budget.limit.store(1, Relaxed);
        budget.set_waiting(1);
        assert!(budget.has_room() && !budget.is_open());
        budget.set_waiting(0);
        assert!(budget.is_open());
    }
}
