//! How calls and replies fail.

use crate::connect::Disconnected;
use crate::mailbox::{self, MailboxError};
use crate::{PostError, Rejected};

/// Why a call could not start or did not succeed, or why a reply could not go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RpcError {
    /// Back-pressure: nothing was sent. Try again once the peer has caught up.
    #[error("the peer has not caught up, so nothing was sent: poll, then try again")]
    Full,
    /// The server failed the call with this code.
    #[error("the server failed the call with code {0}")]
    Application(u32),
    /// The deadline passed. The server may or may not have run the call.
    #[error("the deadline passed, and the outcome is unknown")]
    TimedOut,
    /// The caller gave up on the call.
    #[error("the caller gave up on the call")]
    Cancelled,
    /// The peer does not serve this method.
    #[error("the peer does not serve this method")]
    UnknownMethod,
    /// The peer declares this method with other types.
    #[error("the peer declares this method with other request or reply types")]
    WrongType,
    /// The request or its reply is longer than the connection, the method or its buffer allows.
    #[error("a payload of {len} bytes is over the limit of {max}")]
    TooLong {
        /// The payload's length.
        len: u64,
        /// The limit.
        max: u64,
    },
    /// The server dropped the request or its responder without an answer.
    #[error("the server dropped the call without an answer")]
    Unanswered,
    /// The server had no memory for a large request or reply.
    #[error("the server had no memory for a large payload")]
    Overloaded,
    /// This end could not allocate or register memory for a large payload.
    #[error("cannot allocate or register {len} bytes for a payload: check `ulimit -l`")]
    NoMemory {
        /// The bytes asked for.
        len: u64,
    },
    /// Bytes had to be copied between device memory and the host's, and the card did not do it.
    #[error(
        "cannot copy to or from device memory: check that it is on this device, and `ulimit -l`"
    )]
    DeviceCopy,
    /// The reply reached a call that had already ended.
    #[error("the caller discarded the reply")]
    Discarded,
    /// The call's outcome has been taken already.
    #[error("the call's outcome has been taken already")]
    Ended,
    /// Every tag has been used once.
    #[error("the connection has used every tag: connect again")]
    TagsExhausted,
    /// The queue pair refused a message for a reason other than being full.
    #[error(transparent)]
    Refused(PostError),
    /// The connection is gone.
    #[error(transparent)]
    Disconnected(#[from] Disconnected),
    /// The peer broke the protocol, and the connection was ended.
    #[error("the peer broke the protocol: {0}")]
    Protocol(Violation),
}

/// A rule of the protocol that a peer broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// A message is shorter than a header, or its body has the wrong length.
    #[error("a message has an impossible length")]
    Length,
    /// A header's kind, flags, cause or verdict is unknown.
    #[error("a header has an unknown kind, flag or code")]
    Label,
    /// A request names a slot that is out of range or busy, or repeats a tag.
    #[error("a request has a tag that is out of range, busy or used before")]
    Tag,
    /// A message makes no sense in the state that its call is in.
    #[error("a message does not fit the state of its call")]
    State,
    /// A stream's item is out of sequence, or an item or a credit is beyond the window.
    #[error("a stream is out of sequence or beyond its window")]
    Window,
    /// The mailbox underneath was misused.
    #[error(transparent)]
    Mailbox(mailbox::Violation),
}

// Not derived, which would make the violation a source too and print it twice in a chain.
impl From<Violation> for RpcError {
    fn from(violation: Violation) -> Self {
        Self::Protocol(violation)
    }
}

impl<P> From<Rejected<P, RpcError>> for RpcError {
    fn from(rejected: Rejected<P, Self>) -> Self {
        rejected.error
    }
}

impl RpcError {
    #[cold]
    pub(super) fn from_mailbox(error: MailboxError) -> Self {
        match error {
            MailboxError::Full => Self::Full,
            MailboxError::TimedOut => Self::TimedOut,
            MailboxError::Refused(error) => Self::Refused(error),
            MailboxError::Disconnected(why) => Self::Disconnected(why),
            MailboxError::Protocol(violation) => Violation::Mailbox(violation).into(),
            // RPC has no fan-in and no kinds, and checks its own lengths, so only a peer can cause one of these.
            MailboxError::TooLong { .. }
            | MailboxError::BufferTooSmall { .. }
            | MailboxError::UnknownKind { .. }
            | MailboxError::PeerLacksKind { .. }
            | MailboxError::PeerRestarted
            | MailboxError::WrongWorker => Violation::Length.into(),
        }
    }
}
