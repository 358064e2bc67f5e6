//! Completion channels and asynchronous event descriptors, each made of a pipe, and the routing of
//! the card's events to them.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, MutexGuard};

use zerocopy::transmute;

use super::abi::verbs::AsyncEvent;
use super::caller::{Caller, FileId};
use super::errno::{EBADF, Result, require};
use super::{lock, os};
use crate::{AsyncKind, Event, EventSink};

/// The events of one context. The card's thread delivers them; commands change where they go.
#[derive(Debug, Default)]
pub(super) struct Events(Mutex<Routes>);

#[derive(Debug, Default)]
pub(super) struct Routes {
    channels: BTreeMap<FileId, EventFile<8>>,
    asynchronous: BTreeMap<FileId, EventFile<16>>,
    /// The first asynchronous file, for queues that name none.
    default: Option<FileId>,
    /// By handle, which is the cookie that the card knows a queue by.
    queues: BTreeMap<u32, (Subscription, Reported)>,
}

/// Where a queue's events go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subscription {
    /// The program's name for the queue.
    pub user_handle: u64,
    pub channel: Option<FileId>,
    pub asynchronous: Option<FileId>,
}

/// The events about a queue that have been handed to the program.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reported {
    pub completions: u32,
    pub asynchronous: u32,
}

impl Events {
    /// Never call the card while holding this: the card takes it under its own lock.
    pub(super) fn routes(&self) -> MutexGuard<'_, Routes> {
        lock(&self.0)
    }
}

impl EventSink for Events {
    fn deliver(&self, event: Event) {
        self.routes().deliver(event);
    }
}

impl Routes {
    /// Gives `caller` a completion channel, and returns its descriptor.
    pub(super) fn open_channel(&mut self, caller: &Caller<'_>) -> Result<u32> {
        self.channels.retain(|_, channel| !channel.is_abandoned());
        let (file, id, number) = EventFile::open(caller)?;
        self.channels.insert(id, file);
        Ok(number)
    }

    /// Gives `caller` a descriptor for asynchronous events, and returns it.
    pub(super) fn open_asynchronous(&mut self, caller: &Caller<'_>) -> Result<u32> {
        self.asynchronous.retain(|_, file| !file.is_abandoned());
        let (file, id, number) = EventFile::open(caller)?;
        self.asynchronous.insert(id, file);
        self.default.get_or_insert(id);
        Ok(number)
    }

    /// Checks that a subscription names files of this context.
    pub(super) fn check(&self, wanted: &Subscription) -> Result<()> {
        require(wanted.channel.is_none_or(|id| self.channels.contains_key(&id)), EBADF)?;
        require(wanted.asynchronous.is_none_or(|id| self.asynchronous.contains_key(&id)), EBADF)
    }

    pub(super) fn subscribe(&mut self, handle: u32, mut subscription: Subscription) {
        subscription.asynchronous = subscription.asynchronous.or(self.default);
        self.queues.insert(handle, (subscription, Reported::default()));
    }

    /// Forgets a destroyed queue, and counts the events about it that the program has read.
    pub(super) fn unsubscribe(&mut self, handle: u32) -> Reported {
        let Some((to, mut reported)) = self.queues.remove(&handle) else {
            return Reported::default();
        };
        if let Some(file) = to.channel.and_then(|id| self.channels.get_mut(&id)) {
            reported.completions = file.withdraw(to.user_handle, reported.completions);
        }
        if let Some(file) = to.asynchronous.and_then(|id| self.asynchronous.get_mut(&id)) {
            reported.asynchronous = file.withdraw(to.user_handle, reported.asynchronous);
        }
        reported
    }

    /// Retries records that found their pipe full.
    pub(super) fn flush(&mut self) {
        self.channels.values_mut().for_each(EventFile::flush);
        self.asynchronous.values_mut().for_each(EventFile::flush);
    }

    fn deliver(&mut self, event: Event) -> Option<()> {
        use AsyncKind::{DeviceFatal, GidChange, PortActive, PortError};
        let record =
            |element, kind| transmute!(AsyncEvent { element, kind: kind as u32, reserved: 0 });
        match event {
            Event::End => {
                // Readers get what is already in their pipes, and then a hang-up.
                self.channels.clear();
                self.asynchronous.clear();
            }
            Event::Completion { cookie, .. } => {
                let (to, reported) = self.queues.get_mut(&(cookie as u32))?;
                self.channels.get_mut(&to.channel?)?.push(to.user_handle.to_ne_bytes());
                reported.completions = reported.completions.wrapping_add(1);
            }
            Event::Async {
                kind: kind @ (DeviceFatal | GidChange | PortActive | PortError),
                element,
                ..
            } => {
                self.asynchronous
                    .values_mut()
                    .for_each(|file| file.push(record(element.into(), kind)));
            }
            Event::Async { kind, cookie, .. } => {
                let (to, reported) = self.queues.get_mut(&(cookie as u32))?;
                self.asynchronous.get_mut(&to.asynchronous?)?.push(record(to.user_handle, kind));
                reported.asynchronous = reported.asynchronous.wrapping_add(1);
            }
        }
        Some(())
    }
}

/// The writing end of a descriptor from which a program reads records of `N` bytes. A record
/// starts with the program's own name for the object that it is about.
#[derive(Debug)]
struct EventFile<const N: usize> {
    pipe: File,
    /// Records that the pipe had no room for. The kernel's queues are unbounded.
    backlog: VecDeque<[u8; N]>,
}

impl<const N: usize> EventFile<N> {
    /// Gives the reading end to `caller`, and returns its number there.
    fn open(caller: &Caller<'_>) -> Result<(Self, FileId, u32)> {
        let (reader, writer) = io::pipe()?;
        let writer = OwnedFd::from(writer);
        os::set_nonblocking(&writer)?;
        let pipe = File::from(writer);
        let id = FileId::of(&pipe.metadata()?);
        let number = caller.give(reader.as_fd())?;
        Ok((Self { pipe, backlog: VecDeque::new() }, id, number))
    }

    fn push(&mut self, record: [u8; N]) {
        self.backlog.push_back(record);
        self.flush();
    }

    /// Moves waiting records into the pipe while there is room.
    fn flush(&mut self) {
        while !self.backlog.is_empty() {
            // A pipe takes so many bytes whole or not at all.
            let (records, _) = self.backlog.as_slices();
            let count = records.len().min(libc::PIPE_BUF / N);
            match self.pipe.write(records[..count].as_flattened()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // Any other failure means that nobody is left to read them.
                _ => self.backlog.drain(..count),
            };
        }
    }

    /// Takes back the unread records among the `sent` about `object`, and counts the rest, which
    /// libibverbs waits to see acknowledged (Linux `ib_uverbs_release_ucq`).
    fn withdraw(&mut self, object: u64, sent: u32) -> u32 {
        if sent == 0 {
            return 0;
        }
        let mut unread = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        let reader = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(os::path_of(&self.pipe));
        let len = reader.and_then(|mut reader| reader.read(&mut unread)).unwrap_or(0);
        for record in unread[..len].as_chunks::<N>().0.iter().rev() {
            self.backlog.push_front(*record);
        }
        let before = self.backlog.len();
        self.backlog.retain(|record| !record.starts_with(&object.to_ne_bytes()));
        let withdrawn = before - self.backlog.len();
        self.flush();
        sent.wrapping_sub(withdrawn as u32)
    }

    /// Whether every program has closed its end.
    fn is_abandoned(&self) -> bool {
        os::poll([self.pipe.as_fd()], Some(Default::default()))[0] & libc::POLLERR != 0
    }
}
