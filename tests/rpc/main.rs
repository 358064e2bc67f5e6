//! RPC on the stepped simulator, where a run replays exactly from its seed.

mod backlog;
mod budget;
mod chaos;
mod closing;
mod dynamic;
mod footprint;
mod heap;
mod limits;
mod sleeping;
mod slow_handlers;
mod stale_requests;
mod support;
#[path = "../common/task.rs"]
mod task;
mod turns;
mod versions;
mod zero_copy;
