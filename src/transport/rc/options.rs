//! What a queue pair is asked to be.

use super::{CompletionQueue, SharedReceiveQueue};
use crate::backend::RESERVE;
use crate::route::RouteOptions;
use crate::work::largest_blocks;

/// Enough to bind a window, and for control messages beside the data.
const LEAST_ENDPOINT_SENDS: usize = 8;

/// The options that an endpoint has values of its own for.
#[derive(Clone, Copy)]
pub(crate) struct QueueSizes {
    pub send_depth: usize,
    pub receive_depth: usize,
    pub max_inline: usize,
}

impl QueueSizes {
    pub const DEFAULT: Self = Self { send_depth: 120, receive_depth: 128, max_inline: 220 };
}

/// How to build a [`QueuePair`](crate::QueuePair). `'w` is the worker of any shared queues.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions<'w> {
    send_depth: Option<usize>,
    receive_depth: Option<usize>,
    max_inline: Option<usize>,
    pub(crate) max_segments: usize,
    pub(crate) auto_fence: bool,
    pub(crate) timestamps: bool,
    pub(crate) completion_queue: Option<CompletionQueue<'w>>,
    pub(crate) shared_receive_queue: Option<SharedReceiveQueue<'w>>,
    pub(crate) route: RouteOptions,
}

impl Default for QueueOptions<'_> {
    fn default() -> Self {
        Self {
            send_depth: None,
            receive_depth: None,
            max_inline: None,
            max_segments: 1,
            auto_fence: false,
            timestamps: false,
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
        Self { send_depth: Some(send_depth), ..self }
    }

    /// How many receives can be outstanding; 128 by default.
    pub fn receive_depth(self, receive_depth: usize) -> Self {
        Self { receive_depth: Some(receive_depth), ..self }
    }

    /// The most [`Inline`](crate::Inline) bytes in an operation; by default 220, the most with which
    /// a WRITE goes by BlueFlame. A device may grant fewer: see [`QueueLimits::max_inline`](crate::QueueLimits).
    pub fn max_inline(self, max_inline: usize) -> Self {
        Self { max_inline: Some(max_inline), ..self }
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

    /// Has the device stamp its [`Completion`](crate::Completion::timestamp)s, its
    /// [`Received`](crate::Received::timestamp)s and, in immediate mode, a
    /// [mailbox's](crate::mailbox::Mailbox::timestamp) messages. Off by default, since such a queue pair
    /// polls by the general path. It cannot have a [`completion_queue`](Self::completion_queue).
    pub fn timestamps(self, timestamps: bool) -> Self {
        Self { timestamps, ..self }
    }

    /// Uses a completion queue that you made and sized. By default a worker's first four queue pairs
    /// have their own, and later ones share queues that the worker adds as it needs them.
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
        let QueueSizes { send_depth, receive_depth, max_inline } = self.sizes();
        let sends = send_depth.max(2).saturating_mul(largest_blocks(max_inline, self.max_segments));
        let receives = if self.shared_receive_queue.is_some() { 0 } else { receive_depth };
        sends.saturating_add(RESERVE).max(receives)
    }

    pub(crate) fn sizes(&self) -> QueueSizes {
        self.sizes_or(QueueSizes::DEFAULT)
    }

    fn sizes_or(&self, unset: QueueSizes) -> QueueSizes {
        QueueSizes {
            send_depth: self.send_depth.unwrap_or(unset.send_depth),
            receive_depth: self.receive_depth.unwrap_or(unset.receive_depth),
            max_inline: self.max_inline.unwrap_or(unset.max_inline),
        }
    }

    /// Takes an endpoint's `own` sizes for those that the user has not set, and raises the others to
    /// what an endpoint needs.
    pub(crate) fn for_endpoint(self, own: QueueSizes) -> Self {
        let QueueSizes { send_depth, receive_depth, max_inline } = self.sizes_or(own);
        self.send_depth(send_depth.max(LEAST_ENDPOINT_SENDS))
            .receive_depth(receive_depth.max(own.receive_depth))
            .max_inline(max_inline.max(size_of::<u64>()))
    }

    pub(crate) fn has_sizes(&self) -> bool {
        self.send_depth.or(self.receive_depth).or(self.max_inline).is_some()
    }

    pub(crate) fn without_sizes(self) -> Self {
        Self { send_depth: None, receive_depth: None, max_inline: None, ..self }
    }
}
