//! `hw-test` itself, on the simulator: it passes on a sound card, and fails on a faulty one.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::soft_roce::{in_guest, with_guest};
use super::{Bench, LIMIT, Row};
use crate::{bounded, install, workspace};

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("hw-test, simulated", passes_alone),
        Row::new("hw-test, simulated, with a peer", passes_with_a_peer),
        Row::new("hw-test notices corruption", |bench| notices(bench, "corrupt", "is wrong")),
        Row::new("hw-test notices loss", |bench| notices(bench, "drop", "is wrong")),
        Row::new("hw-test notices misordering", |bench| notices(bench, "misorder", "out of order")),
        Row::new("rxe, hw-test refuses", refuses_soft_roce),
    ]
}

/// A command that runs what follows under `bluebell sim`.
fn simulated(bench: &Bench, options: &[&str]) -> Result<Command> {
    install::debian(&["ibverbs-providers", "librdmacm1"])?;
    let mut command = Command::new(&bench.artifacts.tool);
    command.arg("sim").args(options).arg("--");
    Ok(command)
}

fn passes_alone(bench: &Bench) -> Result<()> {
    let report = workspace::target().join("hw-test-simulated.md");
    let mut command = simulated(bench, &[])?;
    command.arg(workspace::this_program()).args(["hw-test", "--report"]).arg(&report);
    bounded::run(&mut command, LIMIT)?;
    expect(&report, &["Result: passed (simulated", "BlueFlame", "libmlx5.so"])
}

fn passes_with_a_peer(bench: &Bench) -> Result<()> {
    const BOTH: &str = r#"
        "$0" hw-test --no-suite --listen "$1" --report "$2/listener.md" >/dev/null &
        "$0" hw-test --no-suite --peer "$1" --report "$2/client.md" && wait $!
    "#;
    let reports = tempfile::tempdir()?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = simulated(bench, &["--chaos", "--seed", "1"])?;
    command.args(["sh", "-c", BOTH]).arg(workspace::this_program());
    bounded::run(command.arg(address.to_string()).arg(reports.path()), LIMIT)?;
    ["listener.md", "client.md"].into_iter().try_for_each(|report| {
        expect(&reports.path().join(report), &["Result: passed (simulated", "another host"])
    })
}

/// The faulty card reports success throughout, so only a look at the data can catch it.
fn notices(bench: &Bench, fault: &str, complaint: &str) -> Result<()> {
    let report = tempfile::NamedTempFile::new()?;
    let mut command = simulated(bench, &["--sabotage", fault])?;
    command.arg(workspace::this_program()).args(["hw-test", "--fail-fast", "--report"]);
    // The report has the output, and showing it would look like a real failure.
    command.arg(report.path()).stdout(Stdio::null()).stderr(Stdio::null());
    let status = bounded::status(&mut command, LIMIT)?;
    ensure!(!status.success(), "hw-test passed on a card that was told to {fault} data");
    expect(report.path(), &["Result: FAILED", complaint])?;
    let report = fs::read_to_string(report)?;
    let line = report.lines().find(|line| line.contains(complaint)).unwrap_or_default();
    println!("On a card told to {fault} data, hw-test says: {line}");
    Ok(())
}

fn refuses_soft_roce(bench: &Bench) -> Result<()> {
    with_guest(bench, |lab| {
        let mut command = in_guest(lab, workspace::this_program());
        let output = command.arg("hw-test").output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(!output.status.success() && said.contains("not an mlx5"), "hw-test said: {said}");
        Ok(())
    })
}

fn expect(report: &Path, phrases: &[&str]) -> Result<()> {
    let report = fs::read_to_string(report)?;
    for phrase in phrases {
        ensure!(report.contains(phrase), "the report does not say {phrase:?}:\n{report}");
    }
    Ok(())
}
