//! A subscriber, whatever its messages are: one order out of its connection and its group.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::convert::Infallible;
use core::mem;
use core::ops::Range;
use core::time::Duration;

use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{RecordHead, kind, request};

use super::Position;
use super::group::{Group, ask};
use super::stats::SubscriberCounters;
use crate::Instant;
use crate::connect::Disconnected;
use crate::layout::Dialect;
use crate::mailbox::{Channel, MailboxError, ShortRecord, Violation};
use crate::queue::WorkQueues;
use crate::worker::{Status, Task, TaskHandle};

/// How long an idle subscriber keeps back its credit, from which the publisher knows its lag.
const CREDIT_DELAY: Duration = Duration::from_millis(10);

/// The most records that one receive passes over.
const LOOK: usize = 1024;

/// What a subscriber gets next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery<M> {
    /// The next message.
    Message {
        /// Its number.
        number: u64,
        /// The message.
        message: M,
    },
    /// These messages are lost to this subscriber.
    Gap(Range<u64>),
    /// The publisher's state, as [it gave it](super::Publisher::add_with_snapshot), just before the next message.
    Snapshot(Vec<u8>),
    /// The publisher is not the one that this subscriber [resumes from](super::SubscriberOptions::resume_from).
    /// Its numbers have nothing to do with that one's, and what that one published last is unknown.
    Restarted,
}

impl<M> Delivery<M> {
    #[inline(always)]
    pub(super) fn try_map<T, E>(
        self,
        change: impl FnOnce(M) -> Result<T, E>,
    ) -> Result<Delivery<T>, E> {
        Ok(match self {
            Self::Message { number, message } => {
                Delivery::Message { number, message: change(message)? }
            }
            Self::Gap(numbers) => Delivery::Gap(numbers),
            Self::Snapshot(bytes) => Delivery::Snapshot(bytes),
            Self::Restarted => Delivery::Restarted,
        })
    }
}

/// Where a message's bytes are, until the next receive.
pub(super) enum Place {
    Record(u16, Range<usize>),
    Held(u64),
}

/// Names the connection to the program when its group has datagrams, and when credit is overdue.
pub(super) struct Relay {
    pub task: TaskHandle,
    connection: Rc<WorkQueues>,
    /// `Some(true)` once credit is overdue.
    credit: Cell<Option<bool>>,
}

impl Task for Relay {
    fn run(&self) {
        self.connection.readiness.announce();
    }

    fn on_timer(&self, _: Instant) {
        self.credit.set(Some(true));
        self.run();
    }
}

pub(super) struct Reader<'w> {
    pub group: Option<Box<Group<'w>>>,
    pub relay: Rc<Relay>,
    pub channel: Channel,
    pub dialect: Dialect,
    pub session: u64,
    /// What the program has been given, or has resumed from.
    pub position: Option<Position>,
    /// Where the publisher began, once that is known.
    start: Option<Position>,
    /// No message before this one can be had any more.
    lost_until: u64,
    end: Option<u64>,
    has_said_done: bool,
    /// What comes before the first message.
    notices: VecDeque<Delivery<Infallible>>,
    snapshot: Vec<u8>,
    max_snapshot: usize,
    record: Box<[u8]>,
    pub counters: Arc<SubscriberCounters>,
}

