//! C and C++ programs, built outside the checkout against an installation, and run with a Rust peer.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{abi, install};
use crate::rxe::{Lab, Name};
use crate::workspace::{self, Artifacts, output, root};
use crate::{bounded, programs};

const LIMIT: Duration = Duration::from_secs(300);
const STRICT: &str = "-Wall -Wextra -Wpedantic -Werror -g -O1";
const SANITIZERS: &str = "-fsanitize=address,undefined -fno-sanitize-recover=all";

/// Runs `$1` as the matcher, and `$2` as its gateway once it listens.
const WITH_MATCHER: &str = r#"
    set -o pipefail
    $1 | { read -r listening && $2 && cat; }
"#;

/// An installation, and the programs that were built with it.
#[derive(Debug)]
pub struct Built(TempDir);

impl Built {
    pub fn new() -> Result<Self> {
        crate::install::debian(&["binutils", "cmake", "g++", "make", "pkgconf", "valgrind"])?;
        crate::install::debian(&["ibverbs-providers", "iproute2"])?;
        let built = Self(TempDir::new()?);
        install::run(install::Args { prefix: built.path("first") })?;
        fs::rename(built.path("first"), built.path("prefix"))?;
        for source in ["capi/examples", "capi/tests"] {
            for file in fs::read_dir(root().join(source))? {
                let file = file?;
                fs::copy(file.path(), built.path(file.file_name()))?;
            }
        }
        fs::copy(root().join("examples/matcher.rs"), built.path("matcher.rs"))?;
        built.run(&format!(
            r#"
            cmake -S . -B cmake --log-level=warning -DCMAKE_PREFIX_PATH="$PWD/prefix" -DMESSAGES="$PWD/matcher.rs" \
                -DCMAKE_CXX_FLAGS='{STRICT} {SANITIZERS}'
            cmake --build cmake &
            bluebell header matcher.rs --name orders -o orders.h
            bluebell header every.layouts -o every.h
            {} gateway.c -o gateway
            {} api.c -o api
            c++ -std=c++17 {STRICT} {SANITIZERS} -fno-exceptions api.cpp $(pkg-config --cflags --libs bluebell) -o api++
            wait $!
            "#,
            compile_c(SANITIZERS),
            compile_c(""),
        ))?;
        Ok(built)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Gives `command` the environment of one who has installed bluebell, and has it run `script`.
    fn shell(&self, mut command: Command, script: &str) -> Command {
        let path = std::env::var("PATH").unwrap_or_default();
        command
            .args(["bash", "-ec", script, "bash"])
            .current_dir(self.0.path())
            .env("PATH", format!("{}:{path}", self.path("prefix/bin").display()))
            .env("PKG_CONFIG_PATH", self.path("prefix/lib/pkgconfig"))
            .env("LD_LIBRARY_PATH", self.path("prefix/lib"))
            .env_remove("ASAN_OPTIONS");
        command
    }

    fn run(&self, script: &str) -> Result<()> {
        bounded::run(&mut self.shell(Command::new("env"), script), LIMIT)
    }

    /// Fails unless `script` does, and says `reason`.
    fn expect_failure(&self, mut command: Command, reason: &str) -> Result<()> {
        let outcome = command.output()?;
        let said = String::from_utf8_lossy(&outcome.stderr);
        ensure!(!outcome.status.success() && said.contains(reason), "no {reason:?} in:\n{said}");
        println!("As it should, it says: {reason}");
        Ok(())
    }

    pub fn export_only_the_api(&self) -> Result<()> {
        let globals = |options: &[&str], library| -> Result<BTreeSet<String>> {
            let mut nm = Command::new("nm");
            nm.args(["--defined-only", "--extern-only", "--just-symbols"]).args(options);
            let listed = output(nm.arg(self.path("prefix/lib").join(library)))?;
            let is_symbol = |line: &&str| !line.is_empty() && !line.starts_with("BLUEBELL_");
            Ok(listed.lines().filter(is_symbol).map(Into::into).collect())
        };
        let symbols = abi::symbols()?;
        let plain: BTreeSet<_> = symbols.iter().map(|(name, _)| name.clone()).collect();
        let versioned =
            symbols.iter().map(|(name, version)| format!("{name}@@{version}")).collect();
        for unlike in [
            &globals(&[], "libbluebell.a")? ^ &plain,
            &globals(&["--dynamic"], "libbluebell.so")? ^ &versioned,
        ] {
            ensure!(unlike.is_empty(), "a library and the version script differ in {unlike:?}");
        }
        Ok(())
    }

    /// Every function, and bad input, on the in-process simulator.
    pub fn pass_their_tests(&self) -> Result<()> {
        let tests = fs::read_to_string(self.path("api.c"))?;
        let mut symbols = abi::symbols()?;
        symbols.retain(|(name, _)| !tests.contains(&format!("{name}(")));
        ensure!(symbols.is_empty(), "capi/tests/api.c never calls {symbols:?}");
        let manual = workspace::code_blocks("docs/c.md")?;
        for (language, file) in [("text", "manual/orders.layouts"), ("cpp", "manual/trade.cpp")] {
            let block = manual.iter().find(|block| block.0 == language);
            fs::create_dir_all(self.path("manual"))?;
            fs::write(self.path(file), &block.context("docs/c.md has lost a block of code")?.1)?;
        }
        self.run(&format!(
            "cd manual; bluebell header orders.layouts -o orders.h
            c++ -std=c++17 {STRICT} -fsyntax-only $(pkg-config --cflags bluebell) trade.cpp"
        ))?;
        self.run("./api++; valgrind -q --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite ./api")
    }

    fn simulated(&self, artifacts: &Artifacts, gateway: &str) -> Command {
        let mut command = self.shell(
            programs::isolated(),
            r#"ip link set lo up; timeout 120 bluebell sim --chaos --seed 1 -- bash -c "$@""#,
        );
        let matcher = format!("{}/matcher 127.0.0.1 7480", artifacts.examples.display());
        command.args([WITH_MATCHER, "bash", &matcher, &format!("{gateway} 127.0.0.1 7480")]);
        command
    }

    pub fn trade_on_the_simulator(&self, artifacts: &Artifacts) -> Result<()> {
        let trade = |gateway| bounded::run(&mut self.simulated(artifacts, gateway), LIMIT);
        ["./gateway", "cmake/gateway"].into_iter().try_for_each(trade)
    }

    pub fn trade_between_guests(&self, artifacts: &Artifacts, lab: &Lab) -> Result<()> {
        lab.boot(&[Name::A, Name::B])?;
        for (gateway, port) in [("gateway", 7480), ("cmake/gateway", 7490)] {
            let on = |guest: &str, program: PathBuf| {
                let (xtask, address) = (workspace::this_program().display(), Name::A.address());
                format!("{xtask} guest run {guest} -- {} {address} {port}", program.display())
            };
            let mut command = self.shell(Command::new("env"), WITH_MATCHER);
            command
                .args([on("a", artifacts.examples.join("matcher")), on("b", self.path(gateway))]);
            bounded::run(command.env(crate::rxe::SOCKET_VARIABLE, lab.socket()), LIMIT)?;
        }
        Ok(())
    }

    pub fn refuse_changed_layouts(&self, artifacts: &Artifacts) -> Result<()> {
        self.run("mkdir changed; cp gateway.c changed")?;
        for edit in
            ["s/int64_t price;/uint64_t price;/", "s/int64_t price;/int64_t price; int64_t fee;/"]
        {
            for compiler in ["cc -x c", "c++ -x c++"] {
                let script = format!(
                    "sed '{edit}' orders.h | {compiler} -fsyntax-only $(pkg-config --cflags bluebell) -"
                );
                self.expect_failure(
                    self.shell(Command::new("env"), &script),
                    "is not as declared",
                )?;
            }
        }
        self.run(&format!(
            "cd changed; sed 's/price: i64/price: u64/' ../matcher.rs | bluebell header /dev/stdin --name orders >orders.h
            {} gateway.c -o gateway",
            compile_c("")
        ))?;
        // The matcher would wait on for a gateway that it can talk to.
        let mut command = self.shell(
            programs::isolated(),
            r#"ip link set lo up; bluebell sim -- bash -c '
                exec < <(exec "$0" 127.0.0.1 7480); read -r listening
                trap "kill $!" EXIT; changed/gateway 127.0.0.1 7480' "$1""#,
        );
        command.arg(artifacts.examples.join("matcher"));
        self.expect_failure(command, "field `price` is u64 for this end and i64 for the peer")
    }
}

/// Libraries come before the sources here, so the linker is told to keep them.
fn compile_c(more: &str) -> String {
    format!("cc -std=c11 {STRICT} {more} -Wl,--no-as-needed $(pkg-config --cflags --libs bluebell)")
}
