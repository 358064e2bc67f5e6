//! `bluebell sim`, seen from outside: how it treats a command, and what verbs programs find in it.

mod command;
mod rdma_core;

use std::process::{Command, Output};

const TOOL: &str = env!("CARGO_BIN_EXE_bluebell");

/// `bluebell sim FLAGS --`, to which the caller adds a command.
fn sim(flags: &[&str]) -> Command {
    let mut command = Command::new(TOOL);
    command.arg("sim").args(flags).arg("--");
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs a command that must succeed.
#[track_caller]
fn succeeds(command: &mut Command) -> Output {
    let output = command.output().expect("the command starts");
    let (status, stdout, stderr) = (output.status, text(&output.stdout), text(&output.stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    output
}
