//! The programs of `tests/no_std`. Had anything under them needed `std`, its panic handler would
//! clash with theirs; had anything under `bare` needed `alloc`, it would lack an allocator.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::soft_roce::{in_guest, with_guest};
use super::{LIMIT, Row};
use crate::{bounded, workspace};

pub const PROGRAMS: [&str; 2] = ["bare", "exchange"];

pub fn rows() -> Vec<Row> {
    let [bare, exchange] = PROGRAMS;
    vec![
        Row::new("no_std, no allocator", move |_| {
            bounded::run(&mut Command::new(build(bare)?), LIMIT)
        }),
        Row::new("rxe, no_std", move |bench| {
            let program = build(exchange)?;
            with_guest(bench, |lab| bounded::run(&mut in_guest(lab, &program), LIMIT))
        }),
    ]
}

fn build(program: &str) -> Result<PathBuf> {
    workspace::run(&mut cargo_build(program))?;
    Ok(workspace::target().join("debug").join(program))
}

/// Builds the package alone, so that no other turns on `std` in a crate that they share.
pub fn cargo_build(program: &str) -> Command {
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--package", "no-std-programs", "--features", program, "--bin", program]);
    cargo.args(["--config", "profile.dev.panic='abort'"]);
    cargo
}
