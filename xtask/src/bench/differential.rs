//! `cargo xtask differential`: tests/differential, with libmlx5 on the stand-in.

use std::path::Path;

use anyhow::Result;

use super::stand_in::{StandIn, gcc};
use crate::workspace::{self, Artifacts, root};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Passed to the test program
    #[arg(last = true)]
    test_arguments: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    check(Artifacts::build()?.test("differential")?, &args.test_arguments)
}

pub fn check(program: &Path, arguments: &[String]) -> Result<()> {
    let stand_in = StandIn::build()?;
    let reference = stand_in.path("libreference.so");
    let mut gcc = gcc();
    gcc.args(["-shared", "-fPIC", "-o"]).arg(&reference);
    gcc.arg(root().join("tests/differential/reference.c")).arg(stand_in.library());
    workspace::run(gcc.args(["-libverbs", "-lmlx5"]))?;

    // libmlx5 reads these when a device is opened. The two do not interact, so two runs cover both.
    for (cqe_bytes, prefer_blueflame) in [("64", "1"), ("128", "0")] {
        let mut test = stand_in.command(program);
        test.env("BLUEBELL_REFERENCE", &reference).env("MLX5_CQE_SIZE", cqe_bytes);
        test.env("MLX5_POST_SEND_PREFER_BF", prefer_blueflame);
        // The stand-in serves one thread at a time.
        workspace::run(test.args(["--ignored", "--test-threads=1"]).args(arguments))?;
    }
    Ok(())
}
