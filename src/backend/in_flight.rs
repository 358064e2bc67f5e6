//! A send queue's work in flight: what is outstanding, what will complete, and whose buffers are held.
//!
//! Places in the queue are *positions*: blocks on the direct path, and requests on verbs. Only
//! signaled work is recorded, as a [`Mark`], so unsignaled work costs nothing here.
#![allow(unsafe_code)]

use crate::memory::{BufferChain, BufferQueue};
use crate::{Buffer, Cause, Completion, Failure, Ticket, Timestamp};
use alloc::boxed::Box;
use bluebell_mlx5::SendRing;
use core::cell::Cell;

/// The first position. The device sees the low 16 bits, which must start at zero; the rest make
/// every long test cross 2^32, where a position that was narrowed by mistake would wrap.
pub(super) const FIRST_POSITION: u64 = (1 << 32) - (1 << 16);

/// Positions kept back from the caller's work, so that a flush and a keepalive always fit.
pub(crate) const RESERVE: usize = 2;

/// Signaled work that is outstanding.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Mark {
    pub end: u64,
    /// Meaningless unless the caller asked for the completion.
    id: u64,
    /// The low bits of the work's position, as its CQE will carry them, plus `UNREQUESTED` if the
    /// library asked for the completion and not the caller. So one comparison both checks a CQE and
    /// finds that the caller wants it.
    tag: u16,
}

impl Mark {
    /// No outstanding work lies this far beyond the oldest, so no CQE can match such a tag.
    const UNREQUESTED: u16 = SendRing::MAX_OUTSTANDING_BLOCKS as u16;

    #[inline(always)]
    fn new(start: u64, end: u64, id: Option<u64>) -> Self {
        let tag = start as u16 ^ if id.is_some() { 0 } else { Self::UNREQUESTED };
        Self { end, id: id.unwrap_or(0), tag }
    }

    /// Whether this is work that the caller signaled, and `counter` is that of its CQE.
    #[inline(always)]
    pub fn is_awaited(&self, counter: u16) -> bool {
        self.tag == counter
    }

    /// The positions that the work takes up, plus `UNREQUESTED` if the tag has it.
    #[inline(always)]
    fn extent(&self) -> u16 {
        (self.end as u16).wrapping_sub(self.tag)
    }

    #[inline(always)]
    fn start(&self) -> u64 {
        self.end - u64::from(self.extent() & !Self::UNREQUESTED)
    }

    #[inline(always)]
    fn id(&self) -> Option<u64> {
        (self.extent() < Self::UNREQUESTED).then_some(self.id)
    }
}

const MARK: usize = size_of::<Mark>();

pub(super) struct InFlight {
    /// The position of the next work. An open batch keeps its own.
    pub producer: Cell<u64>,
    /// Room before this position is free again.
    freed: Cell<u64>,
    /// Work before this position has been covered by a completion that the caller got.
    reported: Cell<u64>,
    /// A ring, with a power of two of entries, each outstanding position having at most one.
    marks: Box<[Cell<Mark>]>,
    /// Marks are counted in bytes, which saves scaling each time that one is looked up.
    mark_mask: usize,
    marks_made: Cell<usize>,
    marks_retired: Cell<usize>,
    /// How many of the oldest marks have completed.
    backlog: Cell<usize>,
    buffers: BufferQueue,
    /// The positions that the caller's work may take up.
    pub capacity: u64,
    /// Work is signaled once the unsignaled tail would be this long.
    signal_interval: u64,
    /// The first work that failed.
    first_failed: Cell<Option<(u64, Failure)>>,
    /// Work that starts before this position has failed or been flushed, from `first_failed` on.
    flushed: Cell<u64>,
}

impl InFlight {
    /// `capacity` holds at least two of the `largest` operations.
    pub fn new(capacity: usize, largest: usize) -> Self {
        let marks = (capacity + RESERVE).next_power_of_two();
        let none = Mark::new(FIRST_POSITION, FIRST_POSITION, None);
        Self {
            producer: FIRST_POSITION.into(),
            freed: FIRST_POSITION.into(),
            reported: FIRST_POSITION.into(),
            marks: alloc::vec![Cell::new(none); marks].into(),
            mark_mask: (marks - 1) * MARK,
            marks_made: 0.into(),
            marks_retired: 0.into(),
            backlog: 0.into(),
            buffers: BufferQueue::default(),
            capacity: capacity as u64,
            // Once every mark has completed, the tail that is left must not keep out a chain of two.
            signal_interval: (capacity / 2).min(capacity - 2 * largest + 1) as u64,
            first_failed: None.into(),
            flushed: 0.into(),
        }
    }

    #[inline(always)]
    fn mark(&self, number: usize) -> &Cell<Mark> {
        // SAFETY: the mask leaves the offset of one of the marks.
        unsafe { &*self.marks.as_ptr().byte_add(number & self.mark_mask) }
    }

