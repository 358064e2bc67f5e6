//! `cargo xtask bench`: the CPU cost of bluebell beside its peers, on queues that libmlx5 made.

mod budget;
pub mod differential;
mod measure;
mod plot;
mod profile;
mod programs;
mod report;
mod stand_in;

use anyhow::{Result, ensure};
use serde::Serialize;

use programs::{Case, Programs};
use stand_in::StandIn;

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Only the rows whose "SHAPE/DRIVER" contains one of these; end one with `$` to match its end
    #[arg(conflicts_with_all = ["guard", "docs"])]
    rows: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Count instructions and skip the timed runs
    #[arg(long, conflicts_with = "docs")]
    counts: bool,
    /// Print every instruction that the chosen rows execute, and how often
    #[arg(long, requires = "rows", conflicts_with = "json")]
    profile: bool,
    /// Fail if a count is over benches/budget.txt, or a hot path allocates or enters the kernel
    #[arg(long, conflicts_with = "docs")]
    guard: bool,
    /// Rewrite the tables and the plot of docs/performance.md
    #[arg(long)]
    docs: bool,
}

impl Args {
    /// What CI runs.
    pub fn guard() -> Self {
        Self { guard: true, ..Self::default() }
    }

    fn selects(&self, case: &Case) -> bool {
        let name = format!("{case}$");
        self.rows.is_empty() || self.rows.iter().any(|wanted| name.contains(wanted))
    }
}

/// What one operation of one shape costs through one driver.
#[derive(Clone, Debug, Default, Serialize)]
struct Row {
    shape: String,
    driver: String,
    instructions: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ns: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_per_peer: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the benchmark's C drivers are written for x86_64");
    crate::install::debian(&["binutils"])?;
    let stand_in = StandIn::build()?;
    let wants_ucx = !args.guard && programs::ucx_case_names().any(|name| args.selects(&name));
    let programs = Programs::build(&stand_in, wants_ucx)?;
    let cases: Vec<Case> = programs.cases.iter().filter(|c| args.selects(c)).cloned().collect();
    ensure!(!cases.is_empty(), "no row matches {:?}", args.rows);

    eprintln!("checking and counting {} rows", cases.len());
    let mut rows = Vec::new();
    for (case, profile) in cases.iter().zip(measure::profiles(&stand_in, &cases)?) {
        if args.profile {
            print!("{case}\n{}", profile.listing(case.counted)?);
        }
        rows.push(Row {
            shape: case.shape.clone(),
            driver: case.driver.clone(),
            instructions: (profile.total() + case.counted / 2) / case.counted,
            version: case.version.clone(),
            ..Row::default()
        });
    }
    if !(args.counts || args.profile || args.guard) {
        eprintln!("timing, {} interleaved rounds", measure::ROUNDS);
        measure::time(&stand_in, &cases, &mut rows)?;
    }

    let machine = report::machine(&programs)?;
    if args.json {
        for row in &rows {
            println!("{}", serde_json::to_string(row)?);
        }
    } else {
        println!("{}\n{machine}", report::table(&rows));
    }
    if args.docs {
        report::write_docs(&rows, &machine)?;
    }
    if args.guard {
        measure::guard_hot_paths(&stand_in, &cases)?;
        budget::enforce(&rows)?;
        eprintln!("every count is within budget, and no hot path allocates or enters the kernel");
    }
    Ok(())
}
