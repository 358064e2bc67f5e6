//! Receive queues on both paths, a queue pair's own or shared, and what is posted to them.
#![allow(unsafe_code)]

use super::completion::{self, CqRing};
use super::verbs;
use crate::device::Object;
use crate::memory::DomainId;
use crate::provider::Queue;
use crate::work::{Arrival, Data, Outcome, segment, unlikely};
use crate::{Buffer, Cause, Domain, Error, Failure, PostError, Received, Rejected, Span, Target};
use alloc::boxed::Box;
use bluebell_mlx5::wqe::MAX_SEGMENT_BYTES;
use bluebell_mlx5::{ReceiveRing, SharedReceiveRing, prefetch};
use bluebell_sys as sys;
use core::cell::Cell;
use core::mem::offset_of;
use core::ptr::{self, NonNull};
use core::sync::atomic::{Ordering, compiler_fence};

/// The end of a list of slots.
const NONE: u32 = u32::MAX - 1;
/// The end of the backlog of a queue pair whose CQEs are in an mlx5 ring.
const RING: u32 = u32::MAX;

/// The shared kinds come last, so that one comparison finds them.
#[repr(u8)]
pub(super) enum Ring {
    Direct(ReceiveRing),
    Verbs(NonNull<sys::ibv_qp>),
    DirectShared(SharedReceiveRing),
    VerbsShared(NonNull<sys::ibv_srq>),
}

/// How receives are posted.
#[derive(Clone, Copy, PartialEq)]
enum Posting {
    /// To a [`Ring::Direct`] that has one WQE for each slot, and one segment in each WQE.
    Simple,
    /// To a [`Ring::Direct`] in which no WQE or slot has memory or an id. Moving the record is then enough.
    Bare,
    General,
    /// Not at all: the queue pair has failed, and its ring may be gone.
    Shut,
}

impl Posting {
    fn usual(ring: &Ring, slots: usize) -> Self {
        match ring {
            Ring::Direct(ring) if ring.is_simple(slots as u32 - 1) => Self::Simple,
            _ => Self::General,
        }
    }
}

/// One posted receive.
#[derive(Default)]
#[repr(align(64))]
struct Slot {
    id: Cell<u64>,
    buffer: Cell<Option<Buffer>>,
    /// How it ended, while it is in a backlog.
    arrival: Cell<Arrival>,
    /// The next slot of that backlog, or of the free list.
    next: Cell<u32>,
}

/// Receives that have ended and that their queue pair has not polled, oldest first.
pub(super) struct Backlog {
    first: Cell<u32>,
    last: Cell<u32>,
    end: u32,
}

impl Backlog {
    pub fn new(cq: &CqRing) -> Self {
        let end = if matches!(cq.queue, completion::Ring::Direct(_)) { RING } else { NONE };
        Self { first: end.into(), last: end.into(), end }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.get() >= NONE
    }

    /// Whether it is empty and its completion queue is an mlx5 ring, by one comparison.
    #[inline(always)]
    pub fn leads_to_ring(&self) -> bool {
        self.first.get() == RING
    }
}

/// A receive ring, and what is posted in each of its slots. The fields that every receive needs come
/// before `list`, and are prefetched together.
#[repr(C, align(64))]
pub(crate) struct ReceiveSlots {
    ring: Ring,
    posting: Cell<Posting>,
    /// A power of two of them, indexed by the low bits of a CQE's counter.
    slots: Box<[Slot]>,
    slot_mask: u32,
    posted: Cell<u32>,
    pub depth: usize,
    /// What `posted` is when the queue is full. Both wrap.
    limit: Cell<u32>,
    pub max_segments: usize,
    domain_id: DomainId,
    /// The free slots of a shared verbs queue, which has no ring to choose one.
    free: Cell<u32>,
    /// Room for one request's list, on verbs.
    list: Box<[Cell<sys::ibv_sge>]>,
    /// For a shared queue, each slot's spans, so that it can be posted again.
    spans: Box<[Cell<Option<Span>>]>,
    /// A shared queue's own object.
    pub object: Option<Object>,
    pub domain: Domain,
}

