//! Batches: any number of requests behind one doorbell.
#![allow(unsafe_code)]

use super::merge::Extent;
use super::mlx5::build;
use super::send::{Path, Sender};
use crate::memory::BufferChain;
use crate::work::op::{self, Kind, Outbound, Work, kind};
use crate::work::{Checked, Data, DoorbellKind, unlikely};
use crate::{Buffers, PostError, Rejected, RemoteSpan, Source, Target, Ticket};
use bluebell_mlx5::wqe::{self, AddressVector, Opcode};
use core::cell::Cell;

/// Whether a batch is open on a send queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Idle,
    Batching,
    Merging,
}

/// How far a batch has got. Code that is out of line gets its fields by value, so that it can stay in
/// registers.
#[derive(Clone, Copy)]
struct Cursor {
    /// Where the newest request starts; meaningless while there is none.
    newest: u64,
    end: u64,
    requests: u64,
    /// Whether the newest request is an mlx5 WQE that took the fast path and is unsignaled.
    is_plain: bool,
}

/// Work that the fast path has written and not yet recorded. Lengths are in positions.
#[derive(Clone, Copy)]
struct Run {
    len: u64,
    newest_len: u64,
    requests: u64,
    bytes: usize,
}

/// Work that has been written to a send queue and not rung in. It must be [closed](Self::close).
pub(crate) struct OpenBatch<'s> {
    sender: &'s Sender,
    cursor: Cursor,
}

impl<'s> OpenBatch<'s> {
    #[inline(always)]
    pub fn new(sender: &'s Sender, merges: bool) -> Self {
        sender.mode.set(if merges { Mode::Merging } else { Mode::Batching });
        let start = sender.in_flight.producer.get();
        if merges {
            sender.open_gates(start);
        }
        Self { sender, cursor: Cursor { newest: start, end: start, requests: 0, is_plain: false } }
    }

    pub fn requests(&self) -> u64 {
        self.cursor.requests
    }

    /// The ticket of the newest request.
    #[inline(always)]
    pub fn newest(&self) -> Ticket {
        Ticket(self.cursor.newest)
    }

    /// Adds work for as long as it is plain and passes the gate, and then one more. Says whether
    /// there may be work left.
    #[inline(always)]
    pub fn add_run<P: Source, K: Kind>(
        &mut self,
        works: &mut impl Iterator<Item = Work<P, K>>,
        reap: impl FnOnce(),
    ) -> Result<bool, Rejected<P::Returned>> {
        let (sender, start) = (self.sender, self.cursor.end);
        if start + u64::from(works.size_hint().0 as u16) > sender.gates.batch.get() {
            unlikely();
            sender.open_gates(start);
        }
        let is_fast = !K::FETCHES || sender.fast_fetches.get();
        let gate = if is_fast { sender.gates.batch.get() } else { 0 };
        match &sender.path {
            Path::Direct(direct) => {
                // SAFETY: `run_until` writes only what passes the gate.
                let mut place = unsafe { direct.gated_place(start) };
                self.run_until(gate, None, works, reap, |_, work, data| {
                    let (header, to) =
                        (work.head.header::<K>(work.wants_signal()), work.payload.destination());
                    // SAFETY: the gate vouches for free blocks before the ring's end, and the queue's
                    // limits keep checked work within the largest WQE.
                    place = unsafe { build(place.begin_in_batch(&header), to, data).next_place() };
                })
            }
            Path::Verbs(verbs) => {
                unlikely();
                let mut stage = verbs.batched(verbs.staged.get());
                self.run_until(gate, Some(&verbs.staged), works, reap, |position, work, data| {
                    let (opcode, head) =
                        (work.head.opcode::<K>(), (&work.head, work.payload.destination()));
                    // SAFETY: the work was checked, and the gate vouches for room.
                    unsafe { stage.fill(position, opcode, head, work.wants_signal(), data) };
                    stage = stage.next();
                })
            }
        }
    }

    /// Fast path: a loop that calls nothing, and so stays in registers. On verbs it is given the count
    /// of `staged` requests. If the iterator unwinds, neither that nor the cursor has moved, so what
    /// `write` wrote is never rung in.
    #[inline(always)]
    fn run_until<P: Source, K: Kind>(
        &mut self,
        gate: u64,
        staged: Option<&Cell<usize>>,
        works: &mut impl Iterator<Item = Work<P, K>>,
        reap: impl FnOnce(),
        mut write: impl FnMut(u64, &Work<P, K>, Data<'_>),
    ) -> Result<bool, Rejected<P::Returned>> {
        let (rules, start) = (self.sender.rules.get(), self.cursor.end);
        let room = gate.saturating_sub(start);
        // `newest_len` starts at its usual value, so that it is often a constant.
        let mut run = Run { len: 0, newest_len: 1, requests: 0, bytes: 0 };
        let mut first = Buffers::default();
        let mut buffers = BufferChain::new(&mut first);
        // Each way out records the run itself. If they joined, work would pass through memory.
        'run: for work in works {
            let data = work.payload.data().0;
            'fast: {
                if data.is_empty_span() {
                    unlikely();
                    break 'fast;
                }
                let Ok(Checked { len, units }) = rules.check_work(&work) else { break 'fast };
                let positions = if staged.is_some() { 1 } else { wqe::blocks(units) as u64 };
                if positions > room - run.len {
                    unlikely();
                    break 'fast;
                }
                write(start + run.len, &work, data);
                if !work.is_plain() {
                    self.record_run::<P, K>(run, staged, buffers);
                    self.record_one(work, positions, len, staged);
                    return Ok(true);
                }
                if let Some(buffer) = work.payload.into_buffer() {
                    buffers.push(buffer, start + run.len);
                }
                run = Run {
                    len: run.len + positions,
                    newest_len: positions,
                    requests: run.requests + 1,
                    bytes: run.bytes + len,
                };
                continue 'run;
            }
            self.record_run::<P, K>(run, staged, buffers);
            return self.push_general(work, reap).map(|()| true);
        }
        self.record_run::<P, K>(run, staged, buffers);
        Ok(false)
    }

