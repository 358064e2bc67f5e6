//! One of the device's completion queues, and the handing of each CQE to its queue pair.
//!
//! A queue pair can always take its CQEs in, since what they say is kept with the work that they
//! end. So a completion queue is never blocked by a queue pair that nobody polls.
#![allow(unsafe_code)]

use super::completion::Arrival;
use super::receive::Receives;
use super::state::SendPoll;
use super::{Core, Home};
use crate::device::Object;
use crate::provider::{Handle, Queue};
use crate::{Cause, Error, Failure};
use alloc::rc::Rc;
use alloc::vec::Vec;
use bluebell_mlx5::cqe::{Cqe64, Format, Kind, Ownership};
use bluebell_mlx5::{CompletionRing, prefetch};
use bluebell_sys as sys;
use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// The most CQEs that are read before any is handed over.
const BURST: usize = 32;

/// Which work a completion queue is for. Keeping the two apart keeps each poll free of the other's cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Sends,
    Receives,
}

/// What either path says of one piece of work.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub qpn: u32,
    /// The low bits of a send's position, or of a receive's number.
    pub counter: u16,
    pub arrival: Arrival,
}

/// The kinds of a successful receive's CQE run from this one to the next.
pub(super) const FIRST_ARRIVAL: Kind = Kind::WRITE_IMMEDIATE;
pub(super) const LAST_ARRIVAL: Kind = Kind::SEND_INVALIDATE;

/// Whether a CQE is a successful receive's, with its data in the buffer where it belongs.
#[inline(always)]
fn is_arrival(ownership: Ownership) -> bool {
    (FIRST_ARRIVAL.0..=LAST_ARRIVAL.0).contains(&ownership.kind().0)
        & (ownership.format() == Format::PLAIN)
}

/// Whether a CQE is a successful send's, likewise.
#[inline(always)]
fn is_success(ownership: Ownership) -> bool {
    (ownership.kind() == Kind::REQUESTER) & (ownership.format() == Format::PLAIN)
}

/// What a successful receive's CQE says.
#[inline(always)]
pub(super) fn arrival(kind: Kind, cqe: &Cqe64) -> Arrival {
    let has_immediate = matches!(kind, Kind::WRITE_IMMEDIATE | Kind::SEND_IMMEDIATE);
    Arrival {
        len: cqe.byte_count.get(),
        immediate: has_immediate.then_some(cqe.immediate.get()),
        is_write: kind == Kind::WRITE_IMMEDIATE,
        failure: None,
    }
}

fn failed(failure: Failure) -> Arrival {
    Arrival { failure: Some(failure), ..Arrival::default() }
}

/// A completion that verbs has given. A provider sets its status, ids and vendor error, and the
/// rest only for a success and as its flags say.
#[derive(Clone, Copy)]
pub(super) struct Polled<'a>(&'a MaybeUninit<sys::ibv_wc>);

impl<'a> Polled<'a> {
    #[inline(always)]
    pub fn next(
        queue: NonNull<sys::ibv_cq>,
        room: &'a mut MaybeUninit<sys::ibv_wc>,
    ) -> Option<Self> {
        // SAFETY: the queue is live, and there is room for one completion.
        (unsafe { sys::ibv_poll_cq(queue.as_ptr(), 1, room.as_mut_ptr()) } == 1)
            .then_some(Self(room))
    }

    #[inline(always)]
    pub fn is_success_of(self, qpn: u32) -> bool {
        let wc = self.0.as_ptr();
        // SAFETY: both fields are always set.
        unsafe { (*wc).status == sys::IBV_WC_SUCCESS && (*wc).qp_num == qpn }
    }

    #[inline(always)]
    pub fn report(self, side: Side) -> Report {
        let wc = self.0.as_ptr();
        // SAFETY: each field is read only where it is set.
        unsafe {
            let arrival = match ((*wc).status, side) {
                (sys::IBV_WC_SUCCESS, Side::Sends) => Arrival::default(),
                (sys::IBV_WC_SUCCESS, Side::Receives) => Arrival {
                    len: (*wc).byte_len,
                    immediate: ((*wc).wc_flags & sys::IBV_WC_WITH_IMM != 0)
                        .then(|| u32::from_be((*wc).imm_data)),
                    is_write: (*wc).opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM,
                    failure: None,
                },
                (status, _) => failed(Failure::from_verbs(status, (*wc).vendor_err)),
            };
            Report { qpn: (*wc).qp_num, counter: (*wc).wr_id as u16, arrival }
        }
    }
}

