//! Several endpoints on one worker: nothing is stranded, cost follows what is ready, and waits sleep.

mod any;
mod closing;
#[cfg(target_arch = "x86_64")]
mod cost;
mod hooks;
mod keepalives;
mod leaks;
mod many;
mod mixture;
mod replay;
mod sharing;
mod support;
#[path = "../common/task.rs"]
mod task;
mod waits;
mod wakers;
