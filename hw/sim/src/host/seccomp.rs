//! Seccomp user notification: the kernel pauses a program's system call and lets us answer it.
//!
//! See Linux's `seccomp_unotify(2)`. This is a way to provide a device, not a sandbox.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::channel;
use super::errno::{Errno, Result};
use super::os::{self, checked};

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS` and `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`, from Linux 6.6.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const WAKE_ON_SAME_CPU: libc::c_ulong = 1;

/// A paused system call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub id: u64,
    pub thread: libc::pid_t,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

/// How a paused call ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    /// The kernel runs it after all.
    Proceed,
    Return(Result<u64>),
}

/// Receives the calls that the filter pauses.
#[derive(Debug)]
pub(super) struct Listener(OwnedFd);

impl From<OwnedFd> for Listener {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl Listener {
    /// Has `command` filter itself just before its `exec`, and send its listener over `socket`.
    /// None of our own threads is filtered, so none can come to wait for itself.
    pub(super) fn prepare(
        command: &mut Command,
        filter: Vec<libc::sock_filter>,
        socket: UnixStream,
    ) {
        let hand_over = move || {
            let Self(listener) = Self::install(&filter)?;
            channel::send_descriptors(&socket, &[0], &[listener.as_fd()]).map(drop)
        };
        // SAFETY: the closure only makes system calls on data that it owns, and allocates nothing.
        unsafe { command.pre_exec(hand_over) };
    }

    /// Filters the calling thread and every process that it starts. Other threads are unaffected.
    fn install(filter: &[libc::sock_filter]) -> io::Result<Self> {
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let attempt = |flags: libc::c_ulong| {
            let flags = flags
                | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: `program` describes `filter`, which the kernel only reads.
            checked(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            })
        };
        // Before Linux 5.19 a signal can also interrupt a call that we have begun to serve.
        let best = || match attempt(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => attempt(0),
            result => result,
        };
        let fd = match best() {
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => {
                let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
                // SAFETY: this option takes integers.
                checked(unsafe {
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused)
                })?;
                best()
            }
            result => result,
        }? as RawFd;
        // SAFETY: the request takes an integer, and the descriptor is new, so nothing else owns it.
        unsafe {
            // Only an optimisation, which older kernels refuse.
            libc::ioctl(fd, SET_FLAGS, WAKE_ON_SAME_CPU);
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    /// The next paused call, or `None` once `stop` is ready or no filtered thread is left.
    pub(super) fn next(&self, stop: BorrowedFd<'_>) -> Option<Call> {
        loop {
            match os::poll([self.0.as_fd(), stop], None) {
                [0, 0] => continue,
                [ready, 0] if ready & libc::POLLIN != 0 => {}
                _ => return None,
            }
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: `call` is the zeroed structure that this request fills in.
            let result = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
            };
            // It fails if a signal has taken the call back since the poll.
            if result == 0 {
                let (thread, number) = (call.pid as _, call.data.nr.into());
                return Some(Call { id: call.id, thread, number, args: call.data.args });
            }
        }
    }

    /// Resumes the caller, if it is still alive.
    pub(super) fn answer(&self, call: &Call, answer: Answer) {
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match answer {
            Answer::Proceed => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Answer::Return(Ok(value)) => response.val = value as i64,
            Answer::Return(Err(Errno(code))) => response.error = -code,
        }
        // SAFETY: `response` is the structure that this request reads.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Whether the caller still waits, and so whether its thread id still means the same thread.
    pub(super) fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0
        }
    }

    /// Gives the caller a copy of `fd`, as `number` or else under its lowest free number.
    pub(super) fn give(
        &self,
        call: &Call,
        fd: BorrowedFd<'_>,
        number: Option<u32>,
        close_on_exec: bool,
    ) -> Result<u32> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: fd.as_raw_fd() as u32,
            newfd: number.unwrap_or(0),
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: `request` is the structure that this request reads.
        let given =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) };
        Ok(checked(given)? as u32)
    }
}
