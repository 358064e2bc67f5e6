//! Device memory in equal parts, each of which has one owner at a time, as RPC needs.

use super::{DeviceMemory, Domain, RemoteSpan, Span};
use crate::{Access, Error, PostError, Rejected};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The end of a list of buffers.
const NONE: u32 = u32::MAX;

struct Shared {
    memory: DeviceMemory,
    size: usize,
    /// For each buffer, the next in whichever list holds it.
    links: Box<[AtomicU32]>,
    /// A stack of dropped buffers. The pool takes it whole, so a node is never popped under a pusher.
    returned: AtomicU32,
}

/// [`DeviceMemory`] as a fixed number of equal [`DeviceBuffer`]s. Neither taking nor dropping one locks or
/// allocates, and they may be dropped on any thread and after the pool.
pub struct DevicePool {
    shared: Arc<Shared>,
    free: u32,
}

impl DeviceMemory {
    /// Cuts it into as many buffers of `size` bytes as it holds, up to 2^24.
    #[allow(clippy::result_large_err, reason = "it is called once for each registration")]
    pub fn into_pool(self, size: usize) -> Result<DevicePool, Rejected<Self, Error>> {
        if let Err(error) =
            Error::check_range("size", size, self.len().div_ceil(1 << 24)..=self.len())
        {
            return Err(Rejected { error, payload: self });
        }
        let count = (self.len() / size) as u32;
        let links = (1..count).chain([NONE]).map(AtomicU32::new).collect();
        Ok(DevicePool {
            shared: Arc::new(Shared { memory: self, size, links, returned: NONE.into() }),
            free: 0,
        })
    }
}

impl DevicePool {
    /// A buffer at its full length, or `None` if all are out. It holds what it held last.
    pub fn take(&mut self) -> Option<DeviceBuffer> {
        let shared = &self.shared;
        let index = if self.free == NONE { shared.returned.swap(NONE, Acquire) } else { self.free };
        self.free = shared.links.get(index as usize)?.load(Relaxed);
        Some(DeviceBuffer { shared: Arc::clone(shared), index, len: shared.size })
    }

    /// The memory that its buffers are parts of.
    pub fn memory(&self) -> &DeviceMemory {
        &self.shared.memory
    }
}

/// A part of [`DeviceMemory`]. While a call has it the card may be using it, and once the program or its
/// pool has it back the card is not.
pub struct DeviceBuffer {
    shared: Arc<Shared>,
    index: u32,
    len: usize,
}

impl DeviceBuffer {
    /// Where it starts in its dma-buf.
    pub fn offset(&self) -> u64 {
        self.shared.memory.offset() + self.start() as u64
    }

    /// The bytes in use: those that are sent, or that have arrived.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no bytes are in use.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most bytes that it can hold.
    pub fn capacity(&self) -> usize {
        self.shared.size
    }

    /// Sets how many bytes are in use.
    pub fn set_len(&mut self, len: usize) -> Result<(), PostError> {
        if len > self.capacity() {
            return Err(PostError::OutOfBounds);
        }
        self.len = len;
        Ok(())
    }

    /// The bytes in use, for local work. Keep the buffer until that work has ended.
    pub fn span(&self) -> Span {
        let whole = self.shared.memory.span();
        Span { address: whole.address + self.start() as u64, len: self.len, ..whole }
    }

    fn start(&self) -> usize {
        self.index as usize * self.shared.size
    }

    pub(crate) fn domain(&self) -> &Domain {
        self.shared.memory.domain()
    }

    /// Where the peers of `domain` can READ the bytes in use, if they can.
    pub(crate) fn readable_in(&self, domain: &Domain) -> Option<RemoteSpan> {
        let memory = &self.shared.memory;
        let is_open = memory.domain() == domain && memory.access().contains(Access::REMOTE_READ);
        memory.remote().slice(self.start(), self.len).ok().filter(|_| is_open)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let Shared { links, returned, .. } = &*self.shared;
        let _ = returned.fetch_update(Release, Relaxed, |top| {
            links.get(self.index as usize)?.store(top, Relaxed);
            Some(self.index)
        });
    }
}

impl fmt::Debug for DevicePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevicePool")
            .field("count", &self.shared.links.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuffer")
            .field("offset", &self.offset())
            .field("len", &self.len)
            .finish()
    }
}
