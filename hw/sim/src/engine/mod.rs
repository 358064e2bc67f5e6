//! The state of a fabric, and the loop that drives it.
//!
//! A step looks at the registers ([`doorbell`]), fetches the WQEs that they announce ([`wqe`]),
//! and gives each queue pair that has work a turn ([`requester`]). The peer admits or refuses a
//! request ([`responder`]), its bytes move ([`transfer`]), and it completes ([`completion`]).

mod card;
mod checker;
mod clock;
mod completion;
mod datagram;
mod doorbell;
mod hold;
mod memory;
mod process;
mod queue_pair;
mod receive;
mod requester;
mod responder;
mod route;
mod sweep;
mod table;
mod transfer;
mod window;
mod wqe;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::card::Card;
use self::clock::Clock;
#[cfg(test)]
pub(crate) use self::clock::cycles_at;
pub use self::clock::{COUNTER_KHZ, ClockPage};
use self::doorbell::Uar;
use self::memory::Keyed;
pub(crate) use self::process::Owner;
use self::process::Process;
use self::queue_pair::Qp;
use self::table::Table;
use crate::fault::Faults;
use crate::{Config, Extent, Finding, Grain};

/// Virtual nanoseconds in a step.
const TICK: u64 = 1_000;
/// The most virtual nanoseconds that one idle turn of a wait loop skips.
const LONGEST_SKIP: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct QpId {
    card: usize,
    qpn: u32,
}

pub(crate) struct Engine {
    pub config: Config,
    pub cards: Vec<Card>,
    pub clock: Clock,
    pub faults: Faults,
    pub findings: Vec<Finding>,
    rng: Rng,
    processes: Table<Process>,
    uars: Table<Uar>,
    /// Tells apart objects that have had the same number.
    serial: u64,
    /// Queue pairs that get a turn in the next step.
    active: VecDeque<QpId>,
    timers: BinaryHeap<Reverse<(u64, QpId)>>,
    /// Failed queue pairs. Their receive records are polled, since no doorbell announces a receive.
    failed: VecDeque<QpId>,
    hold: Option<Grain>,
    /// Memory that work has just named by a stale key, and whose key that is. Not yet reported.
    stale: Cell<Option<(QpId, Keyed)>>,
    /// The one thread that has used a stepped fabric so far.
    driver: Option<usize>,
    /// Whether the program is known to be between posts whenever the engine runs.
    exact: bool,
    idle_turns: u64,
    /// Bytes on their way, and where from or to; kept to save allocating.
    wire: Vec<u8>,
    extents: Vec<Extent>,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        Self {
            cards: Vec::new(),
            clock: if config.stepped { Clock::Virtual(0) } else { Clock::Real(Instant::now()) },
            faults: Faults::default(),
            rng: Rng::with_seed(config.seed),
            processes: Table::default(),
            uars: Table::default(),
            serial: 0,
            active: VecDeque::new(),
            timers: BinaryHeap::new(),
            failed: VecDeque::new(),
            hold: None,
            stale: Cell::new(None),
            findings: Vec::new(),
            driver: None,
            exact: config.stepped,
            idle_turns: 0,
            wire: Vec::new(),
            extents: Vec::new(),
            config,
        }
    }

    pub fn step(&mut self) -> bool {
        self.note_thread();
        if let Clock::Virtual(now) = &mut self.clock {
            *now = now.saturating_add(TICK);
        }
        self.show_counters();
        let mut busy = self.watch_pages();
        self.fire_timers();
        busy |= self.poll_failed();
        if !self.config.chaos.is_empty() {
            self.rng.shuffle(self.active.make_contiguous());
        }
        for _ in 0..self.active.len() {
            let Some(id) = self.active.pop_front() else { break };
            if self.qp_mut(id).is_some_and(|qp| mem::take(&mut qp.active)) {
                busy |= self.turn(id);
                self.check_registrations();
            }
        }
        if busy {
            self.idle_turns = 0;
        }
        busy || !self.active.is_empty()
    }

    pub fn relax(&mut self) -> bool {
        let busy = self.step();
        if !busy && self.config.stepped {
            // Skipping a sixteenth of the wait so far overshoots no deadline by much.
            self.idle_turns += 1;
            let skip = TICK as f64 * (1.0625_f64.powi(self.idle_turns.min(200) as i32) - 1.0);
            self.skip(self.clock.now().saturating_add((skip as u64).min(LONGEST_SKIP)));
        }
        busy
    }

    pub fn settle(&mut self) {
        // Thousands of queue pairs that retry every few microseconds would otherwise never rest.
        let timers = mem::take(&mut self.timers);
        let mut parked = timers.into_vec();
        for id in self.failed.clone() {
            self.activate(id);
        }
        while self.step() {
            parked.extend(self.timers.drain());
        }
        self.timers.extend(parked);
    }

    pub fn advance(&mut self, time: Duration) {
        let time = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let end = self.clock.now().saturating_add(time);
        while self.clock.now() < end {
            if !self.step() {
                self.skip(end - TICK.min(end));
            }
        }
    }

    /// Moves a virtual clock to `time`, or to the next timer if that is sooner.
    fn skip(&mut self, time: u64) {
        let next_timer = self.timers.peek().map_or(u64::MAX, |timer| timer.0.0);
        self.clock.skip_to(time.min(next_timer));
    }

    fn fire_timers(&mut self) {
        while let Some(&Reverse((time, id))) = self.timers.peek()
            && time <= self.clock.now()
        {
            self.timers.pop();
            self.activate(id);
        }
    }

    /// Gives a queue pair, if it still exists, a turn.
    fn activate(&mut self, id: QpId) {
        if self.qp_mut(id).is_some_and(|qp| !mem::replace(&mut qp.active, true)) {
            self.active.push_back(id);
        }
    }

    /// With a second thread about, a step may fall in the middle of a post.
    fn note_thread(&mut self) {
        thread_local!(static MARK: u8 = const { 0 });
        if self.exact {
            let thread = MARK.with(|mark| std::ptr::from_ref(mark).addr());
            self.exact = *self.driver.get_or_insert(thread) == thread;
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn qp(&self, id: QpId) -> Option<&Qp> {
        self.cards.get(id.card)?.qps.get(id.qpn)
    }

    fn qp_mut(&mut self, id: QpId) -> Option<&mut Qp> {
        self.cards.get_mut(id.card)?.qps.get_mut(id.qpn)
    }
}

impl Index<QpId> for Engine {
    type Output = Qp;

    fn index(&self, id: QpId) -> &Qp {
        &self.cards[id.card].qps[id.qpn]
    }
}

impl IndexMut<QpId> for Engine {
    fn index_mut(&mut self, id: QpId) -> &mut Qp {
        &mut self.cards[id.card].qps[id.qpn]
    }
}

/// The big-endian number in `N` bytes at `at`.
fn be<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    let mut word = [0; 8];
    word[8 - N..].copy_from_slice(&bytes[at..at + N]);
    u64::from_be_bytes(word)
}
