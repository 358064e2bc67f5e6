//! A subscriber's part in its publisher's multicast group.

use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{BroadcastRequest, request};

use super::sequence::Sequence;
use super::stats::SubscriberCounters;
use crate::layout::Dialect;
use crate::mailbox::Channel;
use crate::ud::DatagramQueue;

/// The most datagrams in one look, so that a flood of useless ones does not keep the connection unread.
const LOOK: usize = 64;

pub(super) struct Group<'w> {
    pub queue: DatagramQueue<'w>,
    pub sequence: Sequence,
    pub has_told_publisher: bool,
}

impl Group<'_> {
    /// Takes in datagrams until it holds `next`, and asks for those that it has lost.
    pub fn listen(
        &mut self,
        next: u64,
        (channel, dialect): (&mut Channel, &Dialect),
        counters: &SubscriberCounters,
    ) {
        for _ in 0..LOOK {
            // If the queue has failed, so has its port or its device, and the connection will say so.
            if self.sequence.held.get(next).is_some() || self.queue.take_next() != Ok(true) {
                break;
            }
            let Some(datagram) = self.queue.datagram() else { break };
            self.sequence.admit(&datagram, next, |tag, len| dialect.fits(tag, len), counters);
        }
        // A request that finds no room is made at a later look, to which credit wakes the program.
        self.has_told_publisher = self.has_told_publisher || ask(channel, request::JOINED, 0, 0);
        while self.has_told_publisher
            && let Some(missing) = self.sequence.missing(next)
            && ask(channel, request::RECOVER, missing.start, missing.end)
        {
            self.sequence.asked(missing.end);
        }
    }
}

/// Whether the request went.
pub(super) fn ask(channel: &mut Channel, kind: u64, from: u64, until: u64) -> bool {
    channel.send(BroadcastRequest { kind, from, until }.bytes(), &[]).is_ok()
}
