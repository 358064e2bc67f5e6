//! One subscriber, as its publisher serves it from the history.

use alloc::sync::Arc;

use bluebell_layouts::Layout;
use bluebell_layouts::broadcast::{BroadcastRequest, RecordHead, kind, request};

use super::Slow;
use super::history::History;
use super::stats::PublisherCounters;
use crate::connect::Disconnected;
use crate::mailbox::{Channel, MailboxError, ShortRecord, Violation};

/// The most requests and recovered messages in one turn, so that asking for ever holds nobody else up.
const RECOVERY_TURN: usize = 32;

/// What has been published.
#[derive(Clone, Copy)]
pub(super) struct Published<'a> {
    pub history: &'a History,
    /// The next message's number.
    pub next: u64,
    pub is_closed: bool,
    pub counters: &'a PublisherCounters,
}

impl Published<'_> {
    pub fn oldest(&self) -> u64 {
        self.next.saturating_sub(self.history.capacity())
    }
}

/// How a turn left a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// It has been sent all that it is owed.
    Served,
    /// There is more, which it has room for.
    Unfinished,
}

pub(super) struct Member {
    pub channel: Channel,
    /// The next message to send it.
    pub cursor: u64,
    /// It is owed those before this one, or all of them until it joins the group.
    until: Option<u64>,
    pub slow: Slow,
    /// Until its start has been sent: its snapshot, and how much of that has been.
    start: Option<(Option<Arc<[u8]>>, usize)>,
    /// It has asked for messages that do not exist.
    is_misled: bool,
    has_end: bool,
}

impl Member {
    pub fn new(channel: Channel, first: u64, snapshot: Option<Arc<[u8]>>, slow: Slow) -> Self {
        Self {
            channel,
            cursor: first,
            until: None,
            slow,
            start: Some((snapshot, 0)),
            is_misled: false,
            has_end: false,
        }
    }

    /// Whether its connection carries every message.
    pub fn is_connected(&self) -> bool {
        self.until.is_none()
    }

    /// What goes before a message in its record.
    #[inline(always)]
    pub fn head(number: u64, tag: u16) -> [u8; 8] {
        zerocopy::transmute!(RecordHead { number: number as u32, tag, kind: kind::MESSAGE })
    }

    pub fn send(&mut self, number: u64, tag: u16, message: &[u8]) -> Result<(), MailboxError> {
        self.channel.send(&Self::head(number, tag), message)
    }

    fn tell(&mut self, kind: u16, tag: u16, body: &[u8]) -> Result<(), MailboxError> {
        self.channel.send(RecordHead { number: 0, tag, kind }.bytes(), body)
    }

    /// Sends what it is owed, and takes its requests one at a time. Those that wait stay in its ring, which
    /// bounds them. `Full` means that it has no room, and `Closed` that it needs nothing more.
    pub fn turn(&mut self, published: Published<'_>) -> Result<Turn, MailboxError> {
        self.send_start()?;
        if self.is_connected() {
            // Most turns are for credit alone.
            self.channel.take_in_completions();
            if self.channel.has_input() {
                self.take_request(published)?;
            }
        }
        if self.is_connected() {
            // Its ring bounds this.
            while self.cursor < published.next {
                self.send_next(published)?;
            }
            self.send_end(published)?;
            if self.has_end {
                let sent = self.channel.finish_sending();
                return if self.channel.link.poll_close(sent)? {
                    Err(Disconnected::Closed.into())
                } else {
                    Ok(Turn::Served)
                };
            }
            return Ok(if self.channel.has_input() { Turn::Unfinished } else { Turn::Served });
        }
        for _ in 0..RECOVERY_TURN {
            if Some(self.cursor) < self.until {
                self.send_next(published)?;
            } else if self.is_misled {
                self.tell(kind::LATEST, 0, published.next.bytes())?;
                self.is_misled = false;
            } else if !self.take_request(published)? {
                return self.send_end(published).map(|()| Turn::Served);
            }
        }
        Ok(Turn::Unfinished)
    }

    fn send_start(&mut self) -> Result<(), MailboxError> {
        let Some((snapshot, sent)) = &mut self.start else { return Ok(()) };
        let head = RecordHead { number: 0, tag: 0, kind: kind::SNAPSHOT };
        let rest = snapshot.as_deref().and_then(|bytes| bytes.get(*sent..)).unwrap_or_default();
        for part in rest.chunks(self.channel.max_record() - size_of::<RecordHead>()) {
            self.channel.send(head.bytes(), part)?;
            *sent += part.len();
        }
        let (tag, first) = (snapshot.is_some().into(), self.cursor);
        self.tell(kind::START, tag, first.bytes())?;
        self.start = None;
        Ok(())
    }

    fn send_next(&mut self, published: Published<'_>) -> Result<(), MailboxError> {
        if let Some((tag, message)) = published.history.get(self.cursor) {
            self.send(self.cursor, tag, message)?;
            self.cursor += 1;
            published.counters.caught_up.add(1);
        } else {
            let first = published.oldest().min(self.until.unwrap_or(u64::MAX));
            self.tell(kind::MISSED, 0, first.bytes())?;
            published.counters.missed.add(first - self.cursor);
            self.cursor = first;
        }
        Ok(())
    }

    fn send_end(&mut self, published: Published<'_>) -> Result<(), MailboxError> {
        if published.is_closed && !self.has_end {
            self.tell(kind::END, 0, published.next.bytes())?;
            self.has_end = true;
        }
        Ok(())
    }

    /// False if there is none.
    fn take_request(&mut self, published: Published<'_>) -> Result<bool, MailboxError> {
        let mut record: ShortRecord = [0; _];
        let Some(at) = self.channel.receive(&mut record)? else { return Ok(false) };
        match record.get(at).and_then(BroadcastRequest::split_from) {
            // One that has the end is being closed, and has been sent everything.
            Some((BroadcastRequest { kind: request::JOINED | request::RECOVER, .. }, _))
                if self.has_end && self.is_connected() => {}
            Some((BroadcastRequest { kind: request::JOINED, .. }, _)) if self.is_connected() => {
                self.until = Some(published.next)
            }
            Some((BroadcastRequest { kind: request::RECOVER, from, until }, _))
                if !self.is_connected() =>
            {
                (self.cursor, self.until) = (from, Some(until.min(published.next)));
                self.is_misled = until > published.next;
                published.counters.recoveries.add(1);
            }
            Some((BroadcastRequest { kind: request::DONE, .. }, _)) => {
                return Err(Disconnected::Closed.into());
            }
            _ => return Err(self.channel.reject_at_once(Violation::Record)),
        }
        Ok(true)
    }
}
