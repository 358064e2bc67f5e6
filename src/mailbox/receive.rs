//! Receiving. Short records take an inlined path, and everything else goes through `receive_any`.

use core::ops::Range;
use core::time::Duration;

use bluebell_layouts::Layout;
use bluebell_layouts::mailbox::{CREDIT_MASK, Framing, Header, IMMEDIATE_IS_CREDIT};
use bluebell_mlx5::barrier::before_device_overwrites;

use super::channel::Channel;
use super::inbox::Found;
use super::ring::SHORT;
use super::{MailboxError, Violation};

/// A checksum that is still wrong after this long is not waiting for the rest of a WRITE.
pub(super) const PLACEMENT_TIMEOUT: Duration = Duration::from_secs(30);

impl Channel<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive_typed<T: Layout>(&mut self) -> Result<Option<T>, MailboxError> {
        // Each mode has its own arm, so that the mode is tested for only once.
        if self.inbox.is_stamped {
            if let Some(message) = self.take_exact(Framing::Stamped) {
                return Ok(Some(message));
            }
        } else if self.inbox.geometry.framing == Framing::Immediate {
            if !self.is_announced()? {
                return self.idle().map(|()| None);
            }
            if let Some(message) = self.take_exact(Framing::Immediate) {
                return Ok(Some(message));
            }
        } else if let Some(message) = self.take_exact(Framing::Checksummed) {
            return Ok(Some(message));
        }
        // A second variable, so that the first can stay in registers.
        let mut message = T::zeroed();
        Ok(self.receive_any(message.bytes_mut())?.map(|_| message))
    }

    /// Takes the next record if it is short, whole and a `T`. `None` settles nothing.
    #[inline(always)]
    fn take_exact<T: Layout>(&mut self, framing: Framing) -> Option<T> {
        if size_of::<T>() > SHORT {
            return None;
        }
        let (mut message, next) = (T::zeroed(), self.inbox.position + 1);
        let header = self.inbox.copy_exact(framing, message.bytes_mut())?;
        self.release(framing, header, next);
        Some(message)
    }

    /// Copies the next record to somewhere in `buffer`, and says where.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive(
        &mut self,
        buffer: &mut [u8],
    ) -> Result<Option<Range<usize>>, MailboxError> {
        if self.inbox.is_stamped {
            if let Some(record) = self.take_short(Framing::Stamped, buffer) {
                return Ok(Some(record));
            }
        } else if self.inbox.geometry.framing == Framing::Immediate {
            if !self.is_announced()? {
                return self.idle().map(|()| None);
            }
            if let Some(record) = self.take_short(Framing::Immediate, buffer) {
                return Ok(Some(record));
            }
        }
        Ok(self.receive_any(buffer)?.map(|len| 0..len))
    }

    /// Takes the next record if it is short and whole. `None` settles nothing.
    #[inline(always)]
    fn take_short(&mut self, framing: Framing, buffer: &mut [u8]) -> Option<Range<usize>> {
        let next = self.inbox.position + 1;
        let (header, start) = self.inbox.copy_short(framing, buffer.first_chunk_mut()?)?;
        self.release(framing, header, next);
        Some(start..start + Header::len_of(header))
    }

    /// Copies the next record to the start of `buffer`, and returns its length.
    pub(super) fn receive_into(
        &mut self,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, MailboxError> {
        if self.inbox.geometry.framing == Framing::Immediate && !self.is_announced()? {
            return self.idle().map(|()| None);
        }
        self.receive_any(buffer)
    }

    /// In immediate mode, false if the ring means nothing until another completion comes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_announced(&mut self) -> Result<bool, MailboxError> {
        if self.inbox.announced != 0 {
            return Ok(true);
        }
        if self.poll_completion()? && self.inbox.announced == 0 {
            self.drain_completions()?;
        }
        Ok(self.inbox.announced != 0)
    }

    /// Takes every completion that a correct peer can have caused, and no more.
    #[inline(never)]
    pub(super) fn drain_completions(&mut self) -> Result<(), MailboxError> {
        for _ in 0..self.inbox.geometry.receives() {
            if !self.poll_completion()? {
                break;
            }
        }
        Ok(())
    }

    /// Takes one completion, if there is one, and replaces the receive that it used.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll_completion(&mut self) -> Result<bool, MailboxError> {
        let Some(completion) = self.link.queue.poll_recv() else { return Ok(false) };
        if completion.result().is_err() {
            return Ok(true);
        }
        let immediate = completion.immediate().unwrap_or(0);
        drop(completion);
        // This fails only on a failed queue pair, which the link reports.
        let _ = self.link.queue.post_recv((), 0);
        let room = self.inbox.geometry.slots - self.inbox.announced;
        if (1..=room).contains(&u64::from(immediate)) {
            self.inbox.announced += u64::from(immediate);
        } else if u64::from(immediate ^ IMMEDIATE_IS_CREDIT) <= CREDIT_MASK {
            self.ledger.announced = Some(u64::from(immediate) & CREDIT_MASK);
        } else {
            return Err(self.reject(Violation::Announcement(immediate)));
        }
        Ok(true)
    }

    #[inline(never)]
    fn receive_any(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, MailboxError> {
        let header = match self.inbox.examine(self.inbox.next()) {
            Ok(Found::Whole { header }) => header,
            Ok(Found::Nothing) => return self.idle().map(|()| None),
            Ok(Found::Part) => return self.await_rest().map(|()| None),
            Err(violation) => return Err(self.reject(violation)),
        };
        let len = Header::len_of(header);
        let payload = buffer.get_mut(..len).ok_or(MailboxError::BufferTooSmall { len })?;
        self.inbox.copy(payload).map_err(|violation| self.reject(violation))?;
        let slots = self.inbox.geometry.slots_for(len);
        if slots > 1 || self.inbox.geometry.framing == Framing::Checksummed {
            self.inbox.scrub(slots);
        }
        self.release(self.inbox.geometry.framing, header, self.inbox.position + slots as u64);
        Ok(Some(len))
    }

    /// Gives the next record's slots, which end at `position`, back to the peer.
    #[inline(always)]
    pub(super) fn release(&mut self, framing: Framing, header: u64, position: u64) {
        if framing == Framing::Immediate {
            self.inbox.announced -= 1;
        }
        // The copy must be finished before any credit lets the peer overwrite its source.
        before_device_overwrites();
        self.inbox.position = position;
        self.ledger.latest = header;
        let counters = &*self.counters;
        counters.received.add(1);
        counters.received_bytes.add(Header::len_of(header) as u64);
        if position >= self.ledger.quiet_until {
            self.finish_release();
        }
        self.link.tick();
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
        self.idle()
    }

    /// What a poll that finds nothing does instead.
    #[inline(never)]
    fn idle(&mut self) -> Result<(), MailboxError> {
        if let Some(violation) = self.violation {
            return Err(MailboxError::Protocol(violation));
        }
        if self.owes_credit() {
            self.report_credit();
        }
        Ok(self.link.idle(self.counters.received.get())?)
    }
}
