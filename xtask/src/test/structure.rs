//! The check on how the crates depend on each other.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::workspace::{cargo, output};

/// The simulator is a witness only if it shares no code, and so no mistake, with the driver.
pub fn simulator_is_independent() -> Result<()> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        name: String,
        dependencies: Vec<Dependency>,
    }
    #[derive(Deserialize)]
    struct Dependency {
        name: String,
        path: Option<PathBuf>,
    }

    let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let Metadata { packages } = serde_json::from_str(&metadata)?;
    let simulator = packages.iter().find(|package| package.name == "bluebell-sim");
    for dependency in &simulator.context("the workspace has no bluebell-sim")?.dependencies {
        let ours = dependency.path.is_some() || packages.iter().any(|p| p.name == dependency.name);
        ensure!(!ours, "bluebell-sim depends on {}", dependency.name);
    }
    println!("bluebell-sim depends on no crate of the workspace.");
    Ok(())
}
