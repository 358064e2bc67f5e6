//! The means to answer a call, now or later.

use core::fmt;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};

use bluebell_layouts::rpc::cause;

use super::payload::{Outbound, Parts, aside, has_versions};
use super::session::Session;
use super::shared::Shared;
use super::versions::{Older, Part};
use super::wire::NO_SLOT;
use super::{BytePayload, Client, Level, Payload, Receipt, RpcError};
use crate::DeviceBuffer;
use crate::{Deadline, Instant};

/// One of the peer's calls that has yet to be answered. Dropping it fails the call.
#[derive(Debug)]
pub(super) struct OpenCall<'w> {
    pub(super) peer: Client<'w>,
    pub(super) index: usize,
}

impl OpenCall<'_> {
    /// The slot, which the caller now has to answer.
    #[inline(always)]
    pub(super) fn take_slot(&mut self) -> usize {
        mem::replace(&mut self.index, NO_SLOT)
    }

    /// The version that the call's `Q` travels in, unless that is its own.
    #[inline(always)]
    pub(super) fn older<Q: Payload + ?Sized>(&self) -> Option<Older> {
        let session = const { has_versions::<Q>() }.then(|| self.peer.session.borrow())?;
        session.wire.versions.older(session.callee.translation(self.index), Part::Request)
    }

    #[cold]
    #[inline(never)]
    fn progress(self) {
        self.peer.session.progress();
    }

    /// The general path of a reply.
    #[cold]
    fn reply(mut self, parts: Parts<'_>) -> Result<(), RpcError> {
        let index = self.take_slot();
        self.peer.session.answer(|session| {
            session.callee.reply(&mut session.wire, index, 0, Outbound::copied(parts))
        })
    }

    #[cold]
    pub(super) fn fail(mut self, cause: u16, code: u32) -> Result<(), RpcError> {
        let index = self.take_slot();
        self.peer.session.answer(|session| {
            session.callee.send_failure(&mut session.wire, index, (cause, code), &[])
        })
    }
}

impl Drop for OpenCall<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn leave_unanswered(shared: &Shared, index: usize) {
            shared.with_unless_borrowed(|session| {
                session.callee.leave_unanswered(&mut session.wire, index)
            });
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
            call: OpenCall<'w>,
            reply: PhantomData<fn(&R)>,
        }

        impl<'w, R: ?Sized> $name<'w, R> {
            /// Ends the call with [`RpcError::Application`] and this code.
            pub fn fail(self, code: u32) -> Result<(), RpcError> {
                self.call.fail(cause::APPLICATION, code)
            }

            /// The call's deadline on this worker's clock. It errs late: by about a message's journey,
            /// and by a quarter of a millisecond for each second that the caller had been idle.
            pub fn deadline(&self) -> Instant {
                self.call.peer.session.borrow().callee.deadline_of(self.call.index)
            }

            /// Polls the connection, and says whether the caller has cancelled, timed out or gone.
            pub fn is_cancelled(&self) -> bool {
                self.call.peer.session.poll();
                self.call.peer.session.borrow().callee.is_cancelled(self.call.index)
            }

            /// The caller's connection, to tell callers apart or to call back.
            pub fn client(&self) -> &Client<'w> {
                &self.call.peer
            }
        }

        impl<R: ?Sized> fmt::Debug for $name<'_, R> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.call).finish()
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
    pub(super) fn new(call: OpenCall<'w>) -> Self {
        Self { call, reply: PhantomData }
    }

    /// Sends the reply. It never waits: if the ring is full, the worker sends it later.
    ///
    /// If the reply is too long, or no memory can ever be had for it, the call fails and the reason is
    /// returned.
    #[inline(always)]
    pub fn reply(self, reply: R::Sent<'_>) -> Result<(), RpcError> {
        self.reply_parts(R::parts(reply))
    }

    #[inline(always)]
    pub(super) fn reply_parts(self, [first, body]: Parts<'_>) -> Result<(), RpcError> {
        // With nothing to drop on unwinding it stays in registers. None of the program's code runs meanwhile.
        let call = ManuallyDrop::new(self.call);
        let mut borrowed = call.peer.session.borrow();
        let Session { wire, callee, .. } = &mut *borrowed;
        if first.is_empty() && !wire.needs_upkeep && callee.try_reply(wire, call.index, body) {
            let is_due = wire.channel.link.ticker.is_due();
            drop(borrowed);
            let mut call = ManuallyDrop::into_inner(call);
            call.take_slot();
            if is_due {
                call.progress();
            }
            return Ok(());
        }
        drop(borrowed);
        ManuallyDrop::into_inner(call).reply([first, aside(body, &mut [0; _])])?;
        Ok(())
    }

    /// As [`reply`](Self::reply), and tells when the reply has reached `level`.
    pub fn reply_with_receipt(
        mut self,
        reply: R::Sent<'_>,
        level: Level,
    ) -> Result<Receipt<'w>, RpcError> {
        let index = self.call.take_slot();
        let session = self.call.peer.session.clone();
        let parts = R::parts(reply);
        let outcome = session.answer(|session| {
            session.callee.reply_with_receipt(&mut session.wire, index, parts, level)
        })?;
        Ok(Receipt { session, outcome })
    }

    /// Polls the connection, and says whether a reply of `len` bytes would stay within its caller's
    /// quarantine and the server's [budget](super::Server::memory_budget).
    ///
    /// A reply is taken all the same, so this is for a server that keeps responders, and would rather
    /// make a large reply later than have it wait in memory.
    pub fn has_room(&self, len: usize) -> bool {
        self.call.peer.session.poll();
        let session = self.call.peer.session.borrow();
        session.callee.has_room_for_reply(&session.wire, len)
    }
}

