//! The closing table of rows that passed, failed or were not run.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::install::Unavailable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Passed,
    Failed,
    NotRun,
}

#[derive(Debug)]
struct Line {
    name: String,
    outcome: Outcome,
    time: Duration,
    detail: String,
}

#[derive(Debug, Default)]
pub struct Table(Vec<Line>);

impl Table {
    pub fn run(&mut self, name: &str, row: impl FnOnce() -> Result<()>) {
        println!("\n==> {name}");
        let start = Instant::now();
        let result = row();
        let in_ci = env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"));
        let outcome = judge(&result, in_ci);
        let detail = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
        if outcome != Outcome::Passed {
            eprintln!("{name}: {detail}");
        }
        self.0.push(Line { name: name.into(), outcome, time: start.elapsed(), detail });
    }

    pub fn not_run(&mut self, name: &str, reason: &str) {
        let (outcome, time) = (Outcome::NotRun, Duration::ZERO);
        self.0.push(Line { name: name.into(), outcome, time, detail: reason.into() });
    }

    /// Prints the table, and fails if any row did.
    pub fn finish(self) -> Result<()> {
        let width = self.0.iter().map(|line| line.name.len()).max().unwrap_or(0);
        println!();
        for Line { name, outcome, time, detail } in &self.0 {
            let outcome = match outcome {
                Outcome::Passed => "passed",
                Outcome::Failed => "FAILED",
                Outcome::NotRun => "not run",
            };
            let (seconds, detail) = (time.as_secs(), detail.lines().next().unwrap_or(""));
            let text = format!("{name:width$}  {outcome:7}  {seconds:>4} s  {detail}");
            println!("{}", text.trim_end());
        }
        let count = |outcome| self.0.iter().filter(|line| line.outcome == outcome).count();
        let (passed, failed) = (count(Outcome::Passed), count(Outcome::Failed));
        println!("\nrows: {passed} passed, {failed} failed, {} skipped", count(Outcome::NotRun));
        ensure!(failed == 0, "not every row passed");
        ensure!(passed > 0, "nothing could be run");
        Ok(())
    }
}

fn judge(result: &Result<()>, in_ci: bool) -> Outcome {
    match result.as_ref().map_err(anyhow::Error::downcast_ref::<Unavailable>) {
        Ok(()) => Outcome::Passed,
        Err(Some(missing)) if !(in_ci && missing.required_in_ci) => Outcome::NotRun,
        Err(_) => Outcome::Failed,
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn a_rig_that_cannot_run_never_passes_and_fails_in_ci() {
        let missing = Err(Unavailable::because("no QEMU")).context("booting");
        assert_eq!(judge(&missing, false), Outcome::NotRun);
        assert_eq!(judge(&missing, true), Outcome::Failed);
        assert_eq!(judge(&Err(anyhow!("a test failed")), false), Outcome::Failed);
    }

    #[test]
    fn one_failed_row_fails_the_run() {
        let mut table = Table::default();
        table.run("good", || Ok(()));
        table.run("bad", || Err(anyhow!("a test failed")));
        assert!(table.finish().is_err());
    }
}
