//! `cargo xtask differential`: tests/differential, with libmlx5 on the stand-in.

use std::path::Path;
use std::process::Command;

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
    Rig::build()?
        .commands(program)
        .iter_mut()
        .try_for_each(|test| workspace::run(test.args(arguments)))
}

/// The stand-in, and the C side of the comparison.
pub struct Rig(StandIn);

impl Rig {
    const REFERENCE: &str = "libreference.so";

    pub fn build() -> Result<Self> {
        let stand_in = StandIn::build()?;
        let mut gcc = gcc();
        gcc.args(["-shared", "-fPIC", "-o"]).arg(stand_in.path(Self::REFERENCE));
        gcc.arg(root().join("tests/differential/reference.c")).arg(stand_in.library());
        workspace::run(gcc.args(["-libverbs", "-lmlx5"]))?;
        Ok(Self(stand_in))
    }

    pub fn commands(&self, program: &Path) -> [Command; 2] {
        // libmlx5 reads these when a device is opened. The two do not interact, so two runs cover both.
        [("64", "1"), ("128", "0")].map(|(cqe_bytes, prefer_blueflame)| {
            let mut test = self.0.command(program);
            test.env("BLUEBELL_REFERENCE", self.0.path(Self::REFERENCE));
            test.env("MLX5_CQE_SIZE", cqe_bytes).env("MLX5_POST_SEND_PREFER_BF", prefer_blueflame);
            // The stand-in serves one thread at a time.
            test.args(["--ignored", "--test-threads=1"]);
            test
        })
    }
}
