//! Knowing when the kernel has taken a removed device's objects away.
//!
//! From the start of a removal every command fails with EIO, while the card may still be writing to
//! memory (Linux `uverbs_main.c`, `ib_uverbs_free_hw_resources`). A firmware error gives EIO too. So
//! that is no proof that an object is gone. But the kernel then destroys a context's objects from the
//! newest to the oldest (`rdma_core.c`, `__uverbs_cleanup_ufile`), and a completion channel that it
//! has destroyed polls as an error. A channel older than every other object is therefore the proof.

use crate::Error;
use crate::os::descriptor;
use crate::provider::Handle;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

/// How long the first EIO waits for a removal to finish. Later ones only look.
const PATIENCE: Duration = Duration::from_secs(2);

/// The context's oldest completion channel, which no queue uses.
pub(super) struct Sentinel {
    pub channel: Handle,
    descriptor: c_int,
    has_waited: AtomicBool,
}

impl Sentinel {
    pub fn new((channel, descriptor): (Handle, c_int)) -> Self {
        Self { channel, descriptor, has_waited: false.into() }
    }

    /// Whether a call failed with `error` only because the kernel has destroyed every object.
    pub fn explains(&self, error: &Error) -> bool {
        let is_eio = matches!(error, Error::Call { errno: libc::EIO, .. });
        let waits = is_eio && !self.has_waited.swap(true, Relaxed);
        let mut polled = [descriptor::for_input(self.descriptor)];
        descriptor::wait(&mut polled, if waits { PATIENCE } else { Duration::ZERO });
        polled[0].revents & (libc::POLLERR | libc::POLLHUP) != 0
    }
}
