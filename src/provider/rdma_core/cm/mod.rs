//! The connection manager, through librdmacm.
//!
//! Queue pairs stay ours. `rdma_create_qp` takes no mlx5 flags and insists on librdmacm's own context, so
//! an [`Id`] is only told a queue pair's number, and is asked what its attributes should be.

#[cfg(feature = "std")]
mod connection;
mod id;
mod join;
#[cfg(feature = "std")]
mod pipe;

#[cfg(feature = "std")]
pub(crate) use connection::{Offer, Resolved};
#[cfg(feature = "std")]
pub(crate) use id::{Event, Id};
pub(super) use join::Join;
#[cfg(feature = "std")]
pub(crate) use pipe::Pipe;

use crate::{Error, os};
use alloc::string::ToString;
use bluebell_sys as sys;
use core::ffi::c_int;

fn librdmacm() -> Result<&'static sys::RdmaCm, Error> {
    static LIBRARY: spin::Once<sys::RdmaCm> = spin::Once::new();
    // First, since librdmacm opens devices, and fork protection has to come before that.
    super::open::libibverbs()?;
    LIBRARY.try_call_once(sys::RdmaCm::load).map_err(|error| Error::NoConnectionManager {
        detail: error.to_string(),
        remedy: "install it with `apt install librdmacm1` or `dnf install librdmacm`",
    })
}

/// For a call that returns zero, or -1 and sets `errno`.
fn called(call: &'static str, make: impl FnOnce() -> c_int) -> Result<(), Error> {
    os::clear_errno();
    if make() == 0 { Ok(()) } else { Err(os::failed(call)) }
}
