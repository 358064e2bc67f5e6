//! Installing and building for later rows, on cores that earlier ones leave idle.
//!
//! This only fills caches. Each row still asks for what it needs, and so reports any failure.

use std::process::{Command, Stdio};
use std::thread;

use rustix::process::setpriority_process;
use rustix::thread::gettid;

use super::{LIMIT, newest_rdma_core, no_std};
use crate::disassembly::{self, Cpu};
use crate::{aarch64, bounded, c, rxe};

const LOWEST_PRIORITY: i32 = 19;

/// Installs the large tools, and gives the builds that need them and others.
pub fn install() -> Vec<Command> {
    let _ = (rxe::Image::prepare(), newest_rdma_core());
    let releases = [Cpu::X86_64, Cpu::Aarch64].map(disassembly::cargo_build);
    let cross = aarch64::SUITES.map(|suite| aarch64::cargo_test(suite, &["--no-run"]));
    let builds = releases.into_iter().chain(cross).flatten().chain([c::install::cargo_build()]);
    // Last, since these lock the directory in which the first rows build.
    builds.chain(no_std::PROGRAMS.map(no_std::cargo_build)).collect()
}

/// Starts the builds, which end with this program at the latest.
pub fn build(builds: Vec<Command>) {
    thread::spawn(move || {
        // On Linux a priority belongs to the thread, and passes to its children.
        if setpriority_process(Some(gettid()), LOWEST_PRIORITY).is_ok() {
            for mut build in builds {
                let _ = bounded::status(build.stdout(Stdio::null()).stderr(Stdio::null()), LIMIT);
            }
        }
    });
}
