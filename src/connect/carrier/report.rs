//! What becomes of a responder's callers: the counts, and who hears of a failure.

use crate::connect::ConnectError;
use crate::stats::{statistics, trace};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;
use std::net::SocketAddr;

statistics! {
    /// What a listener or a lobby has done. Each caller is counted again once its fate is known.
    pub struct ListenerStats from ListenerCounters {
        /// Callers that it took up.
        callers,
        /// Connections that it gave.
        accepted,
        /// Callers that it admitted for another worker to accept.
        handed_over,
        /// Callers that `admit` turned away.
        refused,
        /// Callers with the wrong pre-shared key, or none.
        unauthenticated,
        /// Callers whose protocol or layouts differ.
        mismatched,
        /// Callers that took too long, or were silent while others waited.
        timed_out,
        /// Callers whose handshake failed in any other way.
        failed,
        /// Times that it lacked descriptors or memory, and kept callers waiting.
        shortages,
    }
}

pub(super) struct Report<'w> {
    pub on_failure: Box<OnFailure<'w>>,
    pub last_failure: Option<ConnectError>,
    pub counters: Arc<ListenerCounters>,
}

type OnFailure<'w> = dyn FnMut(SocketAddr, &ConnectError) + 'w;

impl Report<'_> {
    pub fn new() -> Self {
        Self { on_failure: Box::new(|_, _| ()), last_failure: None, counters: Arc::default() }
    }

    pub fn failure(&mut self, peer: SocketAddr, error: ConnectError) {
        let counters = &self.counters;
        let counter = match error {
            ConnectError::Refused { .. } => &counters.refused,
            ConnectError::Authentication { .. } => &counters.unauthenticated,
            ConnectError::Mismatch { .. } | ConnectError::Version { .. } => &counters.mismatched,
            ConnectError::TimedOut { .. } => &counters.timed_out,
            _ => &counters.failed,
        };
        counter.add(1);
        self.tell(peer, error);
    }

    pub fn shortage(&mut self, listener: SocketAddr, error: ConnectError) {
        self.counters.shortages.add(1);
        self.tell(listener, error);
    }

    fn tell(&mut self, address: SocketAddr, error: ConnectError) {
        trace!(warn, %address, %error, "a caller was not connected");
        (self.on_failure)(address, &error);
        self.last_failure = Some(error);
    }

    /// The error of a wait that has found nobody.
    pub fn no_peer(&mut self, after: Duration) -> ConnectError {
        ConnectError::NoPeer { after, last_failure: self.last_failure.take().map(Box::new) }
    }
}
