//! The kernel's user verbs layer and the mlx5 driver behind it.
//!
//! A command arrives by `write` or by `ioctl`. Both are decoded into the same calls on [`Verbs`],
//! which check what Linux checks before it turns to the card.

mod attributes;
mod context;
mod device;
mod devx;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod handles;
mod ioctl;
mod queue_pair;
mod queues;
mod regions;
mod uar;
mod write;

use std::fs::File;
use std::io;

use zerocopy::{FromBytes, IntoBytes};

use self::context::Session;
pub(super) use self::device::Device;
use super::abi::{has_nothing_beyond, zero_extended};
use super::caller::{Caller, Output};
use super::errno::{EINVAL, EOPNOTSUPP, Result, require};
use super::os;
use super::pinning::{Ledger, Pinned};

/// One `open` of the device node.
#[derive(Debug)]
pub(super) struct Opening {
    /// Holds the doorbell pages, each at the offset by which programs map it.
    pub file: File,
    session: Option<Session>,
}

impl Opening {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            file: os::fixed_size_memory_file(uar::FILE_PAGES * os::page_size())?,
            session: None,
        })
    }

    pub(super) fn flush_events(&self) {
        if let Some(session) = &self.session {
            session.events.routes().flush();
        }
    }
}

/// Everything that one command can touch.
pub(super) struct Verbs<'a> {
    pub device: &'a Device,
    pub ledger: &'a mut Ledger,
    pub opening: &'a mut Opening,
    pub caller: &'a Caller<'a>,
}

impl Verbs<'_> {
    /// Every command but the one that creates the context needs it.
    fn session(&mut self) -> Result<&mut Session> {
        self.opening.session.as_mut().ok_or(EINVAL)
    }

    fn pin(&mut self, address: u64, len: u64, writable: bool) -> Result<Pinned> {
        let session = self.opening.session.as_ref().ok_or(EINVAL)?;
        let limit = self.caller.lock_limit()?.filter(|_| self.device.options.limits_locked_memory);
        self.ledger.pin(self.caller, &session.memory, limit, address, len, writable)
    }
}

/// The driver's part of a command: Linux's `struct ib_udata`.
struct DriverData<'a> {
    input: Vec<u8>,
    output: Output<'a>,
}

impl DriverData<'_> {
    /// The request, whose oldest version had `least` bytes.
    fn request<T: FromBytes + IntoBytes>(&self, least: usize) -> Result<T> {
        require(self.input.len() >= least, EINVAL)?;
        require(has_nothing_beyond::<T>(&self.input), EOPNOTSUPP)?;
        Ok(zero_extended(&self.input))
    }
}
