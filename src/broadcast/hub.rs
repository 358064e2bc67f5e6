//! A publisher's subscribers, whatever its messages are. The worker serves those that are behind.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::time::Duration;

use zerocopy::{Immutable, IntoBytes};

use super::Slow;
use super::history::History;
use super::member::{Member, Published, Turn};
use super::multicast::{HEARTBEATS, Multicast};
use super::roster::Roster;
use super::stats::PublisherCounters;
use crate::Instant;
use crate::mailbox::MailboxError;
use crate::queue::Readiness;
use crate::worker::{Task, TaskHandle, WorkerState};

/// How many messages are published between the worker's turns while a subscriber is behind. It has to be
/// served faster than it falls further back.
const CATCH_UP_STRIDE: u64 = 16;

/// How long a connection that is being ended is kept, for its farewell to arrive.
const LINGER: Duration = Duration::from_millis(50);

/// The most departures that are kept for a program which does not ask for them.
const DEPARTURES: usize = 1024;

/// Names a subscriber of a [`Publisher`](super::Publisher). The name of one that has left never reaches another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SubscriberId {
    index: u32,
    serial: u32,
}

impl SubscriberId {
    /// A small number for indexing your own tables. It is reused after the subscriber has left.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// A subscriber is no longer served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Departure {
    /// Which.
    pub subscriber: SubscriberId,
    /// Why.
    pub reason: Reason,
}

/// Why a subscriber is no longer served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It fell behind by all of the history, under [`Slow::Disconnect`].
    #[error("it fell behind by all of the history")]
    TooSlow,
    /// Its connection has ended.
    #[error(transparent)]
    Ended(MailboxError),
}

/// Gives a member its turns.
struct Attendant {
    task: TaskHandle,
    hub: Weak<RefCell<Hub>>,
    index: u32,
}

impl Task for Attendant {
    fn run(&self) {
        self.hub.upgrade().inspect(|hub| hub.borrow_mut().serve(self.index));
    }

    fn on_timer(&self, _: Instant) {
        self.hub.upgrade().inspect(|hub| hub.borrow_mut().vacate(self.index));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It is sent each message as that is published, and its cursor is not kept up.
    Live,
    Behind,
    /// It has joined the group.
    Listening,
    Leaving,
}

struct Subscription {
    member: Member,
    standing: Standing,
    attendant: Rc<Attendant>,
    id: SubscriberId,
}

impl Subscription {
    #[cold]
    #[inline(never)]
    fn send_or_fall_behind(&mut self, number: u64, tag: u16, message: &[u8]) -> bool {
        let is_refused = self.member.send(number, tag, message).is_err();
        if is_refused {
            (self.member.cursor, self.standing) = (number, Standing::Behind);
        }
        is_refused
    }
}

pub(super) struct Hub {
    /// The next message's number.
    pub next: u64,
    /// Publishing this message needs [`make_room`](Self::make_room) first.
    pub attend_at: u64,
    history: History,
    roster: Roster<Subscription>,
    /// The indices of those that are behind.
    behind: Vec<u32>,
    multicast: Option<Multicast>,
    /// The pause before the next heartbeat, which is zero while messages are being published.
    heartbeat: Duration,
    /// `next` when the heartbeat's timer last ran out.
    heard: u64,
    task: TaskHandle,
    pub is_closed: bool,
    pub departures: VecDeque<Departure>,
    /// Whether a message has been refused, and the program is to hear when there may be room.
    pub is_stalled: bool,
    pub has_news: bool,
    pub readiness: Rc<Readiness>,
    pub counters: Arc<PublisherCounters>,
}

impl Hub {
    pub fn new(
        worker: &Rc<WorkerState>,
        history: History,
        multicast: Option<Multicast>,
    ) -> Rc<RefCell<Self>> {
        let (behind, counters) = Default::default();
        let hub = Rc::new(RefCell::new(Self {
            next: 0,
            attend_at: 0,
            history,
            roster: Roster::new(),
            behind,
            multicast,
            heartbeat: HEARTBEATS.1,
            heard: 0,
            task: TaskHandle::new(worker),
            is_closed: false,
            departures: VecDeque::with_capacity(DEPARTURES),
            is_stalled: false,
            has_news: false,
            readiness: Rc::new(Readiness::new(&worker.lists, None)),
            counters,
        }));
        hub.borrow().task.bind(&hub);
        hub
    }

