//! What publishers and subscribers choose.

use core::net::IpAddr;

use crate::layout::{Description, Message};
use crate::mailbox::{Arrival, MailboxOptions};
use crate::ud::DatagramOptions;

const SLOTS: usize = 1024;

/// What becomes of a connected subscriber that falls behind by all of the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Slow {
    /// It loses the oldest messages, and is told which.
    #[default]
    Gap,
    /// The publisher is answered `Full`, and so every subscriber waits for this one.
    BackPressure,
    /// It is disconnected.
    Disconnect,
}

/// A place in one publisher's messages. Keep it to go on from there on another connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The publisher's session, which is random, and new each time that it starts.
    pub session: u64,
    /// The next message's number.
    pub next: u64,
}

/// How to set up a [`Publisher`](super::Publisher).
#[derive(Clone, Debug)]
#[must_use]
pub struct PublisherOptions {
    pub(super) history: usize,
    pub(super) slots: usize,
    pub(super) slow: Slow,
    pub(super) group: Option<IpAddr>,
    pub(super) datagrams: DatagramOptions,
}

impl Default for PublisherOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl PublisherOptions {
    /// The defaults, which each method gives.
    pub const fn new() -> Self {
        Self {
            history: 4096,
            slots: SLOTS,
            slow: Slow::Gap,
            group: None,
            datagrams: DatagramOptions::new(),
        }
    }

    /// How many of the latest messages it keeps, which is rounded up to a power of two; 4,096 by default.
    pub fn history(self, history: usize) -> Self {
        Self { history, ..self }
    }

    /// How many messages each subscriber's ring holds, from 4 to 4,096; 1,024 by default. The smaller of this
    /// and the subscriber's choice holds.
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// What becomes of a slow subscriber; a gap by default.
    pub fn slow(self, slow: Slow) -> Self {
        Self { slow, ..self }
    }

    /// Also sends each message to this multicast group, for subscribers that
    /// [join](super::Subscriber::join_group) it.
    pub fn multicast(self, group: IpAddr) -> Self {
        Self { group: Some(group), ..self }
    }

    /// The route and the depth of the queue that sends to the group.
    pub fn datagrams(self, datagrams: DatagramOptions) -> Self {
        Self { datagrams, ..self }
    }
}

/// How to set up a [`Subscriber`](super::Subscriber).
#[derive(Clone, Debug)]
#[must_use]
pub struct SubscriberOptions {
    pub(super) slots: usize,
    pub(super) mailbox: MailboxOptions,
    pub(super) from: Option<Position>,
    pub(super) max_snapshot: usize,
    described: Option<Description>,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl SubscriberOptions {
    /// The defaults, which each method gives.
    pub const fn new() -> Self {
        Self {
            slots: SLOTS,
            mailbox: MailboxOptions::new(),
            from: None,
            max_snapshot: 256 << 20,
            described: None,
        }
    }

    /// As [`PublisherOptions::slots`].
    pub fn slots(self, slots: usize) -> Self {
        Self { slots, ..self }
    }

    /// As [`MailboxOptions::arrival`].
    pub fn arrival(self, arrival: Arrival) -> Self {
        Self { mailbox: self.mailbox.arrival(arrival), ..self }
    }

    /// As [`MailboxOptions::fallback`].
    pub fn fallback(self, arrival: Arrival) -> Self {
        Self { mailbox: self.mailbox.fallback(arrival), ..self }
    }

    /// As [`MailboxOptions::vouch_for_order`].
    pub fn vouch_for_order(self, vouched: bool) -> Self {
        Self { mailbox: self.mailbox.vouch_for_order(vouched), ..self }
    }

    /// Goes on from an earlier subscriber's [position](super::Subscriber::position). With `None`, the
    /// default, it starts at the publisher's next message.
    pub fn resume_from(self, from: Option<Position>) -> Self {
        Self { from, ..self }
    }

    /// The longest snapshot that it takes; 256 MiB by default.
    pub fn max_snapshot(self, max_snapshot: usize) -> Self {
        Self { max_snapshot, ..self }
    }

    /// For the C library, whose `M` is `()`.
    #[doc(hidden)]
    pub fn described(self, messages: Description) -> Self {
        Self { described: Some(messages), ..self }
    }

    pub(super) fn messages<M: Message>(&self) -> Description {
        self.described.unwrap_or(M::CONTENTS)
    }
}
