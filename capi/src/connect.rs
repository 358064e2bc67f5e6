//! Protocols, listeners and dialers.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;

use bluebell::connect::Endpoint;

use crate::arguments::{create, need, patience, text};
use crate::endpoint::{Any, bluebell_endpoint};
use crate::options::{self, bluebell_connect_options};
use crate::protocol::{Accept, Of, Pending, Protocol};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{guard, invalid};
use crate::worker::{Held, bluebell_worker, destroy};

/// A kind of endpoint, with its layouts and options: what to connect as. Any thread may use it.
pub struct bluebell_protocol(Box<dyn Protocol>);

/// Accepts connections on one address.
pub struct bluebell_listener(Held<(Accept, u16)>);

/// A connection in the making.
pub struct bluebell_dialer(Held<Pending>);

impl bluebell_protocol {
    pub(crate) fn of<E>(
        options: E::Options,
        wrap: impl Fn(E) -> Any + Copy + Send + Sync + 'static,
    ) -> Self
    where
        E: Endpoint<'static, Options: Send + Sync> + 'static,
    {
        Self(Box::new(Of::<E, _> { options, wrap }))
    }
}

/// Takes the protocol. What was made with it goes on.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_protocol_destroy(
    protocol: Option<Box<bluebell_protocol>>,
) -> bluebell_status {
    guard(|| {
        drop(protocol);
        Ok(())
    })
}

/// Connects to the listener at "host:port", and drives the worker meanwhile. The caller owns `*endpoint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_connect(
    worker: Option<&mut bluebell_worker>,
    address: *const c_char,
    protocol: Option<&bluebell_protocol>,
    options: *const bluebell_connect_options,
    endpoint: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (address, options) = unsafe { (need(text(address)?)?, options::connect(options)?) };
        need(worker)?
            .0
            .beside(|(), worker| Ok(need(protocol)?.0.connect(worker, address, &options)?))
    };
    guard(|| create(endpoint, || make().map(bluebell_endpoint::new)))
}

/// Starts to connect to a numeric "address:port", and never waits. The caller owns `*dialer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_dial(
    worker: Option<&mut bluebell_worker>,
    address: *const c_char,
    protocol: Option<&bluebell_protocol>,
    options: *const bluebell_connect_options,
    dialer: Option<&mut MaybeUninit<*mut bluebell_dialer>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (address, options) = unsafe { (need(text(address)?)?, options::connect(options)?) };
        let address = address
            .parse()
            .map_err(|_| invalid(format_args!("`{address}` is not as 192.0.2.7:7471 is")))?;
        need(worker)?
            .0
            .beside(|(), worker| Ok(need(protocol)?.0.dial(worker, address, &options)?))
    };
    guard(|| create(dialer, || make().map(bluebell_dialer)))
}

/// Goes as far as it can. After `BLUEBELL_OK` the caller owns `*endpoint`, and still has to destroy the dialer.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_dialer_poll(
    dialer: Option<&mut bluebell_dialer>,
    endpoint: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
) -> bluebell_status {
    guard(|| {
        create(endpoint, || {
            need(dialer)?
                .0
                .beside(|poll, _| poll()?.ok_or(BLUEBELL_AGAIN))
                .map(bluebell_endpoint::new)
        })
    })
}

/// Takes the dialer, and gives up its call.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_dialer_destroy(dialer: Option<Box<bluebell_dialer>>) -> bluebell_status {
    destroy(dialer, |dialer| &dialer.0)
}

/// Listens on "host:port", and on no other address. The caller owns `*listener`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_listen(
    worker: Option<&mut bluebell_worker>,
    address: *const c_char,
    protocol: Option<&bluebell_protocol>,
    options: *const bluebell_connect_options,
    listener: Option<&mut MaybeUninit<*mut bluebell_listener>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (address, options) = unsafe { (need(text(address)?)?, options::connect(options)?) };
        need(worker)?.0.beside(|(), worker| {
            let (accept, bound) = need(protocol)?.0.listen(worker, address, &options)?;
            Ok((accept, bound.port()))
        })
    };
    guard(|| create(listener, || make().map(bluebell_listener)))
}

/// Gives its port, which the kernel chose if it was given 0. It borrows the listener.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_listener_port(
    listener: Option<&mut bluebell_listener>,
    port: Option<&mut MaybeUninit<u16>>,
) -> bluebell_status {
    guard(|| {
        need(port)?.write(need(listener)?.0.get()?.1);
        Ok(())
    })
}

/// Gives the next connection. A handshake that fails is that caller's affair. The caller owns `*endpoint`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_listener_accept(
    listener: Option<&mut bluebell_listener>,
    timeout_ns: u64,
    endpoint: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
) -> bluebell_status {
    let accept = || {
        need(listener)?
            .0
            .beside(|(accept, _), _| accept(patience(timeout_ns))?.ok_or(BLUEBELL_AGAIN))
    };
    guard(|| create(endpoint, || accept().map(bluebell_endpoint::new)))
}

/// Takes the listener. Its connections go on.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_listener_destroy(
    listener: Option<Box<bluebell_listener>>,
) -> bluebell_status {
    destroy(listener, |listener| &listener.0)
}

/// Connects two endpoints on one worker, with no socket, as a test may want. The caller owns both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_pair(
    worker: Option<&mut bluebell_worker>,
    first_protocol: Option<&bluebell_protocol>,
    second_protocol: Option<&bluebell_protocol>,
    options: *const bluebell_connect_options,
    first: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
    second: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
) -> bluebell_status {
    guard(|| {
        let places = [need(first)?.write(ptr::null_mut()), need(second)?.write(ptr::null_mut())];
        // SAFETY: the caller vouches for the options.
        let (options, protocols) = (
            unsafe { options::connect(options)? },
            [need(first_protocol)?, need(second_protocol)?],
        );
        let mut both = need(worker)?.0.beside(|(), worker| {
            let mut answered = None;
            let mut offered = protocols[0].0.offer(worker, &options, &mut |offer| {
                let (pending, reply) = protocols[1].0.answer(worker, &options, offer)?;
                answered = Some(pending);
                Ok(reply)
            })?;
            // Each handshake ends by its own deadline.
            let (mut answered, mut ends) = (need(answered)?, [None, None]);
            while ends.iter().any(Option::is_none) {
                for (end, poll) in ends
                    .iter_mut()
                    .zip([&mut offered, &mut answered])
                    .filter(|(end, _)| end.is_none())
                {
                    *end = poll()?;
                    worker.relax();
                }
            }
            Ok(ends)
        })?;
        for (index, place) in places.into_iter().enumerate() {
            *place = Box::into_raw(Box::new(bluebell_endpoint::new(
                both.beside(|ends, _| need(ends[index].take()))?,
            )));
        }
        Ok(())
    })
}