    #[inline(always)]
    pub fn oldest_mark(&self) -> Mark {
        self.mark(self.marks_retired.get()).get()
    }

    /// The newest mark that was ever made.
    #[inline(always)]
    fn newest_mark(&self) -> &Cell<Mark> {
        self.mark(self.marks_made.get().wrapping_sub(MARK))
    }

    pub fn newest_mark_has_id(&self) -> bool {
        self.newest_mark().get().id().is_some()
    }

    /// Where the unsignaled tail starts.
    #[inline(always)]
    pub fn signaled_until(&self) -> u64 {
        self.newest_mark().get().end
    }

    /// The position of some work that is still in the ring, unless none was ever posted.
    pub fn known_start(&self) -> u64 {
        let mark = self.newest_mark().get();
        if mark.end == self.producer.get() { mark.start() } else { mark.end }
    }

    /// The caller's work may end at this position or before.
    #[inline(always)]
    pub fn room_until(&self) -> u64 {
        self.freed.get() + self.capacity
    }

    /// Work that ends after this position must be signaled.
    #[inline(always)]
    pub fn unsignaled_until(&self) -> u64 {
        self.unsignaled_after(self.signaled_until())
    }

    /// The same, if the unsignaled tail starts at `position`.
    #[inline(always)]
    pub fn unsignaled_after(&self, position: u64) -> u64 {
        position + self.signal_interval - 1
    }

    /// Notes that the work at `start..end` is signaled.
    #[inline(always)]
    pub fn add_mark(&self, start: u64, end: u64, id: Option<u64>) {
        let number = self.marks_made.get();
        self.marks_made.set(number.wrapping_add(MARK));
        self.mark(number).set(Mark::new(start, end, id));
    }

