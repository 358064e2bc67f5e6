//! A seeded sample of the mutants that cargo-mutants lists.

use std::collections::HashMap;
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::workspace::{self, cargo, output};

const VERSION: &str = "27.1.0";

/// The direct path, the queues, the worker, mailboxes and RPC.
const SCOPE: [&str; 7] =
    ["hw/mlx5/src", "src/backend", "src/queue", "src/work", "src/worker", "src/mailbox", "src/rpc"];

#[derive(Clone, Debug, Deserialize)]
pub struct Mutant {
    /// What turns it on.
    #[serde(skip)]
    pub id: usize,
    /// Its name without a line number, so that an edit elsewhere leaves it in the sample.
    #[serde(skip)]
    pub key: String,
    pub name: String,
    pub file: String,
    pub span: Span,
    pub replacement: String,
    pub genre: String,
    function: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Span {
    pub start: Position,
    pub end: Position,
}

/// Both count from 1, and the column in characters.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

pub fn draw(count: usize, seed: u64) -> Result<Vec<Mutant>> {
    let mut list = program()?;
    list.args(["mutants", "--list", "--json", "--package=bluebell", "--package=bluebell-mlx5"]);
    list.args(SCOPE.map(|directory| format!("--file={directory}/**")));
    list.args(["--exclude=**/tests.rs", "--exclude=**/tests/**"]);
    let mut mutants: Vec<Mutant> = serde_json::from_str(&output(&mut list)?)?;
    // A constant is worked out before any switch can be read.
    mutants.retain(|mutant| mutant.function.is_some());
    eprintln!("cargo-mutants lists {} mutants in functions", mutants.len());

    let mut alike = HashMap::<String, usize>::new();
    for mutant in &mut mutants {
        let change = mutant.name.split_once(' ').map_or("", |(_, change)| change);
        let key = format!("{}: {change}", mutant.file);
        let nth = alike.entry(key.clone()).and_modify(|nth| *nth += 1).or_default();
        mutant.key = format!("{key} #{nth}");
    }
    mutants.sort_by_cached_key(|mutant| xxh3_64_with_seed(mutant.key.as_bytes(), seed));
    mutants.truncate(count);
    mutants.iter_mut().zip(0..).for_each(|(mutant, id)| mutant.id = id);
    Ok(mutants)
}

fn program() -> Result<Command> {
    let prefix = workspace::target().join("mutants").join(VERSION);
    let program = prefix.join("bin/cargo-mutants");
    if !program.exists() {
        let mut install = cargo();
        install.args(["install", "--locked", "--debug", "cargo-mutants", "--version", VERSION]);
        workspace::run(install.arg("--root").arg(&prefix).env_remove("CARGO_TARGET_DIR"))?;
    }
    let mut command = Command::new(program);
    command.current_dir(workspace::root());
    Ok(command)
}
