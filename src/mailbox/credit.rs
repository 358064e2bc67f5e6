//! Flow control. A credit is the count of slots that a receiver has released.
//!
//! Every record carries its sender's credit. When there is no record to carry it, credit goes alone
//! after a quarter of the ring: as an immediate to an end that may be asleep, otherwise into a word
//! that the end polls. Neither needs a slot, and a blocked sender also reads the credit in records
//! that it has not received yet, so credit is never stuck behind anything.

use core::cell::Cell;

use bluebell_layouts::mailbox::{CREDIT_MASK, CreditWord, Framing, Header, IMMEDIATE_IS_CREDIT};

use super::channel::Channel;
use super::inbox::Found;
use super::ring::{MAX_SLOTS, Place};
use super::{MailboxError, Occupancy, Violation};
use crate::backend::ShortWrite;
use crate::connect::{Disconnected, SmallWrite};
use crate::{Inline, op};

/// Unread records are searched at least this often, in slots sent, so that the credit in them never
/// grows old enough to pass for new when its 24 bits wrap.
const SEARCH_INTERVAL: u64 = 2 * MAX_SLOTS as u64;

/// Why a send was answered "full" or a close is not over, until the sender has been told to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// For want of credit, when this much had been granted.
    Credit(u64),
    /// For want of room in the send queue.
    Queue,
    /// The worker is carrying on a close.
    Close,
}

#[derive(Debug)]
pub(super) struct CreditWindow {
    /// The credit that the peer was last sent.
    pub(super) reported: u64,
    /// How much more may be released before credit must go alone.
    step: u64,
    /// The header of the record received last, for the credit in it.
    pub(super) latest: u64,
    /// The newest credit that came as an immediate and has not been applied.
    pub(super) announced: Option<u64>,
    /// How many slots the peer is known to have released.
    granted: u64,
    pub(super) refusal: Cell<Option<Refusal>>,
    /// The credit word as it was last applied.
    word: u64,
    /// The number of the last credit word sent.
    update: u8,
    /// The credit in records before this one has been applied.
    searched: Place,
    /// How many records lie before `searched`.
    searched_records: u64,
    search_due: u64,
}

