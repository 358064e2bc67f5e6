//! A queue pair's state, and how it fails.
#![allow(unsafe_code)]

use super::batch::Mode;
use super::counters::Counters;
use super::cq::Cq;
use super::direct::{DirectSend, FAST_UNITS};
use super::ledger::Ledger;
use super::merge::Mergeable;
use super::receive::{Backlog, Receives};
use super::verbs::VerbsSend;
use super::{Home, QueueLimits};
use crate::device::Object;
use crate::memory::DomainId;
use crate::provider::{Handle, Provider};
use crate::{Cause, Domain, Error, Failure};
use alloc::rc::Rc;
use alloc::sync::Arc;
use bluebell_mlx5::cqe::QueueWord;
use bluebell_mlx5::prefetch;
use core::cell::{Cell, RefCell};
use core::mem::offset_of;
use core::ptr;

pub(super) enum Sender {
    Direct(DirectSend),
    Verbs(VerbsSend),
}

/// Positions up to which work can be posted with no further thought.
///
/// Each folds the queue's state, its room, the next signal that is due and more into one number,
/// and is zero when its way of posting is ruled out. One may be too low, since completions do not
/// raise it; the general path then works it out afresh.
#[derive(Default)]
pub(super) struct Gates {
    /// Any work, on either path.
    pub any: Cell<u64>,
    /// Work in a direct batch, without crossing the ring's end.
    pub batch: Cell<u64>,
    /// A lone inline WQE by BlueFlame, likewise.
    pub inline: Cell<u64>,
    /// Any other lone WQE by BlueFlame, likewise.
    pub pointer: Cell<u64>,
}

/// Where to look for a send queue's next completion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendPoll {
    /// In the completion ring; only on the direct path.
    Ring,
    /// In the verbs completion queue.
    Verbs,
    /// First in the ledger, which may have taken CQEs in.
    Ledger,
}

/// Everything that a queue pair is. It is all in cells, because polling one queue pair can deliver
/// completions to another that shares its completion queue.
#[repr(C, align(64))]
pub(crate) struct Core {
    /// First, so that it is destroyed before anything that it uses.
    pub(super) object: RefCell<Object>,

    // All that a receive needs lies together, since with many queue pairs it is seldom cached.
    pub(super) receives: Rc<Receives>,
    pub(super) arrivals: Backlog,
    pub(super) receive_cq: Rc<Cq>,
    pub(super) counters: Arc<Counters>,
    pub(super) token: Cell<u64>,
    pub(super) number: u32,
    /// The number as a CQE carries it.
    pub(super) queue_word: QueueWord,
    pub(super) failure: Cell<Option<Failure>>,
    /// Whether it is on the worker's list of ready queue pairs.
    pub(super) listed: Cell<bool>,
    /// Whether the peer of its connection is known to have closed.
    pub(crate) peer_closed: Cell<bool>,
    pub(super) home: Rc<Home>,

    pub(super) gates: Gates,
    pub(super) ledger: Ledger,
    pub(super) sender: Sender,
    pub(super) limits: Cell<QueueLimits>,
    pub(super) domain_id: DomainId,
    pub(super) mode: Cell<Mode>,
    pub(super) send_poll: Cell<SendPoll>,
    /// Whether READs and atomics need no more care than other work.
    pub(super) plain_fetches: Cell<bool>,
    pub(super) auto_fence: bool,
    pub(super) connected: Cell<bool>,
    pub(super) send_cq: Rc<Cq>,
    pub(super) mergeable: Cell<Option<Mergeable>>,
    /// With `auto_fence`, the end of the newest READ or atomic that no fence follows.
    pub(super) unfenced_until: Cell<u64>,
    /// Whether it was to be abandoned while a batch was open. Polling its sends then does that.
    pub(super) abandon_due: Cell<bool>,
    /// Whether a post was answered "full", so that room alone is news to the caller.
    pub(super) stalled: Cell<bool>,
    /// The entries of `send_cq` that are promised to this queue pair.
    pub(super) send_entries: usize,
    pub(super) domain: Domain,
}

/// An `Rc<Core>` that also points straight at the core, which saves the inlined paths an offset.
pub(super) struct Held {
    pub rc: Rc<Core>,
    core: *const Core,
}

impl From<Rc<Core>> for Held {
    fn from(rc: Rc<Core>) -> Self {
        Self { core: Rc::as_ptr(&rc), rc }
    }
}

impl core::ops::Deref for Held {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        // SAFETY: `rc` keeps the core alive, and nothing has it mutably.
        unsafe { &*self.core }
    }
}

impl Core {
    pub(super) fn provider(&self) -> &dyn Provider {
        self.domain.device().provider()
    }

    pub(crate) fn handle(&self) -> Handle {
        self.object.borrow().handle()
    }

    pub(crate) fn token(&self) -> u64 {
        self.token.get()
    }

    #[inline(always)]
    pub(super) fn prefetch_for_receiving(&self) {
        prefetch(ptr::from_ref(self).cast::<[u8; offset_of!(Core, gates)]>());
    }

    /// The receives that have been polled.
    pub(crate) fn received(&self) -> u64 {
        self.counters.received.get()
    }

    /// Whether a receiver would find nothing that the worker has not still to report.
    #[inline]
    pub(crate) fn has_no_news(&self) -> bool {
        self.arrivals.is_empty() && self.failure.get().is_none() && !self.peer_closed.get()
    }

