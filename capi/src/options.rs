//! The option structs. In each, zero stands for the default, and so does a null pointer for them all.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use bluebell::QueueOptions;
use bluebell::connect::{Carrier, ConnectOptions};
use bluebell::mailbox::Arrival;
use bluebell::route::RouteOptions;

use crate::arguments::{Options, bytes, options};
use crate::memory::bluebell_domain;
use crate::status::{Outcome, invalid};

/// A time that never runs out.
pub const BLUEBELL_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

/// A completion announces each message. It is right on every device, and the receiver can sleep.
pub const BLUEBELL_ARRIVAL_IMMEDIATE: u32 = 0;
/// The receiver polls a stamp, which is fastest. Where the device promises no order, it polls a checksum.
pub const BLUEBELL_ARRIVAL_STAMPED: u32 = 1;
/// The receiver polls a checksum.
pub const BLUEBELL_ARRIVAL_CHECKSUMMED: u32 = 2;

/// The handshake goes over TCP.
pub const BLUEBELL_CARRIER_TCP: u32 = 0;
/// The handshake goes through librdmacm.
pub const BLUEBELL_CARRIER_RDMA_CM: u32 = 1;

/// A slow subscriber loses the oldest messages, and is told which.
pub const BLUEBELL_SLOW_GAP: u32 = 0;
/// The publisher waits for a slow subscriber.
pub const BLUEBELL_SLOW_BACK_PRESSURE: u32 = 1;
/// A slow subscriber is disconnected.
pub const BLUEBELL_SLOW_DISCONNECT: u32 = 2;

/// How to make a worker.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_worker_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// Gives nanoseconds that never go back, in place of the system's clock. It must not call bluebell.
    pub clock: Option<extern "C" fn(context: *mut c_void) -> u64>,
    /// What `clock` is given. The caller keeps it valid while the worker or anything made on it lives.
    pub clock_context: *mut c_void,
    /// How often it asks the kernel for port events; 10 ms by default. `BLUEBELL_FOREVER` saves that system call.
    pub check_interval_ns: u64,
}

/// How to connect, whatever the protocol. All that it points to is copied, or shared.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_connect_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// At least 16 random bytes that both ends have to hold.
    pub key: *const c_void,
    /// Their number.
    pub key_size: usize,
    /// Up to 256 bytes for the peer's program.
    pub greeting: *const c_void,
    /// Their number.
    pub greeting_size: usize,
    /// How long a handshake may take; 10 s by default.
    pub timeout_ns: u64,
    /// How soon a dead or frozen peer is reported; 10 s by default. `BLUEBELL_FOREVER` sends no keepalives.
    pub keepalive_ns: u64,
    /// The token of the event that says that a listener or a dialer can go on. With 0 there is none.
    pub token: u64,
    /// The domain to join, whose memory the peer can reach. By default the connection has its own.
    pub domain: *const bluebell_domain,
    /// One of `BLUEBELL_CARRIER_*`.
    pub carrier: u32,
    /// The device's port, from 1.
    pub port: u32,
    /// One more than the index of the GID to use.
    pub gid: u32,
    /// The traffic class of RoCE packets.
    pub traffic_class: u32,
    /// How many sends and how many receives a plain queue holds.
    pub send_depth: u32,
    /// See `send_depth`.
    pub receive_depth: u32,
}

/// How to set up a mailbox.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_mailbox_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// One of `BLUEBELL_ARRIVAL_*`, for what this end receives.
    pub arrival: u32,
    /// How many messages it holds each way; 64 by default.
    pub slots: u32,
    /// For records, the size of each ring; 64 KiB by default.
    pub ring_bytes: u32,
    /// The longest record; 4,096 bytes by default.
    pub max_record: u32,
}

/// How to set up RPC.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_rpc_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// The longest request or reply.
    pub max_payload: usize,
    /// One of `BLUEBELL_ARRIVAL_*`, for what this end receives.
    pub arrival: u32,
    /// How many calls can be in flight.
    pub calls: u32,
}

/// How to set up a broadcast's publisher.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_publisher_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// A multicast group to send to as well, such as "239.1.2.3".
    pub group: *const c_char,
    /// How many messages it keeps; 4,096 by default.
    pub history: usize,
    /// How many each subscriber's ring holds; 1,024 by default.
    pub slots: u32,
    /// One of `BLUEBELL_SLOW_*`.
    pub slow: u32,
}

