//! RPC messages. Each is one mailbox record: a [`Header`], then a body.
//!
//! Every request is answered by exactly one of [`kind::REPLY`], [`kind::FAILURE`] and [`kind::END`],
//! even after a timeout or a cancel. The caller reuses the request's slot only after that answer.

use crate::mailbox::{MailboxKeys, MailboxTerms};
use crate::{Description, Layout, layout};

/// The version of everything in this module.
pub const VERSION: u16 = 1;

/// The layouts of this module.
pub const LAYOUTS: &[Description] = &[
    Header::DESCRIPTION,
    Offer::DESCRIPTION,
    Excess::DESCRIPTION,
    Limits::DESCRIPTION,
    RpcTerms::DESCRIPTION,
    RpcKeys::DESCRIPTION,
];

layout! {
    /// What starts every message. With a 32-byte body it fills one stamped line.
    pub struct Header {
        /// The caller's slot in the low [`SLOT_BITS`], and that slot's generation above them.
        #[at(0)]
        pub tag: u64,
        /// The sender's clock in nanoseconds: in a request at its deadline, and in
        /// [`kind::CLOCK`] now. In every other message, the connection's epoch.
        #[at(8)]
        pub context: u64,
        /// A packed [`Label`].
        #[at(16)]
        pub label: u64,
    }

    /// The body of a message flagged [`flag::LARGE`]: where its payload can be read. Between ends that
    /// have [`TRANSFERS`](crate::handshake::capability::TRANSFERS), the payload's last bytes may follow.
    pub struct Offer {
        /// The payload's remote address.
        pub address: u64,
        /// Its length in bytes.
        pub len: u32,
        /// Its remote key.
        pub key: u32,
    }

    /// The body of a failure whose cause is [`cause::TOO_LONG`].
    pub struct Excess {
        /// The payload's length.
        pub len: u64,
        /// The limit that it passed.
        pub max: u64,
    }

    /// What each end proposes in the handshake. The smaller of each pair holds.
    pub struct Limits {
        /// [`VERSION`], which must be equal.
        pub version: u16,
        /// Calls in flight in each direction.
        pub calls: u16,
        /// The longest payload that travels in its message.
        pub eager: u32,
        /// The longest payload.
        pub payload: u32,
        /// The bytes of one stream that may be sent and not yet consumed.
        pub stream_window: u32,
    }

    /// What the ends compare in the handshake.
    pub struct RpcTerms {
        /// This end's proposal.
        pub limits: Limits,
        /// The terms of the mailbox underneath.
        pub mailbox: MailboxTerms,
    }

    /// What an admitted peer is told.
    pub struct RpcKeys {
        /// The sender's clock in nanoseconds, as in a [`kind::CLOCK`] message.
        pub clock: u64,
        /// The keys of the mailbox underneath.
        pub mailbox: MailboxKeys,
    }
}

/// How many of a tag's low bits name the slot.
pub const SLOT_BITS: u32 = 16;

/// The last generation of a slot. The slot is then retired, so no tag is ever used twice.
pub const LAST_GENERATION: u64 = u64::MAX >> SLOT_BITS;

/// What a stream item costs in credit besides its length.
pub const ITEM_OVERHEAD: usize = 4;

/// What a message is. It is packed in one word so that one comparison checks all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// Bits 0 to 7: one of [`kind`].
    pub kind: u8,
    /// Bits 8 to 15: any of [`flag`].
    pub flags: u8,
    /// Bits 16 to 31: a request's method, a failure's [`cause`], a [`verdict`] or [`whose`] piece.
    pub subject: u16,
    /// Bits 32 to 63: a request's [`signature`], an application's error code, an item's sequence
    /// number, bytes of credit or a piece's offset.
    pub value: u32,
}

impl Label {
    /// A label with nothing but its kind.
    pub const fn of(kind: u8) -> Self {
        Self { kind, flags: 0, subject: 0, value: 0 }
    }

