//! A READ of any size into an ordinary vector, by way of a few registered buffers.
//!
//! The vector needs no registration, and its pages are touched only as bytes really arrive, so a
//! peer cannot pin or fill memory just by claiming a length.

use alloc::vec::Vec;

use crate::queue::{Batch, WorkQueues};
use crate::{Completion, Domain, Pool, PostError, RemoteSpan, op};

const PIECE_LEN: usize = 128 << 10;
const DEPTH: usize = 4;

/// The buffers, which serve one pull after another.
pub(crate) struct BounceBuffers(Pool);

impl BounceBuffers {
    pub(crate) fn new(domain: &Domain) -> Result<Self, crate::Error> {
        domain.pool(DEPTH, PIECE_LEN).map(Self)
    }
}

pub(crate) struct Pull {
    source: RemoteSpan,
    posted: usize,
    bytes: Vec<u8>,
}

impl Pull {
    /// `None` if there is no memory for that much.
    pub(crate) fn new(source: RemoteSpan) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(source.len()).ok()?;
        Some(Self { source, posted: 0, bytes })
    }

    /// Posts a READ, signaled with `id`, for each free buffer that the queue has room for.
    pub(crate) fn post(
        &mut self,
        queues: &WorkQueues,
        bounce: &mut BounceBuffers,
        id: u64,
    ) -> Result<(), PostError> {
        let posted = Batch::run(queues, false, |batch| {
            while self.posted < self.source.len()
                && let Some(mut buffer) = bounce.0.take()
            {
                let len = PIECE_LEN.min(self.source.len() - self.posted);
                buffer.set_len(len)?;
                batch.push(op::read(buffer, self.source.slice(self.posted, len)?).signaled(id))?;
                self.posted += len;
            }
            Ok(())
        });
        if posted == Err(PostError::Full) { Ok(()) } else { posted }
    }

    /// Takes in the successful completion of the oldest READ, and says how many bytes it brought.
    pub(crate) fn land(&mut self, completion: Completion) -> usize {
        let before = self.bytes.len();
        completion.into_buffers().for_each(|buffer| self.bytes.extend_from_slice(&buffer));
        self.bytes.len() - before
    }

    pub(crate) fn in_flight(&self) -> bool {
        self.bytes.len() < self.posted
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.bytes.len() == self.source.len()
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
