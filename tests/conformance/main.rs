//! The conformance suite. It runs unchanged on every rig; [`rig`] says how one is chosen.

mod bulk;
mod connect;
mod connect_cm;
mod connect_fork;
mod connect_sleep;
mod datagrams;
mod device_memory;
mod mailbox;
mod memory;
mod queue_batches;
mod queue_failures;
mod queue_limits;
mod queue_operations;
mod queue_sharing;
mod raw;
mod rig;
mod rpc;
mod snapshot;
#[path = "../common/task.rs"]
mod task;
mod timestamps;
mod windows;
