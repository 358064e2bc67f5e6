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
pub(super) use self::device::{Device, mtu_code};
use super::abi::mlx5::{ClockInfo, MAP_CLOCK_INFO};
use super::abi::{has_nothing_beyond, zero_extended};
use super::caller::{Caller, Output};
use super::errno::{EINVAL, EOPNOTSUPP, Result, require};
use super::pinning::{Ledger, Pinned};
use super::{clock, os};

/// One `open` of the device node.
#[derive(Debug)]
pub(super) struct Opening {
    /// Holds the doorbell pages, each at the offset by which programs map it.
    pub file: File,
    session: Option<Session>,
    /// The sign of the clock's page, once that is mapped.
    clock_sign: Option<u32>,
}

impl Opening {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            file: os::fixed_size_memory_file(uar::FILE_PAGES * os::page_size())?,
            session: None,
            clock_sign: None,
        })
    }

    /// Retries the events that found their pipe full, and keeps the clock's page current.
    pub(super) fn tidy(&mut self, clock: &ClockInfo) {
        if let Some(session) = &self.session {
            session.events.routes().flush();
        }
        if self.clock_sign.is_some() {
            // A page that is mapped has its memory already, so this cannot fail.
            let _ = self.set_clock(clock);
        }
    }

    fn set_clock(&mut self, page: &ClockInfo) -> io::Result<()> {
        if self.clock_sign != Some(page.sign) {
            clock::publish(&self.file, (MAP_CLOCK_INFO << 8) * os::page_size(), page)?;
            self.clock_sign = Some(page.sign);
        }
        Ok(())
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