impl Reader<'_> {
    pub fn new(
        channel: Channel,
        dialect: Dialect,
        (session, max_record): (u64, usize),
        (position, max_snapshot): (Option<Position>, usize),
    ) -> Self {
        let (task, connection) =
            (TaskHandle::new(channel.link.worker()), Rc::clone(channel.link.queues()));
        let relay = Rc::new(Relay { task, connection, credit: Cell::new(None) });
        relay.task.bind(&relay);
        Self {
            group: None,
            relay,
            channel,
            dialect,
            session,
            position,
            start: None,
            lost_until: 0,
            end: None,
            has_said_done: false,
            notices: VecDeque::with_capacity(2),
            snapshot: Vec::new(),
            max_snapshot,
            record: vec![0; max_record.max(size_of::<ShortRecord>())].into(),
            counters: Arc::default(),
        }
    }

    /// A message's tag and bytes.
    #[inline(always)]
    pub fn message(&self, place: Place) -> (u16, &[u8]) {
        match place {
            Place::Record(tag, at) => (tag, self.record.get(at).unwrap_or_default()),
            Place::Held(number) => self
                .group
                .as_ref()
                .and_then(|group| group.sequence.held.get(number))
                .unwrap_or_default(),
        }
    }

    /// It does not drive the worker.
    pub fn next(&mut self) -> Result<Option<Delivery<Place>>, MailboxError> {
        for _ in 0..LOOK {
            if let Some(notice) = self.notices.pop_front() {
                // Only now, so that a program which resumes earlier is told all this again.
                self.position = if self.notices.is_empty() { self.start } else { self.position };
                return notice.try_map(|never| match never {}).map(Some);
            }
            if let Some(found) = self.next_without_record()? {
                return Ok(Some(found));
            }
            let Some(at) = self.channel.receive(&mut self.record)? else {
                self.report_credit();
                return Ok(None);
            };
            match self.take_record(at) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(violation) => return Err(self.channel.reject(violation)),
            }
        }
        self.relay.run();
        Ok(None)
    }

    fn next_number(&self) -> Option<u64> {
        self.start.and(self.position).map(|position| position.next)
    }

    fn advance(&mut self, next: u64) {
        self.position = Some(Position { session: self.session, next });
    }

    fn deliver(&mut self, number: u64, message: Place) -> Delivery<Place> {
        self.advance(number.wrapping_add(1));
        self.counters.received.add(1);
        Delivery::Message { number, message }
    }

    fn gap<M>(&self, numbers: Range<u64>) -> Delivery<M> {
        self.counters.gaps.add(1);
        self.counters.missed.add(numbers.end - numbers.start);
        Delivery::Gap(numbers)
    }

    fn next_without_record(&mut self) -> Result<Option<Delivery<Place>>, MailboxError> {
        let Some(next) = self.next_number() else { return Ok(None) };
        if self.end.is_some_and(|end| next >= end) {
            self.channel.link.finish();
            self.has_said_done = self.has_said_done || ask(&mut self.channel, request::DONE, 0, 0);
            return Err(Disconnected::Closed.into());
        }
        let mut until = self.lost_until;
        if let Some(group) = &mut self.group {
            group.listen(next, (&mut self.channel, &self.dialect), &self.counters);
            if group.sequence.held.get(next).is_some() {
                return Ok(Some(self.deliver(next, Place::Held(next))));
            }
            until = group.sequence.first_held(next..until, next);
            if group.queue.queues().has_news() {
                self.relay.run();
            }
        }
        Ok((next < until).then(|| {
            self.advance(until);
            self.gap(next..until)
        }))
    }

    fn take_record(&mut self, at: Range<usize>) -> Result<Option<Delivery<Place>>, Violation> {
        let (head, body) = self
            .record
            .get(at.clone())
            .and_then(RecordHead::split_from)
            .ok_or(Violation::Record)?;
        match (head.kind, self.next_number(), u64::split_from(body).map(|(number, _)| number)) {
            (kind::MESSAGE, Some(next), _) if self.dialect.fits(head.tag, body.len()) => {
                // One that is behind came by multicast as well.
                match head.number.wrapping_sub(next as u32).cast_signed() {
                    ..0 if self.group.is_some() => {}
                    0 => {
                        self.counters.recovered.add(self.group.is_some().into());
                        return Ok(Some(
                            self.deliver(
                                next,
                                Place::Record(head.tag, at.end - body.len()..at.end),
                            ),
                        ));
                    }
                    _ => return Err(Violation::Record),
                }
            }
            (kind::SNAPSHOT, None, _) if self.snapshot.len() + body.len() > self.max_snapshot => {
                return Err(Violation::Snapshot(self.max_snapshot));
            }
            (kind::SNAPSHOT, None, _) => self.snapshot.extend_from_slice(body),
            (kind::START, None, Some(first)) => self.begin(first, head.tag != 0)?,
            (kind::MISSED, Some(_), Some(until)) => self.lost_until = self.lost_until.max(until),
            (kind::LATEST, Some(_), Some(next)) => {
                self.group.iter_mut().for_each(|group| group.sequence.correct(next))
            }
            (kind::END, Some(_), Some(end)) => {
                self.end = Some(end);
                self.group.iter_mut().for_each(|group| group.sequence.learn(end));
            }
            _ => return Err(Violation::Record),
        }
        Ok(None)
    }

    fn begin(&mut self, first: u64, has_snapshot: bool) -> Result<(), Violation> {
        match self.position {
            Some(Position { session, .. }) if session != self.session => {
                self.notices.push_back(Delivery::Restarted)
            }
            Some(Position { next, .. }) if next < first => {
                self.notices.push_back(self.gap(next..first))
            }
            Some(Position { next, .. }) if next > first => return Err(Violation::Record),
            _ => {}
        }
        if has_snapshot {
            self.notices.push_back(Delivery::Snapshot(mem::take(&mut self.snapshot)));
        }
        self.start = Some(Position { session: self.session, next: first });
        if self.notices.is_empty() {
            self.position = self.start;
        }
        Ok(())
    }

    fn report_credit(&mut self) {
        match self.relay.credit.get() {
            None if self.channel.owes_credit() => {
                self.relay.credit.set(Some(false));
                self.relay.task.set_timer(Some(self.channel.link.worker().now() + CREDIT_DELAY));
            }
            Some(true) => {
                self.relay.credit.set(None);
                self.channel.wake_peer();
            }
            _ => {}
        }
    }

    pub fn status(&self) -> Status {
        let is_due = self.next_number().is_some_and(|next| {
            let has_datagram = |group: &Group<'_>| {
                group.queue.queues().has_news() || group.sequence.held.get(next).is_some()
            };
            next < self.lost_until
                || self.end.is_some_and(|end| next >= end)
                || self.group.as_deref().is_some_and(has_datagram)
        });
        if is_due || !self.notices.is_empty() || self.relay.credit.get() == Some(true) {
            Status::Ready
        } else {
            self.channel.status()
        }
    }
}
