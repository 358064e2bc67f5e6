//! Posting to a send queue: one fast path for lone work, and the general path.
#![allow(unsafe_code)]

use super::batch::Mode;
use super::gates::{AutoFence, Gates, SHORT_INLINE};
use super::in_flight::{InFlight, RESERVE};
use super::merge::Merger;
use super::mlx5::{FAST_UNITS, Mlx5Send, build};
use super::poll::SendCq;
use super::short::ShortWrite;
use super::verbs::VerbsSend;
use crate::provider::Route;
use crate::work::op::{self, Head, Kind, Work, kind};
use crate::work::{Checked, Counters, Data, Destination, DoorbellKind, Rules, unlikely};
use crate::{Inline, Mtu, PostError, QueueLimits, Rejected, Source, Ticket};
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_mlx5::wqe::{self, Opcode};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{Ordering, compiler_fence};

/// With a tag of its own, which is quicker to test than a niche.
#[repr(u8)]
pub(super) enum Path {
    Direct(Mlx5Send),
    Verbs(VerbsSend),
}

/// Which work a send queue takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Unconnected,
    Ready,
    /// Only a flush, which the device ends with an error.
    Failed,
    /// None: the queue pair failed unconnected, or was reset or destroyed.
    Stopped,
}

/// The device's side of a send queue.
///
/// Methods that may find it full take `reap`, which is to take in the CQEs that wait. Lone posts must
/// not be made while a batch is open; `QueuePair` sees to that by lending itself to the batch.
pub(crate) struct Sender {
    pub(super) gates: Gates,
    pub(super) in_flight: InFlight,
    pub(super) path: Path,
    pub(super) rules: Cell<Rules>,
    pub(super) counters: Arc<Counters>,
    pub(super) cq: SendCq,
    pub(super) mode: Cell<Mode>,
    pub(super) state: Cell<State>,
    /// Whether READs and atomics may take the fast paths: both are supported, and not tracked.
    pub(super) fast_fetches: Cell<bool>,
    pub(super) has_atomics: bool,
    pub(super) is_datagram: bool,
    pub(super) fence: AutoFence,
    pub(super) merger: Merger,
    /// Tells it from every other send queue that the process has had.
    pub serial: u64,
}

impl Sender {
    #[inline]
    pub fn limits(&self) -> QueueLimits {
        self.rules.get().limits
    }

    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    pub(super) fn connected(&self, route: &Route) {
        let mut rules = self.rules.get();
        (rules.limits.read_depth, rules.limits.mtu) =
            (route.initiator_depth.into(), Some(route.mtu));
        self.rules.set(rules);
        self.fast_fetches.set(!self.fence.is_on && route.initiator_depth > 0 && self.has_atomics);
        self.enter(State::Ready);
    }

    /// Makes a datagram queue ready, with packets of up to `mtu`.
    pub(super) fn opened(&self, mtu: Mtu) {
        let mut rules = self.rules.get();
        (rules.limits.max_message, rules.limits.mtu) = (mtu.bytes(), Some(mtu));
        self.rules.set(rules);
        self.enter(State::Ready);
    }

    /// All work before this position is known to have succeeded.
    pub fn completed_until(&self) -> u64 {
        self.in_flight.completed_until()
    }

    #[inline(always)]
    pub fn posted_until(&self) -> u64 {
        self.in_flight.producer.get()
    }

    pub fn succeeded_until(&self) -> u64 {
        self.in_flight.succeeded_until()
    }

    /// Whether it has been connected, and not reset since.
    pub fn is_connected(&self) -> bool {
        matches!(self.state.get(), State::Ready | State::Failed)
    }

    pub fn is_batching(&self) -> bool {
        self.mode.get() != Mode::Idle
    }

    /// Refuses all work but a flush from now on.
    pub fn fail(&self) {
        self.enter(if self.is_connected() { State::Failed } else { State::Stopped });
    }

    pub(super) fn enter(&self, state: State) {
        self.state.set(state);
        // Any state but `Ready` shuts every gate, so an open batch's later position does not matter.
        self.open_gates(self.in_flight.producer.get());
    }

