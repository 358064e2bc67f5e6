//! One of the ends that receive.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::net::IpAddr;
use core::{fmt, mem, slice};

use bluebell_layouts::broadcast::{BroadcastKeys, BroadcastTerms};

use super::group::Group;
use super::reader::{Place, Reader};
use super::sequence::Sequence;
use super::{Delivery, Position, SubscriberOptions, SubscriberStats, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::{Description, Dialect, Message};
use crate::mailbox::{MailboxError, Prepared, Rings};
use crate::queue::Wakers;
use crate::stats::{self, Source as _};
use crate::ud::DatagramOptions;
use crate::worker::{Attempt, Source, Status, Waitable, WorkerState};
use crate::{Deadline, Error, Gid, QueueOptions, Worker};

/// Receives one [`Publisher`](super::Publisher)'s messages, in order and once each.
///
/// Its messages may be of an older or a newer version than the publisher's.
pub struct Subscriber<'w, M> {
    reader: Reader<'w>,
    group: Option<IpAddr>,
    /// The size of the publisher's longest message.
    longest: usize,
    worker: &'w Worker,
    messages: PhantomData<fn() -> M>,
}

impl<M: Message> Subscriber<'_, M> {
    /// Takes what comes next, if it has come.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Disconnected`] once the connection has ended, which after a close is when everything
    /// has been delivered. [`MailboxError::UnknownKind`] stands for one message, of a kind that only the
    /// publisher has, and the subscriber works on.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Delivery<M>>, MailboxError> {
        self.poll()?.map(|found| self.decode(found)).transpose()
    }

    /// As [`try_recv`](Self::try_recv), but waits until `deadline`, and then gives [`MailboxError::TimedOut`].
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<Delivery<M>, MailboxError> {
        let found = self.wait(deadline.into())?;
        self.decode(found)
    }

    #[inline(always)]
    fn decode(&self, found: Delivery<Place>) -> Result<Delivery<M>, MailboxError> {
        found.try_map(|place| {
            let (tag, bytes) = self.reader.message(place);
            self.reader.dialect.decode(tag, bytes).ok_or(MailboxError::UnknownKind { tag })
        })
    }
}

impl<M> Subscriber<'_, M> {
    fn poll(&mut self) -> Result<Option<Delivery<Place>>, MailboxError> {
        self.reader.channel.link.tick();
        let found = self.reader.next();
        if !matches!(found, Ok(Some(_))) {
            self.reader.channel.link.progress();
        }
        found
    }

    /// For the C library: takes a message into `buffer`, as `messages` declare it, and gives its tag and size.
    #[doc(hidden)]
    pub fn recv_into(
        &mut self,
        (messages, buffer): (Description, &mut [u8]),
        deadline: Option<Deadline>,
    ) -> Result<Option<Delivery<(u16, usize)>>, MailboxError> {
        let len = self.reader.dialect.longest_declared();
        let buffer = buffer.get_mut(..len).ok_or(MailboxError::BufferTooSmall { len })?;
        let found = match deadline {
            Some(deadline) => Some(self.wait(deadline)?),
            None => self.poll()?,
        };
        let copy = |place| {
            let ((tag, bytes), dialect) = (self.reader.message(place), &self.reader.dialect);
            let kind = messages.kind(tag).and_then(|(index, layout)| {
                Some((layout, dialect.declared_size(index), dialect.form(index)?))
            });
            let (layout, declared, (version, size)) =
                kind.ok_or(MailboxError::UnknownKind { tag })?;
            buffer[..size].copy_from_slice(&bytes[..size]);
            layout.upgrade(&mut buffer[..declared], version);
            Ok((tag, declared))
        };
        found.map(|found| found.try_map(copy)).transpose()
    }

    fn wait(&mut self, deadline: Deadline) -> Result<Delivery<Place>, MailboxError> {
        let (worker, reader) = (self.worker.state(), &mut self.reader);
        reader.channel.link.tick();
        let mut attempt = || match reader.next().transpose() {
            Some(outcome) => Attempt::Done(outcome),
            None if reader.status() == Status::Blocked => Attempt::Blocked,
            None => Attempt::Spin,
        };
        match attempt() {
            Attempt::Done(outcome) => outcome,
            _ => worker.wait(deadline.on(worker), attempt).unwrap_or(Err(MailboxError::TimedOut)),
        }
    }

    /// The publisher's multicast group, if it has one.
    pub fn group(&self) -> Option<IpAddr> {
        self.group
    }

    /// Takes new messages from the publisher's group from now on, so that this subscriber costs the publisher
    /// nothing. The connection carries those that get lost, and no message is missed or repeated in the
    /// change. The worker is driven while the network answers.
    pub fn join_group(
        &mut self,
        options: &DatagramOptions,
        deadline: impl Into<Deadline>,
    ) -> Result<(), Error> {
        let none = Error::Invalid {
            field: "the publisher",
            problem: "has no multicast group; give it one with `multicast`",
        };
        let (address, reader) = (self.group.ok_or(none)?, &mut self.reader);
        if reader.group.is_none() {
            // Not the connection's domain, whose peer has no business with these buffers.
            let mut queue = self.worker.datagram_queue(&self.worker.device().domain()?, options)?;
            queue.join(address, deadline)?;
            queue.queues().readiness.set_token(None);
            queue.queues().readiness.set_owner(Some(reader.relay.task.entry()));
            let sequence = Sequence::new(reader.session, self.longest)?;
            reader.group = Some(Box::new(Group { queue, sequence, has_told_publisher: false }));
            reader.relay.task.mark_due();
        }
        Ok(())
    }

    /// What to [resume from](SubscriberOptions::resume_from) on another connection. It is `None` until the
    /// publisher has said where this subscriber starts.
    pub fn position(&self) -> Option<Position> {
        self.reader.position
    }

    /// What the publisher sends of what this end can receive.
    pub fn inbound(&self) -> &Dialect {
        &self.reader.dialect
    }

    /// What it has done so far.
    pub fn stats(&self) -> SubscriberStats {
        self.reader.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> stats::Reader<SubscriberStats> {
        stats::Reader::new(self.reader.counters.clone())
    }
}