/// How to set up a broadcast's subscriber.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct bluebell_subscriber_options {
    /// `sizeof` this struct.
    pub size: usize,
    /// With `next`, what `bluebell_subscriber_position` gave an earlier subscriber, to go on from there.
    pub session: u64,
    /// See `session`.
    pub next: u64,
    /// One of `BLUEBELL_ARRIVAL_*`.
    pub arrival: u32,
    /// How many messages its ring holds; 1,024 by default.
    pub slots: u32,
}

macro_rules! first_sizes {
    ($($name:ident = $words:literal + $bytes:literal,)*) => {$(
        // SAFETY: its fields are numbers, raw pointers, and functions that may be null.
        unsafe impl Options for $name {
            const FIRST_SIZE: usize = $words * size_of::<usize>() + $bytes;
        }
    )*};
}

first_sizes! {
    bluebell_worker_options = 3 + 8,
    bluebell_connect_options = 6 + 48,
    bluebell_mailbox_options = 1 + 16,
    bluebell_rpc_options = 2 + 8,
    bluebell_publisher_options = 3 + 8,
    bluebell_subscriber_options = 1 + 24,
}

/// Applies `set` unless `value` is zero.
pub(crate) fn unless_zero<O, N: TryFrom<u64>>(
    options: O,
    value: impl TryInto<u64>,
    set: impl FnOnce(O, N) -> O,
) -> Outcome<O> {
    match value.try_into().unwrap_or(u64::MAX) {
        0 => Ok(options),
        value => Ok(set(
            options,
            value
                .try_into()
                .map_err(|_| invalid(format_args!("an option of {value} is out of range")))?,
        )),
    }
}

pub(crate) fn unless_forever(nanoseconds: u64) -> Option<Duration> {
    (nanoseconds != BLUEBELL_FOREVER).then(|| Duration::from_nanos(nanoseconds))
}

/// The one of `choices` that a constant stands for.
pub(crate) fn choice<T: Copy>(field: &str, value: u32, choices: &[T]) -> Outcome<T> {
    choices
        .get(value as usize)
        .copied()
        .ok_or_else(|| invalid(format_args!("`{field}` is {value}, which stands for nothing")))
}

pub(crate) fn arrival(value: u32) -> Outcome<Arrival> {
    choice("arrival", value, &[Arrival::Immediate, Arrival::Stamped, Arrival::Checksummed])
}

/// # Safety
///
/// `given` and its pointers are null, or as their comments say.
pub(crate) unsafe fn connect(
    given: *const bluebell_connect_options,
) -> Outcome<ConnectOptions<'static>> {
    // SAFETY: the caller vouches for each pointer.
    let (given, key, greeting, domain) = unsafe {
        let given = options(given)?;
        (
            given,
            bytes(given.key, given.key_size)?,
            bytes(given.greeting, given.greeting_size)?,
            given.domain.as_ref(),
        )
    };
    let route = unless_zero(RouteOptions::new(), given.port, RouteOptions::port)?;
    let route = unless_zero(route, given.gid, |route, gid: u8| route.gid_index(gid - 1))?;
    let route = unless_zero(route, given.traffic_class, RouteOptions::traffic_class)?;
    let queue =
        unless_zero(QueueOptions::new().route(route), given.send_depth, QueueOptions::send_depth)?;
    let queue = unless_zero(queue, given.receive_depth, QueueOptions::receive_depth)?;

    let carrier = choice("carrier", given.carrier, &[Carrier::Tcp, Carrier::RdmaCm])?;
    let mut options = ConnectOptions::new().queue(queue).carrier(carrier).greeting(greeting);
    if !given.key.is_null() {
        options = options.pre_shared_key(key);
    }
    if let Some(domain) = domain {
        options = options.domain(&domain.0);
    }
    let options =
        unless_zero(options, given.timeout_ns, |it, ns| it.timeout(Duration::from_nanos(ns)))?;
    let options =
        unless_zero(options, given.keepalive_ns, |it, ns| it.keepalive(unless_forever(ns)))?;
    unless_zero(options, given.token, ConnectOptions::token)
}
