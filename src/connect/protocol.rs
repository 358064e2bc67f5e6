//! What a protocol supplies in order to be connected. The rest of this module does the work.

use super::{Capabilities, ConnectError, Link, LinkedQueue, Topic};
use crate::{DataPath, Domain, QueueOptions};
use alloc::vec::Vec;
use bluebell_layouts::handshake::MAX_TERMS;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The protocols, by their numbers in the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    QueuePair = 1,
    Mailbox = 2,
    Snapshot = 3,
    Rpc = 4,
    Broadcast = 5,
    #[cfg(feature = "std")]
    Path = 6,
}

impl Kind {
    fn name(number: u8) -> &'static str {
        match number {
            1 => "a plain queue pair",
            2 => "a mailbox",
            3 => "a snapshot",
            4 => "RPC",
            5 => "a broadcast",
            6 => "a resumable link",
            _ => "an unknown protocol",
        }
    }
}

/// A value that travels as its bytes.
pub(crate) trait Wire: Copy + FromBytes + IntoBytes + Immutable {}

impl<T: Copy + FromBytes + IntoBytes + Immutable> Wire for T {}

/// What is known when a queue pair is made.
pub(crate) struct Plan<T> {
    /// The terms that hold or, at an initiator, the most that they can come to.
    pub terms: T,
    /// What both ends offer. An initiator does not know yet.
    pub shared: Option<Capabilities>,
    pub path: DataPath,
}

/// A protocol on one queue pair. Other crates cannot use this, which seals `Endpoint`.
///
/// At each end the handshake calls `terms`, `agree`, `prepare` and `establish`, in that order.
pub(crate) trait Protocol<'w>: Sized {
    /// The same at both ends. Roles and variants belong in the terms.
    const KIND: Kind;
    /// Whether it keeps the other peers of a shared domain out of its memory.
    const ISOLATES: bool = false;

    /// The same as `Endpoint::Options`.
    type Settings;
    /// What the ends must agree on. Anyone may see it, so it holds no key.
    type Terms: Wire;
    /// What the peer needs in order to send. It travels over RDMA, to an admitted peer only.
    type Keys: Wire;
    /// What `prepare` hands to `establish`.
    type Prepared;

    /// Checks the options, and states this end's terms. An initiator does not know what is `shared`.
    fn terms(
        options: &Self::Settings,
        shared: Option<Capabilities>,
    ) -> Result<Self::Terms, ConnectError>;

    /// Runs at both ends, so that each can show both sides of a mismatch. Gives the terms that hold.
    fn agree(
        options: &Self::Settings,
        ours: &Self::Terms,
        theirs: &Self::Terms,
        shared: Capabilities,
    ) -> Result<Self::Terms, ConnectError>;

    /// The layouts that it carries. `establish` finds them, in this order, with their dialects.
    fn topics(_options: &Self::Settings) -> Vec<Topic> {
        Vec::new()
    }

    /// The domain that the connection has to join, if there is one.
    fn domain(_options: &Self::Settings) -> Option<Domain> {
        None
    }

    /// Sizes the queue pair. `base` has the user's route and shared queues.
    fn queue<'q>(
        options: &Self::Settings,
        plan: &Plan<Self::Terms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q>;

    /// Gets ready to receive, and sends nothing. The queue pair is connected, so its placement
    /// order is known. An error reaches the peer as text.
    fn prepare(
        link: &Link,
        options: &Self::Settings,
        terms: &Self::Terms,
    ) -> Result<(Self::Prepared, Self::Keys), ConnectError>;

    /// Finishes, with keys that have not been checked.
    fn establish(
        linked: LinkedQueue<'w>,
        prepared: Self::Prepared,
        theirs: &Self::Keys,
    ) -> Result<Self, ConnectError>;

    fn link(&self) -> &Link;

    fn link_mut(&mut self) -> &mut Link;

    /// The bytes that its own regions pin.
    fn pinned_regions(&self) -> usize {
        0
    }

    /// Refuses new messages from now on, and gives the number ever sent.
    fn finish_sending(&mut self) -> u64;
}

/// Reads the peer's terms, checks that they go with `ours`, and gives those that hold.
pub(super) fn agreed_terms<'w, P: Protocol<'w>>(
    (options, ours): (&P::Settings, &P::Terms),
    their_protocol: u8,
    theirs: &[u8],
    shared: Capabilities,
) -> Result<P::Terms, ConnectError> {
    const { assert!(size_of::<P::Terms>() <= MAX_TERMS && size_of::<P::Keys>() <= MAX_TERMS) };
    if their_protocol != P::KIND as u8 {
        let names = [P::KIND as u8, their_protocol].map(Kind::name);
        return Err(ConnectError::mismatch("protocol", names[0], names[1]));
    }
    let theirs = P::Terms::read_from_bytes(theirs).map_err(|_| {
        ConnectError::mismatch("the size of their terms", size_of::<P::Terms>(), theirs.len())
    })?;
    P::agree(options, ours, &theirs, shared)
}
