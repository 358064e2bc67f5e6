//! The room that each slot has for one message.

use alloc::boxed::Box;
use alloc::format;

use bluebell_layouts::rpc::Limits;
use zerocopy::FromZeros;

use crate::connect::ConnectError;
use crate::rpc::payload::Parts;

/// One zeroed allocation, so that the pages of slots that never hold a message are never touched.
pub(crate) struct Slab {
    bytes: Box<[u8]>,
    room: usize,
}

impl Slab {
    pub(in crate::rpc) fn new(limits: &Limits) -> Result<Self, ConnectError> {
        let (slots, room) = (usize::from(limits.calls), limits.eager as usize);
        let bytes =
            <[u8]>::new_box_zeroed_with_elems(slots.saturating_mul(room)).map_err(|_| {
                ConnectError::unsupported(format!(
                    "there is no memory for {slots} calls of {room} bytes each way; lower the RPC \
                 option `calls` or `eager_limit`"
                ))
            })?;
        Ok(Self { bytes, room })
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