pub(crate) struct Cq {
    object: Object,
    pub(super) queue: Queue<CompletionRing, sys::ibv_cq>,
    side: Side,
    entries: usize,
    /// Entries that no queue has been promised. Promises cover every outstanding WQE, since even
    /// an unsignaled one has a CQE when it is flushed; so the queue cannot overrun.
    unpromised: Cell<usize>,
    /// The receive queues that complete here, once for each queue pair that uses them.
    receive_queues: RefCell<Vec<*const Receives>>,
    home: Rc<Home>,
}

impl Cq {
    pub(super) fn new(home: &Rc<Home>, side: Side, entries: usize) -> Result<Rc<Self>, Error> {
        let device = home.device();
        Error::check_range(
            "the completion queue's capacity",
            entries,
            1..=device.info().max_completions,
        )?;
        let (handle, queue) = device.provider().create_completion_queue(entries, home.channel())?;
        let cq = Rc::new(Self {
            object: Object::new(device, handle),
            queue,
            side,
            entries,
            unpromised: Cell::new(entries),
            receive_queues: RefCell::default(),
            home: Rc::clone(home),
        });
        home.add_cq(&cq);
        Ok(cq)
    }

    pub(crate) fn handle(&self) -> Handle {
        self.object.handle()
    }

    pub(super) fn is_of(&self, home: &Rc<Home>) -> bool {
        Rc::ptr_eq(&self.home, home)
    }

    pub(super) fn check_room(&self, needed: usize) -> Result<(), Error> {
        let available = self.unpromised.get();
        if needed <= available {
            Ok(())
        } else {
            Err(Error::CompletionQueueFull { needed, available })
        }
    }

    /// The entries that one more user of `receives` needs: none if it completes here already.
    pub(super) fn needed_by(&self, receives: &Receives) -> usize {
        if self.receive_queues.borrow().contains(&core::ptr::from_ref(receives)) {
            0
        } else {
            receives.depth
        }
    }

    /// Promises a queue pair its entries. The caller has checked that there is room.
    pub(super) fn attach(&self, core: &Core) {
        let needed = if self.side == Side::Sends {
            core.send_entries
        } else {
            self.needed_by(&core.receives)
        };
        self.unpromised.set(self.unpromised.get() - needed);
        if self.side == Side::Receives {
            self.receive_queues.borrow_mut().push(Rc::as_ptr(&core.receives));
        }
    }

    /// Takes the promise back, once the queue pair is destroyed and its last CQE has been read.
    pub(super) fn detach(&self, core: &Core) {
        let mut queues = self.receive_queues.borrow_mut();
        if let Some(index) = queues.iter().position(|&queue| queue == Rc::as_ptr(&core.receives)) {
            queues.swap_remove(index);
        }
        drop(queues);
        let freed = if self.side == Side::Sends {
            core.send_entries
        } else {
            self.needed_by(&core.receives)
        };
        self.unpromised.set(self.unpromised.get() + freed);
    }

    /// Asks for an event on the worker's channel when a CQE arrives. Poll afterwards: on verbs a
    /// CQE that was there already need not raise one.
    pub(crate) fn arm(&self) -> Result<(), Error> {
        match &self.queue {
            Queue::Direct(ring) => ring.arm(false),
            // SAFETY: the queue is live.
            Queue::Verbs(queue) => match unsafe { sys::ibv_req_notify_cq(queue.as_ptr(), 0) } {
                0 => {}
                errno => return Err(Error::Call { call: "ibv_req_notify_cq", errno }),
            },
        }
        Ok(())
    }

    /// Notes that the channel has given an event of this queue's.
    pub(crate) fn event_received(&self) {
        if let Queue::Direct(ring) = &self.queue {
            ring.event_received();
        }
    }

    #[inline(always)]
    fn next(&self) -> Option<Report> {
        match &self.queue {
            Queue::Direct(ring) => {
                let entry = ring.peek()?;
                let cqe = *entry.cqe();
                entry.consume();
                let succeeded = match self.side {
                    Side::Sends => is_success(cqe.ownership).then(Arrival::default),
                    Side::Receives => {
                        is_arrival(cqe.ownership).then(|| arrival(cqe.ownership.kind(), &cqe))
                    }
                };
                let failure = || {
                    failed(
                        cqe.error()
                            .map_or(Failure::new(Cause::Other), |cqe| Failure::from_cqe(&cqe)),
                    )
                };
                Some(Report {
                    qpn: cqe.queue.qpn(),
                    counter: cqe.wqe_counter.get(),
                    arrival: succeeded.unwrap_or_else(failure),
                })
            }
            Queue::Verbs(queue) => {
                Some(Polled::next(*queue, &mut MaybeUninit::uninit())?.report(self.side))
            }
        }
    }

