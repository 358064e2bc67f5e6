//! Where a datagram goes.

use super::Source;
use super::payload::sealed::{Described, Payload};
use crate::device::Object;
use crate::provider::{Path, Queue};
use crate::{Buffer, Domain, Error};
use alloc::rc::Rc;
use bluebell_mlx5::wqe::AddressVector;
use bluebell_sys as sys;
use core::cell::Cell;
use core::fmt;
use zerocopy::FromZeros;

/// The way to one port or one multicast group, for all the queue pairs there.
pub(crate) struct AddressHandle {
    object: Object,
    /// Zero on the verbs path.
    vector: AddressVector,
    /// Work that names it lies before this position. The direct path copies the vector, and names nothing.
    pub used_until: Cell<u64>,
    /// After `object`, which has to be destroyed first.
    _domain: Domain,
}

impl AddressHandle {
    pub fn new(domain: &Domain, path: &Path) -> Result<Self, Error> {
        let device = domain.device();
        let (handle, kept) = device.provider().create_address_handle(domain.handle(), path)?;
        let vector =
            if let Queue::Direct(vector) = kept { vector } else { AddressVector::new_zeroed() };
        let (object, used_until) = (Object::new(device, handle), Cell::new(0));
        Ok(Self { object, vector, used_until, _domain: domain.clone() })
    }
}

/// A queue pair or a multicast group that a [`DatagramQueue`](crate::ud::DatagramQueue) can send to.
///
/// It works only with the queue that made it. Keep it for as long as you send there: making one can enter
/// the kernel, while a clone costs only a copy.
#[derive(Clone)]
pub struct Destination {
    pub(crate) vector: AddressVector,
    /// The serial number of the send queue, which keeps `handle` while its work names that.
    pub(crate) queue: u64,
    handle: Rc<AddressHandle>,
    qpn: u32,
    qkey: u32,
}

impl Destination {
    pub(crate) fn new(queue: u64, handle: Rc<AddressHandle>, qpn: u32, qkey: u32) -> Self {
        Self { vector: handle.vector.to(qpn, qkey), queue, handle, qpn, qkey }
    }

    /// The same queue pair, if its Q_Key is not the sending queue's own. One with the top bit set stands
    /// for the sender's own all the same.
    #[must_use]
    pub fn with_qkey(self, qkey: u32) -> Self {
        Self::new(self.queue, self.handle, self.qpn, qkey)
    }

    /// What a verbs request says of it, if that request ends at `position`.
    #[inline(always)]
    pub(crate) fn lend_until(&self, position: u64) -> sys::ibv_send_wr_ud {
        self.handle.used_until.set(position);
        let ah = self.handle.object.handle().object();
        sys::ibv_send_wr_ud { ah, remote_qpn: self.qpn, remote_qkey: self.qkey }
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Destination").field("qpn", &self.qpn).finish_non_exhaustive()
    }
}

/// A datagram's payload, with where it goes.
pub(crate) struct Addressed<'a, P> {
    pub destination: &'a Destination,
    pub payload: P,
}

impl<P: Source> Source for Addressed<'_, P> {
    type Returned = P::Returned;

    #[inline(always)]
    fn returned(self) -> P::Returned {
        self.payload.returned()
    }
}

impl<P: Source> Payload for Addressed<'_, P> {
    const INLINE: bool = P::INLINE;
    const IS_BUFFER: bool = P::IS_BUFFER;

    #[inline(always)]
    fn data(&self) -> Described<'_> {
        self.payload.data()
    }

    #[inline(always)]
    fn destination(&self) -> Option<&Destination> {
        Some(self.destination)
    }

    #[inline(always)]
    fn into_buffer(self) -> Option<Buffer> {
        self.payload.into_buffer()
    }
}
