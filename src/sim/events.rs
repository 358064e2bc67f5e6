//! Completion channels and asynchronous events, behind descriptors that can be slept on.

use super::{convert, lock};
use crate::Error;
use crate::provider::AsyncEvent;
use alloc::collections::{BTreeMap, VecDeque};
use bluebell_sim::{Event, EventSink};
use core::ffi::c_int;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

/// A queue whose descriptor is readable exactly while it is not empty.
struct Signaled<T> {
    items: VecDeque<T>,
    reader: UnixStream,
    writer: UnixStream,
}

impl<T> Signaled<T> {
    fn new() -> Result<Self, Error> {
        let pair = UnixStream::pair().and_then(|(reader, writer)| {
            reader.set_nonblocking(true)?;
            Ok(Self { items: VecDeque::new(), reader, writer })
        });
        pair.map_err(|error| Error::Call {
            call: "socketpair",
            errno: error.raw_os_error().unwrap_or(0),
        })
    }

    /// Leaves the descriptor ready for ever, as Linux leaves those of a device that is removed.
    fn hang_up(&self) {
        let _ = self.writer.shutdown(Shutdown::Both);
    }

    /// Changes the queue. The socket never holds more than one byte, so neither end can block.
    fn change<R>(&mut self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let was_empty = self.items.is_empty();
        let result = change(&mut self.items);
        let _ = match (was_empty, self.items.is_empty()) {
            (true, false) => self.writer.write_all(&[0]),
            (false, true) => self.reader.read_exact(&mut [0]),
            _ => Ok(()),
        };
        result
    }
}

/// One device's events. A channel is named by its descriptor, which is its queues' cookie.
pub(super) struct Events {
    asynchronous: Mutex<Signaled<AsyncEvent>>,
    channels: Mutex<BTreeMap<c_int, Signaled<u32>>>,
}

impl Events {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { asynchronous: Mutex::new(Signaled::new()?), channels: Mutex::default() })
    }

    pub fn descriptor(&self) -> c_int {
        lock(&self.asynchronous).reader.as_raw_fd()
    }

    pub fn next(&self) -> Option<AsyncEvent> {
        lock(&self.asynchronous).change(VecDeque::pop_front)
    }

    pub fn create_channel(&self) -> Result<c_int, Error> {
        let channel = Signaled::new()?;
        let descriptor = channel.reader.as_raw_fd();
        lock(&self.channels).insert(descriptor, channel);
        Ok(descriptor)
    }

    pub fn destroy_channel(&self, channel: c_int) {
        lock(&self.channels).remove(&channel);
    }

    pub fn next_completion(&self, channel: c_int) -> Option<u32> {
        lock(&self.channels).get_mut(&channel)?.change(VecDeque::pop_front)
    }

    /// The kernel discards the unread events of what is destroyed, whose number may come again.
    pub fn forget_completion_queue(&self, cq: u32) {
        for channel in lock(&self.channels).values_mut() {
            channel.change(|events| events.retain(|other| *other != cq));
        }
    }

    pub fn forget_queue_pair(&self, qpn: u32) {
        let its_own = [AsyncEvent::QueuePairFailed { qpn }, AsyncEvent::LastReceive { qpn }];
        lock(&self.asynchronous).change(|events| events.retain(|event| !its_own.contains(event)));
    }
}

impl EventSink for Events {
    fn deliver(&self, event: Event) {
        match event {
            Event::Completion { cq, cookie } => {
                if let Some(channel) = lock(&self.channels).get_mut(&(cookie as c_int)) {
                    channel.change(|events| events.push_back(cq));
                }
            }
            Event::Async { kind, element, .. } => {
                let event = convert::event(kind, element);
                lock(&self.asynchronous).change(|events| events.extend(event));
            }
            Event::End => {
                lock(&self.asynchronous).hang_up();
                lock(&self.channels).values().for_each(Signaled::hang_up);
            }
        }
    }
}
