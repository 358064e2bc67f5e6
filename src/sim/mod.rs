//! A software ConnectX, for testing programs without a card.
//!
//! Its devices are on the direct path: it consumes the WQEs that the library writes, after the
//! doorbells that it rings, and writes real CQEs. From a seed it does whatever a card may legally
//! do, it fails on request, and it names mistakes. `docs/simulator.md` has the whole of it.
//!
//! ```
//! use bluebell::sim::{Chaos, Simulator};
//! use bluebell::{Access, Inline, QueueOptions, op};
//!
//! let sim = Simulator::builder().stepped().seed(7).chaos(Chaos::all()).build();
//! let device = sim.device()?;
//! let (worker, domain) = (device.worker()?, device.domain()?);
//! let mut ours = worker.queue_pair(&domain, &QueueOptions::new())?;
//! let mut theirs = worker.queue_pair(&domain, &QueueOptions::new())?;
//! ours.connect(&theirs.address())?;
//! theirs.connect(&ours.address())?;
//!
//! let target = domain.region(5, Access::REMOTE_WRITE)?;
//! ours.post(op::write(Inline(b"hello"), target.remote()))?;
//! sim.settle();
//!
//! let mut landed = [0; 5];
//! target.read(0, &mut landed)?;
//! assert_eq!(&landed, b"hello");
//! assert_eq!(sim.take_findings(), []);
//! # Ok::<(), bluebell::Error>(())
//! ```

mod card;
mod convert;
mod datagram;
mod dma_buf;
mod events;
mod host;
mod options;
mod orders;
mod provider;
mod replay;
mod rings;

pub use bluebell_sim::description::DescriptionError;
pub use bluebell_sim::{
    Chaos, Finding, Grain, Mistake, Objects, Piece, Sabotage, Syndrome, Traffic,
};
pub use card::Card;
pub use host::{Host, HostDescription};
pub use options::{CardOptions, SimulatorBuilder};
pub use orders::Orders;

