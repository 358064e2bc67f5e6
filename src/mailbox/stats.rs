//! What a mailbox counts.

use core::ops::Deref;

use crate::stats::{Source, statistics};

statistics! {
    /// What one end of a mailbox has done. Its queue pair counts the doorbells and requests.
    pub struct MailboxStats from MailboxCounters {
        /// Messages sent.
        sent,
        /// Their payload bytes.
        sent_bytes,
        /// Messages received.
        received,
        /// Their payload bytes.
        received_bytes,
        /// Calls that sent a batch.
        batches,
        /// Messages in those batches.
        batched_messages,
        /// Sends refused because the peer's ring was full.
        credit_stalls,
        /// Sends refused because the send queue was full.
        queue_stalls,
        /// WRITEs that carried only credit, for want of a message to travel with.
        credit_writes,
        /// Polls that found a message only partly placed.
        incomplete_polls,
        /// Messages of a set that were skipped, because their kind was unknown.
        unknown_kinds,
    }
}

statistics! {
    /// What a fan-in has done. Each member counts its own messages too.
    pub struct FanInStats from FanInCounters {
        /// Messages received.
        received,
        /// Times that it looked for members that had become ready.
        rounds,
        /// Members inserted.
        inserted,
        /// Members removed.
        removed,
        /// Errors reported of members.
        errors,
    }
}

/// How full a mailbox's two rings are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The messages that have arrived whole, and have not been received yet.
    pub waiting: usize,
    /// The slots of the peer's ring that this end has filled, and has not heard to be free again. A peer may
    /// keep back word of a quarter of its ring.
    pub unreleased: usize,
    /// All the slots of that ring. A record, or a long kind of a set, may take several.
    pub slots: usize,
}

/// A channel's counters. Only records of varying length have their bytes counted; those of a typed
/// mailbox are worked out on reading, which saves each message an addition.
pub(super) struct Counters {
    counted: MailboxCounters,
    /// The length of each message sent, and of each received. Zero for records.
    lens: [u64; 2],
}

impl Counters {
    pub fn new(lens: [usize; 2]) -> Self {
        Self { counted: MailboxCounters::default(), lens: lens.map(|len| len as u64) }
    }
}

impl Deref for Counters {
    type Target = MailboxCounters;

    #[inline(always)]
    fn deref(&self) -> &MailboxCounters {
        &self.counted
    }
}

impl Source<MailboxStats> for Counters {
    fn read(&self) -> MailboxStats {
        let stats = self.counted.read();
        MailboxStats {
            sent_bytes: stats.sent_bytes + stats.sent * self.lens[0],
            received_bytes: stats.received_bytes + stats.received * self.lens[1],
            ..stats
        }
    }
}
