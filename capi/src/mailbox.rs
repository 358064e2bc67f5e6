//! Mailboxes of layouts, of message sets and of records.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::dynamic::DynamicMailbox;
use bluebell::mailbox::{Arrival, MailboxError, MailboxOptions};

use crate::arguments::{self, bytes, create, deadline, need, room, tell};
use crate::connect::bluebell_protocol;
use crate::endpoint::{Any, bluebell_endpoint, of_kind};
use crate::layout::{bluebell_layout, describe_or_nothing};
use crate::options::{arrival, bluebell_mailbox_options, unless_zero};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{Outcome, guard};

/// What was received. After `BLUEBELL_TOO_SMALL` it has the size that is needed, and after
/// `BLUEBELL_UNKNOWN_KIND` the tag.
#[derive(Debug, Default)]
#[repr(C)]
pub struct bluebell_message {
    /// Its bytes.
    pub size: usize,
    /// Its kind in a set, and otherwise 0.
    pub tag: u16,
}

/// # Safety
///
/// `given` is null, or as large as it says.
unsafe fn options(given: *const bluebell_mailbox_options) -> Outcome<MailboxOptions> {
    // SAFETY: the caller's promise is the same.
    let given = unsafe { arguments::options(given)? };
    let options =
        MailboxOptions::new().arrival(arrival(given.arrival)?).fallback(Arrival::Checksummed);
    let options = unless_zero(options, given.slots, MailboxOptions::slots)?;
    let options = unless_zero(options, given.ring_bytes, MailboxOptions::ring_bytes)?;
    unless_zero(options, given.max_record, MailboxOptions::max_record)
}

/// A mailbox that sends one layout or set, and receives another. Null stands for a direction that carries
/// nothing. The layouts are copied, and the caller owns `*protocol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_protocol_mailbox(
    sends: Option<&bluebell_layout>,
    receives: Option<&bluebell_layout>,
    options: *const bluebell_mailbox_options,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for all three.
    let read = || unsafe {
        Ok((
            self::options(options)?,
            Some([describe_or_nothing(sends)?, describe_or_nothing(receives)?]),
        ))
    };
    guard(|| {
        create(protocol, || read().map(|options| bluebell_protocol::of(options, Any::Mailbox)))
    })
}

/// A mailbox of records, which are bytes of any length up to a limit. The caller owns `*protocol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_protocol_records(
    options: *const bluebell_mailbox_options,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    // SAFETY: the caller vouches for the options.
    let read = || unsafe { self::options(options) };
    guard(|| create(protocol, || Ok(bluebell_protocol::of((read()?, None), Any::Mailbox))))
}

#[inline(never)]
pub(crate) fn send(
    mailbox: &mut DynamicMailbox<'_>,
    tag: u16,
    message: &[u8],
    timeout_ns: u64,
) -> Outcome {
    Ok(match mailbox.try_send(tag, message) {
        Err(MailboxError::Full) if timeout_ns != 0 => {
            mailbox.send(tag, message, deadline(timeout_ns))
        }
        sent => sent,
    }?)
}

#[inline(never)]
pub(crate) unsafe extern "C" fn send_any(
    mailbox: &mut bluebell_endpoint,
    tag: u16,
    message: *const c_void,
    size: usize,
    timeout_ns: u64,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the message.
        send(of_kind!(Some(mailbox), Mailbox), tag, unsafe { bytes(message, size)? }, timeout_ns)
    })
}

/// A function that cannot unwind, so that its callers end in a jump.
#[cold]
#[inline(never)]
extern "C" fn no_mailbox() -> bluebell_status {
    guard(|| need(None))
}

/// Sends a message or a record. `tag` is its kind in a set, and otherwise 0. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_mailbox_send(
    mailbox: Option<&mut bluebell_endpoint>,
    tag: u16,
    message: *const c_void,
    size: usize,
    timeout_ns: u64,
) -> bluebell_status {
    let Some(mailbox) = mailbox else { return no_mailbox() };
    // SAFETY: the caller's promise is the same.
    unsafe { (mailbox.1.send)(mailbox, tag, message, size, timeout_ns) }
}

#[cold]
pub(crate) fn explain(
    error: MailboxError,
    message: Option<&mut MaybeUninit<bluebell_message>>,
) -> bluebell_status {
    match error {
        MailboxError::BufferTooSmall { len } => {
            tell(message, bluebell_message { size: len, tag: 0 })
        }
        MailboxError::UnknownKind { tag } => tell(message, bluebell_message { size: 0, tag }),
        _ => {}
    }
    error.into()
}

/// Copies the next message into the caller's buffer. `message` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_mailbox_receive(
    mailbox: Option<&mut bluebell_endpoint>,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    message: Option<&mut MaybeUninit<bluebell_message>>,
) -> bluebell_status {
    let Some(mailbox) = mailbox else { return no_mailbox() };
    // SAFETY: the caller's promise is the same.
    unsafe { (mailbox.1.receive)(mailbox, buffer, capacity, timeout_ns, message) }
}

#[inline(never)]
pub(crate) unsafe extern "C" fn receive_any(
    mailbox: &mut bluebell_endpoint,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    message: Option<&mut MaybeUninit<bluebell_message>>,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the buffer.
        let buffer = unsafe { room(buffer.cast(), capacity)? };
        receive(of_kind!(Some(mailbox), Mailbox), buffer, timeout_ns, message)
    })
}

#[inline(never)]
pub(crate) fn receive(
    mailbox: &mut DynamicMailbox<'_>,
    buffer: &mut [u8],
    timeout_ns: u64,
    message: Option<&mut MaybeUninit<bluebell_message>>,
) -> Outcome {
    let received = match mailbox.try_recv(buffer).transpose() {
        None if timeout_ns == 0 => return Err(BLUEBELL_AGAIN),
        None => mailbox.recv(buffer, deadline(timeout_ns)),
        Some(received) => received,
    };
    match received {
        Ok((tag, size)) => tell(message, bluebell_message { size, tag }),
        Err(error) => return Err(explain(error, message)),
    }
    Ok(())
}

/// Gives how many of the messages that it has sent are known to be in the peer's memory. It borrows the mailbox.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_mailbox_arrived(
    mailbox: Option<&mut bluebell_endpoint>,
    count: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        need(count)?.write(of_kind!(mailbox, Mailbox).arrived());
        Ok(())
    })
}
