//! The room that each slot has for one message.

use alloc::boxed::Box;
use alloc::vec;

use crate::rpc::payload::Parts;

/// One zeroed allocation, so that the pages of slots that never hold a message are never touched.
pub(in crate::rpc) struct Slab {
    bytes: Box<[u8]>,
    room: usize,
}

impl Slab {
    pub(in crate::rpc) fn new(slots: usize, room: usize) -> Self {
        Self { bytes: vec![0; slots * room].into(), room }
    }

    /// Stores at most a slot's room, and gives the length.
    #[inline]
    pub(in crate::rpc) fn store(&mut self, slot: usize, [first, second]: Parts<'_>) -> usize {
        let room = &mut self.bytes[slot * self.room..][..first.len() + second.len()];
        let (front, back) = room.split_at_mut(first.len());
        if !first.is_empty() {
            front.copy_from_slice(first);
        }
        back.copy_from_slice(second);
        room.len()
    }

    #[inline]
    pub(in crate::rpc) fn get(&self, slot: usize, len: usize) -> &[u8] {
        &self.bytes[slot * self.room..][..len]
    }
}
