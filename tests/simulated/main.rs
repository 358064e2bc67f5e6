//! The library on the stepped simulator, where a test decides what the card does and when.

mod auto_traits;
mod chaos;
mod doorbells;
mod faults;
mod fences;
mod hosts;
mod lifetimes;
mod queues;
mod support;
