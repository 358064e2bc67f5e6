//! Memory that a connection's peer writes: its control page, or its ring.

use crate::queue::WorkQueues;
use crate::work::op::Signal;
use crate::worker::WorkerState;
use crate::{Access, Error, MemoryOptions, Region, RemoteSpan, Window};
use core::time::Duration;

/// A bind needs nothing of the peer, and takes a card microseconds.
const BIND_PATIENCE: Duration = Duration::from_secs(10);
/// The same bound in turns, for a clock that stands still.
const BIND_TURNS: usize = 1 << 26;

/// Who can write a connection's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writers {
    /// Every peer in its domain.
    Domain,
    /// Its own peer, through a window.
    Peer,
}

/// The peer's way into a region. Drop it before the region.
#[derive(Debug)]
pub(crate) struct Opening {
    pub remote: RemoteSpan,
    _window: Option<Window>,
}

impl Opening {
    /// A fresh, zeroed region under a new key, so that nothing from another connection can be in it or
    /// reach it. The queue pair is connected.
    pub(super) fn new(
        (worker, queues): (&WorkerState, &WorkQueues),
        len: usize,
        memory: MemoryOptions,
        writers: Writers,
    ) -> Result<(Region, Self), Error> {
        // Relaxed ordering would void the device's promise.
        let region =
            |access| queues.domain().region_with(len, access, memory.relaxed_ordering(false));
        if writers == Writers::Domain {
            let region = region(Access::REMOTE_WRITE)?;
            let remote = region.remote();
            return Ok((region, Self { remote, _window: None }));
        }
        let region = region(Access::LOCAL)?;
        let mut window = queues.window()?;
        let memory = (region.bindable(0, len)?, Access::REMOTE_WRITE);
        let (remote, bind) = queues.send.bind(&mut window, memory, Signal::Quiet)?;
        // The key may travel by the side channel, which no fence reaches.
        let until = worker.now() + BIND_PATIENCE;
        for _ in 0..BIND_TURNS {
            if queues.send.has_succeeded(bind) {
                return Ok((region, Self { remote, _window: Some(window) }));
            }
            if queues.has_failed() || worker.now() >= until {
                break;
            }
            worker.relax();
        }
        let late = Error::Call { call: "binding a memory window", errno: libc::ETIMEDOUT };
        let error = queues.failure().map_or(late, Error::Failed);
        let _ = queues.abort();
        Err(error)
    }
}
