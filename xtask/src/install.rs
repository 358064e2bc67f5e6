//! Installing what a rig needs, after saying so.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{fmt, fs, io};

use anyhow::Result;

use crate::workspace::{self, run};

/// The error of a check that cannot run on this host. It is reported as not run, not as failed.
#[derive(Debug)]
pub struct Unavailable {
    /// What is missing.
    pub reason: String,
    /// Whether CI must have it. Debian cannot supply micromamba, so CI goes on without that.
    pub required_in_ci: bool,
}

impl Unavailable {
    /// An error that says what is missing.
    pub fn because(reason: impl Into<String>) -> anyhow::Error {
        Self { reason: reason.into(), required_in_ci: true }.into()
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Unavailable {}

/// Makes sure that these Debian packages are installed.
pub fn debian(packages: &[&str]) -> Result<()> {
    if !has_program("apt-get") {
        let wanted = packages.join(" ");
        eprintln!("note: no apt-get here; assuming this host has its own builds of: {wanted}");
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    eprintln!("Installing with apt-get: {names}");
    update_package_lists()
        .and_then(|()| run(apt_get().args(["install", "--no-install-recommends"]).args(&missing)))
        .map_err(|error| Unavailable::because(format!("cannot install {names}: {error:#}")))
}

/// Runs `apt-get update`.
pub fn update_package_lists() -> Result<()> {
    run(apt_get().arg("update"))
}

/// Makes a conda-forge environment of `specs` under the target directory, and returns its prefix.
pub fn conda(name: &str, specs: &[&str]) -> Result<PathBuf> {
    let prefix = workspace::target().join("conda").join(name);
    let (record, wanted) = (prefix.join("bluebell-specs"), specs.join(" "));
    if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(prefix);
    }
    if !has_program("micromamba") {
        let reason = format!("needs micromamba, to install {wanted}");
        return Err(Unavailable { reason, required_in_ci: false }.into());
    }
    eprintln!("Installing with micromamba into {}: {wanted}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(specs)
        .stdout(io::stderr()))
    .map_err(|error| Unavailable::because(format!("cannot install {wanted}: {error:#}")))?;
    fs::write(record, wanted)?;
    Ok(prefix)
}

/// Whether `name` is on the search path.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}\n", package])
        .stderr(Stdio::null())
        .output()
        .is_ok_and(|output| {
            String::from_utf8_lossy(&output.stdout).lines().any(|status| status == "installed")
        })
}

fn apt_get() -> Command {
    let mut command =
        Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=300"]);
    // Standard output belongs to the command that the user asked for.
    command.stdout(io::stderr());
    command
}
