//! What the C library needs beyond the public API. It is no part of that, and may change.

pub use crate::mailbox::dynamic::DynamicMailbox;
pub use crate::rpc::dynamic::{DynamicMethod, Opened};
