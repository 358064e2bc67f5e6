//! The means to answer a call, now or later.

use core::cell::RefCell;
use core::marker::PhantomData;
use core::{fmt, mem};

use bluebell_layouts::rpc::cause;

use super::session::{NO_SLOT, Session};
use super::{Client, Level, Payload, Receipt, RpcError};
use crate::{Deadline, Instant};

/// The duty to answer one of the peer's calls. Dropping it fails the call.
#[derive(Debug)]
pub(super) struct Duty<'w> {
    pub(super) peer: Client<'w>,
    pub(super) index: usize,
}

impl Duty<'_> {
    /// The slot, which the caller now has to answer.
    #[inline(always)]
    fn discharge(&mut self) -> usize {
        mem::replace(&mut self.index, NO_SLOT)
    }

    #[cold]
    pub(super) fn fail(mut self, cause: u16, code: u32) -> Result<(), RpcError> {
        let index = self.discharge();
        self.peer.session.borrow_mut().send_failure(index, cause, code, &[])
    }
}

impl Drop for Duty<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn leave_unanswered(session: &RefCell<Session<'_>>, index: usize) {
            if let Ok(mut session) = session.try_borrow_mut() {
                session.leave_unanswered(index);
            }
        }

        if self.index != NO_SLOT {
            leave_unanswered(&self.peer.session, self.index);
        }
    }
}

macro_rules! responder_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It can be kept for as long as need be, and holds one of its caller's slots meanwhile.
        /// Dropping it fails the call with [`RpcError::Unanswered`].
        #[must_use = "dropping a responder fails the call"]
        pub struct $name<'w, R: ?Sized> {
            duty: Duty<'w>,
            reply: PhantomData<fn(&R)>,
        }

        impl<'w, R: ?Sized> $name<'w, R> {
            /// Ends the call with [`RpcError::Application`] and this code.
            pub fn fail(self, code: u32) -> Result<(), RpcError> {
                self.duty.fail(cause::APPLICATION, code)
            }

            /// The call's deadline on this worker's clock. It errs late: by about a message's journey,
            /// and by a quarter of a millisecond for each second that the caller had been idle.
            pub fn deadline(&self) -> Instant {
                self.duty.peer.session.borrow().deadline_of(self.duty.index)
            }

            /// Polls the connection, and says whether the caller has cancelled, timed out or gone.
            pub fn is_cancelled(&self) -> bool {
                self.duty.peer.session.borrow_mut().poll_cancelled(self.duty.index)
            }

            /// The caller's connection, to tell callers apart or to call back.
            pub fn client(&self) -> &Client<'w> {
                &self.duty.peer
            }
        }

        impl<R: ?Sized> fmt::Debug for $name<'_, R> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.duty).finish()
            }
        }
    };
}

responder_type! {
    /// Answers one call with an `R`.
    Responder
}

responder_type! {
    /// Answers one call with a stream of `R`.
    StreamResponder
}

impl<'w, R: Payload + ?Sized> Responder<'w, R> {
    #[inline(always)]
    pub(super) fn new(duty: Duty<'w>) -> Self {
        Self { duty, reply: PhantomData }
    }

    /// Sends the reply. It never waits: if the ring is full, a later poll sends it.
    ///
    /// If the reply is too long, or there is no [room](Self::has_room) for it, the call fails and
    /// the reason is returned.
    #[inline(always)]
    pub fn reply(mut self, reply: R::Sent<'_>) -> Result<(), RpcError> {
        let index = self.duty.discharge();
        self.duty.peer.session.borrow_mut().reply(index, R::parts(reply))
    }

    /// As [`reply`](Self::reply), and tells when the reply has reached `level`.
    pub fn reply_with_receipt(
        mut self,
        reply: R::Sent<'_>,
        level: Level,
    ) -> Result<Receipt<'w>, RpcError> {
        let index = self.duty.discharge();
        let session = self.duty.peer.session.clone();
        let progress = session.borrow_mut().reply_with_receipt(index, R::parts(reply), level)?;
        Ok(Receipt { session, progress })
    }

    /// Polls the connection, and says whether a reply of `len` bytes can go now.
    ///
    /// A reply given at once always can, and so can any within the eager limit. A large one given
    /// later cannot while the caller's quarantine is full.
    pub fn has_room(&self, len: usize) -> bool {
        self.duty.peer.session.borrow_mut().has_room_for_reply(len)
    }
}

impl<'w, R: Payload + ?Sized> StreamResponder<'w, R> {
    pub(super) fn new(duty: Duty<'w>) -> Self {
        duty.peer.session.borrow_mut().open_stream(duty.index);
        Self { duty, reply: PhantomData }
    }

    /// Sends the next item. On an error nothing was sent and the stream is still open:
    /// [`RpcError::Full`] is back-pressure, and [`RpcError::Cancelled`] says that nobody is listening.
    pub fn try_send(&mut self, item: R::Sent<'_>) -> Result<(), RpcError> {
        self.duty.peer.session.borrow_mut().send_item(self.duty.index, R::parts(item))
    }

    /// As [`try_send`](Self::try_send), but waits out back-pressure until the deadline. Only this
    /// connection is polled meanwhile.
    pub fn send(
        &mut self,
        item: R::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<(), RpcError> {
        let worker = self.duty.peer.session.borrow().worker;
        let attempt = || Some(self.try_send(item)).filter(|sent| *sent != Err(RpcError::Full));
        deadline.into().wait(worker, attempt).unwrap_or(Err(RpcError::Full))
    }

    /// Sends the end mark. It never waits.
    pub fn finish(mut self) -> Result<(), RpcError> {
        let index = self.duty.discharge();
        self.duty.peer.session.borrow_mut().end_stream(index)
    }
}
