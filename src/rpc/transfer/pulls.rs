//! Reading large payloads from the peer, one at a time.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bluebell_layouts::rpc::{Limits, Offer};
use zerocopy::FromBytes;

use crate::bulk::{BounceBuffers, Pull};
use crate::queue::WorkQueues;
use crate::rpc::{RpcError, Violation};
use crate::{Completion, PostError, RemoteSpan};

/// The slot that a payload is for.
#[derive(Clone, Copy, Debug)]
pub(in crate::rpc) enum Target {
    Reply(usize),
    Request(usize),
}

/// A payload, or [`RpcError::Cancelled`] if it was no longer wanted, or a lack of memory.
pub(in crate::rpc) type Pulled = Result<Vec<u8>, RpcError>;

pub(in crate::rpc) struct Pulls {
    /// At most one for each of our calls, and one request.
    waiting: VecDeque<(Target, RemoteSpan)>,
    active: Option<(Target, Pull)>,
    /// Registered when the first large payload comes.
    buffers: Option<BounceBuffers>,
}

impl Pulls {
    /// The id of every READ. Other ids belong to the flushes behind replies.
    pub const READ_ID: u64 = 1 << 63;

    pub fn new(limits: &Limits) -> Self {
        let waiting = VecDeque::with_capacity(usize::from(limits.calls) + 1);
        Self { waiting, active: None, buffers: None }
    }

    pub fn is_busy(&self) -> bool {
        self.active.is_some() || !self.waiting.is_empty()
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
        (self.active, self.buffers) = (None, None);
    }

    pub fn push(&mut self, target: Target, offer: Offer) {
        let remote = RemoteSpan::new(offer.address, offer.len as usize, offer.key);
        self.waiting.push_back((target, remote));
    }

    /// Takes in the successful completion of a READ, and says how many bytes it brought.
    pub fn land(&mut self, completion: Completion) -> usize {
        self.active.as_mut().map_or(0, |(_, pull)| pull.land(completion))
    }

    /// Posts what READs it can, and gives the next pull that is over. One that is not `wanted` is over
    /// as soon as its READs are, since the peer may reuse its memory once told.
    pub fn advance(
        &mut self,
        queues: &WorkQueues,
        wanted: impl Fn(Target) -> bool,
    ) -> Result<Option<(Target, Pulled)>, PostError> {
        let (target, pull) = match &mut self.active {
            Some(active) => active,
            None => {
                let Some((target, remote)) = self.waiting.pop_front() else { return Ok(None) };
                if self.buffers.is_none() {
                    self.buffers = BounceBuffers::new(queues.domain()).ok();
                }
                let Some(pull) = Pull::new(remote).filter(|_| self.buffers.is_some()) else {
                    return Ok(Some((
                        target,
                        Err(RpcError::NoMemory { len: remote.len() as u64 }),
                    )));
                };
                self.active.insert((target, pull))
            }
        };
        let is_wanted = wanted(*target);
        if let (true, Some(buffers)) = (is_wanted, &mut self.buffers) {
            match pull.post(queues, buffers, Self::READ_ID) {
                // Receiving reports a failed queue pair.
                Ok(()) | Err(PostError::Failed) => {}
                Err(error) => return Err(error),
            }
        }
        if pull.in_flight() || (is_wanted && !pull.is_complete()) {
            return Ok(None);
        }
        let bytes = |pull: Pull| is_wanted.then(|| pull.into_bytes()).ok_or(RpcError::Cancelled);
        Ok(self.active.take().map(|(target, pull)| (target, bytes(pull))))
    }
}

pub(in crate::rpc) fn parse_offer(body: &[u8], limits: &Limits) -> Result<Offer, Violation> {
    let fits = |offer: &Offer| {
        offer.len <= limits.payload && offer.address.checked_add(offer.len.into()).is_some()
    };
    Offer::read_from_bytes(body).ok().filter(fits).ok_or(Violation::Length)
}
