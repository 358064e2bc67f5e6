//! The tests of the woven tree, each in a process of its own, and which mutants each one reaches.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Result, ensure};

use super::tree::Tree;
use crate::bench::differential;
use crate::test::LIMIT;
use crate::workspace::{Artifacts, output};
use crate::{bounded, install};

/// A mutant has hung a test that takes this many times as long as without it, and `GRACE` more.
const SLOWDOWN: u32 = 5;
const GRACE: Duration = Duration::from_secs(3);

/// The tests that count instructions or allocations, of which the switches add some.
const LEFT_OUT: [&str; 6] = [
    "backlog::the_backlog_is_bounded_and_allocates_nothing",
    "cost::a_message_costs_a_fan_in_no_more_beside_many_idle_members",
    "cost::an_idle_listener_seldom_enters_the_kernel",
    "limits::small_calls_allocate_nothing_however_they_end",
    "versions::a_call_in_an_older_version_allocates_nothing",
    "zero_copy::a_warm_call_copies_allocates_and_registers_nothing",
];

/// One test, on one rig.
struct Test {
    name: String,
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    directory: PathBuf,
}

struct Trace {
    took: Duration,
    reaches: HashSet<usize>,
}

/// Its tests, the quickest first.
pub struct Suite {
    tests: Vec<(Test, Trace)>,
    _rig: differential::Rig,
}

pub enum Verdict {
    /// By this test.
    Failed(String),
    Hung(String),
    /// By this many tests that reach it.
    Missed(usize),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(test) => write!(f, "fails {test}"),
            Self::Hung(test) => write!(f, "hangs {test}"),
            Self::Missed(tests) => write!(f, "MISSED by {tests} tests"),
        }
    }
}

impl Suite {
    /// Builds the tests, and runs each with no mutant on.
    pub fn trace(tree: &Tree) -> Result<Self> {
        install::debian(&["librdmacm1"])?;
        let (rig, mut tests) = (differential::Rig::build()?, Vec::new());
        let packages = ["--tests", "--package=bluebell", "--package=bluebell-mlx5"];
        for binary in Artifacts::tests(tree.cargo(), &packages)? {
            let commands = match binary.name.as_str() {
                "differential" => rig.commands(&binary.path).into(),
                "conformance" => {
                    let mut on_libmlx5 = Command::new(tree.path.join("target/debug/bluebell"));
                    on_libmlx5.args(["sim", "--"]).arg(&binary.path);
                    on_libmlx5.env("BLUEBELL_RIG", "libmlx5-verbs");
                    vec![Command::new(&binary.path), on_libmlx5]
                }
                "set_up" => {
                    let mut command = Command::new(&binary.path);
                    command.arg("--include-ignored");
                    vec![command]
                }
                _ => vec![Command::new(&binary.path)],
            };
            for command in commands {
                tests.extend(Test::each_of(command, tree)?);
            }
        }
        eprintln!("tracing {} tests", tests.len());
        let traces = in_parallel(&tests, Test::trace)?;
        let mut tests: Vec<_> = tests.into_iter().zip(traces).collect();
        tests.sort_by_key(|(_, trace)| trace.took);
        Ok(Self { tests, _rig: rig })
    }

    pub fn try_mutant(&self, id: usize) -> Result<Verdict> {
        let tests: Vec<_> =
            self.tests.iter().filter(|(_, trace)| trace.reaches.contains(&id)).collect();
        for (test, trace) in &tests {
            let mut command = test.command();
            command.env("BLUEBELL_MUTANT", id.to_string());
            let limit = trace.took * SLOWDOWN + GRACE;
            let mut status = bounded::status_within(&mut command, limit)?;
            if status.is_none() {
                // The test may have been slow by chance.
                status = bounded::status_within(&mut command, 2 * limit)?;
            }
            match status {
                Some(status) if status.success() => {}
                Some(_) => return Ok(Verdict::Failed(test.name.clone())),
                None => return Ok(Verdict::Hung(test.name.clone())),
            }
        }
        Ok(Verdict::Missed(tests.len()))
    }
}

impl Test {
    /// The tests that `command` would run.
    fn each_of(mut command: Command, tree: &Tree) -> Result<Vec<Self>> {
        let arguments: Vec<OsString> = command.get_args().map(Into::into).collect();
        let list = output(command.arg("--list"))?;
        let set = command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
        let environment: Vec<_> = set.collect();
        let test = |name: &str| Self {
            name: name.into(),
            program: command.get_program().into(),
            arguments: arguments.clone(),
            environment: environment.clone(),
            directory: tree.path.clone(),
        };
        let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
        Ok(names.filter(|name| !LEFT_OUT.contains(name)).map(test).collect())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args(["--exact", &self.name]).current_dir(&self.directory);
        command.env_remove("BLUEBELL_RIG").envs(self.environment.iter().cloned());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn trace(&self) -> Result<Trace> {
        let (list, start) = (tempfile::NamedTempFile::new()?, Instant::now());
        let status =
            bounded::status(self.command().env("BLUEBELL_MUTANTS_REACHED", list.path()), LIMIT)?;
        ensure!(status.success(), "{} fails with no mutant on", self.name);
        let reaches =
            fs::read_to_string(list)?.lines().map(str::parse).collect::<Result<_, _>>()?;
        Ok(Trace { took: start.elapsed(), reaches })
    }
}

/// Maps `items` on every core.
pub fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    map: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        indices.map_while(|index| Some((index, map(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut done: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no worker panics")).collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
