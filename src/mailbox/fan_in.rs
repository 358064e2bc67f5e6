//! One receiver for many senders.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bluebell_layouts::Layout;
use thiserror::Error;

use super::channel::Channel;
use super::{Mailbox, MailboxError, Records};
use crate::{Deadline, Event, Instant, Worker};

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

/// One peer's connection has ended. It is reported once, and the other peers go on.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("peer {}: {error}", peer.index)]
#[non_exhaustive]
pub struct PeerError {
    /// Whose. Its mailbox is no longer polled, and stays until it is [removed](FanIn::remove).
    pub peer: PeerId,
    /// Why.
    pub error: MailboxError,
}

/// What a [`FanIn`] can hold: a [`Mailbox`] or [`Records`].
#[expect(private_bounds, reason = "it seals the trait, and keeps generic code from the internals")]
pub trait Member<'w>: sealed::Member<'w> {}

impl<'w, S, R> Member<'w> for Mailbox<'w, S, R> {}
impl<'w> Member<'w> for Records<'w> {}

mod sealed {
    pub(crate) trait Member<'w> {
        fn channel(&mut self) -> &mut super::Channel<'w>;
    }
}

impl<'w, S, R> sealed::Member<'w> for Mailbox<'w, S, R> {
    fn channel(&mut self) -> &mut Channel<'w> {
        &mut self.channel
    }
}

impl<'w> sealed::Member<'w> for Records<'w> {
    fn channel(&mut self) -> &mut Channel<'w> {
        &mut self.channel
    }
}

#[derive(Debug)]
struct Seat<M> {
    mailbox: Option<M>,
    serial: u64,
}

/// Where a seat stands in the order of turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Idle,
    Queued,
    /// Its connection's end has been reported.
    Ended,
}

/// Receives from many mailboxes of one worker, one message from each in turn.
///
/// Each sender has its own ring, so none can delay or corrupt another. Mailboxes in the polled modes
/// are looked at on every turn. Those in immediate mode cost nothing until the worker reports them
/// ready, which is what lets one thread serve thousands on a shared completion queue.
///
/// A fan-in polls its worker, and keeps the events that are not its own for
/// [`take_event`](Self::take_event).
#[derive(Debug)]
pub struct FanIn<'w, M> {
    worker: &'w Worker,
    seats: Vec<Seat<M>>,
    /// Apart from the seats, so that giving a turn misses no cache.
    standings: Vec<Standing>,
    vacant: Vec<u32>,
    /// The seats that may have a message, in the order of their turns.
    turns: VecDeque<u32>,
    /// The messages still to be taken before the worker is polled again.
    round: usize,
    /// Whether a turn has taken in what a refused send was waiting for.
    has_news_for_sender: bool,
    events: VecDeque<Event>,
    /// The upper half of its members' tokens.
    mark: u32,
}

/// The most events that one call takes from the worker, and the most kept for the user.
const EVENTS: usize = 64;

/// Few enough messages that one poll can take in the events of all that came meanwhile.
const LONGEST_ROUND: usize = EVENTS / 2;

