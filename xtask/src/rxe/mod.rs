//! `cargo xtask rxe`: Linux's Soft-RoCE, in QEMU guests that see the host's files.
//!
//! A [`Lab`] boots guests from an [`image`]. Each runs this same program as its [`agent`], which
//! starts commands on behalf of a [`client`] on the host.

mod agent;
pub mod client;
mod frame;
mod guest;
mod image;
mod lab;
pub mod scenario;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};

pub use self::guest::Name;
pub use self::image::Image;
pub use self::lab::{Lab, SOCKET_VARIABLE};
use crate::test;
use crate::workspace::{self, Artifacts};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run the command in a guest even if this host has a Soft-RoCE device
    #[arg(long, requires = "command")]
    guest: bool,
    /// Run a two-guest scenario from tests/scenarios (may be repeated)
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    scenario: Vec<String>,
    /// What to run instead of the suite. Cargo builds on the host and runs the result in the guest
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some((program, arguments)) = args.command.split_first() {
        return run_command(program.as_ref(), arguments, args.guest);
    }
    if args.scenario.is_empty() {
        test::run(test::Args { only: vec!["rxe".into()], list: false })?;
        return Ok(ExitCode::SUCCESS);
    }
    args.scenario.iter().try_for_each(|name| scenario::check_name(name))?;
    let (lab, artifacts) = (Lab::new()?, Artifacts::build()?);
    for name in &args.scenario {
        scenario::run(&lab, &artifacts, name)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run_command(program: &Path, arguments: &[OsString], insist_on_guest: bool) -> Result<ExitCode> {
    if arguments.windows(2).any(|words| words == ["xtask", "demo"]) {
        crate::demo::build()?;
    }
    let lab = match host_device().filter(|_| !insist_on_guest) {
        Some(device) => {
            eprintln!("Using this host's Soft-RoCE device, {device}");
            None
        }
        None => Some(Lab::new()?),
    };
    let mut command = match &lab {
        None => Command::new(program),
        Some(lab) => {
            lab.boot(&[Name::A])?;
            if program.ends_with("cargo") {
                cargo_with_guest_runner(lab, program)?
            } else {
                lab.command(Name::A, program)
            }
        }
    };
    workspace::forget_package(&mut command);
    command.args(arguments).env("BLUEBELL_RIG", "rxe").env("PATH", search_path());
    let status = command.status().with_context(|| format!("cannot run {}", program.display()))?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(ExitCode::from(code as u8))
}

/// Compiling under emulation is far too slow, so cargo stays on the host, and what it would run
/// goes to the guest.
fn cargo_with_guest_runner(lab: &Lab, cargo: &Path) -> Result<Command> {
    let runner = serde_json::to_string(&(workspace::this_program(), "guest", "run", "a", "--"))?;
    let mut command = Command::new(cargo);
    command.args(["--config", &format!("target.'cfg(all())'.runner={runner}")]);
    command.env(SOCKET_VARIABLE, lab.socket());
    Ok(command)
}

/// The name of the host's own Soft-RoCE device. Only that driver gives its devices a `parent`.
pub fn host_device() -> Option<String> {
    let mut devices = fs::read_dir("/sys/class/infiniband").ok()?.flatten();
    let device = devices.find(|device| device.path().join("parent").exists())?;
    device.file_name().into_string().ok()
}

/// The caller's search path, with the administrator's tools: a guest's commands run as root.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}
