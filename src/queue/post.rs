//! Posting: the checks that work must pass, the inlined way in, and the general one.
#![allow(unsafe_code)]

use super::counters::Rung;
use super::direct::{DirectSend, FAST_UNITS, build};
use super::ledger::RESERVE;
use super::op::{self, Head, Kind, Work, kind};
use super::payload::Data;
use super::state::Sender;
use super::{Core, Source, Ticket, batch::Mode, unlikely};
use crate::memory::DomainId;
use crate::{PostError, QueueLimits, Rejected, RemoteSpan};
use bluebell_mlx5::wqe::{self, Opcode};
use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

/// A message that every port takes, so that a constant length up to it needs no check.
const ALWAYS_FITS: usize = 4096;

/// Work that has passed its checks.
#[derive(Clone, Copy)]
pub(super) struct Checked {
    pub len: usize,
    pub units: usize,
}

/// What work is checked against. It never changes, so a loop can keep a copy.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    domain: DomainId,
    limits: QueueLimits,
}

impl Rules {
    #[inline(always)]
    pub fn check<K: Kind>(&self, head: &Head, data: Data<'_>) -> Result<Checked, PostError> {
        let limits = &self.limits;
        let len = data.checked_len(self.domain, limits.max_segments)?;
        // First, since a constant length at the peer then settles the limits below as well.
        if K::OPCODE.has_remote() && len > head.remote.len {
            unlikely();
            return Err(PostError::OutOfRemoteBounds);
        }
        if data.is_inline() {
            if len > limits.max_inline {
                unlikely();
                return Err(PostError::InlineTooLong);
            }
        } else if len > ALWAYS_FITS && len > limits.max_message {
            unlikely();
            return Err(PostError::MessageTooLong);
        }
        if K::OPCODE.is_atomic() {
            if len != size_of::<u64>() || data.units() != 1 {
                return Err(PostError::AtomicLength);
            }
            if !head.remote.address.is_multiple_of(8) {
                return Err(PostError::MisalignedAtomic);
            }
        }
        Ok(Checked { len, units: K::OPCODE.header_units() + data.units() })
    }
}

impl Core {
    #[inline(always)]
    pub(super) fn rules(&self) -> Rules {
        Rules { domain: self.domain_id, limits: self.limits.get() }
    }

    #[inline(always)]
    pub(super) fn check<K: Kind>(&self, head: &Head, data: Data<'_>) -> Result<Checked, PostError> {
        self.rules().check::<K>(head, data)
    }

    /// The positions that checked work takes up.
    #[inline(always)]
    pub(super) fn positions(&self, checked: Checked) -> u64 {
        match self.sender {
            Sender::Direct(_) => wqe::blocks(checked.units) as u64,
            Sender::Verbs(_) => 1,
        }
    }

    /// # Safety
    ///
    /// A gate other than `any` is open, which happens only on the direct path.
    #[inline(always)]
    pub(super) unsafe fn direct(&self) -> &DirectSend {
        match &self.sender {
            Sender::Direct(direct) => direct,
            // SAFETY: the caller rules it out.
            Sender::Verbs(_) => unsafe { core::hint::unreachable_unchecked() },
        }
    }

