//! What a datagram queue is asked to be.

use crate::QueueOptions;
use crate::route::RouteOptions;

/// How to build a [`DatagramQueue`](super::DatagramQueue).
#[derive(Clone, Debug)]
#[must_use]
pub struct DatagramOptions {
    send_depth: usize,
    pub(super) receive_depth: usize,
    max_inline: usize,
    max_segments: usize,
    timestamps: bool,
    pub(super) qkey: u32,
    pub(super) route: RouteOptions,
}

impl Default for DatagramOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl DatagramOptions {
    /// The defaults, which each method gives.
    pub const fn new() -> Self {
        Self {
            send_depth: 120,
            receive_depth: 256,
            max_inline: 188,
            max_segments: 1,
            timestamps: false,
            qkey: bluebell_sys::RDMA_UDP_QKEY,
            route: RouteOptions::new(),
        }
    }

    /// How many datagrams of the largest size can be on their way out; 120 by default.
    pub fn send_depth(self, send_depth: usize) -> Self {
        Self { send_depth, ..self }
    }

    /// How many datagrams can wait to be received, beyond which they are dropped; 256 by default. Each
    /// pins a little over 4 KiB. With 0 the queue only sends.
    pub fn receive_depth(self, receive_depth: usize) -> Self {
        Self { receive_depth, ..self }
    }

    /// The most [`Inline`](crate::Inline) bytes in a datagram; by default 188, the most that go by BlueFlame.
    pub fn max_inline(self, max_inline: usize) -> Self {
        Self { max_inline, ..self }
    }

    /// The most spans in a list; 1 by default.
    pub fn max_segments(self, max_segments: usize) -> Self {
        Self { max_segments, ..self }
    }

    /// Has the device stamp each [`Datagram`](super::Datagram::timestamp) and each
    /// [`Completion`](crate::Completion::timestamp). Off by default.
    pub fn timestamps(self, timestamps: bool) -> Self {
        Self { timestamps, ..self }
    }

    /// Takes only the datagrams that carry this Q_Key, and sends them with it. The default is librdmacm's,
    /// `0x01234567`, which multicast groups have. It keeps out mistakes, and is no secret.
    pub fn qkey(self, qkey: u32) -> Self {
        Self { qkey, ..self }
    }

    /// Overrides the port, the GID, the partition, the MTU or the quality of service.
    pub fn route(self, route: RouteOptions) -> Self {
        Self { route, ..self }
    }

    pub(super) fn queue(&self, mtu: usize) -> QueueOptions<'static> {
        /// What an mlx5 WQE holds behind an address.
        const MAX_INLINE: usize = 940;
        QueueOptions::new()
            .send_depth(self.send_depth)
            .receive_depth(self.receive_depth)
            .max_inline(self.max_inline.min(mtu).min(MAX_INLINE))
            .max_segments(self.max_segments)
            .timestamps(self.timestamps)
    }
}