    /// The word that travels.
    #[inline(always)]
    pub const fn pack(self) -> u64 {
        self.kind as u64
            | (self.flags as u64) << 8
            | (self.subject as u64) << 16
            | (self.value as u64) << 32
    }

    /// The fields of `word`.
    #[inline(always)]
    pub const fn unpack(word: u64) -> Self {
        Self {
            kind: word as u8,
            flags: (word >> 8) as u8,
            subject: (word >> 16) as u16,
            value: (word >> 32) as u32,
        }
    }
}

/// A method's types in 32 bits, from the fingerprints of its request and its reply.
pub const fn signature(request: u64, reply: u64) -> u32 {
    (combine(request, reply) >> 32) as u32
}

/// Mixes two fingerprints, in order.
pub const fn combine(first: u64, second: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    first.wrapping_mul(ODD).wrapping_add(second).wrapping_add(1).wrapping_mul(ODD)
}

/// The fingerprint of a payload of plain bytes.
pub const BYTES_FINGERPRINT: u64 = 0;

/// The kinds of message.
pub mod kind {
    /// From the caller: a call, with its payload.
    pub const REQUEST: u8 = 1;
    /// From the caller: the call timed out or was cancelled.
    pub const CANCEL: u8 = 2;
    /// From the caller: it will read the large reply or item no more.
    pub const REPLY_RELEASED: u8 = 3;
    /// From the caller: what became of a reply that asked to be told.
    pub const VERDICT: u8 = 4;
    /// From the caller: it consumed this much more of a stream.
    pub const CREDIT: u8 = 5;
    /// To the caller: the reply, with its payload.
    pub const REPLY: u8 = 6;
    /// To the caller: the call failed.
    pub const FAILURE: u8 = 7;
    /// To the caller: an item of a stream.
    pub const ITEM: u8 = 8;
    /// To the caller: the stream is complete.
    pub const END: u8 = 9;
    /// To the caller: the large request has been read.
    pub const REQUEST_RELEASED: u8 = 10;
    /// From the caller: its clock, by which the peer interprets deadlines.
    pub const CLOCK: u8 = 11;
    /// From the receiver of an offer: it is to be sent in pieces, from the label's value on.
    pub const WANT: u8 = 12;
    /// From the sender of an offer: the bytes that start at the label's value.
    pub const PIECE: u8 = 13;
}

/// Which of a call's payloads a [`kind::WANT`] or a [`kind::PIECE`] is about.
pub mod whose {
    /// The request.
    pub const REQUEST: u16 = 1;
    /// The reply, or the stream's large item.
    pub const REPLY: u16 = 2;
}

/// The flags of a message.
pub mod flag {
    /// The body of this request, reply or item is an [`Offer`](super::Offer).
    pub const LARGE: u8 = 1;
    /// This request expects a stream.
    pub const STREAM: u8 = 2;
    /// This reply wants a verdict once it has arrived.
    pub const TELL_DELIVERED: u8 = 4;
    /// This reply wants a verdict once it has been taken.
    pub const TELL_MATCHED: u8 = 8;
    /// This offer cannot be read, and has to be [asked for](super::kind::WANT).
    pub const IN_PIECES: u8 = 16;
}

/// Why a call failed.
pub mod cause {
    /// The application failed it, with the code in the label's value.
    pub const APPLICATION: u16 = 1;
    /// The method is not served.
    pub const UNKNOWN_METHOD: u16 = 2;
    /// The method is served with other types.
    pub const WRONG_TYPE: u16 = 3;
    /// The request or the reply is too long. The body is an [`Excess`](super::Excess).
    pub const TOO_LONG: u16 = 4;
    /// The application dropped the request without an answer.
    pub const UNANSWERED: u16 = 5;
    /// There was no memory for a large payload.
    pub const OVERLOADED: u16 = 6;
}

/// What became of a reply.
pub mod verdict {
    /// It reached the level that it asked for.
    pub const ACCEPTED: u16 = 1;
    /// It was stale.
    pub const DISCARDED: u16 = 2;
}
