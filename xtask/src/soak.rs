//! `cargo xtask soak`: the program in `tests/soak/`, in a release build.

use anyhow::Result;

use crate::workspace;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// `--help` lists them
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    options: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut cargo = workspace::cargo();
    workspace::run(
        cargo.args(["run", "--release", "--package=bluebell-soak", "--"]).args(args.options),
    )
}
