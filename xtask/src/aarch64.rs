//! `cargo xtask aarch64`: the `sim` rig, the hardware formats and the recorded layouts, built for
//! aarch64 and run under qemu-user.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{install, workspace};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
/// What the names of Debian's cross tools begin with.
pub const TOOL_PREFIX: &str = "aarch64-linux-gnu-";

pub const SUITES: [&[&str]; 2] = [
    &["--package", "bluebell-layouts", "--package", "bluebell-mlx5", "--tests"],
    &["--package", "bluebell", "--test", "conformance"],
];

/// It only runs the host's compiler, as the `sim` row already has.
const HOST_COMPILER_TEST: &str = "unsound_layouts_fail_the_build";

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Passed to the test programs
    #[arg(last = true)]
    test_arguments: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    for suite in SUITES {
        let mut test = cargo_test(suite, &["--", "--skip", HOST_COMPILER_TEST])?;
        workspace::run(test.args(&args.test_arguments))?;
    }
    Ok(())
}

pub fn cargo_test(suite: &[&str], options: &[&str]) -> Result<Command> {
    let mut test = cargo("test")?;
    test.args(suite).args(options).env_remove("BLUEBELL_RIG");
    Ok(test)
}

/// A cargo command that builds for aarch64, and runs what it built under qemu-user.
pub fn cargo(subcommand: &str) -> Result<Command> {
    install::debian(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user"])?;
    let mut cargo = if has_target()? { workspace::cargo() } else { conda_cargo()? };
    let variable = format!("CARGO_TARGET_{}", TARGET.to_uppercase().replace('-', "_"));
    cargo.env(format!("{variable}_LINKER"), format!("{TOOL_PREFIX}gcc"));
    cargo.env(format!("{variable}_RUNNER"), "qemu-aarch64 -L /usr/aarch64-linux-gnu");
    cargo.env("CARGO_TARGET_DIR", target()).args([subcommand, "--target", TARGET]);
    Ok(cargo)
}

/// A target directory of its own, since a build locks the whole of one.
pub fn target() -> PathBuf {
    workspace::target().join("aarch64")
}

fn has_target() -> Result<bool> {
    let mut rustc = Command::new("rustc");
    let libraries =
        workspace::output(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    Ok(Path::new(libraries.trim()).exists())
}

/// conda-forge's build of the oldest Rust that we support, so this checks that version too.
fn conda_cargo() -> Result<Command> {
    let version = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");
    let packages = [&*format!("rust={version}"), &*format!("rust-std-{TARGET}={version}")];
    let bin = install::conda("aarch64", &packages)?.join("bin");
    let mut cargo = Command::new(bin.join("cargo"));
    workspace::forget_package(cargo.current_dir(workspace::root()));
    cargo.env("RUSTC", bin.join("rustc")).env("RUSTDOC", bin.join("rustdoc"));
    Ok(cargo)
}
