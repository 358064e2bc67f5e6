//! `cargo xtask memcheck`: the `sim` rig and the tests on the stepped simulator, under valgrind.
//!
//! The simulated card is a thread of the test, so valgrind checks its DMA as well as the library.

use std::time::Duration;

use anyhow::Result;

use crate::{bounded, install, workspace};

const SUITES: [&str; 2] = ["conformance", "simulated"];

const VALGRIND: &[&str] = &[
    "valgrind",
    "--quiet",
    "--error-exitcode=1",
    // It runs one thread at a time, and a thread that polls would otherwise starve the card's.
    "--fair-sched=yes",
    // Tests forget queue pairs on purpose. Leaks have tests of their own, which count objects.
    "--leak-check=no",
];

/// It only turns a hang into a failure.
const LIMIT: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Passed to the test programs
    #[arg(last = true)]
    test_arguments: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    install::debian(&["valgrind"])?;
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).env_remove("BLUEBELL_RIG");
    cargo.arg("--config").arg(format!("target.'cfg(unix)'.runner = {VALGRIND:?}"));
    cargo.args(SUITES.iter().flat_map(|suite| ["--test", suite]));
    bounded::run(cargo.args(["--", "--test-threads=1"]).args(args.test_arguments), LIMIT)
}
