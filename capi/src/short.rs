//! A mailbox's send and receive, compiled for each size of short message.
//!
//! Rust callers get that by inlining. An endpoint chooses its two functions once, and each call jumps to one.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::dynamic::DynamicMailbox;
use bluebell::mailbox::MailboxError;

use crate::arguments::tell;
use crate::endpoint::{Any, bluebell_endpoint};
use crate::mailbox::{self, bluebell_message};
use crate::status::{bluebell_status, guard};

type Told<'a> = Option<&'a mut MaybeUninit<bluebell_message>>;

/// Each has the arguments, and makes the demands, of the exported function that jumps to it.
pub(crate) struct Paths {
    pub send: unsafe extern "C" fn(
        &mut bluebell_endpoint,
        u16,
        *const c_void,
        usize,
        u64,
    ) -> bluebell_status,
    pub receive: unsafe extern "C" fn(
        &mut bluebell_endpoint,
        *mut c_void,
        usize,
        u64,
        Told<'_>,
    ) -> bluebell_status,
}

/// The instance of `$short` for `$size`, if that is whole words.
macro_rules! choose {
    ($size:expr, $short:ident, $any:path) => {
        choose!(@ $size, $short, $any, 8 16 24 32 40 48 56)
    };
    (@ $size:expr, $short:ident, $any:path, $($bytes:literal)*) => {
        match $size {
            $(Some($bytes) => $short::<$bytes>,)*
            _ => $any,
        }
    };
}

impl Paths {
    pub fn of(endpoint: &Any) -> Self {
        let [sent, received] =
            if let Any::Mailbox(it) = endpoint { it.short_sizes() } else { [None; 2] };
        Self {
            send: choose!(sent, send, mailbox::send_any),
            receive: choose!(received, receive, mailbox::receive_any),
        }
    }
}

/// Keeps a test apart from the next. Joined, they take more instructions.
#[inline(always)]
fn is_expected(holds: bool) -> bool {
    #[cold]
    #[inline(always)]
    fn unlikely() {}

    if !holds {
        unlikely();
    }
    holds
}

/// `None` on the wrong thread.
///
/// # Safety
///
/// The endpoint has a short size, and so is a mailbox. It never changes its kind.
#[inline(always)]
unsafe fn mailbox_of(endpoint: &mut bluebell_endpoint) -> Option<&mut DynamicMailbox<'static>> {
    match endpoint.0.try_get()? {
        Any::Mailbox(mailbox) => Some(mailbox),
        // SAFETY: the caller vouches for that.
        _ => unsafe { std::hint::unreachable_unchecked() },
    }
}

/// It has only the checks, so that it needs no stack and ends in a jump.
unsafe extern "C" fn send<const N: usize>(
    endpoint: &mut bluebell_endpoint,
    tag: u16,
    message: *const c_void,
    size: usize,
    timeout_ns: u64,
) -> bluebell_status {
    if is_expected(size == N)
        && is_expected(tag == 0)
        // SAFETY: `Paths::of` chose this function.
        && let Some(mailbox) = unsafe { mailbox_of(endpoint) }
        // SAFETY: the caller vouches for `size` bytes, which is `N`.
        && let Some(message) = unsafe { message.cast::<[u8; N]>().as_ref() }
    {
        return send_checked(mailbox, timeout_ns, message);
    }
    // SAFETY: the caller's promise is the same.
    unsafe { mailbox::send_any(endpoint, tag, message, size, timeout_ns) }
}

#[inline(never)]
extern "C" fn send_checked<const N: usize>(
    mailbox: &mut DynamicMailbox<'_>,
    timeout_ns: u64,
    message: &[u8; N],
) -> bluebell_status {
    guard(
        #[inline(always)]
        move || match mailbox.try_send_short(message) {
            Ok(()) => Ok(()),
            Err(MailboxError::Full) if timeout_ns != 0 => {
                mailbox::send(mailbox, 0, message, timeout_ns)
            }
            Err(error) => Err(error.into()),
        },
    )
}

/// As `send`.
unsafe extern "C" fn receive<const N: usize>(
    endpoint: &mut bluebell_endpoint,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    message: Told<'_>,
) -> bluebell_status {
    if capacity >= N
        // SAFETY: `Paths::of` chose this function.
        && let Some(mailbox) = unsafe { mailbox_of(endpoint) }
        // SAFETY: the caller vouches for `capacity` bytes, which is at least `N`. They are only written.
        && let Some(buffer) = unsafe { buffer.cast::<[u8; N]>().as_mut() }
    {
        return receive_checked(mailbox, buffer, message, timeout_ns);
    }
    // SAFETY: the caller's promise is the same.
    unsafe { mailbox::receive_any(endpoint, buffer, capacity, timeout_ns, message) }
}

#[inline(never)]
extern "C" fn receive_checked<const N: usize>(
    mailbox: &mut DynamicMailbox<'_>,
    buffer: &mut [u8; N],
    message: Told<'_>,
    timeout_ns: u64,
) -> bluebell_status {
    guard(
        #[inline(always)]
        move || {
            if !mailbox.try_recv_short(buffer) {
                return mailbox::receive(mailbox, buffer, timeout_ns, message);
            }
            tell(message, bluebell_message { size: N, tag: 0 });
            Ok(())
        },
    )
}
