//! The trait of types that can travel as their bytes.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::description::Description;
use crate::shape::Shape;

/// A type that is the same bytes on every CPU, and for which any bytes are a valid value.
///
/// Fixed-size integers, floats, `()`, arrays of layouts, [`Flag`](crate::Flag), [`Text`](crate::Text), and the
/// structs and integer enums declared with `layout!` are layouts. Do not implement it by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a layout",
    label = "not the same valid bytes on every host",
    note = "use fixed-size integers, floats, arrays of them, or types declared with `layout!`",
    note = "replace `usize` with `u64`, `bool` with `Flag`, a string with `Text<N>`, and a pointer with an offset",
    note = "declare an enum inside `layout!`, as `enum Side: u8 {{ Buy = 1, Sell = 2 }}`; a message set travels in `Messages`"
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
