//! Why a connection was not made, and why one ended.

use crate::{Error, Failure};
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::net::SocketAddr;
use core::time::Duration;

/// Why a connection was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// This end could not set up its queues, memory or route.
    #[error(transparent)]
    SetUp(#[from] Error),
    /// The peer could not set up its end.
    #[error("the peer could not set up its end: {reason}")]
    #[non_exhaustive]
    PeerSetUp {
        /// The peer's error.
        reason: String,
    },
    /// The options ask for something that this device or protocol cannot do.
    #[error("{reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What, and the remedy.
        reason: String,
    },
    /// The two ends want different things.
    #[error(
        "the two ends differ in {what}: this end has {ours}, the peer has {theirs}{}",
        Detail(detail)
    )]
    #[non_exhaustive]
    Mismatch {
        /// What differs.
        what: &'static str,
        /// This end's value.
        ours: String,
        /// The peer's value.
        theirs: String,
        /// Between two layouts, the first field that differs. A peer of the first release does not say.
        detail: Option<String>,
    },
    /// The peer speaks another version of the handshake.
    #[error(
        "the peer's handshake is version {theirs} and this end's is version {ours}; upgrade \
         bluebell at the older end"
    )]
    #[non_exhaustive]
    Version {
        /// This end's version.
        ours: u16,
        /// The peer's version.
        theirs: u16,
    },
    /// What arrived is not a handshake message.
    #[error("bad handshake: {problem}")]
    #[non_exhaustive]
    Malformed {
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The two ends do not hold the same pre-shared key.
    #[error("authentication failed: {problem}; give both ends the same `pre_shared_key`")]
    #[non_exhaustive]
    Authentication {
        /// How that showed.
        problem: &'static str,
    },
    /// The responder's application refused the initiator.
    #[error("the connection was refused: {reason}")]
    #[non_exhaustive]
    Refused {
        /// The application's reason.
        reason: String,
    },
    /// The handshake took too long.
    #[error("timed out after {after:?} waiting for {awaited}")]
    #[non_exhaustive]
    TimedOut {
        /// What did not come.
        awaited: &'static str,
        /// How long was allowed.
        after: Duration,
    },
    /// A listener's wait ended with no connection.
    #[error("no peer connected within {after:?}{}", LastFailure(last_failure))]
    #[non_exhaustive]
    NoPeer {
        /// How long was allowed.
        after: Duration,
        /// The last handshake that failed meanwhile.
        last_failure: Option<Box<ConnectError>>,
    },
    /// The ends agreed, but their first words over RDMA did not get through.
    #[error(
        "the ends agreed, but RDMA between them failed: {0}; check each end's GID with `bluebell \
         doctor`, and that the network passes RoCE's UDP port 4791"
    )]
    Path(Disconnected),
    /// A socket call failed.
    #[cfg(feature = "std")]
    #[error("{call} failed: {detail}")]
    #[non_exhaustive]
    Socket {
        /// The call, with its address.
        call: String,
        /// The kind of error.
        kind: std::io::ErrorKind,
        /// The system's words for it.
        detail: String,
    },
    /// Nothing listens at the address through librdmacm.
    #[error(
        "nobody listens at {address} through librdmacm; start the listener first, with the same carrier, and \
         check its address"
    )]
    #[non_exhaustive]
    NoListener {
        /// The address.
        address: SocketAddr,
    },
    /// The peer's connection manager, or its program, rejected the connection.
    #[error(
        "{address} rejected the connection through librdmacm ({}); check that it is the intended program, and \
         see its log",
        Rejection(*reason)
    )]
    #[non_exhaustive]
    Rejected {
        /// The peer's address.
        address: SocketAddr,
        /// An `ib_cm_rej_reason`: 28 if the program rejected it.
        reason: i32,
        /// What the program said, padded with zeros.
        private_data: Vec<u8>,
    },
    /// A handshake was polled after it had given its connection or its error.
    #[error("this handshake has already ended")]
    Ended,
}

impl ConnectError {
    pub(crate) fn mismatch(what: &'static str, ours: impl Display, theirs: impl Display) -> Self {
        Self::Mismatch { what, ours: ours.to_string(), theirs: theirs.to_string(), detail: None }
    }

    pub(crate) fn unsupported(reason: impl Display) -> Self {
        Self::Unsupported { reason: reason.to_string() }
    }

    pub(super) const fn malformed(problem: &'static str) -> Self {
        Self::Malformed { problem }
    }
}

impl From<crate::PostError> for ConnectError {
    fn from(error: crate::PostError) -> Self {
        Self::SetUp(error.into())
    }
}

impl<P> From<crate::Rejected<P>> for ConnectError {
    fn from(rejected: crate::Rejected<P>) -> Self {
        rejected.error.into()
    }
}

struct Rejection(i32);

impl Display for Rejection {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.0 {
            4 => f.write_str("it gave up waiting"),
            10 => f.write_str("it takes this queue pair for an earlier one"),
            28 => f.write_str("its program refused"),
            reason => write!(f, "reason {reason}"),
        }
    }
}

struct Detail<'a>(&'a Option<String>);

impl Display for Detail<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.0.iter().try_for_each(|detail| write!(f, "; {detail}"))
    }
}

struct LastFailure<'a>(&'a Option<Box<ConnectError>>);

impl Display for LastFailure<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.0.iter().try_for_each(|error| write!(f, "; the last attempt ended with: {error}"))
    }
}

/// Why a connection, or one direction of it, has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Disconnected {
    /// It was closed gracefully. A receiver gets this only after every message sent to it.
    #[error("the connection was closed")]
    Closed,
    /// This end aborted it.
    #[error("the connection was aborted at this end")]
    Aborted,
    /// The peer aborted it, or dropped it without closing.
    #[error("the peer aborted the connection")]
    PeerAborted,
    /// The peer's keepalives stopped.
    #[error(
        "the peer fell silent (keepalive timeout {timeout:?}): it has died, is frozen, or does \
         not drive its worker"
    )]
    Silent {
        /// The keepalive timeout that the ends agreed on.
        timeout: Duration,
    },
    /// A graceful close did not finish in time, so the connection was aborted.
    #[error("what was sent did not reach the peer in time, so the close became an abort")]
    CloseTimedOut,
    /// The queue pair failed. This is its first error, not a flush behind it.
    #[error("the connection failed: {0}")]
    Failed(Failure),
}