    pub fn check_state(&self) -> Result<(), PostError> {
        match self.state.get() {
            State::Ready => Ok(()),
            State::Unconnected => Err(PostError::NotConnected),
            State::Failed | State::Stopped => Err(PostError::Failed),
        }
    }

    #[inline(always)]
    fn needs_fence(&self) -> bool {
        self.fence.is_due(|| self.in_flight.completed_until())
    }

    /// Works out the gates for work from `position` on.
    #[inline(always)]
    pub(super) fn open_gates(&self, position: u64) {
        self.set_gates(position, self.in_flight.unsignaled_until());
    }

    /// The same, with a signal due for work that ends after `unsignaled_until`.
    #[inline(never)]
    fn set_gates(&self, position: u64, unsignaled_until: u64) {
        let is_open = self.state.get() == State::Ready
            && !self.needs_fence()
            && !self.fence.follows_window.get();
        let free = self.in_flight.room_until().min(unsignaled_until);
        let mut gate = if is_open { free } else { 0 };
        match &self.path {
            Path::Direct(direct) => {
                let lap = direct.ring.lap(position);
                direct.lap.set(lap);
                gate = gate.min(lap.end());
                self.gates.inline.set(if direct.blueflames(FAST_UNITS, true) { gate } else { 0 });
                let takes_short = self.limits().max_inline >= SHORT_INLINE;
                self.gates.short.set(if takes_short { self.gates.inline.get() } else { 0 });
                self.gates.pointer.set(if direct.blueflames(FAST_UNITS, false) { gate } else { 0 });
            }
            Path::Verbs(_) => self.gates.verbs.set(gate),
        }
        self.gates.batch.set(if self.mode.get() == Mode::Merging { 0 } else { gate });
    }

    #[inline(always)]
    pub(super) fn check<K: Kind>(&self, head: &Head, data: Data<'_>) -> Result<Checked, PostError> {
        self.rules.get().check::<K>(head, data)
    }

    #[inline(always)]
    fn check_work<P: Source, K: Kind>(&self, work: &Work<P, K>) -> Result<Checked, PostError> {
        self.rules.get().check_work(work)
    }

    /// The positions that checked work takes up.
    #[inline(always)]
    pub(super) fn positions(&self, checked: Checked) -> u64 {
        match self.path {
            Path::Direct(_) => wqe::blocks(checked.units) as u64,
            Path::Verbs(_) => 1,
        }
    }

