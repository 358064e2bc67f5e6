//! `cargo xtask api`: the public API against its record in `tests/api/`.

mod listing;
mod rustdoc;
mod syntax;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use self::listing::Listing;
use crate::c::abi;
use crate::workspace;

/// The crates whose API is promised.
const PROMISED: [&str; 3] = ["bluebell", "bluebell_layouts", "bluebell_mlx5"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Accept the API as it is now, and rewrite its record
    #[arg(long)]
    record: bool,
}

pub fn run(args: Args) -> Result<()> {
    let crates = rustdoc::describe_workspace()?;
    let mut complaints = Vec::new();
    abi::check_header(args.record)?;
    let mut listings = vec![("c", Listing { lines: abi::listing()?, faults: BTreeSet::new() })];
    for name in PROMISED {
        listings.push((name, Listing::of(name, &crates)?));
    }
    for (name, Listing { lines, faults }) in listings {
        let file = format!("tests/api/{}.txt", name.replace('_', "-"));
        let path = workspace::root().join(&file);
        if args.record {
            fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>())?;
        }
        let recorded = fs::read_to_string(path).with_context(|| format!("cannot read {file}"))?;
        let recorded: BTreeSet<String> = recorded.lines().map(Into::into).collect();
        let gone = "is gone or changed, which breaks programs";
        complaints.extend(section(&format!("What {file} promises {gone}"), &recorded - &lines));
        let new = "if it is to be kept for good, pass --record";
        complaints.extend(section(&format!("Not in {file}; {new}"), &lines - &recorded));
        complaints.extend(section(&format!("Not fit for {name}'s API"), faults));
        println!("{name} has {} public items and implementations.", lines.len());
    }
    ensure!(complaints.is_empty(), "the public API is not as promised.\n{}", complaints.join("\n"));
    println!("They agree with tests/api/.");
    Ok(())
}

/// Fails if the API differs from its record.
pub fn check() -> Result<()> {
    run(Args { record: false })
}

fn section(heading: &str, lines: BTreeSet<String>) -> Option<String> {
    let lines = Vec::from_iter(lines);
    (!lines.is_empty()).then(|| format!("{heading}:\n  {}", lines.join("\n  ")))
}
