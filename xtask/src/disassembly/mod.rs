//! `cargo xtask barriers`: checks the order of stores and barriers in the machine code, since no
//! simulator can see a missing barrier.
//!
//! The code is the benchmark's, which posts and polls as a user's would, with every cold path of the
//! library that it reaches. Debug information says what each load and store is for.

pub mod listing;
mod order;
mod steps;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::workspace::{self, output};
use crate::{aarch64, install};
use steps::Step;

const X86_64: &str = "x86_64-unknown-linux-gnu";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Cpu {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The CPUs to check
    #[arg(default_values = ["x86_64", "aarch64"])]
    cpus: Vec<Cpu>,
}

pub fn run(args: Args) -> Result<()> {
    args.cpus.into_iter().try_for_each(|cpu| check(cpu).with_context(|| format!("on {cpu:?}")))
}

pub fn check(cpu: Cpu) -> Result<()> {
    install::debian(&["binutils"])?;
    let program = build(cpu)?;
    let mut objdump = cpu.tool("objdump");
    if cpu == Cpu::X86_64 {
        objdump.args(listing::INTEL_SYNTAX);
    }
    let mut functions = listing::parse(&output(objdump.args(listing::OPTIONS).arg(&program))?);
    let steps = steps::classify(cpu, &mut functions, &program)?;

    for (function, steps) in functions.iter().zip(&steps) {
        if let Err((index, mistake)) = order::check(cpu, function, steps) {
            let context = &function.code[index.saturating_sub(24)..=index];
            let context: Vec<String> = context.iter().map(ToString::to_string).collect();
            bail!("{mistake}, in {}:\n{}", function.name, context.join("\n"));
        }
    }

    // A renamed function would hide its accesses from the check, so each kind must have been seen.
    let count = |wanted: fn(&Step) -> bool| steps.iter().flatten().filter(|s| wanted(s)).count();
    let doorbells = count(|step| *step == Step::SendRecord);
    let polls = count(|step| *step == Step::OwnerLoad);
    for access in [Step::WqeStore, Step::SendRecord, Step::ReceiveRecord, Step::ConsumerRecord]
        .into_iter()
        .chain([Step::OwnerLoad, Step::FieldLoad])
    {
        ensure!(steps.iter().flatten().any(|step| *step == access), "found no {access:?}");
    }
    ensure!(count(|step| matches!(step, Step::Register { .. })) > 0, "found no register store");

    for barrier in cpu.barriers() {
        let missed = functions.iter().zip(&steps).all(|(function, steps)| {
            let blank = |&step: &Step| if step == *barrier { Step::Other } else { step };
            order::check(cpu, function, &steps.iter().map(blank).collect::<Vec<_>>()).is_ok()
        });
        ensure!(!missed, "the check would pass with every {barrier:?} removed");
    }
    println!("{cpu:?}: {doorbells} doorbell sequences and {polls} polls are in order");
    Ok(())
}

/// Builds the benchmark. Line tables change no code, so its figures come from this build too.
pub fn build(cpu: Cpu) -> Result<PathBuf> {
    workspace::run(&mut cargo_build(cpu)?)?;
    let directory = match cpu {
        Cpu::Aarch64 => aarch64::target().join(aarch64::TARGET),
        Cpu::X86_64 => workspace::target().join(X86_64),
    };
    Ok(directory.join("release/bluebell-bench"))
}

pub fn cargo_build(cpu: Cpu) -> Result<Command> {
    let mut cargo = match cpu {
        Cpu::Aarch64 => aarch64::cargo("build")?,
        Cpu::X86_64 => {
            let mut cargo = workspace::cargo();
            cargo.args(["build", "--target", X86_64]);
            cargo
        }
    };
    cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only");
    cargo.args(["--quiet", "--release", "--package", "bluebell-bench"]);
    Ok(cargo)
}

impl Cpu {
    fn tool(self, name: &str) -> Command {
        Command::new(match self {
            Self::X86_64 => format!("x86_64-linux-gnu-{name}"),
            Self::Aarch64 => format!("{}{name}", aarch64::TOOL_PREFIX),
        })
    }

    /// What the order depends on. x86_64 keeps ordinary stores in order by itself, and loads too.
    fn barriers(self) -> &'static [Step] {
        match self {
            Self::X86_64 => &[Step::Flush, Step::OwnerLoad],
            Self::Aarch64 => &[Step::Flush, Step::LoadBarrier, Step::StoreBarrier],
        }
    }
}
