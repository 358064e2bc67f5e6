//! Batches: any number of requests behind one doorbell.
#![allow(unsafe_code)]

use super::counters::Rung;
use super::direct::build;
use super::merge::Mergeable;
use super::op::{self, Head, Kind, Work};
use super::payload::Data;
use super::post::Checked;
use super::state::Sender;
use super::{Core, Source, Ticket, unlikely};
use crate::memory::BufferChain;
use crate::{Buffers, PostError, Rejected, RemoteSpan};
use bluebell_mlx5::wqe;
use core::cell::Cell;
use core::fmt;

/// Whether a batch is open on a queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Idle,
    Batching,
    Merging,
}

/// How far a batch has got. It is passed by value, so that it can stay in registers.
#[derive(Clone, Copy)]
struct Cursor {
    /// Where the newest request starts; meaningless while there is none.
    newest: u64,
    end: u64,
    requests: u64,
    /// Whether the newest request came through the batch gate and is unsignaled.
    plain: bool,
}

impl Cursor {
    #[inline(always)]
    fn advance_to(&mut self, end: u64) {
        // Work that was merged takes up no positions.
        if end != self.end {
            *self = Self { newest: self.end, end, requests: self.requests + 1, plain: false };
        }
    }
}

/// Plain work that has been written, and is not yet in the accounts. Lengths are in positions.
#[derive(Clone, Copy)]
struct Run {
    len: u64,
    newest_len: u64,
    requests: u64,
    bytes: usize,
}

/// Work that is rung in together, when the closure given to
/// [`QueuePair::batch`](crate::QueuePair::batch) returns.
pub struct Batch<'q> {
    core: &'q Core,
    cursor: Cursor,
}

impl<'q> Batch<'q> {
    #[inline(always)]
    pub(super) fn open(core: &'q Core, mode: Mode) -> Self {
        core.mode.set(mode);
        let start = core.ledger.producer.get();
        if mode == Mode::Merging {
            core.open_gates(start);
        }
        Self { core, cursor: Cursor { newest: start, end: start, requests: 0, plain: false } }
    }

    /// Opens a batch for `fill`, and rings it in. Callers only ever borrow it, so cannot forget it.
    #[inline(always)]
    pub(super) fn run<T>(core: &'q Core, mode: Mode, fill: impl FnOnce(&mut Self) -> T) -> T {
        let mut batch = Self::open(core, mode);
        let result = fill(&mut batch);
        let Self { core, cursor: Cursor { newest, end, requests, .. } } = batch;
        if let Sender::Direct(direct) = &core.sender
            && requests > 1
            && mode == Mode::Batching
        {
            core::mem::forget(batch);
            core.mode.set(Mode::Idle);
            core.ledger.producer.set(end);
            // SAFETY: the newest WQE was built there. Each names regions of this domain, which may
            // be written at any time, or a buffer that the ledger holds.
            unsafe { direct.ring.place(newest).ring_plain(end, &direct.register) };
            core.counters.rang_batch(requests);
        }
        result
    }