    /// Whether a WRITE, SEND or atomic posted now could overtake a READ or atomic.
    #[inline(always)]
    pub(super) fn needs_fence(&self) -> bool {
        self.auto_fence && self.unfenced_until.get() > self.ledger.completed_until()
    }

    /// Works out the gates for work from `position` on.
    #[inline(never)]
    pub(super) fn open_gates(&self, position: u64) {
        let usable = self.connected.get() && self.failure.get().is_none();
        let any =
            if usable { self.ledger.room_until().min(self.ledger.unsignaled_until()) } else { 0 };
        self.gates.any.set(any);
        let Sender::Direct(direct) = &self.sender else { return };
        let lap = direct.ring.lap(position);
        direct.lap.set(lap);
        let simple = if self.needs_fence() { 0 } else { any.min(lap.end()) };
        let open_if = |condition: bool| if condition { simple } else { 0 };
        self.gates.batch.set(open_if(!matches!(self.mode.get(), Mode::Merging)));
        self.gates.inline.set(open_if(direct.blueflames(FAST_UNITS, true)));
        self.gates.pointer.set(open_if(direct.blueflames(FAST_UNITS, false)));
    }

    /// Records a failure. The first one stands, unless it was only the symptom of a later one.
    #[cold]
    pub(super) fn note_failure(&self, failure: Failure) {
        let symptom = |failure: Failure| matches!(failure.cause(), Cause::Flushed | Cause::Stopped);
        match self.failure.get() {
            Some(first) if !symptom(first) || symptom(failure) => {}
            _ => self.failure.set(Some(if symptom(failure) {
                Failure::new(Cause::Stopped)
            } else {
                failure
            })),
        }
        self.send_poll.set(SendPoll::Ledger);
        // This closes them all, so it does not matter that an open batch is further on.
        self.open_gates(self.ledger.producer.get());
    }

    /// Counts and records a CQE's failure.
    #[cold]
    pub(super) fn note_failed_work(&self, failure: Failure) {
        if failure.cause() == Cause::Flushed {
            &self.counters.flushed
        } else {
            &self.counters.errors
        }
        .add(1);
        if self.failure.get().is_none() {
            // Even to one who is polling its receives: the sends have yet to be ended.
            self.notify();
        }
        self.note_failure(failure);
    }

    /// The first real error, if the queue pair has failed.
    #[inline]
    pub(crate) fn failure(&self) -> Option<Failure> {
        if self.failure.get()?.cause() == Cause::Stopped {
            // A flush on one completion queue can be polled before its cause on the other.
            self.gather();
        }
        self.failure.get()
    }

    /// Takes in every CQE that waits on either completion queue.
    pub(crate) fn gather(&self) {
        self.send_cq.dispatch_all();
        self.receive_cq.dispatch_all();
    }

    /// Puts the queue pair on the worker's list of ready ones.
    #[inline]
    pub(crate) fn notify(&self) {
        if !self.listed.replace(true) {
            self.home.list_as_ready(self.number);
        }
    }

    /// Whether the queue pair is closed, or is a forked child's copy of its parent's. Timers can
    /// hold a core for longer than its queue pair lives.
    pub(super) fn is_out_of_reach(&self) -> bool {
        self.object.borrow().is_destroyed() || self.domain.device().is_inherited()
    }

    /// Fails the queue pair, and has the device flush its work.
    pub(crate) fn abort(&self) -> Result<(), Error> {
        if self.is_out_of_reach() {
            return Ok(());
        }
        self.gather();
        self.note_failure(Failure::new(Cause::Aborted));
        self.notify();
        self.provider().stop(self.handle()).or_else(|_| self.abandon())
    }

    /// Ends all outstanding work without the device's help, for when no flush can be expected.
    #[cold]
    pub(crate) fn abandon(&self) -> Result<(), Error> {
        if self.is_out_of_reach() {
            return Ok(());
        }
        // Each poll retries a reset that was refused, so only news may name the queue pair.
        if self.failure.get().is_none() {
            self.notify();
        }
        self.note_failure(Failure::new(Cause::Other));
        // A batch's closure can drive the worker. Its work is neither rung in nor in the ledger yet.
        if self.mode.get() != Mode::Idle {
            self.abandon_due.set(true);
            self.notify();
            return Ok(());
        }
        // A provider may purge a queue pair's CQEs on reset (`cq.c`, `__mlx5_cq_clean`).
        self.gather();
        self.provider().reset(self.handle())?;
        self.gather();
        self.connected.set(false);
        // SAFETY: a queue pair in RESET has no work, and its last CQEs were just taken in.
        unsafe {
            self.ledger.flush_all();
            self.receives.flush_all(&self.arrivals);
        }
        self.notify();
        Ok(())
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use crate::QueueOptions;
    use crate::sim::Simulator;

    #[test]
    fn a_queue_pair_that_cannot_be_reset_is_named_once() {
        let device = Simulator::stepped(0).device().unwrap();
        let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
        let queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
        device.provider().destroy(queue.core().handle()).unwrap();
        let named = [(); 2].map(|()| queue.core().abandon().is_err() && worker.poll().is_some());
        assert_eq!(named, [true, false]);
    }
}
