//! Regions: memory that may change at any time, and so is never lent as a slice of bytes.
#![allow(unsafe_code)]

use super::pages::{MemoryOptions, Pages};
use super::quarantine::Vacated;
use super::registered::{Backing, Registered};
use super::{Bindable, Domain, RemoteSpan, Span};
use crate::provider::Handle;
use crate::{Access, Error, PostError, Rejected};
use alloc::vec::Vec;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

const WORD: usize = size_of::<u64>();

/// Registered memory that peers may be given a key to.
///
/// A peer or the device may write it at any time, so it is reached by [copying](Self::read) or by
/// [atomics](Self::words). A copy that races with a write gets a mixture of old and new bytes; wait
/// for a completion, or use a [mailbox](crate::mailbox).
///
/// Dropping it revokes its keys at once. If a [`span`](Self::span) was taken, its addresses stay
/// reserved for later regions of the domain; adopted memory is then freed only with the domain.
/// If peers could reach it, the next regions get other addresses, so that a late WRITE fails;
/// `docs/security.md` has the limits of that.
pub struct Region {
    registered: Registered,
    /// Whether local work may name this memory, now or after the region is dropped.
    has_spans: AtomicBool,
}

impl Domain {
    /// A region of `len` zero bytes. It starts a page, shares its pages with nothing, and is faulted in.
    pub fn region(&self, len: usize, access: Access) -> Result<Region, Error> {
        self.region_with(len, access, MemoryOptions::new())
    }

    /// As [`region`](Self::region), with a choice of pages and ordering.
    pub fn region_with(
        &self,
        len: usize,
        access: Access,
        options: MemoryOptions,
    ) -> Result<Region, Error> {
        let suits = |backing: &Backing| matches!(backing, Backing::Pages(pages) if pages.suit(len, options));
        let Some(Backing::Pages(mut pages)) = self.revive(suits) else {
            let pages = Pages::new(len, options, self.device().info().numa_node)?;
            let registered = Registered::pages(self, pages, len, access, options)
                .map_err(|rejected| rejected.error)?;
            return Ok(Region::new(registered, false));
        };
        // Spans of the region that had these pages may still be about.
        let registered = match pages.renew() {
            Ok(()) => Registered::pages(self, pages, len, access, options),
            Err(error) => Err(Rejected { error, payload: pages }),
        };
        registered.map(|registered| Region::new(registered, true)).map_err(
            |Rejected { error, payload }| {
                retire(self, Backing::Pages(payload));
                error
            },
        )
    }

    /// Makes a region of the caller's own bytes, without copying them. They must start at a multiple
    /// of 8, as they do with any common allocator.
    ///
    /// The pages at either end are pinned whole. On kernels before 5.12, which need fork protection,
    /// a forked child does not get those pages, nor whatever else was in them.
    pub fn adopt(
        &self,
        bytes: Vec<u8>,
        access: Access,
    ) -> Result<Region, Rejected<Vec<u8>, Error>> {
        match check_aligned(bytes.as_slice().into()) {
            Ok(()) => Ok(Region::new(Registered::adopt(self, bytes, access)?, false)),
            Err(error) => Err(Rejected { error, payload: bytes }),
        }
    }

    /// Makes a region of memory that the caller keeps, such as a shared mapping.
    ///
    /// # Safety
    ///
    /// `memory` is initialised and writable. Until the domain and all that was made from it have
    /// been dropped, it stays so, and is accessed only through the region or by aligned 64-bit atomics.
    pub unsafe fn borrow(&self, memory: NonNull<[u8]>, access: Access) -> Result<Region, Error> {
        check_aligned(memory)?;
        // SAFETY: the caller's promise covers the registration's.
        Ok(Region::new(unsafe { Registered::borrowed(self, memory, access)? }, false))
    }
}

fn check_aligned(memory: NonNull<[u8]>) -> Result<(), Error> {
    if memory.is_empty() || memory.cast::<u64>().is_aligned() {
        return Ok(());
    }
    Err(Error::Invalid { field: "memory", problem: "must start at a multiple of 8 bytes" })
}

fn retire(domain: &Domain, mut backing: Backing) {
    match &mut backing {
        Backing::Pages(pages) => pages.release(),
        Backing::Adopted(_) => {}
        Backing::Borrowed => return,
    }
    domain.retire(backing);
}

#[allow(clippy::len_without_is_empty, reason = "a region is never empty")]
impl Region {
    fn new(registered: Registered, has_spans: bool) -> Self {
        Self { registered, has_spans: has_spans.into() }
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.registered.memory.len()
    }

    /// The domain that the region is in.
    pub fn domain(&self) -> &Domain {
        &self.registered.domain
    }

    /// The whole region, for local work. Take it once and [slice](Span::slice) it for each operation.
    pub fn span(&self) -> Span {
        self.has_spans.store(true, Relaxed);
        self.registered.span()
    }

    /// The whole region, for a peer. What the key allows is the region's [`Access`].
    pub fn remote(&self) -> RemoteSpan {
        RemoteSpan {
            address: self.registered.span().address,
            len: self.len(),
            key: self.registered.remote_key,
        }
    }