impl<'w, M: Member<'w>> FanIn<'w, M> {
    /// An empty set, for mailboxes of `worker`.
    pub fn new(worker: &'w Worker) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self {
            worker,
            seats: Vec::new(),
            standings: Vec::new(),
            vacant: Vec::new(),
            turns: VecDeque::new(),
            round: 0,
            has_news_for_sender: false,
            events: VecDeque::with_capacity(EVENTS),
            mark: 1 << 31 | MADE.fetch_add(1, Relaxed),
        }
    }

    /// Adds a mailbox and takes over its token, giving it one with the top bit set.
    pub fn insert(&mut self, mut mailbox: M) -> PeerId {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.seats.push(Seat { mailbox: None, serial: 0 });
            self.standings.push(Standing::Idle);
            self.turns.reserve(self.seats.len() - self.turns.len());
            self.seats.len() as u32 - 1
        });
        mailbox.channel().link.queue.set_token(u64::from(self.mark) << 32 | u64::from(index));
        let seat = &mut self.seats[index as usize];
        (seat.mailbox, seat.serial) = (Some(mailbox), seat.serial + 1);
        if let standing @ Standing::Ended = &mut self.standings[index as usize] {
            *standing = Standing::Idle;
        }
        let peer = PeerId { index, serial: seat.serial };
        self.give_turn(index);
        peer
    }

    /// Takes a mailbox out, with whatever it has not delivered.
    pub fn remove(&mut self, peer: PeerId) -> Option<M> {
        let seat = self.seats.get_mut(peer.index()).filter(|seat| seat.serial == peer.serial)?;
        seat.mailbox.take().inspect(|_| self.vacant.push(peer.index))
    }

    /// A mailbox, to look at.
    pub fn get(&self, peer: PeerId) -> Option<&M> {
        self.seats.get(peer.index()).filter(|seat| seat.serial == peer.serial)?.mailbox.as_ref()
    }

    /// A mailbox, to reply on.
    #[inline]
    pub fn get_mut(&mut self, peer: PeerId) -> Option<&mut M> {
        // A send can take in the completion that would have reported it ready.
        self.give_turn(peer.index);
        self.seats.get_mut(peer.index()).filter(|seat| seat.serial == peer.serial)?.mailbox.as_mut()
    }

    /// Every mailbox.
    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &M)> {
        self.seats.iter().zip(0..).filter_map(|(seat, index)| {
            Some((PeerId { index, serial: seat.serial }, seat.mailbox.as_ref()?))
        })
    }

    /// Every mailbox, to send to or to close.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PeerId, &mut M)> {
        // As in `get_mut`.
        (0..self.seats.len() as u32).for_each(|index| self.give_turn(index));
        self.seats.iter_mut().zip(0..).filter_map(|(seat, index)| {
            Some((PeerId { index, serial: seat.serial }, seat.mailbox.as_mut()?))
        })
    }

    /// How many mailboxes it holds.
    pub fn len(&self) -> usize {
        self.seats.len() - self.vacant.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the worker may sleep without missing a message from any member, or room in one that
    /// answered `Full`. Ask last of all, and after `false` try everything again.
    pub fn can_sleep(&mut self) -> bool {
        !mem::take(&mut self.has_news_for_sender) && self.turns.is_empty()
    }

    /// An event that this fan-in took from the worker and that is not about a member. Of more than
    /// 64 different ones that are left untaken, the oldest are lost.
    pub fn take_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// As [`take_event`](Self::take_event), but while there is nothing to do it waits: for such an
    /// event, for news of a member, or until `deadline`. Call it between `try_recv`s in a loop that
    /// also serves a listener. It never waits while a member is in a polled mode.
    #[inline]
    pub fn wait_event(&mut self, deadline: impl Into<Deadline>) -> Option<Event> {
        if self.events.is_empty()
            && self.can_sleep()
            && let Some(event) = self.worker.wait(deadline)
        {
            self.sort(event);
        }
        self.take_event()
    }

    /// Takes an event that something else polled from the worker. False if it is not about a member.
    #[inline]
    pub fn notify(&mut self, event: &Event) -> bool {
        let &Event::Ready(token) = event else { return false };
        let ours = (token >> 32) as u32 == self.mark;
        if ours {
            self.give_turn(token as u32);
        }
        ours
    }

    #[inline]
    fn give_turn(&mut self, index: u32) {
        if let Some(standing @ Standing::Idle) = self.standings.get_mut(index as usize) {
            *standing = Standing::Queued;
            self.turns.push_back(index);
        }
    }

    #[inline]
    fn poll_worker(&mut self) {
        if let Some(event) = self.worker.poll() {
            self.take_events(event);
        }
    }

    /// With many peers little of their state is in the cache. It is asked for a step at a time for
    /// all that are ready, so that the misses overlap.
    #[inline(never)]
    fn take_events(&mut self, first: Event) {
        let (worker, waiting) = (self.worker, self.turns.len());
        self.sort(first);
        for _ in 1..EVENTS {
            let Some(token) = worker.next_ready() else { break };
            self.sort(Event::Ready(token));
        }
        for step in [Channel::prefetch_self, Channel::prefetch] {
            for &index in self.turns.range(waiting..) {
                if let Some(Seat { mailbox: Some(mailbox), .. }) =
                    self.seats.get_mut(index as usize)
                {
                    step(mailbox.channel());
                }
            }
        }
    }

    #[inline(always)]
    fn sort(&mut self, event: Event) {
        if !self.notify(&event) {
            self.keep(event);
        }
    }

    #[cold]
    fn keep(&mut self, event: Event) {
        if !self.events.contains(&event) {
            if self.events.len() == EVENTS {
                self.events.pop_front();
            }
            self.events.push_back(event);
        }
    }

    /// Finds a message. The worker is polled once in a round of turns, and before giving up.
    #[inline]
    fn next<T>(
        &mut self,
        mut receive: impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        loop {
            let is_new_round = self.round == 0;
            if is_new_round {
                self.poll_worker();
                self.round = self.turns.len().min(LONGEST_ROUND);
            }
            let found = self.take_turns(&mut receive)?;
            self.round = if found.is_some() { self.round.saturating_sub(1) } else { 0 };
            if found.is_some() || is_new_round {
                return Ok(found);
            }
        }
    }

    /// Gives each waiting mailbox at most one turn, until one has a message.
    #[inline(always)]
    fn take_turns<T>(
        &mut self,
        mut receive: impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        for _ in 0..self.turns.len() {
            let Some(index) = self.turns.pop_front() else { break };
            let Some(seat) = self.seats.get_mut(index as usize) else { continue };
            let Some(standing) = self.standings.get_mut(index as usize) else { continue };
            *standing = Standing::Idle;
            let Some(mailbox) = &mut seat.mailbox else { continue };
            let peer = PeerId { index, serial: seat.serial };
            let received = receive(mailbox);
            if mailbox.channel().take_news_for_sender() {
                self.has_news_for_sender = true;
            }
            match received {
                Ok(Some(message)) => {
                    if !mailbox.channel().is_drained() {
                        self.give_turn(index);
                    }
                    return Ok(Some((peer, message)));
                }
                Ok(None) if mailbox.channel().receiver_can_sleep() => {}
                Ok(None) => self.give_turn(index),
                Err(error) => {
                    *standing = Standing::Ended;
                    return Err(PeerError { peer, error });
                }
            }
        }
        Ok(None)
    }

    fn wait<T>(
        &mut self,
        deadline: Instant,
        mut receive: impl FnMut(&mut M) -> Result<Option<T>, MailboxError>,
    ) -> Result<Option<(PeerId, T)>, PeerError> {
        loop {
            let found = self.next(&mut receive)?;
            if found.is_some() || self.worker.now() >= deadline {
                return Ok(found);
            }
            if !self.turns.is_empty() {
                self.worker.relax();
            } else if let Some(event) = self.worker.wait(deadline) {
                self.sort(event);
            }
        }
    }
}

