//! Doorbell records: the words in host memory from which the device learns how far a ring goes.
#![allow(unsafe_code)]

use crate::Be32;
use core::ptr::NonNull;
use volatile::VolatilePtr;
use volatile::access::WriteOnly;

/// The word of a queue pair's record that counts receives (`MLX5_RCV_DBR`). It is also a shared
/// receive queue's only word.
pub const RECEIVE: usize = 0;
/// The word of a queue pair's record that counts send blocks (`MLX5_SND_DBR`).
pub const SEND: usize = 1;
/// The word of a completion queue's record that counts consumed CQEs (`MLX5_CQ_SET_CI`).
pub const CONSUMER: usize = 0;
/// The word of a completion queue's record that asks for an event (`MLX5_CQ_ARM_DB`).
pub const ARM: usize = 1;

/// One word of a doorbell record.
#[derive(Clone, Copy)]
pub(crate) struct Record(VolatilePtr<'static, Be32, WriteOnly>);

impl Record {
    /// # Safety
    ///
    /// `record` has a word at `index`, which stays writable while the result is in use and which
    /// nothing else writes.
    pub(crate) unsafe fn word(record: NonNull<Be32>, index: usize) -> Self {
        // SAFETY: the caller vouches for the word's bounds, lifetime and exclusiveness.
        Self(unsafe { VolatilePtr::new_restricted(WriteOnly, record.add(index)) })
    }

    #[inline(always)]
    pub(crate) fn store(self, value: Be32) {
        self.0.write(value);
    }

    #[inline(always)]
    pub(crate) fn prefetch(self) {
        crate::prefetch(self.0.as_raw_ptr().as_ptr());
    }
}

impl core::fmt::Debug for Record {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Record").field(&self.0.as_raw_ptr()).finish()
    }
}
