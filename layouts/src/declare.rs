//! The `layout!` macro and the trait that it implements.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::description::Description;
use crate::shape::Shape;

/// A type that is the same bytes on every CPU, and for which any bytes are a valid value.
///
/// Fixed-size integers, floats, `()`, arrays of layouts and structs declared with `layout!` are
/// layouts. Do not implement it by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a layout",
    label = "not the same valid bytes on every host",
    note = "use fixed-size integers, floats, arrays of them, or structs declared with `layout!`",
    note = "replace `usize` with `u64`, `bool`, `char` or an enum with an integer, and a pointer with an offset"
)]
pub trait Layout: Copy + FromBytes + IntoBytes + Immutable + KnownLayout + 'static {
    #[doc(hidden)]
    const SHAPE: &'static Shape;

    /// The cache line that slots of this type are aligned to: 64 or 128 bytes.
    const LINE: usize = 64;

    /// The declared size of a mailbox slot. `None` takes the fewest lines that fit.
    const SLOT: Option<usize> = None;

    /// The name, fields and fingerprint, for records and byte maps.
    const DESCRIPTION: Description = Description::new(Self::SHAPE, Self::LINE, Self::SLOT);

    /// A hash of the fields' names, offsets and structural types, and of the line and slot sizes.
    const FINGERPRINT: u64 = Self::DESCRIPTION.fingerprint();

    /// The value whose bytes are all zero.
    #[inline]
    fn zeroed() -> Self {
        Self::new_zeroed()
    }

    /// The value as it travels.
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }

    /// The value's bytes, to fill in.
    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.as_mut_bytes()
    }

    /// Reads a value from the front of `bytes` and returns the rest, or `None` if they are too few.
    #[inline]
    fn split_from(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(bytes).ok()
    }
}

macro_rules! scalars {
    ($($name:ident)*) => {$(
        impl Layout for $name {
            const SHAPE: &'static Shape =
                &Shape::Scalar { name: stringify!($name), size: size_of::<$name>() };
        }
    )*};
}
scalars!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64);

impl Layout for () {
    const SHAPE: &'static Shape = &Shape::Struct { name: "()", fields: &[] };
}

impl<T: Layout, const N: usize> Layout for [T; N] {
    const SHAPE: &'static Shape = &Shape::Array { element: T::SHAPE, len: N };
    const LINE: usize = T::LINE;
}

/// Declares structs that implement [`Layout`], `Copy`, `Debug` and `PartialEq`.
///
/// ```
/// bluebell_layouts::layout! {
///     pub struct Order where line = 64, slot = 64 {
///         pub id: u64,
///         #[at(8)]
///         pub price: i64,
///     }
/// }
/// ```
///
/// The `where` clause and `#[at]` are optional. The build fails on padding, on a field that is not
/// itself a layout, on a field that is not at its pinned offset, and on a slot that is too small.
#[macro_export]
macro_rules! layout {
    ($($structs:tt)*) => {
        $crate::__declare! { "::bluebell_layouts::__private::zerocopy" $($structs)* }
    };
}

/// zerocopy's derives take their crate's path only as a string, which cannot hold `$crate`. So each
/// crate that offers `layout!` passes in its own.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    ($zerocopy:tt $(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(where $($key:ident = $value:literal),+ $(,)?)? {
            $(
                $(#[doc = $doc:expr])*
                $(#[at($pinned:expr)])?
                $field_visibility:vis $field:ident: $type:ty
            ),* $(,)?
        }
    )*) => {$(
        #[derive(
            Clone,
            Copy,
            Debug,
            PartialEq,
            $crate::__private::zerocopy::FromBytes,
            $crate::__private::zerocopy::Immutable,
            $crate::__private::zerocopy::IntoBytes,
            $crate::__private::zerocopy::KnownLayout,
        )]
        #[zerocopy(crate = $zerocopy)]
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[doc = $doc])* $field_visibility $field: $type,)*
        }

        impl $crate::Layout for $name {
            const SHAPE: &'static $crate::__private::Shape = &$crate::__private::Shape::Struct {
                name: ::core::stringify!($name),
                fields: &[$($crate::__private::Field {
                    name: ::core::stringify!($field),
                    offset: ::core::mem::offset_of!($name, $field),
                    pinned: $crate::__option!(at $($pinned)?),
                    shape: <$type as $crate::Layout>::SHAPE,
                },)*],
            };
            $($($crate::__option!($key = $value);)+)?
        }

        const _: () = $crate::__private::check::<$name>();
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __option {
    (at) => {
        ::core::option::Option::None
    };
    (at $offset:expr) => {
        ::core::option::Option::Some($offset)
    };
    (line = $bytes:literal) => {
        const LINE: usize = $bytes;
    };
    (slot = $bytes:literal) => {
        const SLOT: ::core::option::Option<usize> = ::core::option::Option::Some($bytes);
    };
    ($other:ident = $bytes:literal) => {
        ::core::compile_error!("a layout's options are `line` and `slot`");
    };
}
