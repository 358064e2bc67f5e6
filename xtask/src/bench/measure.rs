//! The passes over a row: checked, counted, timed and guarded.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::Row;
use super::profile::Profile;
use super::programs::Case;
use super::stand_in::StandIn;
use crate::workspace::{output, run};

pub const ROUNDS: usize = 11;

/// The status with which benches/src/guard.rs reports an allocation.
const ALLOCATED: i32 = 3;

fn command(stand_in: &StandIn, case: &Case, mode: &str) -> Command {
    let mut command = stand_in.command(&case.program);
    command.args([&case.driver, &case.shape, mode]);
    command
}

/// Checks and counts each case, on every core: load changes no count.
pub fn profiles(stand_in: &StandIn, cases: &[Case]) -> Result<Vec<Profile>> {
    let mut profiles = Vec::new();
    for cases in cases.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let start = |case| {
                scope.spawn(move || check(stand_in, case).and_then(|()| count(stand_in, case)))
            };
            let runs: Vec<_> = cases.iter().map(start).collect();
            profiles.extend(runs.into_iter().map(|run| run.join().expect("a run does not panic")));
        });
    }
    profiles.into_iter().collect()
}

/// Confirms that the loop does the work that its shape names.
fn check(stand_in: &StandIn, case: &Case) -> Result<()> {
    run(&mut command(stand_in, case, "check")).with_context(|| format!("{case} failed its check"))
}

/// Counts what the loop executes once it is warm. benches/stand_in/measure.c has the two toggles.
fn count(stand_in: &StandIn, case: &Case) -> Result<Profile> {
    let counts = stand_in.path(format!("{}-{}.callgrind", case.shape, case.driver));
    output(
        stand_in
            .command("valgrind")
            .args(["--quiet", "--tool=callgrind", "--instr-atstart=no"])
            .args(["--toggle-collect=stand_in_counted", "--toggle-collect=stand_in_execute*"])
            .args(Profile::FORMAT)
            .arg(format!("--callgrind-out-file={}", counts.display()))
            .arg(&case.program)
            .args([&case.driver, &case.shape, &case.counted.to_string()]),
    )?;
    let profile = Profile::parse(&fs::read_to_string(counts)?);
    ensure!(profile.total() >= case.counted, "callgrind did not count {case}");
    Ok(profile)
}

#[derive(Deserialize)]
struct Timing {
    ns: f64,
    bytes_per_peer: Option<u64>,
}

/// Each round runs every row once, so that a slow spell of the machine falls on all alike.
pub fn time(stand_in: &StandIn, cases: &[Case], rows: &mut [Row]) -> Result<()> {
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for ((case, row), times) in cases.iter().zip(&mut *rows).zip(&mut times) {
            let printed = output(&mut command(stand_in, case, &case.timed.to_string()))?;
            let timing: Timing = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
            times.push(timing.ns);
            row.bytes_per_peer = timing.bytes_per_peer;
        }
    }
    for (row, mut times) in rows.iter_mut().zip(times) {
        times.sort_by(f64::total_cmp);
        row.ns = Some(times[ROUNDS / 2]);
    }
    Ok(())
}

/// Runs every loop of ours with allocation and system calls forbidden.
pub fn guard_hot_paths(stand_in: &StandIn, cases: &[Case]) -> Result<()> {
    let offence = |case: &Case, mode| {
        let status = command(stand_in, case, mode).status()?;
        Ok(match (status.code(), status.signal()) {
            (Some(0), _) => None,
            (Some(ALLOCATED), _) => Some("allocates"),
            (_, Some(libc::SIGSYS)) => Some("makes a system call"),
            _ => bail!("the guard could not run {case}: {status}"),
        })
    };
    let hot: Vec<&Case> = cases.iter().filter(|case| case.driver.starts_with("bluebell")).collect();
    let first = hot.first().context("no row is a hot path")?;
    for (mode, planted) in [("guard+alloc", "allocates"), ("guard+syscall", "makes a system call")]
    {
        ensure!(offence(first, mode)? == Some(planted), "the guard missed a loop that {planted}");
    }
    for case in hot {
        if let Some(offence) = offence(case, "guard")? {
            bail!("{case} {offence}; see where with `cargo xtask bench --profile '{case}$'`");
        }
    }
    Ok(())
}
