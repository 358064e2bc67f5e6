//! The one comparison that guards each fast path, and the fence tracking that feeds it.

use bluebell_mlx5::wqe::{Fence, Flags};
use core::cell::Cell;

/// The most inline bytes for which [`Gates::short`] vouches.
pub(super) const SHORT_INLINE: usize = 64;

/// For each fast path, the position at which work must end for that path to take it.
///
/// A gate is the least of the room in the queue, the position at which a signal is due and, on the
/// direct path, the ring's end. It is zero if the path is ruled out, because the queue pair is not
/// ready, a fence is due or the worker has no BlueFlame. Completions do not raise a gate, so it may be
/// too low; the general path then takes the work, and works the gates out afresh.
#[derive(Default)]
pub(super) struct Gates {
    /// Work in a batch that does not merge.
    pub batch: Cell<u64>,
    /// A lone WQE with inline data, by BlueFlame. Open only on the direct path.
    pub inline: Cell<u64>,
    /// As `inline`, and open only if the queue takes [`SHORT_INLINE`] bytes of it.
    pub short: Cell<u64>,
    /// Any other lone WQE, by BlueFlame. Open only on the direct path.
    pub pointer: Cell<u64>,
    /// A lone request. Open only on the verbs path.
    pub verbs: Cell<u64>,
}

/// Finds the work that has to be fenced so that it cannot overtake a READ, an atomic or a change to a
/// window.
pub(super) struct AutoFence {
    pub is_on: bool,
    /// The end of the newest READ or atomic that no fence follows.
    unfenced_until: Cell<u64>,
    /// Whether the newest WQE on the direct path changes a window.
    pub follows_window: Cell<bool>,
}

impl AutoFence {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, unfenced_until: Cell::new(0), follows_window: Cell::new(false) }
    }

    /// The flags of the next WQE, with a small fence if it needs one (`qp.c`, `_mlx5_post_send`).
    #[inline(always)]
    pub fn after_window(&self, flags: Flags) -> Flags {
        if self.follows_window.take() && flags.fence() == Fence::NONE {
            return flags.with_fence(Fence::SMALL);
        }
        flags
    }

    /// Whether the next WRITE, SEND or atomic needs a fence, if all before `completed` is done.
    #[inline(always)]
    pub fn is_due(&self, completed: impl FnOnce() -> u64) -> bool {
        self.is_on && self.unfenced_until.get() > completed()
    }

    /// Notes work that ends at `end`. It `fetches` if it is a READ or an atomic.
    #[inline(always)]
    pub fn posted(&self, fetches: bool, fenced: bool, end: u64) {
        if fetches {
            self.unfenced_until.set(end);
        } else if fenced {
            self.unfenced_until.set(0);
        }
    }
}
