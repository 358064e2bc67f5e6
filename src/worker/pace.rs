//! When a call that finds what it wants should make progress on the rest of the worker as well.
//!
//! A call that finds nothing always does. One that succeeds cannot afford to read the clock, so it
//! counts: while calls are brisk only one in many makes progress, and when they are slow every one
//! does. Counting alone would miss a sudden slowdown after a burst. So each call also looks at a
//! *pulse*: the word in which a peer's keepalives land. It changes eight times in each keepalive
//! timeout, and so shows that time has passed before that peer could give up on this end.

use super::WorkerState;
use crate::Instant;
use crate::backend::FlatRc;
use crate::memory::Word;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// The most successful calls between two turns of progress.
const MAX_STRIDE: i32 = 256;

/// Calls that take less than this in all are too frequent to read the clock between.
const BRISK_NANOS: u64 = 250_000;

/// A pulse's period in nanoseconds, or `u64::MAX` if it does not beat; and its ticker's key.
type Rank = (u64, u32);

pub(super) struct Pace {
    /// Calls to go. Progress is due once this is negative.
    countdown: Cell<i32>,
    stride: Cell<i32>,
    last_turn: Cell<Instant>,
    /// Every connection's, the fastest first.
    pulses: RefCell<BTreeMap<Rank, Word>>,
    fastest_period: Cell<u64>,
    /// The fastest pulse, as a caller that has no connection last saw it.
    seen: Cell<u64>,
}

impl Pace {
    pub fn new() -> Self {
        let (countdown, stride, last_turn, pulses, seen) = Default::default();
        Self { countdown, stride, last_turn, pulses, fastest_period: u64::MAX.into(), seen }
    }

    #[inline(always)]
    fn count_down(&self) -> bool {
        self.countdown.set(self.countdown.get().wrapping_sub(1));
        self.countdown.get() < 0
    }

    /// Starts the next countdown, longer or shorter according to how long the last took.
    #[inline(always)]
    pub fn restart(&self, now: Instant) {
        let took = now.as_nanos().wrapping_sub(self.last_turn.replace(now).as_nanos());
        let last = self.stride.get();
        if took >= BRISK_NANOS || last != MAX_STRIDE {
            // When it was too long, as many calls as would have been brisk.
            let next = if took < BRISK_NANOS {
                2 * last
            } else {
                (last as u64 * BRISK_NANOS / took) as i32
            };
            self.stride.set(next.clamp(1, MAX_STRIDE));
        }
        self.countdown.set(self.stride.get() - 1);
    }

    fn fastest(&self) -> Option<Word> {
        self.pulses.borrow().values().next().cloned()
    }

    #[inline(never)]
    fn has_beaten(&self) -> bool {
        let pulse = self.pulses.borrow().values().next().map_or(0, |pulse| pulse.load(Relaxed));
        self.seen.replace(pulse) != pulse
    }

    fn rerank(&self) {
        let pulses = self.pulses.borrow();
        let period = pulses.keys().next().map_or(u64::MAX, |&(period, _)| period);
        if period < self.fastest_period.replace(period) {
            // Tickers choose their pulse again only when it changes.
            pulses.values().for_each(|pulse| _ = pulse.fetch_xor(Ticker::NUDGE, Relaxed));
        }
    }
}

impl WorkerState {
    /// As [`Ticker::is_due`], for a queue pair that has no connection around it.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        let pace = &self.pace;
        pace.count_down() || (pace.fastest_period.get() != u64::MAX && pace.has_beaten())
    }
}

/// One connection's way to tell that its worker is due for progress.
pub(crate) struct Ticker {
    worker: FlatRc<WorkerState>,
    /// Its own if no other on the worker beats faster, and otherwise the fastest.
    pulse: Word,
    seen: u64,
    is_own_pulse: bool,
    own: Word,
    rank: Rank,
}

impl Ticker {
    /// The bit of a pulse that this end may flip. It is no sign of the peer's life.
    pub const NUDGE: u64 = 1 << 63;

    /// The peer changes `pulse` in each `period`, if there is one. No other ticker has `key`.
    pub fn new(worker: &Rc<WorkerState>, pulse: Word, period: Option<Duration>, key: u32) -> Self {
        let rank = (period.map_or(u64::MAX, |period| period.as_nanos() as u64), key);
        worker.pace.pulses.borrow_mut().insert(rank, pulse.clone());
        worker.pace.rerank();
        let (worker, own) = (FlatRc::new(Rc::clone(worker)), pulse.clone());
        let mut ticker = Self { worker, pulse, seen: 0, is_own_pulse: true, own, rank };
        ticker.reset();
        ticker
    }

    #[inline(always)]
    pub fn worker(&self) -> &Rc<WorkerState> {
        self.worker.rc()
    }

    /// Counts a call, and says whether progress is due. It stays so until that has been made, after a
    /// [`reset`](Self::reset).
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.worker.pace.count_down() || self.pulse.load(Relaxed) != self.seen
    }

    #[inline(always)]
    pub fn reset(&mut self) {
        if !self.is_own_pulse || self.rank.0 != self.worker.pace.fastest_period.get() {
            self.choose_pulse();
        }
        self.seen = self.pulse.load(Relaxed);
    }

    #[cold]
    fn choose_pulse(&mut self) {
        let pace = &self.worker.pace;
        self.is_own_pulse = self.rank.0 == pace.fastest_period.get();
        let fastest = pace.fastest().filter(|_| !self.is_own_pulse);
        self.pulse = fastest.unwrap_or_else(|| self.own.clone());
    }

    /// Starts to load what [`is_due`](Self::is_due) reads.
    #[inline(always)]
    pub fn prefetch(&self) {
        bluebell_mlx5::prefetch(&raw const *self.pulse);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.worker.pace.pulses.borrow_mut().remove(&self.rank);
        // Registered memory is not mapped in a forked child.
        if self.worker.device().is_inherited() {
            return;
        }
        self.worker.pace.rerank();
        // Those that borrowed this pulse must find another.
        self.own.fetch_xor(Self::NUDGE, Relaxed);
    }
}
