//! The structure of a type, and the hash that identifies it.

use core::fmt;

use crate::Description;
use crate::field::{Field, Fields};

/// What a type is made of, without anything that depends on the CPU or the compiler.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// An integer or a float.
    Scalar {
        /// Its name in Rust.
        name: &'static str,
        /// Its size, which is also its alignment on the wire.
        size: usize,
    },
    /// A fixed number of elements.
    Array {
        /// The type of each.
        element: &'static Shape,
        /// How many.
        len: usize,
    },
    /// A newtype or an enum. On the wire, and in a fingerprint, it is what it wraps.
    Named {
        /// Shown to people.
        name: &'static str,
        /// What it wraps.
        inner: &'static Shape,
        /// An enum's variants.
        values: &'static [(&'static str, i128)],
    },
    /// Named fields in order, with no gaps.
    Struct {
        /// Shown to people, and left out of the fingerprint.
        name: &'static str,
        /// In order of offset.
        fields: &'static [Field],
    },
    /// One of several layouts, which a tag chooses. It is never part of another shape.
    Set {
        /// Shown to people.
        name: &'static str,
        /// As declared.
        kinds: &'static [Kind],
    },
}

/// One kind of message in a [`Shape::Set`].
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// Its variant.
    pub name: &'static str,
    /// What stands for it on the wire.
    pub tag: u16,
    /// What it carries.
    pub layout: Description,
}

impl Shape {
    pub(crate) const fn size(&self) -> usize {
        match *self {
            Shape::Scalar { size, .. } => size,
            Shape::Array { element, len } => element.size() * len,
            Shape::Struct { fields: [.., last], .. } => last.offset + last.shape.size(),
            Shape::Struct { .. } => 0,
            Shape::Named { inner, .. } => inner.size(),
            Shape::Set { mut kinds, .. } => {
                let mut longest = 0;
                while let [kind, rest @ ..] = kinds {
                    if kind.layout.size() > longest {
                        longest = kind.layout.size();
                    }
                    kinds = rest;
                }
                longest
            }
        }
    }

    /// The strictest alignment that any CPU gives this type.
    pub(crate) const fn align(&self) -> usize {
        match *self {
            Shape::Scalar { size, .. } => size,
            Shape::Array { element: inner, .. } | Shape::Named { inner, .. } => inner.align(),
            Shape::Set { .. } => 1,
            Shape::Struct { mut fields, .. } => {
                let mut widest = 1;
                while let [field, rest @ ..] = fields {
                    if field.shape.align() > widest {
                        widest = field.shape.align();
                    }
                    fields = rest;
                }
                widest
            }
        }
    }

    /// Feeds in the canonical text: `u32`, `[u8;4]` or `{a@0:u32,b@4:[u8;4],}`.
    pub(crate) const fn hash(&self, hash: Fnv) -> Fnv {
        match *self {
            Shape::Scalar { name, .. } => hash.text(name),
            Shape::Array { element, len } => {
                element.hash(hash.text("[")).text(";").number(len).text("]")
            }
            Shape::Named { inner, .. } => inner.hash(hash),
            Shape::Struct { fields, .. } => hash_fields(Fields::latest(fields), hash),
            // Its kinds are compared one by one.
            Shape::Set { .. } => hash.text("set"),
        }
    }

    /// What it is once the names of newtypes and enums have been taken off.
    pub(crate) const fn unnamed(&self) -> &Self {
        match self {
            Shape::Named { inner, .. } => inner.unnamed(),
            _ => self,
        }
    }

    /// What it is, or is an array of, likewise.
    pub(crate) const fn innermost(&self) -> &Self {
        match self.unnamed() {
            Shape::Array { element, .. } => element.innermost(),
            other => other,
        }
    }

    pub(crate) fn is_named(&self) -> bool {
        match self {
            Shape::Array { element, .. } => element.is_named(),
            _ => matches!(self, Shape::Named { .. }),
        }
    }

    /// Prints it without those names.
    pub(crate) fn plain(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self.unnamed() {
            Shape::Array { element, len } => {
                write!(f, "[{}; {len}]", &element.plain() as &dyn fmt::Display)
            }
            other => write!(f, "{other}"),
        })
    }
}

pub(crate) const fn hash_fields(mut fields: Fields, hash: Fnv) -> Fnv {
    let mut hash = hash.text("{");
    while let Some(field) = fields.advance() {
        hash = hash.text(field.name).text("@").number(field.offset).text(":");
        hash = field.shape.hash(hash).text(",");
    }
    hash.text("}")
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Scalar { name, .. }
            | Shape::Struct { name, .. }
            | Shape::Named { name, .. }
            | Shape::Set { name, .. } => f.write_str(name),
            Shape::Array { element, len } => write!(f, "[{element}; {len}]"),
        }
    }
}

/// 64-bit FNV-1a, chosen because it streams in a `const fn` and takes four lines in any language.
#[derive(Clone, Copy)]
pub(crate) struct Fnv(pub(crate) u64);

impl Fnv {
    pub(crate) const START: Self = Self(0xcbf2_9ce4_8422_2325);

    const fn byte(self, byte: u8) -> Self {
        Self((self.0 ^ byte as u64).wrapping_mul(0x100_0000_01b3))
    }

    pub(crate) const fn text(mut self, text: &str) -> Self {
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            self = self.byte(*byte);
            bytes = rest;
        }
        self
    }

    /// In decimal.
    pub(crate) const fn number(self, number: usize) -> Self {
        let leading = if number >= 10 { self.number(number / 10) } else { self };
        leading.byte(b'0' + (number % 10) as u8)
    }
}
