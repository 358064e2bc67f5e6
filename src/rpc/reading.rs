//! Calls whose reply lands in the program's own registered memory.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::call::{Hold, hold_source};
use super::payload::head_len;
use super::wire::NO_SLOT;
use super::{BytePayload, Call, RpcError};
use crate::queue::Block;
use crate::{Buffer, DeviceBuffer, Instant};

impl<'w, R: BytePayload + ?Sized> Call<'w, R> {
    /// Has the reply's bytes READ straight into `buffer`, which is cut to their length.
    ///
    /// If the call fails, or the buffer is too short, that goes back to its pool once the device has let
    /// go of it. The bytes are copied if the buffer is not in the connection's
    /// [domain](super::Client::domain), or if their transfer has begun already.
    pub fn read_into(self, buffer: Buffer) -> Reading<'w, R> {
        self.head_first().read_into(buffer)
    }

    /// As [`read_into`](Self::read_into), for device memory.
    pub fn read_into_device(self, buffer: DeviceBuffer) -> DeviceReading<'w, R> {
        self.head_first().read_into_device(buffer)
    }

    /// Leaves the reply's bytes at the server until the program has seen their length and the head, and
    /// has named a buffer for them. The call's deadline still runs.
    pub fn head_first(self) -> HeadFirst<'w, R> {
        let hold = self.into_hold();
        let len = head_len::<R>(hold.older::<R>());
        hold.session.borrow().caller.take_head_first(hold.index, len);
        HeadFirst { hold, reply: PhantomData }
    }
}

/// A call whose reply is seen before its bytes are fetched. Dropping it cancels the call.
#[must_use = "dropping a call cancels it"]
pub struct HeadFirst<'w, R: ?Sized> {
    hold: Hold<'w>,
    reply: PhantomData<fn(&R)>,
}

impl<'w, R: BytePayload + ?Sized> HeadFirst<'w, R> {
    /// Polls the connection, and gives the reply's head and the length of its bytes, or why the call
    /// failed, once either is known. It can be asked again.
    pub fn try_head(&self) -> Option<Result<(R::Head, usize), RpcError>> {
        let (Hold { session, index }, older) = (&self.hold, self.hold.older::<R>());
        session.tick();
        session.poll_call(*index);
        let head = session
            .borrow()
            .caller
            .head_of(*index, head_len::<R>(older))?
            .map(|(head, len)| Some((R::head(head, older)?, len)));
        Some(head.and_then(|head| head.ok_or(RpcError::WrongType)))
    }

    /// Waits for that, which comes by the call's deadline.
    pub fn wait_head(&self) -> Result<(R::Head, usize), RpcError> {
        self.hold.session.wait(Instant::MAX, || self.try_head()).unwrap_or(Err(RpcError::TimedOut))
    }

    /// Waits for that in a task.
    pub async fn head(&self) -> Result<(R::Head, usize), RpcError> {
        core::future::poll_fn(|context| self.hold.or_wake(self.try_head(), context)).await
    }

    /// Has [`Client::next_finished`](super::Client::next_finished) give `token` when the head comes, and
    /// again when the bytes have.
    pub fn set_token(&mut self, token: u64) {
        self.hold.set_token(token);
    }

    /// As [`Call::read_into`].
    pub fn read_into(self, buffer: Buffer) -> Reading<'w, R> {
        Reading { hold: self.fill(Block::Host(buffer)), reply: PhantomData }
    }

    /// As [`Call::read_into_device`].
    pub fn read_into_device(self, buffer: DeviceBuffer) -> DeviceReading<'w, R> {
        DeviceReading { hold: self.fill(Block::Device(buffer)), reply: PhantomData }
    }

    fn fill(self, block: Block) -> Hold<'w> {
        let Self { hold, .. } = self;
        hold.session.with_quietly(|session| session.read_reply_into(hold.index, block));
        hold
    }
}

impl Hold<'_> {
    /// Polls the connection, and ends the call if it has an outcome.
    fn take_filled<R: BytePayload + ?Sized, T>(
        &mut self,
        join: impl FnOnce(R::Head, Block) -> Option<T>,
    ) -> Option<Result<T, RpcError>> {
        let (older, Hold { session, index }) = (self.older::<R>(), self);
        session.tick();
        if !session.poll_call(*index) {
            return None;
        }
        let outcome = session.with_quietly(|session| {
            let join = |head: &[u8], block| join(R::head(head, older)?, block);
            session.caller.take_filled(&mut session.wire, *index, head_len::<R>(older), join)
        })?;
        *index = NO_SLOT;
        Some(outcome)
    }
}

/// The two differ only in what they give.
macro_rules! reading {
    ($(#[$doc:meta])* $name:ident -> $filled:ty = $join:expr) => {
        $(#[$doc])*
        #[must_use = "dropping a call cancels it"]
        pub struct $name<'w, R: ?Sized> {
            hold: Hold<'w>,
            reply: PhantomData<fn(&R)>,
        }

        impl<R: BytePayload + ?Sized> $name<'_, R> {
            /// Polls the connection, and gives the outcome if there is one. Asking again after that gives
            /// [`RpcError::Ended`].
            pub fn try_take(&mut self) -> Option<Result<$filled, RpcError>> {
                self.hold.take_filled::<R, _>($join)
            }

            /// Waits until the call ends, which is by its deadline.
            pub fn wait(mut self) -> Result<$filled, RpcError> {
                let outcome = self.hold.session.clone().wait(Instant::MAX, || self.try_take());
                outcome.unwrap_or(Err(RpcError::TimedOut))
            }

            /// Has [`Client::next_finished`](super::Client::next_finished) give `token` when the call ends.
            pub fn set_token(&mut self, token: u64) {
                self.hold.set_token(token);
            }
        }

        impl<R: BytePayload + ?Sized> Future for $name<'_, R> {
            type Output = Result<$filled, RpcError>;

            fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
                let outcome = self.try_take();
                self.hold.or_wake(outcome, context)
            }
        }

        hold_source!($name);
    };
}

reading! {
    /// A call whose reply lands in a [`Buffer`]. It is also a [`Future`], and dropping it cancels the call.
    Reading -> R::Filled = |head, block| Some(R::join(head, block.into_host()?))
}

reading! {
    /// A [`Reading`] whose reply lands in a [`DeviceBuffer`].
    DeviceReading -> (R::Head, DeviceBuffer) = |head, block| Some((head, block.into_device()?))
}

hold_source!(HeadFirst);
