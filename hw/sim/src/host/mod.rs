//! Runs unmodified verbs programs on the simulator, by standing in for the kernel.
//!
//! A seccomp filter (`filter`, `seccomp`) pauses the few system calls by which libibverbs reaches
//! a device. One thread sorts them (`switchboard`), and another serves those that are meant for
//! the device (`node`, `uverbs`) with the card's commands. The card then reads rings and moves
//! data in the programs' own memory (`memory`), and doorbells are stores to shared pages, so the
//! data path makes no system call, as on hardware.

mod abi;
mod caller;
mod children;
mod errno;
mod events;
mod filter;
mod identity;
mod memory;
mod node;
mod options;
mod os;
mod paused;
mod pinning;
mod seccomp;
mod switchboard;
mod sysfs;
mod uverbs;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::panic::resume_unwind;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::OnceLock;
use std::thread;

pub use identity::{BOARD_ID, DEVICE_NAME, FIRMWARE};
pub use options::Options;
#[cfg(fuzzing)]
pub use uverbs::fuzz::fuzz_commands;

use self::seccomp::Listener;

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
    /// The command itself did not start.
    #[error("cannot run {}", program.display())]
    Command {
        /// The program's name.
        program: OsString,
        /// The reason.
        source: io::Error,
    },
}

/// Runs `command` so that it and all its descendants find the device [`DEVICE_NAME`] and no other.
/// The checker's findings go to standard error. Descendants that outlive it are ended.
///
/// This takes over the process: from now on it holds back the signals that it passes on, and it
/// reaps every child. Call it from `main`, before starting any thread, and then exit.
pub fn run(options: &Options, mut command: Command) -> Result<ExitStatus, Error> {
    let reserved = filter::reserved_descriptors();
    let filter = filter::program(&reserved).ok_or(Error::Architecture)?;
    let signals = children::hold_signals();
    let device = start_card(options).map_err(Error::Resources)?;
    let tree = sysfs::Tree::create(&device.card()).map_err(Error::Sysfs)?;
    command.env("SYSFS_PATH", tree.path());
    let watcher = os::file_watcher().map_err(Error::Resources)?;
    let (switchboard, inbox) = switchboard::connect().map_err(Error::Resources)?;
    let (stopped, running) = io::pipe().map_err(Error::Resources)?;

    let listener = OnceLock::<Option<Listener>>::new();
    let installed = || listener.wait().as_ref();
    thread::scope(|scope| {
        scope.spawn(|| installed().map(|listener| switchboard.run(listener, &stopped)));
        scope.spawn(|| {
            installed()
                .map(|listener| node::Node::new(&device, listener, reserved, watcher).serve(inbox))
        });
        // The filter binds the thread that installs it, so that thread does nothing but run the
        // command. The other two stop when it ends.
        let parent = scope.spawn(|| {
            let _running = running;
            let (filtering, failure) = match Listener::install(&filter) {
                Ok(listener) => (Some(listener), None),
                Err(error) => (None, Some(error)),
            };
            let _ = listener.set(filtering);
            match failure {
                Some(error) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::Nested),
                Some(error) => Err(Error::Seccomp(error)),
                None => children::run(&mut command, &signals).map_err(|source| Error::Command {
                    program: command.get_program().into(),
                    source,
                }),
            }
        });
        parent.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// The card's thread inherits its scheduling from the one that starts it, and the command must not.
fn start_card(options: &Options) -> io::Result<uverbs::Device> {
    let start = || {
        os::wake_promptly();
        uverbs::Device::new(options)
    };
    thread::scope(|scope| scope.spawn(start).join()).unwrap_or_else(|panic| resume_unwind(panic))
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
