//! What the threads share.

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};

use bluebell::Placement;
use bluebell::mailbox::Arrival;
use bluebell::sim::{Card, CardOptions, Simulator};

use crate::host::Invitation;

const PLACEMENTS: [Placement; 4] = [
    Placement::Within128Bytes,
    Placement::Unordered,
    Placement::WholeMessage,
    Placement::Within128Bytes,
];

pub const HOSTS: usize = PLACEMENTS.len();

/// The first hosts are never killed, and the connections between them last for the whole run.
pub const STEADY_HOSTS: usize = 2;

pub struct World {
    pub seed: u64,
    pub sim: Simulator,
    pub hosts: Vec<Host>,
    /// Payloads are cut from this.
    pub noise: Vec<u8>,
    pub totals: Totals,
    pub is_stopping: AtomicBool,
}

pub struct Host {
    pub card: Card,
    /// Stands in for the side channel of the handshake.
    pub door: Sender<Invitation>,
    /// Asks its thread to stop for a while. Its card goes on.
    pub is_to_freeze: AtomicBool,
    /// Goes up before and after each kill, so it is odd while the host is down.
    life: AtomicU64,
}

impl Host {
    pub fn life(&self) -> u64 {
        self.life.load(SeqCst)
    }

    /// Waits until a kill that is under way has ended, and gives the life that follows.
    pub fn settled_life(&self) -> u64 {
        loop {
            match self.life() {
                life if life % 2 == 0 => return life,
                _ => std::thread::sleep(crate::host::NAP),
            }
        }
    }

    pub fn kill(&self) {
        self.life.fetch_add(1, SeqCst);
        self.card.kill();
        self.life.fetch_add(1, SeqCst);
    }
}

impl World {
    /// Also gives each host's end of its door.
    pub fn new(seed: u64) -> (Self, Vec<Receiver<Invitation>>) {
        let sim = Simulator::builder().seed(seed).build();
        let host = |&placement| {
            let card = sim.add_card(&CardOptions::new().placement(placement)).unwrap();
            let (door, inbox) = mpsc::channel();
            (Host { card, door, is_to_freeze: false.into(), life: AtomicU64::new(0) }, inbox)
        };
        let (hosts, inboxes) = PLACEMENTS.iter().map(host).unzip();
        let mut noise = vec![0; 1 << 17];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        let (totals, is_stopping) = Default::default();
        (Self { seed, sim, hosts, noise, totals, is_stopping }, inboxes)
    }
}

#[derive(Default)]
pub struct Totals {
    /// In the order of `Arrival::ALL`.
    mailbox_messages: [AtomicU64; 3],
    pub requests_and_replies: AtomicU64,
    pub stream_items: AtomicU64,
    pub over_links: AtomicU64,
    pub broadcast: AtomicU64,
    pub switches: AtomicU64,
    pub recovered: AtomicU64,
    /// Those of the mailbox messages that came through a fan-in.
    pub fanned_in: AtomicU64,
    pub calls_cancelled: AtomicU64,
    pub zero_copy_calls: AtomicU64,
    pub budgeted_calls: AtomicU64,
    pub budget_stalls: AtomicU64,
    pub bytes_in_pieces: AtomicU64,
    pub freezes: AtomicU64,
    pub snapshots: AtomicU64,
    pub partial_messages: AtomicU64,
    pub mixed_snapshots: AtomicU64,
    pub connections: AtomicU64,
    pub closes: AtomicU64,
    pub aborts: AtomicU64,
    pub kills: AtomicU64,
    pub unacknowledged: AtomicU64,
}

impl Totals {
    pub fn mailbox_messages(&self, arrival: Arrival) -> &AtomicU64 {
        &self.mailbox_messages[Arrival::ALL.iter().position(|mode| *mode == arrival).unwrap()]
    }

    pub fn messages(&self) -> u64 {
        let others =
            [&self.requests_and_replies, &self.stream_items, &self.over_links, &self.broadcast];
        self.mailbox_messages.iter().chain(others).map(|count| count.load(Relaxed)).sum()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "messages checked: {}", self.messages())?;
        for &arrival in Arrival::ALL {
            writeln!(f, "  {arrival}: {}", self.mailbox_messages(arrival).load(Relaxed))?;
        }
        [
            ("  RPC requests and replies", &self.requests_and_replies),
            ("  stream items", &self.stream_items),
            ("  over a resumable link", &self.over_links),
            ("  from a broadcast", &self.broadcast),
            ("times that the link changed paths", &self.switches),
            ("multicast messages recovered", &self.recovered),
            ("messages that came through a fan-in", &self.fanned_in),
            ("calls cancelled", &self.calls_cancelled),
            ("zero-copy calls checked", &self.zero_copy_calls),
            ("large replies checked under a budget", &self.budgeted_calls),
            ("waits for room in a budget", &self.budget_stalls),
            ("bytes that went in pieces", &self.bytes_in_pieces),
            ("snapshots checked", &self.snapshots),
            ("polls that met a partly placed message", &self.partial_messages),
            ("READs that met an update", &self.mixed_snapshots),
            ("connections", &self.connections),
            ("closes", &self.closes),
            ("aborts", &self.aborts),
            ("hosts frozen", &self.freezes),
            ("hosts killed", &self.kills),
            ("unacknowledged messages cut off by those aborts and kills", &self.unacknowledged),
        ]
        .iter()
        .try_for_each(|(name, count)| writeln!(f, "{name}: {}", count.load(Relaxed)))
    }
}
