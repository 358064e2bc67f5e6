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

#[doc(hidden)]
pub use bluebell_layouts::{__declare, __private};
pub use bluebell_layouts::{ByteMap, Description, Layout, Mismatch, Record};

/// Declares structs that implement [`Layout`], `Copy`, `Debug` and `PartialEq`.
///
/// ```
/// bluebell::layout! {
///     pub struct Order { pub id: u64, pub price: i64, pub quantity: u32, pub side: u32 }
///
///     /// Aligned for CPUs with 128-byte lines, and never to outgrow one.
///     #[must_use]
///     pub struct Fill where line = 128, slot = 128 {
///         pub order: Order,
///         #[at(24)]
///         pub venue: [u8; 8],
///     }
/// }
/// ```
///
/// The build fails, with a message that says what to change, on padding, on a field that is not
/// itself a layout (a pointer, `usize`, `bool`, an enum), on a field that is not where `#[at]` pins
/// it, and on a message that does not fit its `slot`.
///
/// If you have renamed the dependency, put `extern crate NAME as bluebell;` in your crate's root.
#[macro_export]
macro_rules! layout {
    ($($structs:tt)*) => {
        $crate::layout::__declare! { "::bluebell::layout::__private::zerocopy" $($structs)* }
    };
}
