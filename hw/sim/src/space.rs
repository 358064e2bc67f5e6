//! How a card reaches a program's memory, and how the program reaches the card's registers.

use std::iter;
use std::sync::atomic::AtomicU64;

use crate::Errno;

/// Bytes in a program's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The first byte's virtual address.
    pub address: u64,
    /// The number of bytes.
    pub len: usize,
}

impl Extent {
    /// Its parts, cut at every multiple of eight bytes.
    pub(crate) fn words(self) -> impl Iterator<Item = Self> {
        let (mut address, mut left) = (self.address, self.len);
        iter::from_fn(move || {
            let word = Self { address, len: left.min(8 - address as usize % 8) };
            (address, left) = (address.wrapping_add(word.len as u64), left - word.len);
            (word.len > 0).then_some(word)
        })
    }
}

/// A program's memory, as a card sees it by DMA.
///
/// The engine touches only rings, records and registered memory, and only while the object that
/// names them lives. It holds its lock meanwhile, so these methods must not call back into it.
/// An error is [`Errno::IO`] if the program has died, and anything else for a bad address.
/// No extent is empty, the extents' lengths add up to the slice's, and there are at most 1,024.
pub trait AddressSpace: Send + Sync {
    /// Gathers `extents`, in order, into `into`.
    fn read(&self, extents: &[Extent], into: &mut [u8]) -> Result<(), Errno>;

    /// Scatters `from` over `extents`. Each must be visible to the program before the next, but
    /// the bytes of one may appear in any order, as those of a `memcpy` do.
    fn write(&self, extents: &[Extent], from: &[u8]) -> Result<(), Errno>;

    /// As [`write`](Self::write), for a card that promises order: each aligned word of eight bytes
    /// must be visible before the next.
    fn write_in_order(&self, extents: &[Extent], mut from: &[u8]) -> Result<(), Errno> {
        extents.iter().flat_map(|extent| extent.words()).try_for_each(|word| {
            self.write(&[word], from.split_off(..word.len).ok_or(Errno::INVALID)?)
        })
    }

    /// Checks memory that is being registered, as the kernel does when it pins pages.
    fn pin(&self, _extent: Extent, _writable: bool) -> Result<(), Errno> {
        Ok(())
    }

    /// A count that grows whenever the program unmaps memory, if the space can see that.
    fn unmappings(&self) -> u64 {
        0
    }

    /// Whether any of `extent` has been unmapped since that count was `then`.
    fn was_unmapped(&self, _extent: Extent, _then: u64) -> bool {
        false
    }

    /// Whether an access costs so little that the checker may read things twice.
    fn is_cheap(&self) -> bool {
        false
    }
}

/// The number of 64-bit words in a 4 KiB user access region.
pub const UAR_WORDS: usize = 512;

/// A user access region: the page of registers through which a program rings doorbells.
///
/// It starts zeroed. The engine overwrites what it has seen, which a program cannot notice,
/// since a real page is write-only.
pub trait UarPage: Send + Sync {
    /// The page.
    fn words(&self) -> &[AtomicU64; UAR_WORDS];
}

/// A user access region on the heap, for a program in this process.
#[derive(Debug)]
#[repr(align(4096))]
pub struct HeapPage([AtomicU64; UAR_WORDS]);

impl Default for HeapPage {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; UAR_WORDS])
    }
}

impl UarPage for HeapPage {
    fn words(&self) -> &[AtomicU64; UAR_WORDS] {
        &self.0
    }
}

/// The byte offset of a page's first doorbell register (rdma-core mlx5.h, `MLX5_BF_OFFSET`).
/// Three more follow it.
pub const FIRST_REGISTER: usize = 0x800;

/// Bytes in each of a register's two halves.
pub const REGISTER_HALF: usize = 256;
