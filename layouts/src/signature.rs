//! How a handshake names a layout.

use core::fmt::{self, Write};

use crate::leaf::{Depth, Leaf};
use crate::shape::{Fnv, Shape};
use crate::{Description, Layout, layout};

layout! {
    /// A layout's fingerprint, with enough beside it to explain a mismatch.
    pub struct Signature {
        /// What peers compare.
        pub fingerprint: u64,
        /// The size in bytes.
        pub size: u64,
        /// The start of the type's name, filled up with zeros. Between ends that have
        /// [`CATALOGS`](crate::handshake::capability::CATALOGS), a sketch follows the first zero.
        pub name: [u8; 24],
    }
}

impl Signature {
    /// The signature of `T`, as the first release writes it.
    pub fn of<T: Layout>() -> Self {
        Self::unsketched(&T::DESCRIPTION)
    }

    fn unsketched(layout: &Description) -> Self {
        let mut name = [0; 24];
        // Running out of room only shortens the name.
        let _ = write!(Prefix(name.iter_mut()), "{}", layout.name());
        Self { fingerprint: layout.fingerprint(), size: layout.size() as u64, name }
    }

    /// The signature of a layout's first version, by which all its versions know each other.
    ///
    /// The room that its name leaves holds a sketch: for as many fields as fit, a byte that stands for the
    /// name and one for the type. That is all the room that a hello has, and lets a responder name a
    /// difference before it has set anything up.
    pub fn sketched(layout: &Description) -> Self {
        let layout = layout.at(1);
        let mut signature = Self::unsketched(&layout);
        if layout.kinds().is_some() {
            // A set has no sketch, and so leaves no room for one.
            signature.name.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
        }
        let start = signature.sketch_start();
        let mut pairs = signature.name[start..].as_chunks_mut().0.iter_mut();
        let _ = layout.try_each_leaf(Depth::Nested, &mut |leaf| {
            pairs.next().map(|pair| *pair = [digest(leaf.path), type_code(&leaf.shape)]).ok_or(())
        });
        signature
    }

    fn sketch_start(&self) -> usize {
        self.name.iter().position(|&byte| byte == 0).map_or(self.name.len(), |end| end + 1)
    }

    fn sketch(&self) -> &[[u8; 2]] {
        self.name[self.sketch_start()..].as_chunks().0
    }

    /// Where the layout of this signature differs from the peer's, if their sketches show that.
    pub fn difference(
        &self,
        layout: Description,
        theirs: &Self,
    ) -> Option<impl fmt::Display + use<>> {
        let pairs = self.sketch().iter().zip(theirs.sketch());
        let (index, (&ours, &theirs)) =
            pairs.enumerate().find(|(_, (ours, theirs))| ours != theirs || **ours == NO_FIELD)?;
        Some(fmt::from_fn(move |f| {
            let their_type = decode_type(theirs[1]);
            let found = layout.at(1).with_leaf(Depth::Nested, index, |leaf: &Leaf<'_>| {
                let (name, own) = (leaf.label, leaf.type_name());
                match theirs {
                    NO_FIELD => write!(f, "this end has `{name}: {own}` where the peer has no more fields"),
                    [same, _] if same == ours[0] => {
                        write!(f, "field `{name}` is {own} for this end and {their_type} for the peer")
                    }
                    _ => write!(f, "this end has `{name}: {own}` where the peer has another field, of {their_type}"),
                }
            });
            found.unwrap_or_else(|| match theirs {
                NO_FIELD => f.write_str("the fields seem the same, so compare `line` and `slot`"),
                _ => {
                    write!(f, "this end has no more fields where the peer has one of {their_type}")
                }
            })
        }))
    }
}

const NO_FIELD: [u8; 2] = [0; 2];

/// The types whose code is their place here, counting from 1.
const SCALARS: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "i8", "i16", "i32", "i64", "i128", "f32", "f64"];
/// Added to the length of a `[u8; N]` that is shorter than this.
const BYTES: u8 = 64;
/// Added to the digest of any other type.
const OTHER: u8 = 128;

fn type_code(shape: &Shape) -> u8 {
    let scalar = |shape: &Shape| match shape.unnamed() {
        Shape::Scalar { name, .. } => SCALARS.iter().position(|known| known == name),
        _ => None,
    };
    match *shape.unnamed() {
        Shape::Array { element, len } if scalar(element) == Some(0) && len < BYTES.into() => {
            BYTES + len as u8
        }
        _ => scalar(shape).map_or_else(|| OTHER | digest(shape.plain()), |place| place as u8 + 1),
    }
}

fn decode_type(code: u8) -> impl fmt::Display {
    fmt::from_fn(move |f| match (code, SCALARS.get(usize::from(code).wrapping_sub(1))) {
        (_, Some(name)) => f.write_str(name),
        (BYTES..OTHER, _) => write!(f, "[u8; {}]", code - BYTES),
        _ => f.write_str("an array type"),
    })
}

/// The bytes of the FNV-1a of what `text` prints, folded into one.
fn digest(text: impl fmt::Display) -> u8 {
    let mut hash = Fnv::START;
    let _ = write!(hash, "{text}");
    hash.0.to_le_bytes().into_iter().fold(0, |digest, byte| digest ^ byte)
}

impl Write for Fnv {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        *self = self.text(text);
        Ok(())
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name may come from a peer, and must not bring control characters to a terminal.
        let name = self
            .name
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
            .trim_ascii_end()
            .escape_ascii();
        write!(f, "{name} ({} bytes, fingerprint {:016x})", self.size, self.fingerprint)
    }
}

/// Keeps as much of what is written as it has room for.
struct Prefix<'a>(core::slice::IterMut<'a, u8>);

impl Write for Prefix<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().try_for_each(|byte| self.0.next().map(|slot| *slot = byte).ok_or(fmt::Error))
    }
}
