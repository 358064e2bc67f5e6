//! `cargo xtask fuzz`: the targets in `tests/fuzz/` under libFuzzer, one after another.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::workspace::{self, cargo, output};

const TARGETS: [&str; 6] = ["handshake", "ring", "rpc", "outlasting", "simulator", "decode"];

/// Edge counters and traced comparisons, which need no nightly compiler, and every run-time check.
const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares \
    -Cdebug-assertions -Coverflow-checks -Copt-level=2";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The targets to run; all of them if none is named
    #[arg(value_name = "TARGET", value_parser = TARGETS)]
    targets: Vec<String>,
    /// The CPU time for each
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Run the targets on this one input, such as an earlier finding
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let directory = workspace::target().join("fuzz");
    let program = build(&directory)?;
    let mut failed = Vec::new();
    for target in TARGETS {
        if !args.targets.is_empty() && !args.targets.iter().any(|name| name == target) {
            continue;
        }
        let mut fuzzer = Command::new(&program);
        fuzzer.env("BLUEBELL_FUZZ_TARGET", target);
        if let Some(input) = &args.replay {
            workspace::run(fuzzer.arg(input))?;
            continue;
        }
        let corpus = directory.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        fuzzer.args(["-max_len=1024", "-len_control=20", "-timeout=60", "-print_final_stats=1"]);
        fuzzer.arg(format!("-artifact_prefix={}/{target}-", directory.display())).arg(corpus);
        println!("==> {target}");
        if !survives(fuzzer.spawn()?, args.seconds)? {
            failed.push(target);
        }
    }
    let directory = directory.display();
    ensure!(failed.is_empty(), "{} failed; the inputs are in {directory}", failed.join(", "));
    Ok(())
}

fn build(directory: &Path) -> Result<PathBuf> {
    // Naming the target keeps the flags from build scripts, which have no libFuzzer to call.
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut build = cargo();
    build.args(["build", "--package=bluebell-fuzz", "--features=libfuzzer", "--target"]);
    build.arg(host.trim()).arg("--target-dir").arg(directory);
    workspace::run(build.env("RUSTFLAGS", RUSTFLAGS).env("CARGO_INCREMENTAL", "0"))
        .context("libFuzzer needs a C++ compiler")?;
    Ok(directory.join(host.trim()).join("debug/bluebell-libfuzzer"))
}

/// libFuzzer's own limit is on the wall clock, which says little on a busy machine.
fn survives(mut fuzzer: Child, seconds: u64) -> Result<bool> {
    loop {
        if let Some(status) = fuzzer.try_wait()? {
            return Ok(status.success());
        }
        if cpu_seconds(&fuzzer)? >= seconds {
            // This has it print its figures and leave.
            kill_process(Pid::from_child(&fuzzer), Signal::USR1)?;
            return Ok(fuzzer.wait()?.success());
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn cpu_seconds(process: &Child) -> Result<u64> {
    // Linux counts in hundredths, and puts user and system time 12th and 13th after the name.
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let (_, fields) = stat.rsplit_once(") ").context("a process has a name")?;
    let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<u64>);
    Ok(ticks.sum::<Result<u64, _>>()? / 100)
}
