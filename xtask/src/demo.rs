//! `cargo xtask demo`, which runs `examples/demo.rs`, and the test of it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::workspace;

const MEMORY_LIMIT_KIB: u64 = 64 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to send [default: the demo's own source]
    file: Option<PathBuf>,
    /// Where the receiver writes its copy
    #[arg(long, value_name = "COPY")]
    out: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    // A guest is far too slow to compile, so `cargo xtask rxe` has built it on the host.
    if env::var_os("BLUEBELL_RIG").is_none_or(|rig| rig != "rxe") {
        build()?;
    }
    let mut demo = Command::new(workspace::target().join("debug/examples/demo"));
    if let Some(out) = args.out {
        demo.arg("--out").arg(out);
    }
    Err(demo.arg("--").args(args.file).exec()).context("cannot run the demo")
}

/// Builds it with the features that the tests use, so that nothing is compiled twice.
pub fn build() -> Result<()> {
    workspace::run(workspace::cargo().args(["build", "--workspace", "--example", "demo"]))
}

/// Copies an empty file, a text file and 1 GiB of random bytes, and tries some bad arguments.
pub fn test(examples: &Path) -> Result<()> {
    let (demo, scratch) = (examples.join("demo"), tempfile::tempdir_in(workspace::target())?);
    let [empty, text, random, copy, report] =
        ["empty", "text", "random", "copy", "report"].map(|name| scratch.path().join(name));
    File::create(&empty)?;
    fs::copy(workspace::root().join("LICENSE-APACHE"), &text)?;
    io::copy(&mut File::open("/dev/urandom")?.take(1 << 30), &mut File::create(&random)?)?;

    for file in [&empty, &text, &random] {
        let mut command = Command::new(&demo);
        let peak =
            peak_memory(command.arg(file).arg("--out").arg(&copy).stdout(File::create(&report)?))?;
        workspace::run(Command::new("cmp").args([file, &copy]))?;
        let said = fs::read_to_string(&report)?;
        let direct = said.contains("Path      direct") && said.contains("Doorbell  BlueFlame");
        ensure!(direct || !said.contains("Using the simulator"), "the demo said:\n{said}");
        if file == &random {
            println!("1 GiB was copied in {peak} KiB of memory");
            ensure!((1..MEMORY_LIMIT_KIB).contains(&peak), "the limit is {MEMORY_LIMIT_KIB} KiB");
        }
    }

    for (file, out, complaint) in [
        (&*text, &*text, "would overwrite"),
        (scratch.path(), &copy, "is a directory"),
        (&scratch.path().join("missing"), &copy, "cannot open"),
        (&text, &empty.join("copy"), "cannot create"),
    ] {
        let output = Command::new(&demo).arg(file).arg("--out").arg(out).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            !output.status.success() && said.contains(complaint),
            "expected {complaint:?}: {said}"
        );
    }
    Ok(())
}

/// Runs `command`, and returns the last high-water mark of its resident memory that was seen, in KiB.
fn peak_memory(command: &mut Command) -> Result<u64> {
    let (mut child, start, mut peak) = (command.spawn()?, Instant::now(), 0);
    while start.elapsed() < TIME_LIMIT {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let mark = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak = mark.map_or(Ok(peak), |mark| mark.trim().parse())?;
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the demo failed: {status}");
            return Ok(peak);
        }
        thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    bail!("the demo did not end within {TIME_LIMIT:?}")
}