    /// Notes that the newest work, at `start..end`, is now signaled with `id`, unless it already
    /// has an id.
    #[inline(always)]
    pub fn request_mark(&self, start: u64, end: u64, id: u64) -> bool {
        let newest = self.newest_mark().get();
        if newest.end != end {
            self.add_mark(start, end, Some(id));
        } else if newest.id().is_none() {
            self.newest_mark().set(Mark::new(start, end, Some(id)));
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    pub fn hold(&self, buffer: Option<Buffer>, position: u64) {
        if let Some(buffer) = buffer {
            self.buffers.push(buffer, position);
        }
    }

    #[inline(always)]
    pub fn hold_all(&self, buffers: BufferChain<'_>) {
        self.buffers.append(buffers);
    }

    /// Takes in a successful CQE. `false` if it is not for the mark that was to complete next.
    #[inline]
    pub fn succeeded(&self, counter: u16) -> bool {
        let number = self.marks_retired.get().wrapping_add(self.backlog.get() * MARK);
        let expected =
            number != self.marks_made.get() && self.mark(number).get().start() as u16 == counter;
        self.backlog.set(self.backlog.get() + usize::from(expected));
        expected
    }

    /// Takes in a failed or flushed CQE.
    pub fn failed(&self, counter: u16, failure: Failure) {
        let from = self.completed_until();
        let position = from + u64::from(counter.wrapping_sub(from as u16));
        if position < self.producer.get() {
            self.first_failed.set(self.first_failed.get().or(Some((position, failure))));
            self.flushed.set(self.flushed.get().max(position + 1));
        }
    }

    /// Ends all outstanding work as flushed.
    ///
    /// # Safety
    ///
    /// The device has let go of it, and will write no CQE for it.
    pub unsafe fn flush_all(&self) {
        let flushed = (self.completed_until(), Failure::new(Cause::Flushed));
        self.first_failed.set(self.first_failed.get().or(Some(flushed)));
        self.flushed.set(self.producer.get());
    }

    /// Whether there is work that may have succeeded without a CQE, and no later work to show it.
    pub fn has_silent_tail(&self) -> bool {
        self.first_failed.get().is_none() && self.signaled_until() < self.producer.get()
    }

    /// All work before this position is known to have succeeded.
    pub fn completed_until(&self) -> u64 {
        match self.backlog.get() {
            0 => self.freed.get(),
            backlog => {
                self.mark(self.marks_retired.get().wrapping_add((backlog - 1) * MARK)).get().end
            }
        }
    }

    /// The same, or after a failure the first work that failed, since a queue's work succeeds in order.
    pub fn succeeded_until(&self) -> u64 {
        self.first_failed.get().map_or(self.completed_until(), |(position, _)| position)
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.backlog.get() > 0
    }

    pub fn has_succeeded(&self, ticket: Ticket) -> bool {
        ticket.0 < self.completed_until()
    }

    /// Retires completed marks that the caller has no use for, and says whether any that it has
    /// are left.
    #[inline]
    pub fn retire_unwanted(&self) -> bool {
        while self.backlog.get() > 0 {
            let mark = self.oldest_mark();
            if mark.id().is_some() || self.buffers.any_before(mark.end) {
                return true;
            }
            self.backlog.set(self.backlog.get() - 1);
            self.retire(mark);
        }
        false
    }

    /// Whether one more control request fits a queue that is full only of completed work that the
    /// caller has not polled. The newest two marks are merged, so that the ring of marks has room.
    #[cold]
    pub fn make_room_behind_backlog(&self) -> bool {
        let (made, backlog) = (self.marks_made.get(), self.backlog.get());
        if made.wrapping_sub(self.marks_retired.get()) != backlog * MARK {
            return false;
        }
        let (previous, newest) = (self.mark(made.wrapping_sub(2 * MARK)), self.newest_mark().get());
        let id = previous.get().id();
        // With every mark in use the last two are in the reserve, where only one can have an id.
        if backlog >= 2 && (id.is_none() || backlog == self.marks.len()) {
            previous.set(Mark::new(newest.start(), newest.end, id.or(newest.id())));
            self.marks_made.set(made.wrapping_sub(MARK));
            self.backlog.set(backlog - 1);
        }
        true
    }

    #[inline(always)]
    fn retire(&self, mark: Mark) {
        self.marks_retired.set(self.marks_retired.get().wrapping_add(MARK));
        self.freed.set(mark.end);
    }

    /// As `complete`, for a mark that [is awaited](Mark::is_awaited).
    ///
    /// # Safety
    ///
    /// As for `complete`.
    #[inline(always)]
    pub unsafe fn complete_awaited(&self, mark: Mark) -> Completion {
        // SAFETY: the caller's promise is the same.
        unsafe { self.complete(mark, Some(mark.id)) }
    }

    /// Retires the oldest mark, and ends all work up to it.
    ///
    /// # Safety
    ///
    /// `mark` is the oldest, and its CQE has come without being taken in.
    #[inline(always)]
    unsafe fn complete(&self, mark: Mark, id: Option<u64>) -> Completion {
        self.retire(mark);
        // SAFETY: RC work completes in order, so a CQE also ends all work before its own.
        unsafe { self.report(mark.end, id, None) }
    }

    /// # Safety
    ///
    /// The device has finished with all work that starts before `end`.
    #[inline(always)]
    unsafe fn report(&self, end: u64, id: Option<u64>, failure: Option<Failure>) -> Completion {
        // SAFETY: the caller's promise is the same.
        let buffers = unsafe { self.buffers.take_before(end) };
        Completion { start: self.reported.replace(end), end, id, failure, buffers, timestamp: None }
    }

    /// The next completion among the CQEs that were taken in. `stamp` is given its CQE's counter.
    #[inline]
    pub fn next_completion(
        &self,
        stamp: impl FnOnce(u16) -> Option<Timestamp>,
    ) -> Option<Completion> {
        if !self.retire_unwanted() {
            return self
                .first_failed
                .get()
                .and_then(|(position, failure)| self.next_after_failure(position, failure));
        }
        self.backlog.set(self.backlog.get() - 1);
        let mark = self.oldest_mark();
        let timestamp = stamp(mark.start() as u16);
        // SAFETY: the oldest mark was in the backlog, so its CQE has come.
        Some(Completion { timestamp, ..unsafe { self.complete(mark, mark.id()) } })
    }

    /// For a queue that takes no more work: ends what succeeded under marks that nobody wanted,
    /// once nothing is outstanding whose completion would.
    #[cold]
    pub fn last_completion(&self) -> Option<Completion> {
        let end = self.producer.get();
        // SAFETY: room is freed only by the CQE of the work that took it up, or of later work.
        (self.freed.get() == end && self.reported.get() < end)
            .then(|| unsafe { self.report(end, None, None) })
    }

    #[cold]
    fn next_after_failure(&self, failed: u64, failure: Failure) -> Option<Completion> {
        let reported = self.reported.get();
        if reported < failed {
            // SAFETY: the failed work's CQE ends the unsignaled work before it, which succeeded.
            return Some(unsafe { self.report(failed, None, None) });
        }
        let (until, failure) = if reported == failed {
            (failed + 1, failure)
        } else {
            (self.flushed.get(), Failure::new(Cause::Flushed))
        };
        let until = until.min(self.flushed.get());
        let mark = self.oldest_mark();
        let (end, id) = if self.marks_retired != self.marks_made && mark.start() < until {
            self.marks_retired.set(self.marks_retired.get().wrapping_add(MARK));
            (mark.end, mark.id())
        } else {
            (until, None)
        };
        // SAFETY: all work that starts before `until` has had its CQE, and no other starts before `end`.
        (reported < end).then(|| unsafe { self.report(end, id, Some(failure)) })
    }
}