use crate::{Device, Error, Instant};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_sim::{Config, Errno, Fabric, description};
use core::time::Duration;
use replay::Replay;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A network of software cards. Clones share it, and it lasts as long as any of its devices.
#[derive(Clone, Debug)]
pub struct Simulator {
    fabric: Fabric,
    /// `None` unless it is stepped.
    replay: Option<Arc<Replay>>,
    defaults: CardOptions,
    cards: Arc<Mutex<Vec<Card>>>,
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulator {
    /// A well-behaved network that runs on its own thread, in real time.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// A well-behaved network that runs only when told to, on a virtual clock.
    /// See [`SimulatorBuilder::stepped`].
    pub fn stepped(seed: u64) -> Self {
        Self::builder().stepped().seed(seed).build()
    }

    /// Chooses how it runs and what its cards are like.
    pub fn builder() -> SimulatorBuilder {
        SimulatorBuilder::default()
    }

    fn start(config: Config, defaults: CardOptions) -> Self {
        let replay = config.stepped.then(|| Arc::new(Replay::new(config.seed)));
        // Without a thread of its own it still runs whenever a worker relaxes.
        let fabric = Fabric::new(config.clone()).unwrap_or_else(|_| Fabric::without_thread(config));
        Self { fabric, replay, defaults, cards: Arc::default() }
    }

    /// Plugs in another card, as the builder described it, and opens it.
    pub fn device(&self) -> Result<Device, Error> {
        self.add_card(&self.defaults)?.open()
    }

    /// Plugs in a card of its own kind.
    pub fn add_card(&self, options: &CardOptions) -> Result<Card, Error> {
        let mut cards = lock(&self.cards);
        let mut host = description::Host::with_one_port(convert::link_layer(options.link_layer));
        host.devices[0].name = format!("sim_{}", cards.len());
        let mut hardware = self.build(&cards, &host)?;
        convert::adjust_port(&mut hardware.cards[0].ports[0], options);
        Ok(self.plug_in(&mut cards, hardware, options)?.cards.remove(0))
    }

    /// Plugs in a host's cards. The description decides their identity and their ports, and
    /// [`SimulatorBuilder::cards`] the rest. Addresses that it leaves out are made unique.
    pub fn add_host(&self, description: &HostDescription) -> Result<Host, Error> {
        let mut cards = lock(&self.cards);
        let hardware = self.build(&cards, &description.0)?;
        self.plug_in(&mut cards, hardware, &self.defaults)
    }

    fn build(
        &self,
        cards: &[Card],
        host: &description::Host,
    ) -> Result<description::Hardware, Error> {
        Error::check_range("the number of cards", cards.len() + host.devices.len(), 0..=256)?;
        host.build(&self.fabric.cards(), &|_| None).map_err(|_| Error::Invalid {
            field: "the description",
            problem: "gives a port a LID or a GID that another host has on the same network",
        })
    }

    fn plug_in(
        &self,
        cards: &mut Vec<Card>,
        hardware: description::Hardware,
        options: &CardOptions,
    ) -> Result<Host, Error> {
        let (first, interfaces) = (cards.len(), Arc::new(hardware.interfaces));
        for config in hardware.cards {
            cards.push(Card::plug_in(self, convert::card(config, options)?, options, &interfaces));
        }
        Ok(Host { cards: cards[first..].into() })
    }

    /// The card that `device` is on, if it is one of this network's.
    pub fn card_of(&self, device: &Device) -> Option<Card> {
        lock(&self.cards).iter().find(|card| card.has_opened(device)).cloned()
    }

    /// Lets every card take one turn, and says whether any has more to do at once. A virtual clock
    /// moves on by a microsecond.
    pub fn step(&self) -> bool {
        self.fabric.step()
    }

    /// Steps until all that is left waits for a timeout, a held piece or the program.
    pub fn settle(&self) {
        self.fabric.settle();
    }

    /// Runs the cards until the clock has moved on by `time`. No worker is polled meanwhile.
    pub fn advance(&self, time: Duration) {
        self.fabric.advance(time);
    }

    /// The time since it started. If it is stepped, its devices' workers tell the same time.
    pub fn now(&self) -> Instant {
        Instant::default() + self.fabric.now()
    }

    /// Changes the liberties that the cards take from now on.
    pub fn set_chaos(&self, chaos: Chaos) {
        self.fabric.set_chaos(chaos);
    }

    /// Makes each WRITE and READ that starts from now on wait, cut up at `grain`, until the test
    /// moves its pieces. Unfenced work may overtake a held READ.
    pub fn hold(&self, grain: Grain) {
        self.fabric.hold(Some(grain));
    }

    /// Stops holding, and lets what is held go on.
    pub fn release(&self) {
        self.fabric.hold(None);
    }

    /// Settles, then lists the held pieces that the cards' promises allow to move next.
    pub fn pieces(&self) -> Vec<Piece> {
        self.fabric.pieces()
    }

    /// Moves one of [`pieces`](Self::pieces), or returns false if it is no longer among them.
    pub fn move_piece(&self, piece: &Piece) -> bool {
        self.fabric.move_piece(piece)
    }

    /// Moves every held piece, in the order that this run of `orders` gives, and calls `between`
    /// after each: the place for the CPU to look at memory, or to change it.
    pub fn deliver(&self, orders: &mut Orders, mut between: impl FnMut(&mut Orders, &Piece)) {
        loop {
            let pieces = self.pieces();
            let Some(piece) = pieces.get(orders.choose(pieces.len())) else { return };
            self.move_piece(piece);
            between(orders, piece);
        }
    }

    /// Fails one set-up call with `errno`, after `skip` others on any card have succeeded. These
    /// are the calls that open, create, register and connect.
    pub fn fail_set_up(&self, skip: u64, errno: i32) {
        self.fabric.fail_set_up(Some((skip, Errno(errno))));
    }

    /// Calls off that failure, and says whether it was still to come.
    pub fn cancel_set_up_failure(&self) -> bool {
        self.fabric.fail_set_up(None)
    }

    /// Makes the cards break their promises for one message in every `period`, or with `None`
    /// keep them again.
    pub fn sabotage(&self, sabotage: Option<Sabotage>, period: u64) {
        self.fabric.sabotage(sabotage, period);
    }

    /// Takes the mistakes that the checker has found. It names each kind once for each queue pair.
    pub fn take_findings(&self) -> Vec<Finding> {
        self.fabric.take_findings()
    }
}

/// A test that panics must still be able to drop its devices.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
