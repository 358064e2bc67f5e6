//! The one end that sends.

use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::marker::PhantomData;
use core::time::Duration;
use core::{fmt, mem, slice};

use bluebell_layouts::__private::Writer;

use zerocopy::{Immutable, IntoBytes};

use super::feed::Source;
use super::history::History;
use super::hub::Hub;
use super::member::Member;
use super::multicast::Multicast;
use super::{
    Departure, Feed, FeedOptions, Position, PublisherOptions, PublisherStats, Slow, SubscriberId,
    terms,
};
use crate::connect::{ConnectError, Disconnected, Peer};
use crate::layout::{Description, Layout, Message};
use crate::mailbox::MailboxError;
use crate::queue::{Readiness, Wakers};
use crate::stats::{Reader, Source as _};
use crate::ud::DatagramQueue;
use crate::worker::{self, Attempt, Polled, Status, Waitable, WorkerState};
use crate::{Deadline, Worker};

/// How long the network has to answer a join.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// Numbers messages from zero, and sends each to all its subscribers.
///
/// Any poll or wait on its worker serves those that are behind or have lost messages.
pub struct Publisher<'w, M> {
    /// Before the queue that it sends on.
    hub: Rc<RefCell<Hub>>,
    _datagrams: Option<DatagramQueue<'w>>,
    readiness: Rc<Readiness>,
    source: Source,
    slow: Slow,
    worker: &'w Worker,
    messages: PhantomData<fn(M)>,
}

impl<'w, M: Message> Publisher<'w, M> {
    /// Starts a new session. With a multicast group it waits up to 10 s to join that.
    pub fn new(worker: &'w Worker, options: &PublisherOptions) -> Result<Self, ConnectError> {
        Self::described(worker, options, M::CONTENTS)
    }

    /// Publishes `message`, and gives its number.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Full`] under [`Slow::BackPressure`], or while the group's send queue is. Nobody has
    /// been sent the message then.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_publish(&mut self, message: &M) -> Result<u64, MailboxError> {
        message.write_with(self)
    }

    /// As [`try_publish`](Self::try_publish), but waits for room until `deadline`.
    pub fn publish(
        &mut self,
        message: &M,
        deadline: impl Into<Deadline>,
    ) -> Result<u64, MailboxError> {
        self.wait(deadline.into(), |publisher| publisher.try_publish(message))
    }
}

impl<'m, M> Writer<'m> for &mut Publisher<'_, M> {
    type Output = Result<u64, MailboxError>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write<T: Layout>(self, _: usize, tag: u16, value: &'m T) -> Self::Output {
        self.publish_bytes(tag, value)
    }
}

impl<'w, M> Publisher<'w, M> {
    /// For the C library, whose `M` is `()`.
    #[doc(hidden)]
    pub fn described(
        worker: &'w Worker,
        options: &PublisherOptions,
        messages: Description,
    ) -> Result<Self, ConnectError> {
        let &PublisherOptions { history, slots, slow, group, .. } = options;
        terms::state(messages, true, slots)?;
        let (history, device) = (History::new(history, messages.size())?, worker.device());
        let session = u64::from_ne_bytes(device.random()?).max(1);
        let (mut datagrams, mut multicast) = (None, None);
        if let Some(group) = group {
            let queue =
                datagrams.insert(worker.datagram_queue(
                    &device.domain()?,
                    &options.datagrams.clone().receive_depth(0),
                )?);
            let destination = queue.join_as_sender(group, JOIN_PATIENCE)?;
            multicast = Some(Multicast::new(queue, destination, session, messages.size())?);
        }
        let hub = Hub::new(worker.state(), history, multicast);
        if let Some(queue) = &datagrams {
            queue.queues().readiness.set_token(None);
            queue.queues().readiness.set_owner(Some(hub.borrow().task().entry()));
        }
        let (readiness, source) =
            (Rc::clone(&hub.borrow().readiness), Source { messages, session, slots, group });
        Ok(Self {
            hub,
            _datagrams: datagrams,
            readiness,
            source,
            slow,
            worker,
            messages: PhantomData,
        })
    }

