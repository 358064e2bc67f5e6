//! A published value: a [`Seal`], then the value's bytes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Description, Layout, Signature, layout};

/// The version of everything in this module.
pub const VERSION: u16 = 1;

/// The layouts of this module.
pub const LAYOUTS: &[Description] =
    &[SnapshotTerms::DESCRIPTION, SnapshotKeys::DESCRIPTION, Seal::DESCRIPTION];

/// What [`Seal::version`] holds while the value is being replaced.
pub const BUSY: u64 = 0;

layout! {
    /// What the ends compare on connecting.
    pub struct SnapshotTerms {
        /// [`VERSION`].
        #[at(0)]
        pub version: u16,
        /// 1 at the publisher and 0 at a reader.
        pub publishes: u16,
        /// Zero.
        pub reserved: u32,
        /// The type of the value.
        pub value: Signature,
    }

    /// Where the value is, which the publisher reveals once the terms are agreed. A reader's are zero.
    pub struct SnapshotKeys {
        /// The start of the [`Seal`].
        pub address: u64,
        /// See [`checksum`].
        pub identity: u64,
        /// The remote key of that memory.
        pub key: u32,
        /// Zero.
        pub reserved: u32,
    }

    /// What lets a reader tell a whole version from a mixture.
    pub struct Seal {
        /// Counts from 1, or is [`BUSY`].
        #[at(0)]
        pub version: u64,
        /// See [`checksum`].
        #[at(8)]
        pub checksum: u64,
    }
}

/// XXH3-64 of `value`, tied to the publisher's random `identity` and to the `version`.
#[inline]
pub fn checksum(identity: u64, version: u64, value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64_with_seed(version.bytes(), identity))
}
