//! What a queue pair is asked to be, and what it turns out to be.

use super::ledger::RESERVE;
use super::{CompletionQueue, SharedReceiveQueue};
use crate::Mtu;
use crate::route::RouteOptions;
use bluebell_mlx5::wqe::{self, Opcode};

/// How to build a [`QueuePair`](crate::QueuePair). `'w` is the worker of any shared queues.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions<'w> {
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) max_inline: usize,
    pub(crate) max_segments: usize,
    pub(crate) auto_fence: bool,
    pub(crate) completion_queue: Option<CompletionQueue<'w>>,
    pub(crate) shared_receive_queue: Option<SharedReceiveQueue<'w>>,
    pub(crate) route: RouteOptions,
}

impl Default for QueueOptions<'_> {
    fn default() -> Self {
        Self {
            send_depth: 120,
            receive_depth: 128,
            max_inline: 220,
            max_segments: 1,
            auto_fence: false,
            completion_queue: None,
            shared_receive_queue: None,
            route: RouteOptions::default(),
        }
    }
}

impl<'w> QueueOptions<'w> {
    /// The defaults, which each method gives.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many operations of the largest size can be outstanding; 120 by default, and never fewer
    /// than 2. The direct path packs its WQEs, so it holds more of smaller ones.
    pub fn send_depth(self, send_depth: usize) -> Self {
        Self { send_depth, ..self }
    }

    /// How many receives can be outstanding; 128 by default.
    pub fn receive_depth(self, receive_depth: usize) -> Self {
        Self { receive_depth, ..self }
    }

    /// The most [`Inline`](crate::Inline) bytes in an operation; by default 220, the most with which
    /// a WRITE goes by BlueFlame. A device may grant fewer: see [`QueueLimits::max_inline`].
    pub fn max_inline(self, max_inline: usize) -> Self {
        Self { max_inline, ..self }
    }

    /// The most spans in a list; 1 by default.
    pub fn max_segments(self, max_segments: usize) -> Self {
        Self { max_segments, ..self }
    }

    /// Fences the first WRITE, SEND or atomic behind a READ or atomic whose completion has not been
    /// polled, and nothing else. Off by default: such work may then overtake it.
    pub fn auto_fence(self, auto_fence: bool) -> Self {
        Self { auto_fence, ..self }
    }

    /// Uses a shared completion queue, so that polling the worker costs the same however many queue
    /// pairs it has. By default each has its own.
    pub fn completion_queue(self, queue: &CompletionQueue<'w>) -> Self {
        Self { completion_queue: Some(queue.clone()), ..self }
    }

    /// Takes receives from a shared queue of the same domain, and ignores `receive_depth`.
    pub fn shared_receive_queue(self, queue: &SharedReceiveQueue<'w>) -> Self {
        Self { shared_receive_queue: Some(queue.clone()), ..self }
    }

    /// Overrides the port, the GID, the MTU, timeouts and the like.
    pub fn route(self, route: RouteOptions) -> Self {
        Self { route, ..self }
    }

    /// The most of a shared [`CompletionQueue`]'s capacity that one such queue pair takes up. A
    /// shared receive queue's depth comes on top, once.
    pub fn completions_needed(&self) -> usize {
        let sends = self
            .send_depth
            .max(2)
            .saturating_mul(largest_blocks(self.max_inline, self.max_segments));
        sends.saturating_add(RESERVE).max(if self.shared_receive_queue.is_some() {
            0
        } else {
            self.receive_depth
        })
    }
}

/// The most inline data in an mlx5 WRITE, and so on any device.
pub(super) const MAX_INLINE: usize =
    (wqe::MAX_UNITS - Opcode::WRITE.header_units()) * wqe::UNIT_BYTES - 4;
/// The most segments in an mlx5 WRITE, and so on any device.
pub(super) const MAX_SEGMENTS: usize = wqe::MAX_UNITS - Opcode::WRITE.header_units();

/// The blocks of the largest WQE within these limits. An atomic always takes one.
pub(super) fn largest_blocks(max_inline: usize, max_segments: usize) -> usize {
    let data_units =
        wqe::inline_units(max_inline.min(MAX_INLINE)).max(max_segments.min(MAX_SEGMENTS));
    wqe::blocks(Opcode::WRITE.header_units() + data_units)
}

/// What a queue pair was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueLimits {
    /// How many operations of the largest size can be outstanding.
    pub send_depth: usize,
    /// How many receives can be outstanding, on its own queue or the shared one.
    pub receive_depth: usize,
    /// The most inline bytes in an operation.
    pub max_inline: usize,
    /// The most spans in a list.
    pub max_segments: usize,
    /// The most bytes in an operation. [`bulk`](crate::bulk) splits larger transfers.
    pub max_message: usize,
    /// How many READs and atomics the device runs at once; more wait in the queue. Zero until the
    /// queue pair is connected.
    pub read_depth: usize,
    /// The path MTU, once the queue pair is connected.
    pub mtu: Option<Mtu>,
}