impl CreditWindow {
    pub(super) fn new(step: u64) -> Self {
        Self {
            reported: 0,
            step,
            latest: 0,
            announced: None,
            granted: 0,
            refusal: Cell::new(None),
            word: 0,
            update: 0,
            searched: Place::FIRST,
            searched_records: 0,
            search_due: SEARCH_INTERVAL,
        }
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

impl Channel {
    /// Whether a send that was refused is worth trying again. It says so once.
    #[inline]
    pub(crate) fn take_news_for_sender(&self) -> bool {
        self.has_news_for_sender() && self.credit_window.refusal.take().is_some()
    }

    #[inline]
    pub(crate) fn has_news_for_sender(&self) -> bool {
        self.credit_window.refusal.get().is_some_and(|refusal| self.may_have_room(refusal))
    }

    #[cold]
    fn may_have_room(&self, refusal: Refusal) -> bool {
        let window = &self.credit_window;
        match refusal {
            _ if self.qp.has_failed() => true,
            Refusal::Queue => !self.qp.send.is_still_full(),
            Refusal::Close => self.link.has_news_of_close(),
            Refusal::Credit(granted) => {
                granted != window.granted
                    || window.announced.is_some()
                    || window.searched_records < self.counters.received.get() + self.inbox.announced
                    || self.qp.receive.has_backlog()
                    || (self.is_polled() && self.inbox.credit_word() != window.word)
            }
        }
    }

    /// Notes that a send was answered "full". The next release leaves the fast path, since the credit in
    /// its record is news to whoever waits to send.
    pub(super) fn note_refusal(&mut self, refusal: Refusal) {
        let window = &mut self.credit_window;
        let earlier = window.refusal.get().filter(|_| refusal != Refusal::Queue);
        window.refusal.set(earlier.or(Some(refusal)));
        self.inbox.cursor.halt();
    }

    /// Tells whoever waits to send that credit may have come.
    #[inline]
    pub(super) fn credit_taken_in(&self) {
        if self.credit_window.refusal.get().is_some() {
            self.qp.readiness.announce();
        }
    }

    /// What a release does where the cursor stops: at the lap's end, when credit is due, or for a blocked sender.
    #[cold]
    #[inline(never)]
    pub(super) fn finish_release(&mut self) {
        self.inbox.lap.reach(self.inbox.position, &self.inbox.geometry);
        if self.inbox.position - self.credit_window.reported >= self.credit_window.step {
            self.report_credit();
        }
        self.inbox.stop_at(self.credit_window.reported + self.credit_window.step);
        self.credit_taken_in();
    }

    pub(crate) fn owes_credit(&self) -> bool {
        self.credit_window.reported != self.inbox.position
    }

    /// Sends its credit, new or not, which wakes a peer that sleeps.
    pub(crate) fn wake_peer(&mut self) {
        self.report_credit();
    }

    /// How many records the peer is known to have taken. Each fills at least one slot.
    pub(crate) fn taken(&mut self) -> u64 {
        // A violation is kept, and the next receive reports it.
        let _ = self.take_in_credit(u64::MAX);
        self.sent().saturating_sub(self.outbox.position - self.credit_window.granted)
    }

    /// Sends credit alone, or has the worker do so once the send queue has room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn report_credit(&mut self) {
        let (released, window) = (self.inbox.position, &mut self.credit_window);
        window.reported = released;
        // Credit that has not gone yet must not land after this, and so gives up its number to it.
        if !self.link.cancel_deferred() {
            window.update = window.update.wrapping_add(1);
            self.counters.credit_writes.add(1);
        }
        if self.outbox.geometry.framing == Framing::Immediate {
            let value = IMMEDIATE_IS_CREDIT | (released & CREDIT_MASK) as u32;
            self.write_small(SmallWrite::Immediate(self.outbox.target(0, 0), value));
        } else {
            let word = CreditWord::encode(released, window.update).to_le_bytes();
            self.write_small(SmallWrite::Word(self.outbox.target(0, word.len()), word));
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write_small(&self, write: SmallWrite) {
        let (bytes, to, immediate): (&[u8], _, _) = match &write {
            SmallWrite::Immediate(to, value) => (&[], *to, Some(*value)),
            SmallWrite::Word(to, word) => (word, *to, None),
        };
        if self.qp.send.try_write(ShortWrite { parts: [bytes, &[], &[]], to, immediate }).is_none()
        {
            self.post_or_defer(write);
        }
    }

    #[inline(never)]
    fn post_or_defer(&self, write: SmallWrite) {
        let send = &self.qp.send;
        let posted = match write {
            SmallWrite::Immediate(to, value) => send.post(op::write((), to).immediate(value)),
            SmallWrite::Word(to, word) => send.post(op::write(Inline(&word), to)),
        };
        if posted.is_err() {
            self.link.defer(write);
        }
    }

    /// Succeeds if `slots` more slots may be filled.
    #[inline(always)]
    pub(super) fn reserve(&mut self, slots: usize) -> Result<(), MailboxError> {
        let end = self.outbox.position + slots as u64;
        if end <= self.outbox.limit() { Ok(()) } else { self.find_credit(end) }
    }

    /// Whether the peer's ring has room for a record of `len` bytes.
    pub(crate) fn has_room(&mut self, len: usize) -> Result<bool, MailboxError> {
        match self.reserve(self.outbox.geometry.slots_for(len)) {
            Err(MailboxError::Full) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Raises the limit as far as the peer allows, and succeeds if that reaches `end`.
    #[cold]
    #[inline(never)]
    pub(super) fn find_credit(&mut self, end: u64) -> Result<(), MailboxError> {
        self.check()?;
        if self.closing {
            return Err(Disconnected::Closed.into());
        }
        self.take_in_credit(end)?;
        self.outbox.set_limit(self.credit_window.granted + self.outbox.geometry.slots);
        if end > self.outbox.limit() {
            self.note_refusal(Refusal::Credit(self.credit_window.granted));
            self.counters.credit_stalls.add(1);
            return Err(MailboxError::Full);
        }
        Ok(())
    }

    pub(super) fn occupancy(&mut self) -> Occupancy {
        // A violation is kept, and the next receive reports it.
        let _ = self.take_in_credit(u64::MAX);
        let (window, slots) = (&self.credit_window, self.outbox.geometry.slots);
        Occupancy {
            waiting: window.searched_records.saturating_sub(self.counters.received.get()) as usize,
            unreleased: (self.outbox.position - window.granted) as usize,
            slots: slots as usize,
        }
    }

    /// Takes in the credit that has come, and looks through waiting records for more unless that reaches `end`.
    #[inline(always)]
    fn take_in_credit(&mut self, end: u64) -> Result<(), MailboxError> {
        if self.inbox.geometry.framing == Framing::Immediate {
            let announced = self.inbox.announced;
            self.drain_completions()?;
            if self.inbox.announced > announced {
                // A sender does not look at records, so the program has yet to hear of them.
                self.qp.readiness.raise_event();
            }
        }
        self.collect_credit(end).map_err(|violation| self.reject(violation))
    }

    fn collect_credit(&mut self, end: u64) -> Result<(), Violation> {
        let Self { credit_window, inbox, outbox, counters, .. } = self;
        let filled = outbox.position;
        if let Some(credit) = credit_window.announced.take() {
            credit_window.apply(credit, filled)?;
        }
        let word = inbox.credit_word();
        if let Some(credit) = CreditWord::decode(word).filter(|_| word != credit_window.word) {
            credit_window.word = word;
            credit_window.apply(credit, filled)?;
        }
        let received = counters.received.get();
        if credit_window.searched_records < received {
            (credit_window.searched, credit_window.searched_records) = (inbox.next(), received);
            credit_window.apply(Header::credit_of(credit_window.latest), filled)?;
        }
        if end <= credit_window.granted + outbox.geometry.slots && filled < credit_window.search_due
        {
            return Ok(());
        }

        credit_window.search_due = filled + SEARCH_INTERVAL;
        let polled = inbox.geometry.framing != Framing::Immediate;
        while credit_window.searched.position < inbox.position + inbox.geometry.slots
            && (polled || credit_window.searched_records < received + inbox.announced)
            && let Found::Whole { header } = inbox.examine(credit_window.searched)?
        {
            credit_window.apply(Header::credit_of(header), filled)?;
            let slots = inbox.geometry.slots_for(inbox.geometry.len_of(header));
            credit_window.searched.advance(slots, &inbox.geometry);
            credit_window.searched_records += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_credit_is_ignored_and_a_false_one_refused_after_the_count_has_wrapped_too() {
        for granted in [10, 3 * CREDIT_MASK] {
            let mut window = CreditWindow { granted, ..CreditWindow::new(1) };
            let mut apply = |credit: u64| window.apply(credit & CREDIT_MASK, granted + 5).is_ok();
            assert_eq!(
                [granted - 10, granted + 6, granted + 5].map(&mut apply),
                [true, false, true]
            );
            assert_eq!(window.granted, granted + 5);
        }
    }
}
