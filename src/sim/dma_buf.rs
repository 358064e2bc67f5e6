//! A memfd in the place of a dma-buf. Only the card ever touches its mapping.
#![allow(unsafe_code)]

use bluebell_sim::Errno;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

pub(super) struct Mapping {
    address: usize,
    len: usize,
}

impl Mapping {
    /// Fails as Linux does: with EBADF for what is not open, and EINVAL for what is not a dma-buf or is
    /// too short. `bytes` starts a page.
    pub fn new(descriptor: c_int, bytes: &Range<u64>) -> Result<Self, Errno> {
        let failed = || Errno(crate::os::errno());
        let (mut status, len) =
            (MaybeUninit::<libc::stat>::zeroed(), (bytes.end - bytes.start) as usize);
        // SAFETY: `status` is writable, and valid as zeros. Only a file in memory has seals to ask for. A
        // new mapping, at an address of the kernel's choosing, affects nothing.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GET_SEALS) < 0
                || libc::fstat(descriptor, status.as_mut_ptr()) < 0
            {
                return Err(failed());
            }
            if (status.assume_init().st_size as u64) < bytes.end {
                return Err(Errno::INVALID);
            }
            let (rights, offset) = (libc::PROT_READ | libc::PROT_WRITE, bytes.start as libc::off_t);
            match libc::mmap(ptr::null_mut(), len, rights, libc::MAP_SHARED, descriptor, offset) {
                libc::MAP_FAILED => Err(failed()),
                mapped => Ok(Self { address: mapped.expose_provenance(), len }),
            }
        }
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of its own mapping, and its region has been deregistered.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}
