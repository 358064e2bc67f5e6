//! Merging: work that continues a batch's newest request becomes part of it.
#![allow(unsafe_code)]

use super::Core;
use super::op::{Head, Kind};
use super::payload::Data;
use super::state::Sender;
use crate::{RemoteSpan, Span};
use bluebell_mlx5::wqe::Opcode;

/// A batch's newest request, as far as it has grown, if the next may be merged into it.
#[derive(Clone, Copy)]
pub(super) struct Mergeable {
    opcode: Opcode,
    local: Span,
    remote: RemoteSpan,
}

impl Mergeable {
    pub fn of<K: Kind>(head: &Head, data: Data<'_>) -> Option<Self> {
        match (head.opcode::<K>(), data) {
            (opcode @ (Opcode::WRITE | Opcode::READ), Data::One(local, _)) if !local.is_empty() => {
                Some(Self { opcode, local, remote: head.remote })
            }
            _ => None,
        }
    }
}

impl Core {
    /// Lengthens the request at `newest..end` to do this work too, if it can.
    pub(super) fn merge<K: Kind>(
        &self,
        head: &Head,
        data: Data<'_>,
        newest: u64,
        end: u64,
    ) -> bool {
        let (Some(mut last), Some(next)) = (self.mergeable.get(), Mergeable::of::<K>(head, data))
        else {
            return false;
        };
        let len = last.local.len;
        let adjacent = last.opcode == next.opcode
            && (last.local.address + len as u64, last.local.key)
                == (next.local.address, next.local.key)
            && (last.remote.address.checked_add(len as u64), last.remote.key)
                == (Some(next.remote.address), next.remote.key);
        if !adjacent
            || head.fenced
            || self.check::<K>(head, data).and(self.check_state()).is_err()
            || len + next.local.len > self.limits.get().max_message
        {
            return false;
        }
        last.local.len += next.local.len;
        self.mergeable.set(Some(last));
        // SAFETY: `mergeable` is set only while the open batch's newest request has one segment, and
        // the added bytes are checked work that follows it in memory.
        unsafe {
            match &self.sender {
                Sender::Direct(direct) => {
                    direct.ring.wqe_at(newest).set_last_len(last.local.len as u32)
                }
                Sender::Verbs(verbs) => verbs.set_len(last.local.len as u32),
            }
            if let Some(id) = head.id {
                self.signal_newest(newest, end, id);
            }
        }
        self.counters.grew(last.opcode, next.local.len);
        self.counters.merged.add(1);
        true
    }
}
