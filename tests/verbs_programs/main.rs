//! `bluebell sim`, seen from outside: how it treats a command, and what verbs programs find in it.

mod command;
mod hosts;
mod networks;
mod rdma_core;
mod running;

use std::process::{Command, Output};

use tempfile::{NamedTempFile, TempPath};

const TOOL: &str = env!("CARGO_BIN_EXE_bluebell");
const UNTIDY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/untidy-host.toml");

/// `bluebell sim FLAGS --`, to which the caller adds a command.
fn sim(flags: &[&str]) -> Command {
    let mut command = Command::new(TOOL);
    command.arg("sim").args(flags).arg("--");
    command
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs a command that must be refused, and returns why.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(2), ""), "{command:?}");
    text(&output.stderr)
}

/// A file with these contents, which lasts until it is dropped.
fn file(contents: impl AsRef<[u8]>) -> TempPath {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, contents).unwrap();
    path
}

/// Runs a command that must succeed.
#[track_caller]
fn succeeds(command: &mut Command) -> Output {
    let output = command.output().expect("the command starts");
    let (status, stdout, stderr) = (output.status, text(&output.stdout), text(&output.stderr));
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{stderr}");
    output
}
