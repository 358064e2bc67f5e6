//! One word of a region, for a fast path that cannot afford a bounds check.
#![allow(unsafe_code)]

use super::Region;
use alloc::rc::Rc;
use core::ops::Deref;
use core::sync::atomic::AtomicU64;

/// A word that a peer may write at any time. It keeps its region alive.
#[derive(Clone)]
pub(crate) struct Word {
    word: *const AtomicU64,
    _region: Rc<Region>,
}

impl Word {
    /// The word at this byte offset, unless that is outside the region.
    pub fn new(region: &Rc<Region>, offset: usize) -> Option<Self> {
        let word = region.words().get(offset / size_of::<u64>())?;
        Some(Self { word, _region: Rc::clone(region) })
    }
}

impl Deref for Word {
    type Target = AtomicU64;

    #[inline(always)]
    fn deref(&self) -> &AtomicU64 {
        // SAFETY: it is one of the region's words, whose memory does not move and lives as long as it.
        unsafe { &*self.word }
    }
}
