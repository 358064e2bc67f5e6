//! A request whose bytes have not been fetched yet.

use core::fmt;

use super::{Payload, Responder, RpcError};
use crate::{Buffer, Rejected};

/// The bytes of a request that was served [head first](super::Server::serve_head_first).
///
/// It can be kept until there is a buffer for them, and holds one of its caller's slots meanwhile.
/// Dropping it fails the call with [`RpcError::Unanswered`].
#[must_use = "dropping it fails the call"]
pub struct Unread<'w, R: ?Sized> {
    pub(super) responder: Responder<'w, R>,
    pub(super) len: usize,
}

#[allow(clippy::len_without_is_empty, reason = "it is no collection")]
impl<'w, R: Payload + ?Sized> Unread<'w, R> {
    /// How many bytes there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The call's responder, to ask who is calling, by when, and whether it has cancelled.
    pub fn responder(&self) -> &Responder<'w, R> {
        &self.responder
    }

    /// Has the bytes READ straight into `buffer`. Once they have landed, the server hands the request
    /// over again, for [`Request::accept_filled`](super::Request::accept_filled). If the call ends
    /// first, the buffer goes back to its pool.
    ///
    /// The bytes are copied if the buffer is not in the connection's [domain](super::Client::domain).
    ///
    /// # Errors
    ///
    /// [`RpcError::TooLong`], with both handed back, if the buffer is too short.
    pub fn read_into(self, buffer: Buffer) -> Result<(), Rejected<(Self, Buffer), RpcError>> {
        let (len, max) = (self.len, buffer.capacity());
        if len > max {
            let error = RpcError::TooLong { len: len as u64, max: max as u64 };
            return Err(Rejected { error, payload: (self, buffer) });
        }
        let mut call = self.responder.into_call();
        let index = call.take_slot();
        call.peer.session.answer(|session| session.read_request_into(index, len, buffer));
        Ok(())
    }

    /// Gives the means to answer without the bytes, which are then never transferred.
    pub fn decline(self) -> Responder<'w, R> {
        let call = self.responder.call();
        call.peer.session.borrow().callee.forget_bytes(call.index);
        self.responder
    }
}

impl<R: ?Sized> fmt::Debug for Unread<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unread")
            .field("len", &self.len)
            .field("responder", &self.responder)
            .finish()
    }
}
