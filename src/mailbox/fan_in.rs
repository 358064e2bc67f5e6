//! One receiver for many senders.

use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::{fmt, mem, slice};

use thiserror::Error;

use super::channel::Channel;
use super::dynamic::DynamicMailbox;
use super::stats::FanInCounters;
use super::{FanInStats, Mailbox, MailboxError, Messages, Records};
use crate::layout::{Layout, Message};
use crate::queue::{Entry, Readiness, ReadyList, Wakers};
use crate::stats::{Reader, Source as _};
use crate::worker::{Attempt, Lease, Scope, Source, Status, Waitable, WorkerState, wait_on};
use crate::{Deadline, Event, Worker};

/// Names a mailbox in a [`FanIn`]. The name of a removed one never reaches another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId {
    index: u32,
    serial: u64,
}

impl PeerId {
    /// A small number for indexing your own tables. It is reused after the mailbox is removed.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// One peer's connection has ended, its mailbox is on another worker, or it sent an unknown kind. It is
/// reported once, and the other peers go on.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("peer {}: {error}", peer.index)]
#[non_exhaustive]
pub struct PeerError {
    /// Whose. Except after [`MailboxError::UnknownKind`] its mailbox is no longer polled, and stays until it is
    /// [removed](FanIn::remove).
    pub peer: PeerId,
    /// Why.
    pub error: MailboxError,
}

/// What a [`FanIn`] can hold: a [`Mailbox`], [`Messages`] or [`Records`].
#[expect(private_bounds, reason = "it seals the trait, and keeps generic code from the internals")]
pub trait Member<'w>: sealed::Member<'w> {}

impl<'w, S, R> Member<'w> for Mailbox<'w, S, R> {}
impl<'w, S, R> Member<'w> for Messages<'w, S, R> {}
impl<'w> Member<'w> for Records<'w> {}
#[doc(hidden)]
impl<'w> Member<'w> for DynamicMailbox<'w> {}

mod sealed {
    pub(crate) trait Member<'w> {
        fn channel(&self) -> &super::Channel;
        fn channel_mut(&mut self) -> &mut super::Channel;
    }
}

macro_rules! members {
    ($($name:ident<$($parameter:ident),*>)*) => {$(
        impl<'w, $($parameter),*> sealed::Member<'w> for $name<'w, $($parameter),*> {
            fn channel(&self) -> &Channel {
                &self.channel
            }

            fn channel_mut(&mut self) -> &mut Channel {
                &mut self.channel
            }
        }
    )*};
}
members!(Mailbox<S, R> Messages<S, R> Records<> DynamicMailbox<>);

#[derive(Debug)]
struct Slot<M> {
    mailbox: Option<M>,
    serial: u64,
    state: SlotState,
    /// The token that its mailbox had before, and gets back.
    token: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotState {
    Attached,
    /// The program has had the mailbox mutably, and may have put another in its place.
    Lent,
    /// Its error has been reported.
    Ended,
    /// Both.
    EndedAndLent,
}

/// Receives from many mailboxes of one worker, one message from each in turn.
///
/// Each sender has its own ring, so none can delay or corrupt another. Mailboxes in the polled modes
/// are looked at on every round. Those in immediate mode cost nothing until they are ready, which is
/// what lets one thread serve thousands. A member stays ready until the fan-in has drained it,
/// whatever else polls the worker meanwhile.
pub struct FanIn<'w, M> {
    worker: &'w Worker,
    slots: Vec<Slot<M>>,
    len: usize,
    /// The slots that may have a message, in the order of their turns.
    ready: Rc<ReadyList>,
    /// The messages still to be taken before the worker looks for more.
    round: usize,
    /// Whether a turn has taken in what a refused send was waiting for.
    has_news_for_sender: Cell<bool>,
    /// Tells the same to a program that asks only the worker whether it may sleep.
    room: Readiness,
    /// The upper half of its members' tokens.
    mark: u32,
    counters: Arc<FanInCounters>,
    _lease: Lease<'w>,
}

