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
use super::errno::{Errno, Result};
use super::filter::Operation;
use super::machine::{Machine, Programs};
use super::os;
use super::paused::Paused;
use super::pinning::Ledger;
use super::seccomp::Answer;
use super::switchboard::{Inbox, Job, stat_node};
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
}

impl<'a> Node<'a> {
    pub(super) fn new(machine: &'a Machine, programs: &'a Programs<'a>, watcher: File) -> Self {
        let (watches, openings) = Default::default();
        let ledger = Ledger::new(machine.unmappings.clone());
        Self { machine, programs, watcher, watches, openings, ledger }
    }

    /// Returns when the switchboard has.
    pub(super) fn serve(mut self, mut inbox: Inbox) {
        os::wake_promptly();
        let mut tidied = Instant::now();
        loop {
            let job = inbox.jobs.try_recv();
            // A program that closed the device and then called us must find it closed.
            self.release_closed();
            match job {
                Ok((call, job)) => {
                    let caller = self.programs.paused(&call);
                    // A bug of ours must not leave the caller paused for ever.
                    let answer = catch_unwind(AssertUnwindSafe(|| self.answer(&caller, job)));
                    let answer = answer.unwrap_or(Answer::Return(Err(Errno::IO)));
                    self.programs.listener.answer(&call, answer);
                }
                Err(TryRecvError::Empty) => {
                    os::poll([inbox.bell.as_fd(), self.watcher.as_fd()], Some(HOUSEKEEPING));
                    let _ = inbox.bell.read(&mut [0; 8]);
                }
                Err(TryRecvError::Disconnected) => return self.print_findings(),
            }
            if tidied.elapsed() >= HOUSEKEEPING {
                tidied = Instant::now();
                self.print_findings();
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

    fn answer(&mut self, caller: &Paused<'_>, job: Job) -> Answer {
        let (fd, operation) = match job {
            Job::Open { device, close_on_exec } => {
                return Answer::Return(self.open(
                    caller,
                    &self.machine.devices[device],
                    close_on_exec,
                ));
            }
            Job::OnDescriptor(fd, operation) => (fd, operation),
        };
        let Some(&mut (device, ref mut opening)) =
            caller.file(fd.into()).ok().and_then(|id| self.openings.get_mut(&id))
        else {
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
            // A copy outside the reserved range would still take `ioctl`, but nothing else.
            Operation::Duplicate { lowest, close_on_exec } => {
                let range = self.programs.reserved.start.max(lowest)..self.programs.reserved.end;
                match caller.copy(fd) {
                    Ok(copy) if !range.is_empty() => {
                        caller.give_within(copy.as_fd(), range, close_on_exec).map(u64::from)
                    }
                    _ => return Answer::Proceed,
                }
            }
        })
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
