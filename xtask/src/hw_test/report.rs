//! The report that a user attaches to a bug, in Markdown.

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};

#[derive(Debug)]
pub struct Step {
    pub name: String,
    pub passed: bool,
    pub time: Duration,
    pub output: String,
}

#[derive(Debug)]
pub struct Report {
    simulated: bool,
    facts: Vec<(String, String)>,
    /// Every step's name, in order. Those past the end of `steps` have not run.
    expected: Vec<String>,
    steps: Vec<Step>,
}

impl Report {
    pub fn new(simulated: bool, facts: Vec<(String, String)>) -> Self {
        Self { simulated, facts, expected: Vec::new(), steps: Vec::new() }
    }

    pub fn expect(&mut self, names: impl Iterator<Item = String>) {
        self.expected.extend(names);
    }

    pub fn add(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn passed(&self) -> bool {
        let complete = !self.steps.is_empty() && self.steps.len() == self.expected.len();
        complete && self.steps.iter().all(|step| step.passed)
    }

    pub fn verdict(&self) -> String {
        let result = match self.steps.iter().all(|step| step.passed) {
            false => "FAILED",
            true if self.passed() => "passed",
            true => "unfinished",
        };
        let on =
            if self.simulated { "simulated: it says nothing of a card" } else { "on hardware" };
        format!("Result: {result} ({on})")
    }

    /// Called after every step, so that a host that hangs still leaves a report.
    pub fn write(&self, path: &Path) -> Result<()> {
        fs::write(path, self.to_string())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# bluebell hw-test\n\n{}\n\n| Host | |\n|---|---|", self.verdict())?;
        for (name, value) in &self.facts {
            writeln!(f, "| {name} | {} |", value.replace('|', "\\|"))?;
        }
        writeln!(f, "\n| Check | Result | Seconds |\n|---|---|---|")?;
        for Step { name, passed, time, .. } in &self.steps {
            let result = if *passed { "passed" } else { "FAILED" };
            writeln!(f, "| {name} | {result} | {:.1} |", time.as_secs_f64())?;
        }
        for name in self.expected.iter().skip(self.steps.len()) {
            writeln!(f, "| {name} | not run | |")?;
        }
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "\n## {}\n\n````\n{}\n````", step.name, step.output))
    }
}
