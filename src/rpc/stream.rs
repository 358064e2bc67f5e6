//! A stream of replies to one call.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::task::{Context, Poll};

use super::call::{Hold, hold_source, replace_contents};
use super::payload::own;
use super::wire::NO_SLOT;
use super::{Payload, RpcError};
use crate::Instant;

/// The replies to a streaming call, in order. Dropping it cancels the call.
///
/// It gives items, then at most one error, then `None`; so `None` without an error is the end
/// mark. As an [`Iterator`] it waits for each item, at most until the call's deadline.
#[must_use = "dropping a stream cancels it"]
pub struct Stream<'w, R: ?Sized> {
    hold: Hold<'w>,
    item: PhantomData<fn(&R)>,
}

impl<'w, R: Payload + ?Sized> Stream<'w, R> {
    pub(super) fn new(hold: Hold<'w>) -> Self {
        Self { hold, item: PhantomData }
    }

    /// Polls the connection, and gives the next item if it has arrived.
    pub fn try_next(&mut self) -> Poll<Option<Result<R::Owned, RpcError>>> {
        let older = self.hold.older::<R>();
        self.take(|bytes| own::<R>(bytes, older))
    }

    /// As [`try_next`](Self::try_next), and has the task woken if the item has not arrived. It suits
    /// [`poll_fn`](core::future::poll_fn).
    pub fn poll_next(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<R::Owned, RpcError>>> {
        let next = self.try_next();
        if next.is_pending() {
            self.hold.wake_later(context.waker());
        }
        next
    }

    /// Has [`Client::next_finished`](super::Client::next_finished) give `token` whenever there is
    /// something to take.
    pub fn set_token(&mut self, token: u64) {
        self.hold.set_token(token);
    }

    fn take<T>(
        &mut self,
        decode: impl FnOnce(Cow<'_, [u8]>) -> Option<T>,
    ) -> Poll<Option<Result<T, RpcError>>> {
        let (shared, index) = (&self.hold.session, self.hold.index);
        shared.tick();
        if !shared.poll_call(index) {
            return Poll::Pending;
        }
        let next = shared
            .with_quietly(|session| session.caller.take_item(&mut session.wire, index, decode));
        if let Poll::Ready(None | Some(Err(_))) = next {
            self.hold.index = NO_SLOT;
        }
        next
    }
}

impl Stream<'_, [u8]> {
    /// As [`try_next`](Self::try_next), but replaces the contents of `item`, and so need not allocate.
    pub fn try_next_into(&mut self, item: &mut Vec<u8>) -> Poll<Option<Result<(), RpcError>>> {
        self.take(|bytes| {
            replace_contents(item, bytes);
            Some(())
        })
    }
}

impl<R: Payload + ?Sized> Iterator for Stream<'_, R> {
    type Item = Result<R::Owned, RpcError>;

    fn next(&mut self) -> Option<Self::Item> {
        // The call has a deadline of its own.
        self.hold.session.clone().wait(Instant::MAX, || match self.try_next() {
            Poll::Ready(next) => Some(next),
            Poll::Pending => None,
        })?
    }
}

impl<R: Payload + ?Sized> FusedIterator for Stream<'_, R> {}

hold_source!(Stream);
