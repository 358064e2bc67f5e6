//! Domains and registered memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use bluebell::{Access, Domain, Region};

use crate::arguments::{create, need};
use crate::status::{Outcome, bluebell_status, guard, invalid};
use crate::worker::bluebell_device;

/// Peers may READ it.
pub const BLUEBELL_REMOTE_READ: u32 = 1;
/// Peers may WRITE it.
pub const BLUEBELL_REMOTE_WRITE: u32 = 2;
/// Peers may use atomics on it.
pub const BLUEBELL_REMOTE_ATOMIC: u32 = 4;

/// The unit of trust: its connections can reach its memory. Any thread may use it.
pub struct bluebell_domain(pub(crate) Domain);

/// Registered memory. Any thread may use it.
pub struct bluebell_region(pub(crate) Region);

/// A peer's way to a region, which the program sends it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_remote {
    /// Its first byte.
    pub address: u64,
    /// Its bytes.
    pub size: u64,
    /// Its remote key.
    pub key: u32,
    /// Zero.
    pub reserved: u32,
}

fn access(flags: u32) -> Outcome<Access> {
    flags
        .try_into()
        .ok()
        .and_then(Access::from_bits)
        .ok_or_else(|| invalid(format_args!("the access flags {flags:#x} are unknown")))
}

/// Makes a domain. The caller owns `*domain`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_domain_new(
    device: Option<&bluebell_device>,
    domain: Option<&mut MaybeUninit<*mut bluebell_domain>>,
) -> bluebell_status {
    guard(|| create(domain, || Ok(bluebell_domain(need(device)?.device.domain()?))))
}

/// Takes the handle. The domain lives on for its regions and connections.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_domain_destroy(domain: Option<Box<bluebell_domain>>) -> bluebell_status {
    guard(|| {
        drop(domain);
        Ok(())
    })
}

/// Allocates and registers zeroed memory. `access` is any of `BLUEBELL_REMOTE_*`. The caller owns `*region`,
/// which owns the memory.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_region_new(
    domain: Option<&bluebell_domain>,
    size: usize,
    access: u32,
    region: Option<&mut MaybeUninit<*mut bluebell_region>>,
) -> bluebell_status {
    guard(|| {
        create(region, || Ok(bluebell_region(need(domain)?.0.region(size, self::access(access)?)?)))
    })
}

/// Registers the caller's own memory, which is aligned to 8 bytes. The caller keeps it valid and writable until
/// the domain and all that was made in it have been destroyed, and owns `*region`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_region_register(
    domain: Option<&bluebell_domain>,
    memory: *mut c_void,
    size: usize,
    access: u32,
    region: Option<&mut MaybeUninit<*mut bluebell_region>>,
) -> bluebell_status {
    let make = || {
        let memory = NonNull::slice_from_raw_parts(need(NonNull::new(memory.cast()))?, size);
        // SAFETY: the caller vouches for how long the memory lasts, and this library never touches it.
        Ok(bluebell_region(unsafe { need(domain)?.0.borrow(memory, self::access(access)?)? }))
    };
    guard(|| create(region, make))
}

/// Its first byte, or null for a null region. The region owns it. Work and peers change it at any time, so read
/// only what a completion or a message has announced.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_region_memory(region: Option<&bluebell_region>) -> *mut c_void {
    region.map_or(ptr::null_mut(), |region| region.0.words().as_ptr().cast_mut().cast())
}

/// Gives a peer's way to all of it. It borrows the region.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_region_remote(
    region: Option<&bluebell_region>,
    remote: Option<&mut MaybeUninit<bluebell_remote>>,
) -> bluebell_status {
    guard(|| {
        let span = need(region)?.0.remote();
        need(remote)?.write(bluebell_remote {
            address: span.address(),
            size: span.len() as u64,
            key: span.key(),
            reserved: 0,
        });
        Ok(())
    })
}

/// Takes the region, and revokes its keys. Work that still names it fails.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_region_destroy(region: Option<Box<bluebell_region>>) -> bluebell_status {
    guard(|| {
        drop(region);
        Ok(())
    })
}
