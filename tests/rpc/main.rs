//! RPC on the stepped simulator, where a run replays exactly from its seed.

mod chaos;
mod closing;
mod heap;
mod limits;
mod sleeping;
mod stale_requests;
mod support;
#[path = "../common/task.rs"]
mod task;
