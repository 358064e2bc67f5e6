//! The rows that run on Soft-RoCE.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::libmlx5::THROUGH_LIBRDMACM;
use super::{Bench, LIMIT, Row, run_ignored};
use crate::rxe::{self, Lab, Name, scenario};
use crate::{bounded, workspace};

pub fn rows() -> Result<Vec<Row>> {
    let mut rows = vec![
        Row::new("rxe", |bench| {
            let suite = bench.artifacts.test("conformance")?;
            match rxe::host_device() {
                Some(device) => {
                    let mut command = Command::new(suite);
                    bounded::run(as_rxe(&mut command).env("BLUEBELL_DEVICE", device), LIMIT)
                }
                None => with_guest(bench, |lab| bounded::run(&mut in_guest(lab, suite), LIMIT)),
            }
        }),
        Row::new("rxe, librdmacm", |bench| {
            with_guest(bench, |lab| {
                let mut command = in_guest(lab, bench.artifacts.test("conformance")?);
                command.envs(THROUGH_LIBRDMACM.iter().copied());
                bounded::run(
                    command.args(["connect::", "mailbox::typed", "snapshot::", "rpc::calls"]),
                    LIMIT,
                )
            })
        }),
        // These change the network, so they never run on the host.
        Row::new("rxe tests", |bench| {
            with_guest(bench, |lab| {
                run_ignored(bench, "rxe", |test| {
                    let mut command = in_guest(lab, test);
                    command.arg("--test-threads=1");
                    command
                })
            })
        }),
    ];
    rows.extend(scenario::names()?.into_iter().map(|name| {
        Row::new(format!("rxe scenario {name}"), move |bench| {
            scenario::run(lab(bench)?, &bench.artifacts, &name)
        })
    }));
    Ok(rows)
}

pub fn lab(bench: &Bench) -> Result<&Lab> {
    if let Some(lab) = bench.lab.get() {
        return Ok(lab);
    }
    let lab = Lab::new()?;
    Ok(bench.lab.get_or_init(|| lab))
}

pub fn with_guest(bench: &Bench, work: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let lab = lab(bench)?;
    lab.boot(&[Name::A])?;
    work(lab).inspect_err(|_| lab.show_consoles())
}

pub fn in_guest(lab: &Lab, program: &Path) -> Command {
    let mut command = lab.command(Name::A, program);
    as_rxe(&mut command);
    command
}

fn as_rxe(command: &mut Command) -> &mut Command {
    command
        .env("BLUEBELL_RIG", "rxe")
        .env("PATH", rxe::search_path())
        .current_dir(workspace::root())
}