    #[inline(always)]
    fn record_run<P: Source, K: Kind>(
        &mut self,
        Run { len, newest_len, requests, bytes }: Run,
        staged: Option<&Cell<usize>>,
        buffers: BufferChain<'_>,
    ) {
        if requests == 0 {
            return;
        }
        if let Some(staged) = staged {
            staged.set(staged.get() + requests as usize);
        }
        self.sender.counters.posted_run(K::OPCODE, P::INLINE, requests, bytes);
        self.sender.in_flight.hold_all(buffers);
        let (end, requests) = (self.cursor.end + len, self.cursor.requests + requests);
        self.cursor =
            Cursor { newest: end - newest_len, end, requests, is_plain: staged.is_none() };
    }

    /// Records the request that ended a run by having a signal, a fence or an immediate.
    #[inline(always)]
    fn record_one<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
        positions: u64,
        len: usize,
        staged: Option<&Cell<usize>>,
    ) {
        if let Some(staged) = staged {
            staged.set(staged.get() + 1);
        }
        let (at, signaled) = (self.cursor.end..self.cursor.end + positions, work.wants_signal());
        self.advance_to(at.end);
        self.sender.record(work, at, signaled, len, DoorbellKind::Batched);
    }

    #[inline(always)]
    fn advance_to(&mut self, end: u64) {
        let Cursor { end: newest, requests, .. } = self.cursor;
        // Work that was merged takes up no positions.
        if end != newest {
            self.cursor = Cursor { newest, end, requests: requests + 1, is_plain: false };
        }
    }

    #[inline(always)]
    fn push_general<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
        reap: impl FnOnce(),
    ) -> Result<(), Rejected<P::Returned>> {
        let Cursor { newest, end, .. } = self.cursor;
        // SAFETY: the cursor says where the batch's newest request lies.
        self.advance_to(unsafe { merge_or_post(self.sender, work.rebuilt(), newest, end, reap)? });
        Ok(())
    }

    /// Adds a READ into `work`'s payload and then `work`, fenced: both or neither.
    pub fn add_chain<P: Target, K: Outbound>(
        &mut self,
        source: RemoteSpan,
        work: Work<P, K>,
        reap: impl FnOnce(),
    ) -> Result<(), Rejected<P::Returned>> {
        let (sender, data) = (self.sender, work.payload.data().0);
        let read = op::read(data.spans(), source);
        let fits = || {
            let positions = sender.positions(sender.check::<kind::Read>(&read.head, data)?)
                + sender.positions(sender.check::<K>(&work.head, data)?);
            sender.admit(Opcode::READ, self.cursor.end + positions, reap)
        };
        if let Err(error) = fits() {
            return Err(sender.reject(error, work.payload));
        }
        // Neither can be refused now: both were checked and have room, and nothing polls between
        // them. So the buffer that the READ fills is held until the work behind it ends.
        if let Err(Rejected { error, .. }) = self.push_general(read, || ()) {
            return Err(Rejected { error, payload: work.payload.returned() });
        }
        self.push_general(work.fenced(), || ())
    }

    /// Signals the newest request with `id`, or adds an empty WRITE if there is none or it has an id.
    #[inline(always)]
    pub fn signal(&mut self, id: u64, reap: impl FnOnce()) -> Result<(), PostError> {
        let (sender, Cursor { newest, end, requests, is_plain }) = (self.sender, self.cursor);
        self.cursor.is_plain = false;
        if is_plain {
            sender.in_flight.add_mark(newest, end, Some(id));
            // SAFETY: `is_plain` is set only on the direct path, and the WQE is not rung in yet.
            unsafe {
                let Path::Direct(direct) = &sender.path else {
                    core::hint::unreachable_unchecked()
                };
                direct.ring.wqe_at(newest).set_signaled();
            }
            return Ok(());
        }
        unlikely();
        // SAFETY: the cursor says that the batch has a request, and where.
        if requests > 0 && unsafe { signal_newest(sender, newest, end, id) } {
            return Ok(());
        }
        Ok(self.push_general(op::write((), RemoteSpan::EMPTY).signaled(id), reap)?)
    }

    /// Fast path: rings in several WQEs of a batch that does not merge. After `true` the batch must
    /// not be used again.
    #[inline(always)]
    pub fn try_close(&mut self, merges: bool) -> bool {
        let Self { sender, cursor: Cursor { newest, end, requests, .. } } = *self;
        let Path::Direct(direct) = &sender.path else { return false };
        if requests < 2 || merges {
            return false;
        }
        sender.mode.set(Mode::Idle);
        sender.in_flight.producer.set(end);
        // SAFETY: the newest WQE was built there. Each names regions of this domain, which may be
        // written at any time, or a buffer that `in_flight` holds.
        unsafe { direct.ring.place(newest).ring_plain(end, &direct.register) };
        sender.counters.rang_batch(requests);
        true
    }

    /// Rings in the batch, which must not be used again. `false` if verbs refused it, in which case
    /// any part of it may have been posted.
    #[inline(always)]
    pub fn close(&mut self) -> bool {
        let Cursor { newest, end, requests, .. } = self.cursor;
        // SAFETY: the cursor describes the open batch.
        unsafe { close(self.sender, newest, end, requests) }
    }
}

