//! Buffers: registered memory that is a slice to its holder, and moves into a queue to be used.
#![allow(unsafe_code)]

use super::pool::PoolMemory;
use super::registered::Registered;
use super::{Bindable, Domain, RemoteSpan, Span};
use crate::PostError;
use alloc::vec::Vec;
use bluebell_mlx5::wqe::DataSegment;
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

pub(super) type Link = Option<NonNull<Header>>;

/// What is known of a buffer. It lives apart from the bytes, where the device cannot write.
#[repr(C)]
pub(super) struct Header {
    /// The next buffer in whichever list holds this one. First, so that a link is its header.
    pub next: Link,
    /// The bytes in use. This span never leaves the crate.
    pub span: Span,
    /// The same, ready for a WQE. Its length is meaningful only if a queue accepts the span's.
    pub segment: DataSegment,
    pub data: NonNull<u8>,
    pub capacity: usize,
    /// The send queue position of the work that holds it.
    pub position: u64,
    pub memory: *const PoolMemory,
}

impl Header {
    #[inline(always)]
    pub fn set_len(&mut self, len: usize) {
        self.span.len = len;
        self.segment.byte_count = bluebell_mlx5::Be32::new(len as u32);
    }
}

/// Registered memory that no peer can reach while the program holds it, and that dereferences to `[u8]`.
///
/// Posting moves it into the queue, and its completion hands it back; in between the program cannot
/// touch it. Dropping it returns it to its [`Pool`](crate::Pool).
pub struct Buffer(NonNull<Header>);

// SAFETY: a buffer has its header and bytes to itself, and goes back to its pool atomically.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// The caller has the header and its bytes to itself, and gives up one count of its `PoolMemory`.
    #[inline(always)]
    pub(super) unsafe fn from_header(header: NonNull<Header>) -> Self {
        Self(header)
    }

    #[inline(always)]
    fn into_header(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the buffer keeps the `PoolMemory`, and so the header, alive, and has the header to itself.
        unsafe { self.0.as_ref() }
    }

    /// The most bytes that it can hold. A receive may fill all of them.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.header().capacity
    }

    /// Sets how many bytes are in use: those that are sent, or that a READ fills. Bytes that come
    /// into view hold whatever they held last.
    #[inline(always)]
    pub fn set_len(&mut self, len: usize) -> Result<(), PostError> {
        if len > self.capacity() {
            return Err(PostError::OutOfBounds);
        }
        // SAFETY: as in `header`.
        unsafe { self.0.as_mut() }.set_len(len);
        Ok(())
    }

    /// The bytes in use. A vector that was [adopted](crate::Domain::adopt_buffer) comes back as it
    /// is, cut to that length; a pool's buffer is copied.
    pub fn into_vec(self) -> Vec<u8> {
        let len = self.len();
        // SAFETY: the buffer holds a count of its `PoolMemory`.
        if !unsafe { PoolMemory::is_adopted(self.header().memory) } {
            return self.to_vec();
        }
        let (memory, data) = (self.header().memory, self.header().data);
        self.into_header();
        // SAFETY: the buffer's count passes on. If that cannot free the bytes it leaks them,
        // and they are still this buffer's alone.
        let mut bytes = unsafe {
            PoolMemory::into_adopted(memory)
                .unwrap_or_else(|| core::slice::from_raw_parts(data.as_ptr(), len).to_vec())
        };
        bytes.truncate(len);
        bytes
    }

    /// The bytes in use, as the device is to be told of them. Whoever posts the span must keep the
    /// buffer from the program until that work has ended.
    #[inline(always)]
    pub(crate) fn span(&self) -> Span {
        self.header().span
    }

    fn registered(&self) -> &Registered {
        // SAFETY: the buffer holds a count of its `PoolMemory`, whose registration never changes.
        unsafe { &(*self.header().memory).registered }
    }

    pub(crate) fn is_in(&self, domain: &Domain) -> bool {
        self.span().domain == domain.id()
    }

    /// Whether a window of `domain` can open its bytes, and no others.
    pub(crate) fn can_be_lent_in(&self, domain: &Domain) -> bool {
        // Soft-RoCE holds an access to the bounds of a window's region, and not to the window's own
        // (Linux's `rxe_resp.c`, `check_rkey`).
        let is_whole = || self.len() == self.registered().memory.len();
        self.is_in(domain) && (!domain.device().info().is_software() || is_whole())
    }

    /// The bytes in use, for a window through which a peer may only read.
    pub(crate) fn bindable(&self) -> Bindable {
        Bindable { span: self.span(), registration: self.registered().handle() }
    }

    /// The same under its own key, which opens nothing unless the library made it readable.
    pub(crate) fn remote(&self) -> RemoteSpan {
        RemoteSpan::new(self.span().address, self.len(), self.registered().remote_key.get())
    }

    /// As [`span`](Self::span), ready for a WQE.
    #[inline(always)]
    pub(crate) fn segment(&self) -> DataSegment {
        self.header().segment
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone. No peer can write them, no
        // public span covers them, and no work that names them is outstanding outside a queue.
        unsafe { core::slice::from_raw_parts(self.header().data.as_ptr(), self.header().span.len) }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe {
            core::slice::from_raw_parts_mut(self.header().data.as_ptr(), self.header().span.len)
        }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the buffer gives up its header and its count of the `PoolMemory`.
        unsafe { PoolMemory::put_back(self.0) };
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish()
    }
}

