//! Flow control. A credit is the count of slots that a receiver has released.
//!
//! Every record carries its sender's credit. When there is no record to carry it, credit goes alone
//! after a quarter of the ring: as an immediate to an end that may be asleep, otherwise into a word
//! that the end polls. Neither needs a slot, and a blocked sender also reads the credit in records
//! that it has not received yet, so credit is never stuck behind anything.

use bluebell_layouts::mailbox::{CREDIT_MASK, CreditWord, Framing, Header, IMMEDIATE_IS_CREDIT};

use super::channel::Channel;
use super::inbox::Found;
use super::ring::{Cursor, MAX_SLOTS};
use super::{MailboxError, Violation};
use crate::connect::Disconnected;
use crate::{Inline, op};

/// Unread records are searched at least this often, in slots sent, so that the credit in them never
/// grows old enough to pass for new when its 24 bits wrap.
const SEARCH_INTERVAL: u64 = 2 * MAX_SLOTS as u64;

/// It changes whenever a record is sent or received, or credit is taken in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    sent: u64,
    received: u64,
    granted: u64,
    announced: Option<u64>,
}

/// Why a send was answered "full", until the sender has been told to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// For want of credit, when this much had been granted.
    Credit(u64),
    /// A full send queue empties without any completion that is certain to wake us.
    Queue,
}

#[derive(Debug)]
pub(super) struct Ledger {
    /// The credit that the peer was last sent.
    pub(super) reported: u64,
    /// How much more may be released before credit must go alone.
    step: u64,
    /// A release that stays below this position neither ends the lap nor makes credit due.
    pub(super) quiet_until: u64,
    /// The header of the record received last, for the credit in it.
    pub(super) latest: u64,
    /// The newest credit that came as an immediate and has not been applied.
    pub(super) announced: Option<u64>,
    /// How many slots the peer is known to have released.
    granted: u64,
    /// Whether the last look for credit found too little.
    blocked: bool,
    pub(super) refusal: Option<Refusal>,
    /// The credit word as it was last applied.
    word: u64,
    /// The number of the last credit word sent.
    update: u8,
    /// The credit in records before this one has been applied.
    searched: Cursor,
    /// How many records lie before `searched`.
    searched_records: u64,
    search_due: u64,
}

impl Ledger {
    pub(super) fn new(step: u64) -> Self {
        Self {
            reported: 0,
            step,
            quiet_until: step,
            latest: 0,
            announced: None,
            granted: 0,
            blocked: false,
            refusal: None,
            word: 0,
            update: 0,
            searched: Cursor::FIRST,
            searched_records: 0,
            search_due: SEARCH_INTERVAL,
        }
    }

    /// Whether credit may have come since it was last looked for, alone or in one of the `received`
    /// records.
    fn may_have_more(&self, received: u64) -> bool {
        self.announced.is_some() || self.searched_records < received
    }

    /// Applies a credit, given that `filled` slots have been sent in all.
    fn apply(&mut self, credit: u64, filled: u64) -> Result<(), Violation> {
        let gain = credit.wrapping_sub(self.granted) & CREDIT_MASK;
        let age = self.granted.wrapping_sub(credit) & CREDIT_MASK;
        if gain <= filled - self.granted {
            self.granted += gain;
        } else if age > self.granted.min(CREDIT_MASK / 2) {
            // Credit comes by two routes, so an old one is normal. This one never was true.
            return Err(Violation::Credit(credit));
        }
        Ok(())
    }
}

