//! A call in flight.

use alloc::borrow::{Cow, ToOwned};
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::payload::{has_versions, own};
use super::shared::{Handle, Shared};
use super::versions::{Older, Part};
use super::wire::{NO_SLOT, SHORT_PAYLOAD};
use super::{Payload, RpcError};
use crate::Instant;
use crate::worker::Status;

/// The application's hold on one of our slots. Dropping it cancels the call.
#[derive(Debug)]
pub(super) struct Hold<'w> {
    pub(super) session: Handle<'w>,
    pub(super) index: usize,
}

impl Hold<'_> {
    /// The version that the call's `R` travels in, unless that is its own.
    #[inline(always)]
    pub(super) fn older<R: Payload + ?Sized>(&self) -> Option<Older> {
        let session = const { has_versions::<R>() }.then(|| self.session.borrow())?;
        session.wire.versions.older(session.caller.translation(self.index), Part::Reply)
    }

    /// Has the task woken when there is something to take.
    pub(super) fn wake_later(&self, waker: &Waker) {
        if self.session.is_polled() {
            waker.wake_by_ref();
        } else {
            // Cloning and dropping a waker run the executor's code, so neither is done under the borrow.
            let waker = waker.clone();
            let displaced = self.session.borrow().caller.replace_waker(self.index, waker);
            drop(displaced);
        }
    }

    /// What a future gives that has just found `outcome`.
    pub(super) fn or_wake<T>(&self, outcome: Option<T>, context: &Context<'_>) -> Poll<T> {
        if outcome.is_none() {
            self.wake_later(context.waker());
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn set_token(&self, token: u64) {
        let mut session = self.session.borrow();
        session.caller.set_token(self.index, token);
        if session.caller.any_finished() {
            self.session.worker().lists.wake_later(self.session.wakers());
        }
    }

    pub(super) fn status(&self) -> Status {
        self.session.status(|session| session.caller.has_news(self.index))
    }
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(shared: &Shared, index: usize) {
            shared.with_unless_borrowed(|session| session.caller.abandon(&mut session.wire, index));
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

    pub(super) fn into_hold(self) -> Hold<'w> {
        self.hold
    }

    /// Polls the connection, and gives the outcome if there is one. Asking again after that gives
    /// [`RpcError::Ended`].
    #[inline(always)]
    pub fn try_take(&mut self) -> Option<Result<R::Owned, RpcError>> {
        let short = {
            let session = &mut *self.hold.session.borrow_after_tick();
            session.caller.take_short_reply::<R>(&mut session.wire, self.hold.index)
        };
        let reply = match short {
            Some(bytes) => {
                self.hold.index = NO_SLOT;
                bytes.get(..R::MAX_LEN).and_then(|bytes| R::own(Cow::Borrowed(bytes)))
            }
            // Taken apart, so that the short reply does not have to join it in memory.
            None => {
                let (older, may_be_next) = (self.hold.older::<R>(), R::MAX_LEN > SHORT_PAYLOAD);
                let reply = if const { has_versions::<R>() } {
                    self.take(may_be_next, |bytes| own::<R>(bytes, older))
                } else {
                    self.take(may_be_next, R::own)
                };
                match reply? {
                    Ok(reply) => Some(reply),
                    Err(error) => return Some(Err(error)),
                }
            }
        };
        Some(reply.ok_or(RpcError::WrongType))
    }

    /// Waits until the call ends, which is by its deadline.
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
        self.hold.set_token(token);
    }

    /// The number that no other call on this connection ever has, until the outcome is taken.
    pub fn tag(&self) -> Option<u64> {
        self.hold.session.borrow().caller.tag_of(self.hold.index)
    }

    /// If the reply `may_be_next`, that is tried before any message is stored.
    #[inline(always)]
    fn take<T>(
        &mut self,
        may_be_next: bool,
        decode: impl FnMut(Cow<'_, [u8]>) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let outcome = take_reply(&self.hold.session, self.hold.index, may_be_next, decode)?;
        self.hold.index = NO_SLOT;
        Some(outcome)
    }

    pub(super) fn wait_for<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Option<Result<T, RpcError>>,
    ) -> Result<T, RpcError> {
        // The call has a deadline of its own.
        let outcome = self.hold.session.clone().wait(Instant::MAX, || attempt(self));
        outcome.unwrap_or(Err(RpcError::TimedOut))
    }
}

/// Polls, and gives the call's outcome if it has one. The handle is then done with the slot.
#[inline(never)]
fn take_reply<T>(
    shared: &Shared,
    index: usize,
    may_be_next: bool,
    mut decode: impl FnMut(Cow<'_, [u8]>) -> Option<T>,
) -> Option<Result<T, RpcError>> {
    if may_be_next && let outcome @ Some(_) = shared.borrow().take_next_reply(index, &mut decode) {
        return outcome;
    }
    if !shared.poll_call(index) {
        return None;
    }
    shared
        .with_quietly(|session| session.caller.take_stored_reply(&mut session.wire, index, decode))
}

impl Call<'_, [u8]> {
    pub(super) fn older_reply(&self) -> Option<Older> {
        let session = self.hold.session.borrow();
        session.wire.versions.older(session.caller.translation(self.hold.index), Part::Reply)
    }

    /// As [`try_take`](Self::try_take), but replaces the contents of `reply`, and so need not allocate.
    #[inline]
    pub fn try_take_into(&mut self, reply: &mut Vec<u8>) -> Option<Result<(), RpcError>> {
        self.hold.session.tick();
        self.take(true, |bytes| {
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
        self.hold.or_wake(outcome, context)
    }
}

/// Makes a handle that has a `hold` waitable, and gives it its `Debug`.
macro_rules! hold_source {
    ($name:ident) => {
        impl<R: ?Sized> crate::Waitable for $name<'_, R> {}

        impl<R: ?Sized> crate::worker::Source for $name<'_, R> {
            fn status(&self) -> crate::worker::Status {
                self.hold.status()
            }

            fn wakers(&self) -> &crate::queue::Wakers {
                self.hold.session.wakers()
            }

            fn workers(&self) -> &[alloc::rc::Rc<crate::worker::WorkerState>] {
                self.hold.session.workers()
            }
        }

        impl<R: ?Sized> core::fmt::Debug for $name<'_, R> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.hold).finish()
            }
        }
    };
}
pub(super) use hold_source;

hold_source!(Call);
