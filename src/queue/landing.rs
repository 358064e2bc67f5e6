//! A buffer that READs fill piece by piece.

use super::WorkQueues;
use crate::work::op;
use crate::{Buffer, PostError, RemoteSpan, Ticket};
use alloc::rc::Rc;

/// It keeps its buffer from the program, and from its pool, while the device may still write to it.
pub(crate) struct Landing {
    /// `None` only once it has been given up.
    buffer: Option<Buffer>,
    newest: Option<Ticket>,
    queues: Rc<WorkQueues>,
}

impl Landing {
    pub fn new(buffer: Buffer, queues: &Rc<WorkQueues>) -> Self {
        Self { buffer: Some(buffer), newest: None, queues: Rc::clone(queues) }
    }

    /// Whether the queue pair can READ into it.
    pub fn is_reachable(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| buffer.is_in(self.queues.domain()))
    }

    /// READs all of `source` to `offset` in the bytes in use, signaled with `id`.
    pub fn read(&mut self, offset: usize, source: RemoteSpan, id: u64) -> Result<(), PostError> {
        let whole = self.buffer.as_ref().ok_or(PostError::OutOfBounds)?.span();
        let read = op::read(whole.slice(offset, source.len())?, source).signaled(id);
        self.newest = Some(self.queues.send.post(read)?);
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.newest.is_none_or(|read| self.queues.send.completions().has_succeeded(read))
    }

    /// The bytes in use, unless a READ is outstanding.
    pub fn bytes(&mut self) -> Option<&mut [u8]> {
        if self.is_idle() { self.buffer.as_deref_mut() } else { None }
    }

    /// The buffer, unless a READ is outstanding.
    pub fn into_buffer(mut self) -> Option<Buffer> {
        if self.is_idle() { self.buffer.take() } else { None }
    }
}

impl Drop for Landing {
    /// With a READ outstanding this ends the queue pair, since nothing else stops one.
    fn drop(&mut self) {
        if !self.is_idle() && !self.queues.let_go() {
            core::mem::forget(self.buffer.take());
        }
    }
}
