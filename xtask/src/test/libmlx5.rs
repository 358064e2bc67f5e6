//! The rigs on which the real libmlx5 runs on the simulator.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Bench, LIMIT, Row, newest_rdma_core, run_ignored};
use crate::{bounded, install, workspace};

const PACKAGES: &[&str] = &["ibverbs-providers", "librdmacm1"];

/// One run of the conformance suite.
#[derive(Clone, Copy)]
struct Variant {
    rig: &'static str,
    about: &'static str,
    /// The options of `bluebell sim`.
    options: &'static str,
    environment: &'static [(&'static str, &'static str)],
    newest_library: bool,
    /// The suite's own arguments.
    arguments: &'static [&'static str],
}

const DIRECT: Variant = Variant {
    rig: "libmlx5-direct",
    about: "",
    options: "--placement in-order",
    environment: &[],
    newest_library: false,
    arguments: &[],
};
const VERBS: Variant = Variant { rig: "libmlx5-verbs", ..DIRECT };
const MIXED: Variant = Variant { rig: "libmlx5-mixed", ..DIRECT };

const ANY_ORDER: &str = "--placement any-order --chaos --seed 1 --link roce";

pub const THROUGH_LIBRDMACM: &[(&str, &str)] = &[("BLUEBELL_CARRIER", "librdmacm")];

const VARIANTS: &[Variant] = &[
    DIRECT,
    Variant { about: "any order, RoCE", options: ANY_ORDER, ..DIRECT },
    Variant { about: "librdmacm", environment: THROUGH_LIBRDMACM, ..DIRECT },
    Variant { about: "no write-combining", options: "--no-write-combining", ..DIRECT },
    // A handshake through librdmacm uses an ordinary queue pair, for which libmlx5 needs the pages below.
    Variant {
        about: "UARs used up",
        options: "--uars 2",
        arguments: &["--skip", "connect_cm::"],
        ..DIRECT
    },
    Variant {
        about: "128-byte CQEs, write() interface",
        options: "--legacy-abi",
        environment: &[("MLX5_CQE_SIZE", "128"), ("BLUEBELL_LEGACY_ABI", "1")],
        ..DIRECT
    },
    VERBS,
    // libmlx5 cannot do with fewer: one page for plain doorbells, and eight for its 16 registers.
    Variant {
        about: "UARs used up, no order promised",
        options: "--uars 9 --placement any-order",
        ..VERBS
    },
    MIXED,
    Variant { about: "any order, RoCE", options: ANY_ORDER, ..MIXED },
    Variant { about: "rdma-core 65", newest_library: true, ..MIXED },
];

pub fn rows() -> Vec<Row> {
    let suites = VARIANTS.iter().map(|variant| {
        let name = format!("{}, {}", variant.rig, variant.about);
        Row::new(name.trim_end_matches(", "), |bench| conformance(bench, variant))
    });
    let others = [
        Row::new("libmlx5 tests", |bench| {
            install::debian(PACKAGES)?;
            run_ignored(bench, "libmlx5", |test| simulated(bench, &DIRECT, test))
        }),
        Row::new("rdma-core tests", |bench| {
            install::debian(&["gcc", "libc6-dev", "libibverbs-dev", "ibverbs-utils", "perftest"])?;
            install::debian(&["rdmacm-utils"])?;
            install::debian(PACKAGES)?;
            run_ignored(bench, "rdma_core", |test| Command::new(test))
        }),
    ];
    suites.chain(others).collect()
}

fn conformance(bench: &Bench, variant: &Variant) -> Result<()> {
    install::debian(PACKAGES)?;
    let mut command = simulated(bench, variant, bench.artifacts.test("conformance")?);
    if variant.newest_library {
        command.env("LD_LIBRARY_PATH", newest_rdma_core()?.join("lib"));
    }
    bounded::run(
        command.arg("--quiet").args(variant.arguments).current_dir(workspace::root()),
        LIMIT,
    )
}

fn simulated(bench: &Bench, variant: &Variant, program: &Path) -> Command {
    let mut command = Command::new(&bench.artifacts.tool);
    command.arg("sim").args(variant.options.split(' ')).arg("--").arg(program);
    command.env("BLUEBELL_RIG", variant.rig).envs(variant.environment.iter().copied());
    command
}
