//! What only a card can confirm. `cargo xtask hw-test` runs these, one at a time.
//!
//! Each check has two ends. They are two threads on one card, or, with `BLUEBELL_LISTEN` on one
//! host and `BLUEBELL_PEER` on another, one thread on each.

mod data;
mod end;
mod litmus;
mod stream;
mod timeouts;
