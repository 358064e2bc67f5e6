//! The address space of this process.
#![allow(unsafe_code)]

use std::ptr::with_exposed_provenance;
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::bus::Bus;
use crate::{AddressSpace, Errno, Extent};

/// This process's memory, reached through raw pointers.
///
/// The program polls this memory while the card writes it, so the card reaches it as DMA would:
/// unseen by the compiler, by whole aligned words where possible, and in ascending order.
#[derive(Debug)]
pub struct LocalSpace(());

impl LocalSpace {
    /// Lets a card reach this process's memory.
    ///
    /// # Safety
    ///
    /// Every ring, record and region named in a command to a context opened with this space must
    /// be valid memory with exposed provenance until its object is destroyed. The program must
    /// hold no reference to bytes that it has asked or allowed the card to write, nor a mutable
    /// one to bytes that it has asked or allowed the card to read.
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// An extent as the bytes before its first aligned word, its words, and the bytes after.
    fn cells(&self, extent: &Extent) -> (&[AtomicU8], &[AtomicU64], &[AtomicU8]) {
        let start = with_exposed_provenance::<AtomicU8>(extent.address as usize);
        // SAFETY: the engine passes only extents of live rings, records and regions, which the
        // caller of `new` vouched for. Eight `AtomicU8`s have the layout of an `AtomicU64`, and
        // any bytes are valid for both.
        unsafe { slice::from_raw_parts(start, extent.len).align_to() }
    }
}

/// Only the engine may pass extents to a [`LocalSpace`], so the trait, whose methods are safe and
/// public, is implemented for this wrapper, which never leaves the crate.
pub(crate) struct Local(pub LocalSpace);

impl AddressSpace for Local {
    fn read(&self, extents: &[Extent], mut into: &mut [u8]) -> Result<(), Errno> {
        for extent in extents {
            let (head, words, tail) = self.0.cells(extent);
            let (head_bytes, rest) = into.split_at_mut(head.len());
            let (word_bytes, rest) = rest.split_at_mut(words.len() * 8);
            let (tail_bytes, rest) = rest.split_at_mut(tail.len());
            load_bytes(head, head_bytes);
            for (word, bytes) in words.iter().zip(word_bytes.as_chunks_mut().0) {
                *bytes = word.bus_read().to_ne_bytes();
            }
            load_bytes(tail, tail_bytes);
            into = rest;
        }
        Ok(())
    }

    fn write(&self, extents: &[Extent], mut from: &[u8]) -> Result<(), Errno> {
        for extent in extents {
            let (head, words, tail) = self.0.cells(extent);
            let (head_bytes, rest) = from.split_at(head.len());
            let (word_bytes, rest) = rest.split_at(words.len() * 8);
            let (tail_bytes, rest) = rest.split_at(tail.len());
            store_bytes(head, head_bytes);
            for (word, bytes) in words.iter().zip(word_bytes.as_chunks().0) {
                word.bus_write(u64::from_ne_bytes(*bytes));
            }
            store_bytes(tail, tail_bytes);
            from = rest;
        }
        Ok(())
    }

    fn write_in_order(&self, extents: &[Extent], from: &[u8]) -> Result<(), Errno> {
        self.write(extents, from)
    }

    fn is_cheap(&self) -> bool {
        true
    }
}

/// Reads less than a word. A doorbell record must be read whole, or a carry could be half seen.
fn load_bytes(cells: &[AtomicU8], into: &mut [u8]) {
    // SAFETY: four `AtomicU8`s have the layout of an `AtomicU32`, and any bytes are valid for both.
    match unsafe { cells.align_to::<AtomicU32>() } {
        ([], [word], []) => into.copy_from_slice(&word.bus_read().to_ne_bytes()),
        _ => cells.iter().zip(into).for_each(|(cell, byte)| *byte = cell.bus_read()),
    }
}

fn store_bytes(cells: &[AtomicU8], from: &[u8]) {
    cells.iter().zip(from).for_each(|(cell, byte)| cell.bus_write(*byte));
}
