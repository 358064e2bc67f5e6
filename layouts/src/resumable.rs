//! What the ends of a resumable link tell each other about one of its paths.
//!
//! A path is a mailbox, and beside it a [`Note`] at each end that the other overwrites. Messages carry no
//! number: each end counts them from the place that the notes name.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::mailbox::MailboxKeys;
use crate::{Description, Layout, layout};

/// The layouts of this module.
pub const LAYOUTS: &[Description] = &[PathKeys::DESCRIPTION, Note::DESCRIPTION];

/// What an end makes of a path. A note with any but the first says nothing else.
pub mod verdict {
    /// It may be used.
    pub const WELCOME: u64 = 0;
    /// The sessions that the caller names are not this link's.
    pub const STRANGER: u64 = 1;
    /// The caller is new, and this link's peer is still there.
    pub const TAKEN: u64 = 2;
    /// The peer claims messages that were never sent, or lacks some that it has acknowledged.
    pub const POSITION: u64 = 3;
}

layout! {
    /// What an end reveals once the mailbox's terms are agreed.
    pub struct PathKeys {
        /// Its ring.
        pub ring: MailboxKeys,
        /// Where the peer's note goes.
        pub note_address: u64,
        /// The remote key of that memory.
        pub note_key: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// An end's state. The initiator of the path's handshake writes first.
    pub struct Note {
        /// The writer's random session, which only its peer learns.
        pub session: [u64; 2],
        /// The peer's session, or zeros until it has met one.
        pub peer: [u64; 2],
        /// Which of the link's carrying paths this is, from 1, or zero for one that stands by. The end with
        /// the lower session names it, and the other repeats it.
        pub generation: u64,
        /// The last generation that the writer has given up.
        pub lost: u64,
        /// The messages that it has received in all.
        pub received: u64,
        /// Once it has closed, one more than the messages that it has sent in all.
        pub closed: u64,
        /// One of [`verdict`].
        pub verdict: u64,
        /// See [`Note::sealed`].
        pub check: u64,
    }
}

impl Note {
    /// With the XXH3-64 of its other fields, seeded with the connection's epoch. Its bytes land in any order.
    pub fn sealed(self, epoch: u64) -> Self {
        let fields = &self.bytes()[..size_of::<Self>() - size_of::<u64>()];
        Self { check: xxh3_64_with_seed(fields, epoch), ..self }
    }
}
