//! A broadcast's records on a connection, and its datagrams.
//!
//! Each connection is a pair of mailbox rings. The publisher's records are a [`RecordHead`] and a body, and the
//! subscriber's are each a [`BroadcastRequest`].

use crate::mailbox::MailboxKeys;
use crate::{Description, Layout, Signature, layout};

/// The version of everything in this module.
pub const VERSION: u16 = 1;

/// The layouts of this module.
pub const LAYOUTS: &[Description] = &[
    BroadcastTerms::DESCRIPTION,
    BroadcastKeys::DESCRIPTION,
    RecordHead::DESCRIPTION,
    BroadcastRequest::DESCRIPTION,
    DatagramHead::DESCRIPTION,
];

/// What a record or a datagram is. The body of each but the first two is one number, in 8 bytes.
pub mod kind {
    /// A message, as its publisher declares it.
    pub const MESSAGE: u16 = 0;
    /// The next bytes of a snapshot.
    pub const SNAPSHOT: u16 = 1;
    /// The first message's number. Its tag is 1 if a snapshot came before it, however short.
    pub const START: u16 = 2;
    /// No message before this one can be had any more.
    pub const MISSED: u16 = 3;
    /// The next message will have this number. As a datagram it has no body, and its head has the number.
    pub const LATEST: u16 = 4;
    /// The publisher has closed, before this number.
    pub const END: u16 = 5;
}

/// What a subscriber asks.
pub mod request {
    /// It has joined the group, and needs new messages no longer.
    pub const JOINED: u64 = 1;
    /// It lacks these messages.
    pub const RECOVER: u64 = 2;
    /// It has reached the end.
    pub const DONE: u64 = 3;
}

layout! {
    /// What the ends compare on connecting.
    pub struct BroadcastTerms {
        /// [`VERSION`].
        #[at(0)]
        pub version: u16,
        /// 1 at the publisher, and 0 at a subscriber.
        pub publishes: u16,
        /// How many of the longest messages the subscriber's ring holds. The smaller of the two holds.
        pub slots: u32,
        /// The size of the publisher's longest message. A subscriber's is zero.
        pub longest: u64,
        /// The messages.
        pub messages: Signature,
    }

    /// What an end reveals once the terms are agreed.
    pub struct BroadcastKeys {
        /// Its ring.
        pub ring: MailboxKeys,
        /// The publisher's random session. A subscriber's is the one that it goes on from, or zero.
        pub session: u64,
        /// The subscriber's next message in that session.
        pub next: u64,
        /// The publisher's multicast group, as IPv6, or zeros.
        pub group: [u8; 16],
    }

    /// What starts each of the publisher's records.
    pub struct RecordHead {
        /// The low bits of a message's number.
        pub number: u32,
        /// A message's kind in its set.
        pub tag: u16,
        /// One of [`kind`].
        pub kind: u16,
    }

    /// A subscriber's record.
    pub struct BroadcastRequest {
        /// One of [`request`].
        pub kind: u64,
        /// The first message to recover.
        pub from: u64,
        /// The one after the last.
        pub until: u64,
    }

    /// What starts each datagram.
    pub struct DatagramHead {
        /// The publisher's session.
        pub session: u64,
        /// The message's number.
        pub number: u64,
        /// The bytes that follow.
        pub len: u32,
        /// The message's kind in its set.
        pub tag: u16,
        /// [`kind::MESSAGE`] or [`kind::LATEST`].
        pub kind: u16,
    }
}