/// The most messages between two looks for members that have become ready.
const LONGEST_ROUND: usize = 32;

impl<'w, M: Member<'w>> FanIn<'w, M> {
    /// An empty set, for mailboxes of `worker`.
    pub fn new(worker: &'w Worker) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let mark = 1 << 31 | MADE.fetch_add(1, Relaxed);
        let token = u64::from(mark) << 32 | u64::from(u32::MAX);
        Self {
            worker,
            slots: Vec::new(),
            len: 0,
            ready: Rc::default(),
            round: 0,
            has_news_for_sender: Cell::new(false),
            room: Readiness::new(&worker.state().lists, Some(token)),
            mark,
            counters: Arc::default(),
            _lease: Lease::default(),
        }
    }

    /// Adds a mailbox and takes over its token, giving it one with the top bit set.
    ///
    /// A mailbox of another worker is left as it is, and the next receive reports it as that member's
    /// [`MailboxError::WrongWorker`].
    pub fn insert(&mut self, mailbox: M) -> PeerId {
        let index = self.ready.add_key();
        if index as usize == self.slots.len() {
            self.slots.push(Slot { mailbox: None, serial: 0, state: SlotState::Lent, token: None });
        }
        let slot = &mut self.slots[index as usize];
        (slot.mailbox, slot.serial, slot.state) = (Some(mailbox), slot.serial + 1, SlotState::Lent);
        let peer = PeerId { index, serial: slot.serial };
        self.len += 1;
        self.counters.inserted.add(1);
        self.attach(index);
        self.ready.mark(index);
        peer
    }

    /// Makes the mailbox in a slot one of its own, unless it is already. False if it cannot be.
    #[cold]
    fn attach(&mut self, index: u32) -> bool {
        let slot = &mut self.slots[index as usize];
        let Some(link) = slot.mailbox.as_ref().map(|mailbox| &mailbox.channel().link) else {
            return false;
        };
        if !Rc::ptr_eq(link.worker(), self.worker.state()) {
            return false;
        }
        let readiness = link.readiness();
        slot.token = readiness.token();
        readiness.set_token(Some(u64::from(self.mark) << 32 | u64::from(index)));
        readiness.set_owner(Some(Entry { list: Rc::clone(&self.ready), key: index }));
        true
    }

    /// Takes a mailbox out, with whatever it has not delivered and the token that it had.
    pub fn remove(&mut self, peer: PeerId) -> Option<M> {
        let slot = self.slots.get_mut(peer.index()).filter(|slot| slot.serial == peer.serial)?;
        let mailbox = slot.mailbox.take()?;
        let readiness = mailbox.channel().link.readiness();
        if readiness.is_owned_by(&self.ready, peer.index) {
            readiness.set_owner(None);
            readiness.set_token(slot.token);
            if mailbox.channel().has_input() {
                readiness.raise_event();
            }
        }
        self.ready.remove_key(peer.index);
        self.len -= 1;
        self.counters.removed.add(1);
        Some(mailbox)
    }

    /// A mailbox, to look at.
    pub fn get(&self, peer: PeerId) -> Option<&M> {
        self.slots.get(peer.index()).filter(|slot| slot.serial == peer.serial)?.mailbox.as_ref()
    }

    /// A mailbox, to reply on.
    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut M> {
        let slot = self.slots.get_mut(peer.index()).filter(|slot| slot.serial == peer.serial)?;
        slot.lend(&self.ready, peer.index)
    }

    /// Every mailbox.
    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &M)> {
        self.slots.iter().zip(0..).filter_map(|(slot, index)| {
            Some((PeerId { index, serial: slot.serial }, slot.mailbox.as_ref()?))
        })
    }

    /// Every mailbox, to send to or to close.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PeerId, &mut M)> {
        let ready = &*self.ready;
        self.slots.iter_mut().zip(0..).filter_map(move |(slot, index)| {
            Some((PeerId { index, serial: slot.serial }, slot.lend(ready, index)?))
        })
    }

    /// How many mailboxes it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What it has done so far.
    pub fn stats(&self) -> FanInStats {
        self.counters.read()
    }

    /// Gives the same as [`Self::stats`] on any thread.
    pub fn stats_reader(&self) -> Reader<FanInStats> {
        Reader::new(self.counters.clone())
    }

    /// Whether the worker may sleep without missing a message from any member, or room in one that
    /// answered `Full`. Ask last of all, and after `false` try everything again.
    /// [`Worker::wait_any`] has no need of this.
    pub fn can_sleep(&mut self) -> bool {
        self.worker.state().find_messages();
        !self.take_news_for_sender() && self.ready.is_empty()
    }

    fn take_news_for_sender(&self) -> bool {
        self.room.withdraw_event();
        self.has_news_for_sender.take()
    }

    /// The worker's next event that is not about a member, among those that it has found already.
    pub fn take_event(&mut self) -> Option<Event> {
        let worker = self.worker.state();
        core::iter::from_fn(|| worker.next_event()).find(|event| !self.notify(event))
    }

    /// As [`take_event`](Self::take_event), but while there is nothing to do it waits: for such an
    /// event, for news of a member, or until `deadline`. It never waits while a member is in a polled
    /// mode.
    #[inline]
    pub fn wait_event(&mut self, deadline: impl Into<Deadline>) -> Option<Event> {
        let worker = self.worker.state();
        let mut attempt = || match self.take_event() {
            None if !self.take_news_for_sender() && self.ready.is_empty() => Attempt::Blocked,
            event => Attempt::Done(event),
        };
        if let Attempt::Done(event) = attempt() {
            return event;
        }
        wait_on(slice::from_ref(worker), Scope::Everything, deadline.into().on(worker), attempt)?
    }

    /// Whether an event that was polled from the worker is about a member. The fan-in knows of it
    /// already, so nothing is lost if this is never called.
    #[inline]
    pub fn notify(&mut self, event: &Event) -> bool {
        matches!(event, Event::Ready(token) if (token >> 32) as u32 == self.mark)
    }

    /// With many peers little of their state is in the cache. It is asked for a step at a time for
    /// all that have a turn, so that the misses overlap.
    #[inline(never)]
    fn begin_round(&mut self) {
        self.worker.state().find_messages();
        self.counters.rounds.add(1);
        self.round = self.ready.len().min(LONGEST_ROUND);
        if self.round > 1 {
            let channel =
                |index: u32| Some(self.slots.get(index as usize)?.mailbox.as_ref()?.channel());
            let mut turns = [None; LONGEST_ROUND];
            for (turn, channel) in turns.iter_mut().zip(self.ready.keys().filter_map(channel)) {
                channel.prefetch_self();
                *turn = Some(channel);
            }
            turns.into_iter().map_while(|turn| turn).for_each(Channel::prefetch);
        }
    }

    /// Finds a message, and drives the worker if there is none.
    #[inline(always)]
    fn poll<T>(
        &mut self,
        mut receive: impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        let found = self.next(&mut receive)?;
        if found.is_none() {
            self.worker.state().progress_with_kernel(self.worker.now());
        }
        Ok(found)
    }

    /// The worker looks for messages once in a round of turns, and before this gives up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next<T>(
        &mut self,
        receive: &mut impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        loop {
            let round = self.round;
            if round == 0 {
                self.begin_round();
            }
            if let Some(found) = self.take_turns(receive)? {
                self.round = self.round.saturating_sub(1);
                return Ok(Some(found));
            }
            self.round = 0;
            if round == 0 {
                return Ok(None);
            }
        }
    }

    /// Gives each ready mailbox at most one turn, until one has a message.
    #[inline(always)]
    fn take_turns<T>(
        &mut self,
        receive: &mut impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        for _ in 0..self.ready.len() {
            let Some(index) = self.ready.pop() else { break };
            let state = self.slots.get(index as usize).map(|slot| slot.state);
            if state != Some(SlotState::Attached) && !self.take_back(index)? {
                continue;
            }
            let Some(slot) = self.slots.get_mut(index as usize) else { continue };
            let Some(mailbox) = &mut slot.mailbox else { continue };
            let ticker = &mut mailbox.channel_mut().link.ticker;
            if ticker.is_due() {
                ticker.reset();
                // Listed again first, since a hook may panic.
                self.ready.mark(index);
                self.worker.state().progress_with_kernel(self.worker.now());
                self.ready.withdraw(index);
            }
            let peer = PeerId { index, serial: slot.serial };
            let received = receive(mailbox);
            let channel = mailbox.channel();
            channel.qp.readiness.withdraw_event();
            if channel.take_news_for_sender() {
                self.has_news_for_sender.set(true);
                self.worker.state().lists.wake_later(&self.ready.wakers);
                // Not the member's own event, which its next turn would take back.
                self.room.raise_event();
            }
            let message = received.map_err(|error| {
                self.counters.errors.add(1);
                match error {
                    MailboxError::UnknownKind { .. } => self.ready.mark(index),
                    _ => slot.state = SlotState::Ended,
                }
                PeerError { peer, error }
            })?;
            if channel.is_polled() || channel.has_input() {
                self.ready.mark(index);
            }
            if let Some(message) = message {
                self.counters.received.add(1);
                return Ok(Some((peer, message)));
            }
        }
        Ok(None)
    }

    /// Looks at a slot that is not simply attached, and says whether its mailbox is to have a turn.
    #[inline(never)]
    fn take_back(&mut self, index: u32) -> Result<bool, PeerError> {
        let Some(Slot { mailbox: Some(mailbox), serial, state, .. }) =
            self.slots.get_mut(index as usize)
        else {
            return Ok(false);
        };
        let (link, peer) = (&mailbox.channel().link, PeerId { index, serial: *serial });
        let was = mem::replace(state, SlotState::Ended);
        let has_ended = matches!(was, SlotState::Ended | SlotState::EndedAndLent);
        let is_live = if link.readiness().is_owned_by(&self.ready, index) {
            !has_ended
        } else if was != SlotState::Ended && self.attach(index) {
            true
        } else if has_ended {
            false
        } else {
            self.counters.errors.add(1);
            return Err(PeerError { peer, error: MailboxError::WrongWorker });
        };
        if is_live {
            self.slots[index as usize].state = SlotState::Attached;
        }
        Ok(is_live)
    }

    fn wait<T>(
        &mut self,
        deadline: Deadline,
        mut receive: impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        let worker = self.worker.state();
        let mut attempt = || match self.next(&mut receive).transpose() {
            Some(outcome) => Attempt::Done(outcome),
            None if self.ready.is_empty() => Attempt::Blocked,
            None => Attempt::Spin,
        };
        match attempt() {
            Attempt::Done(outcome) => outcome.map(Some),
            _ => wait_on(slice::from_ref(worker), Scope::Everything, deadline.on(worker), attempt)
                .transpose(),
        }
    }
}

