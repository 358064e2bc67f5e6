//! Random binds and invalidations, each also as a verbs request.

use std::sync::Arc;

use bluebell::{Access, PostError, QueuePair, Region, Ticket, Window};
use fastrand::Rng;

use crate::device::local_key;
use crate::reference::{Opcode, Request, Segment};

/// The low byte of every key that the stand-in gives a new window.
const FIRST_VARIANT: u32 = 0xa5;

/// Each right with its bit in `enum ibv_access_flags`.
const RIGHTS: [(Access, u64); 3] =
    [(Access::REMOTE_WRITE, 2), (Access::REMOTE_READ, 4), (Access::REMOTE_ATOMIC, 8)];

pub struct Windows {
    region: Arc<Region>,
    /// Each with its key, once a bind has shown that.
    windows: Vec<(Window, Option<u32>)>,
}

impl Windows {
    /// It has none if the queue is too small to bind them.
    pub fn new(queue: &QueuePair) -> Self {
        let region = Arc::new(queue.domain().region(1 << 20, Access::LOCAL).unwrap());
        Self {
            region,
            windows: (0..4).filter_map(|_| Some((queue.window().ok()?, None))).collect(),
        }
    }

    /// Changes one, unless its invalidation is outstanding.
    pub fn change(
        &mut self,
        queue: &mut QueuePair,
        random: &mut Rng,
    ) -> Option<Result<Request, PostError>> {
        let (window, key) = random.choice(&mut self.windows)?;
        let mut request = Request::default();
        if window.is_bound() {
            (request.opcode, request.remote_key) = (Opcode::Invalidate, key.unwrap());
            (request.id, request.flags) = (random.u64(..), Request::SIGNALED);
            return Some(queue.invalidate(window, request.id).map(|_: Ticket| request));
        }
        let start = random.usize(..self.region.len());
        let range = start..random.usize(start + 1..=self.region.len());
        let rights: Vec<_> = RIGHTS.into_iter().filter(|_| random.bool()).collect();
        let access = rights.iter().map(|right| right.0).collect();
        let remote = match queue.bind(window, &self.region, range.clone(), access) {
            Err(PostError::WindowBusy) => return None,
            Err(error) => return Some(Err(error)),
            Ok(remote) => remote,
        };
        let address = self.region.remote().address() + start as u64;
        assert_eq!((remote.address(), remote.len()), (address, range.len()));
        request.opcode = Opcode::Bind;
        request.remote_key =
            key.replace(remote.key()).unwrap_or(remote.key() & !0xff | FIRST_VARIANT);
        (request.immediate, request.swap) =
            (remote.key(), rights.iter().map(|right| right.1).sum());
        request.push(Segment { address, len: range.len() as u32, key: local_key(address) });
        Some(Ok(request))
    }
}
