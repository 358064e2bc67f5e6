//! Why a message was not sent or received.

use thiserror::Error;

use crate::PostError;
use crate::connect::Disconnected;

/// Why a message was not sent or received. After `Full`, `TooLong`, `BufferTooSmall`, `TimedOut`,
/// `WrongWorker`, `UnknownKind` and `PeerLacksKind` the mailbox works on.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
// A whole word for the tag, so that a `Result` of this is tested without a copy.
#[repr(u64)]
pub enum MailboxError {
    /// The peer's ring or the send queue has no room yet. Nothing was sent.
    #[error("the mailbox is full")]
    Full,
    /// The record is longer than the ends agreed on. Nothing was sent.
    #[error("a record of {len} bytes is over the limit of {max}; raise `max_record` at both ends")]
    TooLong {
        /// The record's length.
        len: usize,
        /// The limit.
        max: usize,
    },
    /// The next record does not fit the buffer, and stays in the mailbox.
    #[error("the next record needs a buffer of {len} bytes")]
    BufferTooSmall {
        /// The record's length.
        len: usize,
    },
    /// The deadline passed. Nothing was sent or taken.
    #[error("the deadline passed")]
    TimedOut,
    /// The queue pair refused the work for a reason other than being full.
    #[error(transparent)]
    Refused(#[from] PostError),
    /// The connection has ended.
    #[error(transparent)]
    Disconnected(#[from] Disconnected),
    /// The peer broke the protocol, and the connection was aborted.
    #[error("the peer broke the mailbox protocol: {0}")]
    Protocol(Violation),
    /// A [`FanIn`](super::FanIn) cannot receive from this member, and has taken nothing from it.
    #[error(
        "the mailbox is on another worker than its fan-in; remove it, and use a fan-in of its own worker"
    )]
    WrongWorker,
    /// The next message was of a kind that the ends do not have in common. It has been skipped.
    #[error("a message of the unknown kind {tag} was skipped")]
    UnknownKind {
        /// Its tag.
        tag: u16,
    },
    /// The peer's set has no such kind. Nothing was sent.
    #[error("the peer does not know messages of kind {tag}; upgrade it first")]
    PeerLacksKind {
        /// Its tag.
        tag: u16,
    },
    /// A resumable link's peer has lost its state, so the link cannot go on where it was.
    #[error("the peer has restarted; `start_over` gives back the messages whose fate is unknown")]
    PeerRestarted,
}

/// Something that no correct peer writes.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum Violation {
    /// A length that the ends did not agree on.
    #[error("a record claims {0} bytes")]
    Length(usize),
    /// A header from neither this lap nor the last, or one that differs within a record.
    #[error("a stamp reads {0:#018x}")]
    Stamp(u64),
    /// Credit for slots that were never filled.
    #[error("credit {0:#x} covers slots that were never filled")]
    Credit(u64),
    /// A completion that announces nothing, or more than the ring holds.
    #[error("an announcement reads {0:#010x}")]
    Announcement(u32),
    /// A record whose checksum stayed wrong for far longer than any WRITE takes.
    #[error("a record never matched its checksum")]
    Checksum,
    /// A broadcast's record that makes no sense where it is.
    #[error("a record is out of place")]
    Record,
    /// A broadcast's snapshot of more than this many bytes.
    #[error("a snapshot is over the limit of {0} bytes; raise `max_snapshot`")]
    Snapshot(usize),
}