    /// Writes down work that is being handed to the device.
    #[inline(always)]
    pub(super) fn record<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        at: Range<u64>,
        signaled: bool,
        len: usize,
        rung: Rung,
    ) -> Ticket {
        self.counters.posted(work.head.opcode::<K>(), P::INLINE, work.head.fenced, len, rung);
        if signaled {
            self.ledger.add_mark(at.start, at.end, work.head.id);
        }
        self.ledger.hold(work.payload.into_buffer(), at.start);
        Ticket(at.start)
    }

    /// Posts work by BlueFlame if that needs no thought.
    ///
    /// # Safety
    ///
    /// If it is posted, its payload has been moved out, and the caller must forget it.
    #[inline(always)]
    unsafe fn try_blueflame<P: Source, K: Kind>(&self, work: &Work<P, K>) -> Option<Ticket> {
        let (head, data) = (&work.head, work.payload.data().0);
        let gate = if data.is_inline() { &self.gates.inline } else { &self.gates.pointer };
        if data.is_empty_span() {
            unlikely();
            return None;
        }
        let Checked { len, units } = self.check::<K>(head, data).ok()?;
        // An empty `Inline` leaves no inline data in the WQE, so that gate does not speak for it.
        let fewest = if data.is_inline() { K::OPCODE.header_units() + 1 } else { 2 };
        if !(fewest..=FAST_UNITS).contains(&units) || (K::FETCHES && !self.plain_fetches.get()) {
            unlikely();
            return None;
        }
        let start = self.ledger.producer.get();
        let end = start + wqe::blocks(units) as u64;
        if end > gate.get() {
            unlikely();
            return None;
        }
        self.ledger.producer.set(end);
        // First, since the WQE's words then take up most of the registers until it is rung in.
        // SAFETY: the caller forgets the original. A buffer's `data` is a copy, and borrows nothing.
        let moved = unsafe { core::ptr::read(work) };
        let ticket = self.record(moved, start..end, head.id.is_some(), len, Rung::BlueFlame);
        // SAFETY: the gate vouches for the path, for free blocks before the ring's end, and that the
        // register takes `FAST_UNITS`. The work names regions of this domain, which may be written
        // at any time, or a buffer, which the ledger holds.
        unsafe {
            let direct = self.direct();
            build::<false>(direct.gated_place(start), &head.header::<K>(head.id.is_some()), data)
                .ring_blueflame(&direct.register);
        }
        Some(ticket)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn post_at_once<P: Source + Copy, K: Kind>(&self, work: Work<P, K>) -> bool {
        // SAFETY: a payload that is `Copy` has nothing to forget.
        if unsafe { self.try_blueflame(&work) }.is_none() {
            unlikely();
            return false;
        }
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn post<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let signaled = work.head.id.is_some();
        // SAFETY: the work is forgotten at once.
        if let Some(ticket) = unsafe { self.try_blueflame(&work) } {
            core::mem::forget(work);
            return Ok(ticket);
        }
        unlikely();
        // No instruction: it has memory read afresh, so that the path above keeps nothing for this one.
        compiler_fence(Ordering::SeqCst);
        let (data, start) = (work.payload.data().0, self.ledger.producer.get());
        if let Sender::Verbs(verbs) = &self.sender
            && let Ok(Checked { len, .. }) = self.check::<K>(&work.head, data)
            && start < self.gates.any.get()
            && !K::FETCHES
            && !self.auto_fence
        {
            // SAFETY: the gate vouches for room, no batch is open, and the memory is as in `try_blueflame`.
            let posted = unsafe {
                verbs.alone().fill(start, work.head.opcode::<K>(), &work.head, signaled, data);
                verbs.post_list()
            };
            if let Err(errno) = posted {
                return Err(self.reject(PostError::Provider(errno), work.payload));
            }
            let ticket = self.record(work, start..start + 1, signaled, len, Rung::Alone);
            self.ledger.producer.set(start + 1);
            return Ok(ticket);
        }
        self.post_general(work.rebuilt())
    }

    #[inline(never)]
    fn post_general<P: Source, K: Kind>(
        &self,
        mut work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let start = self.ledger.producer.get();
        if let Sender::Direct(_) = self.sender {
            // Most often the gates were only out of date.
            self.open_gates(start);
            // SAFETY: the work is forgotten at once.
            if let Some(ticket) = unsafe { self.try_blueflame(&work) } {
                core::mem::forget(work);
                return Ok(ticket);
            }
        }
        let data = work.payload.data().0;
        let posted =
            self.admit::<K>(&mut work.head, data, start).and_then(|(len, end, signaled)| {
                // SAFETY: the work was admitted, and its memory is as in `try_blueflame`.
                let rung = unsafe { self.hand_over_alone::<K>(start, &work.head, signaled, data)? };
                Ok((len, end, signaled, rung))
            });
        let (len, end, signaled, rung) = match posted {
            Ok(posted) => posted,
            Err(error) => return Err(self.reject(error, work.payload)),
        };
        self.ledger.producer.set(end);
        self.finish_general(work, start..end, signaled, len, rung);
        Ok(Ticket(start))
    }

    /// Checks work, finds it room at `start`, and adds the fence if one is due. Gives its length,
    /// its end, and whether it is to be signaled.
    #[inline(always)]
    pub(super) fn admit<K: Kind>(
        &self,
        head: &mut Head,
        data: Data<'_>,
        start: u64,
    ) -> Result<(usize, u64, bool), PostError> {
        let checked = self.check::<K>(head, data)?;
        let end = start + self.positions(checked);
        let signal_due = end > self.gates.any.get() && self.make_room(start, end)?;
        if K::FETCHES && !self.plain_fetches.get() {
            self.check_supported(K::OPCODE)?;
        }
        if K::OPCODE != Opcode::READ && self.needs_fence() {
            head.fenced = true;
        }
        Ok((checked.len, end, signal_due || head.id.is_some()))
    }

    pub(super) fn check_supported(&self, opcode: Opcode) -> Result<(), PostError> {
        let supported = self.limits.get().read_depth > 0
            && (!opcode.is_atomic() || self.domain.device().info().atomics);
        if supported { Ok(()) } else { Err(PostError::Unsupported) }
    }

    /// What the general path does once work has been handed over.
    #[inline(always)]
    pub(super) fn finish_general<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        at: Range<u64>,
        signaled: bool,
        len: usize,
        rung: Rung,
    ) {
        if K::FETCHES {
            self.unfenced_until.set(at.end);
        } else if work.head.fenced {
            self.unfenced_until.set(0);
        }
        self.record(work, at.clone(), signaled, len, rung);
        if self.auto_fence || signaled {
            self.open_gates(at.end);
        }
    }

    pub(super) fn check_state(&self) -> Result<(), PostError> {
        match (self.failure.get(), self.connected.get()) {
            (Some(_), _) => Err(PostError::Failed),
            (None, false) => Err(PostError::NotConnected),
            (None, true) => Ok(()),
        }
    }

    /// Makes sure that work fits at `start..end`, and says whether it has to be signaled.
    #[inline(never)]
    pub(super) fn make_room(&self, start: u64, end: u64) -> Result<bool, PostError> {
        if end > self.ledger.room_until() {
            self.send_cq.dispatch_all();
            self.ledger.retire_unwanted();
        }
        self.check_state()?;
        if end > self.ledger.room_until() {
            self.stalled.set(true);
            return Err(PostError::Full);
        }
        self.open_gates(start);
        Ok(end > self.ledger.unsignaled_until())
    }

    #[cold]
    #[inline]
    pub(super) fn reject<P: Source>(&self, error: PostError, payload: P) -> Rejected<P::Returned> {
        if error == PostError::Full { &self.counters.stalls } else { &self.counters.refused }
            .add(1);
        Rejected { error, payload: payload.returned() }
    }

    /// # Safety
    ///
    /// The work has passed its checks, has room at `start`, which is the producer's position, and
    /// names only memory that the device may use until it ends.
    #[inline(always)]
    unsafe fn hand_over_alone<K: Kind>(
        &self,
        start: u64,
        head: &Head,
        signaled: bool,
        data: Data<'_>,
    ) -> Result<Rung, PostError> {
        // SAFETY: the caller's promise covers each of these.
        unsafe {
            match &self.sender {
                Sender::Direct(direct) => {
                    let wqe =
                        build::<true>(direct.ring.place(start), &head.header::<K>(signaled), data);
                    Ok(if direct.ring_alone(wqe, data.is_inline() && data.units() > 0) {
                        Rung::BlueFlame
                    } else {
                        Rung::Alone
                    })
                }
                Sender::Verbs(verbs) => {
                    verbs.alone().fill(start, head.opcode::<K>(), head, signaled, data);
                    verbs.post_list().map(|()| Rung::Alone).map_err(PostError::Provider)
                }
            }
        }
    }

    /// Posts a signaled WRITE of one position, which may use `reserve` of those kept back.
    fn post_reserved(
        &self,
        head: &Head,
        data: Data<'_>,
        reserve: usize,
    ) -> Result<Ticket, PostError> {
        if self.positions(self.check::<kind::Write>(head, data)?) > 1 {
            return Err(PostError::InlineTooLong);
        }
        let start = self.ledger.producer.get();
        let has_room = || start < self.ledger.room_until() + reserve as u64;
        if !has_room() {
            self.send_cq.dispatch_all();
            self.ledger.retire_unwanted();
        }
        let fits = || has_room() || (head.id.is_none() && self.ledger.make_room_behind_backlog());
        if self.mode.get() != Mode::Idle || !fits() {
            return Err(PostError::Full);
        }
        // SAFETY: the work was checked and has room, no batch is open, and it has no buffer.
        let rung = unsafe { self.hand_over_alone::<kind::Write>(start, head, true, data)? };
        self.counters.posted_control(rung);
        self.ledger.add_mark(start, start + 1, head.id);
        self.ledger.producer.set(start + 1);
        Ok(Ticket(start))
    }

    /// Posts an empty signaled WRITE, whose completion ends all the work before it.
    pub(super) fn flush(&self, id: Option<u64>) -> Result<Ticket, PostError> {
        let head = Head { id, ..op::write((), RemoteSpan::EMPTY).head };
        // It may follow a keepalive into the reserve, but two flushes must not fill that.
        let reserve = RESERVE - usize::from(self.ledger.newest_mark_has_id());
        self.post_reserved(&head, Data::List(&[]), reserve).inspect_err(|_| self.stalled.set(true))
    }

    /// Posts a WRITE of the library's own, such as a keepalive: a span, or up to 28 bytes inline.
    /// It fits even when the caller's work has filled the queue, and its success is not reported.
    pub(crate) fn post_control<P: Source + Copy>(
        &self,
        source: P,
        target: RemoteSpan,
    ) -> Result<Ticket, PostError> {
        self.check_state()?;
        self.post_reserved(&op::write((), target).head, source.data().0, RESERVE)
    }

    /// Whether signaled work has succeeded. The caller's completions are left for it to poll.
    pub(crate) fn has_succeeded(&self, ticket: Ticket) -> bool {
        self.send_cq.dispatch_all();
        self.ledger.has_succeeded(ticket)
    }
}