    /// Hands a report to its queue pair, and says whether that now has something for its caller.
    #[inline(always)]
    fn deliver(&self, core: &Core, Report { counter, arrival, .. }: Report) -> bool {
        if let Some(failure) = arrival.failure {
            core.note_failed_work(failure);
        }
        match (self.side, arrival.failure) {
            // SAFETY: the device has just said, once, that this receive has ended.
            (Side::Receives, _) => unsafe {
                core.receives.set_aside(&core.arrivals, counter.into(), arrival)
            },
            (Side::Sends, Some(failure)) => core.ledger.failed(counter, failure),
            (Side::Sends, None) if !core.ledger.succeeded(counter) => {
                core.note_failed_work(Failure::new(Cause::Other))
            }
            (Side::Sends, None) if core.ledger.retire_unwanted() => {
                core.send_poll.set(SendPoll::Ledger)
            }
            (Side::Sends, None) => {
                // No completion comes of it, but there is room now, or a failed queue's work is over.
                if core.stalled.take() || core.failure.get().is_some() {
                    core.notify();
                }
                return false;
            }
        }
        true
    }

    fn deliver_to_owner(&self, report: Report) {
        self.home.with_queue(report.qpn, |core| {
            if self.deliver(core, report) {
                core.notify();
            }
        });
    }

    /// Hands over the CQEs that wait, at most one lap of them.
    pub(crate) fn dispatch_all(&self) {
        self.dispatch(self.entries);
    }

    /// Hands over the CQEs that wait, up to `budget` rounded up to a whole burst.
    #[inline(never)]
    pub(crate) fn dispatch(&self, budget: usize) {
        for _ in 0..budget.div_ceil(BURST) {
            let Some(first) = self.next() else { return };
            match self.next() {
                Some(second) => self.dispatch_burst([first, second]),
                None => return self.deliver_to_owner(first),
            }
        }
    }

    /// Hands over these two and the CQEs behind them. With many queue pairs little of their state is
    /// in the cache, so each step is taken for the whole burst, and its misses overlap.
    #[inline(never)]
    fn dispatch_burst(&self, first: [Report; 2]) {
        let queues = self.home.queues();
        let mut burst = [None; BURST];
        let reports = first.into_iter().chain(core::iter::from_fn(|| self.next()));
        for (place, report) in burst.iter_mut().zip(reports) {
            *place = queues.get(&report.qpn).map(|core| (&**core, report));
            place.inspect(|&(core, _)| core.prefetch_for_receiving());
        }
        let burst = burst.iter().flatten();
        if self.side == Side::Receives {
            for (core, _) in burst.clone() {
                core.receives.prefetch_self();
                prefetch(&raw const core.counters.received);
            }
            burst.clone().for_each(|(core, report)| core.receives.prefetch(report.counter.into()));
        }
        for &(core, report) in burst {
            if self.deliver(core, report) {
                core.notify();
            }
        }
    }

    /// Hands over a report, and says whether it gives `polled` something to report. That one is
    /// being polled already, so the worker is not told.
    #[inline(never)]
    fn deliver_while_polling(&self, polled: &Core, report: Report) -> bool {
        if report.qpn == polled.number {
            return self.deliver(polled, report);
        }
        self.deliver_to_owner(report);
        false
    }

    /// As `deliver_while_polling`, for a completion that the inlined poll had no use for.
    #[inline(never)]
    pub(super) fn deliver_polled(&self, polled: &Core, completion: Polled<'_>) {
        self.deliver_while_polling(polled, completion.report(self.side));
    }

    /// Hands over CQEs until one gives `polled` something to report, at most one lap of them.
    #[inline(never)]
    pub(super) fn dispatch_for(&self, polled: &Core) -> bool {
        core::iter::from_fn(|| self.next())
            .take(self.entries)
            .any(|report| self.deliver_while_polling(polled, report))
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.home.remove_cq(self);
    }
}
