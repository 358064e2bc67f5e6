//! How a handshake names a layout.

use core::fmt::{self, Write};

use crate::{Layout, layout};

layout! {
    /// A layout's fingerprint, with enough beside it to explain a mismatch.
    pub struct Signature {
        /// What peers compare.
        pub fingerprint: u64,
        /// The size in bytes.
        pub size: u64,
        /// The start of the type's name, filled up with zeros.
        pub name: [u8; 24],
    }
}

impl Signature {
    /// The signature of `T`.
    pub fn of<T: Layout>() -> Self {
        let mut name = [0; 24];
        // Running out of room only shortens the name.
        let _ = write!(Prefix(name.iter_mut()), "{}", T::DESCRIPTION.name());
        Self { fingerprint: T::FINGERPRINT, size: size_of::<T>() as u64, name }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name may come from a peer, and must not bring control characters to a terminal.
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii();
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
