//! The structure of a type, and the hash that identifies it.

use core::fmt;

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
    /// Named fields in order, with no gaps.
    Struct {
        /// Shown to people, and left out of the fingerprint.
        name: &'static str,
        /// In order of offset.
        fields: &'static [Field],
    },
}

/// One field of a [`Shape::Struct`].
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// As declared.
    pub name: &'static str,
    /// Where the compiler put it.
    pub offset: usize,
    /// Where `#[at]` wants it.
    pub pinned: Option<usize>,
    /// Its type.
    pub shape: &'static Shape,
}

impl Shape {
    pub(crate) const fn size(&self) -> usize {
        match *self {
            Shape::Scalar { size, .. } => size,
            Shape::Array { element, len } => element.size() * len,
            Shape::Struct { fields: [.., last], .. } => last.offset + last.shape.size(),
            Shape::Struct { .. } => 0,
        }
    }

    /// The strictest alignment that any CPU gives this type.
    pub(crate) const fn align(&self) -> usize {
        match *self {
            Shape::Scalar { size, .. } => size,
            Shape::Array { element, .. } => element.align(),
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
            Shape::Struct { mut fields, .. } => {
                let mut hash = hash.text("{");
                while let [field, rest @ ..] = fields {
                    hash = hash.text(field.name).text("@").number(field.offset).text(":");
                    hash = field.shape.hash(hash).text(",");
                    fields = rest;
                }
                hash.text("}")
            }
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Scalar { name, .. } | Shape::Struct { name, .. } => f.write_str(name),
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
