//! Sending a short record, which goes inline from wherever its parts are.

use core::hint::black_box;
use core::sync::atomic::{Ordering, compiler_fence};

use bluebell_layouts::mailbox::Framing;

use super::MailboxError;
use super::channel::Channel;
use super::outbox::Outbox;
use super::ring::SHORT;
use crate::PostError;
use crate::backend::join;
use crate::work::unlikely;

/// The longest payload that shares 64 bytes with its header and a checksum.
const SHORT_CHECKSUMMED: usize = SHORT - 8;

impl Channel {
    /// Sends `head` and `body` as one record, whose length the caller has checked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send(&mut self, head: &[u8], body: &[u8]) -> Result<(), MailboxError> {
        self.send_tagged(None, [head, body], false)
    }

    /// A set's record has a `tag`, and its bytes are counted. A record that `is_noted` can be known to have
    /// [arrived](Self::arrived).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send_tagged(
        &mut self,
        tag: Option<u16>,
        [head, body]: [&[u8]; 2],
        is_noted: bool,
    ) -> Result<(), MailboxError> {
        let len = head.len() + body.len();
        if len > SHORT {
            return self.send_long(tag, [head, body]);
        }
        if let Some(end) = self.try_post_short::<true>(tag, [head, body]) {
            self.count_short(tag, len, is_noted.then_some(end));
            return Ok(());
        }
        unlikely();
        // A copy that the compiler cannot see through, so that the path above keeps nothing for this one.
        let mut copy = [0; 64];
        join(&mut copy, [head, body, &[]]);
        let record = &black_box(&copy)[..len];
        match self.post_short(tag, record)? {
            Some(end) => self.count_short(tag, len, is_noted.then_some(end)),
            None => self.send_long(tag, [record, &[]])?,
        }
        Ok(())
    }

    /// The fast path of [`send_tagged`](Self::send_tagged) alone, which calls nothing and so suits a tight
    /// loop. False means that it does not apply, and that nothing was done.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send_if_clear(&mut self, [head, body]: [&[u8]; 2], is_noted: bool) -> bool {
        let len = head.len() + body.len();
        if len <= SHORT
            && let Some(end) = self.try_post_short::<false>(None, [head, body])
        {
            self.count_short(None, len, is_noted.then_some(end));
            return true;
        }
        false
    }

    /// Fast path: posts the record, and gives the position at which its work ends. `None` means that nothing
    /// was done.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_post_short<const MAY_HASH: bool>(
        &self,
        tag: Option<u16>,
        parts: [&[u8]; 2],
    ) -> Option<u64> {
        let Outbox { position, inline_limits, .. } = &self.outbox;
        // The fences are no instructions. They differ, which keeps the compiler from merging the arms' ends.
        if *position < inline_limits.stamped {
            let end = self.try_post_as(Framing::Stamped, tag, parts)?;
            compiler_fence(Ordering::Acquire);
            Some(end)
        } else if *position < inline_limits.immediate {
            let end = self.try_post_as(Framing::Immediate, tag, parts)?;
            compiler_fence(Ordering::Release);
            Some(end)
        } else if MAY_HASH
            && *position < inline_limits.checksummed
            && parts[0].len() + parts[1].len() <= SHORT_CHECKSUMMED
        {
            self.try_post_as(Framing::Checksummed, tag, parts)
        } else {
            None
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn try_post_as(&self, framing: Framing, tag: Option<u16>, parts: [&[u8]; 2]) -> Option<u64> {
        let (mut room, credit) = ([0; 64], self.inbox.position);
        self.qp.send.try_write(self.outbox.frame_short(framing, (tag, parts), credit, &mut room))
    }

    /// General path: finds the record credit, posts it and gives the position at which its work ends. `None`
    /// means that it cannot go inline, and that nothing was sent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_short(&mut self, tag: Option<u16>, record: &[u8]) -> Result<Option<u64>, MailboxError> {
        let framing = self.outbox.geometry.framing;
        if (framing == Framing::Checksummed && record.len() > SHORT_CHECKSUMMED)
            || (self.outbox.position >= self.outbox.inline_limits.any && !self.raise_limits()?)
        {
            return Ok(None);
        }
        // Each mode has its own arm, in which the lengths of the parts are constants.
        let posted = match framing {
            Framing::Stamped => self.post_as(Framing::Stamped, tag, record),
            Framing::Immediate => self.post_as(Framing::Immediate, tag, record),
            Framing::Checksummed => self.post_as(Framing::Checksummed, tag, record),
        };
        match posted {
            Ok(end) => Ok(Some(end)),
            Err(error) => Err(self.refused(error)),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post_as(&self, framing: Framing, tag: Option<u16>, record: &[u8]) -> Result<u64, PostError> {
        let (mut room, credit) = ([0; 64], self.inbox.position);
        let write = self.outbox.frame_short(framing, (tag, [record, &[]]), credit, &mut room);
        self.qp.send.write_short(write)
    }

    /// Finds credit for one slot. False if the device cannot send short records inline.
    #[cold]
    #[inline(never)]
    fn raise_limits(&mut self) -> Result<bool, MailboxError> {
        self.reserve(1)?;
        Ok(self.outbox.raise_inline_limits(self.qp.send.has_short_gate()))
    }

    /// Moves past a short record that has been posted, and notes its `end` if given one.
    #[inline(always)]
    fn count_short(&mut self, tag: Option<u16>, len: usize, end: Option<u64>) {
        // Both are read afresh, which is cheaper than keeping them while the WQE is built.
        self.outbox.position += 1;
        self.credit_window.reported = self.inbox.position;
        let counters = &*self.counters;
        tag.inspect(|_| counters.sent_bytes.add(len as u64));
        let sent = counters.sent.add_and_get(1);
        end.inspect(|&end| self.ends.note(sent, end));
    }
}
