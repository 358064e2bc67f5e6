//! Registered memory, and the rule for when it may be freed.
#![allow(unsafe_code)]

use super::pages::{MemoryOptions, Pages};
use super::{Domain, Span};
use crate::device::Object;
use crate::provider::Handle;
use crate::{Access, Error, Rejected};
use alloc::vec::Vec;
use bluebell_mlx5::Be32;
use core::mem;
use core::ptr::NonNull;

/// What owns registered bytes. It is not `Debug`, which would read them while the device writes.
pub(super) enum Backing {
    Pages(Pages),
    Adopted(Vec<u8>),
    /// The caller, who has promised to keep them.
    Borrowed,
}

pub(super) struct Registered {
    object: Object,
    backing: Backing,
    pub memory: NonNull<[u8]>,
    /// The address by which work names the first byte.
    iova: u64,
    pub local_key: Be32,
    pub remote_key: Be32,
    pub access: Access,
    pub domain: Domain,
}

// SAFETY: the memory belongs to no thread. Regions reach it through atomics, and buffers through
// disjoint parts that each has alone.
unsafe impl Send for Registered {}
// SAFETY: as above.
unsafe impl Sync for Registered {}

impl Registered {
    /// Registers the first `len` bytes of `pages`, which are handed back on failure.
    #[allow(clippy::result_large_err, reason = "registering costs far more than the copy")]
    pub fn pages(
        domain: &Domain,
        mut pages: Pages,
        len: usize,
        access: Access,
        options: MemoryOptions,
    ) -> Result<Self, Rejected<Pages, Error>> {
        let (whole, iova) = (pages.memory(), pages.iova(domain.device()));
        let memory = NonNull::slice_from_raw_parts(whole.cast(), len.min(whole.len()));
        // SAFETY: the pages become the backing, which outlives the registration.
        let register =
            |memory| unsafe { Self::new(domain, memory, iova, access, options.relaxed_ordering) };
        let registered = match register(memory) {
            // Fork protection cannot hide part of a huge page (libibverbs `memory.c`,
            // `ibv_madvise_range`). The key then covers the padding too, which nothing else uses.
            Err(Error::Call { errno: libc::EINVAL, .. }) if len < whole.len() => register(whole),
            registered => registered,
        };
        match registered {
            Ok(mut registered) => {
                registered.memory = memory;
                Ok(registered.backed_by(Backing::Pages(pages)))
            }
            Err(error) => Err(Rejected { error, payload: pages }),
        }
    }

    pub fn adopt(
        domain: &Domain,
        mut bytes: Vec<u8>,
        access: Access,
    ) -> Result<Self, Rejected<Vec<u8>, Error>> {
        // No reference is made, so the pointer stays good when the vector moves.
        let start = NonNull::new(bytes.as_mut_ptr()).unwrap_or(NonNull::dangling());
        let memory = NonNull::slice_from_raw_parts(start, bytes.len());
        // SAFETY: the vector becomes the backing, which outlives the registration and is not touched.
        match unsafe { Self::borrowed(domain, memory, access) } {
            Ok(registered) => Ok(registered.backed_by(Backing::Adopted(bytes))),
            Err(error) => Err(Rejected { error, payload: bytes }),
        }
    }

    /// # Safety
    ///
    /// `memory` is initialised and writable, and is reached only through the result while that lives.
    pub unsafe fn borrowed(
        domain: &Domain,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::new(domain, memory, None, access, false) }
    }

    /// Without an `iova`, work names the memory by its own address.
    ///
    /// # Safety
    ///
    /// As for [`borrowed`](Self::borrowed).
    unsafe fn new(
        domain: &Domain,
        memory: NonNull<[u8]>,
        iova: Option<u64>,
        access: Access,
        relaxed: bool,
    ) -> Result<Self, Error> {
        Error::check_range("len", memory.len(), 1..=isize::MAX as usize)?;
        let device = domain.device();
        // The device writes through this address, whatever work calls it.
        let address = memory.as_ptr().expose_provenance() as u64;
        let iova = iova.unwrap_or(address);
        // SAFETY: the caller keeps the memory. Only regions have remote rights, and they expect
        // their bytes to change under them.
        let registration =
            unsafe { device.provider().register(domain.handle(), memory, iova, access, relaxed)? };
        Ok(Self {
            object: Object::new(device, registration.handle),
            backing: Backing::Borrowed,
            memory,
            iova,
            local_key: Be32::new(registration.local_key),
            remote_key: Be32::new(registration.remote_key),
            access,
            domain: domain.clone(),
        })
    }

    fn backed_by(mut self, backing: Backing) -> Self {
        self.backing = backing;
        self
    }

    pub fn handle(&self) -> Handle {
        self.object.handle()
    }

    pub fn span(&self) -> Span {
        let (address, len) = (self.iova, self.memory.len());
        Span { address, len, key: self.local_key, domain: self.domain.id() }
    }

    /// Its length in whole pages, if it starts one.
    pub fn pinned_bytes(&self) -> usize {
        let is_huge = matches!(&self.backing, Backing::Pages(pages) if pages.are_huge());
        self.memory.len().next_multiple_of(Pages::page_size(is_huge))
    }

    pub fn is_adopted(&self) -> bool {
        matches!(self.backing, Backing::Adopted(_))
    }

    /// Revokes the keys and gives up the bytes' owner. If the device will not let go, that is leaked.
    pub fn deregister(&mut self) -> Backing {
        let backing = mem::replace(&mut self.backing, Backing::Borrowed);
        if self.object.destroy() {
            return backing;
        }
        mem::forget((backing, self.domain.clone()));
        Backing::Borrowed
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.deregister();
    }
}
