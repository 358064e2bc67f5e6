//! Protection domains, and the memory that they keep from being reused.

use super::quarantine::{Quarantine, Vacated};
use super::registered::Backing;
use crate::device::Object;
use crate::provider::Handle;
use crate::{Device, Error};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering};

/// Tells a domain from every other that the process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DomainId(u64);

/// The unit of trust: a protection domain.
///
/// A peer can reach every region in its queue pair's domain whose key it knows or guesses, and no
/// other. Give each peer its own domain unless they are to share memory. Clones share the domain.
#[derive(Clone)]
pub struct Domain(Arc<Shared>);

struct Shared {
    object: Object,
    id: DomainId,
    /// The memory of dropped regions, which their spans still name.
    retired: spin::Mutex<Vec<Backing>>,
    quarantine: spin::Mutex<Quarantine>,
}

impl Device {
    /// Creates a protection domain.
    pub fn domain(&self) -> Result<Domain, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let object = Object::new(self, self.provider().create_domain()?);
        let id = DomainId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let (retired, quarantine) = Default::default();
        Ok(Domain(Arc::new(Shared { object, id, retired, quarantine })))
    }
}

impl Domain {
    /// The device that the domain is on.
    pub fn device(&self) -> &Device {
        self.0.object.device()
    }

    pub(crate) fn id(&self) -> DomainId {
        self.0.id
    }

    pub(crate) fn handle(&self) -> Handle {
        self.0.object.handle()
    }

    /// Keeps a dropped region's addresses from the allocator until the domain's last queue is gone.
    pub(super) fn retire(&self, backing: Backing) {
        self.0.retired.lock().push(backing);
    }

    /// Keeps a dropped region's addresses from the next regions, for a peer that still names them.
    pub(super) fn quarantine(&self, vacated: Vacated) {
        let released = self.0.quarantine.lock().admit(vacated);
        for Vacated { pages, .. } in released.into_iter().filter(|it| it.has_spans) {
            self.retire(Backing::Pages(pages));
        }
    }

    /// Takes back retired memory that `suits` a new region.
    pub(super) fn revive(&self, suits: impl Fn(&Backing) -> bool) -> Option<Backing> {
        let mut retired = self.0.retired.lock();
        let index = retired.iter().position(suits)?;
        Some(retired.swap_remove(index))
    }
}

impl PartialEq for Domain {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Domain {}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.id().0).finish()
    }
}