fn rings(terms: &BroadcastTerms) -> Rings {
    Rings([terms::REQUESTS, terms::ring(terms)])
}

impl<'w, M: Message> Endpoint<'w> for Subscriber<'w, M> {
    type Options = SubscriberOptions;
}

impl<'w, M: Message> Protocol<'w> for Subscriber<'w, M> {
    const KIND: Kind = Kind::Broadcast;
    type Settings = SubscriberOptions;
    type Terms = BroadcastTerms;
    type Keys = BroadcastKeys;
    type Prepared = (Prepared, BroadcastTerms, (Option<Position>, usize));

    fn terms(
        options: &SubscriberOptions,
        _: Option<Capabilities>,
    ) -> Result<BroadcastTerms, ConnectError> {
        terms::state(options.messages::<M>(), false, options.slots)
    }

    fn agree(
        options: &SubscriberOptions,
        ours: &BroadcastTerms,
        theirs: &BroadcastTerms,
        shared: Capabilities,
    ) -> Result<BroadcastTerms, ConnectError> {
        terms::agree(options.messages::<M>(), [ours, theirs], shared)
    }

    fn topics(options: &SubscriberOptions) -> Vec<Topic> {
        terms::topics(options.messages::<M>())
    }

    fn queue<'q>(
        options: &SubscriberOptions,
        plan: &Plan<BroadcastTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        rings(&plan.terms).queue(&options.mailbox, plan, base)
    }

    fn prepare(
        link: &Link,
        options: &SubscriberOptions,
        terms: &BroadcastTerms,
    ) -> Result<(Self::Prepared, BroadcastKeys), ConnectError> {
        let (prepared, ring) = rings(terms).prepare(link, &options.mailbox)?;
        let Position { session, next } = options.from.unwrap_or(Position { session: 0, next: 0 });
        Ok((
            (prepared, *terms, (options.from, options.max_snapshot)),
            BroadcastKeys { ring, session, next, group: [0; _] },
        ))
    }

    fn establish(
        mut linked: LinkedQueue<'w>,
        (prepared, terms, start): Self::Prepared,
        theirs: &BroadcastKeys,
    ) -> Result<Self, ConnectError> {
        let (topic, worker) = (
            mem::take(&mut linked.topics).pop().ok_or(ConnectError::Ended)?,
            linked.queue.worker(),
        );
        let channel = Rings::establish(linked, prepared, &theirs.ring)?;
        let reader = Reader::new(
            channel,
            topic.dialect,
            (theirs.session, terms::ring(&terms).max_len),
            start,
        );
        let group = Some(Gid(theirs.group).ip()).filter(IpAddr::is_multicast);
        Ok(Self { reader, group, longest: terms.longest as usize, worker, messages: PhantomData })
    }

    fn link(&self) -> &Link {
        &self.reader.channel.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.reader.channel.link
    }

    fn pinned_regions(&self) -> usize {
        self.reader.channel.pinned_regions()
    }

    fn finish_sending(&mut self) -> u64 {
        self.reader.channel.finish_sending()
    }
}

// Without this the worker's borrow would end at the subscriber's last use.
impl<M> Drop for Subscriber<'_, M> {
    fn drop(&mut self) {
        self.reader.group.iter().for_each(|group| group.queue.queues().readiness.set_owner(None));
    }
}

impl<M> Waitable for Subscriber<'_, M> {}

impl<M> Source for Subscriber<'_, M> {
    fn status(&self) -> Status {
        self.reader.status()
    }

    fn wakers(&self) -> &Wakers {
        &self.reader.channel.link.readiness().wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl<M> fmt::Debug for Subscriber<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber")
            .field("link", &self.reader.channel.link)
            .field("position", &self.position())
            .finish_non_exhaustive()
    }
}
