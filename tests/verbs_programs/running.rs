//! Commands that run beside a test, and the networks that they share.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, thread};

use crate::{TOOL, sim, succeeds, text};

/// Tells a copy of this program which part to play in a test.
const ROLE: &str = "BLUEBELL_TEST_ROLE";

/// A command that is killed if the test does not wait for it.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The next line that it prints.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "it has ended");
        line.trim_end().into()
    }

    /// The rest of the next line that has `label` in it.
    #[track_caller]
    pub fn after(&mut self, label: &str) -> String {
        loop {
            if let Some((_, rest)) = self.line().split_once(label) {
                return rest.into();
            }
        }
    }

    /// Gives it a line to read.
    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Ends its input, and waits for it.
    pub fn finish(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A network's name that no other test has.
pub struct Network(pub String);

impl Network {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self(format!("test-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    /// `bluebell sim` on it, to which the caller adds a command.
    pub fn sim(&self, flags: &[&str]) -> Command {
        sim(&[&["--network", &self.0], flags].concat())
    }

    /// A host that has joined, and stays until it is finished or dropped.
    pub fn join(&self, flags: &[&str]) -> Running {
        let mut host = Running::start(self.sim(flags).args(["sh", "-c", "echo; exec cat"]));
        host.line();
        host
    }

    pub fn control(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(TOOL);
        command.args(["sim", "--network", &self.0]).args(arguments);
        command
    }

    #[track_caller]
    pub fn list(&self) -> String {
        text(&succeeds(&mut self.control(&["--list"])).stdout)
    }
}

/// Makes `sim` run the calling test again, where [`role`] gives `role`.
pub fn playing<'a>(sim: &'a mut Command, role: &str) -> &'a mut Command {
    let test = thread::current().name().unwrap().to_owned();
    sim.arg(env::current_exe().unwrap()).env(ROLE, role);
    sim.args([&test, "--exact", "--include-ignored", "--nocapture"])
}

pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}
