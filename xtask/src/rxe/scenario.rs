//! Two-guest scenarios: the scripts in `tests/scenarios`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::guest::Name;
use super::lab::{Lab, SOCKET_VARIABLE};
use crate::bounded;
use crate::workspace::{self, Artifacts};

const LIMIT: Duration = Duration::from_secs(600);

fn directory() -> PathBuf {
    workspace::root().join("tests/scenarios")
}

/// The names of all scenarios.
pub fn names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory())? {
        let file = entry?.file_name();
        names.extend(file.to_string_lossy().strip_suffix(".sh").map(String::from));
    }
    names.sort();
    Ok(names)
}

/// Fails unless there is a scenario called `name`.
pub fn check_name(name: &str) -> Result<()> {
    let names = names()?;
    ensure!(names.iter().any(|n| n == name), "no scenario {name}; there are: {}", names.join(", "));
    Ok(())
}

/// Runs one scenario, with both guests up and a clean link.
pub fn run(lab: &Lab, artifacts: &Artifacts, name: &str) -> Result<()> {
    lab.boot(&[Name::A, Name::B])?;
    for guest in [Name::A, Name::B] {
        // This fails if the last scenario did not impair the link.
        let mut mend = lab.command(guest, "tc");
        mend.args(["qdisc", "del", "dev", "eth0", "root"]).env("PATH", super::search_path());
        mend.stdin(Stdio::null()).stderr(Stdio::null()).status()?;
    }

    let scratch = tempfile::tempdir_in(workspace::target())?;
    let mut bash = Command::new("bash");
    bash.args(["-c", include_str!("scenario.sh"), name])
        .arg(directory().join(format!("{name}.sh")))
        .current_dir(workspace::root())
        .env(SOCKET_VARIABLE, lab.socket())
        .env("PATH", super::search_path())
        .env("XTASK", workspace::this_program())
        .env("A", Name::A.address())
        .env("B", Name::B.address())
        .env("BLUEBELL", &artifacts.tool)
        .env("BLUEBELL_RIG", "rxe")
        .env("EXAMPLES", &artifacts.examples)
        .env("SCRATCH", scratch.path())
        .envs(artifacts.tests.iter().map(|test| (format!("TEST_{}", test.name), &test.path)));
    let status = bounded::status(&mut bash, LIMIT).inspect_err(|_| lab.show_consoles())?;
    if !status.success() {
        lab.show_consoles();
    }
    ensure!(status.success(), "the scenario failed: {status}");
    Ok(())
}
