//! Runs unmodified verbs programs on the simulator, by standing in for the kernel.
//!
//! A seccomp filter (`filter`, `seccomp`) pauses the few system calls by which libibverbs reaches
//! a device. One thread sorts them (`switchboard`), and another serves those that are meant for
//! the device (`node`, `uverbs`) or the connection manager (`cm`). The card then reads rings and moves
//! data in the programs' own memory (`memory`), and doorbells are stores to shared pages, so the
//! data path makes no system call, as on hardware.
//!
//! Those two threads and a described host's devices make a `machine`, on a `network`. [`run`] has
//! both in its own process. A [`shared`] network has a process of its own, which runs the machine
//! of every command that joins it.

mod abi;
mod caller;
mod channel;
mod children;
mod clock;
mod cm;
mod dma_buf;
mod errno;
mod events;
mod filter;
mod identity;
mod ip;
mod machine;
mod mappings;
mod memory;
mod network;
mod node;
mod options;
mod os;
mod paused;
mod pinning;
mod seccomp;
pub mod shared;
mod switchboard;
mod sysfs;
mod tracer;
mod tree;
mod unmapped;
mod uverbs;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

pub use identity::{BOARD_ID, FIRMWARE};
pub use options::{Faulty, Options};
#[cfg(fuzzing)]
pub use uverbs::fuzz::fuzz_commands;

use self::machine::{Kernel, Programs};
use self::network::Network;
use self::tracer::Ancestor;
use self::tree::Tree;
use crate::description::Host;

/// Why a command could not be run on the simulator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system call filter does not know this processor.
    #[error("running programs on the simulator needs x86_64 or aarch64")]
    Architecture,
    /// Linux allows one seccomp listener for each process.
    #[error(
        "another program already intercepts this one's system calls; the simulator cannot run inside itself"
    )]
    Nested,
    /// The kernel, or a sandbox, refused the filter.
    #[error("cannot intercept system calls, which needs seccomp user notification (Linux 5.9)")]
    Seccomp(#[source] io::Error),
    /// The temporary directory is unusable.
    #[error("cannot write the device's sysfs files to the temporary directory; set TMPDIR")]
    Sysfs(#[source] io::Error),
    /// A thread or a descriptor was not to be had.
    #[error("cannot start the simulator")]
    Resources(#[source] io::Error),
    /// A shared network would not take the host, or make the change.
    #[error("{0}")]
    Refused(String),
    /// A shared network could not be reached, or has stopped answering.
    #[error("cannot reach the simulated network {name:?}")]
    Unreachable {
        /// Its name.
        name: String,
        /// The reason.
        source: io::Error,
    },
    /// The command itself did not start.
    #[error("cannot run {}", program.display())]
    Command {
        /// The program's name.
        program: OsString,
        /// The reason.
        source: io::Error,
    },
}

/// Runs `command` so that it and all its descendants find the devices of `host` and no other.
/// The checker's findings go to standard error. Descendants that outlive it are ended.
///
/// This takes over the process: from now on it holds back the signals that it passes on, and it
/// reaps every child. Call it from `main`, before starting any thread, and then exit.
pub fn run(host: &Host, options: &Options, command: Command) -> Result<ExitStatus, Error> {
    let signals = children::hold_signals();
    let Launch { command, filter, reserved, tree, stderr } = Launch::new(host, command)?;
    let network = Network::start(options).map_err(Error::Resources)?;
    let machine = network.add(host, options, tree.open().map_err(Error::Sysfs)?)?;
    let kernel = Kernel::new().map_err(Error::Resources)?;
    let (stopped, running) = io::pipe().map_err(Error::Resources)?;
    tell(network.notice_for(options));

    let (command, listener) = children::start(command, filter, signals)?;
    let programs = Programs { listener: listener.into(), tracer: &Ancestor, reserved, stderr };
    thread::scope(|scope| {
        scope.spawn(|| machine.serve(programs, kernel, stopped.as_fd()));
        let _running = running;
        command.wait()
    })
}

/// What a command needs on its own side, whichever process is its kernel.
struct Launch {
    command: Command,
    filter: Vec<libc::sock_filter>,
    reserved: Range<u32>,
    tree: Tree,
    stderr: File,
}

impl Launch {
    fn new(host: &Host, mut command: Command) -> Result<Self, Error> {
        let reserved = filter::reserved_descriptors();
        let filter = filter::program(&reserved, !host.interfaces.is_empty());
        let filter = filter.ok_or(Error::Architecture)?;
        let tree = Tree::create().map_err(Error::Sysfs)?;
        command.env("SYSFS_PATH", tree.path());
        let stderr = io::stderr().as_fd().try_clone_to_owned().map_err(Error::Resources)?.into();
        Ok(Self { command, filter, reserved, tree, stderr })
    }
}

fn tell(notice: Option<String>) {
    if let Some(notice) = notice {
        let _ = writeln!(io::stderr(), "bluebell sim: {notice}");
    }
}

/// A bug that one call meets must not fail all later ones.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `status` this process's own: returns its exit code, or dies by its signal.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        os::die_by(signal);
        // The first process of a container cannot be killed from within.
        return ExitCode::from(128 + signal as u8);
    }
    ExitCode::from(status.code().unwrap_or(1) as u8)
}
