//! The structures and numbers that pass between programs and Linux, from the kernel's
//! `include/uapi/`. Each structure is named after its C original, less the prefix.

/// Declares C structures without hidden padding, each with its size in the header.
macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident[$size:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

pub mod cm;
pub mod mlx5;
pub mod route;
pub mod verbs;

use zerocopy::{FromBytes, IntoBytes};

/// Reads a structure that may have been shorter in the caller's version: what is missing is zero.
pub fn zero_extended<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

/// Whether the caller's version of `T` uses no field that ours lacks.
pub fn has_nothing_beyond<T>(bytes: &[u8]) -> bool {
    bytes.iter().skip(size_of::<T>()).all(|&byte| byte == 0)
}