impl<M> Slot<M> {
    /// Lends the mailbox, and gives the slot a turn in which to see what became of it.
    #[inline]
    fn lend(&mut self, ready: &ReadyList, index: u32) -> Option<&mut M> {
        let mailbox = self.mailbox.as_mut()?;
        self.state = match self.state {
            SlotState::Attached | SlotState::Lent => SlotState::Lent,
            SlotState::Ended | SlotState::EndedAndLent => SlotState::EndedAndLent,
        };
        ready.mark(index);
        Some(mailbox)
    }
}

macro_rules! typed_fan_in {
    ($($name:ident: $bound:ident),*) => {$(
        impl<'w, S: $bound, R: $bound> FanIn<'w, $name<'w, S, R>> {
            /// Takes a message from the next peer in turn that has one.
            #[inline]
            pub fn try_recv(&mut self) -> Result<Option<(PeerId, R)>, PeerError> {
                self.poll(
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    |mailbox| mailbox.take(),
                )
            }

            /// Waits for a message until `deadline`, and then gives `None`.
            pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<Option<(PeerId, R)>, PeerError> {
                self.wait(deadline.into(), |mailbox| mailbox.take())
            }
        }
    )*};
}
typed_fan_in!(Mailbox: Layout, Messages: Message);

impl<'w> FanIn<'w, Records<'w>> {
    /// Takes a record from the next peer in turn that has one.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<(PeerId, &[u8])>, PeerError> {
        Ok(self.poll(Self::receive)?.and_then(|found| self.lend(found)))
    }

    /// Waits for a record until `deadline`, and then gives `None`.
    pub fn recv(
        &mut self,
        deadline: impl Into<Deadline>,
    ) -> Result<Option<(PeerId, &[u8])>, PeerError> {
        Ok(self.wait(deadline.into(), Self::receive)?.and_then(|found| self.lend(found)))
    }

    #[inline]
    fn receive(records: &mut Records<'w>) -> Result<Option<Range<usize>>, MailboxError> {
        records.channel.receive_counted(&mut records.lent)
    }

    #[inline]
    fn lend(&self, (peer, record): (PeerId, Range<usize>)) -> Option<(PeerId, &[u8])> {
        Some((peer, self.get(peer)?.lent.get(record)?))
    }
}

