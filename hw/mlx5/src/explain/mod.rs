//! WQEs and CQEs field by field, and the usual causes of each failure.
//!
//! ```
//! use bluebell_mlx5::explain::{self, Transport, Value};
//!
//! let mut cqe = [0; 64];
//! cqe[54..].copy_from_slice(&[0x88, 0x13, 0x08, 0, 0x12, 0x34, 0, 7, 0, 0xd0]);
//! let mut syndrome = None;
//! explain::cqe(&cqe, Transport::Connected, |field| {
//!     if let ("syndrome", Value::Hex(_)) = (field.name, field.value) {
//!         syndrome = Some(field.meaning);
//!     }
//! });
//! assert_eq!(syndrome, Some("remote access error"));
//! ```

mod causes;
mod completion;
mod request;

use core::fmt;

pub use causes::{causes, vendor_note};
pub use completion::cqe;
pub use request::{Truncated, wqe, wqe_len};

use crate::wqe::DataSegment;

/// The kind of queue that an entry came from, which the entry itself does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// An RC or UC queue pair.
    Connected,
    /// A raw Ethernet queue, as mlx5e and DPDK use.
    Ethernet,
}

/// One field of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field<'a> {
    /// A stable name, in snake case.
    pub name: &'static str,
    /// What the entry holds there.
    pub value: Value<'a>,
    /// What that means. May be empty.
    pub meaning: &'static str,
}

/// The value of a [`Field`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A length or a counter.
    Count(u64),
    /// A code, key or address.
    Hex(u64),
    /// All 64 bits of an atomic's operand, or of a mask.
    Word(u64),
    /// A bit.
    Flag(bool),
    /// The name of a code.
    Name(&'static str),
    /// Raw data.
    Bytes(&'a [u8]),
    /// A pointer to local data. A WQE may have several.
    Segment(DataSegment),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Hex(number) => write!(f, "{number:#04x}"),
            Self::Word(word) => write!(f, "{word:016x}"),
            Self::Flag(set) => f.write_str(if *set { "yes" } else { "no" }),
            Self::Name(name) => f.write_str(name),
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
            Self::Segment(DataSegment { byte_count, key, address }) => {
                write!(
                    f,
                    "{} bytes at {:#x}, lkey {:#x}",
                    byte_count.get(),
                    address.get(),
                    key.get()
                )
            }
        }
    }
}

/// Hands fields to the caller's function.
struct Fields<F>(F);

impl<'a, F: FnMut(Field<'a>)> Fields<F> {
    fn add(&mut self, name: &'static str, value: Value<'a>, meaning: &'static str) {
        (self.0)(Field { name, value, meaning });
    }

    fn count(&mut self, name: &'static str, count: impl Into<u64>, meaning: &'static str) {
        self.add(name, Value::Count(count.into()), meaning);
    }

    fn hex(&mut self, name: &'static str, number: impl Into<u64>, meaning: &'static str) {
        self.add(name, Value::Hex(number.into()), meaning);
    }
}
