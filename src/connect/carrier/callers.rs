//! Callers that have been challenged and have yet to make an offer.
//!
//! Each costs only a socket, so many may wait at once, and idle ones keep nobody out.

use super::stream::Stream;
use crate::Instant;
use crate::connect::message::Transcript;
use crate::os::descriptor;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

pub(super) struct Caller {
    pub stream: Stream,
    pub since: Instant,
    pub challenge: Transcript,
    /// Whether its socket may hold something that has not been read.
    pub has_input: bool,
}

/// The oldest first.
#[derive(Default)]
pub(super) struct Callers(VecDeque<Caller>);

impl Callers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, caller: Caller) {
        let place = self.0.partition_point(|other| other.since <= caller.since);
        self.0.insert(place, caller);
    }

    /// Asks the kernel, once for them all, which have input.
    pub fn look_for_input(&mut self) {
        let watch = |caller: &Caller| descriptor::for_input(caller.stream.descriptor());
        let mut sockets: Vec<_> = self.0.iter().map(watch).collect();
        if !sockets.is_empty() {
            descriptor::wait(&mut sockets, Duration::ZERO);
        }
        for (caller, socket) in self.0.iter_mut().zip(sockets) {
            caller.has_input = socket.revents != 0;
        }
    }

    /// When the oldest that is `wanted` was challenged.
    pub fn oldest(&self, wanted: impl Fn(&Caller) -> bool) -> Option<Instant> {
        self.0.iter().find(|caller| wanted(caller)).map(|caller| caller.since)
    }

    /// Removes the oldest that is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&Caller) -> bool) -> Option<Caller> {
        self.0.remove(self.0.iter().position(wanted)?)
    }
}
