//! How a call ends, and keeping panics from C.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bluebell::connect::{ConnectError, Disconnected};
use bluebell::mailbox::MailboxError;
use bluebell::rpc::RpcError;
use bluebell::snapshot::SnapshotError;
use bluebell::{Error, PostError};

use self::bluebell_status::*;

/// How a call ended. Later versions may add negative ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[allow(clippy::upper_case_acronyms, reason = "these are C's names")]
pub enum bluebell_status {
    /// It is done.
    BLUEBELL_OK = 0,
    /// There was nothing to take, or no room, within the time given. Nothing was done.
    BLUEBELL_AGAIN = 1,
    /// A null pointer, a wrong size, an unknown number, or an endpoint of another kind. Nothing was done.
    BLUEBELL_INVALID = -1,
    /// The handle belongs to another thread's worker. Nothing was done.
    BLUEBELL_WRONG_THREAD = -2,
    /// The host or the device cannot do it.
    BLUEBELL_SET_UP = -3,
    /// No connection was made.
    BLUEBELL_CONNECT = -4,
    /// The two ends' layouts or protocols differ.
    BLUEBELL_MISMATCH = -5,
    /// The connection was closed gracefully, and everything sent to this end has been taken.
    BLUEBELL_CLOSED = -6,
    /// The connection has ended in any other way.
    BLUEBELL_DISCONNECTED = -7,
    /// The buffer is too small for the next message, which stays where it is.
    BLUEBELL_TOO_SMALL = -8,
    /// One end lacks the kind of a message, which was skipped or not sent. The connection works on.
    BLUEBELL_UNKNOWN_KIND = -9,
    /// A call or a close ran out of time.
    BLUEBELL_TIMED_OUT = -10,
    /// The server failed the call with a code of its own.
    BLUEBELL_APPLICATION = -11,
    /// A call, a read or a work request failed in any other way.
    BLUEBELL_FAILED = -12,
    /// bluebell has a bug. Destroy the handle, and please report the message.
    BLUEBELL_PANIC = -13,
}

pub(crate) type Outcome<T = ()> = Result<T, bluebell_status>;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Why this thread's last call with a negative status failed. The library owns the text, which lasts until
/// the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0". The text lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cold]
#[inline(never)]
pub(crate) fn fail(status: bluebell_status, message: impl Display) -> bluebell_status {
    let text = CString::new(message.to_string().replace('\0', "\u{fffd}")).unwrap_or_default();
    // It is gone only while the thread ends.
    let _ = MESSAGE.try_with(|message| message.replace(text));
    status
}

#[inline(always)]
pub(crate) fn invalid(message: impl Display) -> bluebell_status {
    fail(BLUEBELL_INVALID, message)
}

#[inline(always)]
pub(crate) fn guard(call: impl FnOnce() -> Outcome) -> bluebell_status {
    #[cold]
    fn panicked(panic: Box<dyn Any + Send>) -> bluebell_status {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        fail(BLUEBELL_PANIC, text.or(panic.downcast_ref().copied()).unwrap_or("a panic"))
    }

    catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || call().err().unwrap_or(BLUEBELL_OK),
    ))
    .unwrap_or_else(panicked)
}

impl From<Error> for bluebell_status {
    fn from(error: Error) -> Self {
        let is_invalid = matches!(error, Error::OutOfRange { .. } | Error::Invalid { .. });
        fail(if is_invalid { BLUEBELL_INVALID } else { BLUEBELL_SET_UP }, error)
    }
}

impl From<ConnectError> for bluebell_status {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::SetUp(error) => error.into(),
            ConnectError::Mismatch { .. } => fail(BLUEBELL_MISMATCH, error),
            _ => fail(BLUEBELL_CONNECT, error),
        }
    }
}

impl From<Disconnected> for bluebell_status {
    fn from(end: Disconnected) -> Self {
        match end {
            Disconnected::Closed => fail(BLUEBELL_CLOSED, end),
            Disconnected::CloseTimedOut => fail(BLUEBELL_TIMED_OUT, end),
            _ => fail(BLUEBELL_DISCONNECTED, end),
        }
    }
}

impl From<PostError> for bluebell_status {
    fn from(error: PostError) -> Self {
        match error {
            PostError::Full => BLUEBELL_AGAIN,
            PostError::Failed | PostError::NotConnected => fail(BLUEBELL_DISCONNECTED, error),
            _ => invalid(error),
        }
    }
}

impl From<MailboxError> for bluebell_status {
    #[cold]
    fn from(error: MailboxError) -> Self {
        match error {
            MailboxError::Full | MailboxError::TimedOut => BLUEBELL_AGAIN,
            MailboxError::TooLong { len, max } => invalid(format_args!(
                "a message of {len} bytes, where its layout has {max}, or records have at most that"
            )),
            MailboxError::BufferTooSmall { .. } => fail(BLUEBELL_TOO_SMALL, error),
            MailboxError::UnknownKind { .. } | MailboxError::PeerLacksKind { .. } => {
                fail(BLUEBELL_UNKNOWN_KIND, error)
            }
            MailboxError::Disconnected(end) => end.into(),
            _ => fail(BLUEBELL_DISCONNECTED, error),
        }
    }
}

impl From<RpcError> for bluebell_status {
    #[cold]
    fn from(error: RpcError) -> Self {
        match error {
            RpcError::Full => BLUEBELL_AGAIN,
            RpcError::TimedOut => fail(BLUEBELL_TIMED_OUT, error),
            RpcError::Application(_) => fail(BLUEBELL_APPLICATION, error),
            RpcError::WrongType => fail(BLUEBELL_MISMATCH, error),
            RpcError::Disconnected(end) => end.into(),
            RpcError::Protocol(_) => fail(BLUEBELL_DISCONNECTED, error),
            _ => fail(BLUEBELL_FAILED, error),
        }
    }
}

impl From<SnapshotError> for bluebell_status {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::TimedOut | SnapshotError::Busy { .. } => BLUEBELL_AGAIN,
            SnapshotError::Disconnected(end) => end.into(),
            _ => fail(BLUEBELL_FAILED, error),
        }
    }
}
