//! Pools: many buffers under one registration.
#![allow(unsafe_code)]

use super::buffer::{Header, Link};
use super::pages::{MemoryOptions, Pages};
use super::registered::{Backing, Registered};
use super::{Buffer, Domain, Span};
use crate::{Access, Error, Rejected};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use bluebell_mlx5::wqe::DataSegment;
use core::cell::UnsafeCell;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};

/// Buffers start on cache lines, so that the device and the CPU never write the same one.
const BUFFER_ALIGN: usize = 64;

/// The memory and headers of a pool. The pool and each buffer that is out hold one count of it.
pub(super) struct PoolMemory {
    pub registered: Registered,
    headers: Box<[UnsafeCell<Header>]>,
    /// A stack of dropped buffers. The pool takes it whole, so a node is never popped under a pusher.
    returned: AtomicPtr<Header>,
}

// SAFETY: each header is reached only by its one holder: the pool, a buffer or the stack.
unsafe impl Send for PoolMemory {}
// SAFETY: as above.
unsafe impl Sync for PoolMemory {}

impl PoolMemory {
    /// # Safety
    ///
    /// The caller gives up the header, and the count of its `PoolMemory` that came with it.
    pub unsafe fn put_back(header: NonNull<Header>) {
        let header = header.as_ptr();
        // SAFETY: the count keeps the `PoolMemory` alive to the end of this call, and the header is the
        // caller's until the exchange succeeds.
        unsafe {
            let memory = Arc::from_raw((*header).memory);
            let _ = memory.returned.fetch_update(Ordering::Release, Ordering::Relaxed, |top| {
                (*header).next = NonNull::new(top);
                Some(header)
            });
        }
    }

    /// # Safety
    ///
    /// The caller holds a count of the `PoolMemory`.
    pub unsafe fn is_adopted(memory: *const Self) -> bool {
        // SAFETY: the count keeps it alive.
        unsafe { (*memory).registered.is_adopted() }
    }

    /// The adopted vector, or `None` if it had to be leaked.
    ///
    /// # Safety
    ///
    /// The memory was adopted, and the caller gives up its only count.
    pub unsafe fn into_adopted(memory: *const Self) -> Option<Vec<u8>> {
        // SAFETY: the pointer is from `Arc::into_raw`, and the caller gives up the count.
        match Arc::into_inner(unsafe { Arc::from_raw(memory) })?.registered.deregister() {
            Backing::Adopted(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// A fixed number of equal [`Buffer`]s, registered once.
///
/// Buffers may be dropped on any thread and after the pool. Neither taking nor dropping one locks
/// or allocates, but each is an atomic operation or two; the cheapest buffer to post is the one
/// that the last completion handed back.
pub struct Pool {
    memory: Arc<PoolMemory>,
    free: Link,
}

// SAFETY: the pool has the headers of its free list to itself.
unsafe impl Send for Pool {}
// SAFETY: a shared reference does not reach the free list.
unsafe impl Sync for Pool {}

impl Domain {
    /// A pool of `count` buffers of `size` bytes, at first all zero.
    pub fn pool(&self, count: usize, size: usize) -> Result<Pool, Error> {
        self.pool_with(count, size, MemoryOptions::new())
    }

    /// As [`pool`](Self::pool), with a choice of pages and ordering.
    pub fn pool_with(
        &self,
        count: usize,
        size: usize,
        options: MemoryOptions,
    ) -> Result<Pool, Error> {
        self.pool_for(count, size, Access::LOCAL, options)
    }

    /// A buffer with a registration of its own, for the library's use. A peer may at most read it, and
    /// so cannot change it under a reference.
    pub(crate) fn lone_buffer(&self, size: usize, is_readable: bool) -> Result<Buffer, Error> {
        let access = if is_readable { Access::REMOTE_READ } else { Access::LOCAL };
        Ok(self.pool_for(1, size, access, MemoryOptions::new())?.into_only_buffer())
    }

    fn pool_for(
        &self,
        count: usize,
        size: usize,
        access: Access,
        options: MemoryOptions,
    ) -> Result<Pool, Error> {
        Error::check_range("size", size, 1..=isize::MAX as usize / 2)?;
        let stride = size.next_multiple_of(BUFFER_ALIGN);
        Error::check_range("count", count, 1..=isize::MAX as usize / stride)?;
        // Never the pages of a retired region, which a span may still name.
        let pages = Pages::new(count * stride, options, self.device().info().numa_node)?;
        let registered = Registered::pages(self, pages, count * stride, access, options);
        Ok(Pool::new(registered.map_err(|rejected| rejected.error)?, count, size, stride))
    }

    /// Makes a buffer of the caller's own bytes, without copying them. [`Buffer::into_vec`] gives
    /// them back. That, or dropping the buffer, deregisters them, which is a system call.
    pub fn adopt_buffer(&self, bytes: Vec<u8>) -> Result<Buffer, Rejected<Vec<u8>, Error>> {
        let len = bytes.len();
        Ok(Pool::new(Registered::adopt(self, bytes, Access::LOCAL)?, 1, len, len)
            .into_only_buffer())
    }
}

impl Pool {
    /// The first buffer of a new pool.
    fn into_only_buffer(self) -> Buffer {
        // SAFETY: a new pool's free list starts with its first header, and the pool is not used again.
        unsafe { self.lend(self.free.unwrap_unchecked()) }
    }

    /// `count` is at least one, and that many strides fit in the memory.
    fn new(registered: Registered, count: usize, size: usize, stride: usize) -> Self {
        let (whole, start) = (registered.span(), registered.memory.cast::<u8>());
        let address = |index: usize| whole.address + (index * stride) as u64;
        let header = |index: usize| Header {
            span: Span { address: address(index), len: 0, ..whole },
            segment: DataSegment::new(address(index), 0, whole.key),
            // SAFETY: the offset is inside the registered memory.
            data: unsafe { start.add(index * stride) },
            capacity: size,
            next: None,
            position: 0,
            memory: ptr::null(),
        };
        let headers = (0..count).map(header).map(UnsafeCell::new).collect();
        let memory = Arc::new(PoolMemory { registered, headers, returned: AtomicPtr::default() });
        let free = memory.headers.iter().rev().fold(None, |next, header| {
            // SAFETY: nothing else has the memory yet.
            unsafe { (*header.get()).next = next };
            NonNull::new(header.get())
        });
        Self { memory, free }
    }

    /// A buffer at its full length, or `None` if all are out. It holds what it held last.
    #[inline]
    pub fn take(&mut self) -> Option<Buffer> {
        let header = self.free.or_else(|| {
            NonNull::new(self.memory.returned.swap(ptr::null_mut(), Ordering::Acquire))
        })?;
        // SAFETY: the header is on a list that the pool has to itself, and is taken off it here.
        unsafe {
            self.free = header.as_ref().next;
            Some(self.lend(header))
        }
    }

    /// # Safety
    ///
    /// The header is this pool's, and nothing else will use it.
    #[inline]
    unsafe fn lend(&self, mut header: NonNull<Header>) -> Buffer {
        // SAFETY: the caller has the header to itself, and the buffer gets a count of the `PoolMemory`.
        unsafe {
            let fields = header.as_mut();
            fields.set_len(fields.capacity);
            fields.memory = Arc::into_raw(Arc::clone(&self.memory));
            Buffer::from_header(header)
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("count", &self.memory.headers.len()).finish_non_exhaustive()
    }
}
