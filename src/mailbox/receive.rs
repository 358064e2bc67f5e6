//! Receiving. Short records take one fast path, and everything else goes through `receive_any`.

use core::ops::Range;
use core::time::Duration;

use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{CREDIT_MASK, Framing, Header, IMMEDIATE_IS_CREDIT};
use bluebell_mlx5::barrier::before_device_overwrites;

use super::channel::Channel;
use super::inbox::{Found, Inbox};
use super::ring::{SHORT, ShortRecord};
use super::{MailboxError, Violation};
use crate::backend::Poll;
use crate::work::unlikely;

/// A checksum that is still wrong after this long is not waiting for the rest of a WRITE.
pub(super) const PLACEMENT_TIMEOUT: Duration = Duration::from_secs(30);

impl Channel {
    /// Fast path: takes the next record if `read` can copy it, and makes something of it. `read` also
    /// gives its header. `None` means that this path does not apply, not that the ring is empty.
    ///
    /// Nothing here lends a record to code that is out of line, so its words can stay in registers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_short<T>(
        &mut self,
        read: impl FnOnce(&Inbox, Framing) -> Option<(u64, T)>,
    ) -> Option<T> {
        // Each mode has its own arm, so that the mode is tested for only once.
        if self.inbox.is_stamped {
            return self.take_as(Framing::Stamped, read);
        }
        let announced = if self.inbox.announced == 0 {
            match self.qp.poll_immediate_in_ring() {
                Poll::Done(1) => 1,
                // That mode has no receives, and so always comes here.
                Poll::Other(_) if self.inbox.framing == Framing::Checksummed => {
                    return self.take_as(Framing::Checksummed, read);
                }
                // An error is kept, and the general path gives it.
                polled => self.count_announced(polled).ok().filter(|&count| count > 0)?,
            }
        } else {
            unlikely();
            self.inbox.announced
        };
        let Some((header, taken)) = read(&self.inbox, Framing::Immediate) else {
            self.inbox.announced = announced;
            return None;
        };
        self.inbox.announced = announced;
        self.release(Framing::Immediate, header);
        Some(taken)
    }

    #[inline(always)]
    fn take_as<T>(
        &mut self,
        framing: Framing,
        read: impl FnOnce(&Inbox, Framing) -> Option<(u64, T)>,
    ) -> Option<T> {
        let (header, taken) = read(&self.inbox, framing)?;
        self.release(framing, header);
        Some(taken)
    }

    /// Takes the next record by the fast path, if it exactly fills `record` and is `wanted`. The ring takes
    /// records of that length.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_exact_if(
        &mut self,
        record: &mut [u8],
        wanted: impl Fn(&[u8]) -> bool,
    ) -> bool {
        if record.len() > SHORT {
            return false;
        }
        let taken = self.take_short(
            #[inline(always)]
            |inbox, framing| {
                // A checksummed record's header has to be cleared, which only the general path does.
                let header = (framing != Framing::Checksummed)
                    .then(|| inbox.copy_exact(framing, record))??;
                wanted(record).then_some((header, ()))
            },
        );
        taken.is_some()
    }

    /// Copies the next record into `copy` by the fast path, and takes it if `accept`, which is told
    /// where it lies, makes something of it. Its length is at least `shortest`, and may be more than
    /// the ring's longest.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_short_if<'c, T>(
        &mut self,
        copy: &'c mut ShortRecord,
        shortest: usize,
        accept: impl FnOnce(&'c ShortRecord, Range<usize>) -> Option<T>,
    ) -> Option<T> {
        self.take_short(
            #[inline(always)]
            move |inbox, framing| {
                let (header, start) = inbox.copy_short(framing, copy, shortest)?;
                Some((header, accept(copy, start..start + Header::len_of(header))?))
            },
        )
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive_typed<T: Layout>(&mut self) -> Result<Option<T>, MailboxError> {
        if size_of::<T>() <= SHORT {
            let taken = self.take_short(
                #[inline(always)]
                |inbox, framing| {
                    let mut message = T::zeroed();
                    Some((inbox.copy_exact(framing, message.bytes_mut())?, message))
                },
            );
            if let Some(message) = taken {
                return Ok(Some(message));
            }
        }
        // A second variable, so that the first can stay in registers.
        let mut message = T::zeroed();
        Ok(self.receive_any(message.bytes_mut())?.map(|_| message))
    }

    /// Copies the next record to somewhere in `buffer`, and says where. A short one then needs no copy
    /// of variable length.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive(
        &mut self,
        buffer: &mut [u8],
    ) -> Result<Option<Range<usize>>, MailboxError> {
        let longest = self.inbox.geometry.max_len;
        if let Some(copy) = buffer.first_chunk_mut()
            && let Some(record) =
                self.take_short_if(copy, 0, |_, record| (record.len() <= longest).then_some(record))
        {
            return Ok(Some(record));
        }
        Ok(self.receive_any(buffer)?.map(|len| 0..len))
    }

    /// In immediate mode, false if the ring means nothing until another completion comes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_announced(&mut self) -> Result<bool, MailboxError> {
        if self.inbox.announced == 0 {
            self.inbox.announced = self.count_announced(self.qp.poll_immediate_in_ring())?;
        }
        Ok(self.inbox.announced != 0)
    }

    /// What the inbox's count of announced records is to be, if it was zero and this has been `polled`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count_announced(&mut self, polled: Poll<u32>) -> Result<u64, MailboxError> {
        let Some(immediate) = self.qp.or_taken_in(polled) else { return Ok(0) };
        if u64::from(immediate) == self.inbox.plain_immediate {
            return Ok(1);
        }
        self.take_in_first(immediate)?;
        Ok(self.inbox.announced)
    }

    /// Credit may have records behind it.
    #[cold]
    #[inline(never)]
    fn take_in_first(&mut self, immediate: u32) -> Result<(), MailboxError> {
        self.take_in_immediate(immediate)?;
        if self.inbox.announced == 0 { self.drain_completions() } else { Ok(()) }
    }

    /// A violation is kept, and has ended the connection.
    pub(crate) fn take_in_completions(&mut self) {
        if !self.is_polled() {
            let _ = self.drain_completions();
        }
    }

    /// Takes every completion that a correct peer can have caused, and no more.
    #[inline(never)]
    pub(super) fn drain_completions(&mut self) -> Result<(), MailboxError> {
        for _ in 0..self.inbox.geometry.receives() {
            let Some(immediate) = self.qp.poll_immediate() else { break };
            self.take_in_immediate(immediate)?;
        }
        if self.inbox.announced > 0 {
            // No completion is left to say that these records are there.
            self.qp.readiness.mark();
        }
        Ok(())
    }

    /// Takes in any immediate: credit, or the count of the records in a batch.
    #[inline(always)]
    fn take_in_immediate(&mut self, immediate: u32) -> Result<(), MailboxError> {
        let room = self.inbox.geometry.slots - self.inbox.announced;
        if is_credit(immediate) {
            self.credit_window.announced = Some(u64::from(immediate) & CREDIT_MASK);
            self.credit_taken_in();
        } else if (1..=room).contains(&u64::from(immediate)) {
            if let Some(timestamp) = self.qp.receive.details().and_then(|details| details.timestamp)
            {
                let first = self.counters.received.get() + self.inbox.announced;
                self.inbox.stamp(first..first + u64::from(immediate), timestamp);
            }
            self.inbox.announced += u64::from(immediate);
            if immediate > 1 {
                // The caller takes at most one of them.
                self.qp.readiness.mark();
            }
        } else {
            return Err(self.reject(Violation::Announcement(immediate)));
        }
        Ok(())
    }

    /// General path: copies the next record to the start of `buffer`, and returns its length.
    #[inline(never)]
    pub(super) fn receive_any(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, MailboxError> {
        let Some(header) = self.find_next()? else { return Ok(None) };
        let len = Header::len_of(header);
        let payload = buffer.get_mut(..len).ok_or(MailboxError::BufferTooSmall { len })?;
        self.inbox.copy(payload).map_err(|violation| self.reject(violation))?;
        self.release_next(header, len);
        Ok(Some(len))
    }

    /// The header of the next record, if that is whole.
    #[inline(always)]
    pub(super) fn find_next(&mut self) -> Result<Option<u64>, MailboxError> {
        if !self.is_polled() && !self.is_announced()? {
            return self.check_input().map(|()| None);
        }
        match self.inbox.examine(self.inbox.next()) {
            Ok(Found::Whole { header }) => Ok(Some(header)),
            Ok(Found::Nothing) => self.check_input().map(|()| None),
            Ok(Found::Part) => self.await_rest().map(|()| None),
            Err(violation) => Err(self.reject(violation)),
        }
    }

    /// Has done with that record.
    #[inline(always)]
    pub(super) fn release_next(&mut self, header: u64, len: usize) {
        let slots = self.inbox.geometry.slots_for(len);
        if slots > 1 || self.inbox.geometry.framing == Framing::Checksummed {
            self.inbox.scrub(slots);
        }
        if slots > 1 {
            self.inbox.position += slots as u64 - 1;
            self.inbox.cursor.halt();
        }
        self.release(self.inbox.geometry.framing, header);
    }

    /// Gives the next record's slot back to the peer.
    #[inline(always)]
    pub(super) fn release(&mut self, framing: Framing, header: u64) {
        self.release_counting(framing, header, None);
    }

    /// The same, for a record whose `bytes` are not known from the count of records.
    #[inline(always)]
    pub(super) fn release_counting(&mut self, framing: Framing, header: u64, bytes: Option<usize>) {
        if framing == Framing::Immediate {
            self.inbox.announced -= 1;
        }
        // The copy must be finished before any credit lets the peer overwrite its source.
        before_device_overwrites();
        self.inbox.position += 1;
        self.credit_window.latest = header;
        let counters = &*self.counters;
        counters.received.add(1);
        bytes.inspect(|&bytes| counters.received_bytes.add(bytes as u64));
        if !self.inbox.cursor.step() {
            self.finish_release();
        }
    }

    #[cold]
    fn await_rest(&mut self) -> Result<(), MailboxError> {
        self.counters.incomplete_polls.add(1);
        if self.inbox.geometry.framing == Framing::Checksummed {
            let (position, now) = (self.inbox.position, self.link.worker().now());
            match self.unverified {
                Some((same, since)) if same == position => {
                    if now >= since + PLACEMENT_TIMEOUT {
                        return Err(self.reject(Violation::Checksum));
                    }
                }
                _ => self.unverified = Some((position, now)),
            }
        }
        self.check_input()
    }

    /// For a receive that found nothing: why no more will come, if that is so.
    #[inline(never)]
    pub(super) fn check_input(&self) -> Result<(), MailboxError> {
        match self.violation {
            Some(violation) => Err(MailboxError::Protocol(violation)),
            None => Ok(self.link.check_input(self.counters.received.get())?),
        }
    }
}

pub(super) fn is_credit(immediate: u32) -> bool {
    u64::from(immediate ^ IMMEDIATE_IS_CREDIT) <= CREDIT_MASK
}
