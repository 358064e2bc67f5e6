//! A completion queue's ring, on either path.
#![allow(unsafe_code)]

use super::details::{Detail, DetailedRing};
use crate::device::Object;
use crate::provider::{Handle, Queue};
use crate::work::{Arrival, unlikely};
use crate::{Cause, Error, Failure};
use alloc::boxed::Box;
use alloc::rc::Rc;
use bluebell_mlx5::CompletionRing;
use bluebell_mlx5::cqe::{Cqe64, Format, Kind, Ownership};
use bluebell_sys as sys;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// Which work a completion queue is for. Keeping the two apart keeps each poll free of the other's cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Sends,
    Receives,
}

/// The device's word that one piece of work has ended. Only a [`CqRing`] makes one, and it cannot be
/// copied, so the memory of that work is given back once and never early.
pub(crate) struct Cqe {
    pub(super) qpn: u32,
    /// The low bits of a send's position, or of a receive's number.
    pub(super) counter: u16,
    pub(super) arrival: Arrival,
}

impl Cqe {
    #[inline(always)]
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    #[inline(always)]
    pub fn failure(&self) -> Option<Failure> {
        self.arrival.failure
    }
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

/// An `ibv_wc` that verbs has filled in. A provider sets its status, ids and vendor error, and the
/// rest only for a success and as its flags say.
#[derive(Clone, Copy)]
pub(super) struct WorkCompletion<'a>(pub &'a MaybeUninit<sys::ibv_wc>);

impl<'a> WorkCompletion<'a> {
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

    /// [`decode`](Self::decode), out of line, for what a fast path had no use for.
    #[inline(never)]
    pub fn decode_cold(self, side: Side) -> Cqe {
        self.decode(side)
    }

    #[inline(always)]
    pub fn decode(self, side: Side) -> Cqe {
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
            Cqe { qpn: (*wc).qp_num, counter: (*wc).wr_id as u16, arrival }
        }
    }
}

/// The fast paths know only the first two, so what is off costs them nothing.
#[repr(u8)]
pub(super) enum Ring {
    Direct(CompletionRing),
    Verbs(NonNull<sys::ibv_cq>),
    Detailed(Box<DetailedRing>),
}

pub(crate) struct CqRing {
    pub(super) queue: Ring,
    pub side: Side,
    pub detail: Detail,
    pub entries: usize,
    object: Object,
    /// After `object`, which has to be destroyed first.
    _channel: Rc<Object>,
}

impl CqRing {
    /// What an entry pins. On verbs that is the provider's business, and this is the usual size.
    pub fn entry_bytes(&self) -> usize {
        self.device_queue().map_or(size_of::<Cqe64>(), CompletionRing::stride)
    }

    /// The mlx5 ring, or else the verbs queue.
    fn device_queue(&self) -> Result<&CompletionRing, NonNull<sys::ibv_cq>> {
        match &self.queue {
            Ring::Direct(ring) => Ok(ring),
            Ring::Verbs(queue) => Err(*queue),
            Ring::Detailed(detailed) => match &detailed.queue {
                Queue::Direct(ring) => Ok(ring),
                Queue::Verbs(queue) => Err(*queue),
            },
        }
    }

    /// Creates a queue of at least `entries`, whose events go to `channel`.
    pub fn new(
        channel: &Rc<Object>,
        (side, detail): (Side, Detail),
        entries: usize,
    ) -> Result<Self, Error> {
        let device = channel.device();
        let most = device.info().max_completions;
        Error::check_range("the completion queue's capacity", entries, 1..=most)?;
        let timestamps = detail == Detail::Timestamps;
        let (handle, queue) =
            device.provider().create_completion_queue(entries, channel.handle(), timestamps)?;
        let queue = match (queue, detail) {
            (Queue::Direct(ring), Detail::None) => Ring::Direct(ring),
            (Queue::Verbs(queue), Detail::None) => Ring::Verbs(queue),
            (queue, _) => Ring::Detailed(Box::new(DetailedRing::new(queue, timestamps))),
        };
        let object = Object::new(device, handle);
        Ok(Self { queue, side, detail, entries, object, _channel: Rc::clone(channel) })
    }

    pub(super) fn detailed(&self) -> Option<&DetailedRing> {
        if let Ring::Detailed(detailed) = &self.queue { Some(detailed) } else { None }
    }

    pub fn handle(&self) -> Handle {
        self.object.handle()
    }

    /// Asks for an event on the worker's channel when a CQE arrives. Poll afterwards: on verbs a
    /// CQE that was there already need not raise one.
    pub fn arm(&self) -> Result<(), Error> {
        match self.device_queue() {
            Ok(ring) => ring.arm(false),
            // SAFETY: the queue is live.
            Err(queue) => match unsafe { sys::ibv_req_notify_cq(queue.as_ptr(), 0) } {
                0 => {}
                errno => return Err(Error::Call { call: "ibv_req_notify_cq", errno }),
            },
        }
        Ok(())
    }

    /// Notes that the channel has given an event of this queue's.
    pub fn event_received(&self) {
        if let Ok(ring) = self.device_queue() {
            ring.event_received();
        }
    }

    /// False if the queue is certainly empty. Verbs cannot tell without taking a completion.
    #[inline(always)]
    pub fn may_have_any(&self) -> bool {
        !matches!(&self.queue, Ring::Direct(ring) if ring.is_empty())
    }

    /// Takes the next CQE, which the caller must give to the queue pair that it names.
    #[inline(always)]
    pub fn next(&self) -> Option<Cqe> {
        match &self.queue {
            Ring::Direct(ring) => Some(decode(&take(ring)?, self.side)),
            Ring::Verbs(queue) => {
                Some(WorkCompletion::next(*queue, &mut MaybeUninit::uninit())?.decode(self.side))
            }
            Ring::Detailed(detailed) => detailed.next(self.side),
        }
    }

    /// Fast path of [`next`](Self::next): takes the next CQE if it is a successful receive's, in an mlx5 ring.
    #[inline(always)]
    pub fn next_arrival(&self) -> Option<Cqe> {
        let Ring::Direct(ring) = &self.queue else { return None };
        let entry = ring.peek_expecting(FIRST_ARRIVAL, LAST_ARRIVAL).ok()??;
        let (cqe, kind) = (entry.cqe(), entry.kind());
        let (qpn, counter, arrival) = (cqe.queue.qpn(), cqe.wqe_counter.get(), arrival(kind, cqe));
        entry.consume();
        Some(Cqe { qpn, counter, arrival })
    }
}

#[inline(always)]
pub(super) fn take(ring: &CompletionRing) -> Option<Cqe64> {
    let entry = ring.peek()?;
    let cqe = *entry.cqe();
    entry.consume();
    Some(cqe)
}

/// `cqe` has just been taken from its ring.
#[inline(always)]
pub(super) fn decode(cqe: &Cqe64, side: Side) -> Cqe {
    let (qpn, counter) = (cqe.queue.qpn(), cqe.wqe_counter.get());
    let arrival = match side {
        Side::Sends if is_success(cqe.ownership) => Arrival::default(),
        Side::Receives if is_arrival(cqe.ownership) => arrival(cqe.ownership.kind(), cqe),
        _ => {
            unlikely();
            failed(cqe.error().map_or(Failure::new(Cause::Other), |cqe| Failure::from_cqe(&cqe)))
        }
    };
    Cqe { qpn, counter, arrival }
}
