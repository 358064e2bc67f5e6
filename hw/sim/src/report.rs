//! What a fabric can say about itself and about the programs that use it.

use std::fmt;

/// The objects alive on a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Objects {
    /// Open contexts.
    pub contexts: usize,
    /// Pages of doorbell registers.
    pub pages: usize,
    /// Protection domains.
    pub domains: usize,
    /// Memory regions.
    pub regions: usize,
    /// Memory windows.
    pub windows: usize,
    /// Completion queues.
    pub completion_queues: usize,
    /// Shared receive queues.
    pub shared_receive_queues: usize,
    /// Queue pairs.
    pub queue_pairs: usize,
    /// Bytes pinned for regions and rings, in whole pages.
    pub locked_bytes: u64,
}

/// What a card has sent. Each request counts once, however often it was retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// WRITEs without an immediate.
    pub writes: u64,
    /// WRITEs with one.
    pub immediate_writes: u64,
    /// SENDs without an immediate.
    pub sends: u64,
    /// SENDs with one.
    pub immediate_sends: u64,
    /// READs.
    pub reads: u64,
    /// Compare-and-swaps.
    pub compare_swaps: u64,
    /// Fetch-and-adds.
    pub fetch_adds: u64,
    /// The payload of all of those.
    pub bytes: u64,
    /// Those that carried their payload in the WQE.
    pub inlined: u64,
    /// Those that were fenced.
    pub fenced: u64,
    /// Doorbells seen with a copy of a WQE. A doorbell that is overwritten before the card looks
    /// is not seen, so this is exact only with a step after each.
    pub blueflame_doorbells: u64,
    /// Doorbells seen without one; likewise.
    pub plain_doorbells: u64,
    /// "Receiver not ready" answers received.
    pub not_ready: u64,
    /// Waits for an acknowledgement that never came.
    pub timeouts: u64,
}

impl Traffic {
    /// Requests of every kind.
    pub fn requests(&self) -> u64 {
        let two_sided = self.sends + self.immediate_sends;
        let atomics = self.compare_swaps + self.fetch_adds;
        self.writes + self.immediate_writes + self.reads + two_sided + atomics
    }
}

/// A mistake that the checker knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mistake {
    /// A WQE that a card cannot execute.
    MalformedWqe,
    /// A WQE changed before the card had finished with it.
    OverwrittenWqe,
    /// A completion had no free entry.
    CqOverrun,
    /// Unfenced work touches memory that an outstanding READ or atomic touches, or follows a change to
    /// a memory window.
    MissingFence,
    /// A doorbell names a WQE that the doorbell record does not cover.
    MissingRecord,
    /// The doorbell record covers a WQE that no doorbell announced.
    MissingDoorbell,
    /// Successive BlueFlame copies went to the same half of a register.
    WrongHalf,
    /// A doorbell or BlueFlame copy is not what the ring holds.
    BlueFlameMismatch,
    /// Work was posted before the queue pair was ready to send.
    PostedTooEarly,
    /// Work used a key whose memory had been unmapped since it was registered.
    StaleRegistration,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MalformedWqe => "malformed WQE",
            Self::OverwrittenWqe => "overwritten WQE",
            Self::CqOverrun => "completion queue overrun",
            Self::MissingFence => "missing fence",
            Self::MissingRecord => "missing doorbell record",
            Self::MissingDoorbell => "missing doorbell",
            Self::WrongHalf => "wrong BlueFlame half",
            Self::BlueFlameMismatch => "BlueFlame bytes differ from the ring",
            Self::PostedTooEarly => "posted before ready to send",
            Self::StaleRegistration => "stale registration",
        })
    }
}

/// A mistake, and where it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of mistake.
    pub mistake: Mistake,
    /// The card, counted from 0 in the order of plugging in.
    pub card: usize,
    /// The queue pair's number.
    pub queue_pair: u32,
    /// The particulars.
    pub detail: String,
    /// The WQE concerned, decoded.
    pub wqe: Option<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mistake, card, queue_pair, detail, wqe } = self;
        write!(f, "{mistake} on card {card}, queue pair {queue_pair:#x}: {detail}")?;
        wqe.iter().try_for_each(|wqe| write!(f, " [{wqe}]"))
    }
}
