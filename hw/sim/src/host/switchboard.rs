//! Picks up each paused call at once, and answers those that do not need a device.
//!
//! It has a thread to itself so that a program's unrelated calls never wait behind the card.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::caller::Program;
use super::errno::{ENOENT, Errno, Result};
use super::filter::{Operation, Request};
use super::identity::{NODE_DIRECTORY, NODE_MAJOR};
use super::ip::{self, Connection};
use super::machine::{Machine, Programs};
use super::paused::Paused;
use super::seccomp::{Answer, Call};
use super::uverbs::Device;
use super::{cm, os};
use crate::description::Node;

/// More than the path of any node has.
const PATH_BYTES: usize = 32;

/// A call that needs a device.
#[derive(Clone, Copy, Debug)]
pub(super) enum Job {
    /// The device is named by its place among the host's.
    Open {
        device: usize,
        close_on_exec: bool,
    },
    OpenManager {
        close_on_exec: bool,
    },
    OnDescriptor(u32, Operation),
}

#[derive(Debug)]
pub(super) struct Switchboard {
    jobs: Sender<(Call, Job)>,
    bell: Arc<File>,
}

/// The other end of a [`Switchboard`].
#[derive(Debug)]
pub(super) struct Inbox {
    pub jobs: Receiver<(Call, Job)>,
    /// Readable when there is a job, or will never be another.
    pub bell: Arc<File>,
}

pub(super) fn connect() -> io::Result<(Switchboard, Inbox)> {
    let (sender, receiver) = mpsc::channel();
    let bell = Arc::new(os::event_counter()?);
    Ok((Switchboard { jobs: sender, bell: bell.clone() }, Inbox { jobs: receiver, bell }))
}

impl Switchboard {
    /// Returns when `stop` is readable or closed, or no program is left.
    pub(super) fn run(self, machine: &Machine, programs: &Programs<'_>, stop: BorrowedFd<'_>) {
        os::wake_promptly();
        let (Self { jobs, bell }, listener) = (self, &programs.listener);
        let ring = || drop((&*bell).write(&1_u64.to_ne_bytes()));
        let fail = |call, errno| listener.answer(&call, Answer::Return(Err(errno)));
        thread::scope(|scope| {
            while let Some(call) = listener.next(stop) {
                match sort(machine, programs, &programs.paused(&call)) {
                    Sorted::Answered(answer) => listener.answer(&call, answer),
                    Sorted::ForDevice(job) if jobs.send((call, job)).is_ok() => ring(),
                    Sorted::ForDevice(_) => fail(call, Errno::IO),
                    Sorted::Connecting(connection) => {
                        let connect =
                            move || listener.answer(&call, Answer::Return(connection.make()));
                        if let Err(error) = thread::Builder::new().spawn_scoped(scope, connect) {
                            fail(call, error.into());
                        }
                    }
                }
            }
            drop(jobs);
            ring();
        });
    }
}

pub(super) enum Sorted {
    Answered(Answer),
    ForDevice(Job),
    /// It may have to wait, so it gets a thread.
    Connecting(Connection),
}

fn sort(machine: &Machine, programs: &Programs<'_>, caller: &Paused<'_>) -> Sorted {
    let returns = |result| Sorted::Answered(Answer::Return(result));
    let proceeds = Sorted::Answered(Answer::Proceed);
    let Some(request) = Request::of(caller.call, &programs.reserved) else { return proceeds };
    let path = match request {
        Request::OnDescriptor(fd, operation) => {
            return Sorted::ForDevice(Job::OnDescriptor(fd, operation));
        }
        Request::Unmap(call) => {
            machine.unmappings.note(caller, call);
            return proceeds;
        }
        Request::Socket(call) => {
            let sockets = ip::Sockets { machine, reserved: &programs.reserved, caller };
            return sockets.sort(call).unwrap_or_else(|errno| returns(Err(errno)));
        }
        Request::Stat { path, .. } | Request::Access { path } | Request::Open { path, .. } => path,
    };
    let path = caller.read_up_to(path, PATH_BYTES);
    let path = String::from_utf8_lossy(path.split(|byte| *byte == 0).next().unwrap_or_default());
    // libibverbs tries this link if it cannot open the node.
    let by_numbers = path.strip_prefix(&format!("/dev/char/{NODE_MAJOR}:"));
    let by_name = path.strip_prefix(NODE_DIRECTORY);
    if by_name.or(by_numbers).is_none() {
        return proceeds;
    }
    if by_name == Some(cm::NAME) {
        return match request {
            Request::Stat { status, .. } => returns(stat_manager(caller, status)),
            Request::Open { close_on_exec, .. } => {
                Sorted::ForDevice(Job::OpenManager { close_on_exec })
            }
            _ => returns(Ok(0)),
        };
    }
    let is_named = |Device { node, .. }: &Device| {
        by_name == Some(&node.name()) || by_numbers == Some(&node.minor().to_string())
    };
    // Any other is one of the real machine's.
    let Some(index) = machine.devices.iter().position(is_named) else {
        return returns(Err(ENOENT));
    };
    let device = &machine.devices[index];
    let node = if device.fabric.is_removed(device.id) { Node::Missing } else { device.card().node };
    match (request, node.open()) {
        (Request::Stat { status, .. }, _) if node != Node::Missing => {
            returns(stat_node(caller, device, status))
        }
        (Request::Open { close_on_exec, .. }, Ok(())) => {
            Sorted::ForDevice(Job::Open { device: index, close_on_exec })
        }
        (_, allowed) => returns(allowed.map(|()| 0)),
    }
}

/// Answers `stat` or `fstat` for a device's node.
pub(super) fn stat_node(caller: &Paused<'_>, device: &Device, status: u64) -> Result<u64> {
    caller.write(status, &os::character_device_status(NODE_MAJOR, device.node.minor())).map(|()| 0)
}

/// The same for the connection manager's.
pub(super) fn stat_manager(caller: &Paused<'_>, status: u64) -> Result<u64> {
    caller.write(status, &os::character_device_status(cm::MAJOR, cm::MINOR)).map(|()| 0)
}