    /// Counts work that is being handed to the device, and keeps its id and its buffer.
    #[inline(always)]
    pub(super) fn record<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        at: Range<u64>,
        signaled: bool,
        len: usize,
        doorbell: DoorbellKind,
    ) -> Ticket {
        self.counters.posted(work.head.opcode::<K>(), P::INLINE, work.head.fenced, len, doorbell);
        if signaled {
            self.in_flight.add_mark(at.start, at.end, work.head.id);
        }
        self.in_flight.hold(work.payload.into_buffer(), at.start);
        Ticket(at.start)
    }

    /// Fast path: posts by BlueFlame if the WQE fits without wrapping and no fence is due. It is
    /// `signaled` if the caller asked for that, and may be for the library's own sake. `parts`, if
    /// given, go in place of its inline data.
    ///
    /// # Safety
    ///
    /// If it is posted, its payload has been moved out, and the caller must forget it. Any `parts` are as long
    /// as its inline data, and it has no destination.
    #[inline(always)]
    unsafe fn try_blueflame<P: Source, K: Kind>(
        &self,
        work: &Work<P, K>,
        signaled: bool,
        parts: Option<[&[u8]; 3]>,
    ) -> Option<Ticket> {
        let (head, data) = (&work.head, work.payload.data().0);
        let mut rules = self.rules.get();
        let gate = if !data.is_inline() {
            &self.gates.pointer
        } else if parts.is_some() {
            // This spares a look at the queue's own limit.
            rules.limits.max_inline = SHORT_INLINE;
            &self.gates.short
        } else {
            &self.gates.inline
        };
        if data.is_empty_span() {
            unlikely();
            return None;
        }
        let Checked { len, units } = rules.check_work(work).ok()?;
        // An empty `Inline` leaves no inline data in the WQE, so that gate does not speak for it.
        let fewest = if data.is_inline() { K::HEADER_UNITS + 1 } else { 2 };
        if !(fewest..=FAST_UNITS).contains(&units) || (K::FETCHES && !self.fast_fetches.get()) {
            unlikely();
            return None;
        }
        let start = self.in_flight.producer.get();
        let end = start + wqe::blocks(units) as u64;
        if end > gate.get() {
            unlikely();
            return None;
        }
        // SAFETY: the gate vouches for the path, for free blocks before the ring's end, and that the
        // register takes `FAST_UNITS`. The work names regions of this domain, which may be written
        // at any time, or a buffer, which `in_flight` holds before anything else can run.
        unsafe {
            let Path::Direct(direct) = &self.path else { core::hint::unreachable_unchecked() };
            let (header, to) = (head.header::<K>(signaled), work.payload.destination());
            let mut builder = direct.gated_place(start).begin::<false>(&header);
            let wqe = match parts {
                None => build(builder, to, data),
                Some(parts) => {
                    builder.inline_parts(parts);
                    builder.finish()
                }
            };
            wqe.ring_blueflame_until(end, &direct.register);
        }
        // The books are kept afterwards, so that the doorbell does not wait for them.
        self.in_flight.producer.set(end);
        // SAFETY: the caller forgets the original.
        let moved = unsafe { core::ptr::read(work) };
        Some(self.record(moved, start..end, signaled, len, DoorbellKind::BlueFlame))
    }

    /// The same for a short WRITE. It gives the end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_blueflame_short(&self, write: ShortWrite<'_>, signaled: bool) -> Option<u64> {
        let ShortWrite { parts, to, immediate } = write;
        let work = op::write(Inline([0; SHORT_INLINE].get(..write.len())?), to);
        // SAFETY: these payloads have nothing to forget and no destination, and are as long as the parts.
        let ticket = unsafe {
            match immediate {
                Some(value) if write.len() == 0 => {
                    self.try_blueflame(&op::write((), to).immediate(value), signaled, None)
                }
                Some(value) => self.try_blueflame(&work.immediate(value), signaled, Some(parts)),
                None => self.try_blueflame(&work, signaled, Some(parts)),
            }
        };
        if ticket.is_none() {
            unlikely();
        }
        Some(write.end(ticket?.0))
    }

    /// Posts lone work, and rings it in.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn post<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        reap: impl FnOnce(),
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let signaled = work.wants_signal();
        // SAFETY: the work is forgotten at once.
        if let Some(ticket) = unsafe { self.try_blueflame(&work, signaled, None) } {
            core::mem::forget(work);
            return Ok(ticket);
        }
        unlikely();
        // No instruction: it has memory read afresh, so that the path above keeps nothing for this one.
        compiler_fence(Ordering::SeqCst);
        self.post_ungated(work, reap)
    }

    /// Posts lone work that BlueFlame's fast path has not taken.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn post_ungated<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        reap: impl FnOnce(),
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let signaled = work.wants_signal();
        let (data, start) = (work.payload.data().0, self.in_flight.producer.get());
        if let Path::Verbs(verbs) = &self.path
            && let Ok(Checked { len, .. }) = self.check_work(&work)
            && start < self.gates.verbs.get()
            && (!K::FETCHES || self.fast_fetches.get())
        {
            // SAFETY: the gate vouches for room, no batch is open, and the memory is as in `try_blueflame`.
            let posted = unsafe {
                let addressed = (&work.head, work.payload.destination());
                verbs.alone().fill(start, work.head.opcode::<K>(), addressed, signaled, data);
                verbs.post_list()
            };
            if let Err(errno) = posted {
                return Err(self.reject(PostError::Provider(errno), work.payload));
            }
            let ticket = self.record(work, start..start + 1, signaled, len, DoorbellKind::Plain);
            self.in_flight.producer.set(start + 1);
            return Ok(ticket);
        }
        self.post_again(work.rebuilt(), reap)
    }

    /// Works out the gates for lone work that ends at `end`, and says whether it has to be signaled. Unless
    /// it is then posted so, [open them](Self::open_gates) again.
    #[inline(always)]
    pub(super) fn raise_gates(&self, end: u64, wants_signal: bool) -> bool {
        let signaled = wants_signal || end > self.in_flight.unsignaled_until();
        // Signaled work starts a new unsignaled tail.
        let tail = if signaled { end } else { self.in_flight.signaled_until() };
        self.set_gates(self.in_flight.producer.get(), self.in_flight.unsignaled_after(tail));
        signaled
    }

    /// Most often the gate was only out of date, or a signal is due, so the fast path gets a second try.
    #[inline(never)]
    fn post_again<P: Source, K: Kind>(
        &self,
        work: Work<P, K>,
        reap: impl FnOnce(),
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let start = self.in_flight.producer.get();
        let units = K::HEADER_UNITS + work.payload.data().0.units();
        let signaled = self.raise_gates(start + wqe::blocks(units) as u64, work.wants_signal());
        // SAFETY: the work is forgotten at once.
        if let Some(ticket) = unsafe { self.try_blueflame(&work, signaled, None) } {
            core::mem::forget(work);
            return Ok(ticket);
        }
        self.open_gates(start);
        // SAFETY: no batch is open, so the next work goes at the producer's position.
        unsafe { self.post_general(work, start, reap) }.map(|_| Ticket(start))
    }

    /// General path: checks work, finds it room, adds a signal or fence if one is due, and writes it.
    /// It is rung in unless a batch is open. Gives its end.
    ///
    /// # Safety
    ///
    /// `start` is the end of the newest work, in the open batch if there is one.
    #[inline(never)]
    pub(super) unsafe fn post_general<P: Source, K: Kind>(
        &self,
        mut work: Work<P, K>,
        start: u64,
        reap: impl FnOnce(),
    ) -> Result<u64, Rejected<P::Returned>> {
        let (checked, wants_signal) = (self.check_work(&work), work.wants_signal());
        let (data, to) = (work.payload.data().0, work.payload.destination());
        let head = &mut work.head;
        let posted = checked.and_then(|checked| {
            let end = start + self.positions(checked);
            self.admit(K::OPCODE, end, reap)?;
            head.fenced |= K::OPCODE != Opcode::READ && self.needs_fence();
            let signaled = wants_signal || end > self.in_flight.unsignaled_until();
            // SAFETY: the work was checked and has room, and its memory is as in `try_blueflame`.
            let doorbell = unsafe { self.write::<K>(start..end, (head, to), signaled, data)? };
            Ok((checked.len, end, signaled, doorbell))
        });
        let (len, end, signaled, doorbell) = match posted {
            Ok(posted) => posted,
            Err(error) => return Err(self.reject(error, work.payload)),
        };
        self.fence.posted(K::FETCHES, work.head.fenced, end);
        self.record(work, start..end, signaled, len, doorbell);
        self.open_gates(end);
        Ok(end)
    }

    /// Succeeds if the queue takes work of this kind that ends at `end`.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        opcode: Opcode,
        end: u64,
        reap: impl FnOnce(),
    ) -> Result<(), PostError> {
        if end > self.in_flight.room_until() {
            reap();
            self.in_flight.retire_unwanted();
        }
        self.check_state()?;
        if end > self.in_flight.room_until() {
            self.cq.notify_on_completion();
            return Err(PostError::Full);
        }
        let fetches = opcode == Opcode::READ || opcode.is_atomic();
        if (fetches && self.limits().read_depth == 0) || (opcode.is_atomic() && !self.has_atomics) {
            return Err(PostError::Unsupported);
        }
        Ok(())
    }

    #[cold]
    #[inline]
    pub(super) fn reject<P: Source>(&self, error: PostError, payload: P) -> Rejected<P::Returned> {
        if error == PostError::Full { &self.counters.stalls } else { &self.counters.refused }
            .add(1);
        Rejected { error, payload: payload.returned() }
    }

    /// Writes any work at any place, and rings it in unless a batch is open.
    ///
    /// # Safety
    ///
    /// The work has passed its checks, has room at `at`, which follows the newest work, and names
    /// only memory that the device may use until it ends. The queue pair is connected.
    #[inline(always)]
    unsafe fn write<K: Kind>(
        &self,
        at: Range<u64>,
        (head, to): (&Head, Option<&Destination>),
        signaled: bool,
        data: Data<'_>,
    ) -> Result<DoorbellKind, PostError> {
        let is_alone = !self.is_batching();
        // SAFETY: the caller's promise covers each of these.
        let doorbell = unsafe {
            match &self.path {
                Path::Direct(direct) => {
                    let mut header = head.header::<K>(signaled);
                    header.flags = self.fence.after_window(header.flags);
                    let wqe = build(direct.ring.place(at.start).begin::<true>(&header), to, data);
                    if !is_alone {
                        return Ok(DoorbellKind::Batched);
                    }
                    let blueflame = direct.ring_alone(wqe, data.is_inline() && data.units() > 0);
                    if blueflame { DoorbellKind::BlueFlame } else { DoorbellKind::Plain }
                }
                Path::Verbs(verbs) => {
                    let stage = if is_alone { verbs.alone() } else { verbs.stage_next() };
                    stage.fill(at.start, head.opcode::<K>(), (head, to), signaled, data);
                    if !is_alone {
                        return Ok(DoorbellKind::Batched);
                    }
                    verbs.post_list().map_err(PostError::Provider)?;
                    DoorbellKind::Plain
                }
            }
        };
        self.in_flight.producer.set(at.end);
        Ok(doorbell)
    }

    /// Posts a signaled WRITE of the library's own, of one position, which may use the room that is
    /// kept back from the caller's work. A failed queue takes it too, and flushes it.
    #[inline(never)]
    pub fn post_control<P: Source + Copy>(
        &self,
        Work { payload, head, .. }: Work<P, kind::Write>,
        reap: impl FnOnce(),
    ) -> Result<Ticket, PostError> {
        if self.is_datagram {
            return Err(PostError::Unsupported);
        }
        let data = payload.data().0;
        if self.positions(self.check::<kind::Write>(&head, data)?) > 1 {
            return Err(PostError::InlineTooLong);
        }
        // A flush may follow a keepalive into the reserve, but two flushes must not fill it.
        let follows_flush = head.id.is_some() && self.in_flight.newest_mark_has_id();
        let reserve = (RESERVE - usize::from(follows_flush)) as u64;
        let start = self.in_flight.producer.get();
        let has_room = || start < self.in_flight.room_until() + reserve;
        if !has_room() {
            reap();
            self.in_flight.retire_unwanted();
        }
        if !self.is_connected() {
            self.check_state()?;
        }
        let fits =
            || has_room() || (head.id.is_none() && self.in_flight.make_room_behind_backlog());
        if self.is_batching() || !fits() {
            return Err(PostError::Full);
        }
        // SAFETY: the work was checked and has room, no batch is open, and it has no buffer.
        let doorbell =
            unsafe { self.write::<kind::Write>(start..start + 1, (&head, None), true, data)? };
        self.counters.posted_control(doorbell);
        self.in_flight.add_mark(start, start + 1, head.id);
        Ok(Ticket(start))
    }

    /// The bytes of the newest WQE on the direct path.
    ///
    /// # Safety
    ///
    /// The queue pair has not been destroyed.
    pub(super) unsafe fn last_wqe(&self) -> Option<Vec<u8>> {
        let Path::Direct(direct) = &self.path else { return None };
        let producer = self.in_flight.producer.get();
        // SAFETY: WQEs lie back to back from a known one up to the producer, less than a lap on.
        let at =
            |position: u64| (position < producer).then(|| unsafe { direct.ring.wqe_at(position) });
        let first = at(self.in_flight.known_start());
        let last = core::iter::successors(first, |wqe| at(wqe.end())).last()?;
        Some(last.contents().flatten().collect())
    }
}
