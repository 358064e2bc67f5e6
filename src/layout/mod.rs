//! Message types that are checked at compile time, and records that pin them.
//!
//! ```
//! use bluebell::layout::{Layout, Record};
//!
//! bluebell::layout! { struct Fill { order: u64, price: i64 } }
//!
//! let record = Record::new(&[Fill::DESCRIPTION]);
//! let checked_in = record.to_string();
//! record.check(&checked_in).unwrap();
//! ```

mod dialect;

pub(crate) use dialect::has_versions;

#[doc(hidden)]
pub use bluebell_layouts::{__declare, __private};
pub use bluebell_layouts::{
    Breaking, ByteMap, Description, Flag, Layout, Message, Mismatch, Record, Text, TextError,
};
#[cfg(feature = "std")]
pub use bluebell_layouts::{Schema, SchemaError};
pub use dialect::Dialect;

/// Declares [`Layout`]s, and sets of them. All implement `Copy`, `Debug` and `PartialEq`.
///
/// ```
/// bluebell::layout! {
///     pub struct OrderId(pub u64);
///     pub enum Side: u32 { Buy = 1, Sell = 2 }
///
///     pub struct Order {
///         pub id: OrderId,
///         #[was(limit)]
///         pub price: i64,
///         pub quantity: u32,
///         pub side: Side,
///         #[since(2, default = u64::MAX)]
///         pub expiry: u64,
///     }
///
///     /// Aligned for CPUs with 128-byte lines, and never to outgrow one.
///     #[must_use]
///     pub struct Fill where line = 128, slot = 128 {
///         pub order: OrderId,
///         #[at(8)]
///         pub venue: bluebell::layout::Text<8>,
///     }
///
///     /// A message set, for [`Messages`](bluebell::mailbox::Messages).
///     pub enum Request { New(Order) = 1, Cancel(OrderId) = 2 }
/// }
/// ```
///
/// The build fails, with one error that says what to change, on padding, on a field that is not itself a
/// layout (a pointer, `usize`, `bool`, an ordinary enum), on a field that is not where `#[at]` pins it, and
/// on a message that does not fit its `slot`.
///
/// If you have renamed the dependency, put `extern crate NAME as bluebell;` in your crate's root.
#[macro_export]
macro_rules! layout {
    ($($items:tt)*) => {
        $crate::layout::__declare! { "::bluebell::layout::__private::zerocopy" $($items)* }
    };
}
