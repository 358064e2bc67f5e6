//! Methods whose layouts are known only at run time, for the C library.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bluebell_layouts::rpc::{Label, kind};

use super::method::{Manner, SMALL_REPLY, saturate};
use super::payload::{Parts, split_head};
use super::versions::{Declared, Older, Part};
use super::{AnyMethod, Call, Client, Request, Responder, RpcError, RpcOptions};
use crate::Deadline;
use crate::layout::Description;

/// A [`Method`](super::Method), on the wire.
#[derive(Clone, Copy, Debug)]
pub struct DynamicMethod {
    declared: Declared,
    label: u64,
    /// Of the request's layout and the reply's.
    sizes: [usize; 2],
}

/// A payload's head, in this end's version, and its bytes.
pub type Opened<'a> = (&'a [u8], &'a [u8]);

impl DynamicMethod {
    /// Each part has a layout, bytes, or both.
    pub fn new(id: u16, parts: [(Option<Description>, bool); 2]) -> Self {
        let declared = Declared { id, parts };
        let label = Label {
            kind: kind::REQUEST,
            flags: 0,
            subject: id,
            value: declared.signature([u16::MAX; 2]),
        }
        .pack();
        Self { declared, label, sizes: parts.map(|(layout, _)| layout.map_or(0, |it| it.size())) }
    }

    /// As [`RpcOptions::method`].
    pub fn declare_in(&self, options: RpcOptions) -> RpcOptions {
        options.declare(self.declared)
    }

    /// What a server serves.
    pub fn served(&self) -> AnyMethod {
        let [request, reply] = [0, 1]
            .map(|part| if self.declared.parts[part].1 { usize::MAX } else { self.sizes[part] });
        let manner = if reply > SMALL_REPLY { Manner::NEEDS_ROOM } else { Manner::empty() };
        AnyMethod { label: self.label, max_len: saturate(request), head_len: 0, manner }
    }

    fn join<'a>(&self, part: Part, (head, bytes): Opened<'a>) -> Result<Parts<'a>, RpcError> {
        let (layout, has_bytes) = self.declared.parts[part as usize];
        if head.len() != self.sizes[part as usize] || !(has_bytes || bytes.is_empty()) {
            return Err(RpcError::WrongType);
        }
        Ok(if layout.is_some() { [bytes, head] } else { [&[], bytes] })
    }

    /// Makes the head at the end of `payload` one of this end's version, and gives the length before it.
    fn upgrade(&self, part: Part, payload: &mut Vec<u8>, older: Option<Older>) -> Option<usize> {
        let ((layout, has_bytes), size) =
            (self.declared.parts[part as usize], self.sizes[part as usize]);
        let (_, len) = split_head(payload, older.map_or(size, |older| older.size))
            .filter(|&(_, len)| has_bytes || len == 0)?;
        payload.resize(len + size, 0);
        layout
            .zip(older)
            .inspect(|(layout, older)| layout.upgrade(&mut payload[len..], older.version));
        Some(len)
    }

    /// As [`Client::call`].
    pub fn call<'w>(
        &self,
        client: &Client<'w>,
        request: Opened<'_>,
        deadline: Deadline,
    ) -> Result<Call<'w, [u8]>, RpcError> {
        client.call_labelled(self.label, self.join(Part::Request, request)?, deadline)
    }

    /// As [`Call::try_take`], or as [`Call::wait`] if it `waits`. The reply is lent from `store`.
    pub fn take<'s>(
        &self,
        call: &mut Call<'_, [u8]>,
        waits: bool,
        store: &'s mut Vec<u8>,
    ) -> Option<Result<Opened<'s>, RpcError>> {
        let older = call.older_reply();
        let outcome = if waits {
            call.wait_for(|call| call.try_take_into(store))
        } else {
            call.try_take_into(store)?
        };
        let len = outcome
            .and_then(|()| self.upgrade(Part::Reply, store, older).ok_or(RpcError::WrongType));
        Some(len.map(|len| (&store[len..], &store[..len])))
    }

    /// As [`Request::accept`]. The request is lent from `store`.
    pub fn accept<'s, 'w>(
        &self,
        request: &mut Request<'_, 'w>,
        store: &'s mut Vec<u8>,
    ) -> Option<(Opened<'s>, Responder<'w, [u8]>)> {
        let (payload, call): (Cow<'_, [u8]>, _) = request.open::<[u8]>(self.label)?;
        super::call::replace_contents(store, payload);
        let session = call.peer.session.borrow();
        let older =
            session.wire.versions.older(session.callee.translation(call.index), Part::Request);
        drop(session);
        let Some(len) = self.upgrade(Part::Request, store, older) else {
            let _ = call.fail(bluebell_layouts::rpc::cause::WRONG_TYPE, 0);
            return None;
        };
        Some(((&store[len..], &store[..len]), Responder::new(call)))
    }

    /// As [`Responder::reply`]. A reply of the wrong size leaves the responder where it is.
    pub fn reply(
        &self,
        responder: &mut Option<Responder<'_, [u8]>>,
        reply: Opened<'_>,
    ) -> Result<(), RpcError> {
        let parts = self.join(Part::Reply, reply)?;
        responder.take().ok_or(RpcError::Ended)?.reply_parts(parts)
    }
}
