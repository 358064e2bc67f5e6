//! What every kind of connection can do.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::connect::{Connection, Endpoint, Peer};
use bluebell::dynamic::DynamicMailbox;
use bluebell::layout::Description;
use bluebell::{broadcast, snapshot};

use crate::arguments::{create, deadline, need, room};
use crate::broadcast::Subscriber;
use crate::memory::bluebell_domain;
use crate::rpc::Caller;
use crate::short::Paths;
use crate::status::bluebell_status::{self, *};
use crate::status::{Outcome, fail, guard, invalid};
use crate::worker::{Held, destroy};

/// One end of a connection, of the kind that its protocol says.
pub struct bluebell_endpoint(pub(crate) Held<Any>, pub(crate) Paths);

impl bluebell_endpoint {
    pub(crate) fn new(held: Held<Any>) -> Self {
        let paths = Paths::of(held.peek());
        Self(held, paths)
    }
}

// A plain tag, which one comparison tests.
#[repr(u8)]
#[allow(
    clippy::large_enum_variant,
    reason = "it is in a box, and the largest is the one that has to be fast"
)]
pub(crate) enum Any {
    Mailbox(DynamicMailbox<'static>),
    Queue(Connection<'static>),
    Rpc(Caller),
    Reader(snapshot::Subscriber<'static, ()>, Description),
    SnapshotFeed(snapshot::Feed<'static, ()>),
    Subscriber(Subscriber),
    Feed(broadcast::Feed<'static, ()>),
}

/// Runs `$any` on whatever is an `Endpoint`, and `$rpc` on a client, which is not.
macro_rules! each {
    ($endpoint:expr, $it:ident => $any:expr, $rpc:expr) => {
        match $endpoint {
            Any::Mailbox($it) => $any,
            Any::Queue($it) => $any,
            Any::Reader($it, _) => $any,
            Any::SnapshotFeed($it) => $any,
            Any::Subscriber(Subscriber { subscriber: $it, .. }) => $any,
            Any::Feed($it) => $any,
            Any::Rpc(Caller { client: $it, .. }) => $rpc,
        }
    };
}

/// What an endpoint holds, if it is of this kind.
macro_rules! of_kind {
    ($endpoint:expr, $kind:ident) => {
        match $crate::arguments::need($endpoint)?.0.get()? {
            $crate::endpoint::Any::$kind(it) => it,
            _ => return Err($crate::endpoint::wrong_kind()),
        }
    };
}
pub(crate) use of_kind;

pub(crate) fn wrong_kind() -> bluebell_status {
    invalid("the endpoint is of another kind than this function takes")
}

/// Takes an endpoint for `owner`, if `is_fit` says that it will do, and leaves a null pointer.
pub(crate) fn take<T>(
    endpoint: Option<&mut Option<Box<bluebell_endpoint>>>,
    owner: &Held<T>,
    is_fit: fn(&Any) -> bool,
) -> Outcome<Any> {
    let place = need(endpoint)?;
    let held = &mut need(place.as_mut())?.0;
    owner.check_beside(held)?;
    if !is_fit(held.get()?) {
        return Err(wrong_kind());
    }
    Ok(need(place.take())?.0.into_value())
}

/// `BLUEBELL_OK` while the peer is there. It drives the worker, and borrows the endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_endpoint_status(
    endpoint: Option<&mut bluebell_endpoint>,
) -> bluebell_status {
    guard(|| each!(need(endpoint)?.0.get()?, it => Ok(it.status()?), Ok(it.poll()?)))
}

/// Sets the token of its events, and raises one. An RPC endpoint has none of its own to set. It borrows the
/// endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_endpoint_set_token(
    endpoint: Option<&mut bluebell_endpoint>,
    token: u64,
) -> bluebell_status {
    guard(|| {
        each!(need(endpoint)?.0.get()?, _it => _it.set_token(token), return Err(wrong_kind()));
        Ok(())
    })
}

/// Copies the peer's greeting, which has at most 256 bytes, and gives its size. It borrows all three.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_endpoint_greeting(
    endpoint: Option<&mut bluebell_endpoint>,
    buffer: *mut c_void,
    capacity: usize,
    size: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    guard(|| {
        let peer: Peer = each!(need(endpoint)?.0.get()?, it => it.peer().clone(), it.peer());
        // SAFETY: the caller vouches for the buffer.
        let (buffer, len) = (
            unsafe { room(buffer.cast::<u8>(), capacity)? },
            *need(size)?.write(peer.greeting().len()),
        );
        buffer
            .get_mut(..len)
            .ok_or_else(|| fail(BLUEBELL_TOO_SMALL, "the greeting is longer"))?
            .copy_from_slice(peer.greeting());
        Ok(())
    })
}

/// Gives the domain whose memory its work can use, and its peer can reach. The caller owns `*domain`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_endpoint_domain(
    endpoint: Option<&mut bluebell_endpoint>,
    domain: Option<&mut MaybeUninit<*mut bluebell_domain>>,
) -> bluebell_status {
    guard(|| {
        create(domain, || {
            Ok(bluebell_domain(
                each!(need(endpoint)?.0.get()?, it => Endpoint::domain(it).clone(), it.domain()),
            ))
        })
    })
}

/// Ends its sending, and waits until all that it sent is in the peer's memory. It can still receive.
///
/// With a timeout of 0, call it until it gives something else than `BLUEBELL_AGAIN`. Any other timeout that
/// runs out aborts the connection. It borrows the endpoint, which still has to be destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_endpoint_close(
    endpoint: Option<&mut bluebell_endpoint>,
    timeout_ns: u64,
) -> bluebell_status {
    guard(|| {
        let (endpoint, deadline) = (need(endpoint)?.0.get()?, deadline(timeout_ns));
        if timeout_ns == 0 {
            return each!(endpoint, it => it.poll_close()?, it.poll_close()?)
                .then_some(())
                .ok_or(BLUEBELL_AGAIN);
        }
        each!(endpoint, it => Ok(it.close(deadline)?), Ok(it.close(deadline)?))
    })
}

/// Takes the endpoint. One that has not been closed is aborted, and what it has sent may be lost.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_endpoint_destroy(
    endpoint: Option<Box<bluebell_endpoint>>,
) -> bluebell_status {
    destroy(endpoint, |endpoint| &endpoint.0)
}
