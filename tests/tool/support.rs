//! Runs the tool.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub const TOOL: &str = env!("CARGO_BIN_EXE_bluebell");

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code().expect("the tool was killed"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Standard output, as one JSON object a line.
    pub fn objects(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn tool(args: &[&str]) -> Command {
    let mut command = Command::new(TOOL);
    command.args(args).env_remove("CLICOLOR_FORCE");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run_with_input(args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut child = tool(args).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        Outcome::of(child)
    })
}

pub fn run(args: &[&str]) -> Outcome {
    run_with_input(args, "")
}

/// The tool on a simulated ConnectX, through the real rdma-core.
pub fn simulated(options: &[&str], args: &[&str]) -> Command {
    tool(&[&["sim"], options, &["--", TOOL], args].concat())
}

pub fn outcome(mut command: Command) -> Outcome {
    Outcome::of(command.spawn().unwrap())
}
