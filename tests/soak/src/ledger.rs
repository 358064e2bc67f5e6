//! What the two ends of one connection know of each other behind the library's back.

use std::fmt::{self, Display};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bluebell::mailbox::Arrival;
use fastrand::Rng;

use crate::world::{STEADY_HOSTS, World};

/// The most messages that a ring holds.
pub const SLOTS: usize = 128;

/// A connection on which nothing arrives for this long has lost a message.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Typed(Arrival),
    Records(Arrival),
    /// A typed mailbox whose responder reads it through a fan-in.
    FannedIn(Arrival),
    Rpc(Arrival),
    Snapshot,
    /// RPC with large payloads, to a server that the responder's host shares among its peers.
    Blocks,
}

/// The initiator's part of each pair is first.
pub struct Ledger {
    pub kind: Kind,
    seed: u64,
    hosts: [usize; 2],
    lives: [OnceLock<u64>; 2],
    is_aborted: AtomicBool,
    first_to_leave: Mutex<Option<Account>>,
}

/// What one end of a mailbox has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub sent: u64,
    pub received: u64,
    /// Whether it was told that there is no more to receive.
    pub saw_close: bool,
}

impl Ledger {
    pub fn new(kind: Kind, seed: u64, hosts: [usize; 2]) -> Arc<Self> {
        let (lives, is_aborted, first_to_leave) = Default::default();
        Arc::new(Self { kind, seed, hosts, lives, is_aborted, first_to_leave })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    GoOn,
    Close,
    Abort,
}

/// One end's view of a ledger.
pub struct Side<'w> {
    pub world: &'w World,
    pub ledger: Arc<Ledger>,
    pub random: Rng,
    pub account: Account,
    /// Whether the last poll brought something.
    pub is_busy: bool,
    index: usize,
    /// How many things it is still to receive, and how it then ends.
    fate: (u64, Plan),
    idle_since: Option<Instant>,
}

impl<'w> Side<'w> {
    /// End `index` of a connection, on a host in this `life`.
    pub fn new(world: &'w World, ledger: Arc<Ledger>, index: usize, life: u64) -> Self {
        ledger.lives[index].set(life).unwrap();
        let mut random = Rng::with_seed(ledger.seed + index as u64);
        let is_steady = ledger.hosts.iter().all(|host| *host < STEADY_HOSTS);
        let longest = 1 << random.u32(4..24);
        let span = if is_steady { u64::MAX } else { random.u64(1..longest) };
        let fate = (span, if random.bool() { Plan::Close } else { Plan::Abort });
        let account = Account::default();
        Self { world, ledger, random, account, is_busy: false, index, fate, idle_since: None }
    }

    pub fn is_initiator(&self) -> bool {
        self.index == 0
    }

    /// The generator that decides all of this end's message `number`.
    pub fn ours(&self, number: u64) -> Rng {
        self.message(self.index, number)
    }

    /// The same for the peer's.
    pub fn theirs(&self, number: u64) -> Rng {
        self.message(1 - self.index, number)
    }

    fn message(&self, sender: usize, number: u64) -> Rng {
        Rng::with_seed(self.ledger.seed ^ (2 * number + sender as u64))
    }

    /// Counts things that arrived and were right.
    pub fn count(&mut self, total: &AtomicU64, count: u64) {
        total.fetch_add(count, Relaxed);
        self.fate.0 = self.fate.0.saturating_sub(count);
        self.is_busy |= count > 0;
    }

    /// What to do now. An abort must follow at once.
    pub fn plan(&mut self) -> Plan {
        match self.fate {
            (0, Plan::Abort) => {
                if !self.ledger.is_aborted.swap(true, SeqCst) {
                    self.world.totals.aborts.fetch_add(1, Relaxed);
                }
                Plan::Abort
            }
            (0, _) => Plan::Close,
            _ if self.world.is_stopping.load(Relaxed) => {
                self.fate = (0, Plan::Close);
                Plan::Close
            }
            _ => Plan::GoOn,
        }
    }

    /// Whether either end was aborted or killed.
    pub fn is_disrupted(&self) -> bool {
        let Ledger { hosts, lives, is_aborted, .. } = &*self.ledger;
        let has_died = |end: usize| {
            lives[end].get().is_some_and(|life| *life != self.world.hosts[hosts[end]].life())
        };
        is_aborted.load(SeqCst) || has_died(0) || has_died(1)
    }

    /// Only an abort or a kill may end a connection with an error.
    pub fn excuse(&self, error: impl Display) {
        assert!(self.is_disrupted(), "{self} failed for no reason: {error}");
    }

    /// For an end that only sends, and whose peer watches the progress.
    pub fn expect_nothing(&mut self) {
        self.idle_since = None;
    }

    pub fn check_progress(&mut self) {
        if self.is_busy {
            self.idle_since = None;
        } else if self.idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            panic!("{self} has lost a message, and is stuck at {:?}", self.account);
        }
    }
}

/// The second end to leave settles the accounts. Each message was checked against its place in the
/// sequence, so what is missing can only be a suffix.
impl Drop for Side<'_> {
    fn drop(&mut self) {
        let ours = self.account;
        let Some(theirs) = self.ledger.first_to_leave.lock().unwrap().replace(ours) else { return };
        let (totals, is_disrupted) = (&self.world.totals, self.is_disrupted());
        totals.closes.fetch_add((!is_disrupted).into(), Relaxed);
        for (sender, receiver) in [(ours, theirs), (theirs, ours)] {
            // Credit acknowledges all but the last ring of messages.
            let most = if is_disrupted && !receiver.saw_close { SLOTS as u64 } else { 0 };
            let missing = sender.sent.checked_sub(receiver.received).filter(|count| *count <= most);
            let missing =
                missing.unwrap_or_else(|| panic!("{self}: {sender:?} became {receiver:?}"));
            totals.unacknowledged.fetch_add(missing, Relaxed);
        }
    }
}

impl Display for Side<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ledger { kind, hosts, .. } = &*self.ledger;
        write!(f, "host {}'s {kind:?} with host {}", hosts[self.index], hosts[1 - self.index])
    }
}
