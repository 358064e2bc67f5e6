//! Methods, and the calling side of RPC.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::dynamic::{DynamicMethod, Opened};
use bluebell::mailbox::Arrival;
use bluebell::rpc::{Call, Client, Connection, RpcError, RpcOptions};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::arguments::{self, array, bytes, create, deadline, need};
use crate::connect::bluebell_protocol;
use crate::endpoint::{Any, bluebell_endpoint, of_kind};
use crate::layout::{bluebell_layout, describe, refuse_set};
use crate::options::{arrival, bluebell_rpc_options, unless_zero};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{Outcome, guard, invalid};

/// The request has bytes of any length, after its layout if it has one.
pub const BLUEBELL_REQUEST_HAS_BYTES: u32 = 1;
/// The same for the reply.
pub const BLUEBELL_REPLY_HAS_BYTES: u32 = 2;

/// A method's number and types. Any thread may use it.
pub struct bluebell_method(pub(crate) DynamicMethod, pub(crate) u16);

/// A request or a reply. One that is received need not be aligned, so copy its value out.
#[derive(Debug)]
#[repr(C)]
pub struct bluebell_payload {
    /// The value of its layout, if it has one.
    pub value: *const c_void,
    /// That layout's size.
    pub value_size: usize,
    /// Its bytes, if it has any.
    pub bytes: *const c_void,
    /// Their number.
    pub bytes_size: usize,
}

impl bluebell_payload {
    /// # Safety
    ///
    /// Its pointers are null or to as many bytes as it says.
    pub(crate) unsafe fn open(payload: Option<&Self>) -> Outcome<Opened<'_>> {
        let Some(it) = payload else { return Ok((&[], &[])) };
        // SAFETY: the caller vouches for both.
        unsafe { Ok((bytes(it.value, it.value_size)?, bytes(it.bytes, it.bytes_size)?)) }
    }

    pub(crate) fn lending((value, bytes): Opened<'_>) -> Self {
        Self {
            value: value.as_ptr().cast(),
            value_size: value.len(),
            bytes: bytes.as_ptr().cast(),
            bytes_size: bytes.len(),
        }
    }
}

/// What a payload of the wrong size is answered with. Nothing was sent.
pub(crate) fn unless_misshapen(error: RpcError) -> bluebell_status {
    if error == RpcError::WrongType {
        invalid("the payload's sizes are not those of its method")
    } else {
        error.into()
    }
}

pub(crate) struct Caller {
    calls: SlotMap<DefaultKey, (Call<'static, [u8]>, DynamicMethod)>,
    pub client: Client<'static>,
    /// The last reply.
    store: Vec<u8>,
}

/// Declares a method. A part with neither a layout nor bytes is empty. `flags` are `BLUEBELL_*_HAS_BYTES`.
/// The layouts are copied, and the caller owns `*method`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_method_new(
    id: u16,
    request: Option<&bluebell_layout>,
    reply: Option<&bluebell_layout>,
    flags: u32,
    method: Option<&mut MaybeUninit<*mut bluebell_method>>,
) -> bluebell_status {
    let part = |layout, flag: u32| -> Outcome<_> {
        // SAFETY: the caller vouches for the layout.
        let (layout, has_bytes) =
            (unsafe { describe(layout)? }.map(refuse_set).transpose()?, flags & flag != 0);
        Ok((
            layout.or((!has_bytes).then_some(<() as bluebell::layout::Layout>::DESCRIPTION)),
            has_bytes,
        ))
    };
    let make = || {
        if flags > BLUEBELL_REQUEST_HAS_BYTES | BLUEBELL_REPLY_HAS_BYTES {
            return Err(invalid(format_args!("the flags {flags:#x} are unknown")));
        }
        Ok(bluebell_method(
            DynamicMethod::new(
                id,
                [
                    part(request, BLUEBELL_REQUEST_HAS_BYTES)?,
                    part(reply, BLUEBELL_REPLY_HAS_BYTES)?,
                ],
            ),
            id,
        ))
    };
    guard(|| create(method, make))
}

/// Takes the method. Whatever was given it has a copy.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_method_destroy(
    _method: Option<Box<bluebell_method>>,
) -> bluebell_status {
    bluebell_status::BLUEBELL_OK
}