#[doc(hidden)]
impl<'w> FanIn<'w, DynamicMailbox<'w>> {
    /// A buffer that is too small is no fault of a member's, so that is given in the message's place.
    #[allow(
        clippy::type_complexity,
        reason = "it is the other receives', with a size that may not fit"
    )]
    pub fn recv_into(
        &mut self,
        buffer: &mut [u8],
        deadline: Option<Deadline>,
    ) -> Result<Option<(PeerId, Result<(u16, usize), MailboxError>)>, PeerError> {
        let receive = |mailbox: &mut DynamicMailbox<'w>| match mailbox.take(buffer) {
            Err(small @ MailboxError::BufferTooSmall { .. }) => Ok(Some(Err(small))),
            taken => taken.map(|message| message.map(Ok)),
        };
        match deadline {
            Some(deadline) => self.wait(deadline, receive),
            None => self.poll(receive),
        }
    }
}

impl<'w, M: Member<'w>> Waitable for FanIn<'w, M> {}

impl<'w, M: Member<'w>> Source for FanIn<'w, M> {
    fn status(&self) -> Status {
        // Lending a member lists it too, so being listed does not make it ready.
        let mut is_polled = false;
        let has_turn = |index: u32| {
            let Some(Slot { mailbox: Some(mailbox), state, .. }) = self.slots.get(index as usize)
            else {
                return false;
            };
            let channel = mailbox.channel();
            if !channel.link.readiness().is_owned_by(&self.ready, index) {
                return true;
            }
            let is_live = matches!(state, SlotState::Attached | SlotState::Lent);
            is_polled |= is_live && channel.is_polled();
            is_live && (channel.take_news_for_sender() || channel.has_input())
        };
        let is_ready = self.ready.keys().any(has_turn) || self.take_news_for_sender();
        Status::of(is_ready, is_polled)
    }

    fn wakers(&self) -> &Wakers {
        &self.ready.wakers
    }

    fn workers(&self) -> &[Rc<WorkerState>] {
        slice::from_ref(self.worker.state())
    }
}

impl<'w, M: fmt::Debug> fmt::Debug for FanIn<'w, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanIn").field("slots", &self.slots).finish_non_exhaustive()
    }
}