    /// Adds work to the batch. If it is refused, the work before it is still rung in.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let (core, start) = (self.core, self.cursor.end);
        let data = work.payload.data().0;
        if let Ok(Checked { len, units }) = core.check::<K>(&work.head, data)
            && let end = start + wqe::blocks(units) as u64
            && !data.is_empty_span()
            && end <= core.gates.batch.get()
            && (!K::FETCHES || core.plain_fetches.get())
        {
            let signaled = work.head.id.is_some();
            // SAFETY: the gate vouches for the path and for free blocks before the ring's end, and
            // the queue's limits keep checked work within the largest WQE.
            unsafe {
                build::<false>(
                    core.direct().gated_place(start),
                    &work.head.header::<K>(signaled),
                    data,
                )
            };
            core.record(work, start..end, signaled, len, Rung::Batched);
            let requests = self.cursor.requests + 1;
            self.cursor = Cursor { newest: start, end, requests, plain: !signaled };
            return Ok(Ticket(start));
        }
        unlikely();
        self.push_general(work)
    }

    /// Adds each of `works` as [`push`](Self::push) would, and stops at the first that is refused.
    ///
    /// This is the fastest way to fill a batch, since the accounts are kept once for a run of work.
    /// If the iterator panics, some of the work that it gave last may not be posted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn extend<P: Source, K: Kind>(
        &mut self,
        works: impl IntoIterator<Item = Work<P, K>>,
    ) -> Result<(), Rejected<P::Returned>> {
        let mut works = works.into_iter();
        while self.add_run(&mut works)? {}
        Ok(())
    }

    /// Adds work for as long as it is plain and passes the gate, and then one more by the general
    /// path. Says whether there may be work left.
    #[inline(always)]
    fn add_run<P: Source, K: Kind>(
        &mut self,
        works: &mut impl Iterator<Item = Work<P, K>>,
    ) -> Result<bool, Rejected<P::Returned>> {
        let (core, start) = (self.core, self.cursor.end);
        let simple = !K::FETCHES || core.plain_fetches.get();
        match &core.sender {
            Sender::Direct(direct) => {
                if start + u64::from(works.size_hint().0 as u16) > core.gates.batch.get() {
                    unlikely();
                    core.open_gates(start);
                }
                let gate = if simple { core.gates.batch.get() } else { 0 };
                // SAFETY: `run_until` writes only what passes the gate.
                let mut place = unsafe { direct.gated_place(start) };
                self.run_until(gate, None, works, |_, head, data| {
                    // SAFETY: as in `push`. At the ring's end the gate lets no more work through.
                    place = unsafe {
                        build::<false>(place, &head.header::<K>(false), data).next_place()
                    };
                })
            }
            Sender::Verbs(verbs) => {
                unlikely();
                let simple = simple && core.mode.get() == Mode::Batching && !core.auto_fence;
                if start + u64::from(works.size_hint().0 as u16) > core.gates.any.get() {
                    core.open_gates(start);
                }
                let gate = if simple { core.gates.any.get() } else { 0 };
                let mut stage = verbs.batched(verbs.staged.get());
                self.run_until(gate, Some(&verbs.staged), works, |position, head, data| {
                    // SAFETY: the work was checked, and the gate vouches for room.
                    unsafe { stage.fill(position, K::OPCODE, head, false, data) };
                    stage = stage.next();
                })
            }
        }
    }

    /// The loop of `add_run`, which calls nothing and so stays in registers. On verbs it is given
    /// the count of `staged` requests. If the iterator unwinds, neither that nor the cursor has
    /// moved, so what `write` wrote is never rung in.
    #[inline(always)]
    fn run_until<P: Source, K: Kind>(
        &mut self,
        gate: u64,
        staged: Option<&Cell<usize>>,
        works: &mut impl Iterator<Item = Work<P, K>>,
        mut write: impl FnMut(u64, &Head, Data<'_>),
    ) -> Result<bool, Rejected<P::Returned>> {
        let (rules, start) = (self.core.rules(), self.cursor.end);
        let room = gate.saturating_sub(start);
        // `newest_len` starts at its usual value, so that it is often a constant.
        let mut run = Run { len: 0, newest_len: 1, requests: 0, bytes: 0 };
        let mut first = Buffers::default();
        let mut buffers = BufferChain::new(&mut first);
        // Each way out keeps the accounts itself. If they joined, work would pass through memory.
        'run: for work in works {
            let (head, data) = (&work.head, work.payload.data().0);
            'plain: {
                let Ok(Checked { len, units }) = rules.check::<K>(head, data) else { break 'plain };
                if !head.is_plain() || data.is_empty_span() {
                    unlikely();
                    break 'plain;
                }
                let positions = if staged.is_some() { 1 } else { wqe::blocks(units) as u64 };
                if positions > room - run.len {
                    unlikely();
                    break 'plain;
                }
                write(start + run.len, head, data);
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
            return self.push_general(work).map(|_| true);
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
        self.core.counters.posted_run(K::OPCODE, P::INLINE, requests, bytes);
        self.core.ledger.hold_all(buffers);
        let (end, requests) = (self.cursor.end + len, self.cursor.requests + requests);
        self.cursor = Cursor { newest: end - newest_len, end, requests, plain: staged.is_none() };
    }

    #[inline(always)]
    fn push_general<P: Source, K: Kind>(
        &mut self,
        work: Work<P, K>,
    ) -> Result<Ticket, Rejected<P::Returned>> {
        let Cursor { newest, end, .. } = self.cursor;
        self.cursor.advance_to(self.core.push_general(work.rebuilt(), newest, end)?);
        Ok(Ticket(self.cursor.newest))
    }

    /// Asks for a completion with `id` that ends all the work so far, by signaling the newest. If
    /// there is none, or it has an id already, an empty WRITE is added for the purpose.
    #[inline(always)]
    pub fn signal(&mut self, id: u64) -> Result<(), PostError> {
        let Cursor { newest, end, requests, plain } = self.cursor;
        self.cursor.plain = false;
        if plain {
            self.core.ledger.add_mark(newest, end, Some(id));
            // SAFETY: the batch gate opens only on the direct path, and the WQE is not rung in yet.
            unsafe { self.core.direct().ring.wqe_at(newest).set_signaled() };
            return Ok(());
        }
        unlikely();
        // SAFETY: the cursor says that the batch has a request, and where.
        if requests > 0 && unsafe { self.core.signal_newest(newest, end, id) } {
            return Ok(());
        }
        self.cursor = Cursor {
            newest: end,
            end: self.core.push_flush(id, newest, end)?,
            requests: requests + 1,
            plain: false,
        };
        Ok(())
    }
}

impl Drop for Batch<'_> {
    /// Small enough to be inlined even where the closure unwinds, or the cursor would have to be
    /// kept in memory for it.
    #[inline(always)]
    fn drop(&mut self) {
        self.core.close_batch(self.cursor.newest, self.cursor.end, self.cursor.requests);
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("requests", &self.cursor.requests).finish()
    }
}

