//! Wire formats, and compile-time checks for message layouts.
//!
//! [`layout!`] declares a type that means the same bytes on every CPU, and gives it a
//! [fingerprint](Layout::FINGERPRINT). A [`Record`] pins layouts in a checked-in file. A crate of message
//! types can depend on this one alone; `bluebell` re-exports all of it.
//!
//! The hidden modules hold bluebell's own formats. Their bytes are kept from release to release, and
//! their Rust names are not.
#![no_std]

// Lets `layout!` name this crate the same way from inside and from outside.
extern crate self as bluebell_layouts;

#[cfg(target_endian = "big")]
compile_error!("layouts are little-endian on the wire, and big-endian CPUs are not supported");

mod check;
mod declare;
mod description;
#[doc(hidden)]
pub mod handshake;
#[doc(hidden)]
pub mod mailbox;
mod record;
#[doc(hidden)]
pub mod rpc;
mod shape;
mod signature;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod span;

pub use declare::Layout;
pub use description::{ByteMap, Description};
pub use record::{Mismatch, Record};
#[doc(hidden)]
pub use signature::Signature;

/// Every format that bluebell puts on the wire. `layouts/wire.txt` pins it.
#[doc(hidden)]
pub const WIRE: Record<'static> = Record::of_groups(&[
    handshake::LAYOUTS,
    &[Signature::DESCRIPTION],
    mailbox::LAYOUTS,
    snapshot::LAYOUTS,
    rpc::LAYOUTS,
    &[span::RemoteSpan::DESCRIPTION],
]);

/// What the expansion of [`layout!`] needs.
#[doc(hidden)]
pub mod __private {
    pub use crate::check::check;
    pub use crate::shape::{Field, Shape};
    pub use zerocopy;
}
