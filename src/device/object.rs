//! Ownership of one of a provider's objects.

use crate::Device;
use crate::provider::Handle;

/// Destroys an object on drop, and keeps its device open until then.
#[derive(Debug)]
pub(crate) struct Object {
    device: Device,
    handle: Handle,
    /// The outcome of `destroy`, once it has been tried.
    destroyed: Option<bool>,
}

impl Object {
    pub(crate) fn new(device: &Device, handle: Handle) -> Self {
        Self { device: device.clone(), handle, destroyed: None }
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// Whether the handle may no longer be used.
    pub(crate) fn is_destroyed(&self) -> bool {
        self.destroyed.is_some()
    }

    /// Whether the device has let go of it for good.
    pub(crate) fn is_gone(&self) -> bool {
        self.destroyed == Some(true)
    }

    /// Destroys the object now, and says whether the device has let go of it. If not, the caller
    /// must leak all that the object could reach. In a forked child it never has.
    pub(crate) fn destroy(&mut self) -> bool {
        let destroy =
            || !self.device.is_inherited() && self.device.provider().destroy(self.handle).is_ok();
        *self.destroyed.get_or_insert_with(destroy)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.destroy();
    }
}
