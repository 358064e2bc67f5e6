//! Sending plus receiving one message through the functions that C calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr;

use anyhow::{Result, ensure};
use bluebell_c::status::bluebell_status::{self, BLUEBELL_AGAIN, BLUEBELL_OK};
use bluebell_c::{connect, layout, mailbox, options, status, worker};

use crate::harness::{Harness, PATIENCE};
use crate::message::Message;

/// Calls a function that makes a handle. `None` is `BLUEBELL_AGAIN`. Handles last until the program ends.
fn try_make<T>(
    make: impl FnOnce(Option<&mut MaybeUninit<*mut T>>) -> bluebell_status,
) -> Result<Option<&'static mut T>> {
    let mut place = MaybeUninit::new(ptr::null_mut());
    let status = make(Some(&mut place));
    // SAFETY: the library gives a text, and either a handle that is ours alone or a null pointer.
    let (error, made) =
        unsafe { (CStr::from_ptr(status::bluebell_last_error()), place.assume_init().as_mut()) };
    ensure!(matches!(status, BLUEBELL_OK | BLUEBELL_AGAIN), "{error:?}");
    Ok(made)
}

fn make<T>(
    make: impl FnOnce(Option<&mut MaybeUninit<*mut T>>) -> bluebell_status,
) -> Result<&'static mut T> {
    Ok(try_make(make)?.expect("it does not wait"))
}

extern "C" fn slowed_clock(start: *mut c_void) -> u64 {
    // SAFETY: `one_way` gives an `Instant` that outlives the run.
    unsafe { &*start.cast::<std::time::Instant>() }.elapsed().as_nanos() as u64
        / crate::harness::CALLGRIND_SLOWDOWN
}

/// As `mailboxes::one_way` in the default mode. The calls go through pointers, as into a shared library.
pub fn one_way(harness: &mut Harness) -> Result<()> {
    let mut start = std::time::Instant::now();
    let worker_options = options::bluebell_worker_options {
        size: size_of::<options::bluebell_worker_options>(),
        clock: harness.is_counted().then_some(slowed_clock),
        clock_context: (&raw mut start).cast(),
        check_interval_ns: if harness.is_guarded() { options::BLUEBELL_FOREVER } else { 0 },
    };
    let declared = layout::bluebell_layout {
        declarations: c"struct Message { number: u64, rest: [u64; 3] }".as_ptr(),
        name: c"Message".as_ptr(),
        fingerprint: 0,
        size: size_of::<Message>(),
    };
    // SAFETY: each pointer is null where the header allows that, or to what it asks for. Zeros are the defaults.
    let (listener, dialer) = unsafe {
        let mut link: options::bluebell_connect_options = std::mem::zeroed();
        (link.size, link.keepalive_ns) = (size_of_val(&link), PATIENCE.as_nanos() as u64);
        let device = &*make(|it| worker::bluebell_device_open(ptr::null(), it))?;
        let worker = || make(|it| worker::bluebell_worker_new(Some(device), &worker_options, it));
        let (near, far) = (Some(worker()?), Some(worker()?));
        let protocol = make(|it| {
            mailbox::bluebell_protocol_mailbox(Some(&declared), Some(&declared), ptr::null(), it)
        })?;
        let listener = make(|it| {
            connect::bluebell_listen(far, c"127.0.0.1:0".as_ptr(), Some(protocol), &link, it)
        })?;
        let mut port = MaybeUninit::new(0);
        connect::bluebell_listener_port(Some(listener), Some(&mut port));
        let address = CString::new(format!("127.0.0.1:{}", port.assume_init()))?;
        (
            listener,
            make(|it| connect::bluebell_dial(near, address.as_ptr(), Some(protocol), &link, it))?,
        )
    };
    let (stand_in, mut sender, mut receiver) = (harness.stand_in, None, None);
    // The dialer gives up by itself.
    let (sender, receiver) = loop {
        if sender.is_none() {
            sender = try_make(|it| connect::bluebell_dialer_poll(Some(dialer), it))?;
        }
        if receiver.is_none() {
            receiver = try_make(|it| connect::bluebell_listener_accept(Some(listener), 0, it))?;
        }
        stand_in.execute();
        match (sender, receiver) {
            (Some(sender), Some(receiver)) => break (sender, receiver),
            ends => (sender, receiver) = ends,
        }
    };
    // SAFETY: `make` had it from a box, and nothing else refers to it.
    connect::bluebell_listener_destroy(Some(unsafe { Box::from_raw(listener) }));

    let send: unsafe extern "C" fn(_, _, _, _, _) -> _ = mailbox::bluebell_mailbox_send;
    let receive: unsafe extern "C" fn(_, _, _, _, _) -> _ = mailbox::bluebell_mailbox_receive;
    let (send, receive) = black_box((send, receive));
    const SIZE: usize = size_of::<Message>();
    let mut next = Message::numbered(0);
    let (sender, receiver) = (ptr::from_mut(sender), ptr::from_mut(receiver));
    harness.run_messages(move |count| {
        let (send, receive, sender, receiver, mut last) = (send, receive, sender, receiver, next);
        for _ in 0..count {
            // SAFETY: the endpoints live, and both messages have `SIZE` bytes.
            unsafe {
                let sent = send(sender.as_mut(), 0, (&raw const next).cast(), SIZE, 0);
                assert!(sent == BLUEBELL_OK, "the ring has room");
                next.number += 1;
                stand_in.execute();
                let received = receive(receiver.as_mut(), (&raw mut last).cast(), SIZE, 0, None);
                assert!(received == BLUEBELL_OK, "it has arrived");
            }
        }
        last
    })
}
