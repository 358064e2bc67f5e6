//! Mailboxes of one layout, or of one message set, each way.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::{fmt, mem};

use bluebell_layouts::mailbox::{MailboxKeys, MailboxTerms};

use super::channel::Channel;
use super::ring::Contents;
use super::{Arrival, MailboxError, MailboxOptions, endpoint, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::{Description, Dialect, Layout, Message, has_versions};
use crate::worker::{Source, Waitable, portable};
use crate::{Deadline, QueueOptions, QueuePair};

/// The two differ only in their bounds.
macro_rules! typed_mailbox {
    ($(#[$doc:meta])* $name:ident: $bound:ident) => {
        $(#[$doc])*
        pub struct $name<'w, S, R = S> {
            pub(crate) channel: Channel,
            agreed: Agreed,
            queue: QueuePair<'w>,
            layouts: PhantomData<fn(S) -> R>,
        }

        impl<'w, S: $bound, R: $bound> $name<'w, S, R> {
            const MESSAGES: [Description; 2] = [S::CONTENTS, R::CONTENTS];

            /// Sends `message`, or fails with [`MailboxError::Full`].
            ///
            /// Success means that the device has the message, not that the peer has read it.
            #[cfg_attr(not(debug_assertions), inline(always))]
            pub fn try_send(&mut self, message: &S) -> Result<(), MailboxError> {
                let sent = self.channel.send_message(&self.agreed.outbound, message);
                sent.inspect_err(|_| self.channel.link.progress())?;
                self.channel.link.tick();
                Ok(())
            }

            /// Sends as many of `messages` as there is room for, and returns how many, or fails with
            /// [`MailboxError::Full`] if there is room for none.
            ///
            /// They take one doorbell and one WRITE, or two WRITEs where they cross the ring's end. Those
            /// that the peer has an older version of go one by one.
            pub fn try_send_batch(&mut self, messages: &[S]) -> Result<usize, MailboxError> {
                let sent = self.channel.send_messages(&self.agreed.outbound, messages);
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
                self.channel.poll(
                    #[inline(always)]
                    |channel| Self::receive(channel, &self.agreed.inbound),
                )
            }

            /// Sends `message`, waiting for room until `deadline`.
            ///
            /// # Errors
            ///
            /// As [`try_send`](Self::try_send), with [`MailboxError::TimedOut`] in place of `Full`.
            pub fn send(&mut self, message: &S, deadline: impl Into<Deadline>) -> Result<(), MailboxError> {
                let send = |channel: &mut Channel| channel.send_message(&self.agreed.outbound, message);
                self.channel.wait(deadline.into(), |channel| send(channel).map(Some))
            }

            /// Takes the next message, waiting for it until `deadline`.
            ///
            /// # Errors
            ///
            /// As [`try_recv`](Self::try_recv), or [`MailboxError::TimedOut`], which leaves the mailbox usable.
            pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<R, MailboxError> {
                self.channel.wait(deadline.into(), |channel| Self::receive(channel, &self.agreed.inbound))
            }

            /// How many messages it holds each way, at least: the smaller of the two ends' choices.
            pub fn slots(&self) -> usize {
                self.agreed.slots
            }

            /// What the peer understands of what this end sends.
            pub fn outbound(&self) -> &Dialect {
                &self.agreed.outbound
            }

            /// What the peer sends of what this end can receive.
            pub fn inbound(&self) -> &Dialect {
                &self.agreed.inbound
            }

            endpoint::common_methods!();

            /// Receives for an owner, which drives the worker itself.
            #[inline(always)]
            pub(crate) fn take(&mut self) -> Result<Option<R>, MailboxError> {
                Self::receive(&mut self.channel, &self.agreed.inbound)
            }

            fn contents(options: &MailboxOptions) -> [Contents; 2] {
                Self::MESSAGES.map(|message| Contents::declared(&message, options.slots))
            }
        }

        impl<'w, S: $bound, R: $bound> Endpoint<'w> for $name<'w, S, R> {
            type Options = MailboxOptions;
        }

        impl<'w, S: $bound, R: $bound> Protocol<'w> for $name<'w, S, R> {
            type Prepared = (endpoint::Prepared, usize);
            endpoint::common_protocol!();

            fn terms(options: &MailboxOptions, _: Option<Capabilities>) -> Result<MailboxTerms, ConnectError> {
                terms::typed(Self::MESSAGES, options)
            }

            fn agree(
                _: &Self::Settings,
                ours: &MailboxTerms,
                theirs: &MailboxTerms,
                shared: Capabilities,
            ) -> Result<MailboxTerms, ConnectError> {
                terms::agree(&Self::MESSAGES, ours, theirs, shared)
            }

            fn topics(_: &MailboxOptions) -> Vec<Topic> {
                terms::topics(Self::MESSAGES)
            }

            fn prepare(
                link: &Link,
                options: &MailboxOptions,
                terms: &MailboxTerms,
            ) -> Result<(Self::Prepared, MailboxKeys), ConnectError> {
                prepare(Self::MESSAGES, link, &options.under(terms))
            }

            fn establish(
                linked: LinkedQueue<'w>,
                ours: Self::Prepared,
                theirs: &MailboxKeys,
            ) -> Result<Self, ConnectError> {
                let (channel, queue, agreed) = establish(Self::MESSAGES, linked, ours, theirs)?;
                Ok(Self { channel, agreed, queue, layouts: PhantomData })
            }
        }

        impl<S, R> Waitable for $name<'_, S, R> {}

        impl<S, R> Source for $name<'_, S, R> {
            endpoint::common_source!();
        }

        impl<S, R> fmt::Debug for $name<'_, S, R> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.channel.describe(stringify!($name), f)
            }
        }

        portable!($name<'w, S: $bound, R: $bound>);
    };
}

