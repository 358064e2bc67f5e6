//! `cargo xtask install-c`: the libraries, headers, tool, and the files that build systems look for.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::abi;
use crate::workspace::{self, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Its number stays for as long as no line of `tests/api/c.txt` goes.
const SONAME: &str = "libbluebell.so.1";
/// What Rust's standard library needs, beyond what a C compiler links anyway.
const SYSTEM_LIBRARIES: [&str; 3] = ["-lpthread", "-ldl", "-lm"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to put bin, include and lib. The result can be moved.
    #[arg(long, value_name = "DIR")]
    pub prefix: PathBuf,
}

/// Apart from other builds, whose features differ.
fn target() -> PathBuf {
    workspace::target().join("c")
}

pub fn cargo_build() -> Command {
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--quiet", "--locked", "--release", "--package=bluebell-c"]);
    cargo.args(["--package=bluebell", "--features=bluebell/cli", "--target-dir"]).arg(target());
    cargo
}

pub fn run(args: Args) -> Result<()> {
    let prefix = path::absolute(args.prefix)?;
    let (lib, built) = (prefix.join("lib"), target().join("release"));
    for directory in ["bin", "include", "lib/pkgconfig", "lib/cmake/bluebell"] {
        let directory = prefix.join(directory);
        fs::create_dir_all(&directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
    }
    workspace::run(&mut cargo_build())?;
    link(&built)?;

    let shared = format!("libbluebell.so.{VERSION}");
    let mut files = vec![
        (built.join("bluebell"), prefix.join("bin/bluebell")),
        (built.join("libbluebell.a"), lib.join("libbluebell.a")),
        (built.join(SONAME), lib.join(&shared)),
    ];
    for header in ["bluebell.h", "bluebell.hpp", "bluebell_layout.h"] {
        files.push((root().join("capi/include").join(header), prefix.join("include").join(header)));
    }
    for (from, to) in files {
        replace(&to, || fs::copy(from, &to).map(drop))?;
    }
    for (name, target) in [(SONAME, &*shared), ("libbluebell.so", SONAME)] {
        replace(&lib.join(name), || symlink(target, lib.join(name)))?;
    }
    for (file, directory) in [
        ("bluebell.pc", "pkgconfig"),
        ("bluebell-config.cmake", "cmake/bluebell"),
        ("bluebell-config-version.cmake", "cmake/bluebell"),
    ] {
        let text = fs::read_to_string(root().join("capi/package").join(file))?;
        let text = text.replace("@VERSION@", VERSION).replace("@SONAME@", SONAME);
        let text = text.replace("@SYSTEM_LIBRARIES@", &SYSTEM_LIBRARIES.join(" "));
        fs::write(lib.join(directory).join(file), text)?;
    }
    println!("Installed bluebell {VERSION} in {}.", prefix.display());
    Ok(())
}

/// Unlinks first: writing into a library would change it under the programs that run on it.
fn replace(path: &Path, make: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    let _ = fs::remove_file(path);
    make().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes both libraries from one object whose only global symbols are the API. Rust's own archive exports all
/// of its standard library, which clashes with any other Rust library in the same program.
fn link(built: &Path) -> Result<()> {
    let symbols = abi::symbols()?;
    let each = |option| symbols.iter().map(move |(name, _)| format!("--{option}={name}"));
    let tool = |name| {
        let mut command = Command::new(name);
        command.current_dir(built);
        command
    };
    workspace::run(
        tool("ld")
            .args(["--relocatable", "--gc-sections", "--force-group-allocation", "--strip-debug"])
            .args(each("require-defined"))
            .args(["libbluebell_c.a", "--output=bluebell.o"]),
    )?;
    workspace::run(
        tool("objcopy")
            .args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd", "bluebell.o"])
            .args(each("keep-global-symbol")),
    )?;
    workspace::run(tool("ar").args(["rcsD", "libbluebell.a", "bluebell.o"]))?;
    workspace::run(
        tool("cc")
            .args(["-shared", "bluebell.o", "-o", SONAME, &format!("-Wl,-soname,{SONAME}")])
            // `nodelete`: each thread's last error has a destructor, which may run after `dlclose`.
            .args(["-Wl,--gc-sections,-z,defs,-z,now,-z,nodelete", "-Xlinker"])
            .arg(format!("--version-script={}", root().join(abi::VERSION_SCRIPT).display()))
            .args(SYSTEM_LIBRARIES),
    )
}
