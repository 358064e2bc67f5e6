//! Programs' memory as the card reaches it, and the limit on how much of it they may pin.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::{Rc, Weak};
use std::sync::atomic::{Ordering, fence};
use std::sync::{PoisonError, RwLock};

use super::caller::Caller;
use super::errno::{EFAULT, EINVAL, ENOMEM, EPERM, Errno, Result, require};
use super::os;
use crate::{AddressSpace, Extent};

/// No user address has more bits than this, so the card's addresses keep a process above them.
const ADDRESS_BITS: u32 = 57;
const CACHE_LINE: u64 = 64;

/// The memory of the processes that share a context, which they can after a fork.
///
/// It is reached through `/proc/PID/mem`. Like pinned pages, and unlike a process id, that file
/// never comes to mean another program, whether by `exec` or by the reuse of the id.
#[derive(Debug, Default)]
pub(super) struct Memory(RwLock<Vec<(u32, File)>>);

impl Memory {
    /// What to add to an address of the caller's process to make it one of the card's.
    fn base(&self, caller: &Caller<'_>, process: u32) -> Result<u64> {
        let mut processes = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // Address 0 is unmapped while the program lives, and at the end of the file afterwards.
        let is_alive = |file: &File| !matches!(file.read_at(&mut [0], 0), Ok(0));
        let index = match processes.iter().position(|(id, file)| *id == process && is_alive(file)) {
            Some(index) => index,
            None => {
                require(processes.len() < 1 << (u64::BITS - ADDRESS_BITS), ENOMEM)?;
                processes.push((process, caller.open_memory()?));
                processes.len() - 1
            }
        };
        Ok((index as u64) << ADDRESS_BITS)
    }

    fn access(
        &self,
        address: u64,
        len: usize,
        copy: impl FnOnce(&File, u64) -> io::Result<usize>,
    ) -> Result<()> {
        let processes = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let (_, file) = processes.get((address >> ADDRESS_BITS) as usize).ok_or(EFAULT)?;
        let copied = copy(file, address & ((1 << ADDRESS_BITS) - 1));
        fence(Ordering::SeqCst);
        match copied {
            Ok(copied) if copied == len => Ok(()),
            // The process has died.
            Ok(0) => Err(Errno::IO),
            _ => Err(EFAULT),
        }
    }

    fn read_at(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.access(address, into.len(), |file, address| file.read_at(into, address))
    }

    /// The kernel may copy a doorbell record byte by byte while the program stores to it.
    fn read_untorn(&self, address: u64, into: &mut [u8]) -> Result<()> {
        const ATTEMPTS: usize = 16;
        let mut again = [0; 8];
        let again = &mut again[..into.len()];
        self.read_at(address, into)?;
        for _ in 0..ATTEMPTS {
            self.read_at(address, again)?;
            if again == into {
                break;
            }
            into.copy_from_slice(again);
        }
        Ok(())
    }

    fn write_at(&self, address: u64, from: &[u8]) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        self.access(address, from.len(), |file, address| file.write_at(from, address))
    }
}

impl AddressSpace for Memory {
    fn read(&self, extents: &[Extent], mut into: &mut [u8]) -> Result<()> {
        for extent in extents {
            let part = into.split_off_mut(..extent.len).ok_or(EINVAL)?;
            if part.len() <= 8 {
                self.read_untorn(extent.address, part)?;
            } else {
                self.read_at(extent.address, part)?;
            }
        }
        Ok(())
    }

    fn write(&self, extents: &[Extent], mut from: &[u8]) -> Result<()> {
        for extent in extents {
            let part = from.split_off(..extent.len).ok_or(EINVAL)?;
            // The kernel's copy promises no order, and programs poll a message's last bytes.
            let last_line =
                (extent.address + extent.len as u64).saturating_sub(1) & !(CACHE_LINE - 1);
            let (body, tail) = part.split_at(last_line.saturating_sub(extent.address) as usize);
            self.write_at(extent.address, body)?;
            self.write_at(extent.address + body.len() as u64, tail)?;
        }
        Ok(())
    }
}

/// The bytes that each process has pinned, in all its contexts together.
#[derive(Debug, Default)]
pub(super) struct Ledger(BTreeMap<u32, Weak<Cell<u64>>>);

/// Memory that counts against its process's `RLIMIT_MEMLOCK` until this is dropped.
#[derive(Debug)]
pub(super) struct Pinned {
    /// Where the card finds it.
    pub address: u64,
    bytes: u64,
    total: Rc<Cell<u64>>,
}

impl Ledger {
    /// Makes the checks of Linux's `ib_umem_get`, in its order.
    pub(super) fn pin(
        &mut self,
        caller: &Caller<'_>,
        memory: &Memory,
        limit: Option<u64>,
        start: u64,
        len: u64,
        writable: bool,
    ) -> Result<Pinned> {
        let page = os::page_size();
        let end = start
            .checked_add(len)
            .and_then(|end| end.checked_next_multiple_of(page))
            .ok_or(EINVAL)?;
        let pages = start & !(page - 1)..end;
        let process = caller.process()?;
        require(limit != Some(0), EPERM)?;
        let bytes = pages.end - pages.start;
        require(bytes > 0 && bytes / page <= u32::MAX.into(), EINVAL)?;
        self.0.retain(|_, total| total.strong_count() > 0);
        let total = self.0.get(&process).and_then(Weak::upgrade).unwrap_or_default();
        require(limit.is_none_or(|limit| total.get() + bytes <= limit), ENOMEM)?;
        caller.check_mapped(pages, writable)?;
        require(end <= 1 << ADDRESS_BITS, EFAULT)?;
        let address = memory.base(caller, process)? + start;
        total.set(total.get() + bytes);
        self.0.insert(process, Rc::downgrade(&total));
        Ok(Pinned { address, bytes, total })
    }
}

impl Pinned {
    /// Where the card finds a doorbell record of the same process. Many records share a page,
    /// which Linux counts once and we do not count.
    pub(super) fn record(&self, caller: &Caller<'_>, address: u64) -> Result<u64> {
        caller.read::<u64>(address)?;
        require(address >> ADDRESS_BITS == 0, EFAULT)?;
        Ok(self.address >> ADDRESS_BITS << ADDRESS_BITS | address)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.bytes);
    }
}
