//! A request whose bytes have not been fetched yet.

use core::fmt;

use super::{Payload, Responder, RpcError};
use crate::queue::Block;
use crate::{Buffer, DeviceBuffer, Rejected};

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
        match self.check_fit(buffer.capacity()) {
            Ok(()) => self.fill(Block::Host(buffer)),
            Err(error) => return Err(Rejected { error, payload: (self, buffer) }),
        }
        Ok(())
    }

    /// As [`read_into`](Self::read_into), for device memory and
    /// [`Request::accept_filled_device`](super::Request::accept_filled_device).
    pub fn read_into_device(
        self,
        buffer: DeviceBuffer,
    ) -> Result<(), Rejected<(Self, DeviceBuffer), RpcError>> {
        match self.check_fit(buffer.capacity()) {
            Ok(()) => self.fill(Block::Device(buffer)),
            Err(error) => return Err(Rejected { error, payload: (self, buffer) }),
        }
        Ok(())
    }

    fn check_fit(&self, capacity: usize) -> Result<(), RpcError> {
        let (len, max) = (self.len as u64, capacity as u64);
        if len > max { Err(RpcError::TooLong { len, max }) } else { Ok(()) }
    }

    fn fill(self, block: Block) {
        let mut call = self.responder.into_call();
        let index = call.take_slot();
        call.peer.session.answer(|session| session.read_request_into(index, self.len, block));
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
