//! The libibverbs objects underneath, for code that has to share them with another library.
#![allow(unsafe_code)]

use crate::{Device, Domain, QueuePair, Region};
use core::ffi::c_void;

macro_rules! raw_handle {
    ($type:ty, $c_type:literal, |$this:ident| $device:expr, $handle:expr) => {
        impl $type {
            #[doc = concat!("The `struct ", $c_type, " *`; null on the in-process simulator.")]
            ///
            /// # Safety
            ///
            /// The pointer is not used once `self` is dropped. Nothing done through it destroys or
            /// re-registers the object, gives the device a way to a [`Buffer`](crate::Buffer), or
            /// posts to, polls or arms a queue of bluebell's.
            pub unsafe fn raw(&self) -> *mut c_void {
                let $this = self;
                $device.provider().verbs_object($handle)
            }
        }
    };
}

raw_handle!(Device, "ibv_context", |device| device, None);
raw_handle!(Domain, "ibv_pd", |domain| domain.device(), Some(domain.handle()));
raw_handle!(Region, "ibv_mr", |region| region.domain().device(), Some(region.handle()));
raw_handle!(QueuePair<'_>, "ibv_qp", |queue| queue.domain().device(), queue.queues().handle());
