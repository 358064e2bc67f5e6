//! Whole pages from the operating system.
//!
//! Registration pins whole pages, and fork protection hides whole pages from a child, so nothing
//! else may share one with registered memory.
#![allow(unsafe_code)]

use crate::provider::IovaRange;
use crate::{Device, Error, os};
use alloc::boxed::Box;
use core::ptr::{self, NonNull};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// `MPOL_BIND`, from Linux's `mempolicy.h`.
const BIND_TO_NODES: libc::c_long = 2;

/// How a region or a pool gets its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct MemoryOptions {
    huge_pages: bool,
    near_device: bool,
    pub(super) relaxed_ordering: bool,
}

impl MemoryOptions {
    pub(crate) const DEFAULT: Self =
        Self { huge_pages: false, near_device: false, relaxed_ordering: false };

    /// Ordinary pages on any NUMA node, written by the device in order.
    pub fn new() -> Self {
        Self::DEFAULT
    }

    /// Uses 2 MiB pages, which spare the card's translation cache. The host must have some reserved.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// Takes the pages from the card's NUMA node, if the host says which that is.
    pub fn near_device(self, near_device: bool) -> Self {
        Self { near_device, ..self }
    }

    /// Lets PCIe reorder the device's writes, which some hosts need for full bandwidth. Only a
    /// completion then shows that data has arrived; polling the memory does not.
    pub fn relaxed_ordering(self, relaxed_ordering: bool) -> Self {
        Self { relaxed_ordering, ..self }
    }
}

/// An anonymous mapping.
#[derive(Debug)]
pub(super) struct Pages {
    memory: NonNull<[u8]>,
    /// Held as long as the mapping, so that what keeps its addresses from reuse keeps these too.
    iovas: Option<Box<dyn IovaRange>>,
    huge: bool,
    near_device: bool,
}

// SAFETY: a mapping belongs to no thread, and `Pages` gives out only a raw pointer to it.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Maps at least `len` zero bytes, and faults them in. `node` is the card's.
    pub(super) fn new(
        len: usize,
        options: MemoryOptions,
        node: Option<u32>,
    ) -> Result<Self, Error> {
        let MemoryOptions { huge_pages: huge, near_device, .. } = options;
        Error::check_range("len", len, 1..=isize::MAX as usize - HUGE_PAGE_BYTES)?;
        let len = len.next_multiple_of(Self::page_size(huge));
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | if huge { libc::MAP_HUGETLB | libc::MAP_HUGE_2MB } else { 0 };
        // SAFETY: a new anonymous mapping at an address of the kernel's choosing aliases nothing.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        let Some(start) = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED)
        else {
            return Err(if huge { Error::NoHugePages { bytes: len } } else { os::failed("mmap") });
        };
        let memory = NonNull::slice_from_raw_parts(start.cast(), len);
        let mut pages = Self { memory, iovas: None, huge, near_device };
        if let Some(node) = node.filter(|_| near_device) {
            pages.bind(node as usize)?;
        }
        pages.fault_in()?;
        Ok(pages)
    }

    pub(super) fn page_size(huge: bool) -> usize {
        if huge { HUGE_PAGE_BYTES } else { os::page_size() }
    }

    pub(super) fn are_huge(&self) -> bool {
        self.huge
    }

    pub(super) fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// The address that `device` has for these pages in place of their own, if any. It is the same
    /// each time that they are registered.
    pub(super) fn iova(&mut self, device: &Device) -> Option<u64> {
        if self.iovas.is_none() {
            self.iovas = device.provider().reserve_iovas(self.memory.len());
        }
        self.iovas.as_ref().map(|iovas| iovas.start())
    }

    /// Whether these pages can stand in for new ones without wasting more than half.
    pub(super) fn suit(&self, len: usize, options: MemoryOptions) -> bool {
        (self.huge, self.near_device) == (options.huge_pages, options.near_device)
            && (1..=self.memory.len()).contains(&len)
            && self.memory.len() / 2 < len.max(Self::page_size(self.huge))
    }

    fn bind(&self, node: usize) -> Result<(), Error> {
        let bits = libc::c_ulong::BITS as usize;
        let mut nodes = alloc::vec![0 as libc::c_ulong; node / bits + 1];
        nodes[node / bits] = 1 << (node % bits);
        let (start, len) = (self.memory.cast::<u8>().as_ptr(), self.memory.len());
        // SAFETY: the range is our own mapping. The kernel reads one bit fewer than it is told to.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                start,
                len,
                BIND_TO_NODES,
                nodes.as_ptr(),
                nodes.len() * bits + 1,
                0,
            )
        };
        if result == 0 { Ok(()) } else { Err(os::failed("mbind")) }
    }

    fn advise(&mut self, advice: libc::c_int) -> Result<(), i32> {
        // SAFETY: the range is our own mapping, which stays mapped, and nothing refers into it.
        let result =
            unsafe { libc::madvise(self.memory.as_ptr().cast(), self.memory.len(), advice) };
        if result == 0 { Ok(()) } else { Err(os::errno()) }
    }

    fn fault_in(&mut self) -> Result<(), Error> {
        match self.advise(libc::MADV_POPULATE_WRITE) {
            // Before Linux 5.14 there is no such advice, and registration faults the pages in.
            Ok(()) | Err(libc::EINVAL) => Ok(()),
            Err(_) if self.huge => Err(Error::NoHugePages { bytes: self.memory.len() }),
            Err(errno) => Err(Error::Call { call: "madvise", errno }),
        }
    }

    /// Gives the pages back and keeps their addresses. Before Linux 5.18 huge pages stay.
    pub(super) fn release(&mut self) {
        let _ = self.advise(libc::MADV_DONTNEED);
    }

    /// Makes released pages as good as new.
    pub(super) fn renew(&mut self) -> Result<(), Error> {
        self.fault_in()?;
        // SAFETY: the range is our own mapping, and nothing refers into it.
        unsafe { self.memory.cast::<u8>().write_bytes(0, self.memory.len()) };
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its owner drops it only when nothing can reach it.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.memory.len()) };
    }
}

/// A host's kernel may have no NUMA, or its container may forbid `mbind`.
#[cfg(test)]
mod rxe {
    use std::{format, fs};

    use super::*;

    #[test]
    #[ignore = "needs the rxe rig"]
    fn pages_near_the_device_are_bound_to_its_node() {
        let new = |near, node| Pages::new(10_000, MemoryOptions::new().near_device(near), node);
        let is_bound = |pages: Pages| {
            let line = format!("{:x} bind:0 ", pages.memory.addr());
            fs::read_to_string("/proc/self/numa_maps").unwrap().contains(&line)
        };
        let pages = [new(true, Some(0)), new(false, Some(0)), new(true, None)];
        assert_eq!(pages.map(|pages| is_bound(pages.unwrap())), [true, false, false]);
        let error = new(true, Some(64)).unwrap_err();
        assert_eq!(error, Error::Call { call: "mbind", errno: libc::EINVAL });
    }
}