impl ReceiveSlots {
    /// The ring holds `depth` receives of `max_segments`, which is at least one.
    pub(super) fn new(
        ring: Ring,
        object: Option<Object>,
        domain: &Domain,
        depth: usize,
        max_segments: usize,
    ) -> Self {
        let count = if let Ring::DirectShared(ring) = &ring { ring.count() } else { depth }
            .next_power_of_two();
        Self {
            posting: Posting::usual(&ring, count).into(),
            ring,
            slots: (1..=count).map(|next| Slot { next: Cell::new(next as u32), ..Slot::default() }).collect(),
            slot_mask: count as u32 - 1,
            posted: Cell::new(0),
            limit: Cell::new(depth as u32),
            depth,
            max_segments,
            domain_id: domain.id(),
            free: Cell::new(0),
            list: alloc::vec![Cell::default(); max_segments].into(),
            spans: alloc::vec![Cell::new(None); if object.is_some() { count * max_segments } else { 0 }].into(),
            object,
            domain: domain.clone(),
        }
    }

    /// Creates a queue that many queue pairs of `domain` can share.
    pub fn shared(domain: &Domain, depth: usize, max_segments: usize) -> Result<Self, Error> {
        let device = domain.device();
        let (handle, queue) =
            device.provider().create_shared_receive_queue(domain.handle(), depth, max_segments)?;
        let ring = match queue {
            Queue::Direct(ring) => Ring::DirectShared(ring),
            Queue::Verbs(queue) => Ring::VerbsShared(queue),
        };
        Ok(Self::new(ring, Some(Object::new(device, handle)), domain, depth, max_segments))
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        matches!(self.ring, Ring::DirectShared(_) | Ring::VerbsShared(_))
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> &Slot {
        // SAFETY: the mask is one less than the length.
        unsafe { self.slots.get_unchecked((index & self.slot_mask) as usize) }
    }

    #[inline(always)]
    pub fn prefetch_self(&self) {
        prefetch(ptr::from_ref(self).cast::<[u8; offset_of!(ReceiveSlots, list)]>());
    }

    /// Starts to load what it takes to end the receive at `index`, and to post another.
    #[inline(always)]
    pub fn prefetch(&self, index: u32) {
        prefetch(self.slot(index));
        match &self.ring {
            Ring::Direct(ring) if self.is_bare() => ring.prefetch_record(),
            Ring::Direct(ring) => ring.prefetch(self.posted.get()),
            _ => {}
        }
    }

    fn spans_of(&self, index: u32) -> &[Cell<Option<Span>>] {
        let start = (index & self.slot_mask) as usize * self.max_segments;
        self.spans.get(start..start + self.max_segments).unwrap_or_default()
    }

    /// Refuses receives from now on, unless the queue is shared and so outlives its queue pairs.
    pub(super) fn shut(&self) {
        if !self.is_shared() {
            self.posting.set(Posting::Shut);
        }
    }

    /// Prepares a new queue for receives that have neither memory nor an id. Any other undoes that.
    pub(super) fn make_bare(&self) {
        if let Ring::Direct(ring) = &self.ring
            && self.posting.get() != Posting::Shut
            && (self.posted.get(), self.limit.get()) == (0, self.depth as u32)
        {
            // SAFETY: it is not shut, so the ring is live, and nothing is posted.
            unsafe { ring.clear() };
            self.slots.iter().for_each(|slot| slot.id.set(0));
            self.posting.set(Posting::Bare);
        }
    }

    #[inline(always)]
    pub(super) fn is_bare(&self) -> bool {
        self.posting.get() == Posting::Bare
    }

    /// Frees the oldest receive's slot, and posts another like it.
    ///
    /// # Safety
    ///
    /// The queue [is bare](Self::is_bare). That receive has ended, and is taken in no other way.
    #[inline(always)]
    pub(super) unsafe fn renew(&self) {
        let count = self.posted.get();
        self.posted.set(count.wrapping_add(1));
        self.limit.update(|limit| limit.wrapping_add(1));
        // SAFETY: a bare queue's ring is direct and live, a receive has made room, and no WQE names memory.
        unsafe {
            let Ring::Direct(ring) = &self.ring else { core::hint::unreachable_unchecked() };
            ring.post_again(count);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn post<P: Target>(&self, target: P, id: u64) -> Result<(), Rejected<P::Returned>> {
        // SAFETY: the slot holds the target's buffer, if it has one, from here on.
        match unsafe { self.hand_over(target.room().0, id) } {
            Ok(index) => {
                if let buffer @ Some(_) = target.into_buffer() {
                    // A free slot has no buffer, so there is none to drop.
                    core::mem::forget(self.slot(index).buffer.replace(buffer));
                }
                Ok(())
            }
            Err(error) => {
                unlikely();
                let error =
                    if self.posting.get() == Posting::Shut { PostError::Failed } else { error };
                Err(Rejected { error, payload: target.returned() })
            }
        }
    }

    /// Posts a receive, and gives its slot.
    ///
    /// # Safety
    ///
    /// If `data` is a buffer's, the caller puts that in the slot.
    #[inline(always)]
    unsafe fn hand_over(&self, data: Data<'_>, id: u64) -> Result<u32, PostError> {
        if data.checked_len(self.domain_id, self.max_segments)? > MAX_SEGMENT_BYTES as usize {
            return Err(PostError::MessageTooLong);
        }
        let count = self.posted.get();
        if count == self.limit.get() {
            return Err(PostError::Full);
        }
        let mut index = count;
        // SAFETY: there is room, and the device may write to regions at any time. `Posting::usual` has
        // seen what a simple ring is.
        unsafe {
            if self.posting.get() == Posting::Simple {
                let Ring::Direct(ring) = &self.ring else { core::hint::unreachable_unchecked() };
                core::hint::assert_unchecked(ring.is_simple(self.slot_mask));
                let slot = self.slot(count);
                ring.post(count, data.spans().iter().map(segment));
                self.posted.set(count.wrapping_add(1));
                slot.id.set(id);
                return Ok(count);
            }
            // No instruction: it has memory read afresh, so that the path above keeps nothing for these.
            compiler_fence(Ordering::SeqCst);
            if self.posting.get() == Posting::Shut {
                return Err(PostError::Failed);
            } else if let (Data::One(span, _), Ring::Verbs(queue)) = (data, &self.ring) {
                unlikely();
                verbs::post_receive(*queue, span, count)?;
            } else {
                unlikely();
                if self.is_bare() && (id != 0 || !data.spans().is_empty()) {
                    self.posting.set(Posting::usual(&self.ring, self.slots.len()));
                }
                index = match data {
                    // A copy, so that the span need not be in memory on the paths above.
                    Data::One(span, _) => self.hand_over_otherwise(&[span], count)?,
                    _ => self.hand_over_otherwise(data.spans(), count)?,
                };
            }
        }
        self.posted.set(count.wrapping_add(1));
        self.slot(index).id.set(id);
        Ok(index)
    }

    /// Posts receive number `count` to any ring, and gives its slot.
    ///
    /// # Safety
    ///
    /// There is room, the spans were checked, and the device may write to them until the receive ends.
    #[inline(never)]
    unsafe fn hand_over_otherwise(&self, spans: &[Span], count: u32) -> Result<u32, PostError> {
        let data = Data::List(spans);
        let request = |index: u32| sys::ibv_recv_wr {
            wr_id: index.into(),
            next: ptr::null_mut(),
            sg_list: self.list.as_ptr().cast_mut().cast(),
            num_sge: self
                .list
                .iter()
                .zip(data.segments())
                .map(|(entry, segment)| entry.set(verbs::sge(segment)))
                .count() as i32,
        };
        let mut refused = ptr::null_mut();
        // SAFETY: the queue is live, and the caller vouches for the rest.
        let (index, result) = unsafe {
            match &self.ring {
                Ring::Direct(ring) => {
                    ring.post(count, data.segments());
                    (count, 0)
                }
                Ring::DirectShared(ring) => {
                    (ring.post(data.segments()).ok_or(PostError::Full)?.into(), 0)
                }
                Ring::Verbs(queue) => {
                    (count, sys::ibv_post_recv(queue.as_ptr(), &mut request(count), &mut refused))
                }
                Ring::VerbsShared(queue) => {
                    let index = self.free.get();
                    (
                        index,
                        sys::ibv_post_srq_recv(queue.as_ptr(), &mut request(index), &mut refused),
                    )
                }
            }
        };
        if result != 0 {
            return Err(PostError::Provider(verbs::post_errno(result)));
        }
        if self.is_shared() {
            self.free.set(self.slot(index).next.get());
            self.spans_of(index)
                .iter()
                .enumerate()
                .for_each(|(nth, kept)| kept.set(spans.get(nth).copied()));
        }
        Ok(index)
    }

    /// Frees a slot, and gives what was posted in it.
    ///
    /// # Safety
    ///
    /// The slot's receive has ended, and is taken once.
    #[inline(always)]
    pub(super) unsafe fn take(&self, index: u32, arrival: Arrival) -> Received {
        let index = index & self.slot_mask;
        let slot = self.slot(index);
        let id = slot.id.get();
        // SAFETY: the reference into the cell ends before anything else can touch that.
        let mut buffer = unsafe { (*slot.buffer.as_ptr()).take_if(|_| true) };
        if let Some(buffer) = &mut buffer {
            let _ = buffer.set_len(if arrival.is_write { 0 } else { arrival.len as usize });
        }
        self.limit.update(|limit| limit.wrapping_add(1));
        if self.is_shared() {
            unlikely();
            compiler_fence(Ordering::SeqCst);
            match &self.ring {
                // SAFETY: the caller's promise is the same.
                Ring::DirectShared(ring) => unsafe { ring.release(index as u16) },
                _ => self.slot(index).next.set(self.free.replace(index)),
            }
        }
        let Arrival { len, immediate, is_write, failure } = arrival;
        let outcome = failure.map_or(Outcome::Succeeded, Outcome::Failed);
        Received { id, len, immediate, is_write, outcome, buffer, timestamp: None }
    }

    /// Keeps an ended receive until its queue pair is polled.
    ///
    /// # Safety
    ///
    /// As for `take`.
    #[inline]
    pub(super) unsafe fn set_aside(&self, backlog: &Backlog, index: u32, arrival: Arrival) {
        let (index, slot) = (index & self.slot_mask, self.slot(index));
        slot.arrival.set(arrival);
        slot.next.set(backlog.end);
        if backlog.is_empty() { &backlog.first } else { &self.slot(backlog.last.get()).next }
            .set(index);
        backlog.last.set(index);
    }

    #[inline]
    pub(super) fn take_oldest(&self, backlog: &Backlog) -> Option<Received> {
        let index = Some(backlog.first.get()).filter(|&index| index < NONE)?;
        backlog.first.set(self.slot(index).next.get());
        // SAFETY: a backlog holds receives that have ended, and this one has just left it.
        Some(unsafe { self.take(index, self.slot(index).arrival.get()) })
    }

    /// Renews the oldest receive of a backlog, if the queue is bare and that has succeeded with an immediate.
    /// Gives that, and its length.
    #[inline(always)]
    pub(super) fn renew_oldest(&self, backlog: &Backlog) -> Option<(u32, u32)> {
        let slot =
            (self.is_bare() && !backlog.is_empty()).then(|| self.slot(backlog.first.get()))?;
        let Arrival { immediate: Some(immediate), len, failure: None, .. } = slot.arrival.get()
        else {
            return None;
        };
        backlog.first.set(slot.next.get());
        // SAFETY: the queue is bare, and this receive has ended and has just left the backlog.
        unsafe { self.renew() };
        Some((immediate, len))
    }

    /// How each receive of a backlog ended, oldest first.
    pub(super) fn arrivals(&self, backlog: &Backlog) -> impl Iterator<Item = Arrival> {
        let next = |&index: &u32| Some(self.slot(index).next.get());
        core::iter::successors(Some(backlog.first.get()), next)
            .take_while(|&index| index < NONE)
            .map(|index| self.slot(index).arrival.get())
    }

    /// Posts again the shared receives that a closing queue pair used up and never polled, so that
    /// peers that come and go do not drain the queue.
    pub(super) fn repost(&self, backlog: &Backlog) {
        while self.is_shared() && !backlog.is_empty() {
            let spans: alloc::vec::Vec<Span> =
                self.spans_of(backlog.first.get()).iter().map_while(Cell::get).collect();
            match self.take_oldest(backlog) {
                Some(Received { id, buffer: Some(buffer), .. }) => drop(self.post(buffer, id)),
                Some(Received { id, .. }) => drop(self.post(spans.as_slice(), id)),
                None => {}
            }
        }
    }

    /// Ends every outstanding receive of a queue pair's own queue as flushed.
    ///
    /// # Safety
    ///
    /// The device has let go of them, and will write no CQE for them.
    pub(super) unsafe fn flush_all(&self, backlog: &Backlog) {
        if self.is_shared() {
            return;
        }
        let ended = self.arrivals(backlog).count();
        let room = self.limit.get().wrapping_sub(self.posted.get()) as usize;
        let arrival = Arrival { failure: Some(Failure::new(Cause::Flushed)), ..Arrival::default() };
        for age in (1..=self.depth - room - ended).rev() {
            // SAFETY: an own queue's receives end in order, so these are the ones still outstanding.
            unsafe { self.set_aside(backlog, self.posted.get().wrapping_sub(age as u32), arrival) };
        }
    }
}

impl Drop for ReceiveSlots {
    fn drop(&mut self) {
        if self.object.as_mut().is_some_and(|object| !object.destroy()) {
            core::mem::forget((core::mem::take(&mut self.slots), self.domain.clone()));
        }
    }
}
