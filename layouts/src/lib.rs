//! Wire formats, and compile-time checks for message layouts.
//!
//! [`layout!`] declares a type that means the same bytes on every CPU, and gives it a
//! [fingerprint](Layout::FINGERPRINT). A [`Record`] pins layouts in a checked-in file. A crate of message
//! types can depend on this one alone; `bluebell` re-exports all of it.
//!
//! The hidden modules hold bluebell's own formats. Their bytes are kept from release to release, and
//! their Rust names are not.
#![no_std]

#[cfg(feature = "std")]
extern crate std;

// Lets `layout!` name this crate the same way from inside and from outside.
extern crate self as bluebell_layouts;

#[cfg(target_endian = "big")]
compile_error!("layouts are little-endian on the wire, and big-endian CPUs are not supported");

mod agreement;
#[doc(hidden)]
pub mod broadcast;
mod check;
mod declare;
mod description;
mod entry;
mod field;
mod flag;
#[doc(hidden)]
pub mod handshake;
mod layout;
mod leaf;
#[doc(hidden)]
pub mod mailbox;
mod message;
mod record;
#[doc(hidden)]
pub mod resumable;
#[doc(hidden)]
pub mod rpc;
#[cfg(feature = "std")]
mod schema;
mod shape;
mod signature;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod span;
mod text;

pub use description::{ByteMap, Description};
pub use flag::Flag;
pub use layout::Layout;
pub use message::Message;
pub use record::{Breaking, Mismatch, Record};
#[cfg(feature = "std")]
pub use schema::{Schema, SchemaError};
#[doc(hidden)]
pub use signature::Signature;
pub use text::{Text, TextError};

/// Every format that bluebell puts on the wire. `layouts/wire.txt` pins it.
#[doc(hidden)]
pub const WIRE: Record<'static> = Record::of_groups(&[
    handshake::LAYOUTS,
    &[Signature::DESCRIPTION],
    mailbox::LAYOUTS,
    snapshot::LAYOUTS,
    rpc::LAYOUTS,
    &[span::RemoteSpan::DESCRIPTION],
    broadcast::LAYOUTS,
    resumable::LAYOUTS,
]);

/// What the expansion of [`layout!`] needs, and bluebell itself.
#[doc(hidden)]
pub mod __private {
    pub use crate::agreement::Difference;
    pub use crate::check::{Checked, check, check_size};
    pub use crate::entry::{Entries, Entry};
    pub use crate::field::{Field, place};
    pub use crate::message::{MAX_KINDS, Reader, Writer};
    pub use crate::shape::{Kind, Shape};
    pub use zerocopy;
}
