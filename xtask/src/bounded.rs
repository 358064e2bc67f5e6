//! Running a command with a time limit, and leaving none of its children behind.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::workspace::show;

/// Runs `command` with its output shown, and fails unless it succeeds within `limit`.
pub fn run(command: &mut Command, limit: Duration) -> Result<()> {
    let status = status(command, limit)?;
    ensure!(status.success(), "`{}` failed: {status}", show(command));
    Ok(())
}

/// Runs `command` to its end, then kills what it left running. Fails if it exceeds `limit`.
pub fn status(command: &mut Command, limit: Duration) -> Result<ExitStatus> {
    status_within(command, limit)?.with_context(|| {
        format!("{} did not end within {} s", command.get_program().display(), limit.as_secs())
    })
}

/// The same, but gives `None` if it exceeds `limit`.
pub fn status_within(command: &mut Command, limit: Duration) -> Result<Option<ExitStatus>> {
    let group = Group::new()?;
    let mut child = command
        .process_group(Pid::from_child(&group.0).as_raw_pid())
        .stdin(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep((start.elapsed() / 8).min(Duration::from_millis(20)));
    }
    drop(group);
    child.wait()?;
    Ok(None)
}

/// A process group whose leader kills it when its standard input closes. That also happens if
/// this program is interrupted or killed, which a `Drop` alone would miss.
struct Group(Child);

impl Group {
    fn new() -> Result<Self> {
        let mut leader = Command::new("sh");
        leader.args(["-c", "read _; kill -KILL 0"]).process_group(0).stdin(Stdio::piped());
        Ok(Self(leader.spawn().context("cannot run sh")?))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.0.wait();
    }
}
