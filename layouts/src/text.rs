//! Text of a fixed size.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::str::{FromStr, Utf8Error};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Layout;
use crate::shape::Shape;

/// Up to `N` bytes of UTF-8. As in C, it ends at the first zero byte, and what follows does not count.
///
/// A peer can send any bytes, so [`as_str`](Self::as_str) checks them. Printing it escapes control
/// characters, and bytes that are not UTF-8.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Text<const N: usize>([u8; N]);

/// Why a string cannot be a [`Text`]. It is never cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextError {
    /// It has too many bytes.
    TooLong {
        /// How many.
        len: usize,
        /// The most that fit.
        max: usize,
    },
    /// It has a zero byte, at which it would seem to end.
    Nul {
        /// Where.
        at: usize,
    },
}

impl<const N: usize> Text<N> {
    /// `text`, filled up with zeros.
    pub const fn new(text: &str) -> Result<Self, TextError> {
        let (text, mut bytes, mut at) = (text.as_bytes(), [0; N], 0);
        if text.len() > N {
            return Err(TextError::TooLong { len: text.len(), max: N });
        }
        while at < text.len() {
            if text[at] == 0 {
                return Err(TextError::Nul { at });
            }
            bytes[at] = text[at];
            at += 1;
        }
        Ok(Self(bytes))
    }

    /// The text, if it is UTF-8.
    #[inline]
    pub fn as_str(&self) -> Result<&str, Utf8Error> {
        str::from_utf8(self.content())
    }

    /// The bytes before the first zero.
    #[inline]
    pub fn content(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl<const N: usize> Layout for Text<N> {
    const SHAPE: &'static Shape =
        &Shape::Named { name: "Text", inner: <[u8; N]>::SHAPE, values: &[] };
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> FromStr for Text<N> {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        Self::new(text)
    }
}

impl<const N: usize> TryFrom<&str> for Text<N> {
    type Error = TextError;

    fn try_from(text: &str) -> Result<Self, TextError> {
        Self::new(text)
    }
}

impl<const N: usize> PartialEq for Text<N> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.content() == other.content()
    }
}

impl<const N: usize> PartialEq<&str> for Text<N> {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        self.content() == other.as_bytes()
    }
}

impl<const N: usize> Eq for Text<N> {}

impl<const N: usize> PartialOrd for Text<N> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const N: usize> Ord for Text<N> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.content().cmp(other.content())
    }
}

impl<const N: usize> Hash for Text<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.content().hash(state);
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Ok(text) = self.as_str()
            && !text.contains(char::is_control)
        {
            return f.pad(text);
        }
        self.content().utf8_chunks().try_for_each(|chunk| {
            write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
        })
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Ok(text) => text.fmt(f),
            Err(_) => write!(f, "b\"{}\"", self.content().escape_ascii()),
        }
    }
}

impl fmt::Display for TextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong { len, max } => {
                write!(f, "the text has {len} bytes, and at most {max} fit")
            }
            Self::Nul { at } => write!(f, "the text has a zero byte at offset {at}"),
        }
    }
}

impl core::error::Error for TextError {}
