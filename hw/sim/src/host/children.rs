//! The command's life: starting it, passing signals on, and ending whatever it leaves running.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use libc::pid_t;

use super::os::{self, HeldSignals};
use super::seccomp::Listener;
use super::{Error, channel};

/// The signals that somebody might send us and mean for the command.
const PASSED_ON: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];

/// How long descendants that outlive the command get to clean up after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// How long until we give up on those that even SIGKILL does not end.
const UNKILLABLE: Duration = Duration::from_secs(30);

/// Call this before starting any thread, which would otherwise take the signals itself.
pub(super) fn hold_signals() -> HeldSignals {
    let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
    HeldSignals::hold(PASSED_ON.into_iter().chain(real_time).chain([libc::SIGCHLD]))
}

/// A command that has started, and whose paused calls wait for an answer.
pub(super) struct Running {
    child: pid_t,
    signals: HeldSignals,
}

/// Starts `command` under `filter`, and returns it with the listener for its calls.
pub(super) fn start(
    mut command: Command,
    filter: Vec<libc::sock_filter>,
    signals: HeldSignals,
) -> Result<(Running, OwnedFd), Error> {
    os::adopt_orphans().map_err(Error::Resources)?;
    let (ours, theirs) = UnixStream::pair().map_err(Error::Resources)?;
    signals.prepare(&mut command);
    Listener::prepare(&mut command, filter, theirs);
    let (program, started) = (command.get_program().into(), command.spawn());
    drop(command);
    let listener = channel::receive_descriptors(&ours, &mut [0]).ok().and_then(|mut fds| fds.pop());
    os::raise_descriptor_limit();
    match (started, listener) {
        (Ok(child), Some(listener)) => {
            Ok((Running { child: child.id() as pid_t, signals }, listener))
        }
        (Err(source), Some(_)) => Err(Error::Command { program, source }),
        (Err(error), None) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::Nested),
        (Err(error), None) => Err(Error::Seccomp(error)),
        (Ok(_), None) => Err(Error::Resources(io::Error::from_raw_os_error(libc::EMFILE))),
    }
}

impl Running {
    /// Returns the command's status once it and all its descendants are gone.
    pub(super) fn wait(self) -> Result<ExitStatus, Error> {
        let status = wait_for(self.child, &self.signals);
        end_descendants();
        status.map_err(Error::Resources)
    }
}

fn wait_for(child: pid_t, signals: &HeldSignals) -> io::Result<ExitStatus> {
    loop {
        match signals.wait() {
            Some((libc::SIGCHLD, _)) | None => {
                while let Some((pid, status)) = os::reap()? {
                    if pid == child {
                        return Ok(status);
                    }
                }
            }
            // A terminal sends these to the whole process group, so the command has had its own.
            Some((libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH, libc::SI_KERNEL)) => {}
            Some((signal, _)) => os::send_signal(child, signal),
        }
    }
}

/// Without us, their paused calls would all fail. Each one's children become ours as it ends.
fn end_descendants() {
    let started = Instant::now();
    let mut asked = Vec::new();
    while started.elapsed() < UNKILLABLE {
        match os::reap() {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        for child in children() {
            if started.elapsed() > GRACE {
                os::send_signal(child, libc::SIGKILL);
            } else if !asked.contains(&child) {
                os::send_signal(child, libc::SIGTERM);
                asked.push(child);
            }
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// Our children. Their ids stay theirs until we reap them, so signalling them is free of races.
fn children() -> impl Iterator<Item = pid_t> {
    let parent_of = |pid: pid_t| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(move |&pid| parent_of(pid) == Some(process::id()))
}
