//! A hub, its spokes, and the scheduler that lets them sleep.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bluebell::connect::{self, ConnectOptions, Endpoint};
use bluebell::route::RouteOptions;
use bluebell::sim::{Chaos, Simulator};
use bluebell::{Event, Instant, QueueOptions, Worker};
use fastrand::Rng;

pub const HUB: usize = 0;

/// Longer than a card takes to give up on its peer.
const CARD_PATIENCE: Duration = Duration::from_secs(10);
/// Enough for keepalives to find one dead peer after another.
const LAST_INSTANT: Instant = Instant::from_nanos(60_000_000_000);
/// An end that is still awake after this many turns in which nothing happened never sleeps.
const IDLE_TURNS: u32 = 200;

/// One event loop's share of a host.
pub trait End {
    /// Takes an event of its worker's, and says whether that calls for a turn.
    fn is_named(&mut self, event: Event) -> bool;
    /// Does what it can, and says whether it may sleep. If `forced`, it tries even what was not woken.
    fn turn(&mut self, forced: bool) -> bool;
    /// When it next has something of its own to do.
    fn alarm(&self) -> Instant;
    /// What it has still to do.
    fn undone(&self) -> Option<String>;
}

/// An end and its host.
pub type Placed<'w> = (usize, Box<dyn End + 'w>);

pub struct World {
    sim: Simulator,
    pub workers: Vec<Worker>,
    /// The workers' clock, which stands still unless the scheduler moves it.
    nanos: Arc<AtomicU64>,
    random: RefCell<Rng>,
    progress: Cell<u64>,
    /// Whether ends give up at random points.
    pub is_rough: bool,
}

