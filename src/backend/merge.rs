//! Merging: work that continues a batch's newest request becomes part of it.

use crate::work::Data;
use crate::work::op::{Head, Kind};
use crate::{RemoteSpan, Span};
use bluebell_mlx5::wqe::Opcode;
use core::cell::Cell;

/// A READ or plain WRITE of one span.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub opcode: Opcode,
    pub local: Span,
    remote: RemoteSpan,
}

impl Extent {
    pub fn of<K: Kind>(head: &Head, data: Data<'_>) -> Option<Self> {
        match (head.opcode::<K>(), data) {
            (opcode @ (Opcode::WRITE | Opcode::READ), Data::One(local, _)) if !local.is_empty() => {
                Some(Self { opcode, local, remote: head.remote })
            }
            _ => None,
        }
    }
}

/// The open batch's newest request, as far as it has grown, if the next may be merged into it.
#[derive(Default)]
pub(super) struct Merger(Cell<Option<Extent>>);

impl Merger {
    pub fn set(&self, newest: Option<Extent>) {
        self.0.set(newest);
    }

    /// Lengthens the newest request by `next` if that continues it, both here and at the peer, and
    /// gives its new length, which is at most `max_len`.
    pub fn extend(&self, next: Extent, max_len: usize) -> Option<usize> {
        let mut newest = self.0.get()?;
        let len = newest.local.len;
        let is_adjacent = newest.opcode == next.opcode
            && (newest.local.address + len as u64, newest.local.key)
                == (next.local.address, next.local.key)
            && (newest.remote.address.checked_add(len as u64), newest.remote.key)
                == (Some(next.remote.address), next.remote.key);
        newest.local.len =
            Some(len + next.local.len).filter(|&len| is_adjacent && len <= max_len)?;
        self.0.set(Some(newest));
        Some(newest.local.len)
    }
}
