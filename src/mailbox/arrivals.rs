//! Which messages are known to be in the peer's memory.
//!
//! A queue pair's work succeeds in order, so that is a matter of where each message lies in the send queue.

use alloc::boxed::Box;
use core::ops::Range;

use super::channel::Channel;

/// As many as a send queue holds requests.
const KEPT: usize = 1024;

/// The low bits of the send queue's position after each of the latest messages, by its number.
pub(super) struct Ends(Box<[u16; KEPT]>);

impl Ends {
    pub fn new() -> Self {
        Self(Box::new([0; KEPT]))
    }

    /// Notes where the work that carries message `number` ends.
    #[inline(always)]
    pub fn note(&mut self, number: u64, end: u64) {
        self.0[number as usize % KEPT] = end as u16;
    }

    /// The messages before the first that ends within `doubtful`, unless that one is no longer kept.
    fn before(&self, doubtful: Range<u64>, sent: u64) -> Option<u64> {
        let is_doubtful = |number: u64| {
            let behind = (doubtful.end as u16).wrapping_sub(self.0[number as usize % KEPT]);
            u64::from(behind) < doubtful.end - doubtful.start
        };
        // Messages count from 1 here.
        let mut kept = (sent.saturating_sub(KEPT as u64) + 1..=sent).rev();
        kept.find(|&number| !is_doubtful(number)).or((sent <= KEPT as u64).then_some(0))
    }
}

impl Channel {
    /// Notes that the newest work carries the last `count` of the `sent` messages.
    #[inline(always)]
    pub(super) fn note_posted(&mut self, count: u64, sent: u64) {
        let end = self.qp.send.posted_until();
        for back in 0..count {
            self.ends.note(sent.wrapping_sub(back), end);
        }
    }

    pub(super) fn arrived(&mut self) -> u64 {
        self.qp.send.reap();
        let doubtful = self.qp.send.succeeded_until()..self.qp.send.posted_until();
        self.ends.before(doubtful, self.sent()).unwrap_or(0).max(self.taken())
    }
}
