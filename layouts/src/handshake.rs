//! The connection handshake, and the control page that outlives it.
//!
//! A message on the side channel (TCP, or the user's own) is a [`Header`], a body, and a tag of
//! [`TAG_LEN`] bytes. The handshake ends over RDMA, where each end writes a [`Ready`] record into
//! the other's [`ControlPage`]. Integers are little-endian, and nothing is padded.

use static_assertions::const_assert_eq;

use crate::{Description, Layout, layout};

/// The first four bytes of every message.
pub const MAGIC: [u8; 4] = *b"BLBL";
/// The version of everything in this module but [`Header`], which every version shares.
pub const VERSION: u16 = 1;
/// The length of an HMAC-SHA-256 tag.
pub const TAG_LEN: usize = 32;
/// The length of a nonce.
pub const NONCE_LEN: usize = 16;
/// The most bytes in a protocol's terms.
pub const MAX_TERMS: usize = 192;
/// The most bytes in a protocol's keys, a greeting, or the reason for a refusal.
pub const MAX_TEXT: usize = 256;
/// The most bytes in a message, from its header to its tag.
pub const MAX_MESSAGE: usize =
    size_of::<Header>() + size_of::<Introduction>() + MAX_TERMS + MAX_TEXT + TAG_LEN;

/// A catalog is filled up with line feeds to a multiple of this.
pub const CATALOG_UNIT: usize = 8;
/// The most bytes in a catalog.
pub const MAX_CATALOG: usize = u16::MAX as usize * CATALOG_UNIT;

/// The values of [`Header::message`].
pub mod message {
    /// From a TCP listener: a nonce, which makes a recorded hello useless.
    pub const CHALLENGE: u8 = 1;
    /// From the initiator: an [`Introduction`](super::Introduction) without any key.
    pub const HELLO: u8 = 2;
    /// From the responder: an [`Introduction`](super::Introduction) with its control page.
    pub const WELCOME: u8 = 3;
    /// From the responder: an [`Introduction`](super::Introduction) without address or key.
    pub const REFUSAL: u8 = 4;
}

/// The values of [`Introduction::refusal`] and [`Ready::refusal`].
pub mod refusal {
    /// Not a refusal.
    pub const NONE: u8 = 0;
    /// The hello could not be read.
    pub const MALFORMED: u8 = 1;
    /// The hello's tag was wrong, or only one end has a pre-shared key.
    pub const AUTHENTICATION: u8 = 2;
    /// The application said no. The text is its reason.
    pub const APPLICATION: u8 = 3;
    /// The protocols or their terms differ. The sender's own are enclosed.
    pub const TERMS: u8 = 4;
    /// The sender could not set up its end. The text is its error.
    pub const SET_UP: u8 = 5;
}

/// The bits of [`Introduction::capabilities`].
pub mod capability {
    /// Where the ends' rings differ in size, the smaller holds.
    pub const SIZES: u32 = 1;
    /// RPC has heads that travel with their offers, and payloads that travel in pieces.
    pub const TRANSFERS: u32 = 2;
    /// Each end writes a catalog of its layouts behind the peer's control page, before its ready record.
    pub const CATALOGS: u32 = 4;
}

/// The layouts in this module.
pub const LAYOUTS: &[Description] = &[
    Header::DESCRIPTION,
    QueueAddress::DESCRIPTION,
    ControlKey::DESCRIPTION,
    Introduction::DESCRIPTION,
    Ready::DESCRIPTION,
    Farewell::DESCRIPTION,
    ControlPage::DESCRIPTION,
];

