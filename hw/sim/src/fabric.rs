//! A network of cards: running it, watching it and breaking it.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use crate::engine::Engine;
use crate::local::Local;
use crate::{
    AddressSpace, CardConfig, Chaos, Config, Context, Errno, EventSink, Finding, Gid, Grain,
    LocalSpace, Objects, Piece, PortState, Sabotage, Syndrome, Traffic,
};

/// A card of a fabric. The fabric's methods panic if given another fabric's card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardId(pub(crate) usize);

/// Cards whose ports reach each other. Clones share them; the thread ends with the last clone.
#[derive(Clone)]
pub struct Fabric(Arc<Shared>);

struct Shared {
    engine: Mutex<Engine>,
    /// Threads that want the lock. A mutex is not fair, so a busy card would starve commands.
    waiting: AtomicUsize,
}

impl Fabric {
    /// Starts a fabric with no cards. It fails only if its thread cannot start.
    pub fn new(config: Config) -> std::io::Result<Self> {
        let stepped = config.stepped;
        let fabric = Self::without_thread(config);
        if !stepped {
            let shared = Arc::downgrade(&fabric.0);
            thread::Builder::new().name("bluebell-sim".into()).spawn(move || run(&shared))?;
        }
        Ok(fabric)
    }

    /// A fabric that runs only when it is stepped, even if its clock is real.
    pub fn without_thread(config: Config) -> Self {
        let engine = Mutex::new(Engine::new(config));
        Self(Arc::new(Shared { engine, waiting: AtomicUsize::new(0) }))
    }

    /// Plugs in a card.
    pub fn add_card(&self, config: CardConfig) -> CardId {
        CardId(self.lock().add_card(config))
    }

    /// A card as it is now, ports and GID tables included.
    pub fn card(&self, card: CardId) -> CardConfig {
        self.lock().cards[card.0].config.clone()
    }

    /// The cards that are plugged in.
    pub fn cards(&self) -> Vec<CardConfig> {
        let engine = self.lock();
        engine.cards.iter().filter(|it| !it.is_removed).map(|it| it.config.clone()).collect()
    }

    /// Pulls a card out, as when its driver is unbound. Its contexts hear that it has failed, and
    /// are closed without a completion for their work. Peers hear nothing.
    pub fn remove_card(&self, card: CardId) {
        self.lock().remove_card(card.0);
    }

    /// Whether a card has been pulled out.
    pub fn is_removed(&self, card: CardId) -> bool {
        self.lock().cards[card.0].is_removed
    }

    /// Opens a card for the program whose memory is `space`.
    pub fn open(
        &self,
        card: CardId,
        space: Arc<dyn AddressSpace>,
        events: Arc<dyn EventSink>,
    ) -> Result<Context, Errno> {
        let owner = self.lock().open(card.0, space, events)?;
        Ok(Context { fabric: self.clone(), owner })
    }

    /// Opens a card for this process.
    pub fn open_local(
        &self,
        card: CardId,
        space: LocalSpace,
        events: Arc<dyn EventSink>,
    ) -> Result<Context, Errno> {
        self.open(card, Arc::new(Local(space)), events)
    }

    /// Lets every card take one turn, and returns whether any has more to do at once.
    ///
    /// A stepped fabric's clock moves on by a microsecond. A threaded one may be stepped too, by
    /// a thread that would otherwise only wait for it.
    pub fn step(&self) -> bool {
        self.lock().step()
    }

    /// One turn of a wait loop. Like [`step`](Self::step), but the longer nothing happens, the
    /// faster a virtual clock runs, up to a millisecond a turn; in real time it yields instead.
    pub fn relax(&self) {
        let mut engine = self.lock();
        if !engine.relax() && !engine.config.stepped {
            drop(engine);
            thread::yield_now();
        }
    }

    /// Steps until all that is left waits for a timer, a held piece or the program.
    pub fn settle(&self) {
        self.lock().settle();
    }

    /// Runs a stepped fabric until its clock has moved on by `time`. A threaded one sleeps.
    pub fn advance(&self, time: Duration) {
        let mut engine = self.lock();
        if engine.config.stepped {
            engine.advance(time);
        } else {
            drop(engine);
            thread::sleep(time);
        }
    }

