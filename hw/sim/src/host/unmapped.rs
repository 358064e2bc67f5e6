//! The memory that programs have unmapped, for finding keys that have outlived their pages.
//!
//! A card pins pages, but the simulator reaches memory by its address. Without this record a stale
//! key would reach whatever is mapped there next, and so work only when it is simulated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rangemap::RangeMap;

use super::caller::Program;
use super::filter::Unmap;
use super::paused::Paused;
use super::{lock, os};

/// Counts the unmappings of all processes, since one context can span several.
static COUNT: AtomicU64 = AtomicU64::new(0);

pub(super) fn count() -> u64 {
    COUNT.load(Ordering::SeqCst)
}

/// For each address of a process, the count just after it was last unmapped.
#[derive(Debug, Default)]
pub(super) struct Unmapped(Mutex<RangeMap<u64, u64>>);

impl Unmapped {
    pub(super) fn since(&self, range: &Range<u64>, then: u64) -> bool {
        !range.is_empty() && lock(&self.0).overlapping(range).any(|(_, count)| *count > then)
    }
}

/// The records of a host's processes that have pinned memory, by their ids.
#[derive(Debug, Default)]
pub(super) struct Unmappings(Mutex<BTreeMap<u32, Weak<Unmapped>>>);

impl Unmappings {
    /// A process's record, which is kept up for as long as it is held.
    pub(super) fn watch(&self, process: u32) -> Arc<Unmapped> {
        let mut watched = lock(&self.0);
        watched.retain(|_, record| record.strong_count() > 0);
        let record = watched.get(&process).and_then(Weak::upgrade).unwrap_or_default();
        watched.insert(process, Arc::downgrade(&record));
        record
    }

    /// Notes what a call is about to take away.
    pub(super) fn note(&self, caller: &Paused<'_>, call: Unmap) -> Option<()> {
        if lock(&self.0).is_empty() {
            return None;
        }
        let process = caller.process().ok()?;
        let record = lock(&self.0).get(&process)?.upgrade()?;
        let lost = match call {
            Unmap::Pages { address, len } => [pages(address, len), None],
            Unmap::Resize { address, len, new_len, may_move, target } => {
                let (old, new) = (pages(address, len)?, pages(address, new_len)?);
                // It moves if it cannot grow where it is. Only the ends of that room are tried.
                let is_mapped = |address| !caller.read_up_to(address, 1).is_empty();
                let is_blocked =
                    new.end > old.end && (is_mapped(old.end) || is_mapped(new.end - 1));
                match target {
                    Some(target) => [Some(old), pages(target, new_len)],
                    None if may_move && is_blocked => [Some(old), None],
                    None => [Some(new.end..old.end), None],
                }
            }
        };
        for range in lost.into_iter().flatten().filter(|range| !range.is_empty()) {
            lock(&record.0).insert(range, COUNT.fetch_add(1, Ordering::SeqCst) + 1);
        }
        Some(())
    }
}

/// The pages that a call names, unless Linux will refuse it.
fn pages(address: u64, len: u64) -> Option<Range<u64>> {
    let end = address.checked_add(len)?.checked_next_multiple_of(os::page_size())?;
    let is_valid = address.is_multiple_of(os::page_size()) && len > 0;
    (is_valid && end >> super::memory::ADDRESS_BITS == 0).then_some(address..end)
}
