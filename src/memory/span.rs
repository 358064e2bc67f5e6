//! The descriptors by which work names memory.

use super::DomainId;
use crate::PostError;
use bluebell_mlx5::Be32;

/// The address of `len` bytes at `offset` in a range, if they are inside it.
#[inline(always)]
fn narrow(address: u64, whole: usize, offset: usize, len: usize) -> Result<u64, PostError> {
    // In this order a constant `len` leaves one comparison inside a loop over offsets.
    if len <= whole && offset <= whole - len {
        Ok(address.wrapping_add(offset as u64))
    } else {
        Err(PostError::OutOfBounds)
    }
}

/// Part of a local [`Region`](crate::Region).
///
/// A span may outlive its region. Work that names it then fails with a protection error or, at
/// worst, reaches a later region of the same domain; it never reaches any other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) key: Be32,
    pub(crate) domain: DomainId,
}

impl Span {
    /// The `len` bytes from `offset`.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Result<Self, PostError> {
        Ok(Self { address: narrow(self.address, self.len, offset, len)?, len, ..self })
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// Part of a peer's [`Region`](crate::Region), with the key to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteSpan {
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) key: Be32,
}

impl RemoteSpan {
    /// No bytes and no key: the target of an empty WRITE, for which a device checks neither.
    pub const EMPTY: Self = Self::new(0, 0, 0);

    /// A span from what a peer sent. If that is wrong, work on it fails with a remote access error.
    #[inline(always)]
    pub const fn new(address: u64, len: usize, key: u32) -> Self {
        Self { address, len, key: Be32::new(key) }
    }

    /// The `len` bytes from `offset`.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Result<Self, PostError> {
        Ok(Self { address: narrow(self.address, self.len, offset, len)?, len, ..self })
    }

    /// The first byte's address at the peer.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The remote key.
    #[inline(always)]
    pub fn key(&self) -> u32 {
        self.key.get()
    }
}
