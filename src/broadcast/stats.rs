//! What publishers and subscribers count.

use crate::stats::statistics;

statistics! {
    /// What a publisher has done.
    pub struct PublisherStats from PublisherCounters {
        /// Messages published.
        published,
        /// Times that it answered `Full`.
        stalls,
        /// Subscribers added.
        added,
        /// Subscribers that have left, or were disconnected.
        departed,
        /// Messages that went to a subscriber from the history, because it was behind or had lost them.
        caught_up,
        /// Messages that a subscriber needed when they had left the history.
        missed,
        /// Requests to recover messages.
        recoveries,
    }
}

statistics! {
    /// What a subscriber has done.
    pub struct SubscriberStats from SubscriberCounters {
        /// Messages delivered.
        received,
        /// Gaps reported.
        gaps,
        /// The messages in them.
        missed,
        /// Messages that came over the connection after it had joined the group.
        recovered,
        /// Datagrams of messages that it had already.
        duplicates,
        /// Datagrams that came after a later one, and were put in their place.
        reordered,
        /// Datagrams too far ahead to keep, whose messages were recovered instead.
        overruns,
        /// Datagrams whose length is not what their head says, or that make no sense.
        truncated,
        /// Datagrams of another publisher, or of another program.
        foreign,
    }
}
