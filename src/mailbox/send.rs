//! Sending long records and batches, which go by way of the mirror.

use core::ops::Range;

use bluebell_layouts::mailbox::Framing;

use super::MailboxError;
use super::channel::Channel;
use super::ring::Place;
use crate::{Batch, Inline, op};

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
    #[inline(never)]
    pub(super) fn send_long(
        &mut self,
        tag: Option<u16>,
        parts: [&[u8]; 2],
    ) -> Result<(), MailboxError> {
        let record = Record { tag: tag.unwrap_or(0), parts };
        self.reserve(self.outbox.geometry.slots_for(record.len()))?;
        let start = self.outbox.next();
        let run = self.stage(start, &mut [record].into_iter().peekable());
        self.post(&run)?;
        tag.inspect(|_| self.counters.sent_bytes.add(record.len() as u64));
        self.note_posted(1, self.sent());
        Ok(())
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
