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

/// A pulse's period in nanoseconds, or [`STILL`] if it does not beat; and its ticker's key.
type Rank = (u64, u32);

/// The period of a pulse that does not beat.
const STILL: u64 = u64::MAX;

fn rank(period: Option<Duration>, key: u32) -> Rank {
    (period.map_or(STILL, |period| period.as_nanos() as u64), key)
}

/// Has the tickers that watch `pulse` make progress, and so choose again. It counts, so that two
/// nudges do not cancel out.
fn nudge(pulse: &Word) {
    pulse.fetch_add(1 << Ticker::NUDGES.trailing_zeros(), Relaxed);
}

pub(super) struct Pace {
    /// Calls to go. Progress is due once this is negative.
    countdown: Cell<i32>,
    stride: Cell<i32>,
    last_turn: Cell<Instant>,
    /// Every connection's, the fastest first.
    pulses: RefCell<BTreeMap<Rank, Word>>,
    fastest_period: Cell<u64>,
    /// Changes whenever a ticker may have to choose another pulse.
    ranking: Cell<u32>,
    /// The fastest pulse, as a caller that has no connection last saw it.
    seen: Cell<u64>,
}

impl Pace {
    pub fn new() -> Self {
        let (countdown, stride, last_turn, pulses, ranking, seen) = Default::default();
        Self { countdown, stride, last_turn, pulses, fastest_period: STILL.into(), ranking, seen }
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

    #[inline(never)]
    fn has_beaten(&self) -> bool {
        let pulse = self.pulses.borrow().values().next().map_or(0, |pulse| pulse.load(Relaxed));
        self.seen.replace(pulse) != pulse
    }

    fn rerank(&self) {
        let pulses = self.pulses.borrow();
        let period = pulses.keys().next().map_or(STILL, |&(period, _)| period);
        if period < self.fastest_period.replace(period) {
            self.unsettle(pulses.values());
        }
    }

    /// Has the tickers that watch these pulses choose again.
    fn unsettle<'a>(&self, pulses: impl IntoIterator<Item = &'a Word>) {
        self.ranking.set(self.ranking.get().wrapping_add(1));
        pulses.into_iter().for_each(nudge);
    }

    fn remove(&self, rank: Rank) -> Option<Word> {
        let pulse = self.pulses.borrow_mut().remove(&rank)?;
        self.rerank();
        self.unsettle([&pulse]);
        Some(pulse)
    }
}

impl WorkerState {
    /// As [`Ticker::is_due`], for a queue pair that has no connection around it.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        let pace = &self.pace;
        pace.count_down() || (pace.fastest_period.get() != STILL && pace.has_beaten())
    }

    /// Notes that the connection whose ticker has this `period` and `key` has ended. Its pulse shows the
    /// time no longer, so whoever watched it turns to another.
    pub fn stop_pulse(&self, period: Option<Duration>, key: u32) {
        if let Some(pulse) = self.pace.remove(rank(period, key)) {
            self.pace.pulses.borrow_mut().insert((STILL, key), pulse);
        }
    }
}

/// One connection's way to tell that its worker is due for progress.
pub(crate) struct Ticker {
    worker: FlatRc<WorkerState>,
    /// Its own if no other on the worker beats faster, and otherwise the fastest.
    pulse: Word,
    seen: u64,
    /// The ranking by which `pulse` was chosen.
    ranking: u32,
    own: Word,
    rank: Rank,
}

impl Ticker {
    /// The bits of a pulse that this end may change. They are no sign of the peer's life.
    pub const NUDGES: u64 = !0 << 48;

    /// The peer changes `pulse` in each `period`, if there is one. No other ticker has `key`.
    pub fn new(worker: &Rc<WorkerState>, pulse: Word, period: Option<Duration>, key: u32) -> Self {
        let rank = rank(period, key);
        worker.pace.pulses.borrow_mut().insert(rank, pulse.clone());
        worker.pace.rerank();
        let (worker, own) = (FlatRc::new(Rc::clone(worker)), pulse.clone());
        let mut ticker = Self { worker, pulse, seen: 0, ranking: 0, own, rank };
        ticker.choose_pulse();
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
        if self.ranking != self.worker.pace.ranking.get() {
            self.choose_pulse();
        }
        self.seen = self.pulse.load(Relaxed);
    }

    #[cold]
    fn choose_pulse(&mut self) {
        let pace = &self.worker.pace;
        let (pulses, period) = (pace.pulses.borrow(), pace.fastest_period.get());
        // Its own will do if it ranks with the fastest, or if none beats.
        let is_own_fastest = period == STILL || pulses.contains_key(&(period, self.rank.1));
        let fastest = pulses.values().next().filter(|_| !is_own_fastest);
        self.pulse = fastest.unwrap_or(&self.own).clone();
        self.ranking = pace.ranking.get();
    }

    /// Starts to load what [`is_due`](Self::is_due) reads.
    #[inline(always)]
    pub fn prefetch(&self) {
        bluebell_mlx5::prefetch(&raw const *self.pulse);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // Registered memory is not mapped in a forked child.
        if !self.worker.device().is_inherited() {
            let pace = &self.worker.pace;
            pace.remove(self.rank).or_else(|| pace.remove((STILL, self.rank.1)));
        }
    }
}
