//! What an RPC endpoint counts.

crate::stats::statistics! {
    /// The counts of a client, or of a server and all its connections.
    ///
    /// Each of `calls` is counted again under exactly one `calls_` name, when its outcome is taken
    /// or its handle is dropped.
    pub struct RpcStats from RpcCounters {
        /// Calls and streams started.
        calls,
        /// Calls that gave a reply, and streams that reached their end mark.
        calls_answered,
        /// Calls that the server failed or refused, or whose reply could not be used.
        calls_failed,
        /// Calls whose deadline passed.
        calls_timed_out,
        /// Calls that were cancelled or dropped.
        calls_cancelled,
        /// Calls that ended with their connection.
        calls_lost,
        /// Calls and stream items turned away with `Full`.
        stalls,
        /// Requests that waited in their slots for room in the ring.
        requests_held,
        /// Replies and items discarded because their call had timed out.
        stale_timed_out,
        /// Replies and items discarded because their call had been cancelled.
        stale_cancelled,
        /// Replies discarded because they belong to a connection that has ended.
        stale_old_connection,
        /// Replies discarded because their call had been answered before.
        stale_duplicate,
        /// Replies discarded because no call ever had their tag.
        stale_unknown,
        /// Requests handed to the application.
        requests,
        /// Requests failed unseen: an unknown method, a wrong type, too long, cancelled first, or too
        /// late for a close.
        requests_refused,
        /// Requests that `Server::discard_stale_requests` kept from the application.
        requests_stale,
        /// Requests that the application dropped without an answer.
        requests_unanswered,
        /// Times that a connection's next request waited for room in its server's memory budget.
        budget_stalls,
        /// Answers that waited for room in the peer's ring or the send queue.
        replies_held,
        /// Stream items sent.
        items_sent,
        /// Stream items consumed.
        items_received,
        /// Bytes of large payloads fetched from peers.
        bytes_pulled,
        /// Bytes of large payloads that this end's CPU copied, on their way in or out. Zero-copy calls add none.
        bytes_copied,
        /// Bytes of large payloads sent through the ring, because an end could not pin memory for them.
        bytes_in_pieces,
        /// Bytes of memory set aside for peers to fetch large payloads from.
        bytes_exposed,
        /// Bytes of that memory taken back. The rest is in quarantine.
        bytes_released,
        /// Connections that ended, for any reason.
        connections_ended,
        /// Connections ended because the peer broke the protocol.
        protocol_errors,
    }
}
