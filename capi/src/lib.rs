//! bluebell for C and C++. cbindgen writes `include/bluebell.h` from this, comments and all.
//!
//! A pointer to one object arrives as an `Option` of a reference, so a null one is seen. The functions that
//! are `unsafe` take text or an array too, and their callers promise what `bluebell.h` says of those.
#![allow(non_camel_case_types, reason = "these are C's names")]
#![allow(unsafe_code, reason = "each function is exported; pointers are read in `arguments`")]
#![allow(clippy::missing_safety_doc, reason = "the header's preamble says it once for all")]

mod arguments;
pub mod broadcast;
pub mod connect;
pub mod endpoint;
pub mod fan_in;
pub mod layout;
pub mod mailbox;
pub mod memory;
pub mod options;
mod protocol;
pub mod queue;
pub mod rpc;
pub mod server;
mod short;
#[cfg(feature = "sim")]
pub mod simulator;
pub mod snapshot;
pub mod stats;
pub mod status;
pub mod worker;
