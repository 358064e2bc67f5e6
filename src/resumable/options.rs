//! What a user chooses about a link.

use core::time::Duration;

use crate::mailbox::MailboxOptions;

/// How to set up a [`Link`](super::Link).
#[derive(Clone, Debug)]
#[must_use]
pub struct LinkOptions {
    pub(super) mailbox: MailboxOptions,
    pub(super) capacity: usize,
    pub(super) standby: bool,
    pub(super) back_off: (Duration, Duration),
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl LinkOptions {
    /// The defaults, which each method gives.
    pub const fn new() -> Self {
        let back_off = (Duration::from_millis(1), Duration::from_secs(1));
        Self { mailbox: MailboxOptions::new(), capacity: 1024, standby: true, back_off }
    }

    /// The mailbox of each path that it dials or listens for.
    pub fn mailbox(self, mailbox: MailboxOptions) -> Self {
        Self { mailbox, ..self }
    }

    /// How many unacknowledged messages it keeps, beyond which a send is answered `Full`; 1,024 by default.
    /// It is rounded up to a power of two, and to what a path's ring holds.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Whether it keeps every address connected, so that a failure costs one round trip and no handshake.
    /// That is the default. Otherwise it dials only when it has no path.
    pub fn standby(self, standby: bool) -> Self {
        Self { standby, ..self }
    }

    /// The pause before an address is dialed again, which doubles with each failure from `first` to
    /// `longest`; 1 ms to 1 s by default. Up to half of each is left out at random.
    pub fn back_off(self, first: Duration, longest: Duration) -> Self {
        Self { back_off: (first, longest), ..self }
    }
}