pub fn for_each_seed(test: impl Fn(&World)) {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let all = 0..number("BLUEBELL_SEEDS").unwrap_or(150);
    for seed in number("BLUEBELL_SEED").map_or(all, |seed| seed..seed + 1) {
        let run = std::panic::AssertUnwindSafe(|| test(&World::new(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "replay with BLUEBELL_SEED={seed}");
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let sim = Simulator::stepped(seed);
        if random.bool() {
            sim.set_chaos(Chaos::all());
        }
        let nanos = Arc::new(AtomicU64::new(0));
        let worker = |_| {
            let nanos = nanos.clone();
            let clock = move || Instant::from_nanos(nanos.load(Relaxed));
            sim.device().unwrap().worker_with_clock(clock).unwrap()
        };
        let workers = (0..random.usize(2..=4)).map(worker).collect();
        let is_rough = random.bool();
        Self { sim, workers, nanos, random: random.into(), progress: 0.into(), is_rough }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn shuffled<T, const N: usize>(&self, mut items: [T; N]) -> [T; N] {
        self.random.borrow_mut().shuffle(&mut items);
        items
    }

    pub fn now(&self) -> Instant {
        Instant::from_nanos(self.nanos.load(Relaxed))
    }

    pub fn soon(&self) -> Instant {
        self.now() + Duration::from_micros(1 + self.below(5000) as u64)
    }

    /// Counts something that a program got done. Learning of a connection's end is not counted,
    /// since that may wait for a keepalive.
    pub fn advance(&self) {
        self.progress.set(self.progress.get() + 1);
    }

    /// The cards may move between any two calls.
    pub fn jostle(&self) {
        if self.one_in(3) {
            (0..self.below(12)).take_while(|_| self.sim.step()).for_each(drop);
        }
    }

    /// Connects each spoke to the hub, and gives the hub's end first.
    pub fn connect<'w, E: Endpoint<'w>>(&'w self, options: &E::Options) -> Vec<[E; 2]> {
        let links = self.workers.iter().map(|worker| {
            let mut queue = QueueOptions::new().send_depth(1 + self.below(6));
            // Seldom, since the cards are often left to retry for many seconds.
            queue = queue.receive_depth(4).route(RouteOptions::new().rnr_timer(CARD_PATIENCE / 20));
            if self.one_in(2) {
                queue = queue.completion_queue(&worker.completion_queue(2048).unwrap());
            }
            (worker, ConnectOptions::new().queue(queue))
        });
        let links: Vec<_> = links.collect();
        let end = |host: usize| (links[host].0, &links[host].1, options);
        let pair = |spoke| connect::pair_with::<E, E>(end(HUB), end(spoke)).unwrap().into();
        (1..links.len()).map(pair).collect()
    }

    pub fn run(&self, ends: Vec<Placed<'_>>) {
        let awake = vec![true; ends.len()];
        let away_until = vec![Instant::default(); self.workers.len()];
        Scheduler { world: self, ends, awake, away_until }.run();
    }
}

struct Scheduler<'w> {
    world: &'w World,
    ends: Vec<Placed<'w>>,
    awake: Vec<bool>,
    /// A host that is busy elsewhere reads nothing until then. A dead one never does.
    away_until: Vec<Instant>,
}

impl Scheduler<'_> {
    fn run(&mut self) {
        let world = self.world;
        // An audit wakes everybody, and so would hide a close that nothing else finishes.
        let audits = world.one_in(2);
        loop {
            self.run_until_all_sleep();
            if audits {
                self.audit();
                self.run_until_all_sleep();
            }
            let live = self.ends.iter().filter(|(host, _)| self.away_until[*host] != Instant::MAX);
            let undone: Vec<_> =
                live.filter_map(|(host, end)| Some((host, end.undone()?))).collect();
            if undone.is_empty() {
                return;
            }
            assert!(world.now() < LAST_INSTANT, "all sleep, with this undone: {undone:?}");
            world.nanos.store(self.next_alarm().as_nanos(), Relaxed);
        }
    }

    fn is_present(&self, host: usize) -> bool {
        self.away_until[host] <= self.world.now()
    }

    fn next_alarm(&self) -> Instant {
        let ends = self.ends.iter().map(|(_, end)| end.alarm());
        let timers = self.world.workers.iter().filter_map(Worker::next_deadline);
        let all = ends.chain(timers).chain(self.away_until.iter().copied());
        all.filter(|&at| at > self.world.now()).fold(LAST_INSTANT, Instant::min)
    }

    fn run_until_all_sleep(&mut self) {
        let (world, hosts) = (self.world, self.world.workers.len());
        let (mut idle, mut is_settled) = (0, false);
        loop {
            let before = world.progress.get();
            let first = world.below(hosts);
            let turns: usize = (0..hosts).map(|host| self.visit((first + host) % hosts)).sum();
            if turns == 0 && is_settled {
                return;
            }
            idle = if world.progress.get() == before { idle + 1 } else { 0 };
            assert!(idle < IDLE_TURNS, "an idle end never sleeps: {:?}", self.awake);
            is_settled = turns == 0 || idle % 8 == 7;
            if is_settled {
                world.sim.advance(CARD_PATIENCE);
            } else if idle == 0 {
                self.disturb(first);
            }
        }
    }

    fn disturb(&mut self, host: usize) {
        let world = self.world;
        if !self.is_present(host) {
            return;
        }
        if world.is_rough && world.one_in(100) {
            world.sim.card_of(world.workers[host].device()).unwrap().kill();
            self.away_until[host] = Instant::MAX;
        } else if world.one_in(10) {
            self.away_until[host] = world.soon();
        }
    }

    /// Gives a turn to each of a host's ends that has a reason to wake, and says how many had. A
    /// worker that had news counts as one, since it may have posted work by itself.
    fn visit(&mut self, host: usize) -> usize {
        if !self.is_present(host) {
            return 0;
        }
        let world = self.world;
        let mut ours: Vec<_> =
            self.ends.iter_mut().zip(&mut self.awake).filter(|(end, _)| end.0 == host).collect();
        let mut turns = 0;
        while let Some(event) = world.workers[host].poll() {
            turns = 1;
            ours.iter_mut().for_each(|((_, end), awake)| **awake |= end.is_named(event));
        }
        for ((_, end), awake) in ours {
            if *awake || end.alarm() <= world.now() {
                *awake = !end.turn(false);
                turns += 1;
                world.jostle();
            }
        }
        turns
    }

    /// Everybody sleeps and the cards are still, so polling all the same must achieve nothing.
    fn audit(&mut self) {
        let before = self.world.progress.get();
        for _ in 0..2 {
            for index in 0..self.ends.len() {
                if self.is_present(self.ends[index].0) {
                    self.awake[index] = !self.ends[index].1.turn(true);
                    assert_eq!(self.world.progress.get(), before, "end {index} slept on work");
                    self.world.sim.settle();
                }
            }
        }
    }
}
