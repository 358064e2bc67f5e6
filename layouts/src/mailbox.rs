//! A mailbox's ring: how records are framed, and how credit returns.
//!
//! Each side owns one block of memory that only its peer writes: a [`Control`] block, then the
//! ring. A record starts at a slot, and every slot starts at a cache line.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Description, Layout, Signature, layout};

/// The version of everything in this module.
pub const VERSION: u16 = 1;

/// The layouts of this module.
pub const LAYOUTS: &[Description] = &[
    MailboxTerms::DESCRIPTION,
    MailboxKeys::DESCRIPTION,
    Header::DESCRIPTION,
    ChecksummedHeader::DESCRIPTION,
    Control::DESCRIPTION,
];

layout! {
    /// What the ends compare on connecting. Fields of the other kind of mailbox are zero.
    pub struct MailboxTerms {
        /// [`VERSION`].
        #[at(0)]
        pub version: u16,
        /// Records: the cache line.
        pub line: u16,
        /// Typed: the slots in each ring.
        pub slots: u32,
        /// Records: the size of each ring.
        pub ring_bytes: u32,
        /// Records: the longest.
        pub max_record: u32,
        /// Typed: what this end sends.
        pub sends: Signature,
        /// Typed: what this end receives.
        pub receives: Signature,
    }

    /// How to write to an end, which it reveals once the terms are agreed.
    pub struct MailboxKeys {
        /// The start of its [`Control`] block.
        pub address: u64,
        /// The remote key of that memory.
        pub key: u32,
        /// The [`Framing`] that it expects.
        pub framing: u32,
    }

    /// What comes with every record. In stamped mode it ends each line, and is the stamp.
    pub struct Header {
        /// The payload's length in bytes. In a message set, the kind's tag is its upper half.
        #[at(0)]
        pub len: u32,
        /// How many slots the sender has released from its own ring, modulo 2^24.
        #[at(4)]
        pub credit: [u8; 3],
        /// The lap of the ring, from 1 to 255. As the last byte it is the last to be placed, and
        /// a single byte cannot tear.
        #[at(7)]
        pub lap: u8,
    }

    /// What precedes the payload in checksummed mode.
    pub struct ChecksummedHeader {
        /// As in the other modes.
        #[at(0)]
        pub header: Header,
        /// See [`checksum`].
        #[at(8)]
        pub checksum: u64,
    }

    /// What precedes the ring. It fills the longest line, so no slot ever shares a line with it.
    pub struct Control where line = 128 {
        /// The latest [`CreditWord`].
        #[at(0)]
        pub credit: u64,
        /// Zero.
        pub reserved: [u8; 120],
    }
}

const _: () = assert!(
    size_of::<Control>().is_multiple_of(128),
    "the credit word would share a cache line with a slot: pad `Control` to 128 bytes"
);

// Numbers, since the check that lets the two structs be declared needs them.
const HEADER: usize = 8;
const CHECKSUMMED_HEADER: usize = 16;
static_assertions::const_assert_eq!(size_of::<Header>(), HEADER);
static_assertions::const_assert_eq!(size_of::<ChecksummedHeader>(), CHECKSUMMED_HEADER);

/// Counts of slots travel modulo one more than this.
pub const CREDIT_MASK: u64 = (1 << 24) - 1;

/// Marks an immediate whose low 24 bits are credit. Any other counts the records in its WRITE.
pub const IMMEDIATE_IS_CREDIT: u32 = 1 << 31;

impl Header {
    /// The header as one word, which is how it is polled.
    #[inline(always)]
    pub const fn pack(len: u32, credit: u64, lap: u8) -> u64 {
        len as u64 | (credit & CREDIT_MASK) << 32 | (lap as u64) << 56
    }

    /// The length in a packed header.
    #[inline(always)]
    pub const fn len_of(word: u64) -> usize {
        word as u32 as usize
    }

    /// The kind in a packed header of a message set, whose length then has only the low 16 bits.
    #[inline(always)]
    pub const fn tag_of(word: u64) -> u16 {
        (word >> 16) as u16
    }

    /// The length field of a record of `len` bytes with this `tag`, which is zero but in a set.
    #[inline(always)]
    pub const fn tagged(len: usize, tag: u16) -> u32 {
        len as u32 | (tag as u32) << 16
    }

    /// The credit in a packed header.
    #[inline(always)]
    pub const fn credit_of(word: u64) -> u64 {
        word >> 32 & CREDIT_MASK
    }

    /// The lap in a packed header.
    #[inline(always)]
    pub const fn lap_of(word: u64) -> u8 {
        (word >> 56) as u8
    }
}

/// The lap after `lap`. It is never 0, which is what fresh memory holds.
#[inline]
pub const fn next_lap(lap: u8) -> u8 {
    lap % 255 + 1
}

/// How a record is laid out in its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A [`Header`], then the payload.
    Immediate = 1,
    /// The last word of every line is a [`Header`]. The payload fills the rest and ends at the last
    /// stamp, so that a short message needs a short WRITE.
    Stamped = 2,
    /// A [`ChecksummedHeader`], then the payload.
    Checksummed = 3,
}

impl Framing {
    /// The framing that [`MailboxKeys::framing`] names.
    pub fn from_wire(code: u32) -> Option<Self> {
        [Self::Immediate, Self::Stamped, Self::Checksummed]
            .into_iter()
            .find(|&it| it as u32 == code)
    }

    /// The bytes of whole lines that a payload of `len` bytes takes.
    #[inline(always)]
    pub const fn footprint(self, len: usize, line: usize) -> usize {
        match self {
            Self::Immediate => (len + HEADER).next_multiple_of(line),
            Self::Stamped if len <= line - HEADER => line,
            Self::Stamped => len.div_ceil(line - HEADER) * line,
            Self::Checksummed => (len + CHECKSUMMED_HEADER).next_multiple_of(line),
        }
    }
}

/// XXH3-64 of `payload`, tied to its connection, its absolute `position` in slots and its `header`.
#[inline]
pub fn checksum(epoch: u64, position: u64, header: u64, payload: &[u8]) -> u64 {
    xxh3_64_with_seed(payload, xxh3_64_with_seed([position, header].bytes(), epoch))
}

/// Credit that travels alone, in a form that survives being placed a byte at a time.
///
/// A plain counter can overshoot when torn: between 0x00ff and 0x0100 it may read 0x01ff. Here each
/// byte holds three bits of the count under five bits that number the update, so bytes of different
/// updates do not pass for a count.
#[derive(Clone, Copy, Debug)]
pub struct CreditWord;

const EVERY_BYTE: u64 = u64::MAX / 255;
const COUNT_BITS: u64 = 7 * EVERY_BYTE;

impl CreditWord {
    /// The word for the `update`th report, which says that `released` slots are free in all.
    #[inline]
    pub fn encode(released: u64, update: u8) -> u64 {
        let halves = (released & 0xfff) | (released & 0xff_f000) << 20;
        let quarters = (halves | halves << 10) & 0x003f_003f_003f_003f;
        let count = (quarters | quarters << 5) & COUNT_BITS;
        count | (u64::from(update << 3) * EVERY_BYTE)
    }

    /// The count modulo 2^24, or `None` while the word is torn.
    #[inline]
    pub fn decode(word: u64) -> Option<u64> {
        let (count, updates) = (word & COUNT_BITS, word & !COUNT_BITS);
        let quarters = (count | count >> 5) & 0x003f_003f_003f_003f;
        let halves = (quarters | quarters >> 10) & 0x0000_0fff_0000_0fff;
        (updates == updates.rotate_left(8)).then_some((halves | halves >> 20) & CREDIT_MASK)
    }
}
