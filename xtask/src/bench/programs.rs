//! Builds the programs under measurement, and asks each which rows it offers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::stand_in::{StandIn, gcc};
use crate::disassembly::{self, Cpu};
use crate::install;
use crate::workspace::{output, root, run};

/// Debian's build is much slower, so it would flatter us.
const UCX_PACKAGE: &str = "ucx=1.22.0";

/// The shapes that every driver has.
pub const WRITE_SHAPES: [&str; 3] = ["inline", "signaled", "batch"];

/// One row, as its program lists it.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Case {
    pub shape: String,
    pub driver: String,
    /// Operations in a run under callgrind.
    pub counted: u64,
    /// Operations in a timed run.
    pub timed: u64,
    #[serde(skip)]
    pub program: PathBuf,
    #[serde(skip)]
    pub version: Option<String>,
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.shape, self.driver)
    }
}

/// UCX's rows by name alone, so that it is not installed for a run that leaves them out.
pub fn ucx_case_names() -> impl Iterator<Item = Case> {
    let named = |(shape, driver): (&str, &str)| Case {
        shape: shape.into(),
        driver: driver.into(),
        ..Case::default()
    };
    let others = [("datagram", "ucx"), ("mailbox-immediate", "ucx"), ("rpc-immediate", "ucp")];
    WRITE_SHAPES.map(|shape| (shape, "ucx")).into_iter().chain(others).map(named)
}

#[derive(Debug)]
pub struct Programs {
    /// Grouped by shape, with the peers first.
    pub cases: Vec<Case>,
    pub libmlx5_version: String,
    pub ucx_version: Option<String>,
}

impl Programs {
    pub fn build(stand_in: &StandIn, with_ucx: bool) -> Result<Self> {
        let libmlx5 = build_peer(stand_in, "libmlx5", None, &["-libverbs", "-lmlx5"])?;
        let libmlx5_version = libmlx5_version()?;
        let mut cases = list(stand_in, &libmlx5, None)?;
        for case in cases.iter_mut().filter(|case| case.driver.starts_with("ibv_")) {
            case.version = Some(libmlx5_version.clone());
        }

        let mut ucx_version = None;
        match with_ucx.then(|| build_ucx(stand_in)) {
            Some(Ok((programs, version))) => {
                for program in programs {
                    cases.extend(list(stand_in, &program, Some(&version))?);
                }
                ucx_version = Some(version);
            }
            Some(Err(error)) => eprintln!("ucx: not run: {error:#}"),
            None => {}
        }

        cases.extend(list(stand_in, &disassembly::build(Cpu::X86_64)?, None)?);

        let shapes: Vec<String> = cases.iter().map(|case| case.shape.clone()).collect();
        cases.sort_by_key(|case| shapes.iter().position(|shape| *shape == case.shape));
        Ok(Self { cases, libmlx5_version, ucx_version })
    }
}

fn list(stand_in: &StandIn, program: &Path, version: Option<&str>) -> Result<Vec<Case>> {
    let parse = |line| {
        let case = serde_json::from_str(line)?;
        Ok(Case { program: program.into(), version: version.map(Into::into), ..case })
    };
    output(stand_in.command(program).arg("list"))?.lines().map(parse).collect()
}

fn build_peer(
    stand_in: &StandIn,
    name: &str,
    prefix: Option<&Path>,
    libraries: &[&str],
) -> Result<PathBuf> {
    let program = stand_in.path(name);
    let mut gcc = gcc();
    gcc.arg(root().join(format!("benches/peers/{name}.c"))).arg("-o").arg(&program);
    if let Some(prefix) = prefix.map(Path::display) {
        gcc.args([format!("-I{prefix}/include"), format!("-L{prefix}/lib")]);
        gcc.arg(format!("-Wl,-rpath,{prefix}/lib"));
    }
    run(gcc.arg(stand_in.library()).args(libraries))?;
    Ok(program)
}

/// The rdma-core release, which is the third number of the library's file name.
fn libmlx5_version() -> Result<String> {
    let link = output(Command::new("gcc").arg("-print-file-name=libmlx5.so"))?;
    let library = Path::new(link.trim()).canonicalize()?.display().to_string();
    Ok(library.rsplit('.').nth(1).context("libmlx5's name has no version")?.into())
}

fn build_ucx(stand_in: &StandIn) -> Result<([PathBuf; 2], String)> {
    let (prefix, origin) = match env::var_os("UCX_PREFIX") {
        Some(prefix) => (Some(PathBuf::from(prefix)), "UCX_PREFIX"),
        None if install::has_program("micromamba") => {
            (Some(install::conda("ucx", &[UCX_PACKAGE])?), "conda-forge")
        }
        None => (None, "the system"),
    };
    let program = build_peer(stand_in, "ucx", prefix.as_deref(), &["-luct", "-lucs"])
        .context("install micromamba or libucx-dev, or set UCX_PREFIX")?;
    let version = output(stand_in.command(&program).arg("version"))?;
    let protocols = build_peer(stand_in, "ucp", prefix.as_deref(), &["-lucp", "-lucs"])?;
    Ok(([program, protocols], format!("{} from {origin}", version.trim())))
}
