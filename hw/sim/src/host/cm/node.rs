//! One host's `/dev/infiniband/rdma_cm`: who has it open, and whose calls wait for an event.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use rustix::fs::OFlags;

use super::Manager;
use super::channel::Channel;
use super::commands::Command;
use crate::host::caller::FileId;
use crate::host::errno::{EAGAIN, Errno, Result};
use crate::host::machine::{Machine, Programs};
use crate::host::paused::Paused;
use crate::host::seccomp::{Answer, Call};
use crate::host::{lock, os};

pub(in crate::host) const NAME: &str = "rdma_cm";
/// It is a miscellaneous device, and those get whichever minor number is free.
pub(in crate::host) const MAJOR: u32 = 10;
pub(in crate::host) const MINOR: u32 = 58;

/// Has the kernel run a signal's handler, and then restart the call or fail it with `EINTR`.
const ERESTARTSYS: Errno = Errno(512);

/// A `write` that has found no event.
#[derive(Debug)]
struct Parked {
    call: Call,
    channel: FileId,
    bytes: u64,
    len: u64,
}

#[derive(Debug)]
pub(in crate::host) struct ManagerNode<'a> {
    machine: &'a Machine,
    programs: &'a Programs<'a>,
    bell: Arc<File>,
    /// The writing end of each open channel's pipe, which is in error once no program has the other.
    pipes: BTreeMap<FileId, Arc<File>>,
    parked: Vec<Parked>,
}

impl<'a> ManagerNode<'a> {
    /// `bell` wakes the thread that calls [`resume`](Self::resume).
    pub(in crate::host) fn new(
        machine: &'a Machine,
        programs: &'a Programs<'a>,
        bell: Arc<File>,
    ) -> Self {
        Self { machine, programs, bell, pipes: BTreeMap::new(), parked: Vec::new() }
    }

    fn manager(&self) -> MutexGuard<'a, Manager> {
        lock(&self.machine.network.connections)
    }

    pub(in crate::host) fn open(
        &mut self,
        caller: &Paused<'_>,
        close_on_exec: bool,
    ) -> Result<u64> {
        let (reader, writer) = io::pipe()?;
        let pipe = Arc::new(File::from(OwnedFd::from(writer)));
        let id = FileId::of(&pipe.metadata()?);
        let number =
            caller.give_within(reader.as_fd(), self.programs.reserved.clone(), close_on_exec)?;
        self.manager().channels.insert(id, Channel::new(pipe.clone(), self.bell.clone()));
        self.pipes.insert(id, pipe);
        Ok(number.into())
    }

    pub(in crate::host) fn has(&self, file: FileId) -> bool {
        self.pipes.contains_key(&file)
    }

    /// The descriptors that turn ready when a channel is closed.
    pub(in crate::host) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.values().map(|pipe| pipe.as_fd())
    }

    /// `None` if the caller is to wait.
    pub(in crate::host) fn write(
        &mut self,
        caller: &Paused<'_>,
        (fd, channel): (u32, FileId),
        (bytes, len): (u64, u64),
    ) -> Option<Answer> {
        let result = self.execute(caller, channel, bytes, len);
        let flags = || Ok::<_, Errno>(rustix::fs::fcntl_getfl(caller.copy(fd)?)?);
        if result == Err(EAGAIN) && flags().is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK)) {
            self.parked.push(Parked { call: *caller.call, channel, bytes, len });
            return None;
        }
        Some(Answer::Return(result))
    }

    fn execute(&self, caller: &Paused<'_>, channel: FileId, bytes: u64, len: u64) -> Result<u64> {
        let command = Command::read((self.machine, caller, channel), bytes, len)?;
        self.manager().execute(&command).map(|()| len)
    }

    /// Destroys the ids of channels that were closed, and answers the calls whose event has come.
    pub(in crate::host) fn resume(&mut self) {
        if self.pipes.is_empty() {
            return;
        }
        let states = os::poll_all(self.descriptors(), Some(Duration::ZERO));
        let closed = self.pipes.keys().zip(states).filter(|(_, state)| state & libc::POLLERR != 0);
        for channel in Vec::from_iter(closed.map(|(&channel, _)| channel)) {
            self.manager().close(&self.machine.network, channel);
            self.pipes.remove(&channel);
            // As in Linux, a call that waited on it waits for ever, or for a signal.
        }
        for parked in std::mem::take(&mut self.parked) {
            let Parked { call, channel, bytes, len } = parked;
            let has_event =
                self.manager().channels.get(&channel).and_then(Channel::front).is_some();
            if has_event {
                let result = self.execute(&self.programs.paused(&call), channel, bytes, len);
                self.programs.listener.answer(&call, Answer::Return(result));
            } else {
                self.parked.push(parked);
            }
        }
    }

    /// Runs the timers, and lets signals interrupt the calls that wait, which seccomp does not.
    pub(in crate::host) fn tidy(&mut self) {
        self.manager().tidy(&self.machine.network, &self.machine.name);
        let programs = self.programs;
        self.parked.retain(|Parked { call, .. }| {
            let is_interrupted = programs.paused(call).has_signal();
            if is_interrupted {
                programs.listener.answer(call, Answer::Return(Err(ERESTARTSYS)));
            }
            !is_interrupted && programs.listener.is_waiting(call)
        });
    }
}

impl Drop for ManagerNode<'_> {
    fn drop(&mut self) {
        self.pipes.keys().for_each(|&channel| self.manager().forget(channel));
    }
}
