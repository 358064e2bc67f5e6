//! The answering side of RPC.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;

use bluebell::dynamic::DynamicMethod;
use bluebell::rpc::{Responder, Server};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::arguments::{create, deadline, need};
use crate::endpoint::{self, Any, bluebell_endpoint, wrong_kind};
use crate::rpc::{bluebell_method, bluebell_payload, unless_misshapen};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{guard, invalid};
use crate::worker::{Held, bluebell_worker, destroy};

/// Answers calls from many connections of one worker.
pub struct bluebell_server(pub(crate) Held<Serving>);

/// A call that waits for its answer.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_request {
    /// What to answer it by, now or later.
    pub responder: u64,
    /// The server owns it until the next request is taken.
    pub payload: bluebell_payload,
    /// Its method's number.
    pub method: u16,
}

type OpenRequest = (Option<Responder<'static, [u8]>>, DynamicMethod);

#[derive(Default)]
pub(crate) struct Serving {
    open: SlotMap<DefaultKey, OpenRequest>,
    pub server: Server<'static>,
    methods: BTreeMap<u16, DynamicMethod>,
    /// The last request.
    store: Vec<u8>,
}

/// Makes a server with no method and no connection. The caller owns `*server`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_new(
    worker: Option<&mut bluebell_worker>,
    server: Option<&mut MaybeUninit<*mut bluebell_server>>,
) -> bluebell_status {
    guard(|| {
        create(server, || {
            need(worker)?.0.beside(|(), _| Ok(Serving::default())).map(bluebell_server)
        })
    })
}

/// Takes calls of this method, which is copied. Calls of others fail at once.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_serve(
    server: Option<&mut bluebell_server>,
    method: Option<&bluebell_method>,
) -> bluebell_status {
    guard(|| {
        let (serving, &bluebell_method(method, id)) = (need(server)?.0.get()?, need(method)?);
        serving.server.serve(method.served());
        serving.methods.insert(id, method);
        Ok(())
    })
}

/// Takes `*connection`, sets that to null, and serves it until it ends.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_add(
    server: Option<&mut bluebell_server>,
    connection: Option<&mut Option<Box<bluebell_endpoint>>>,
) -> bluebell_status {
    guard(|| {
        let held = &mut need(server)?.0;
        let Any::Rpc(caller) = endpoint::take(connection, held, |it| matches!(it, Any::Rpc(_)))?
        else {
            return Err(wrong_kind());
        };
        held.get()?.server.add(caller.client);
        Ok(())
    })
}

/// Gives the next request, whose responder is the caller's until it has replied or failed it. It does not
/// wait while the server has no connection.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_next(
    server: Option<&mut bluebell_server>,
    timeout_ns: u64,
    request: Option<&mut MaybeUninit<bluebell_request>>,
) -> bluebell_status {
    guard(|| {
        let (Serving { open, server, methods, store }, place) =
            (need(server)?.0.get()?, need(request)?);
        let mut request = if timeout_ns == 0 {
            server.try_request()
        } else {
            server.wait_request(deadline(timeout_ns))
        }
        .ok_or(BLUEBELL_AGAIN)?;
        let (id, method) = (request.method(), *need(methods.get(&request.method()))?);
        // One of the wrong size has been failed.
        let (payload, responder) = method.accept(&mut request, store).ok_or(BLUEBELL_AGAIN)?;
        let responder = open.insert((Some(responder), method)).data().as_ffi();
        place.write(bluebell_request {
            responder,
            payload: bluebell_payload::lending(payload),
            method: id,
        });
        Ok(())
    })
}

fn no_responder(responder: u64) -> bluebell_status {
    invalid(format_args!("the responder {responder:#x} has answered, or never existed"))
}

/// Answers a request. The reply is copied, and null is an empty one. Any status but `BLUEBELL_INVALID` ends
/// the responder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_server_reply(
    server: Option<&mut bluebell_server>,
    responder: u64,
    reply: Option<&bluebell_payload>,
) -> bluebell_status {
    guard(|| {
        let (open, key) = (&mut need(server)?.0.get()?.open, KeyData::from_ffi(responder).into());
        let (responder, method) = open.get_mut(key).ok_or_else(|| no_responder(responder))?;
        // SAFETY: the caller vouches for the reply.
        let sent = method.reply(responder, unsafe { bluebell_payload::open(reply)? });
        if responder.is_none() {
            open.remove(key);
        }
        sent.map_err(unless_misshapen)
    })
}

/// Fails a request with a code of the program's own, and ends the responder.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_fail(
    server: Option<&mut bluebell_server>,
    responder: u64,
    code: u32,
) -> bluebell_status {
    guard(|| {
        let open = need(server)?.0.get()?.open.remove(KeyData::from_ffi(responder).into());
        Ok(open.and_then(|(open, _)| open).ok_or_else(|| no_responder(responder))?.fail(code)?)
    })
}

/// Gives how many connections it serves. It borrows the server.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_connections(
    server: Option<&mut bluebell_server>,
    count: Option<&mut MaybeUninit<usize>>,
) -> bluebell_status {
    guard(|| {
        need(count)?.write(need(server)?.0.get()?.server.clients().len());
        Ok(())
    })
}

/// Takes the server, and aborts its connections.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_server_destroy(server: Option<Box<bluebell_server>>) -> bluebell_status {
    destroy(server, |server| &server.0)
}
