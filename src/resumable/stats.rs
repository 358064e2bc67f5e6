//! What a link counts.

use crate::stats::statistics;

statistics! {
    /// What has happened to a link's paths.
    pub struct LinkStats from LinkCounters {
        /// Times that a path began to carry its messages, the first included.
        switches,
        /// Messages that were sent again on another path.
        resent,
        /// Paths that failed, or whose port went down.
        paths_lost,
        /// Paths that either end refused: for a wrong session or position, or because the link has its peer.
        paths_refused,
        /// Calls that it made, and that did not connect.
        calls_failed,
        /// Times that it found that the peer had restarted.
        restarts,
    }
}
