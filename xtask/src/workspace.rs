//! Where things are, how to run commands, and what cargo built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// This program. Asked once, because a build may replace the file while it runs.
pub fn this_program() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::current_exe().expect("/proc is mounted"));
    &PATH
}

/// Cargo's target directory, wherever it has been configured to be.
pub fn target() -> &'static Path {
    this_program().ancestors().nth(2).expect("cargo builds into TARGET/PROFILE")
}

/// Cargo, ready to run at the root.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    forget_package(&mut command);
    command
}

/// Removes the variables with which `cargo run` described xtask. Build scripts that watch them
/// would otherwise run again, and everything that depends on those would be rebuilt.
pub fn forget_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
}

/// Runs `command` with its output shown, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run `{}`", show(command)))?;
    ensure!(status.success(), "`{}` failed: {status}", show(command));
    Ok(())
}

/// Runs `command` and returns its standard output. Fails unless it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{}`", show(command)))?;
    ensure!(output.status.success(), "`{}` failed: {}", show(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A command as one would type it, with paths inside the checkout made relative.
pub fn show(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(Path::new);
    let words = words.map(|word| word.strip_prefix(root()).unwrap_or(word).to_string_lossy());
    words.collect::<Vec<_>>().join(" ")
}

/// The language and the text of each block of code on a page of the manual.
pub fn code_blocks(page: &str) -> Result<Vec<(String, String)>> {
    let page = std::fs::read_to_string(root().join(page))?;
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    Ok(blocks.map(|(language, code)| (language.into(), code.into())).collect())
}

/// The programs that `cargo test` builds. Every rig runs these, so nothing is compiled twice.
#[derive(Debug)]
pub struct Artifacts {
    /// The `bluebell` tool.
    pub tool: PathBuf,
    /// The directory of the examples.
    pub examples: PathBuf,
    /// Every test binary.
    pub tests: Vec<TestBinary>,
}

/// A compiled test target.
#[derive(Debug)]
pub struct TestBinary {
    /// The target's name.
    pub name: String,
    /// The executable.
    pub path: PathBuf,
}

impl Artifacts {
    /// Builds whatever is out of date.
    pub fn build() -> Result<Self> {
        let (tests, debug) = (Self::tests(cargo(), &["--workspace"])?, target().join("debug"));
        Ok(Self { tool: debug.join("bluebell"), examples: debug.join("examples"), tests })
    }

    /// Has `cargo` build the tests that `selection` names.
    pub fn tests(mut cargo: Command, selection: &[&str]) -> Result<Vec<TestBinary>> {
        #[derive(Deserialize)]
        struct Message {
            executable: PathBuf,
            target: Target,
            profile: Profile,
        }
        #[derive(Deserialize)]
        struct Target {
            name: String,
        }
        #[derive(Deserialize)]
        struct Profile {
            test: bool,
        }

        cargo.args(["test", "--no-run", "--message-format=json-render-diagnostics"]);
        let messages = output(cargo.args(selection))?;
        let tests = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Message>(line).ok())
            .filter(|message| message.profile.test)
            .map(|message| TestBinary { name: message.target.name, path: message.executable });
        let mut tests: Vec<_> = tests.collect();
        tests.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tests)
    }

    /// The test binary called `name`.
    pub fn test(&self, name: &str) -> Result<&Path> {
        let found = self.tests.iter().find(|test| test.name == name);
        Ok(&found.with_context(|| format!("cargo built no test called {name}"))?.path)
    }

    /// The test binaries that have ignored tests in a module called `module`.
    pub fn with_ignored(&self, module: &str) -> Result<Vec<&TestBinary>> {
        let mut found = Vec::new();
        for test in &self.tests {
            let list = output(Command::new(&test.path).args(["--list", "--ignored", module]))?;
            if list.lines().any(|line| line.ends_with(": test")) {
                found.push(test);
            }
        }
        Ok(found)
    }
}