impl<'w, S: Layout, R: Layout> FanIn<'w, Mailbox<'w, S, R>> {
    /// Takes a message from the next peer in turn that has one.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<(PeerId, R)>, PeerError> {
        self.next(Mailbox::try_recv)
    }

    /// Waits for a message until `deadline`, and then gives `None`.
    pub fn recv(
        &mut self,
        deadline: impl Into<Deadline>,
    ) -> Result<Option<(PeerId, R)>, PeerError> {
        let deadline = deadline.into().on(self.worker);
        self.wait(deadline, Mailbox::try_recv)
    }
}

impl<'w> FanIn<'w, Records<'w>> {
    /// Takes a record from the next peer in turn that has one.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<(PeerId, &[u8])>, PeerError> {
        Ok(self.next(Records::receive_to_lend)?.and_then(|found| self.lend(found)))
    }

    /// Waits for a record until `deadline`, and then gives `None`.
    pub fn recv(
        &mut self,
        deadline: impl Into<Deadline>,
    ) -> Result<Option<(PeerId, &[u8])>, PeerError> {
        let deadline = deadline.into().on(self.worker);
        Ok(self.wait(deadline, Records::receive_to_lend)?.and_then(|found| self.lend(found)))
    }

    #[inline]
    fn lend(&self, (peer, record): (PeerId, Range<usize>)) -> Option<(PeerId, &[u8])> {
        Some((peer, self.get(peer)?.lent.get(record)?))
    }
}