impl Channel<'_> {
    #[inline(always)]
    pub(super) fn owes_credit(&self) -> bool {
        self.inbox.position - self.ledger.reported >= self.ledger.step
    }

    /// Whether the last send found too little credit, and none has been taken in since.
    pub(super) fn awaits_credit(&self) -> bool {
        self.ledger.blocked && !self.ledger.may_have_more(self.counters.received.get())
    }

    /// Whether a send that was refused is worth trying again. It says so once.
    #[inline]
    pub(super) fn take_news_for_sender(&mut self) -> bool {
        let Some(refusal) = self.ledger.refusal else { return false };
        let is_news = refusal != Refusal::Credit(self.ledger.granted)
            || self.ledger.may_have_more(self.counters.received.get());
        self.ledger.refusal.take_if(|_| is_news).is_some()
    }

    pub(super) fn traffic(&self) -> Traffic {
        Traffic {
            sent: self.outbox.position,
            received: self.inbox.position,
            granted: self.ledger.granted,
            announced: self.ledger.announced,
        }
    }

    /// What a release does on reaching `quiet_until`.
    #[cold]
    #[inline(never)]
    pub(super) fn finish_release(&mut self) {
        self.inbox.lap.reach(self.inbox.position, &self.inbox.geometry);
        let is_reported = !self.owes_credit() || self.offer_credit(true);
        let due =
            if is_reported { self.ledger.reported } else { self.inbox.position } + self.ledger.step;
        self.ledger.quiet_until = self.inbox.lap.ends.min(due);
        if !is_reported {
            self.report_credit();
        }
    }

    /// Sends credit alone. If the queue refuses it, it stays owed and the next poll tries again.
    #[inline(never)]
    pub(super) fn report_credit(&mut self) {
        if !self.offer_credit(false) {
            self.ledger.quiet_until = 0;
        }
    }

    /// Whether the queue took the credit. If `at_once`, it is asked to do only what needs no thought.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn offer_credit(&mut self, at_once: bool) -> bool {
        let (released, update) = (self.inbox.position, self.ledger.update.wrapping_add(1));
        let queue = &mut self.link.queue;
        let posted = if self.outbox.geometry.framing == Framing::Immediate {
            let immediate = IMMEDIATE_IS_CREDIT | (released & CREDIT_MASK) as u32;
            let work = op::write((), self.outbox.target(0, 0)).immediate(immediate);
            if at_once { queue.post_at_once(work) } else { queue.post(work).is_ok() }
        } else {
            let word = CreditWord::encode(released, update).to_le_bytes();
            let work = op::write(Inline(&word), self.outbox.target(0, word.len()));
            if at_once { queue.post_at_once(work) } else { queue.post(work).is_ok() }
        };
        if posted {
            (self.ledger.reported, self.ledger.update) = (released, update);
            self.counters.credit_writes.add(1);
        }
        posted
    }

    /// Succeeds if `slots` more slots may be filled.
    #[inline(always)]
    pub(super) fn reserve(&mut self, slots: usize) -> Result<(), MailboxError> {
        let end = self.outbox.position + slots as u64;
        if end <= self.outbox.limit() { Ok(()) } else { self.find_credit(end) }
    }

    /// Raises the limit as far as the peer allows, and succeeds if that reaches `end`.
    #[cold]
    #[inline(never)]
    pub(super) fn find_credit(&mut self, end: u64) -> Result<(), MailboxError> {
        self.check()?;
        if self.closing {
            return Err(Disconnected::Closed.into());
        }
        if self.owes_credit() {
            self.report_credit();
        }
        if self.inbox.geometry.framing == Framing::Immediate {
            self.drain_completions()?;
        }
        self.collect_credit(end).map_err(|violation| self.reject(violation))?;
        self.outbox.set_limit(self.ledger.granted + self.outbox.geometry.slots);
        self.ledger.blocked = end > self.outbox.limit();
        if self.ledger.blocked {
            self.ledger.refusal.get_or_insert(Refusal::Credit(self.ledger.granted));
            self.counters.credit_stalls.add(1);
            return Err(MailboxError::Full);
        }
        Ok(())
    }

    fn collect_credit(&mut self, end: u64) -> Result<(), Violation> {
        let Self { ledger, inbox, outbox, counters, .. } = self;
        let filled = outbox.position;
        if let Some(credit) = ledger.announced.take() {
            ledger.apply(credit, filled)?;
        }
        let word = inbox.credit_word();
        if let Some(credit) = CreditWord::decode(word).filter(|_| word != ledger.word) {
            ledger.word = word;
            ledger.apply(credit, filled)?;
        }
        let received = counters.received.get();
        if ledger.searched_records < received {
            (ledger.searched, ledger.searched_records) = (inbox.next(), received);
            ledger.apply(Header::credit_of(ledger.latest), filled)?;
        }
        if end <= ledger.granted + outbox.geometry.slots && filled < ledger.search_due {
            return Ok(());
        }

        ledger.search_due = filled + SEARCH_INTERVAL;
        let polled = inbox.geometry.framing != Framing::Immediate;
        while ledger.searched.position < inbox.position + inbox.geometry.slots
            && (polled || ledger.searched_records < received + inbox.announced)
            && let Found::Whole { header } = inbox.examine(ledger.searched)?
        {
            ledger.apply(Header::credit_of(header), filled)?;
            let slots = inbox.geometry.slots_for(Header::len_of(header));
            ledger.searched.advance(slots, &inbox.geometry);
            ledger.searched_records += 1;
        }
        Ok(())
    }
}