impl Core {
    /// Adds work to the open batch, which ends at `start`, and gives its new end.
    #[inline(never)]
    fn push_general<P: Source, K: Kind>(
        &self,
        mut work: Work<P, K>,
        newest: u64,
        start: u64,
    ) -> Result<u64, Rejected<P::Returned>> {
        let data = work.payload.data().0;
        let merging = self.mode.get() == Mode::Merging;
        if !merging && matches!(self.sender, Sender::Direct(_)) {
            // For the work that follows.
            self.open_gates(start);
        }
        if merging && self.merge::<K>(&work.head, data, newest, start) {
            self.ledger.hold(work.payload.into_buffer(), newest);
            return Ok(start);
        }
        let (len, end, signaled) = match self.admit::<K>(&mut work.head, data, start) {
            Ok(admitted) => admitted,
            Err(error) => return Err(self.reject(error, work.payload)),
        };
        // SAFETY: the work was checked, and has room.
        unsafe {
            match &self.sender {
                Sender::Direct(direct) => {
                    _ = build::<true>(
                        direct.ring.place(start),
                        &work.head.header::<K>(signaled),
                        data,
                    )
                }
                Sender::Verbs(verbs) => verbs
                    .batched(verbs.staged.replace(verbs.staged.get() + 1))
                    .fill(start, work.head.opcode::<K>(), &work.head, signaled, data),
            }
        }
        if merging {
            self.mergeable
                .set(Mergeable::of::<K>(&work.head, data).filter(|_| work.head.id.is_none()));
        }
        self.finish_general(work, start..end, signaled, len, Rung::Batched);
        Ok(end)
    }

    #[cold]
    fn push_flush(&self, id: u64, newest: u64, start: u64) -> Result<u64, PostError> {
        Ok(self.push_general(op::write((), RemoteSpan::EMPTY).signaled(id), newest, start)?)
    }

    /// Signals the request at `newest..end` with `id`, unless it has an id already.
    ///
    /// # Safety
    ///
    /// That is the newest request of the open batch.
    #[inline(always)]
    pub(super) unsafe fn signal_newest(&self, newest: u64, end: u64, id: u64) -> bool {
        if !self.ledger.request_mark(newest, end, id) {
            return false;
        }
        if self.mode.get() == Mode::Merging {
            self.mergeable.set(None);
        }
        // SAFETY: an open batch's requests have not been rung in.
        unsafe {
            match &self.sender {
                Sender::Direct(direct) => direct.ring.wqe_at(newest).set_signaled(),
                Sender::Verbs(verbs) => verbs.set_signaled(),
            }
        }
        true
    }

    /// Rings in a batch of any kind.
    #[inline(never)]
    fn close_batch(&self, newest: u64, end: u64, requests: u64) {
        self.ledger.producer.set(end);
        if self.mode.replace(Mode::Idle) == Mode::Merging {
            self.mergeable.set(None);
            self.open_gates(self.ledger.producer.get());
        }
        if requests == 0 {
            return;
        }
        let mut blueflame = false;
        // SAFETY: the batch has requests, whose memory is as in `Batch::run`.
        unsafe {
            match &self.sender {
                Sender::Direct(direct) => {
                    let wqe = direct.ring.wqe_at(newest);
                    match requests {
                        1 => blueflame = direct.ring_alone(wqe, wqe.has_inline_data()),
                        _ => wqe.ring_plain(&direct.register),
                    }
                }
                // The caller has its tickets, so it learns of a refusal from their completions.
                Sender::Verbs(verbs) => _ = verbs.submit().map_err(|_| self.abandon()),
            }
        }
        if requests == 1 {
            self.counters.rang_lone_batch(blueflame)
        } else {
            self.counters.rang_batch(requests)
        }
    }
}
