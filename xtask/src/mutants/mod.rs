//! `cargo xtask mutants`: how many of cargo-mutants' changes to the code the tests notice.
//!
//! Building the tests once for each mutant would take a day. So the whole sample is woven into one copy of the
//! tree, each mutant behind a switch, and a mutant meets only the tests that reach it.

mod sample;
mod suite;
mod tree;
mod weave;

use anyhow::{Result, ensure};

use self::suite::{Suite, Verdict};
use self::tree::Tree;

/// The share of the mutants that compile which the tests must catch.
const REQUIRED_PERCENT: usize = 90;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Try only the sampled mutants whose names contain one of these
    #[arg(value_name = "NAME")]
    only: Vec<String>,
    /// How many mutants to draw
    #[arg(long, default_value_t = 520)]
    sample: usize,
    /// Which sample
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Skip the mutants that the last run caught
    #[arg(long)]
    iterate: bool,
}

pub fn run(args: Args) -> Result<()> {
    let sample = sample::draw(args.sample, args.seed)?;
    let tree = Tree::copy()?;
    let viable = tree.weave(&sample)?;
    eprintln!("{} of the {} mutants compile", viable.len(), sample.len());
    let suite = Suite::trace(&tree)?;

    let mut caught = if args.iterate { tree.caught_before() } else { Vec::new() };
    caught.retain(|key| viable.iter().any(|mutant| mutant.key == *key));
    let is_chosen =
        |name: &str| args.only.is_empty() || args.only.iter().any(|it| name.contains(it));
    let due = viable.iter().filter(|it| is_chosen(&it.name) && !caught.contains(&it.key));
    let due: Vec<_> = due.collect();
    let verdicts = suite::in_parallel(&due, |mutant| {
        let verdict = suite.try_mutant(mutant.id)?;
        println!("{}: {verdict}", mutant.name);
        Ok(verdict)
    })?;

    let tried = caught.len() + due.len();
    for (mutant, verdict) in due.iter().zip(verdicts) {
        if let Verdict::Failed(_) | Verdict::Hung(_) = verdict {
            caught.push(mutant.key.clone());
        }
    }
    tree.remember_caught(&caught)?;
    println!("{} of {tried} mutants were caught", caught.len());
    ensure!(caught.len() * 100 >= tried * REQUIRED_PERCENT, "that is under {REQUIRED_PERCENT}%");
    Ok(())
}
