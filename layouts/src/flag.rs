//! A truth value for which any byte is valid.

use core::fmt;
use core::hash::{Hash, Hasher};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Layout;
use crate::shape::Shape;

/// What a layout has in place of a `bool`: one byte, which is true unless it is zero.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Flag(u8);

impl Flag {
    /// The flag for `value`.
    #[inline]
    pub const fn new(value: bool) -> Self {
        Self(value as u8)
    }

    /// Whether it is true.
    #[inline]
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl Layout for Flag {
    const SHAPE: &'static Shape = &Shape::Named { name: "Flag", inner: u8::SHAPE, values: &[] };
}

impl From<bool> for Flag {
    #[inline]
    fn from(value: bool) -> Self {
        Self::new(value)
    }
}

impl From<Flag> for bool {
    #[inline]
    fn from(flag: Flag) -> Self {
        flag.get()
    }
}

impl PartialEq for Flag {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Flag {}

impl Hash for Flag {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

impl fmt::Debug for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
