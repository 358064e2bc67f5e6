//! The parts of a CQE that only some queue pairs want: its timestamp, and who sent a datagram.
//!
//! Such queue pairs complete on rings of their own kind, which write these down on the side. So a
//! [`Cqe`] stays as small, and every other ring as quick, as if they did not exist.
#![allow(unsafe_code)]

use super::completion::{self, Cqe, Side, WorkCompletion};
use crate::Timestamp;
use crate::provider::Queue;
use alloc::boxed::Box;
use alloc::rc::Rc;
use bluebell_mlx5::CompletionRing;
use bluebell_sys as sys;
use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use hashbrown::HashMap;

/// How much a completion queue keeps of each CQE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    None,
    Senders,
    /// Senders too.
    Timestamps,
}

impl Detail {
    pub const KINDS: usize = 3;
}

/// Of one successful CQE. The sender is known only for a datagram.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details {
    pub timestamp: Option<Timestamp>,
    pub source_qpn: u32,
    pub source_lid: u16,
    pub has_global_header: bool,
}

/// The details of one queue's outstanding CQEs: a send's under its counter, and a receive's under its count.
pub(super) struct Log {
    /// A power of two of them, each beside the low bits of its key.
    entries: Box<[Cell<(u16, Details)>]>,
    receives: Cell<u64>,
}

impl Log {
    #[inline(always)]
    fn entry(&self, key: u16) -> Option<&Cell<(u16, Details)>> {
        self.entries.get(usize::from(key) & self.entries.len().wrapping_sub(1))
    }

    #[inline(always)]
    fn get(&self, key: u16) -> Option<Details> {
        let (kept, details) = self.entry(key)?.get();
        (kept == key).then_some(details)
    }

    #[inline]
    pub fn of_send(&self, counter: u16) -> Option<Timestamp> {
        self.get(counter)?.timestamp
    }

    #[inline(always)]
    pub fn of_receive(&self, count: u64) -> Option<Details> {
        self.get(count as u16)
    }
}

pub(super) struct DetailedRing {
    /// With `timestamps`, a verbs queue is an `ibv_cq_ex`.
    pub queue: Queue<CompletionRing, sys::ibv_cq>,
    timestamps: bool,
    logs: RefCell<HashMap<u32, Rc<Log>>>,
}

impl DetailedRing {
    pub fn new(queue: Queue<CompletionRing, sys::ibv_cq>, timestamps: bool) -> Self {
        Self { queue, timestamps, logs: RefCell::default() }
    }

    /// Starts to keep the details of a queue pair that has at most `outstanding` positions or receives.
    pub fn log(&self, qpn: u32, outstanding: usize) -> Rc<Log> {
        let entries = alloc::vec![Cell::default(); outstanding.next_power_of_two()].into();
        let log = Rc::new(Log { entries, receives: Cell::new(0) });
        self.logs.borrow_mut().insert(qpn, Rc::clone(&log));
        log
    }

    pub fn forget(&self, qpn: u32) {
        self.logs.borrow_mut().remove(&qpn);
    }

    #[inline(never)]
    pub fn next(&self, side: Side) -> Option<Cqe> {
        let (cqe, details) = match self.queue {
            Queue::Direct(ref ring) => {
                let cqe = completion::take(ring)?;
                let details = Details {
                    timestamp: self.timestamps.then(|| Timestamp::from_cycles(cqe.timestamp.get())),
                    source_qpn: cqe.source.qpn(),
                    source_lid: cqe.source_lid.get(),
                    has_global_header: cqe.source.grh() != 0,
                };
                (completion::decode(&cqe, side), details)
            }
            Queue::Verbs(queue) => self.next_of_verbs(queue, side)?,
        };
        if let Some(log) = self.logs.borrow().get(&cqe.qpn).filter(|_| cqe.failure().is_none()) {
            log.receives.update(|count| count + 1);
            let key = if side == Side::Sends { cqe.counter } else { log.receives.get() as u16 };
            log.entry(key).inspect(|entry| entry.set((key, details)));
        }
        Some(cqe)
    }

    fn next_of_verbs(&self, queue: NonNull<sys::ibv_cq>, side: Side) -> Option<(Cqe, Details)> {
        let (mut room, mut timestamp) = (MaybeUninit::zeroed(), None);
        if self.timestamps {
            // SAFETY: the queue is live, and was created as an extended one.
            let (completion, cycles) = unsafe { poll_extended(queue.cast().as_ptr(), side)? };
            room.write(completion);
            timestamp = Some(Timestamp::from_cycles(cycles));
        } else {
            WorkCompletion::next(queue, &mut room)?;
        }
        // SAFETY: whatever the provider did not set is zero, which every field may be.
        let sys::ibv_wc { src_qp, slid, wc_flags, .. } = unsafe { room.assume_init() };
        let has_global_header = wc_flags & sys::IBV_WC_GRH != 0;
        let details =
            Details { timestamp, source_qpn: src_qp, source_lid: slid, has_global_header };
        Some((WorkCompletion(&room).decode(side), details))
    }
}

/// Takes the next completion, and its timestamp if it is a success (ibv_create_cq_ex.3).
///
/// # Safety
///
/// The queue is live, and was created with the flags of every field that is read here.
unsafe fn poll_extended(queue: *mut sys::ibv_cq_ex, side: Side) -> Option<(sys::ibv_wc, u64)> {
    // SAFETY: the caller vouches for the queue. Each field is read between the start of a poll and its
    // end, and only where the completion has it.
    unsafe {
        if (*queue).start_poll?(queue, &mut Default::default()) != 0 {
            return None;
        }
        let sys::ibv_cq_ex { status, wr_id, .. } = *queue;
        let word =
            |read: Option<unsafe extern "C" fn(_) -> u32>| read.map_or(0, |read| read(queue));
        let mut completion =
            sys::ibv_wc { wr_id, status, qp_num: word((*queue).read_qp_num), ..Default::default() };
        let mut cycles = 0;
        if status != sys::IBV_WC_SUCCESS {
            completion.vendor_err = word((*queue).read_vendor_err);
        } else {
            cycles = (*queue).read_completion_ts.map_or(0, |read| read(queue));
        }
        if status == sys::IBV_WC_SUCCESS && side == Side::Receives {
            completion.opcode = word((*queue).read_opcode);
            completion.wc_flags = word((*queue).read_wc_flags);
            completion.byte_len = word((*queue).read_byte_len);
            completion.imm_data = word((*queue).read_imm_data);
            completion.src_qp = word((*queue).read_src_qp);
            completion.slid = word((*queue).read_slid) as u16;
        }
        (*queue).end_poll.inspect(|end| end(queue));
        Some((completion, cycles))
    }
}