impl<'w, R: ?Sized> Responder<'w, R> {
    pub(super) fn call(&self) -> &OpenCall<'w> {
        &self.call
    }

    pub(super) fn into_call(self) -> OpenCall<'w> {
        self.call
    }
}

impl<R: BytePayload + ?Sized> Responder<'_, R> {
    /// As [`reply`](Self::reply), but the caller READs the bytes straight from their buffer. That goes back
    /// to its pool once the caller can read it no more, and the server is then
    /// [ready](crate::Waitable) once.
    ///
    /// The bytes are copied in the same cases as by [`Client::call_from`].
    pub fn reply_from(mut self, reply: R::Registered<'_>) -> Result<(), RpcError> {
        let (index, (head, buffer)) = (self.call.take_slot(), R::split(reply));
        self.call.peer.session.answer(|session| {
            session.callee.reply(&mut session.wire, index, 0, Outbound::lent(buffer, head))
        })
    }

    /// As [`reply_from`](Self::reply_from), for device memory. [`Client::call_from_device`] says when its
    /// bytes are copied.
    pub fn reply_from_device(
        mut self,
        (head, buffer): (&R::Head, DeviceBuffer),
    ) -> Result<(), RpcError> {
        let (index, head) = (self.call.take_slot(), R::head_bytes(head));
        let session = &self.call.peer.session;
        session.answer(|session| {
            session.callee.reply_from_device(&mut session.wire, index, head, buffer)
        })
    }
}

impl<'w, R: Payload + ?Sized> StreamResponder<'w, R> {
    pub(super) fn new(call: OpenCall<'w>) -> Self {
        call.peer.session.borrow().callee.open_stream(call.index);
        Self { call, reply: PhantomData }
    }

    /// Sends the next item. On an error nothing was sent and the stream is still open:
    /// [`RpcError::Full`] is back-pressure, and [`RpcError::Cancelled`] says that nobody is listening.
    pub fn try_send(&mut self, item: R::Sent<'_>) -> Result<(), RpcError> {
        let shared = &self.call.peer.session;
        shared.tick();
        shared.send_or_poll(|session| {
            session.send_item(self.call.index, Outbound::copied(R::parts(item)))
        })
    }

    /// As [`try_send`](Self::try_send), but waits out back-pressure until the deadline.
    pub fn send(
        &mut self,
        item: R::Sent<'_>,
        deadline: impl Into<Deadline>,
    ) -> Result<(), RpcError> {
        let session = self.call.peer.session.clone();
        let deadline = deadline.into().on(session.worker());
        let attempt = || Some(self.try_send(item)).filter(|sent| *sent != Err(RpcError::Full));
        session.wait(deadline, attempt).unwrap_or(Err(RpcError::Full))
    }

    /// Sends the end mark. It never waits.
    pub fn finish(mut self) -> Result<(), RpcError> {
        let index = self.call.take_slot();
        self.call.peer.session.answer(|session| session.callee.end_stream(&mut session.wire, index))
    }
}
