//! The receive rings: a queue pair's own, and a shared one. Neither needs MMIO.
#![allow(unsafe_code)]

use crate::record::{self, Record};
use crate::wqe::{DataSegment, LinkSegment, UNIT_BYTES};
use crate::{Be16, Be32, barrier};
use core::cell::Cell;
use core::ptr::NonNull;

/// Writes the non-empty segments that fit in `capacity`, and a terminator if room is left
/// (`qp.c`, `mlx5_post_recv`).
///
/// # Safety
///
/// `list` is writable for `capacity` segments.
#[inline(always)]
unsafe fn write_list(
    list: *mut DataSegment,
    capacity: usize,
    segments: impl Iterator<Item = DataSegment>,
) {
    let mut used = 0;
    for segment in segments {
        if !segment.is_empty() && used < capacity {
            // SAFETY: `used` is below `capacity`.
            unsafe { list.add(used).write(segment) };
            used += 1;
        }
    }
    if used < capacity {
        // SAFETY: `used` is below `capacity`.
        unsafe { list.add(used).write(DataSegment::TERMINATOR) };
    }
}

/// A queue pair's own receive ring. The caller counts WQEs, starting from zero.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveRing {
    base: NonNull<DataSegment>,
    index_mask: u32,
    stride: usize,
    segments: usize,
    record: Record,
}

impl ReceiveRing {
    /// Takes over a receive ring, from `rq` and `dbrec` of `mlx5dv_qp`.
    ///
    /// # Safety
    ///
    /// `count` and `stride` are powers of two, and `stride` is at least 16. `base` is 16-aligned and
    /// valid for `count * stride` bytes, and `record` for two words, while the ring is in use.
    /// Nothing else posts receives to the queue pair.
    pub unsafe fn new(
        base: NonNull<u8>,
        count: usize,
        stride: usize,
        record: NonNull<Be32>,
    ) -> Self {
        Self {
            base: base.cast(),
            index_mask: count as u32 - 1,
            stride,
            segments: stride / UNIT_BYTES,
            // SAFETY: the caller hands over the record.
            record: unsafe { Record::word(record, record::RECEIVE) },
        }
    }

    /// The number of WQEs that the ring holds.
    pub fn count(&self) -> usize {
        self.index_mask as usize + 1
    }

    /// The most segments that a WQE holds. Any more are left out.
    pub fn max_segments(&self) -> usize {
        self.segments
    }

    /// Whether it has `last + 1` WQEs of one segment.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_simple(&self, last: u32) -> bool {
        (self.index_mask == last) & (self.stride == UNIT_BYTES) & (self.segments == 1)
    }

    #[inline(always)]
    fn wqe(&self, position: u32) -> *mut DataSegment {
        self.base.as_ptr().wrapping_byte_add((position & self.index_mask) as usize * self.stride)
    }

    /// Starts to load the memory that posting WQE number `position` will write.
    #[doc(hidden)]
    #[inline(always)]
    pub fn prefetch(&self, position: u32) {
        crate::prefetch(self.wqe(position).cast::<u8>());
        self.prefetch_record();
    }

    /// The same for [`post_again`](Self::post_again).
    #[doc(hidden)]
    #[inline(always)]
    pub fn prefetch_record(&self) {
        self.record.prefetch();
    }

    /// Writes WQE number `position` and hands it to the device.
    ///
    /// # Safety
    ///
    /// `position` is one more than last time, and the WQE one lap before it has completed. The
    /// device will write to the segments until this one completes, and that must be sound.
    #[inline(always)]
    pub unsafe fn post(&self, position: u32, segments: impl Iterator<Item = DataSegment>) {
        // SAFETY: the mask keeps the WQE inside the ring, `new` requires room for a segment, and
        // the caller vouches that the WQE is free.
        unsafe {
            core::hint::assert_unchecked(self.segments > 0);
            write_list(self.wqe(position), self.segments, segments);
            self.post_again(position);
        }
    }

    /// Makes every WQE a receive with no memory, and posts none.
    ///
    /// # Safety
    ///
    /// No receive is outstanding.
    #[doc(hidden)]
    pub unsafe fn clear(&self) {
        for position in 0..=self.index_mask {
            // SAFETY: the WQE is inside the ring, and the caller vouches that it is free.
            unsafe { write_list(self.wqe(position), self.segments, core::iter::empty()) };
        }
    }

    /// Posts whatever the WQE at `position` holds.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post), of the segments that were last written there.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn post_again(&self, position: u32) {
        barrier::before_device_reads();
        self.record.store(Be32::new(position.wrapping_add(1) & 0xffff));
    }
}

/// A shared receive queue: a linked list of WQEs that complete in any order (`srq.c`).
#[derive(Debug)]
pub struct SharedReceiveRing {
    base: NonNull<u8>,
    stride: usize,
    count: usize,
    /// The next WQE to fill.
    head: Cell<u16>,
    /// The last free WQE. It is never filled, so that there is always a link to extend.
    tail: Cell<u16>,
    posted: Cell<u16>,
    record: Record,
}

impl SharedReceiveRing {
    /// Takes over a shared receive queue, from `mlx5dv_srq`.
    ///
    /// # Safety
    ///
    /// The queue is new: its WQEs `0..=tail` are linked in order. `stride` is a power of two and at
    /// least 32. `base` is 16-aligned and valid for those WQEs, and `record` for one word, while the
    /// ring is in use. Nothing else posts to the queue.
    pub unsafe fn new(base: NonNull<u8>, stride: usize, tail: u16, record: NonNull<Be32>) -> Self {
        Self {
            base,
            stride,
            count: usize::from(tail) + 1,
            head: Cell::new(0),
            tail: Cell::new(tail),
            posted: Cell::new(0),
            // SAFETY: the caller hands over the record.
            record: unsafe { Record::word(record, record::RECEIVE) },
        }
    }

    /// The number of WQEs. One fewer can be outstanding.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The most segments that a WQE holds. Any more are left out.
    pub fn max_segments(&self) -> usize {
        self.stride / UNIT_BYTES - 1
    }

    #[inline(always)]
    fn link(&self, index: u16) -> *mut LinkSegment {
        self.base.as_ptr().wrapping_add(usize::from(index) * self.stride).cast()
    }

    /// Fills a free WQE and hands it to the device. Returns its index, which its CQE will carry as
    /// `wqe_counter`, or `None` if no WQE is free.
    ///
    /// # Safety
    ///
    /// The device will write to the segments until the WQE completes, and that must be sound.
    #[inline(always)]
    pub unsafe fn post(&self, segments: impl Iterator<Item = DataSegment>) -> Option<u16> {
        let index = self.head.get();
        if index == self.tail.get() {
            return None;
        }
        let link = self.link(index);
        // SAFETY: the free list holds only indices of this ring that the device does not own.
        unsafe {
            self.head.set((*link).next.get());
            write_list(link.add(1).cast(), self.max_segments(), segments);
        }
        self.posted.set(self.posted.get().wrapping_add(1));
        barrier::before_device_reads();
        self.record.store(Be32::new(self.posted.get().into()));
        Some(index)
    }

    /// Puts a completed WQE back on the free list.
    ///
    /// # Safety
    ///
    /// `index` came from [`post`](Self::post), has completed, and is released once.
    #[inline(always)]
    pub unsafe fn release(&self, index: u16) {
        // SAFETY: the tail is a WQE of this ring that the device does not own.
        unsafe { (*self.link(self.tail.get())).next = Be16::new(index) };
        self.tail.set(index);
    }
}
