//! Sending. A short record goes inline; others go by way of the mirror.

use core::ops::Range;

use bluebell_layouts::mailbox::{Framing, checksum};

use super::MailboxError;
use super::channel::Channel;
use super::ring::{Place, SHORT};
use crate::{Batch, Inline, RemoteSpan, op};

/// The most inline bytes of a WRITE whose WQE fits a 256-byte BlueFlame half.
pub(super) const MAX_INLINE: usize = 220;

/// A record to be sent.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    /// Its kind in a set, and otherwise zero.
    pub tag: u16,
    /// They travel end to end.
    pub parts: [&'a [u8]; 2],
}

impl Record<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }
}

/// Records that lie end to end in the ring, and so travel in one WRITE.
#[derive(Clone, Debug)]
struct RecordRun {
    bytes: Range<usize>,
    records: u32,
    /// Where the record after them goes.
    next: Place,
}

impl Channel {
    /// Sends `head` and `body` as one record, whose length the caller has checked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send(&mut self, head: &[u8], body: &[u8]) -> Result<(), MailboxError> {
        self.send_tagged(None, head, body).map(drop)
    }

    /// Also gives how many records have been sent, with this one. A set's record has a `tag`, and its bytes are
    /// counted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send_tagged(
        &mut self,
        tag: Option<u16>,
        head: &[u8],
        body: &[u8],
    ) -> Result<u64, MailboxError> {
        if head.len() + body.len() > SHORT {
            return self.send_long(tag, [head, body]);
        }
        self.send_short::<false>(tag, head, body)
    }

    /// The fast path of [`send`](Self::send) alone, which calls nothing and so suits a tight loop. False means that
    /// it does not apply, and that nothing was done.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send_if_clear(&mut self, head: &[u8], body: &[u8]) -> bool {
        head.len() + body.len() <= SHORT && self.send_short::<true>(None, head, body).is_ok()
    }

    /// With `FAST_ONLY` it gives `Full` in place of leaving the fast path.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send_short<const FAST_ONLY: bool>(
        &mut self,
        tag: Option<u16>,
        head: &[u8],
        body: &[u8],
    ) -> Result<u64, MailboxError> {
        let (len, outbox) = (head.len() + body.len(), &self.outbox);
        let (position, credit) = (outbox.position, self.inbox.position);
        let header = || outbox.short_header(len, tag.unwrap_or(0), credit);
        if position < outbox.inline_limits.stamped {
            let to = outbox.short_target(SHORT - len, len + 8);
            self.post_short::<FAST_ONLY>([head, body, &header()], to, false)?;
        } else if position < outbox.inline_limits.immediate {
            let to = outbox.short_target(0, len + 8);
            self.post_short::<FAST_ONLY>([&header(), head, body], to, true)?;
        } else if FAST_ONLY {
            return Err(MailboxError::Full);
        } else {
            // A copy, so that the parts need not be in memory or outlast a call on the paths above.
            let mut frame = [0; 64];
            let payload = join(&mut frame, [head, body, &[]]);
            if position >= outbox.inline_limits.checksummed || len > SHORT - 8 {
                return self.send_past_limits(tag, payload);
            }
            let checksum = checksum(outbox.epoch, position, u64::from_le_bytes(header()), payload);
            let to = outbox.short_target(0, len + 16);
            self.post_short::<FAST_ONLY>([&header(), &checksum.to_le_bytes(), payload], to, false)?;
        }
        // Both are read afresh, which is cheaper than keeping them while the WQE is built.
        self.outbox.position += 1;
        self.credit_window.reported = self.inbox.position;
        let counters = &*self.counters;
        tag.inspect(|_| counters.sent_bytes.add(len as u64));
        Ok(counters.sent.add_and_get(1))
    }

    /// Finds room for a short record, and sends it inline if it can go so.
    #[cold]
    #[inline(never)]
    fn send_past_limits(&mut self, tag: Option<u16>, record: &[u8]) -> Result<u64, MailboxError> {
        self.reserve(1)?;
        let is_checksummed = self.outbox.geometry.framing == Framing::Checksummed;
        if self.outbox.raise_inline_limits()
            && record.len() <= SHORT - 8 * usize::from(is_checksummed)
        {
            return self.send_short::<false>(tag, record, &[]);
        }
        self.send_long(tag, [record, &[]])
    }

    /// WRITEs `parts` inline. End to end they fill `to`, which is at most 64 bytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_short<const FAST_ONLY: bool>(
        &mut self,
        parts: [&[u8]; 3],
        to: RemoteSpan,
        announce: bool,
    ) -> Result<(), MailboxError> {
        let queue = &self.qp.send;
        if queue.try_write(parts, to, announce.then_some(1)) {
            return Ok(());
        } else if FAST_ONLY {
            return Err(MailboxError::Full);
        }
        let mut frame = [0; 64];
        let work = op::write(Inline(join(&mut frame, parts)), to);
        let posted = if announce { queue.post(work.immediate(1)) } else { queue.post(work) };
        match posted {
            Ok(_) => Ok(()),
            Err(rejected) => Err(self.refused(rejected.error)),
        }
    }

    #[inline(never)]
    fn send_long(&mut self, tag: Option<u16>, parts: [&[u8]; 2]) -> Result<u64, MailboxError> {
        let record = Record { tag: tag.unwrap_or(0), parts };
        self.reserve(self.outbox.geometry.slots_for(record.len()))?;
        let start = self.outbox.next();
        let run = self.stage(start, &mut [record].into_iter().peekable());
        self.post(&run)?;
        tag.inspect(|_| self.counters.sent_bytes.add(record.len() as u64));
        Ok(self.sent())
    }

    /// Sends as many of `records` as there is room for, with one doorbell, and says how many. The
    /// caller has checked their lengths.
    pub(super) fn send_batch<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Result<usize, MailboxError> {
        let geometry = self.outbox.geometry;
        let needs = records.clone().map(|record| geometry.slots_for(record.len()));
        match self.reserve(needs.take(geometry.slots as usize).sum()) {
            Ok(()) | Err(MailboxError::Full) => {}
            Err(error) => return Err(error),
        }
        let mut records = records.peekable();
        if records.peek().is_none() {
            return Ok(0);
        }
        let before = self.counters.sent.get();
        let start = self.outbox.next();
        let first = self.stage(start, &mut records);
        // The rest begin a new lap, and there is never credit for a third.
        let second = self.stage(first.next, &mut records);
        match (first.records, second.records) {
            (0, _) => return Err(MailboxError::Full),
            (_, 0) => self.post(&first)?,
            _ => self.post_together([first, second])?,
        }
        let sent = self.counters.sent.get() - before;
        self.note_posted(sent, before + sent);
        self.counters.batches.add(1);
        self.counters.batched_messages.add(sent);
        Ok(sent as usize)
    }

    /// Frames records from `start` until the credit or the lap runs out.
    fn stage<'a>(
        &mut self,
        start: Place,
        records: &mut core::iter::Peekable<impl Iterator<Item = Record<'a>>>,
    ) -> RecordRun {
        let outbox = &mut self.outbox;
        let mut run = RecordRun { bytes: 0..0, records: 0, next: start };
        while let Some(&record) = records.peek()
            && let slots = outbox.geometry.slots_for(record.len())
            && run.next.position + slots as u64 <= outbox.limit()
            && run.next.lap == start.lap
            && let Some(bytes) = outbox.stage(run.next, self.inbox.position, record)
        {
            run.bytes = if run.records == 0 { bytes } else { run.bytes.start..bytes.end };
            run.records += 1;
            run.next.advance(slots, &outbox.geometry);
            records.next();
        }
        run
    }

    fn post(&mut self, run: &RecordRun) -> Result<(), MailboxError> {
        let (outbox, queue) = (&self.outbox, &self.qp.send);
        let announce = outbox.geometry.framing == Framing::Immediate;
        let (start, len) = (run.bytes.start, run.bytes.len());
        let (from, to) = (outbox.staged.slice(start, len)?, outbox.target(start, len));
        let mut frame = [0; MAX_INLINE];
        let refusal = if let Some(frame) = frame.get_mut(..len).filter(|_| len <= outbox.max_inline)
        {
            outbox.staging.read(start, frame)?;
            let work = op::write(Inline(frame), to);
            let posted =
                if announce { queue.post(work.immediate(run.records)) } else { queue.post(work) };
            posted.err().map(|rejected| rejected.error)
        } else {
            let work = op::write(from, to);
            let posted =
                if announce { queue.post(work.immediate(run.records)) } else { queue.post(work) };
            posted.err().map(|rejected| rejected.error)
        };
        if let Some(error) = refusal {
            return Err(self.refused(error));
        }
        self.commit(run);
        Ok(())
    }

    /// Posts both runs under one doorbell, or the first alone if the queue has room for no more.
    fn post_together(&mut self, runs: [RecordRun; 2]) -> Result<(), MailboxError> {
        let outbox = &self.outbox;
        let announce = outbox.geometry.framing == Framing::Immediate;
        let mut pushed = 0;
        let outcome = Batch::run(&self.qp, false, |batch| {
            for run in &runs {
                let (start, len) = (run.bytes.start, run.bytes.len());
                let work = op::write(outbox.staged.slice(start, len)?, outbox.target(start, len));
                if announce { batch.push(work.immediate(run.records)) } else { batch.push(work) }?;
                pushed += 1;
            }
            Ok(())
        });
        runs.iter().take(pushed).for_each(|run| self.commit(run));
        match outcome {
            Err(error) if pushed == 0 => Err(self.refused(error)),
            _ => Ok(()),
        }
    }

    fn commit(&mut self, run: &RecordRun) {
        self.outbox.position = run.next.position;
        self.credit_window.reported = self.inbox.position;
        self.counters.sent.add(run.records.into());
    }
}

/// Puts `parts`, which come to at most 64 bytes, end to end in `frame`.
#[inline(always)]
fn join<'f>(frame: &'f mut [u8; 64], [first, second, third]: [&[u8]; 3]) -> &'f [u8] {
    let third_at = first.len() + second.len();
    frame[..first.len()].copy_from_slice(first);
    frame[first.len()..third_at].copy_from_slice(second);
    frame[third_at..][..third.len()].copy_from_slice(third);
    &frame[..third_at + third.len()]
}