layout! {
    /// The start of every message.
    pub struct Header {
        /// [`MAGIC`].
        pub magic: [u8; 4],
        /// [`VERSION`].
        #[at(4)]
        pub version: u16,
        /// One of [`message`].
        pub message: u8,
        /// 1 if the tag was made with a pre-shared key, 0 if with the empty key.
        pub keyed: u8,
        /// The length of the whole message, header and tag included.
        pub len: u32,
    }

    /// How to reach a queue pair.
    pub struct QueueAddress {
        /// The port's GID, in network order.
        pub gid: [u8; 16],
        /// The queue pair number.
        pub qpn: u32,
        /// The first packet sequence number that the queue pair sends.
        pub psn: u32,
        /// The port's LID on InfiniBand, otherwise 0.
        pub lid: u16,
        /// The largest path MTU that this end accepts, in bytes.
        pub mtu: u16,
        /// How many READs and atomics this end serves at once.
        pub read_depth: u8,
        /// 1 for InfiniBand, 2 for RoCE v1, 3 for RoCE v2.
        pub fabric: u8,
        /// Usually zero. On InfiniBand, a little-endian word: the partition in the low 15 bits,
        /// unless the P_Key is 0xffff, and in the top bit whether packets need a global header.
        pub reserved: [u8; 2],
    }

    /// Where a [`ControlPage`] is.
    pub struct ControlKey {
        /// Its virtual address.
        pub address: u64,
        /// Its remote key.
        pub key: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// The body of a hello, a welcome or a refusal. The protocol's terms follow it, then a text.
    pub struct Introduction {
        /// Fresh random bytes.
        pub nonce: [u8; NONCE_LEN],
        /// The sender's queue pair.
        pub address: QueueAddress,
        /// The sender's control page, in a welcome only.
        pub control: ControlKey,
        /// The sender's keepalive timeout in milliseconds, or 0 if it sends no keepalives.
        pub keepalive_ms: u32,
        /// 1 for a plain queue pair, 2 for a mailbox, 3 for a snapshot, 4 for RPC.
        pub protocol: u8,
        /// One of [`refusal`].
        pub refusal: u8,
        /// The length of the terms.
        pub terms_len: u16,
        /// The length of the greeting, or of the reason for a refusal.
        pub text_len: u16,
        /// The sender's [capabilities](Self::capabilities), then the [length of its catalog](Self::catalog_len).
        pub reserved: [u8; 6],
    }

    /// The last step of the handshake. It counts once its tag is right, so its bytes may land in any
    /// order.
    pub struct Ready {
        /// The sender's control page.
        pub control: ControlKey,
        /// [`refusal::NONE`] or [`refusal::SET_UP`].
        pub refusal: u8,
        /// Zero.
        pub reserved: [u8; 5],
        /// How much of `body` is used.
        pub body_len: u16,
        /// The protocol's keys, or the reason for a refusal.
        pub body: [u8; MAX_TEXT],
        /// Covers the welcome's tag, the sender's role, the fields above and the sender's catalog.
        pub tag: [u8; TAG_LEN],
    }

    /// Says that the sender has closed its direction, or gone altogether.
    pub struct Farewell {
        /// How many messages were sent before the close.
        pub sent: u64,
        /// [`Farewell::CLOSED`], [`Farewell::GONE`] or both.
        pub flags: u64,
        /// Tells a whole record from a partly placed one. Never zero.
        pub check: u64,
    }

    /// The memory in which one end of a connection hears from the other. Only the peer writes it.
    pub struct ControlPage {
        /// Changes with every keepalive.
        pub beat: u64,
        /// Zero until the peer closes or goes.
        pub farewell: Farewell,
        /// Zero until the peer's queue pair is ready.
        pub ready: Ready,
        /// Fills the last 128-byte line.
        pub reserved: [u8; 40],
    }
}

impl Introduction {
    /// The wire features beyond version 1 that the sender offers, one to a bit. Version 1 writes zero
    /// here, and ignores what it reads.
    pub fn capabilities(&self) -> u32 {
        let [bits @ .., _, _] = self.reserved;
        u32::from_le_bytes(bits)
    }

    /// The same introduction, offering these [capabilities](Self::capabilities).
    #[must_use]
    pub fn offering(mut self, capabilities: u32) -> Self {
        self.reserved[..4].copy_from_slice(&capabilities.to_le_bytes());
        self
    }

    /// The bytes of the sender's catalog, which count only if both ends have [`capability::CATALOGS`].
    pub fn catalog_len(&self) -> usize {
        let [.., low, high] = self.reserved;
        usize::from(u16::from_le_bytes([low, high])) * CATALOG_UNIT
    }

    /// The same introduction, for a catalog of whole units that is at most [`MAX_CATALOG`] bytes long.
    #[must_use]
    pub fn with_catalog_len(mut self, len: usize) -> Self {
        self.reserved[4..].copy_from_slice(&((len / CATALOG_UNIT) as u16).to_le_bytes());
        self
    }
}

impl Farewell {
    /// The sender will send no more messages, and `sent` is valid.
    pub const CLOSED: u64 = 1;
    /// The sender's queue pair is being stopped.
    pub const GONE: u64 = 2;

    /// A farewell on the connection with this epoch.
    pub fn new(epoch: u64, sent: u64, flags: u64) -> Self {
        let fields = [sent, flags];
        let check = xxhash_rust::xxh3::xxh3_64_with_seed(fields.bytes(), epoch) | 1;
        Self { sent, flags, check }
    }

    /// Whether every byte has landed.
    ///
    /// A close is later overwritten to add [`Self::GONE`], by a sender that need not stay to see
    /// that through. So a close also counts with each byte of its check from either of the two.
    pub fn is_whole(&self, epoch: u64) -> bool {
        let check = |flags| Self::new(epoch, self.sent, flags).check.to_le_bytes();
        let other =
            if self.flags & Self::CLOSED == 0 { self.flags } else { self.flags ^ Self::GONE };
        let (found, own, other) = (self.check.to_le_bytes(), check(self.flags), check(other));
        (0..found.len()).all(|at| found[at] == own[at] || found[at] == other[at])
    }
}

const_assert_eq!(size_of::<Header>(), 12);
const_assert_eq!(size_of::<QueueAddress>(), 32);
const_assert_eq!(size_of::<Introduction>(), 80);
const_assert_eq!(size_of::<Ready>(), 312);
const_assert_eq!(size_of::<Farewell>(), 24);
const_assert_eq!(size_of::<ControlPage>(), 384);
const_assert_eq!(MAX_MESSAGE, 572);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_farewell_counts_only_when_whole_and_of_this_epoch() {
        let farewell = Farewell::new(7, u64::MAX, Farewell::CLOSED);
        assert!(farewell.is_whole(7));
        assert!(!farewell.is_whole(8));
        for missing in (0..size_of::<Farewell>()).filter(|&at| farewell.bytes()[at] != 0) {
            let mut torn = farewell;
            torn.bytes_mut()[missing] = 0;
            assert!(!torn.is_whole(7), "byte {missing} had not landed");
        }
    }

    #[test]
    fn a_close_stays_whole_while_it_is_overwritten_to_say_gone() {
        let closed = Farewell::new(7, 1000, Farewell::CLOSED);
        let gone = Farewell::new(7, 1000, Farewell::CLOSED | Farewell::GONE);
        for placed in 0..1u32 << 16 {
            let mut mixed = closed;
            for bit in (0..16).filter(|bit| placed >> bit & 1 == 1) {
                mixed.bytes_mut()[8 + bit] = gone.bytes()[8 + bit];
            }
            assert!(mixed.is_whole(7), "{placed:#x}");
            assert!(!Farewell { sent: 999, ..mixed }.is_whole(7));
            assert!(!Farewell { flags: Farewell::GONE, ..mixed }.is_whole(7));
        }
    }
}
