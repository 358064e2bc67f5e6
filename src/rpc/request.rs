//! A request whose types are not known yet.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::fmt;
use core::mem::ManuallyDrop;

use bluebell_layouts::rpc::{Label, cause};

use super::method::Stage;
use super::payload::head_len;
use super::responder::OpenCall;
use super::{BytePayload, Method, Payload, Responder, StreamMethod, StreamResponder, Unread};
use crate::DeviceBuffer;
use crate::queue::Block;

/// A call to one of the methods that a [`Server`](super::Server) serves.
///
/// Offer it each method in turn until one is accepted. Dropping it unaccepted fails the call with
/// [`RpcError::Unanswered`](super::RpcError::Unanswered).
#[must_use = "dropping a request fails the call"]
pub struct Request<'a, 'w> {
    label: u64,
    /// The payload, unless it was pulled.
    lent: &'a [u8],
    unaccepted: Unaccepted<'w>,
}

/// The call and any pulled payload, until the request is accepted.
struct Unaccepted<'w>(ManuallyDrop<Option<(OpenCall<'w>, Option<Vec<u8>>)>>);

impl Drop for Unaccepted<'_> {
    /// Out of line and by value, so that an accepted request never has to be in memory.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn drop_both(_: OpenCall<'_>, _: Option<Vec<u8>>) {}

        if let Some((call, pulled)) = self.0.take() {
            drop_both(call, pulled);
        }
    }
}

impl<'a, 'w> Request<'a, 'w> {
    #[inline(always)]
    pub(super) fn new(call: OpenCall<'w>, label: u64, payload: Cow<'a, [u8]>) -> Self {
        let (lent, pulled) = match payload {
            Cow::Borrowed(lent) => (lent, None),
            Cow::Owned(pulled) => (&[][..], Some(pulled)),
        };
        Self { label, lent, unaccepted: Unaccepted(ManuallyDrop::new(Some((call, pulled)))) }
    }

    /// The method's id.
    #[inline]
    pub fn method(&self) -> u16 {
        Label::unpack(self.label).subject
    }

    /// The payload and the means to answer, if this is a call to `method` not yet accepted.
    #[inline(always)]
    pub fn accept<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
    ) -> Option<(Q::Lent<'a>, Responder<'w, R>)> {
        let (payload, call) = self.open::<Q>(method.label())?;
        Some((payload, Responder::new(call)))
    }

    /// As [`accept`](Self::accept), for a stream.
    pub fn accept_stream<Q: Payload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: StreamMethod<Q, R>,
    ) -> Option<(Q::Lent<'a>, StreamResponder<'w, R>)> {
        let (payload, call) = self.open::<Q>(method.label())?;
        Some((payload, StreamResponder::new(call)))
    }

    /// The head and the unread bytes, if this is the first hand-over of a call to `method`, which is served
    /// [head first](super::Server::serve_head_first).
    pub fn accept_head<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
    ) -> Option<(Q::Head, Unread<'w, R>)> {
        let (head, len, call) = self.open_head::<Q>(Stage::Head.of(method.label()))?;
        Some((head, Unread { responder: Responder::new(call), len }))
    }

    /// The head, the buffer that was given to [`Unread::read_into`] and the means to answer, if this is the
    /// second hand-over of a call to `method`.
    pub fn accept_filled<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
    ) -> Option<(Q::Filled, Responder<'w, R>)> {
        let (head, block, responder) = self.open_filled(method, false)?;
        Some((Q::join(head, block.into_host()?), responder))
    }

    /// The same for a buffer that was given to [`Unread::read_into_device`].
    #[allow(clippy::type_complexity, reason = "it is the shape of `accept_filled`'s")]
    pub fn accept_filled_device<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
    ) -> Option<((Q::Head, DeviceBuffer), Responder<'w, R>)> {
        let (head, block, responder) = self.open_filled(method, true)?;
        Some(((head, block.into_device()?), responder))
    }

    fn open_filled<Q: BytePayload + ?Sized, R: Payload + ?Sized>(
        &mut self,
        method: Method<Q, R>,
        on_device: bool,
    ) -> Option<(Q::Head, Block, Responder<'w, R>)> {
        let (call, _) = self.unaccepted.0.as_ref()?;
        if call.peer.session.borrow().callee.is_on_device(call.index) != on_device {
            return None;
        }
        let (head, _, call) = self.open_head::<Q>(Stage::Filled.of(method.label()))?;
        let block = call.peer.session.borrow().callee.take_buffer(call.index)?;
        Some((head, block, Responder::new(call)))
    }

    fn open_head<Q: BytePayload + ?Sized>(
        &mut self,
        label: u64,
    ) -> Option<(Q::Head, usize, OpenCall<'w>)> {
        let (call, _) = self.unaccepted.0.take_if(|_| label == self.label)?;
        let older = call.older::<Q>();
        let session = call.peer.session.borrow();
        let head = session.callee.head_of(call.index, head_len::<Q>(older));
        let head = head.and_then(|(head, len)| Some((Q::head(head, older)?, len)));
        drop(session);
        let Some((head, len)) = head else {
            let _ = call.fail(cause::WRONG_TYPE, 0);
            return None;
        };
        Some((head, len, call))
    }

    #[inline(always)]
    pub(super) fn open<Q: Payload + ?Sized>(
        &mut self,
        label: u64,
    ) -> Option<(Q::Lent<'a>, OpenCall<'w>)> {
        // Whether it was pulled is asked first, where the compiler still knows.
        let (call, pulled) = match *self.unaccepted.0 {
            Some((_, None)) if label == self.label => (self.unaccepted.0.take()?.0, None),
            _ => self.unaccepted.0.take_if(|_| label == self.label)?,
        };
        let payload = match (pulled, call.older::<Q>()) {
            (None, None) => Q::lend(Cow::Borrowed(self.lent)),
            (Some(pulled), None) => Q::lend(Cow::Owned(pulled)),
            (pulled, Some(older)) => {
                Q::lend_older(pulled.map_or(self.lent.into(), Cow::Owned), older)
            }
        };
        match payload {
            Some(payload) => Some((payload, call)),
            None => {
                let _ = call.fail(cause::WRONG_TYPE, 0);
                None
            }
        }
    }
}

impl fmt::Debug for Request<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method()).finish_non_exhaustive()
    }
}
