//! How a simulator runs, and what its cards are like.

use super::{Chaos, Simulator};
use crate::{GidEntry, LinkLayer, Mtu, Placement};
use alloc::vec::Vec;
use bluebell_sim::Config;

/// Sets up a [`Simulator`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SimulatorBuilder {
    config: Config,
    cards: CardOptions,
}

impl Default for SimulatorBuilder {
    fn default() -> Self {
        Self { config: Config { strict: true, ..Config::default() }, cards: CardOptions::new() }
    }
}

impl SimulatorBuilder {
    /// Decides every choice that the cards make and, if it is [stepped](Self::stepped), the library's
    /// random numbers. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = seed;
        self
    }

    /// Starts no thread. The cards run only in [`Simulator::step`] and its like, and in
    /// [`Worker::relax`](crate::Worker::relax), and time is virtual. Used from one thread, a run
    /// then replays from its seed, within the limits that `docs/simulator.md` gives.
    pub fn stepped(mut self) -> Self {
        self.config.stepped = true;
        self
    }

    /// The legal liberties that the cards take. The default is none.
    pub fn chaos(mut self, chaos: Chaos) -> Self {
        self.config.chaos = chaos;
        self
    }

    /// What the cards of [`Simulator::device`] and [`Simulator::add_host`] are like.
    pub fn cards(mut self, cards: CardOptions) -> Self {
        self.cards = cards;
        self
    }

    /// Starts it.
    pub fn build(self) -> Simulator {
        Simulator::start(self.config, self.cards)
    }
}

/// What a card can do. It has one port, unless it is part of a [`Host`](super::Host).
#[derive(Clone, Debug)]
#[must_use]
pub struct CardOptions {
    pub(super) placement: Placement,
    pub(super) write_combining: bool,
    pub(super) thread_domains: usize,
    pub(super) cqe_size: usize,
    pub(super) max_inline: usize,
    pub(super) link_layer: LinkLayer,
    pub(super) mtu: Mtu,
    pub(super) read_depth: u8,
    pub(super) gids: Option<Vec<GidEntry>>,
    pub(super) memlock: Option<u64>,
    pub(super) reuse_keys: bool,
    pub(super) windows: bool,
    pub(super) timestamps: bool,
}

impl Default for CardOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl CardOptions {
    /// A RoCE card with the defaults that each method gives.
    pub fn new() -> Self {
        Self {
            placement: Placement::WholeMessage,
            write_combining: true,
            thread_domains: 64,
            cqe_size: 64,
            max_inline: 972,
            link_layer: LinkLayer::Ethernet,
            mtu: Mtu::Bytes4096,
            read_depth: 16,
            gids: None,
            memlock: None,
            reuse_keys: true,
            windows: true,
            timestamps: true,
        }
    }

    /// The order that it promises, and under chaos the only order that it keeps. The default is
    /// [`Placement::WholeMessage`].
    pub fn placement(mut self, placement: Placement) -> Self {
        self.placement = placement;
        self
    }

    /// Whether its registers can take BlueFlame copies, which is the default.
    pub fn write_combining(mut self, available: bool) -> Self {
        self.write_combining = available;
        self
    }

    /// The private registers of each open device; 64 by default. Further workers share 12 others.
    pub fn thread_domains(mut self, count: usize) -> Self {
        self.thread_domains = count;
        self
    }

    /// Bytes in a CQE: 64, the default, or 128.
    pub fn cqe_size(mut self, bytes: usize) -> Self {
        self.cqe_size = bytes;
        self
    }

    /// The most inline data that it grants a queue pair; 972 bytes by default, and at most.
    pub fn max_inline(mut self, bytes: usize) -> Self {
        self.max_inline = bytes;
        self
    }

    /// What its port speaks; Ethernet by default. Only like ports reach each other.
    pub fn link_layer(mut self, link_layer: LinkLayer) -> Self {
        self.link_layer = link_layer;
        self
    }

    /// Its port's MTU; 4096 bytes by default.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = mtu;
        self
    }

    /// The READs and atomics that a queue pair may have outstanding either way; 16 by default.
    pub fn read_depth(mut self, depth: u8) -> Self {
        self.read_depth = depth;
        self
    }

    /// Fills a slot of its GID table, which then has only the slots so given. By default a RoCE
    /// port has a link-local and an IPv4 address, each as v1 and v2, in slots 0 to 3.
    pub fn gid(mut self, index: u8, gid: crate::Gid, kind: crate::GidType) -> Self {
        self.gids.get_or_insert_default().push(GidEntry::new(index, gid, kind));
        self
    }

    /// The bytes that each open device may pin, like `ulimit -l`. There is no limit by default.
    pub fn memlock(mut self, bytes: u64) -> Self {
        self.memlock = Some(bytes);
        self
    }

    /// Whether a new region gets the very key of the last one dropped, which is the default, and
    /// can happen under Linux. Otherwise a key returns only after 256 registrations.
    pub fn reuse_keys(mut self, reuse: bool) -> Self {
        self.reuse_keys = reuse;
        self
    }

    /// Whether it has [memory windows](crate::Window), which is the default.
    pub fn windows(mut self, available: bool) -> Self {
        self.windows = available;
        self
    }

    /// Whether it stamps completions with its [clock](crate::DeviceClock), which is the default.
    pub fn timestamps(mut self, available: bool) -> Self {
        self.timestamps = available;
        self
    }
}