/// RPC, at either end. The layouts of these methods are checked on connecting, and may differ in version.
/// They are copied, and the caller owns `*protocol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_protocol_rpc(
    methods: *const Option<&bluebell_method>,
    method_count: usize,
    options: *const bluebell_rpc_options,
    protocol: Option<&mut MaybeUninit<*mut bluebell_protocol>>,
) -> bluebell_status {
    let make = || {
        // SAFETY: the caller vouches for both.
        let (methods, given) =
            unsafe { (array(methods, method_count)?, arguments::options(options)?) };
        let options =
            RpcOptions::new().arrival(arrival(given.arrival)?).fallback(Arrival::Checksummed);
        let options = unless_zero(options, given.calls, RpcOptions::calls)?;
        let options = unless_zero(options, given.max_payload, RpcOptions::max_payload)?;
        let options = methods.iter().try_fold(options, |options, &method| {
            need(method).map(|it| it.0.declare_in(options))
        })?;
        let wrap = |connection: Connection<'static>| {
            Any::Rpc(Caller { calls: SlotMap::new(), client: connection.into(), store: Vec::new() })
        };
        Ok(bluebell_protocol::of(options, wrap))
    };
    guard(|| create(protocol, make))
}

/// Starts a call, which fails if it has no reply within `deadline_ns`. The request is copied, and null is an
/// empty one. `*call` is the caller's until `bluebell_call_take` ends it, or it is cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_call_start(
    client: Option<&mut bluebell_endpoint>,
    method: Option<&bluebell_method>,
    request: Option<&bluebell_payload>,
    deadline_ns: u64,
    call: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let (Caller { calls, client, .. }, method, place) =
            (of_kind!(client, Rpc), need(method)?.0, need(call)?);
        // SAFETY: the caller vouches for the request.
        let mut call = method
            .call(client, unsafe { bluebell_payload::open(request)? }, deadline(deadline_ns))
            .map_err(unless_misshapen)?;
        let key = calls.insert_with_key(|key| {
            call.set_token(key.data().as_ffi());
            (call, method)
        });
        place.write(key.data().as_ffi());
        Ok(())
    })
}

fn no_call(call: u64) -> bluebell_status {
    invalid(format_args!("the call {call:#x} has ended, or never began"))
}

/// Gives a call's outcome, and waits for that if `waits`. Any status but `BLUEBELL_AGAIN` ends the call.
///
/// The client owns the reply until the next one is taken. `code`, which may be null, is given the server's
/// own after `BLUEBELL_APPLICATION`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_call_take(
    client: Option<&mut bluebell_endpoint>,
    call: u64,
    waits: bool,
    reply: Option<&mut MaybeUninit<bluebell_payload>>,
    code: Option<&mut MaybeUninit<u32>>,
) -> bluebell_status {
    guard(|| {
        let (Caller { calls, store, .. }, key, reply) =
            (of_kind!(client, Rpc), KeyData::from_ffi(call).into(), need(reply)?);
        let (open, method) = calls.get_mut(key).ok_or_else(|| no_call(call))?;
        let outcome = method.take(open, waits, store).ok_or(BLUEBELL_AGAIN)?;
        calls.remove(key);
        if let Err(RpcError::Application(theirs)) = outcome {
            arguments::tell(code, theirs);
        }
        reply.write(bluebell_payload::lending(outcome?));
        Ok(())
    })
}

/// Names a call that has an outcome to take, each once. It borrows the client.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_call_next_finished(
    client: Option<&mut bluebell_endpoint>,
    timeout_ns: u64,
    call: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let (client, call) = (&of_kind!(client, Rpc).client, need(call)?);
        let finished = if timeout_ns == 0 {
            client.next_finished()
        } else {
            client.wait_finished(deadline(timeout_ns))
        };
        call.write(finished.ok_or(BLUEBELL_AGAIN)?);
        Ok(())
    })
}

/// Ends a call. A reply that comes later is discarded. It borrows the client.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_call_cancel(
    client: Option<&mut bluebell_endpoint>,
    call: u64,
) -> bluebell_status {
    guard(|| {
        of_kind!(client, Rpc)
            .calls
            .remove(KeyData::from_ffi(call).into())
            .map(drop)
            .ok_or_else(|| no_call(call))
    })
}
