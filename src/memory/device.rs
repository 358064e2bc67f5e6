//! Device memory: a dma-buf, such as a GPU's, that the card reaches and the CPU does not.

use super::{Domain, RemoteSpan, Span};
use crate::device::Object;
use crate::{Access, Error, os};
use bluebell_mlx5::Be32;
use core::ffi::c_int;
use core::fmt;

/// A registered dma-buf. Work names it by [`span`](Self::span), and peers by [`remote`](Self::remote).
/// It has no address in this process, so there is no way to read or write it but by the card.
///
/// **It has not run on a GPU.** A completion says that the card has written to the bus, and not that a
/// kernel which is already running on the GPU sees those bytes: see `docs/device-memory.md`.
///
/// Dropping it revokes its keys at once. A span that outlives it reaches nothing.
pub struct DeviceMemory {
    _object: Object,
    span: Span,
    remote_key: u32,
    offset: u64,
    access: Access,
    /// After `_object`, which has to be destroyed first.
    domain: Domain,
}

impl Domain {
    /// Registers `len` bytes of the dma-buf that `descriptor` names, from `offset`. The descriptor is only
    /// borrowed, and may be closed afterwards. On the simulator a memfd takes the dma-buf's place.
    ///
    /// # Errors
    ///
    /// [`Error::MisalignedDeviceMemory`] unless `offset` starts a page, and [`Error::NoDeviceMemory`] on
    /// a device that cannot do this, such as Soft-RoCE.
    pub fn device_memory(
        &self,
        descriptor: c_int,
        offset: u64,
        len: usize,
        access: Access,
    ) -> Result<DeviceMemory, Error> {
        let (device, page) = (self.device(), os::page_size());
        if !offset.is_multiple_of(page as u64) {
            return Err(Error::MisalignedDeviceMemory { offset, page });
        }
        Error::check_range("len", len, 1..=isize::MAX as usize)?;
        let unfit = Error::Invalid {
            field: "the descriptor",
            problem: "is not an open dma-buf that holds `len` bytes from `offset`",
        };
        let place = offset.checked_add(len as u64).zip(device.addresses_for(len as u64));
        let Some((end, address)) = place else { return Err(unfit) };
        let registered = device.provider().register_dma_buf(
            self.handle(),
            (descriptor, offset..end),
            address,
            access,
        );
        let registration = registered.map_err(|error| match error {
            Error::Call { errno: libc::EBADF | libc::EINVAL, .. } => unfit,
            error => error,
        })?;
        Ok(DeviceMemory {
            _object: Object::new(device, registration.handle),
            span: Span { address, len, key: Be32::new(registration.local_key), domain: self.id() },
            remote_key: registration.remote_key,
            offset,
            access,
            domain: self.clone(),
        })
    }
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl DeviceMemory {
    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Where it starts in its dma-buf.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The domain that it is in.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// All of it, for local work and for [`bulk`](crate::bulk) transfers.
    pub fn span(&self) -> Span {
        self.span
    }

    /// All of it, for a peer. What the key allows is its [`Access`].
    pub fn remote(&self) -> RemoteSpan {
        RemoteSpan::new(self.span.address, self.span.len, self.remote_key)
    }

    pub(super) fn access(&self) -> Access {
        self.access
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceMemory")
            .field("len", &self.len())
            .field("domain", &self.domain)
            .finish_non_exhaustive()
    }
}
