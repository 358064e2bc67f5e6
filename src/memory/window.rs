//! Type 2 memory windows: keys that work through one queue pair, and that work can take back.

use super::{Domain, Region, Span};
use crate::device::Object;
use crate::provider::Handle;
use crate::{Error, PostError};
use alloc::sync::Arc;
use core::fmt;

/// A key that opens part of a region to the peer of one queue pair, and to no other in the domain.
///
/// [`QueuePair::window`](crate::QueuePair::window) makes one. [Binding](crate::QueuePair::bind) and
/// [invalidating](crate::QueuePair::invalidate) it are work on that queue, and need no system call.
/// Dropping it revokes its key at once, which is one.
///
/// Each bind gives a new key, but only eight bits of it change, so a key comes back after 256 binds.
/// Soft-RoCE does not hold a peer to the range: there the key opens all of the region.
pub struct Window {
    object: Object,
    /// The serial number of its send queue.
    pub(crate) queue: u64,
    /// The key that it has once the work posted so far is done.
    pub(crate) key: u32,
    pub(crate) state: WindowState,
    /// After `object`, since a device will not deregister memory under a bound window.
    pub(crate) region: Option<Arc<Region>>,
    _domain: Domain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowState {
    /// It is free once the work before this position of its send queue has succeeded.
    FreeFrom(u64),
    Bound,
}

/// Memory that a window can be bound to. Whoever binds it keeps it until the window is free or dropped.
#[derive(Clone, Copy)]
pub(crate) struct Bindable {
    pub span: Span,
    pub registration: Handle,
}

impl Window {
    pub(crate) fn new(domain: &Domain, queue: u64) -> Result<Self, Error> {
        let device = domain.device();
        if !device.info().windows {
            return Err(PostError::Unsupported.into());
        }
        let (handle, key) = device.provider().create_window(domain.handle())?;
        let (object, state) = (Object::new(device, handle), WindowState::FreeFrom(0));
        Ok(Self { object, queue, key, state, region: None, _domain: domain.clone() })
    }

    /// Whether it has been bound, and no invalidation has been posted since.
    pub fn is_bound(&self) -> bool {
        self.state == WindowState::Bound
    }

    pub(crate) fn handle(&self) -> Handle {
        self.object.handle()
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("is_bound", &self.is_bound()).finish_non_exhaustive()
    }
}
