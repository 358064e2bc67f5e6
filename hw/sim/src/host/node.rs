//! The device nodes: who has them open, and what they do with them.
//!
//! Each opening is a file in memory. Mapping a doorbell page is then an ordinary shared mapping,
//! and the kernel tells us when the last descriptor and mapping are gone, however that came about.
//! That is when Linux destroys a context's objects too.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use super::caller::{FileId, Program};
use super::cm::ManagerNode;
use super::errno::{Errno, Result};
use super::filter::Operation;
use super::machine::{Machine, Programs};
use super::os;
use super::paused::Paused;
use super::pinning::Ledger;
use super::seccomp::Answer;
use super::switchboard::{Inbox, Job, stat_manager, stat_node};
use super::uverbs::{Device, Opening, Verbs};

/// How often findings are printed, and events that found their pipe full are retried.
const HOUSEKEEPING: Duration = Duration::from_millis(50);

pub(super) struct Node<'a> {
    machine: &'a Machine,
    programs: &'a Programs<'a>,
    watcher: File,
    watches: BTreeMap<i32, FileId>,
    openings: BTreeMap<FileId, (&'a Device, Opening)>,
    ledger: Ledger,
    manager: ManagerNode<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn new(
        machine: &'a Machine,
        programs: &'a Programs<'a>,
        watcher: File,
        inbox: &Inbox,
    ) -> Self {
        let (watches, openings) = Default::default();
        let ledger = Ledger::new(machine.unmappings.clone());
        let manager = ManagerNode::new(machine, programs, inbox.bell.clone());
        Self { machine, programs, watcher, watches, openings, ledger, manager }
    }

    /// Returns when the switchboard has.
    pub(super) fn serve(mut self, inbox: Inbox) {
        os::wake_promptly();
        let mut tidied = Instant::now();
        loop {
            let job = inbox.jobs.try_recv();
            // A program that closed the device and then called us must find it closed.
            self.release_closed();
            self.manager.resume();
            match job {
                Ok((call, job)) => {
                    let caller = self.programs.paused(&call);
                    // A bug of ours must not leave the caller paused for ever.
                    let answer = catch_unwind(AssertUnwindSafe(|| self.answer(&caller, job)));
                    if let Some(answer) = answer.unwrap_or(Some(Answer::Return(Err(Errno::IO)))) {
                        self.programs.listener.answer(&call, answer);
                    }
                }
                Err(TryRecvError::Empty) => {
                    let fds = [inbox.bell.as_fd(), self.watcher.as_fd()];
                    os::poll_all(
                        fds.into_iter().chain(self.manager.descriptors()),
                        Some(HOUSEKEEPING),
                    );
                    let _ = (&*inbox.bell).read(&mut [0; 8]);
                }
                Err(TryRecvError::Disconnected) => return self.print_findings(),
            }
            if tidied.elapsed() >= HOUSEKEEPING {
                tidied = Instant::now();
                self.print_findings();
                self.manager.tidy();
                let clock = self.machine.network.clock_page();
                self.openings.values_mut().for_each(|(_, opening)| opening.tidy(&clock));
            }
        }
    }

    fn print_findings(&self) {
        for finding in self.machine.take_findings() {
            // One write, so that the command's own output cannot land inside the line.
            let _ =
                (&self.programs.stderr).write_all(format!("bluebell sim: {finding}\n").as_bytes());
        }
    }

    fn release_closed(&mut self) {
        // An event about a watched file has no name, and starts with the watch's number.
        let mut event = [0; size_of::<libc::inotify_event>()];
        while self.watcher.read(&mut event).is_ok() {
            let [a, b, c, d, ..] = event;
            if let Some(id) = self.watches.remove(&i32::from_ne_bytes([a, b, c, d])) {
                self.openings.remove(&id);
            }
        }
    }

    /// `None` if the caller is to wait.
    fn answer(&mut self, caller: &Paused<'_>, job: Job) -> Option<Answer> {
        let (fd, operation) = match job {
            Job::Open { device, close_on_exec } => {
                let device = &self.machine.devices[device];
                return Some(Answer::Return(self.open(caller, device, close_on_exec)));
            }
            Job::OpenManager { close_on_exec } => {
                return Some(Answer::Return(self.manager.open(caller, close_on_exec)));
            }
            Job::OnDescriptor(fd, operation) => (fd, operation),
        };
        let Ok(file) = caller.file(fd.into()) else { return Some(Answer::Proceed) };
        Some(match operation {
            _ if !self.manager.has(file) => self.answer_for_device(caller, (fd, file), operation),
            Operation::Write { bytes, len } => {
                self.manager.write(caller, (fd, file), (bytes, len))?
            }
            Operation::Stat { status } => Answer::Return(stat_manager(caller, status)),
            Operation::Duplicate { lowest, close_on_exec } => {
                self.duplicate(caller, fd, lowest, close_on_exec)
            }
            Operation::Ioctl { .. } | Operation::Map { .. } => Answer::Proceed,
        })
    }

    fn answer_for_device(
        &mut self,
        caller: &Paused<'_>,
        (fd, file): (u32, FileId),
        operation: Operation,
    ) -> Answer {
        let Some(&mut (device, ref mut opening)) = self.openings.get_mut(&file) else {
            return Answer::Proceed;
        };
        let mut verbs = Verbs { device, ledger: &mut self.ledger, opening, caller };
        Answer::Return(match operation {
            Operation::Stat { status } => stat_node(caller, device, status),
            Operation::Write { .. } | Operation::Ioctl { .. } | Operation::Map { .. }
                if device.fabric.is_removed(device.id) =>
            {
                Err(Errno::IO)
            }
            Operation::Write { bytes, len } => verbs.write(bytes, len).map(|()| len),
            Operation::Ioctl { header } => verbs.ioctl(header).map(|()| 0),
            Operation::Map { len, shared, offset } => match verbs.map(len, shared, offset) {
                Ok(()) => return Answer::Proceed,
                Err(error) => Err(error),
            },
            Operation::Duplicate { lowest, close_on_exec } => {
                return self.duplicate(caller, fd, lowest, close_on_exec);
            }
        })
    }

    /// A copy outside the reserved range would still take `ioctl`, but nothing else.
    fn duplicate(&self, caller: &Paused<'_>, fd: u32, lowest: u32, close_on_exec: bool) -> Answer {
        let range = self.programs.reserved.start.max(lowest)..self.programs.reserved.end;
        match caller.copy(fd) {
            Ok(copy) if !range.is_empty() => Answer::Return(
                caller.give_within(copy.as_fd(), range, close_on_exec).map(u64::from),
            ),
            _ => Answer::Proceed,
        }
    }

    fn open(
        &mut self,
        caller: &Paused<'_>,
        device: &'a Device,
        close_on_exec: bool,
    ) -> Result<u64> {
        let opening = Opening::new()?;
        let id = FileId::of(&opening.file.metadata()?);
        let mut theirs =
            OpenOptions::new().read(true).write(true).open(os::path_of(&opening.file))?;
        // A write that escapes the filter then fails, since the file cannot grow.
        theirs.seek(SeekFrom::End(0))?;
        self.watches.insert(os::watch_for_close(&self.watcher, &opening.file)?, id);
        self.openings.insert(id, (device, opening));
        caller
            .give_within(theirs.as_fd(), self.programs.reserved.clone(), close_on_exec)
            .map(u64::from)
    }
}
