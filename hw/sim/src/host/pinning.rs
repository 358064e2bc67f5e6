//! The limit on how much of their memory programs may pin.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::caller::Caller;
use super::errno::{EFAULT, EINVAL, ENOMEM, EPERM, Result, require};
use super::memory::{ADDRESS_BITS, Memory};
use super::os;
use super::unmapped::Unmappings;

/// What a host's processes have pinned.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The bytes of each, in all its contexts together.
    totals: BTreeMap<u32, Weak<Cell<u64>>>,
    unmappings: Arc<Unmappings>,
}

/// Memory that counts against its process's `RLIMIT_MEMLOCK` until this is dropped.
#[derive(Debug)]
pub(super) struct Pinned {
    /// Where the card finds it.
    pub address: u64,
    bytes: u64,
    total: Rc<Cell<u64>>,
}

impl Ledger {
    pub(super) fn new(unmappings: Arc<Unmappings>) -> Self {
        Self { totals: BTreeMap::new(), unmappings }
    }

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
        self.totals.retain(|_, total| total.strong_count() > 0);
        let total = self.totals.get(&process).and_then(Weak::upgrade).unwrap_or_default();
        require(limit.is_none_or(|limit| total.get() + bytes <= limit), ENOMEM)?;
        caller.check_mapped(pages, writable)?;
        require(end <= 1 << ADDRESS_BITS, EFAULT)?;
        let address = memory.base(caller, process, &self.unmappings)? + start;
        total.set(total.get() + bytes);
        self.totals.insert(process, Rc::downgrade(&total));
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
