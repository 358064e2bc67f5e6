//! `cargo xtask hw-test`: the conformance suite and the hardware checks, on a ConnectX host.

mod facts;
mod report;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell::{DataPath, Device};

use self::report::{Report, Step};
use crate::workspace::{self, Artifacts};
use crate::{bounded, test};

/// How long the listening host waits for the other to build, and to start.
const PATIENCE: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The card to test [default: the one that BLUEBELL_DEVICE chooses, or else the best]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Send the traffic to another host, which runs `hw-test --listen` with the same IP:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = address, conflicts_with = "listen")]
    peer: Option<SocketAddr>,
    /// Be that other host, on this address of its own [default port: 7472]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Where to write the report [default: target/hw-test.md]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Leave out the conformance suite, which does not use the peer
    #[arg(long)]
    no_suite: bool,
    /// Stop at the first failure
    #[arg(long)]
    fail_fast: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse()
        .or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 7472)))
        .map_err(|_| "expected an IP address, with or without a port".into())
}

pub fn run(args: Args) -> Result<()> {
    let options = Device::options().path(DataPath::Direct);
    let device = args.device.iter().fold(options, |options, name| options.name(name)).open();
    let device = device.context("hw-test needs a ConnectX card")?;
    let path = args.report.clone().unwrap_or_else(|| workspace::target().join("hw-test.md"));
    let mut report = Report::new(device.info().simulated, facts::gather(&device, &args)?);
    // A report that cannot be written should not cost a whole run.
    report.write(&path)?;

    let steps = plan(&device, &args)?;
    report.expect(steps.iter().map(|(name, _)| name.clone()));
    for (name, mut command) in steps {
        command.env("BLUEBELL_RIG", "hardware").env("BLUEBELL_DEVICE", setting(&device, &args));
        let limit = if args.listen.is_some() { PATIENCE } else { test::LIMIT };
        println!("==> {name}");
        let step = perform_when_heard(&name, command.current_dir(workspace::root()), limit)?;
        println!("{}\n", step.output);
        let stop = args.fail_fast && !step.passed;
        report.add(step);
        report.write(&path)?;
        if stop {
            break;
        }
    }
    println!("\n{}\nThe report is {}", report.verdict(), path.display());
    ensure!(report.passed(), "hw-test failed");
    Ok(())
}

/// `BLUEBELL_DEVICE` for each step: this card, with the address and partition that the user has set.
fn setting(device: &Device, args: &Args) -> String {
    let users = std::env::var("BLUEBELL_DEVICE").unwrap_or_default();
    // As for any program that names its device, only the fabric's keys go with `--device`.
    let is_of_fabric =
        |item: &str| ["pkey", "global-header"].iter().any(|key| item.trim().starts_with(key));
    let kept = users.split(',').filter(|item| args.device.is_none() || is_of_fabric(item));
    kept.chain([&*device.info().name]).collect::<Vec<_>>().join(",")
}

/// The steps that involve the peer come first, so that the two hosts stay in step.
fn plan(device: &Device, args: &Args) -> Result<Vec<(String, Command)>> {
    let artifacts = Artifacts::build()?;
    let tool = if device.info().simulated { artifacts.tool.clone() } else { optimized_tool()? };
    let checks = artifacts.test("hardware")?;

    let mut steps = Vec::new();
    let list = workspace::output(Command::new(checks).args(["--list", "--ignored"]))?;
    for name in list.lines().filter_map(|line| line.strip_suffix(": test")) {
        let mut command = Command::new(checks);
        command.args(["--ignored", "--exact", "--nocapture", "--quiet", name]);
        command.envs(args.peer.map(|address| ("BLUEBELL_PEER", address.to_string())));
        command.envs(args.listen.map(|address| ("BLUEBELL_LISTEN", address.to_string())));
        steps.push((name.replace("::", ": ").replace('_', " "), command));
    }
    ensure!(!steps.is_empty(), "tests/hardware has no checks");
    for path in [DataPath::Direct, DataPath::Verbs] {
        steps.push((format!("latency and rate, {path} path"), perf(&tool, device, path, args)));
    }
    if device.info().timestamps {
        let mut timed = perf(&tool, device, DataPath::Direct, args);
        timed.args(args.listen.is_none().then_some("--timestamps"));
        steps.push(("latency by the card's timestamps".into(), timed));
    }
    if !args.no_suite {
        let mut doctor = Command::new(&tool);
        doctor.arg("doctor");
        steps.push(("doctor".into(), doctor));
        let mut suite = Command::new(artifacts.test("conformance")?);
        // Its ends are two contexts of this one card, whether or not there is a peer.
        suite.arg("--test-threads=2");
        steps.push((
            "conformance suite, with librdmacm, datagrams, timestamps and dma-bufs".into(),
            suite,
        ));
    }
    Ok(steps)
}

fn optimized_tool() -> Result<PathBuf> {
    let build = ["build", "--release", "--features", "cli", "--bin", "bluebell"];
    workspace::run(workspace::cargo().args(build))?;
    Ok(workspace::target().join("release/bluebell"))
}

fn perf(tool: &Path, device: &Device, path: DataPath, args: &Args) -> Command {
    let mut command = Command::new(tool);
    command.args(["perf", "--path", &path.to_string()]);
    command.args(["--models", "write-imm,read,send", "--sizes", "8,64,4K,1M"]);
    if device.info().simulated {
        command.args(["--iterations", "20"]);
    }
    command.args(args.listen.map(|address| format!("--listen={address}")));
    command.args(args.peer.map(|address| address.to_string()));
    command
}

/// The peer listens only once it has reached the same step, and `bluebell perf` does not wait.
fn perform_when_heard(name: &str, command: &mut Command, limit: Duration) -> Result<Step> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let step = perform(name, command, limit)?;
        if step.passed || !step.output.contains("Connection refused") || Instant::now() > deadline {
            return Ok(step);
        }
        thread::sleep(Duration::from_millis(200));
    }
}

fn perform(name: &str, command: &mut Command, limit: Duration) -> Result<Step> {
    let log = tempfile::NamedTempFile::new()?;
    let file = File::options().append(true).open(log.path())?;
    let start = Instant::now();
    let outcome = bounded::run(command.stdout(file.try_clone()?).stderr(file), limit);
    let mut output = String::from_utf8_lossy(&fs::read(log.path())?).trim().to_owned();
    if let Err(error) = &outcome {
        output += &format!("\n{error:#}");
    }
    Ok(Step { name: name.into(), passed: outcome.is_ok(), time: start.elapsed(), output })
}