/// The buffers that a completion hands back, in the order that they were posted. Those not taken
/// go back to their pools.
#[derive(Debug, Default)]
pub struct Buffers(Link);

// SAFETY: it owns a list of `Buffer`s, which are `Send`.
unsafe impl Send for Buffers {}
// SAFETY: a shared reference does not reach the list.
unsafe impl Sync for Buffers {}

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline(always)]
    fn next(&mut self) -> Option<Buffer> {
        let buffer = Buffer(self.0?);
        self.0 = buffer.header().next;
        Some(buffer)
    }
}

impl Drop for Buffers {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn put_back(first: NonNull<Header>) {
            ManuallyDrop::new(Buffers(Some(first))).by_ref().for_each(drop);
        }
        if let Some(first) = self.0 {
            put_back(first);
        }
    }
}

/// Buffers on their way into a [`BufferQueue`], oldest first. The list starts outside the chain, so
/// that adding the first buffer is like adding any other.
pub(crate) struct BufferChain<'a> {
    first: *mut Link,
    /// The link that ends the list, which is cleared only when the chain is done with.
    tail: *mut Link,
    owner: PhantomData<&'a mut Buffers>,
}

impl<'a> BufferChain<'a> {
    /// Buffers that are never appended to a queue are left in `owner`, which starts empty.
    #[inline(always)]
    pub fn new(owner: &'a mut Buffers) -> Self {
        let first = &raw mut owner.0;
        Self { first, tail: first, owner: PhantomData }
    }

    /// Adds the buffer of the work at `position`.
    #[inline(always)]
    pub fn push(&mut self, buffer: Buffer, position: u64) {
        let header = buffer.into_header();
        // SAFETY: the chain has its owner, the headers of its list, and now this one, to itself.
        unsafe {
            (*header.as_ptr()).position = position;
            *self.tail = Some(header);
        }
        self.tail = header.as_ptr().cast();
    }
}

impl Drop for BufferChain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the link is the owner's or the newest header's, and no one has had either since.
        unsafe { *self.tail = None };
    }
}

/// The buffers that a send queue holds, oldest first. Dropping it gives them to their pools, so it
/// is dropped only once the device has let go.
#[derive(Default)]
pub(crate) struct BufferQueue {
    first: Cell<Link>,
    /// Meaningless while `first` is `None`.
    last: Cell<Link>,
}

impl BufferQueue {
    /// Adds the buffer of the work at `position`.
    #[inline(always)]
    pub fn push(&self, buffer: Buffer, position: u64) {
        let header = buffer.into_header();
        // SAFETY: the queue now has the header to itself.
        unsafe { ((*header.as_ptr()).next, (*header.as_ptr()).position) = (None, position) };
        self.link(Some(header), Some(header));
    }

    #[inline(always)]
    pub fn append(&self, chain: BufferChain<'_>) {
        if chain.tail != chain.first {
            // SAFETY: the chain has its owner to itself.
            self.link(unsafe { (*chain.first).take() }, NonNull::new(chain.tail.cast()));
        }
    }

    #[inline(always)]
    fn link(&self, first: Link, last: Link) {
        match self.first.get() {
            None => self.first.set(first),
            // SAFETY: with a first there is a last, and the queue has its header to itself.
            Some(_) => unsafe { (*self.last.get().unwrap_unchecked().as_ptr()).next = first },
        }
        self.last.set(last);
    }

    #[inline(always)]
    fn before(link: Link, end: u64) -> Link {
        // SAFETY: the link is one of the queue's, which keeps its header alive.
        link.filter(|header| unsafe { header.as_ref() }.position < end)
    }

    #[inline(always)]
    pub fn any_before(&self, end: u64) -> bool {
        Self::before(self.first.get(), end).is_some()
    }

    /// Takes the buffers of all work before `end`.
    ///
    /// # Safety
    ///
    /// The device has finished with that work.
    #[inline(always)]
    pub unsafe fn take_before(&self, end: u64) -> Buffers {
        let Some(first) = self.first.get() else { return Buffers(None) };
        // Most often the completion is for the newest buffer, and there is no need to walk.
        // SAFETY: with a first there is a last, which the queue keeps alive.
        if unsafe { self.last.get().unwrap_unchecked().as_ref() }.position < end {
            self.first.set(None);
            return Buffers(Some(first));
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.take_some(first, end) }
    }

    /// # Safety
    ///
    /// As for `take_before`, and `first` is the queue's.
    #[cold]
    #[inline(always)]
    unsafe fn take_some(&self, first: NonNull<Header>, end: u64) -> Buffers {
        if !self.any_before(end) {
            return Buffers(None);
        }
        let mut last = first.as_ptr();
        // SAFETY: the queue has the headers of its list to itself.
        unsafe {
            while let Some(next) = Self::before((*last).next, end) {
                last = next.as_ptr();
            }
            self.first.set((*last).next.take());
        }
        Buffers(Some(first))
    }
}

impl Drop for BufferQueue {
    fn drop(&mut self) {
        drop(Buffers(self.first.take()));
    }
}
