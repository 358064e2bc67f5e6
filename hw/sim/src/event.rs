//! What a card tells a program other than through its rings.

/// Receives a context's events.
///
/// It is called with the engine's lock held, so it must neither block nor call the engine.
pub trait EventSink: Send + Sync {
    /// Takes one event.
    fn deliver(&self, event: Event);
}

/// An interrupt or an asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed completion queue has a new entry.
    Completion {
        /// The queue's number.
        cq: u32,
        /// The cookie that it was created with.
        cookie: u64,
    },
    /// Something happened to an object, a port or the card.
    Async {
        /// What happened.
        kind: AsyncKind,
        /// The number of the queue or the port; 0 for the card.
        element: u32,
        /// The cookie that the queue was created with; 0 for a port or the card.
        cookie: u64,
    },
    /// The card has been removed, and no event will follow.
    End,
}

/// An asynchronous event, numbered as `enum ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncKind {
    /// A completion queue overran.
    CqError = 0,
    /// A queue pair failed and no completion can say so.
    QpFatal = 1,
    /// A peer sent an invalid request.
    QpRequestError = 2,
    /// A peer broke the access rules.
    QpAccessError = 3,
    /// The first message reached a queue pair that is only ready to receive.
    Established = 4,
    /// A send queue has drained.
    SendQueueDrained = 5,
    /// The card is dead.
    DeviceFatal = 8,
    /// A link came up.
    PortActive = 9,
    /// A link went down.
    PortError = 10,
    /// A shared receive queue fell below its limit.
    SrqLimitReached = 15,
    /// A failed queue pair will take no more from its shared receive queue.
    LastWqeReached = 16,
    /// A GID table changed.
    GidChange = 18,
}
