//! Picks up each paused call at once, and answers those that do not need the device.
//!
//! It has a thread to itself so that a program's unrelated calls never wait behind the card.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};

use super::caller::Program;
use super::errno::{ENOENT, Result};
use super::filter::{Operation, Request};
use super::identity::{NODE_DIRECTORY, NODE_MAJOR, NODE_MINOR, NODE_NAME};
use super::os;
use super::paused::Paused;
use super::seccomp::{Answer, Call, Listener};

/// A call that needs the device.
#[derive(Clone, Copy, Debug)]
pub(super) enum Job {
    Open { close_on_exec: bool },
    OnDescriptor(u32, Operation),
}

#[derive(Debug)]
pub(super) struct Switchboard {
    jobs: Sender<(Call, Job)>,
    bell: File,
}

/// The other end of a [`Switchboard`].
#[derive(Debug)]
pub(super) struct Inbox {
    pub jobs: Receiver<(Call, Job)>,
    /// Readable when there is a job, or will never be another.
    pub bell: File,
}

pub(super) fn connect() -> io::Result<(Switchboard, Inbox)> {
    let (sender, receiver) = mpsc::channel();
    let bell = os::event_counter()?;
    Ok((Switchboard { jobs: sender, bell: bell.try_clone()? }, Inbox { jobs: receiver, bell }))
}

impl Switchboard {
    /// Returns when the other end of `stop` is closed.
    pub(super) fn run(self, listener: &Listener, stop: &PipeReader) {
        os::wake_promptly();
        let Self { jobs, bell } = self;
        let ring = || drop((&bell).write(&1_u64.to_ne_bytes()));
        while let Some(call) = listener.next(stop.as_fd()) {
            match sort(&Paused { listener, call: &call }) {
                Sorted::Answered(answer) => listener.answer(&call, answer),
                Sorted::ForDevice(job) if jobs.send((call, job)).is_ok() => ring(),
                Sorted::ForDevice(_) => {
                    listener.answer(&call, Answer::Return(Err(crate::Errno::IO)))
                }
            }
        }
        drop(jobs);
        ring();
    }
}

enum Sorted {
    Answered(Answer),
    ForDevice(Job),
}

fn sort(caller: &Paused<'_>) -> Sorted {
    let returns = |result| Sorted::Answered(Answer::Return(result));
    let (path, request) = match Request::of(caller.call) {
        Some(Request::OnDescriptor(fd, operation)) => {
            return Sorted::ForDevice(Job::OnDescriptor(fd, operation));
        }
        Some(
            request @ (Request::Stat { path, .. }
            | Request::Access { path }
            | Request::Open { path, .. }),
        ) => (path, request),
        None => return Sorted::Answered(Answer::Proceed),
    };
    let path = caller.read_up_to(path, NODE_DIRECTORY.len() + NODE_NAME.len() + 1);
    match path.strip_prefix(NODE_DIRECTORY.as_bytes()) {
        None => Sorted::Answered(Answer::Proceed),
        // The host's own devices and its connection manager.
        Some(name) if name.strip_suffix(b"\0") != Some(NODE_NAME.as_bytes()) => {
            returns(Err(ENOENT))
        }
        Some(_) => match request {
            Request::Open { close_on_exec, .. } => Sorted::ForDevice(Job::Open { close_on_exec }),
            Request::Stat { status, .. } => returns(stat_node(caller, status)),
            _ => returns(Ok(0)),
        },
    }
}

/// Answers `stat` or `fstat` for the device node.
pub(super) fn stat_node(caller: &Paused<'_>, status: u64) -> Result<u64> {
    caller.write(status, &os::character_device_status(NODE_MAJOR, NODE_MINOR)).map(|()| 0)
}
