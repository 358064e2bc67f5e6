//! A buffer that READs fill piece by piece.

use super::WorkQueues;
use crate::work::op;
use crate::{Buffer, DeviceBuffer, Domain, PostError, RemoteSpan, Span, Ticket};
use alloc::rc::Rc;

/// A buffer of either kind of memory.
pub(crate) enum Block {
    Host(Buffer),
    Device(DeviceBuffer),
}

impl Block {
    pub fn capacity(&self) -> usize {
        match self {
            Self::Host(buffer) => buffer.capacity(),
            Self::Device(buffer) => buffer.capacity(),
        }
    }

    pub fn set_len(&mut self, len: usize) -> Result<(), PostError> {
        match self {
            Self::Host(buffer) => buffer.set_len(len),
            Self::Device(buffer) => buffer.set_len(len),
        }
    }

    /// The bytes in use, as far as the CPU can read them.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Host(buffer) = self { buffer } else { &[] }
    }

    fn span(&self) -> Span {
        match self {
            Self::Host(buffer) => buffer.span(),
            Self::Device(buffer) => buffer.span(),
        }
    }

    fn is_in(&self, domain: &Domain) -> bool {
        self.span().domain == domain.id()
    }

    pub fn into_host(self) -> Option<Buffer> {
        if let Self::Host(buffer) = self { Some(buffer) } else { None }
    }

    pub fn into_device(self) -> Option<DeviceBuffer> {
        if let Self::Device(buffer) = self { Some(buffer) } else { None }
    }
}

/// It keeps its buffer from the program, and from its pool, while the device may still write to it.
pub(crate) struct Landing {
    /// `None` only once it has been given up.
    buffer: Option<Block>,
    newest: Option<Ticket>,
    queues: Rc<WorkQueues>,
}

impl Landing {
    pub fn new(buffer: Block, queues: &Rc<WorkQueues>) -> Self {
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

    /// The buffer, unless a READ is outstanding.
    pub fn block(&mut self) -> Option<&mut Block> {
        if self.is_idle() { self.buffer.as_mut() } else { None }
    }

    /// The same, for good.
    pub fn into_block(mut self) -> Option<Block> {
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

#[cfg(test)]
#[cfg(feature = "sim")]
mod tests {
    use super::*;
    use crate::sim::{Grain, Simulator};
    use crate::{Access, QueueOptions};

    #[test]
    fn its_buffer_is_given_up_only_once_no_read_can_land_in_it() {
        let sim = Simulator::stepped(1);
        let device = sim.device().unwrap();
        let (worker, domain) = (device.worker().unwrap(), device.domain().unwrap());
        let mut queue = worker.queue_pair(&domain, &QueueOptions::new()).unwrap();
        queue.connect(&queue.address()).unwrap();
        let source = domain.region(64, Access::REMOTE_READ).unwrap();
        source.write(0, &[7; 64]).unwrap();
        let mut pool = domain.pool(1, 64).unwrap();

        let mut landing = Landing::new(Block::Host(pool.take().unwrap()), queue.queues());
        sim.hold(Grain::Line);
        landing.read(0, source.remote(), 0).unwrap();
        assert!(!sim.pieces().is_empty() && landing.block().is_none());
        drop(landing);
        let reused = pool.take().unwrap();
        sim.release();
        sim.settle();
        assert_eq!(*reused, [0; 64]);
    }
}
