//! `cargo xtask package`: packages every crate, and uses the result as a stranger would.

mod licences;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::install;
use crate::workspace::{self, output, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const INNER: [&str; 4] = ["bluebell-layouts", "bluebell-mlx5", "bluebell-sim", "bluebell-sys"];

/// The part that compiles nothing, and so runs with the tests.
pub fn check_contents() -> Result<()> {
    licences::check()?;
    package(&["--no-verify"])?;
    let scratch = tempfile::tempdir()?;
    for name in crates() {
        let unpacked = unpack(name, scratch.path())?;
        for file in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let is_whole = fs::read(unpacked.join(file)).ok() == Some(fs::read(at_root(file))?);
            ensure!(is_whole, "the package of {name} lacks {file}");
        }
    }
    Ok(())
}

/// Builds a program and installs the tool, from the packages and from the committed sources.
pub fn check_all() -> Result<()> {
    check_contents()?;
    install::debian(&["ibverbs-providers", "git"])?;
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    // In a directory that it has used before, cargo builds on the inner crates as they were then.
    package(&["--target-dir", &scratch.join("target").display().to_string()])?;

    // The inner crates are in no registry yet, so cargo is told where they were unpacked.
    let mut patches = String::from("[patch.crates-io]\n");
    for name in crates() {
        patches += &format!("{name} = {{ path = {:?} }}\n", unpack(name, scratch)?);
    }
    let packaged = scratch.join("packaged");
    fs::create_dir_all(packaged.join(".cargo"))?;
    fs::write(packaged.join(".cargo/config.toml"), patches)?;
    let tool = scratch.join(format!("bluebell-{VERSION}")).display().to_string();
    use_as_a_stranger(&packaged, &format!("version = {VERSION:?}"), &["--path", &tool])?;

    let repository = scratch.join("repository.git");
    run(Command::new("git").args(["clone", "-q", "--bare"]).args([&at_root("."), &repository]))?;
    let url = format!("file://{}", repository.display());
    use_as_a_stranger(
        &scratch.join("git"),
        &format!("git = {url:?}"),
        &["--git", &url, "bluebell"],
    )?;
    println!("A program and the tool work, from the packages and from git.");
    Ok(())
}

fn crates() -> impl Iterator<Item = &'static str> {
    INNER.into_iter().chain(["bluebell"])
}

fn at_root(path: &str) -> PathBuf {
    workspace::root().join(path)
}

/// What is checked here is that the crates build, so no time goes on optimising them.
fn quick_cargo() -> Command {
    let mut cargo = workspace::cargo();
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo
}

fn package(options: &[&str]) -> Result<()> {
    let mut cargo = quick_cargo();
    cargo.args(["package", "--quiet", "--allow-dirty"]).args(options);
    run(cargo.args(crates().flat_map(|name| ["--package", name])))
}

fn unpack(name: &str, directory: &Path) -> Result<PathBuf> {
    let archive = workspace::target().join(format!("package/{name}-{VERSION}.crate"));
    // With today's dates, or cargo would take what it built from an earlier package for current.
    run(Command::new("tar").arg("-xmf").arg(archive).arg("-C").arg(directory))?;
    Ok(directory.join(format!("{name}-{VERSION}")))
}

/// `dependency` and `source` say where bluebell is, to a manifest and to `cargo install`.
fn use_as_a_stranger(directory: &Path, dependency: &str, source: &[&str]) -> Result<()> {
    let cargo = || {
        let mut cargo = quick_cargo();
        cargo.current_dir(directory).env("CARGO_TARGET_DIR", workspace::target().join("stranger"));
        cargo
    };
    let manifest = format!(
        "[package]\nname = \"stranger\"\nedition = \"2024\"\n\n\
         [dependencies]\nbluebell = {{ {dependency}, features = [\"sim\"] }}\n"
    );
    fs::create_dir_all(directory.join("src"))?;
    fs::write(directory.join("Cargo.toml"), manifest)?;
    fs::copy(at_root("examples/stale_reply.rs"), directory.join("src/main.rs"))?;
    let said = output(cargo().args(["run", "--quiet"]))?;
    ensure!(said.contains("stale_timed_out = 1"), "the program said:\n{said}");

    let mut install = cargo();
    install.args(["install", "--quiet", "--debug", "--features", "cli", "--root"]).arg(directory);
    // `cargo install` does not look in the current directory for configuration.
    let patches = directory.join(".cargo/config.toml");
    if patches.exists() {
        install.arg("--config").arg(patches);
    }
    run(install.args(source))?;
    let tool = directory.join("bin/bluebell");
    let said = output(Command::new(&tool).args(["sim", "--"]).arg(&tool).arg("doctor"))?;
    ensure!(said.contains("BlueFlame"), "the installed tool said:\n{said}");
    Ok(())
}