    pub fn task(&self) -> &TaskHandle {
        &self.task
    }

    pub fn oldest(&self) -> u64 {
        self.next.saturating_sub(self.history.capacity())
    }

    pub fn add(this: &Rc<RefCell<Self>>, member: Member) -> SubscriberId {
        let hub = &mut *this.borrow_mut();
        let serial = hub.counters.added.get() as u32;
        let index = hub.roster.insert(|index| {
            let task = TaskHandle::new(hub.task.worker());
            let attendant = Rc::new(Attendant { task, hub: Rc::downgrade(this), index });
            attendant.task.bind(&attendant);
            let readiness = member.channel.link.readiness();
            readiness.set_token(None);
            readiness.set_owner(Some(attendant.task.entry()));
            Subscription {
                member,
                standing: Standing::Listening,
                attendant,
                id: SubscriberId { index, serial },
            }
        });
        // So that nothing allocates when a member falls behind.
        hub.behind.reserve(hub.roster.index_limit() as usize - hub.behind.len());
        hub.counters.added.add(1);
        hub.serve(index);
        SubscriberId { index, serial }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn publish<T: IntoBytes + Immutable + ?Sized>(
        &mut self,
        tag: u16,
        value: &T,
    ) -> Result<u64, MailboxError> {
        let (number, message) = (self.next, value.as_bytes());
        if let Some(multicast) = &mut self.multicast {
            multicast.send(number, tag, message)?;
            if !self.heartbeat.is_zero() {
                self.wake_heart();
            }
        }
        let refused = fan_out(self.roster.live(), (number, tag), value);
        self.history.put(number, tag, message);
        self.next = number + 1;
        self.counters.published.add(1);
        if refused {
            self.sort_out();
        }
        Ok(number)
    }

    /// Moves those that have just fallen behind to their list. Their turn shows whether they have failed.
    #[cold]
    fn sort_out(&mut self) {
        for at in (0..self.roster.live().len()).rev() {
            let entry = &self.roster.live()[at];
            if let (Standing::Behind, index) = (entry.standing, entry.id.index) {
                entry.attendant.task.mark_due();
                self.roster.set_live(index, false);
                self.behind.push(index);
            }
        }
        self.attend_at = 0;
    }

    #[cold]
    fn wake_heart(&mut self) {
        self.heartbeat = Duration::ZERO;
        self.task.set_timer(Some(self.task.worker().now() + HEARTBEATS.0));
    }

    /// Deals with those that the next message would cost their place in the history.
    pub fn make_room(&mut self) -> Result<(), MailboxError> {
        if self.is_closed {
            return Err(crate::connect::Disconnected::Closed.into());
        }
        let capacity = self.history.capacity();
        let mut until = if self.behind.is_empty() { u64::MAX } else { self.next + CATCH_UP_STRIDE };
        for at in (0..self.behind.len()).rev() {
            let Some(entry) = self.roster.get(self.behind[at]) else { continue };
            match (entry.member.slow, entry.member.cursor + capacity) {
                (Slow::Gap, _) => {}
                (Slow::Disconnect, limit) if limit <= self.next => {
                    self.dismiss(self.behind[at], Some(Reason::TooSlow))
                }
                (_, limit) => until = until.min(limit),
            }
        }
        self.attend_at = until;
        if until > self.next { Ok(()) } else { Err(MailboxError::Full) }
    }

    fn serve(&mut self, index: u32) {
        let entry = self.roster.get_mut(index);
        let Some(entry) = entry.filter(|entry| entry.standing != Standing::Leaving) else { return };
        if entry.standing == Standing::Live {
            entry.member.cursor = self.next;
        }
        let Self { ref history, next, is_closed, ref counters, .. } = *self;
        let standing = match entry.member.turn(Published { history, next, is_closed, counters }) {
            Ok(Turn::Served) if entry.member.is_connected() => Standing::Live,
            outcome @ (Ok(_) | Err(MailboxError::Full)) => {
                if outcome == Ok(Turn::Unfinished) {
                    entry.attendant.task.mark_due();
                }
                if entry.member.is_connected() { Standing::Behind } else { Standing::Listening }
            }
            Err(error) => return self.dismiss(index, Some(Reason::Ended(error))),
        };
        self.set_standing(index, standing);
        self.note_progress();
    }

    fn set_standing(&mut self, index: u32, standing: Standing) {
        let Some(entry) = self.roster.get_mut(index) else { return };
        let old = core::mem::replace(&mut entry.standing, standing);
        if old == standing {
            return;
        }
        self.roster.set_live(index, standing == Standing::Live);
        if old == Standing::Behind {
            self.behind.retain(|&other| other != index);
        } else if standing == Standing::Behind {
            self.behind.push(index);
        }
        self.attend_at = 0;
    }

    fn note_progress(&mut self) {
        if core::mem::take(&mut self.is_stalled) {
            self.has_news = true;
            self.readiness.announce();
        }
    }

    /// Ends a connection without waiting for its peer, which may be frozen.
    pub fn dismiss(&mut self, index: u32, reason: Option<Reason>) {
        self.set_standing(index, Standing::Leaving);
        let Some(entry) = self.roster.get(index) else { return };
        entry.member.channel.link.say_gone_now();
        entry.attendant.task.set_timer(Some(self.task.worker().now() + LINGER));
        self.counters.departed.add(1);
        if let Some(reason) = reason {
            if self.departures.len() == DEPARTURES {
                self.departures.pop_front();
            }
            self.departures.push_back(Departure { subscriber: entry.id, reason });
            self.readiness.announce();
        }
        self.note_progress();
    }

    fn vacate(&mut self, index: u32) {
        if let Some(entry) = self.roster.remove(index) {
            entry.member.channel.link.discard();
        }
    }

    pub fn close(&mut self) {
        if !core::mem::replace(&mut self.is_closed, true) {
            self.attend_at = 0;
            (0..self.roster.index_limit()).for_each(|index| self.serve(index));
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = SubscriberId> {
        (0..self.roster.index_limit())
            .filter_map(|index| self.roster.get(index))
            .filter(|entry| entry.standing != Standing::Leaving)
            .map(|entry| entry.id)
    }

    /// With its cursor brought up to date.
    pub fn member(&mut self, id: SubscriberId) -> Option<&mut Member> {
        let entry = self
            .roster
            .get_mut(id.index)
            .filter(|entry| entry.id == id && entry.standing != Standing::Leaving)?;
        if entry.standing == Standing::Live {
            entry.member.cursor = self.next;
        }
        Some(&mut entry.member)
    }
}

/// Sends a message to each, and says whether any has fallen behind. As a function of its own it knows that no
/// store changes `value`, which then goes straight into each WQE.
#[inline(never)]
fn fan_out<T: IntoBytes + Immutable + ?Sized>(
    live: &mut [Box<Subscription>],
    (number, tag): (u64, u16),
    value: &T,
) -> bool {
    let (head, mut refused) = (Member::head(number, tag), false);
    for entry in live {
        if !entry.member.channel.send_if_clear([&head, value.as_bytes()], false) {
            refused |= entry.send_or_fall_behind(number, tag, value.as_bytes());
        }
    }
    refused
}

impl Task for RefCell<Hub> {
    /// The group's send queue has room again.
    fn run(&self) {
        self.borrow_mut().note_progress();
    }

    fn on_timer(&self, now: Instant) {
        let hub = &mut *self.borrow_mut();
        let (shortest, longest) = HEARTBEATS;
        if core::mem::replace(&mut hub.heard, hub.next) == hub.next {
            hub.multicast.iter_mut().for_each(|multicast| multicast.beat(hub.next));
            hub.heartbeat = (2 * hub.heartbeat).clamp(shortest, longest);
        }
        hub.task.set_timer(Some(now + hub.heartbeat.max(shortest)));
    }
}