    /// The time since the fabric started.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.lock().clock.now())
    }

    /// The counter with which its cards stamp completions.
    pub fn cycles(&self) -> u64 {
        self.lock().clock.cycles()
    }

    /// Changes the liberties that the cards take.
    pub fn set_chaos(&self, chaos: Chaos) {
        self.lock().config.chaos = chaos;
    }

    /// Makes WRITEs and READs that start from now on wait, cut up at `grain`, for
    /// [`move_piece`](Self::move_piece). `None` lets everything go.
    pub fn hold(&self, grain: Option<Grain>) {
        self.lock().hold(grain);
    }

    /// Settles, then lists the held pieces that the cards' promises allow to move next.
    pub fn pieces(&self) -> Vec<Piece> {
        self.lock().pieces()
    }

    /// Moves a piece. Returns false if it is not one of those that may move next.
    pub fn move_piece(&self, piece: &Piece) -> bool {
        self.lock().move_piece(piece)
    }

    /// Changes a port's state. Its card's contexts hear when it becomes, or stops being, active.
    pub fn set_port_state(&self, card: CardId, port: u8, state: PortState) -> Result<(), Errno> {
        self.lock().set_port_state(card.0, port, state)
    }

    /// Loses all packets between a port and other ports, or stops doing so. Nobody is told.
    pub fn set_link_cut(&self, card: CardId, port: u8, is_cut: bool) -> Result<(), Errno> {
        self.lock().cards[card.0].port_mut(port)?.is_cut = is_cut;
        Ok(())
    }

    /// Changes an entry of a GID table. Queue pairs that used the old entry lose their path.
    pub fn set_gid(
        &self,
        card: CardId,
        port: u8,
        index: u8,
        gid: Option<Gid>,
    ) -> Result<(), Errno> {
        self.lock().set_gid(card.0, port, index, gid)
    }

    /// Crashes a card's host: its queue pairs fail, and peers hear nothing more from them.
    /// New queue pairs work, as after a reboot.
    pub fn kill(&self, card: CardId) {
        self.lock().kill(card.0);
    }

    /// Stops or resumes a card's programs, as seen from outside: the card still answers peers,
    /// but nothing that is posted meanwhile takes effect.
    pub fn freeze(&self, card: CardId, frozen: bool) {
        self.lock().freeze(card.0, frozen);
    }

    /// Fails one work request of a card, after `skip` others have started.
    pub fn fail_work(&self, card: CardId, skip: u64, syndrome: Syndrome) {
        self.lock().cards[card.0].doomed = Some((skip, syndrome));
    }

    /// Fails one command that opens, creates, registers or connects, after `skip` others.
    /// `None` calls it off. Returns whether an earlier such failure was still to come.
    pub fn fail_set_up(&self, failure: Option<(u64, Errno)>) -> bool {
        std::mem::replace(&mut self.lock().faults.set_up, failure).is_some()
    }

    /// Makes the cards break their promises for one message in every `period`.
    pub fn sabotage(&self, sabotage: Option<Sabotage>, period: u64) {
        self.lock().faults.set_sabotage(sabotage, period);
    }

    /// The objects alive on a card.
    pub fn objects(&self, card: CardId) -> Objects {
        self.lock().objects(card.0)
    }

    /// What a card has sent.
    pub fn traffic(&self, card: CardId) -> Traffic {
        self.lock().cards[card.0].traffic
    }

    /// Takes the mistakes that the checker has found. It names each kind once for each queue.
    pub fn take_findings(&self) -> Vec<Finding> {
        self.lock().take_findings()
    }

    /// Takes only those made on `cards`, and numbers each card by its place among them.
    pub(crate) fn take_findings_on(&self, cards: &[CardId]) -> Vec<Finding> {
        let place = |finding: &Finding| cards.iter().position(|card| card.0 == finding.card);
        let mut engine = self.lock();
        let theirs = engine.findings.extract_if(.., |finding| place(finding).is_some());
        theirs.filter_map(|finding| Some(Finding { card: place(&finding)?, ..finding })).collect()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Engine> {
        if let Ok(engine) = self.0.engine.try_lock() {
            return engine;
        }
        self.0.waiting.fetch_add(1, Ordering::Relaxed);
        let engine = self.0.engine.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
        engine
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fabric").finish_non_exhaustive()
    }
}

/// The cards' thread. A doorbell is a plain store that wakes nobody, so it has to poll: eagerly
/// just after work, when more is likely, and then ever more rarely. It sleeps and never yields:
/// a yield gives a spinning program a whole time slice, while a sleeper gets the core back.
fn run(shared: &Weak<Shared>) {
    const SHORTEST_NAP: Duration = Duration::from_micros(20);
    const LONGEST_NAP: Duration = Duration::from_millis(4);

    let mut nap = SHORTEST_NAP;
    while let Some(shared) = shared.upgrade() {
        let busy = shared.engine.lock().unwrap_or_else(PoisonError::into_inner).step();
        let wanted = shared.waiting.load(Ordering::Relaxed) > 0;
        drop(shared);
        if busy {
            nap = SHORTEST_NAP;
            if wanted {
                thread::sleep(SHORTEST_NAP);
            }
        } else {
            thread::sleep(nap);
            nap = (nap + nap / 8).min(LONGEST_NAP);
        }
    }
}
