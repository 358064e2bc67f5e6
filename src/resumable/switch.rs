//! Which path carries a link's messages, and going on from one to the next.
//!
//! The end with the lower session chooses. It gives up the old path, and writes on the new one how many
//! messages it has. The other end then gives up the old path too, and answers with its own count. Neither
//! reads an old ring after it has counted, so nothing can arrive twice.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bluebell_layouts::resumable::{Note, verdict};

use super::backlog::Backlog;
use super::leg::{Leg, Stage};
use super::session::{Id, Meeting, Session};
use super::stats::LinkCounters;
use super::{Path, Unsettled};
use crate::Instant;
use crate::connect::Disconnected;
use crate::layout::{Dialect, Message};
use crate::mailbox::MailboxError;
use crate::stats::trace;

/// How long the ends of a new path have to recognise each other.
const MEETING: Duration = Duration::from_secs(10);

/// How long a path is kept for its last word to arrive.
const LINGER: Duration = Duration::from_millis(100);

/// The most paths at once.
const MAX_PATHS: usize = 32;

pub(super) struct Switch<'w, S, R> {
    /// One that is chosen or carrying comes first.
    pub legs: Vec<Leg<'w, S, R>>,
    pub backlog: Backlog<S>,
    /// Messages before this one can go straight to the first leg.
    pub send_until: u64,
    /// Whether the next message can be taken straight from the first leg.
    pub can_receive: bool,
    /// Messages that were rescued from a ring, and that the program has yet to take.
    pub rescued: VecDeque<R>,
    /// Those that came by earlier paths.
    received_before: u64,
    pub session: Session,
    /// What the peer understands, once it has been met.
    pub dialect: Option<Dialect>,
    pub is_closed: bool,
    /// How many messages the peer sent before it closed.
    peer_sent: Option<u64>,
    /// Whether the last usable path ended with the peer's farewell.
    has_peer_left: bool,
    pub has_peer_restarted: bool,
    pub counters: Arc<LinkCounters>,
}

impl<'w, S: Message, R: Message> Switch<'w, S, R> {
    pub fn new(own: Id, capacity: usize) -> Self {
        let backlog = Backlog::new(capacity);
        Self {
            legs: Vec::new(),
            rescued: VecDeque::with_capacity(backlog.capacity()),
            backlog,
            send_until: 0,
            can_receive: false,
            received_before: 0,
            session: Session::new(own),
            dialect: None,
            is_closed: false,
            peer_sent: None,
            has_peer_left: false,
            has_peer_restarted: false,
            counters: Arc::default(),
        }
    }

