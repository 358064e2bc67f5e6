//! What a queue pair was granted, and the checks that hold work to it.

use super::op::{Head, Kind, Work};
use super::{Data, Source, unlikely};
use crate::memory::DomainId;
use crate::{Mtu, PostError};
use bluebell_mlx5::wqe::{self, AddressVector, Opcode};

/// The most inline data in an mlx5 WRITE, and so on any device.
pub(crate) const MAX_INLINE: usize =
    (wqe::MAX_UNITS - Opcode::WRITE.header_units()) * wqe::UNIT_BYTES - 4;
/// The most segments in an mlx5 WRITE, and so on any device.
pub(crate) const MAX_SEGMENTS: usize = wqe::MAX_UNITS - Opcode::WRITE.header_units();

/// The blocks of the largest WQE within these limits. An atomic always takes one.
pub(crate) fn largest_blocks(max_inline: usize, max_segments: usize) -> usize {
    wqe::blocks(Opcode::WRITE.header_units() + data_units(max_inline, max_segments))
}

pub(crate) fn largest_datagram_blocks(max_inline: usize, max_segments: usize) -> usize {
    wqe::blocks(
        Opcode::SEND.header_units() + AddressVector::UNITS + data_units(max_inline, max_segments),
    )
}

fn data_units(max_inline: usize, max_segments: usize) -> usize {
    wqe::inline_units(max_inline.min(MAX_INLINE)).max(max_segments.min(MAX_SEGMENTS))
}

/// What a queue pair was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueLimits {
    /// How many operations of the largest size can be outstanding.
    pub send_depth: usize,
    /// How many receives can be outstanding, on its own queue or the shared one.
    pub receive_depth: usize,
    /// The most inline bytes in an operation.
    pub max_inline: usize,
    /// The most spans in a list.
    pub max_segments: usize,
    /// The most bytes in an operation, which for a datagram is the MTU. [`bulk`](crate::bulk) splits
    /// larger transfers.
    pub max_message: usize,
    /// How many READs and atomics the device runs at once; more wait in the queue. Zero until the
    /// queue pair is connected.
    pub read_depth: usize,
    /// The path MTU, once the queue pair is connected.
    pub mtu: Option<Mtu>,
}

/// A message that every port takes, so that a constant length up to it needs no check.
const ALWAYS_FITS: usize = 4096;

/// The size of work that has passed its checks: in bytes, and in 16-byte units of an mlx5 WQE.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    pub len: usize,
    pub units: usize,
}

/// What work is checked against. It does not change once connected, so a loop can keep a copy.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub domain: DomainId,
    /// The send queue's serial number.
    pub queue: u64,
    pub limits: QueueLimits,
}

impl Rules {
    /// [`check`](Self::check), and for a datagram also its destination.
    #[inline(always)]
    pub fn check_work<P: Source, K: Kind>(&self, work: &Work<P, K>) -> Result<Checked, PostError> {
        if work.payload.destination().is_some_and(|to| to.queue != self.queue) {
            unlikely();
            return Err(PostError::WrongQueuePair);
        }
        self.check::<K>(&work.head, work.payload.data().0)
    }

    #[inline(always)]
    pub fn check<K: Kind>(&self, head: &Head, data: Data<'_>) -> Result<Checked, PostError> {
        let limits = &self.limits;
        let len = data.checked_len(self.domain, limits.max_segments)?;
        // First, since a constant length at the peer then settles the limits below as well.
        if K::OPCODE.has_remote() && len > head.remote.len {
            unlikely();
            return Err(PostError::OutOfRemoteBounds);
        }
        if data.is_inline() {
            if len > limits.max_inline {
                unlikely();
                let is_over_mtu = K::IS_DATAGRAM && len > limits.max_message;
                return Err(if is_over_mtu {
                    PostError::DatagramTooLong
                } else {
                    PostError::InlineTooLong
                });
            }
        } else if K::IS_DATAGRAM {
            if len > limits.max_message {
                unlikely();
                return Err(PostError::DatagramTooLong);
            }
        } else if len > ALWAYS_FITS && len > limits.max_message {
            unlikely();
            return Err(PostError::MessageTooLong);
        }
        if K::OPCODE.is_atomic() {
            if len != size_of::<u64>() || data.units() != 1 {
                return Err(PostError::AtomicLength);
            }
            if !head.remote.address.is_multiple_of(8) {
                return Err(PostError::MisalignedAtomic);
            }
        }
        Ok(Checked { len, units: K::HEADER_UNITS + data.units() })
    }
}
