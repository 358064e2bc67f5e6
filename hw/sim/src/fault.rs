//! Things that go wrong on request.

use crate::Errno;

/// Why work failed, numbered as in an error CQE (rdma-core mlx5dv.h, `MLX5_CQE_SYNDROME_*`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Syndrome {
    /// A message is too long for its buffer or its transport.
    LocalLength = 0x01,
    /// A WQE is malformed.
    LocalOperation = 0x02,
    /// A local key does not cover the memory.
    LocalProtection = 0x04,
    /// The queue pair had already failed.
    Flushed = 0x05,
    /// A memory window could not be bound.
    WindowBind = 0x06,
    /// The peer's answer made no sense.
    BadResponse = 0x10,
    /// A WRITE with an immediate broke this end's access rules.
    LocalAccess = 0x11,
    /// The peer found the request invalid.
    RemoteInvalidRequest = 0x12,
    /// The remote key does not cover the memory.
    RemoteAccess = 0x13,
    /// The peer could not carry out a valid request.
    RemoteOperation = 0x14,
    /// The peer never answered.
    RetriesExceeded = 0x15,
    /// The peer never had a receive posted.
    ReceiverNotReady = 0x16,
    /// The peer gave up.
    RemoteAbort = 0x22,
}

impl Syndrome {
    /// The vendor syndrome that comes with it. NVIDIA publishes no table, so these are the codes
    /// in public reports of each failure on a ConnectX, and 0 where we know of none.
    pub(crate) fn vendor_code(self, is_requester: bool) -> u8 {
        match self {
            Self::LocalLength | Self::LocalOperation if is_requester => 0x68,
            Self::LocalProtection if is_requester => 0x52,
            Self::LocalProtection => 0x32,
            Self::Flushed => 0xf9,
            Self::RetriesExceeded => 0x81,
            Self::ReceiverNotReady => 0x87,
            Self::RemoteAccess => 0x88,
            Self::RemoteOperation => 0x89,
            Self::RemoteInvalidRequest => 0x8a,
            _ => 0,
        }
    }
}

/// A broken promise, for proving that a test would notice a faulty card. Every completion still
/// reports success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sabotage {
    /// Flip one bit of a message.
    Corrupt,
    /// Do not place a message's bytes.
    Drop,
    /// Swap a message with the next if that is already posted, whatever the fences, and place
    /// its bytes backwards, whatever the card promises.
    Misorder,
}

/// The failures that are still to come.
#[derive(Debug, Default)]
pub(crate) struct Faults {
    pub set_up: Option<(u64, Errno)>,
    sabotage: Option<Sabotage>,
    period: u64,
    messages: u64,
}

impl Faults {
    pub fn count_set_up(&mut self) -> Result<(), Errno> {
        count_down(&mut self.set_up).map_or(Ok(()), Err)
    }

    pub fn set_sabotage(&mut self, sabotage: Option<Sabotage>, period: u64) {
        (self.sabotage, self.period, self.messages) = (sabotage, period.max(1), 0);
    }

    /// What to do to the next message.
    pub fn count_message(&mut self) -> Option<Sabotage> {
        let sabotage = self.sabotage?;
        self.messages += 1;
        self.messages.is_multiple_of(self.period).then_some(sabotage)
    }
}

/// Yields the value once the count before it has run out.
pub(crate) fn count_down<T>(fuse: &mut Option<(u64, T)>) -> Option<T> {
    match fuse {
        Some((0, _)) => fuse.take().map(|(_, value)| value),
        Some((skip, _)) => {
            *skip -= 1;
            None
        }
        None => None,
    }
}