    pub fn carrier(&mut self) -> Option<&mut Leg<'w, S, R>> {
        self.legs.first_mut().filter(|leg| leg.stage == Stage::Carrying)
    }

    pub fn has_path(&self) -> bool {
        self.legs.iter().any(Leg::is_usable)
    }

    /// Whether a receive might find a message.
    pub fn has_input(&self) -> bool {
        let has_input = |leg: &Leg<'w, S, R>| {
            leg.stage == Stage::Carrying && leg.path.mailbox.channel.has_record()
        };
        !self.rescued.is_empty() || self.legs.first().is_some_and(has_input)
    }

    fn received(&mut self) -> u64 {
        self.received_before + self.carrier().map_or(0, |leg| leg.channel().received())
    }

    pub fn check_peer(&self) -> Result<(), MailboxError> {
        if self.has_peer_restarted { Err(MailboxError::PeerRestarted) } else { Ok(()) }
    }

    /// Why no message can be sent, if that is so for good.
    pub fn check_output(&self) -> Result<(), MailboxError> {
        self.check_peer()?;
        if self.is_closed || self.is_over() { Err(Disconnected::Closed.into()) } else { Ok(()) }
    }

    /// Why no message will come, for a receive that found none.
    pub fn check_input(&mut self) -> Result<(), MailboxError> {
        self.check_peer()?;
        if Some(self.received()) == self.peer_sent {
            Err(Disconnected::Closed.into())
        } else {
            Ok(())
        }
    }

    /// Whether the peer has closed, had all its messages taken, and left.
    pub fn is_over(&self) -> bool {
        self.has_peer_left && self.peer_sent == Some(self.received_before) && !self.has_path()
    }

    /// Whether the peer has every message, and knows that no more will follow.
    pub fn is_settled(&mut self) -> bool {
        let knows = |leg: &mut Leg<'w, S, R>| {
            leg.path.notes.has_close_arrived(&leg.path.mailbox.channel.link)
        };
        self.backlog.acknowledged == self.backlog.next
            && (self.has_peer_left || !self.session.has_peer() || self.carrier().is_some_and(knows))
    }

    pub fn add(&mut self, path: Path<'w, S, R>, call: Option<usize>, now: Instant) {
        self.legs.push(Leg::new(path, call, now + MEETING));
        if self.legs.iter().filter(|leg| leg.stage != Stage::Dead).count() > MAX_PATHS {
            let is_spare = |leg: &Leg<'w, S, R>| !leg.is_usable() && leg.stage != Stage::Dead;
            self.legs.iter().position(is_spare).into_iter().for_each(|index| self.give_up(index));
        }
    }

    /// Hears every path, chooses one if that is this end's to do, and tells the peer.
    pub fn advance(&mut self, now: Instant, keeps_standby: bool) {
        for index in 0..self.legs.len() {
            // The peer's last note may be the one that matters, so it is read after the path's end is known.
            let health = self.legs[index].check();
            if let Some(note) = self.legs[index].hear() {
                self.take_note(index, &note, health.is_ok(), now);
            }
            let leg = &self.legs[index];
            let is_awaited = self.has_peer_restarted && matches!(leg.stage, Stage::New(_));
            if health.is_err() && leg.is_usable() {
                trace!(warn, generation = leg.generation, ?health, "a link has lost a path");
                self.counters.paths_lost.add(1);
                self.has_peer_left = health == Err(Disconnected::PeerAborted);
            }
            if health.is_err() || (leg.deadline().is_some_and(|until| now >= until) && !is_awaited)
            {
                self.give_up(index);
            }
        }
        if let Some(index) = self.busy() {
            self.legs.swap(0, index);
        } else if let Some(index) = self
            .legs
            .iter()
            .position(|leg| leg.stage == Stage::Standby)
            .filter(|_| self.session.leads())
        {
            self.session.generation += 1;
            self.legs.swap(0, index);
            let leg = &mut self.legs[0];
            (leg.stage, leg.generation, leg.reported) =
                (Stage::Chosen, self.session.generation, self.received_before);
        }
        if !keeps_standby && self.carrier().is_some() {
            for leg in
                self.legs.iter_mut().filter(|leg| leg.stage == Stage::Standby && leg.call.is_some())
            {
                leg.channel().link.say_gone_now();
                leg.stage = Stage::Leaving(now + LINGER);
            }
        }
        self.acknowledge_close();
        let closed = if self.is_closed { self.backlog.next + 1 } else { 0 };
        self.legs.iter_mut().for_each(|leg| leg.tell(&self.session, closed));
        self.transmit();
        self.can_receive = self.rescued.is_empty() && self.carrier().is_some();
    }

    fn take_note(&mut self, index: usize, note: &Note, is_healthy: bool, now: Instant) {
        if let Stage::New(_) = self.legs[index].stage {
            let (is_answer, has_path) =
                (self.legs[index].channel().link.is_initiator(), self.has_path());
            // A caller that has gone is no evidence of anything, but an answer is.
            if self.has_peer_restarted || !(is_answer || is_healthy) {
                return;
            }
            match self.session.meet(note, is_answer, has_path) {
                Meeting::Peer => self.welcome(index),
                Meeting::Refuse(verdict) => return self.refuse(index, verdict, now),
                Meeting::Restarted => {
                    self.has_peer_restarted = true;
                    self.counters.restarts.add(1);
                    return if is_answer {
                        self.give_up(index)
                    };
                }
            }
        }
        if !self.legs[index].is_usable() {
            return;
        }
        if !self.session.is_from_peer(note) {
            return self.refuse(index, verdict::STRANGER, now);
        }
        self.peer_sent = self.peer_sent.or(note.closed.checked_sub(1));
        let (generation, leads) = (self.session.generation, self.session.leads());
        match self.legs[index].stage {
            Stage::Standby if !leads && note.generation > generation && is_healthy => {
                self.carry(index, note, now)
            }
            // The leader has given it up for a later one.
            Stage::Standby if note.generation != 0 => self.give_up(index),
            Stage::Chosen if note.generation == generation => self.carry(index, note, now),
            Stage::Carrying if note.received <= self.transmitted() => {
                self.backlog.acknowledged = self.backlog.acknowledged.max(note.received);
            }
            _ => {}
        }
        if note.lost >= self.session.generation {
            self.give_up_carrier();
        }
    }

    fn welcome(&mut self, index: usize) {
        let leg = &mut self.legs[index];
        leg.stage = Stage::Standby;
        self.has_peer_left = false;
        // Less could wait for credit that the peer keeps back.
        self.backlog.grow(leg.channel().slots());
        self.dialect.get_or_insert_with(|| leg.path.mailbox.outbound().clone());
    }

    fn refuse(&mut self, index: usize, verdict: u64, now: Instant) {
        trace!(warn, verdict, "a link's path is refused");
        self.counters.paths_refused.add(1);
        self.retire(index);
        self.legs[index].stage = Stage::Refused(verdict, now + LINGER);
    }

    fn busy(&self) -> Option<usize> {
        self.legs.iter().position(|leg| matches!(leg.stage, Stage::Chosen | Stage::Carrying))
    }

    /// No path has carried this message, or a later one.
    fn transmitted(&self) -> u64 {
        let carrier = self.legs.iter().find(|leg| leg.stage == Stage::Carrying);
        carrier
            .map_or(0, |leg| leg.first + leg.path.mailbox.channel.sent())
            .max(self.backlog.transmitted)
    }

    /// Goes on over a path, from the place that the peer's `note` names.
    fn carry(&mut self, index: usize, note: &Note, now: Instant) {
        if !(self.backlog.acknowledged..=self.transmitted()).contains(&note.received) {
            return self.refuse(index, verdict::POSITION, now);
        }
        self.busy().into_iter().filter(|&old| old != index).for_each(|old| self.give_up(old));
        (self.session.generation, self.backlog.acknowledged) = (note.generation, note.received);
        self.counters.switches.add(1);
        self.counters.resent.add(self.backlog.transmitted - note.received);
        let leg = &mut self.legs[index];
        (leg.stage, leg.generation, leg.first, leg.reported) =
            (Stage::Carrying, note.generation, note.received, self.received_before);
    }

    fn give_up_carrier(&mut self) {
        self.busy().into_iter().for_each(|index| self.give_up(index));
    }

    pub fn give_up(&mut self, index: usize) {
        self.retire(index);
        self.legs[index].stage = Stage::Dead;
    }

    /// Takes stock of a path that is to carry nothing more.
    fn retire(&mut self, index: usize) {
        if self.legs[index].stage == Stage::Carrying {
            self.backlog.transmitted = self.transmitted();
            // They would be sent again, but not by a peer that has died.
            self.rescue(index);
            let leg = &mut self.legs[index];
            self.received_before += leg.channel().received();
            self.backlog.acknowledged =
                self.backlog.acknowledged.max(leg.first + leg.channel().taken());
        }
        if self.busy() == Some(index) {
            (self.session.lost, self.send_until, self.can_receive) =
                (self.session.generation, 0, false);
        }
    }

    fn rescue(&mut self, index: usize) {
        while self.rescued.len() < self.rescued.capacity()
            && let Ok(Some(message)) = self.legs[index].path.mailbox.take()
        {
            self.rescued.push_back(message);
        }
    }

    /// A peer that has closed waits to hear that its messages are safe, whether or not the program reads.
    fn acknowledge_close(&mut self) {
        if self.peer_sent.is_some() && self.carrier().is_some() {
            self.rescue(0);
            let received = self.received();
            if self.peer_sent == Some(received) {
                self.legs[0].reported = received;
            }
        }
    }

    /// Takes in acknowledgements, and sends what waits.
    pub fn transmit(&mut self) {
        self.send_until = 0;
        let Some(leg) = self.legs.first_mut().filter(|leg| leg.stage == Stage::Carrying) else {
            return;
        };
        self.backlog.acknowledged =
            self.backlog.acknowledged.max(leg.first + leg.channel().taken());
        let mut waiting =
            self.backlog.messages(leg.first + leg.channel().sent()..self.backlog.next);
        if waiting.all(|message| leg.path.mailbox.put(message).is_ok()) && !self.is_closed {
            self.send_until = self.backlog.room_until();
        }
    }

    /// Forgets the peer, and becomes `own`.
    pub fn start_over(&mut self, own: Id) -> Unsettled<S> {
        for index in 0..self.legs.len() {
            let leg = &mut self.legs[index];
            // A caller that waits has been told nothing yet.
            if !matches!(leg.stage, Stage::New(_)) || leg.channel().link.is_initiator() {
                self.give_up(index);
            }
        }
        (self.session, self.dialect, self.peer_sent, self.received_before) =
            (Session::new(own), None, None, 0);
        (self.is_closed, self.has_peer_left, self.has_peer_restarted) = (false, false, false);
        self.backlog.clear()
    }
}
