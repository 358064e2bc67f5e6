//! The data path of mlx5 (ConnectX) devices: no allocation, no FFI.
//!
//! From the bottom up:
//!
//! - [`wqe`], [`window`], [`cqe`] and [`clock`] are the formats. They are plain values, and safe.
//! - [`explain`] takes them apart for people, and says why work fails.
//! - [`barrier`] orders the CPU's accesses against the device's.
//! - A [`record`] and a [`Register`] are the two halves of a doorbell: a word in host memory, and MMIO.
//! - [`SendRing`], [`ReceiveRing`], [`SharedReceiveRing`] and [`CompletionRing`] put these together
//!   over the memory that `mlx5dv_init_obj` reports.
//!
//! The rings are for an engine that owns its queues. They check nothing that the device would act
//! on, so posting is `unsafe`; the `bluebell` crate is the safe interface to them.
//!
//! The bytes, the barriers and the conditions for BlueFlame are those of libmlx5. Citations such as
//! `qp.c` name files in `providers/mlx5` of rdma-core 65.
#![no_std]

pub mod barrier;
mod cache;
pub mod clock;
mod completion;
pub mod cqe;
mod endian;
pub mod explain;
mod inline;
mod receive;
pub mod record;
mod register;
mod send;
mod unit;
pub mod window;
pub mod wqe;

#[doc(hidden)]
pub use cache::prefetch;
pub use completion::{CompletionRing, Entry};
pub use endian::{Be16, Be32, Be64};
pub use receive::{ReceiveRing, SharedReceiveRing};
pub use register::Register;
#[doc(hidden)]
pub use send::Lap;
pub use send::{Place, SendRing, Wqe, WqeBuilder};

/// Whether this crate has libmlx5's barriers for the target CPU. The rings must not drive a real
/// device where it does not.
pub const SUPPORTED_CPU: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Pins a hardware struct's size and the offset of each named field.
macro_rules! assert_layout {
    ($name:ty, $size:expr, { $($field:ident: $offset:expr),* $(,)? }) => {
        static_assertions::const_assert_eq!(size_of::<$name>(), $size);
        $(static_assertions::const_assert_eq!(memoffset::offset_of!($name, $field), $offset);)*
    };
}
use assert_layout;

/// Declares a code that the device may extend: named constants over a byte that keeps any value.
macro_rules! open_code {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $constant:ident = $value:literal, $text:literal;)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            $(#[doc = concat!("`", stringify!($value), "`: ", $text, ".")] $(#[$doc])*
            pub const $constant: Self = Self($value);)*

            /// What the code means, if it is one that this crate knows.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some($text),)*
                    _ => None,
                }
            }

            #[allow(dead_code, reason = "only codes inside a bitfield need it")]
            pub(crate) const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            #[allow(dead_code, reason = "only codes inside a bitfield need it")]
            pub(crate) const fn into_bits(self) -> u8 {
                self.0
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{} ({:#04x})", self.name().unwrap_or("unknown"), self.0)
            }
        }
    };
}
use open_code;
