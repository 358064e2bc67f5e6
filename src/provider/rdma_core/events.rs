//! Completion events and asynchronous events.
//!
//! Each is acknowledged as it is taken: destroying an object waits, for ever, until all of its
//! events have been.

use super::Context;
use super::call::succeeded;
use crate::Error;
use crate::provider::{AsyncEvent, Handle, Kind};
use bluebell_sys as sys;
use core::ffi::c_int;
use core::ptr::{self, NonNull};

pub(super) fn never_block(descriptor: c_int) -> Result<(), Error> {
    // SAFETY: neither command takes a pointer.
    succeeded("fcntl", || unsafe {
        match libc::fcntl(descriptor, libc::F_GETFL) {
            -1 => -1,
            flags => libc::fcntl(descriptor, libc::F_SETFL, flags | libc::O_NONBLOCK),
        }
    })
}

pub(super) fn next_completion(verbs: &sys::Verbs, channel: Handle) -> Option<Handle> {
    let (mut queue, mut user_data) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the channel is live and both results are writable. The queue stays live until its
    // event is acknowledged.
    unsafe {
        if (verbs.ibv_get_cq_event)(channel.object(), &mut queue, &mut user_data) != 0 {
            return None;
        }
        (verbs.ibv_ack_cq_events)(queue, 1);
    }
    NonNull::new(queue).map(|queue| Handle::of(Kind::CompletionQueue, queue))
}

/// Passes over events that say nothing new. A failed completion queue or shared receive queue is
/// one of those, since each of its queue pairs fails with an event of its own.
pub(super) fn next_asynchronous(context: &Context) -> Option<AsyncEvent> {
    let mut event = sys::ibv_async_event::default();
    // SAFETY: the context is open and `event` is writable.
    while unsafe { (context.verbs.ibv_get_async_event)(context.as_ptr(), &mut event) } == 0 {
        // SAFETY: the event came from libibverbs, and is acknowledged once, after it has been read.
        let converted = unsafe {
            let converted = convert(&event);
            (context.verbs.ibv_ack_async_event)(&mut event);
            converted
        };
        if converted.is_some() {
            return converted;
        }
    }
    None
}

/// # Safety
///
/// `event` came from libibverbs and has not been acknowledged, so its object is live.
unsafe fn convert(event: &sys::ibv_async_event) -> Option<AsyncEvent> {
    // SAFETY: any bits are a valid integer.
    let port = unsafe { event.element.port_num } as u8;
    // SAFETY: it is called only for events that name a queue pair, which is live, and whose
    // number never changes.
    let qpn = || unsafe { (*event.element.qp).qp_num };
    Some(match event.event_type {
        sys::IBV_EVENT_PORT_ACTIVE => AsyncEvent::PortActive { port },
        sys::IBV_EVENT_PORT_ERR => AsyncEvent::PortDown { port },
        sys::IBV_EVENT_GID_CHANGE | sys::IBV_EVENT_LID_CHANGE => {
            AsyncEvent::AddressChanged { port }
        }
        sys::IBV_EVENT_QP_FATAL | sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR => {
            AsyncEvent::QueuePairFailed { qpn: qpn() }
        }
        sys::IBV_EVENT_QP_LAST_WQE_REACHED => AsyncEvent::LastReceive { qpn: qpn() },
        sys::IBV_EVENT_DEVICE_FATAL => AsyncEvent::DeviceFailed,
        _ => return None,
    })
}
