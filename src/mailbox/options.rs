//! What a user chooses about a mailbox.

use core::fmt;

use bluebell_layouts::mailbox::{Framing, MailboxTerms};

use super::ring::MAX_ANNOUNCED_SLOTS;
use crate::MemoryOptions;

/// How a receiver learns that a message is whole. Each end chooses for what it receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arrival {
    /// A completion announces it. Correct on every device, and the receiver can sleep.
    #[default]
    Immediate,
    /// The receiver polls a stamp at the end of each cache line. The fastest, but only for a device
    /// that promises to place each line in order.
    Stamped,
    /// The receiver polls until a 64-bit checksum matches, so any placement order will do. Each look
    /// at a partly placed message accepts it with a probability of about 2^-64.
    Checksummed,
}

impl Arrival {
    /// Every mode.
    pub const ALL: &[Self] = &[Self::Immediate, Self::Stamped, Self::Checksummed];

    pub(super) fn framing(self) -> Framing {
        match self {
            Self::Immediate => Framing::Immediate,
            Self::Stamped => Framing::Stamped,
            Self::Checksummed => Framing::Checksummed,
        }
    }

    pub(super) fn of(framing: Framing) -> Self {
        match framing {
            Framing::Immediate => Self::Immediate,
            Framing::Stamped => Self::Stamped,
            Framing::Checksummed => Self::Checksummed,
        }
    }
}

impl fmt::Display for Arrival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Immediate => "immediate",
            Self::Stamped => "stamped",
            Self::Checksummed => "checksummed",
        })
    }
}

/// How to set up a [`Mailbox`](super::Mailbox) or [`Records`](super::Records).
///
/// Where the ends differ on `slots`, `ring_bytes` or `max_record`, the smaller holds for both. A peer of
/// the first release needs them equal.
#[derive(Clone, Debug)]
#[must_use]
pub struct MailboxOptions {
    pub(super) arrival: Arrival,
    pub(super) fallback: Option<Arrival>,
    pub(super) vouched: bool,
    pub(super) slots: usize,
    pub(super) ring_bytes: Option<usize>,
    pub(super) max_record: usize,
    pub(super) line: usize,
    pub(super) memory: MemoryOptions,
    /// The most slots in a ring of records in immediate mode. Only RPC has fewer than version 1.
    pub(super) announced_slots: usize,
}

impl MailboxOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            arrival: Arrival::Immediate,
            fallback: None,
            vouched: false,
            slots: 64,
            ring_bytes: None,
            max_record: 4096,
            line: 64,
            memory: MemoryOptions::DEFAULT,
            announced_slots: MAX_ANNOUNCED_SLOTS,
        }
    }

    /// How this end detects what it receives. The default is [`Arrival::Immediate`].
    pub const fn arrival(mut self, arrival: Arrival) -> Self {
        self.arrival = arrival;
        self
    }

    /// The mode to take where the device does not allow [`Arrival::Stamped`]. Without one, the
    /// connection fails there.
    pub const fn fallback(mut self, arrival: Arrival) -> Self {
        self.fallback = Some(arrival);
        self
    }

    /// Allows [`Arrival::Stamped`] without the device's promise, because you know that it places the
    /// bytes of each cache line in ascending order. If it does not, messages can tear.
    pub const fn vouch_for_order(mut self, vouched: bool) -> Self {
        self.vouched = vouched;
        self
    }

    /// How many messages a typed mailbox holds each way, from 1 to 2^20. The default is 64.
    pub const fn slots(mut self, slots: usize) -> Self {
        self.slots = slots;
        self
    }

    /// The size of each ring of records: a multiple of the line, and at most 2^20 lines. The default
    /// is 64 KiB, or room for four of the longest records if that is more.
    pub const fn ring_bytes(mut self, bytes: usize) -> Self {
        self.ring_bytes = Some(bytes);
        self
    }

    /// The longest record. Up to half the ring always fits. The default is 4096.
    pub const fn max_record(mut self, bytes: usize) -> Self {
        self.max_record = bytes;
        self
    }

    /// The cache line that records are aligned to: 64, the default, or 128. Typed mailboxes take
    /// theirs from the layout.
    pub const fn line(mut self, bytes: usize) -> Self {
        self.line = bytes;
        self
    }

    /// The pages of this end's two rings: huge ones, or those of the card's NUMA node. Each ring takes
    /// whole pages, and is never written in relaxed order.
    pub const fn memory(mut self, memory: MemoryOptions) -> Self {
        self.memory = memory;
        self
    }

    pub(crate) fn announced_slots(self, announced_slots: usize) -> Self {
        Self { announced_slots: announced_slots.min(MAX_ANNOUNCED_SLOTS), ..self }
    }

    /// The same with the sizes in `terms`.
    pub(super) fn under(&self, terms: &MailboxTerms) -> Self {
        let sizes = Self { slots: terms.slots as usize, ..self.clone() };
        sizes
            .ring_bytes(terms.ring_bytes as usize)
            .max_record(terms.max_record as usize)
            .line(terms.line.into())
    }
}

impl Default for MailboxOptions {
    fn default() -> Self {
        Self::new()
    }
}