    /// `message` is of the size that the kind with this `tag` has.
    #[doc(hidden)]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn publish_bytes<T: IntoBytes + Immutable + ?Sized>(
        &mut self,
        tag: u16,
        message: &T,
    ) -> Result<u64, MailboxError> {
        let needs_room = Some(self.hub.borrow()).is_some_and(|hub| hub.next >= hub.attend_at);
        if needs_room || self.worker.state().is_due() {
            self.attend()?;
        }
        let published = self.hub.borrow_mut().publish(tag, message);
        published.inspect_err(|_| self.stall())
    }

    #[cold]
    #[inline(never)]
    fn attend(&mut self) -> Result<(), MailboxError> {
        self.drive();
        let room = self.hub.borrow_mut().make_room();
        room.inspect_err(|_| self.stall())
    }

    #[cold]
    fn stall(&self) {
        let hub = &mut *self.hub.borrow_mut();
        (hub.is_stalled, hub.attend_at) = (true, 0);
        hub.counters.stalls.add(1);
    }

    fn drive(&self) {
        self.worker.state().progress(self.worker.now(), Polled::NOTHING);
    }

    /// Repeats `step` while it gives `Full`.
    #[doc(hidden)]
    pub fn wait<T>(
        &mut self,
        deadline: Deadline,
        mut step: impl FnMut(&mut Self) -> Result<T, MailboxError>,
    ) -> Result<T, MailboxError> {
        let worker = self.worker.state();
        let mut attempt = || match step(self) {
            Err(MailboxError::Full) => Attempt::Blocked,
            outcome => Attempt::Done(outcome),
        };
        match attempt() {
            Attempt::Done(outcome) => outcome,
            _ => worker.wait(deadline.on(worker), attempt).unwrap_or(Err(MailboxError::TimedOut)),
        }
    }

    /// What to accept its subscribers with.
    pub fn feed_options(&self) -> FeedOptions<M> {
        FeedOptions { source: self.source, messages: PhantomData }
    }

    /// Starts to serve a subscriber: from the next message, or as near to its [position](Feed::position) as
    /// the history reaches.
    ///
    /// # Errors
    ///
    /// If the feed is of another worker, or has another publisher's options, or names a message that is yet
    /// to be published. Its connection is aborted.
    pub fn add(&mut self, feed: Feed<'w, M>) -> Result<SubscriberId, ConnectError> {
        self.seat(feed, |_| None)
    }

    /// As [`add`](Self::add), but a subscriber that cannot go on exactly where it was is first sent the bytes
    /// that `snapshot` gives, and then the next message. They are the state after the last one published, in
    /// a form of your own, and are kept until they have been sent.
    pub fn add_with_snapshot<B: Into<Arc<[u8]>>>(
        &mut self,
        feed: Feed<'w, M>,
        snapshot: impl FnOnce() -> B,
    ) -> Result<SubscriberId, ConnectError> {
        self.seat(feed, |is_needed| is_needed.then(|| snapshot().into()))
    }

    fn seat(
        &mut self,
        feed: Feed<'w, M>,
        snapshot: impl FnOnce(bool) -> Option<Arc<[u8]>>,
    ) -> Result<SubscriberId, ConnectError> {
        if feed.session != self.source.session
            || !Rc::ptr_eq(feed.channel.link.worker(), self.worker.state())
        {
            return Err(ConnectError::unsupported(
                "the feed is not this publisher's; accept it on its worker, with its `feed_options`",
            ));
        }
        let (Position { session, next }, oldest) = (self.position(), self.hub.borrow().oldest());
        let wanted = feed
            .position()
            .filter(|position| position.session == session)
            .map(|position| position.next);
        if wanted > Some(next) {
            feed.channel.link.discard();
            return Err(ConnectError::unsupported(
                "the subscriber resumes from a message that has not been published",
            ));
        }
        let snapshot = snapshot(wanted < Some(oldest));
        let first = wanted.filter(|_| snapshot.is_none()).map_or(next, |wanted| wanted.max(oldest));
        Ok(Hub::add(&self.hub, Member::new(feed.channel, first, snapshot, self.slow)))
    }

    /// Disconnects a subscriber, and says whether it was one.
    pub fn remove(&mut self, subscriber: SubscriberId) -> bool {
        let hub = &mut *self.hub.borrow_mut();
        hub.member(subscriber)
            .is_some()
            .then(|| hub.dismiss(subscriber.index() as u32, None))
            .is_some()
    }

    /// Changes what becomes of one subscriber if it is slow.
    pub fn set_slow(&mut self, subscriber: SubscriberId, slow: Slow) {
        let hub = &mut *self.hub.borrow_mut();
        hub.member(subscriber).into_iter().for_each(|member| member.slow = slow);
        hub.attend_at = 0;
    }

    /// Drives the worker, and gives the next subscriber that has left. The latest 1,024 are kept.
    pub fn next_departure(&mut self) -> Option<Departure> {
        self.drive();
        self.hub.borrow_mut().departures.pop_front()
    }

    /// Those that it serves.
    pub fn subscribers(&self) -> Vec<SubscriberId> {
        self.hub.borrow().ids().collect()
    }

    /// Who a subscriber is.
    pub fn peer(&self, subscriber: SubscriberId) -> Option<Peer> {
        Some(self.hub.borrow_mut().member(subscriber)?.channel.link.peer().clone())
    }

    /// How many messages a subscriber is not known to have taken. It reports that after a quarter of its
    /// ring, and within 10 ms of finding nothing new. `None` if it has left, or has joined the group.
    pub fn lag(&mut self, subscriber: SubscriberId) -> Option<u64> {
        let hub = &mut *self.hub.borrow_mut();
        let next = hub.next;
        let member = hub.member(subscriber).filter(|member| member.is_connected())?;
        Some((next - member.cursor + member.channel.sent() - member.channel.taken()).min(next))
    }

    /// Its session, and the number that its next message will have.
    pub fn position(&self) -> Position {
        Position { session: self.source.session, next: self.hub.borrow().next }
    }

    /// Publishes no more, and waits until each subscriber has all that it is owed or has left. They get
    /// [`Disconnected::Closed`] after the last message.
    pub fn close(&mut self, deadline: impl Into<Deadline>) -> Result<(), Disconnected> {
        let is_over =
            |publisher: &mut Self| publisher.poll_close().then_some(()).ok_or(MailboxError::Full);
        self.wait(deadline.into(), is_over).map_err(|_| Disconnected::CloseTimedOut)
    }

    /// [`close`](Self::close) without waiting. Call it until it says `true`.
    pub fn poll_close(&mut self) -> bool {
        self.hub.borrow_mut().close();
        self.drive();
        self.hub.borrow().ids().next().is_none()
    }

    /// Has [`Worker::poll`] give an [`Event::Ready`](crate::Event::Ready) with `token` when a subscriber has
    /// left, and when there may be room after `Full`.
    pub fn set_token(&mut self, token: u64) {
        self.readiness.set_token(Some(token));
        self.readiness.announce();
    }

    /// What it has done so far.
    pub fn stats(&self) -> PublisherStats {
        self.hub.borrow().counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<PublisherStats> {
        Reader::new(self.hub.borrow().counters.clone())
    }
}

// Without this the worker's borrow would end at the publisher's last use.
impl<M> Drop for Publisher<'_, M> {
    fn drop(&mut self) {
        self._datagrams.iter().for_each(|queue| queue.queues().readiness.set_owner(None));
    }
}

impl<M> Waitable for Publisher<'_, M> {}

impl<M> worker::Source for Publisher<'_, M> {
    fn status(&self) -> Status {
        let hub = &mut *self.hub.borrow_mut();
        Status::of(!hub.departures.is_empty() || mem::take(&mut hub.has_news), false)
    }

    fn wakers(&self) -> &Wakers {
        &self.readiness.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl<M> fmt::Debug for Publisher<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("position", &self.position())
            .field("group", &self.source.group)
            .finish_non_exhaustive()
    }
}
