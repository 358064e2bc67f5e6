//! Mailboxes of one layout each way.

use core::fmt;
use core::marker::PhantomData;

use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{MailboxKeys, MailboxTerms};

use super::channel::Channel;
use super::ring::Contents;
use super::{Arrival, MailboxError, MailboxOptions, endpoint, terms};
use crate::connect::{Capabilities, ConnectError, Endpoint, Link, Plan, Protocol};
use crate::worker::{Source, Waitable};
use crate::{Deadline, QueueOptions, QueuePair};

/// One end of a connection that sends `S` and receives `R`: whole, in order and once each.
///
/// Use `()` for a direction that carries nothing.
///
/// ```
/// use bluebell::{connect, mailbox::Mailbox};
/// use std::time::Duration;
///
/// bluebell::layout! {
///     struct Order { id: u64, price: i64 }
///     struct Fill { order: u64, quantity: u64 }
/// }
///
/// # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
/// // Between hosts, these come from `Endpoint::connect` and `Listener::accept`.
/// let (mut trader, mut gateway): (Mailbox<Order, Fill>, Mailbox<Fill, Order>) =
///     connect::pair(&worker, &worker)?;
///
/// trader.try_send(&Order { id: 1, price: 995 })?;
/// let order = gateway.recv(Duration::from_secs(60))?;
/// gateway.try_send(&Fill { order: order.id, quantity: 10 })?;
/// assert_eq!(trader.recv(Duration::from_secs(60))?, Fill { order: 1, quantity: 10 });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Mailbox<'w, S, R = S> {
    pub(super) channel: Channel,
    queue: QueuePair<'w>,
    layouts: PhantomData<fn(S) -> R>,
}

impl<'w, S: Layout, R: Layout> Mailbox<'w, S, R> {
    /// Sends `message`, or fails with [`MailboxError::Full`].
    ///
    /// Success means that the device has the message, not that the peer has read it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send(&mut self, message: &S) -> Result<(), MailboxError> {
        self.channel.send(message.bytes(), &[]).inspect_err(|_| self.channel.link.progress())?;
        self.channel.link.tick();
        Ok(())
    }

    /// Sends as many of `messages` as there is room for, and returns how many, or fails with
    /// [`MailboxError::Full`] if there is room for none.
    ///
    /// They take one doorbell and one WRITE, or two WRITEs where they cross the ring's end.
    pub fn try_send_batch(&mut self, messages: &[S]) -> Result<usize, MailboxError> {
        let sent = self.channel.send_batch(messages.iter().map(S::bytes));
        self.channel.after_send(sent.is_ok());
        sent
    }

    /// Takes the next message, if all of it has arrived.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Disconnected`] once the connection has ended, which after a close is when
    /// everything has been received. [`MailboxError::Protocol`] if the peer wrote nonsense.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_recv(&mut self) -> Result<Option<R>, MailboxError> {
        self.channel.poll(Channel::receive_typed)
    }

    /// Sends `message`, waiting for room until `deadline`.
    ///
    /// # Errors
    ///
    /// As [`try_send`](Self::try_send), with [`MailboxError::TimedOut`] in place of `Full`.
    pub fn send(&mut self, message: &S, deadline: impl Into<Deadline>) -> Result<(), MailboxError> {
        self.channel.wait(deadline.into(), |channel| channel.send(message.bytes(), &[]).map(Some))
    }

    /// Takes the next message, waiting for it until `deadline`.
    ///
    /// # Errors
    ///
    /// As [`try_recv`](Self::try_recv), or [`MailboxError::TimedOut`], which leaves the mailbox usable.
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<R, MailboxError> {
        self.channel.wait(deadline.into(), Channel::receive_typed)
    }

    /// How many messages it holds each way: the smaller of the two ends' choices.
    pub fn slots(&self) -> usize {
        self.channel.outbox.geometry.slots as usize
    }

    endpoint::common_methods!();

    fn contents(options: &MailboxOptions) -> [Contents; 2] {
        [Contents::typed::<S>(options.slots), Contents::typed::<R>(options.slots)]
    }

    fn over((channel, queue): (Channel, QueuePair<'w>)) -> Self {
        Self { channel, queue, layouts: PhantomData }
    }
}

impl<'w, S: Layout, R: Layout> Endpoint<'w> for Mailbox<'w, S, R> {
    type Options = MailboxOptions;
}

impl<'w, S: Layout, R: Layout> Protocol<'w> for Mailbox<'w, S, R> {
    endpoint::common_protocol!();

    fn terms(
        options: &MailboxOptions,
        _: Option<Capabilities>,
    ) -> Result<MailboxTerms, ConnectError> {
        terms::typed::<S, R>(options)
    }
}

impl<S, R> Waitable for Mailbox<'_, S, R> {}

impl<S, R> Source for Mailbox<'_, S, R> {
    endpoint::common_source!();
}

impl<S, R> fmt::Debug for Mailbox<'_, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.describe("Mailbox", f)
    }
}
