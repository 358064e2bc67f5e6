//! The memory of a queue, sized and initialised as libmlx5 would.
#![allow(unsafe_code)]

use crate::Error;
use crate::provider::QueuePairRequest;
use core::ptr::{self, NonNull};

/// The room for a doorbell record, which has a cache line to itself.
const RECORD_BYTES: usize = 64;

/// A queue's rings, then its doorbell record. They are mapped rather than allocated, so that an
/// untouched ring costs nothing and a use after the queue's destruction is likely to fault.
pub(super) struct Rings {
    base: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it only owns the mapping, and after construction never touches the bytes.
unsafe impl Send for Rings {}

impl Rings {
    pub fn zeroed(bytes: usize) -> Result<Self, Error> {
        let bytes = bytes.next_multiple_of(RECORD_BYTES);
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping, at an address of the kernel's choosing, affects nothing.
        let base =
            unsafe { libc::mmap(ptr::null_mut(), bytes + RECORD_BYTES, rights, flags, -1, 0) };
        match NonNull::new(base.cast()) {
            Some(mapped) if base != libc::MAP_FAILED => Ok(Self { base: mapped, bytes }),
            _ => Err(crate::os::failed("mmap")),
        }
    }

    /// A completion ring, every entry marked invalid (rdma-core cq.c, `mlx5_alloc_cq_buf`).
    pub fn for_completions(entries: usize, size: usize) -> Result<Self, Error> {
        Self::filled(entries, size, |_, entry| entry[size - 1] = 0xf0)
    }

    /// A shared receive ring, its entries linked in order (srq.c, `mlx5_alloc_srq_buf`).
    pub fn for_shared_receives(entries: usize, stride: usize) -> Result<Self, Error> {
        Self::filled(entries, stride, |index, entry| {
            entry[2..4].copy_from_slice(&(((index + 1) % entries) as u16).to_be_bytes());
        })
    }

    fn filled(entries: usize, size: usize, fill: impl Fn(usize, &mut [u8])) -> Result<Self, Error> {
        let rings = Self::zeroed(entries * size)?;
        // SAFETY: the mapping is at least this long, and nothing else knows of it yet.
        let bytes = unsafe { core::slice::from_raw_parts_mut(rings.base.as_ptr(), entries * size) };
        bytes.chunks_exact_mut(size).enumerate().for_each(|(index, entry)| fill(index, entry));
        Ok(rings)
    }

    pub fn at(&self, offset: usize) -> NonNull<u8> {
        // SAFETY: the mapping goes on past `bytes`.
        unsafe { self.base.add(offset.min(self.bytes)) }
    }

    pub fn record<T>(&self) -> NonNull<T> {
        self.at(self.bytes).cast()
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        // SAFETY: this is the whole of its own mapping, and its queue has been destroyed.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.bytes + RECORD_BYTES) };
    }
}

/// The address by which the card reaches memory.
pub(super) fn address(memory: NonNull<u8>) -> u64 {
    memory.as_ptr().expose_provenance() as u64
}

/// The blocks in a send ring (verbs.c, `mlx5_calc_sq_size`).
pub(super) fn send_blocks(request: &QueuePairRequest) -> usize {
    let header = if request.datagrams.is_some() { 64 } else { 32 };
    const ATOMIC: usize = 32;
    let payload = (16 * request.max_segments).max(4 + request.max_inline).max(ATOMIC);
    (request.send_depth * (header + payload).div_ceil(64)).next_power_of_two()
}
