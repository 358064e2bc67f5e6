//! An event channel: a queue of events, and a pipe that is readable exactly while any waits.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::host::abi::cm::{Ece, EventKind, EventResponse};
use crate::host::os;

#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    /// The id that it counts for. For a request that is the listener.
    pub id: u32,
    /// The multicast group that it counts for as well.
    pub group: Option<u32>,
    pub response: EventResponse,
}

impl Event {
    pub(super) fn new(kind: EventKind, status: i32) -> Self {
        let response = EventResponse { event: kind as u32, status, ..Default::default() };
        Self { id: 0, group: None, response }
    }

    /// With a `ConnParam` or a `UdParam`.
    pub(super) fn with(mut self, param: &[u8], ece: Ece) -> Self {
        self.response.param.as_mut_bytes()[..param.len()].copy_from_slice(param);
        self.response.ece = ece;
        self
    }

    /// Counts it for an id, and names that id unless it names a request or a group already.
    pub(super) fn of(mut self, id: u32, uid: u64) -> Self {
        self.id = id;
        if self.group.is_none() {
            self.response.uid = uid;
            self.response.id = self.request().unwrap_or(id);
        }
        self
    }

    /// The new id, if this is a request.
    pub(super) fn request(&self) -> Option<u32> {
        (self.response.event == EventKind::ConnectRequest as u32).then_some(self.response.id)
    }
}

#[derive(Debug)]
pub(super) struct Channel {
    events: VecDeque<Event>,
    /// The writing end. The pipe holds one byte while there are events.
    pipe: Arc<File>,
    /// Wakes the host's kernel, which may have a call that waits for an event.
    bell: Arc<File>,
}

impl Channel {
    pub(super) fn new(pipe: Arc<File>, bell: Arc<File>) -> Self {
        Self { events: VecDeque::new(), pipe, bell }
    }

    pub(super) fn push(&mut self, event: Event) {
        if self.events.is_empty() {
            // It fails only if the program has closed the channel.
            let _ = (&*self.pipe).write(&[0]);
        }
        self.events.push_back(event);
        let _ = (&*self.bell).write(&1_u64.to_ne_bytes());
    }

    pub(super) fn front(&self) -> Option<Event> {
        self.events.front().copied()
    }

    pub(super) fn pop(&mut self) {
        self.events.pop_front();
        self.drain_if_empty();
    }

    pub(super) fn take_all(&mut self, wanted: impl Fn(&Event) -> bool) -> VecDeque<Event> {
        let (taken, kept): (VecDeque<_>, _) = self.events.drain(..).partition(wanted);
        self.events = kept;
        if !taken.is_empty() {
            self.drain_if_empty();
        }
        taken
    }

    /// A reading end that was kept open would hide the program's last close.
    fn drain_if_empty(&self) {
        if self.events.is_empty() {
            let mut options = OpenOptions::new();
            let reader =
                options.read(true).custom_flags(libc::O_NONBLOCK).open(os::path_of(&*self.pipe));
            let _ = reader.and_then(|mut reader| reader.read(&mut [0]));
        }
    }
}
