//! The `release` row: a released bluebell, built from git history, as the peer of this code.
//!
//! Both ends are the program in `tests/release`, so building it twice also shows that a program
//! written against the release still compiles. The release's API record is held against ours too.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::{Bench, LIMIT};
use crate::install::{self, Unavailable};
use crate::{bounded, workspace};

const COMMIT: &str = "5475970df5c055efe999ce46ffde1b1a1b4dc68e";

/// The program's manifest. Its profile and its dependencies' features are the workspace's, so that the
/// dependencies that have been compiled already serve again.
const MANIFEST: &str = r#"
[workspace]

[package]
name = "released-peer"
edition = "2024"

[[bin]]
name = "released-peer"
path = MAIN

[dependencies]
bluebell = { path = "../sources" }
getrandom = { version = "0.4", features = ["std", "sys_rng"] }
socket2 = { version = "0.6", features = ["all"] }

[build-dependencies]
syn = { version = "3", features = ["full"] }

[profile.dev]
opt-level = 1
debug = "line-tables-only"
build-override = { opt-level = 0, debug = false }

[profile.dev.package]
bluebell.opt-level = 0
bluebell-layouts.opt-level = 0
bluebell-mlx5.opt-level = 0
bluebell-sys.opt-level = 0
released-peer.opt-level = 0
"#;

pub fn check(bench: &Bench) -> Result<()> {
    install::debian(&["git", "ibverbs-providers"])?;
    let directory = workspace::target().join("released").join(COMMIT);
    if !directory.exists() {
        check_out(&directory)?;
    }
    check_api_record(&directory.join("sources/api"))?;
    let (released, current) = (build(&directory)?, bench.artifacts.examples.join("release-peer"));
    for (role, ends) in [("responder", [&released, &current]), ("initiator", [&current, &released])]
    {
        println!("Release {COMMIT:.7} as the {role}:");
        let mut command = Command::new(&bench.artifacts.tool);
        // Stamped mailboxes need the order, and many rings the locked memory.
        command.args(["sim", "--placement", "in-order", "--unlimited-memlock", "--"]).args(ends);
        bounded::run(&mut command, LIMIT)?;
    }
    Ok(())
}

/// `cargo xtask api --record` accepts any change, so only the release's own record shows a line that has gone.
fn check_api_record(released: &Path) -> Result<()> {
    for entry in fs::read_dir(released)? {
        let entry = entry?;
        let file = Path::new("tests/api").join(entry.file_name());
        let theirs = fs::read_to_string(entry.path())?;
        let ours = fs::read_to_string(workspace::root().join(&file))?;
        let ours: BTreeSet<&str> = ours.lines().collect();
        let gone: Vec<&str> = theirs.lines().filter(|line| !ours.contains(line)).collect();
        ensure!(
            gone.is_empty(),
            "{} lacks released lines:\n  {}",
            file.display(),
            gone.join("\n  ")
        );
    }
    Ok(())
}

/// Builds the program against the release that is checked out in `directory`.
fn build(directory: &Path) -> Result<PathBuf> {
    let root = workspace::root();
    let package = directory.join("package");
    fs::create_dir_all(&package)?;
    let main = root.join("tests/release/src/main.rs");
    let manifest = MANIFEST.replace("MAIN", &format!("{main:?}"));
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock"))?;

    let mut cargo = workspace::cargo();
    cargo.args(["build", "--manifest-path"]).arg(package.join("Cargo.toml"));
    workspace::run(cargo.arg("--target-dir").arg(workspace::target()))?;
    Ok(workspace::target().join("debug/released-peer"))
}

/// Puts the release in `directory/sources`, whole or not at all.
fn check_out(directory: &Path) -> Result<()> {
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(workspace::root());
        git
    };
    let found = git().args(["cat-file", "-e", COMMIT]).stderr(Stdio::null()).status();
    if !found.is_ok_and(|status| status.success()) {
        return Err(Unavailable::because(format!(
            "release {COMMIT:.7} is not in this checkout's history; \
             in a shallow clone, run `git fetch --unshallow`"
        )));
    }
    let scratch = tempfile::tempdir_in(workspace::target())?;
    let (archive, unpacked) = (scratch.path().join("release.tar"), scratch.path().join("release"));
    workspace::run(git().args(["archive", "--prefix=sources/", COMMIT, "-o"]).arg(&archive))?;
    fs::create_dir(&unpacked)?;
    workspace::run(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(&unpacked))?;
    fs::create_dir_all(workspace::target().join("released"))?;
    Ok(fs::rename(unpacked, directory)?)
}