typed_mailbox! {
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
    Mailbox: Layout
}

typed_mailbox! {
    /// A [`Mailbox`] that carries a message set in either direction, or in both.
    ///
    /// Each kind takes only its own bytes. Sending one that the peer lacks fails with
    /// [`MailboxError::PeerLacksKind`], and the mailbox works on.
    ///
    /// ```
    /// use bluebell::{connect, mailbox::Messages};
    /// use std::time::Duration;
    ///
    /// bluebell::layout! {
    ///     struct OrderId(u64);
    ///     struct Order { id: OrderId, price: i64 }
    ///     enum Request { New(Order) = 1, Cancel(OrderId) = 2 }
    /// }
    ///
    /// # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
    /// let (mut trader, mut gateway): (Messages<Request, ()>, Messages<(), Request>) =
    ///     connect::pair(&worker, &worker)?;
    ///
    /// trader.try_send(&Request::Cancel(OrderId(7)))?;
    /// match gateway.recv(Duration::from_secs(60))? {
    ///     Request::New(order) => println!("new at {}", order.price),
    ///     Request::Cancel(id) => assert_eq!(id, OrderId(7)),
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Messages: Message
}

impl<S, R: Layout> Mailbox<'_, S, R> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(channel: &mut Channel, dialect: &Dialect) -> Result<Option<R>, MailboxError> {
        if const { has_versions(&R::DESCRIPTION) } {
            channel.receive_message(dialect)
        } else {
            channel.receive_typed()
        }
    }
}

#[cfg(feature = "std")]
impl<S, R> Messages<'_, S, R> {
    /// Sends for an owner, which drives the worker itself.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn put(&mut self, message: &S) -> Result<(), MailboxError>
    where
        S: Message,
    {
        self.channel.send_unnoted(&self.agreed.outbound, message)
    }

    pub(crate) fn port(&self) -> u8 {
        self.queue.local().port()
    }
}

impl<S, R: Message> Messages<'_, S, R> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(channel: &mut Channel, dialect: &Dialect) -> Result<Option<R>, MailboxError> {
        channel.receive_message(dialect)
    }
}

pub(super) struct Agreed {
    pub outbound: Dialect,
    pub inbound: Dialect,
    slots: usize,
}

/// The ring is made before the peer's catalog has come, and so for this end's own newest version.
pub(super) fn prepare(
    messages: [Description; 2],
    link: &Link,
    options: &MailboxOptions,
) -> Result<((endpoint::Prepared, usize), MailboxKeys), ConnectError> {
    let newest = if link.capabilities().has(Capabilities::CATALOGS) { u16::MAX } else { 1 };
    let contents = messages.map(|message| Contents::declared(&message.at(newest), options.slots));
    let (prepared, keys) = endpoint::prepare(link, options, contents)?;
    Ok(((prepared, options.slots), keys))
}

pub(super) fn establish<'w>(
    [sent, received]: [Description; 2],
    mut linked: LinkedQueue<'w>,
    (mut prepared, slots): (endpoint::Prepared, usize),
    theirs: &MailboxKeys,
) -> Result<(Channel, QueuePair<'w>, Agreed), ConnectError> {
    let Ok([outbound, inbound]) = <[Topic; 2]>::try_from(mem::take(&mut linked.topics)) else {
        return Err(ConnectError::Ended);
    };
    let (outbound, inbound) = (outbound.dialect, inbound.dialect);
    let room = outbound.peers_sizes.iter().map(|&(_, size)| size).max().unwrap_or(0);
    if !(outbound.longest()..=terms::MAX_RING_BYTES).contains(&room) {
        return Err(ConnectError::unsupported(format_args!(
            "the peer's slots of {room} bytes are unusable"
        )));
    }
    prepared.outbound = Contents::of(&sent, slots, outbound.longest(), room);
    terms::check_size(prepared.outbound)?;
    if received.kinds().is_none() {
        let geometry = &mut prepared.inbox.geometry;
        (geometry.min_len, geometry.max_len) = (inbound.longest(), inbound.longest());
    }
    let (channel, queue) = endpoint::establish(linked, prepared, theirs)?;
    Ok((channel, queue, Agreed { outbound, inbound, slots }))
}
