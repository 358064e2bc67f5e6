//! Requests that are handed over twice: by their heads, and again once their bytes are in a buffer.

use bluebell_layouts::rpc::cause;

use super::{Admitted, Callee, Payload, State};
use crate::queue::Block;
use crate::rpc::method::Stage;
use crate::rpc::payload::split_head;
use crate::rpc::transfer::{Landed, Offered, Pulled, Pulls, Target};
use crate::rpc::wire::Wire;

impl Callee {
    /// A request's head, and the length of its bytes. `None` if it is shorter than a head.
    pub fn head_of(&self, index: usize, head_len: usize) -> Option<(&[u8], usize)> {
        let slot = self.slots.get(index)?;
        let body = self.slab.get(index, slot.len);
        match (&slot.whole, Offered::of(slot.label, body)) {
            (Some(whole), _) => split_head(whole, head_len),
            (None, Some(offered)) => Some((offered.head, offered.rest())),
            (None, None) => split_head(body, head_len),
        }
    }

    /// Has the request's `len` bytes put in `buffer`, which is long enough.
    pub fn read_into(
        &mut self,
        (wire, pulls): (&mut Wire, &mut Pulls),
        index: usize,
        len: usize,
        mut buffer: Block,
    ) {
        if wire.failure.is_some() {
            return;
        }
        let slot = &mut self.slots[index];
        let body = self.slab.get(index, slot.len);
        let at_hand = match (&slot.whole, Offered::of(slot.label, body)) {
            (Some(whole), _) => {
                wire.counters.bytes_copied.add(len as u64);
                whole
            }
            (None, Some(offered)) => {
                slot.state |= State::FILLING;
                return pulls.push(wire, (Target::Request(index), slot.tag), offered, Some(buffer));
            }
            (None, None) => body,
        };
        if let (Ok(()), Some(bytes)) = (buffer.set_len(len), at_hand.get(..len))
            && wire.copier.write(&mut buffer, 0, bytes).is_err()
        {
            return self.refuse(wire, index, cause::OVERLOADED, &[]);
        }
        self.list_filled(wire, index, buffer);
    }

    pub(super) fn on_filled(&mut self, wire: &mut Wire, index: usize, pulled: Pulled) {
        self.slots[index].state -= State::FILLING;
        match pulled {
            Ok(Landed::Buffer(buffer)) => {
                self.owe(wire, index, State::OWES_RELEASE);
                self.list_filled(wire, index, buffer);
            }
            _ => self.refuse(wire, index, cause::UNANSWERED, &[]),
        }
    }

    fn list_filled(&mut self, wire: &mut Wire, index: usize, buffer: Block) {
        self.slots[index].buffer = Some(buffer);
        self.filled.push_back(index as u16);
        wire.needs_upkeep = true;
        self.refuse_if_unserved(wire);
    }

    /// Admits the request whose buffer was filled first, unless it has gone stale meanwhile.
    pub(super) fn hand_over_filled(&mut self, wire: &mut Wire) -> Option<Admitted> {
        let index = usize::from(self.filled.pop_front()?);
        if let Some(cause) = self.staleness(wire, index) {
            self.refuse(wire, index, cause, &[]);
            return None;
        }
        let label = Stage::Filled.of(self.slots[index].label);
        Some(Admitted { index, label, payload: Payload::Lent(0..0) })
    }

    /// Whether a slot's bytes have landed in device memory.
    pub fn is_on_device(&self, index: usize) -> bool {
        self.slots.get(index).is_some_and(|slot| matches!(slot.buffer, Some(Block::Device(_))))
    }

    pub fn take_buffer(&mut self, index: usize) -> Option<Block> {
        let buffer = self.slots.get_mut(index)?.buffer.take();
        self.forget_bytes(index);
        buffer
    }

    /// Drops whatever the slot keeps of its request's bytes, and says whether that was a buffer.
    pub fn forget_bytes(&mut self, index: usize) -> bool {
        let Some(slot) = self.slots.get_mut(index) else { return false };
        slot.whole = None;
        slot.buffer.take().is_some()
    }
}
