//! Counters that one thread writes and any thread reads.
//!
//! Each worker, listener, queue pair, mailbox, fan-in, publisher and RPC endpoint counts what it does.
//! Its `stats()` gives a set of plain
//! numbers, and its `stats_reader()` a [`Reader`] that gives the same on another thread. Every such set
//!
//! - adds with `+` and [`Iterator::sum`], to total several queues;
//! - subtracts with `-`, to find what happened between two readings;
//! - prints as a table with `{}`;
//! - lists its names and values with `iter()`, for a metrics system.

mod counter;
mod define;
mod reader;
mod table;
#[cfg(test)]
mod tests;
mod trace;

pub(crate) use counter::Counter;
pub(crate) use define::statistics;
pub use reader::Reader;
pub(crate) use reader::Source;
pub(crate) use table::write_table;
pub(crate) use trace::trace;
