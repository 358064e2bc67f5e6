//! What a mailbox counts.

crate::stats::statistics! {
    /// What one end of a mailbox has done. Its queue pair counts the doorbells and requests.
    pub struct MailboxStats from MailboxCounters {
        /// Messages sent.
        sent,
        /// Their payload bytes.
        sent_bytes,
        /// Messages received.
        received,
        /// Their payload bytes.
        received_bytes,
        /// Calls that sent a batch.
        batches,
        /// Messages in those batches.
        batched_messages,
        /// Sends refused because the peer's ring was full.
        credit_stalls,
        /// Sends refused because the send queue was full.
        queue_stalls,
        /// WRITEs that carried only credit, for want of a message to travel with.
        credit_writes,
        /// Polls that found a message only partly placed.
        incomplete_polls,
    }
}
