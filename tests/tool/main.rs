//! The `bluebell` tool, run as a user runs it.

mod decode;
mod decode_bad_input;
mod decode_messages;
mod doctor;
mod header;
mod logs;
mod perf;
mod statistics;
mod support;