/// Adds work to the open batch, and gives the batch's new end.
///
/// # Safety
///
/// The batch ends at `start`, and its newest request, if it has one, starts at `newest`.
#[inline(never)]
unsafe fn merge_or_post<P: Source, K: Kind>(
    sender: &Sender,
    work: Work<P, K>,
    newest: u64,
    start: u64,
    reap: impl FnOnce(),
) -> Result<u64, Rejected<P::Returned>> {
    let (head, data) = (work.head, work.payload.data().0);
    let extent = Extent::of::<K>(&head, data).filter(|_| sender.mode.get() == Mode::Merging);
    if let Some(next) = extent
        && !head.fenced
        && sender.check::<K>(&head, data).and(sender.check_state()).is_ok()
        && let Some(len) = sender.merger.extend(next, sender.limits().max_message)
    {
        // SAFETY: the merger has an extent only while the newest request is that one segment, and the
        // added bytes are checked work that follows it in memory.
        unsafe {
            match &sender.path {
                Path::Direct(direct) => direct.ring.wqe_at(newest).set_last_len(len as u32),
                Path::Verbs(verbs) => verbs.set_len(len as u32),
            }
            if let Some(id) = head.id {
                signal_newest(sender, newest, start, id);
            }
        }
        sender.counters.grew(next.opcode, next.local.len);
        sender.counters.merged.add(1);
        sender.in_flight.hold(work.payload.into_buffer(), newest);
        return Ok(start);
    }
    // SAFETY: the caller vouches for `start`.
    let end = unsafe { sender.post_general(work, start, reap)? };
    sender.merger.set(extent.filter(|_| head.id.is_none()));
    Ok(end)
}

/// Signals the request at `newest..end` with `id`, unless it has an id already.
///
/// # Safety
///
/// That is the newest request of the open batch.
#[inline(always)]
unsafe fn signal_newest(sender: &Sender, newest: u64, end: u64, id: u64) -> bool {
    if !sender.in_flight.request_mark(newest, end, id) {
        return false;
    }
    sender.merger.set(None);
    // SAFETY: an open batch's requests have not been rung in.
    unsafe {
        match &sender.path {
            Path::Direct(direct) => direct.ring.wqe_at(newest).set_signaled(),
            Path::Verbs(verbs) => verbs.set_signaled(),
        }
    }
    true
}

/// # Safety
///
/// The open batch has this many requests, of which the newest lies at `newest..end`.
#[inline(never)]
unsafe fn close(sender: &Sender, newest: u64, end: u64, requests: u64) -> bool {
    sender.in_flight.producer.set(end);
    if sender.mode.replace(Mode::Idle) == Mode::Merging {
        sender.merger.set(None);
        sender.open_gates(end);
    }
    if requests == 0 {
        return true;
    }
    let (mut blueflame, mut is_posted) = (false, true);
    // SAFETY: the batch has requests, whose memory is as in `try_close`.
    unsafe {
        match &sender.path {
            Path::Direct(direct) => {
                let wqe = direct.ring.wqe_at(newest);
                match requests {
                    1 if sender.is_datagram => {
                        let data = Opcode::SEND.header_units() + AddressVector::UNITS;
                        blueflame = direct.ring_alone(wqe, wqe.has_inline_data_at(data));
                    }
                    1 => blueflame = direct.ring_alone(wqe, wqe.has_inline_data()),
                    _ => wqe.ring_plain(&direct.register),
                }
            }
            Path::Verbs(verbs) => is_posted = verbs.submit().is_ok(),
        }
    }
    if requests == 1 {
        sender.counters.rang_lone_batch(blueflame)
    } else {
        sender.counters.rang_batch(requests)
    }
    is_posted
}
