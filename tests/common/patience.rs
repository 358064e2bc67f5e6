//! Waiting, for the suites that run on more than one rig.

use bluebell::Worker;
use std::time::{Duration, Instant};

/// Long enough for an emulated guest on a busy host. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `poll` until it gives something.
#[track_caller]
pub fn wait<T>(worker: &Worker, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "nothing happened in {PATIENCE:?}");
        worker.relax();
    }
}
