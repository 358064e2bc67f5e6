//! A channel of records whose two rings differ, for a protocol that has terms of its own.

use bluebell_layouts::mailbox::{Framing, MailboxKeys};

use super::ring::{Contents, MAX_ANNOUNCED_SLOTS};
use super::terms::check_size;
use super::{Channel, MailboxOptions, Prepared, endpoint};
use crate::connect::{ConnectError, Link, LinkedQueue, Plan};
use crate::{Error, QueueOptions};

/// A ring that holds `slots` records of up to `max_len` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub max_len: usize,
    pub slots: usize,
}

impl Ring {
    pub fn check(self) -> Result<(), ConnectError> {
        Error::check_range("slots", self.slots, 4..=MAX_ANNOUNCED_SLOTS)?;
        Error::check_range("the longest message's size", self.max_len, 0..=1 << 24)?;
        check_size(self.contents())
    }

    fn contents(self) -> Contents {
        const LINE: usize = 64;
        let Self { max_len, slots } = self;
        let footprint = |framing: Framing| framing.footprint(max_len, LINE);
        let slot = footprint(Framing::Stamped).max(footprint(Framing::Checksummed));
        Contents::Records { max_len, line: LINE, ring_bytes: slots * slot, announced_slots: slots }
    }
}

/// The ring that an end writes, and the one that it reads.
#[derive(Clone, Copy)]
pub(crate) struct Rings(pub [Ring; 2]);

impl Rings {
    pub fn queue<'q, T>(
        self,
        options: &MailboxOptions,
        plan: &Plan<T>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        base.for_endpoint(endpoint::queue_sizes(options, self.0.map(Ring::contents), plan))
    }

    pub fn prepare(
        self,
        link: &Link,
        options: &MailboxOptions,
    ) -> Result<(Prepared, MailboxKeys), ConnectError> {
        endpoint::prepare(link, options, self.0.map(Ring::contents))
    }

    /// The channel borrows no worker, and the caller has to make up for that.
    pub fn establish(
        linked: LinkedQueue<'_>,
        ours: Prepared,
        theirs: &MailboxKeys,
    ) -> Result<Channel, ConnectError> {
        let (channel, queue) = endpoint::establish(linked, ours, theirs)?;
        queue.disown();
        Ok(channel)
    }
}