    /// The `len` bytes from `offset`, for a window.
    pub(crate) fn bindable(&self, offset: usize, len: usize) -> Result<Bindable, PostError> {
        Ok(Bindable { span: self.span().slice(offset, len)?, registration: self.handle() })
    }

    pub(crate) fn pinned_bytes(&self) -> usize {
        self.registered.pinned_bytes()
    }

    pub(crate) fn handle(&self) -> Handle {
        self.registered.handle()
    }

    /// The region's whole words. CPU atomics on them are not atomic against the device's.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is 8-aligned, initialised and alive as long as `self`. The CPU reaches
        // these bytes as atomic words and in no other way, and any bits that the device puts there
        // make a valid word.
        unsafe {
            core::slice::from_raw_parts(self.registered.memory.as_ptr().cast(), self.len() / WORD)
        }
    }

    /// The bytes after the last whole word.
    fn tail(&self) -> &[AtomicU8] {
        let start = self.len() / WORD * WORD;
        // SAFETY: as in `words`, whose range this does not overlap.
        unsafe {
            core::slice::from_raw_parts(
                self.registered.memory.cast::<AtomicU8>().add(start).as_ptr(),
                self.len() - start,
            )
        }
    }

    /// Splits a range into the bytes before its first whole word, those words, and the rest.
    #[inline]
    fn split(&self, offset: usize, len: usize) -> Result<(usize, &[AtomicU64]), PostError> {
        if len > self.len() || offset > self.len() - len {
            return Err(PostError::OutOfBounds);
        }
        let head = (offset.wrapping_neg() % WORD).min(len);
        let first = (offset + head) / WORD;
        Ok((head, self.words().get(first..first + (len - head) / WORD).unwrap_or_default()))
    }

    /// Copies the bytes at `offset` out into `bytes`.
    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), PostError> {
        let (head, words) = self.split(offset, bytes.len())?;
        let (head, rest) = bytes.split_at_mut(head);
        let (body, tail) = rest.as_chunks_mut::<WORD>();
        self.read_part(offset, head);
        body.iter_mut()
            .zip(words)
            .for_each(|(chunk, word)| *chunk = word.load(Relaxed).to_ne_bytes());
        self.read_part(offset + head.len() + body.len() * WORD, tail);
        Ok(())
    }

    /// Copies `bytes` in at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), PostError> {
        let (head, words) = self.split(offset, bytes.len())?;
        let (head, rest) = bytes.split_at(head);
        let (body, tail) = rest.as_chunks::<WORD>();
        self.write_part(offset, head);
        body.iter()
            .zip(words)
            .for_each(|(chunk, word)| word.store(u64::from_ne_bytes(*chunk), Relaxed));
        self.write_part(offset + head.len() + body.len() * WORD, tail);
        Ok(())
    }

    /// Reads bytes that lie within one word.
    #[inline]
    fn read_part(&self, offset: usize, bytes: &mut [u8]) {
        if bytes.is_empty() {
        } else if let Some(word) = self.words().get(offset / WORD) {
            let word = word.load(Relaxed).to_ne_bytes();
            bytes.iter_mut().zip(&word[offset % WORD..]).for_each(|(byte, value)| *byte = *value);
        } else {
            bytes
                .iter_mut()
                .zip(self.tail().iter().skip(offset % WORD))
                .for_each(|(byte, cell)| *byte = cell.load(Relaxed));
        }
    }

    /// Writes bytes that lie within one word, without disturbing a concurrent write to its others.
    #[inline]
    fn write_part(&self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
        } else if let Some(word) = self.words().get(offset / WORD) {
            let (mut keep, mut set) = ([0xff; WORD], [0; WORD]);
            for ((keep, set), byte) in keep.iter_mut().zip(&mut set).skip(offset % WORD).zip(bytes)
            {
                (*keep, *set) = (0, *byte);
            }
            let (keep, set) = (u64::from_ne_bytes(keep), u64::from_ne_bytes(set));
            // In one step, or a reader could find bytes that are neither old nor new.
            let _ = word.fetch_update(Relaxed, Relaxed, |old| Some(old & keep | set));
        } else {
            bytes
                .iter()
                .zip(self.tail().iter().skip(offset % WORD))
                .for_each(|(byte, cell)| cell.store(*byte, Relaxed));
        }
    }

    /// Revokes the keys and returns the bytes. An [adopted](Domain::adopt) vector comes back as it
    /// is, unless a span was taken; anything else is copied.
    pub fn into_vec(mut self) -> Vec<u8> {
        if self.registered.is_adopted()
            && !*self.has_spans.get_mut()
            && let Backing::Adopted(bytes) = self.registered.deregister()
        {
            return bytes;
        }
        let mut bytes = alloc::vec![0; self.len()];
        let _ = self.read(0, &mut bytes);
        bytes
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let has_spans = *self.has_spans.get_mut();
        let backing = self.registered.deregister();
        let Registered { domain, access, .. } = &self.registered;
        match backing {
            // A mapping of huge pages keeps its share of a small pool even when it is empty.
            Backing::Pages(mut pages) if !access.is_empty() && !pages.are_huge() => {
                pages.release();
                domain.quarantine(Vacated { pages, has_spans });
            }
            _ if has_spans => retire(domain, backing),
            _ => {}
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .field("domain", self.domain())
            .finish_non_exhaustive()
    }
}
