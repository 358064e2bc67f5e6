//! A description of every declaration, for comparison with the C headers.
//!
//! The macros that declare a struct, constant or function also describe it, so nothing can be
//! declared and left unchecked.

/// A C struct or union.
#[derive(Clone, Copy, Debug)]
pub struct Struct {
    /// The name in this crate.
    pub name: &'static str,
    /// The type as C spells it.
    pub c_type: &'static str,
    /// The size in bytes.
    pub size: usize,
    /// How the size relates to the C type's.
    pub extent: Extent,
    /// The fields. Those whose names start with `_` stand for members that bluebell does not use.
    pub fields: &'static [Field],
}

/// How much of a C type a declaration covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All of it.
    Whole,
    /// Its start. Either the library allocates it, or a mask tells the library which members exist.
    Prefix,
    /// Its end. The library allocates it, and new members go in front.
    Suffix,
}

/// A member of a [`Struct`].
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The member's name.
    pub name: &'static str,
    /// The offset in bytes.
    pub offset: usize,
    /// The size in bytes.
    pub size: usize,
}

/// A C enumerator or macro.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    /// Its name.
    pub name: &'static str,
    /// Its value.
    pub value: u64,
}

/// A function of a shared library.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// Its name.
    pub name: &'static str,
    /// The pinned symbol version.
    pub version: &'static str,
    /// The types of its arguments, as Rust spells them.
    pub arguments: &'static [&'static str],
    /// The type of its result; empty if it has none.
    pub result: &'static str,
}

/// Every struct and union in this crate.
pub fn structs() -> impl Iterator<Item = &'static Struct> {
    use crate::{clock, mlx5dv, objects, queue_pair, rdma_cma, work};
    let verbs = [objects::STRUCTS, queue_pair::STRUCTS, work::STRUCTS, clock::STRUCTS];
    verbs.into_iter().chain([mlx5dv::STRUCTS, rdma_cma::STRUCTS]).flatten()
}

/// Every constant in this crate.
pub fn constants() -> impl Iterator<Item = &'static Constant> {
    crate::constants::CONSTANTS.iter()
}

/// Declares C types as `struct name(c_type, extent, size) { offset => field: type, ... }`.
///
/// Offsets and sizes are those of 64-bit Linux. Fields must be integers, raw pointers, optional
/// function pointers, or arrays or declared types of those, because `Default` zeroes them.
macro_rules! c_types {
    ($(
        $(#[$meta:meta])*
        $kind:ident $name:ident($c_type:expr, $extent:ident, $size:expr) {
            $($offset:expr => $field:ident: $type:ty,)*
        }
    )*) => {
        $(
            $(#[$meta])*
            #[doc = concat!("\n\nC: `", $c_type, "`.")]
            #[repr(C)]
            #[derive(Clone, Copy)]
            #[allow(missing_docs, reason = "the fields are rdma-core's, and its manual has them")]
            pub $kind $name {
                $(pub $field: $type,)*
            }

            #[allow(unsafe_code)]
            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    // SAFETY: zero must be a valid value of every field. It is one of each type
                    // that this macro admits.
                    unsafe { core::mem::zeroed() }
                }
            }

            impl core::fmt::Debug for $name {
                fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                    f.debug_struct(stringify!($name)).finish_non_exhaustive()
                }
            }

            #[cfg(target_pointer_width = "64")]
            const _: () = {
                static_assertions::const_assert_eq!(size_of::<$name>(), $size);
                $(static_assertions::const_assert_eq!(memoffset::offset_of!($name, $field), $offset);)*
            };
        )*

        pub(crate) const STRUCTS: &[$crate::layout::Struct] = &[$($crate::layout::Struct {
            name: stringify!($name),
            c_type: $c_type,
            size: size_of::<$name>(),
            extent: $crate::layout::Extent::$extent,
            fields: &[$($crate::layout::Field {
                name: stringify!($field),
                offset: memoffset::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*],
        },)*];
    };
}

/// Spells the type of a member that has no type name in C.
macro_rules! member_of {
    ($parent:literal, $member:literal) => {
        concat!("__typeof__(((struct ", $parent, " *)0)->", $member, ")")
    };
}

/// Declares C constants in groups, as `"origin": type { NAME = value, ... }`.
macro_rules! c_constants {
    ($($origin:literal: $type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(
            #[doc = concat!("From `", $origin, "`.")]
            pub const $name: $type = $value;
        )*)*

        pub(crate) const CONSTANTS: &[$crate::layout::Constant] = &[
            $($($crate::layout::Constant { name: stringify!($name), value: $name as u64 },)*)*
        ];
    };
}
