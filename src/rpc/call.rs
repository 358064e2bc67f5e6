//! A call in flight.

use alloc::borrow::{Cow, ToOwned};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::fmt;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::session::{NO_SLOT, Session, Shared};
use super::{Payload, RpcError};
use crate::Instant;

/// The application's hold on one of our slots. Dropping it cancels the call.
#[derive(Debug)]
pub(super) struct Hold<'w> {
    pub(super) session: Shared<'w>,
    pub(super) index: usize,
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(session: &RefCell<Session<'_>>, index: usize) {
            if let Ok(mut session) = session.try_borrow_mut() {
                session.abandon_call(index);
            }
        }

        if self.index != NO_SLOT {
            abandon(&self.session, self.index);
        }
    }
}

/// A call whose reply is an `R`. It is also a [`Future`], and dropping it cancels the call.
#[must_use = "dropping a call cancels it"]
pub struct Call<'w, R: ?Sized> {
    hold: Hold<'w>,
    reply: PhantomData<fn(&R)>,
}

impl<'w, R: Payload + ?Sized> Call<'w, R> {
    #[inline(always)]
    pub(super) fn new(hold: Hold<'w>) -> Self {
        Self { hold, reply: PhantomData }
    }

    /// Polls the connection, and gives the outcome if there is one. Asking again after that gives
    /// [`RpcError::Ended`].
    #[inline(always)]
    pub fn try_take(&mut self) -> Option<Result<R::Owned, RpcError>> {
        let short = self.hold.session.borrow_mut().take_short_reply::<R>(self.hold.index);
        let reply = match short {
            Some(bytes) => {
                self.hold.index = NO_SLOT;
                bytes.get(..R::MAX_LEN).and_then(|bytes| R::own(Cow::Borrowed(bytes)))
            }
            // Taken apart, so that the short reply does not have to join it in memory.
            None => match self.take(R::own)? {
                Ok(reply) => Some(reply),
                Err(error) => return Some(Err(error)),
            },
        };
        Some(reply.ok_or(RpcError::WrongType))
    }

    /// Polls until the call ends, which is by its deadline.
    pub fn wait(mut self) -> Result<R::Owned, RpcError> {
        self.wait_for(Self::try_take)
    }

    /// Ends the call now, with its outcome if that has arrived and else with [`RpcError::Cancelled`].
    pub fn cancel(mut self) -> Result<R::Owned, RpcError> {
        self.try_take().unwrap_or(Err(RpcError::Cancelled))
    }

    /// Has [`Client::next_finished`](super::Client::next_finished) give `token` when the call ends.
    #[inline]
    pub fn set_token(&mut self, token: u64) {
        self.hold.session.borrow_mut().set_token(self.hold.index, token);
    }

    /// The number that no other call on this connection ever has, until the outcome is taken.
    pub fn tag(&self) -> Option<u64> {
        self.hold.session.borrow().tag_of(self.hold.index)
    }

    #[inline(always)]
    fn take<T>(
        &mut self,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let outcome = self.hold.session.borrow_mut().take_reply(self.hold.index, decode)?;
        self.hold.index = NO_SLOT;
        Some(outcome)
    }

    fn wait_for<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            match attempt(self) {
                Some(outcome) => return outcome,
                None => self.hold.session.borrow().pause(Instant::MAX),
            }
        }
    }
}

impl Call<'_, [u8]> {
    /// As [`try_take`](Self::try_take), but replaces the contents of `reply`, and so need not allocate.
    #[inline]
    pub fn try_take_into(&mut self, reply: &mut Vec<u8>) -> Option<Result<(), RpcError>> {
        self.take(|bytes| {
            replace_contents(reply, bytes);
            Some(())
        })
    }

    /// As [`wait`](Self::wait), but replaces the contents of `reply`, and so need not allocate.
    pub fn wait_into(mut self, reply: &mut Vec<u8>) -> Result<(), RpcError> {
        self.wait_for(|call| call.try_take_into(reply))
    }
}

#[inline]
pub(super) fn replace_contents(target: &mut Vec<u8>, bytes: Cow<'_, [u8]>) {
    match bytes {
        Cow::Borrowed(bytes) => bytes.clone_into(target),
        Cow::Owned(bytes) => *target = bytes,
    }
}

impl<R: Payload + ?Sized> Future for Call<'_, R> {
    type Output = Result<R::Owned, RpcError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = self.try_take();
        if outcome.is_none() {
            self.hold.session.borrow_mut().wake_later(context.waker());
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<R: ?Sized> fmt::Debug for Call<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.hold).finish()
    }
}
