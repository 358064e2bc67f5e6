//! Binding and invalidating memory windows, which is work on a send queue.
#![allow(unsafe_code)]

use super::send::{Path, Sender};
use crate::memory::{Bindable, WindowState};
use crate::work::op::Signal;
use crate::work::{DoorbellKind, largest_blocks};
use crate::{Access, PostError, QueueLimits, RemoteSpan, Ticket, Window};
use bluebell_mlx5::window::{BIND_UNITS, Change, KeyContext};
use bluebell_mlx5::wqe::{self, DataSegment, Flags, MAX_SEGMENT_BYTES, Opcode};

/// The positions that a bind takes up on the direct path.
pub(super) const BIND_BLOCKS: usize = wqe::blocks(BIND_UNITS);

impl Sender {
    /// Opens `memory` to the peer. All work that is posted later finds the window bound.
    pub fn bind(
        &self,
        window: &mut Window,
        (memory, access): (Bindable, Access),
        signal: Signal,
        reap: impl Fn(),
    ) -> Result<(RemoteSpan, Ticket), PostError> {
        let span = memory.span;
        if span.domain != self.rules.get().domain {
            return Err(PostError::WrongDomain);
        }
        if !(1..=MAX_SEGMENT_BYTES as usize).contains(&span.len) {
            return Err(PostError::WindowLength);
        }
        if !self.is_free(window)? {
            reap();
        }
        if !self.is_free(window)? {
            self.check_state()?;
            return Err(PostError::WindowBusy);
        }
        let key = window.key & !0xff | window.key.wrapping_add(1) & 0xff;
        let ticket = self.post_change(window, Some((key, memory, access)), signal, reap)?;
        (window.key, window.state) = (key, WindowState::Bound);
        Ok((RemoteSpan::new(span.address, span.len, key), ticket))
    }

    /// Takes the window's key back. The peer may use it until this has completed.
    pub fn invalidate(
        &self,
        window: &mut Window,
        id: u64,
        reap: impl Fn(),
    ) -> Result<Ticket, PostError> {
        self.is_free(window)?;
        if !window.is_bound() {
            return Err(PostError::WindowNotBound);
        }
        let ticket = self.post_change(window, None, Signal::Reported(id), reap)?;
        window.state = WindowState::FreeFrom(self.in_flight.producer.get());
        Ok(ticket)
    }

    /// Succeeds if a bind, and any one operation behind it, would find room.
    pub fn check_room_behind_bind(&self, reap: impl FnOnce()) -> Result<(), PostError> {
        let QueueLimits { max_inline, max_segments, .. } = self.limits();
        let positions = match self.path {
            Path::Direct(_) => BIND_BLOCKS + largest_blocks(max_inline, max_segments),
            Path::Verbs(_) => 2,
        };
        self.admit(Opcode::UMR, self.in_flight.producer.get() + positions as u64, reap)
    }

    /// Whether the window opens nothing, by the CQEs taken in so far.
    fn is_free(&self, window: &Window) -> Result<bool, PostError> {
        match window.state {
            _ if window.queue != self.serial => Err(PostError::WrongQueuePair),
            WindowState::FreeFrom(position) => Ok(position <= self.in_flight.completed_until()),
            WindowState::Bound => Ok(false),
        }
    }

    /// Posts a bind under a new key, or else an invalidation.
    fn post_change(
        &self,
        window: &Window,
        bind: Option<(u32, Bindable, Access)>,
        signal: Signal,
        reap: impl FnOnce(),
    ) -> Result<Ticket, PostError> {
        let change = bind.map_or(Change::Invalidate, |(key, Bindable { span, .. }, access)| {
            let memory = DataSegment::new(span.address, span.len as u32, span.key);
            Change::Bind { variant: key as u8, memory, rights: rights(access) }
        });
        let start = self.in_flight.producer.get();
        let end = match self.path {
            Path::Direct(_) => start + wqe::blocks(change.units()) as u64,
            Path::Verbs(_) => start + 1,
        };
        if self.is_batching() {
            return Err(PostError::Full);
        }
        self.admit(Opcode::UMR, end, reap).map_err(|error| self.reject(error, ()).error)?;
        let signaled = signal != Signal::None || end > self.in_flight.unsignaled_until();
        // SAFETY: the work has room at the producer's position, and no batch is open. The window is
        // live and this queue's. The memory is a region, which may be written at any time, or a buffer
        // that is opened only to be read.
        let doorbell = unsafe {
            match &self.path {
                Path::Direct(direct) => {
                    let flags = self.fence.after_window(Flags::of(false, signaled, false));
                    let wqe = direct.ring.place(start).change_window(window.key, change, flags);
                    let blueflame = direct.ring_alone(wqe, false);
                    if blueflame { DoorbellKind::BlueFlame } else { DoorbellKind::Plain }
                }
                Path::Verbs(verbs) => {
                    let posted = verbs.change_window(start, window, bind, signaled);
                    posted.map_err(PostError::Provider)?;
                    DoorbellKind::Plain
                }
            }
        };
        self.in_flight.producer.set(end);
        if signaled {
            self.in_flight.add_mark(start, end, signal.id());
        }
        self.counters.posted_window_change(doorbell);
        // A provider sees to that fence itself.
        self.fence.follows_window.set(matches!(self.path, Path::Direct(_)));
        self.open_gates(end);
        Ok(Ticket(start))
    }
}

fn rights(access: Access) -> u8 {
    let right = |wanted, bit| if access.contains(wanted) { bit } else { 0 };
    right(Access::REMOTE_READ, KeyContext::REMOTE_READ)
        | right(Access::REMOTE_WRITE, KeyContext::REMOTE_WRITE)
        | right(Access::REMOTE_ATOMIC, KeyContext::ATOMIC)
}
