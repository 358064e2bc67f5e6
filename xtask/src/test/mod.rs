//! `cargo xtask test`: every rig but hardware, and the checks that need more than `cargo test`.

mod ahead;
mod c;
mod hardware;
mod libmlx5;
mod no_std;
mod release;
mod soft_roce;
mod structure;
mod table;
mod tutorial;

use std::cell::OnceCell;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::table::Table;
use crate::bench::differential;
use crate::disassembly::{self, Cpu};
use crate::workspace::{self, Artifacts};
use crate::{bounded, install, layout, programs, rxe};

/// No suite comes near this. It turns a hang into a failure.
pub const LIMIT: Duration = Duration::from_secs(15 * 60);

/// The newest rdma-core that is tested. Debian 12 has release 44.
const NEWEST_RDMA_CORE: &str = "rdma-core=65";

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Run only the rows whose names start with one of these
    #[arg(value_name = "ROW")]
    pub only: Vec<String>,
    /// List the rows, and run nothing
    #[arg(long)]
    pub list: bool,
}

/// What the rows share.
struct Bench {
    artifacts: Artifacts,
    lab: OnceCell<rxe::Lab>,
    c: OnceCell<crate::c::programs::Built>,
}

type Run = dyn Fn(&Bench) -> Result<()>;

/// One row of the closing table.
struct Row {
    name: String,
    run: Box<Run>,
}

impl Row {
    fn new(name: impl Into<String>, run: impl Fn(&Bench) -> Result<()> + 'static) -> Self {
        Self { name: name.into(), run: Box::new(run) }
    }
}

fn rows() -> Result<Vec<Row>> {
    let mut rows = vec![
        Row::new("sim", |_| {
            let mut cargo = workspace::cargo();
            cargo.args(["test", "--workspace", "--no-fail-fast"]).env_remove("BLUEBELL_RIG");
            bounded::run(&mut cargo, LIMIT)
        }),
        Row::new("demo", |bench| crate::demo::test(&bench.artifacts.examples)),
        Row::new("tutorial", |bench| tutorial::follow(&bench.artifacts)),
        Row::new("independent simulator", |_| structure::simulator_is_independent()),
        Row::new("layers", |_| crate::layers::check()),
        Row::new("api", |_| crate::api::check()),
        Row::new("release", release::check),
        Row::new("packages and licences", |_| crate::package::check_contents()),
        Row::new("layout", |_| layout::run(layout::Args { quiet: true, ..Default::default() })),
        Row::new("layout, rdma-core 65", |_| {
            layout::run(layout::Args {
                quiet: true,
                prefix: Some(newest_rdma_core()?),
                record: false,
            })
        }),
        Row::new("verbs programs", |bench| programs::run(&bench.artifacts, None)),
        Row::new("verbs programs, rdma-core 65", |bench| {
            programs::run(&bench.artifacts, Some(newest_rdma_core()?))
        }),
        Row::new("differential", |bench| {
            differential::check(bench.artifacts.test("differential")?, &[])
        }),
    ];
    rows.extend(libmlx5::rows());
    rows.extend(hardware::rows());
    rows.extend(soft_roce::rows()?);
    // Last, by when they have been built in the background.
    rows.extend([
        Row::new("budget", |_| crate::bench::run(crate::bench::Args::guard())),
        Row::new("barriers, x86_64", |_| disassembly::check(Cpu::X86_64)),
        Row::new("barriers, aarch64", |_| disassembly::check(Cpu::Aarch64)),
        Row::new("aarch64", |_| crate::aarch64::run(Default::default())),
    ]);
    rows.extend(c::rows());
    rows.extend(no_std::rows());
    Ok(rows)
}

pub fn run(args: Args) -> Result<()> {
    let mut rows = rows()?;
    for prefix in &args.only {
        let known = rows.iter().any(|row| row.name.starts_with(prefix));
        ensure!(known, "no row's name starts with {prefix:?}; --list shows them");
    }
    rows.retain(|row| args.only.is_empty() || args.only.iter().any(|p| row.name.starts_with(p)));
    if args.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }

    let (artifacts, builds) = thread::scope(|scope| {
        let artifacts = scope.spawn(Artifacts::build);
        let builds = if args.only.is_empty() { ahead::install() } else { Vec::new() };
        (artifacts.join().expect("the build does not panic"), builds)
    });
    let bench = Bench { artifacts: artifacts?, lab: OnceCell::new(), c: OnceCell::new() };
    ahead::build(builds);
    let mut table = Table::default();
    for row in rows {
        table.run(&row.name, || (row.run)(&bench));
    }
    if args.only.is_empty() {
        table.not_run("hardware", "`cargo xtask hw-test` runs it, on a ConnectX host");
    }
    table.finish()
}

fn newest_rdma_core() -> Result<std::path::PathBuf> {
    install::conda("rdma-core", &[NEWEST_RDMA_CORE])
}

/// Runs the ignored tests in modules called `module`, from every test binary that has some.
fn run_ignored(
    bench: &Bench,
    module: &str,
    launch: impl Fn(&std::path::Path) -> Command,
) -> Result<()> {
    let filter = format!("{module}::");
    let binaries = bench.artifacts.with_ignored(&filter)?;
    ensure!(!binaries.is_empty(), "no test binary has ignored tests in a module called {module}");
    // Run them all before reporting the first failure.
    let outcomes: Vec<_> = binaries
        .iter()
        .map(|binary| {
            let mut command = launch(&binary.path);
            command.args(["--ignored", &filter]).current_dir(workspace::root());
            bounded::run(&mut command, LIMIT)
        })
        .collect();
    outcomes.into_iter().collect()
}
