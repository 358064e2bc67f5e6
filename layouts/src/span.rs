//! A span of remote memory, as a program passes it to its peer.

use crate::layout;

/// The version of everything in this module.
pub const VERSION: u16 = 1;

layout! {
    /// Where memory is, and the key to it.
    pub struct RemoteSpan {
        /// Its virtual address.
        pub address: u64,
        /// Its length in bytes.
        pub len: u64,
        /// Its remote key.
        pub key: u32,
        /// [`VERSION`].
        #[at(20)]
        pub version: u16,
        /// Zero.
        pub reserved: u16,
    }
}
