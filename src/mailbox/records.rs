//! Mailboxes of byte strings.

use alloc::boxed::Box;
use alloc::vec;
use core::fmt;
use core::ops::Range;

use bluebell_layouts::mailbox::{MailboxKeys, MailboxTerms};

use super::channel::Channel;
use super::ring::{Cargo, SHORT};
use super::{Arrival, MailboxError, MailboxOptions, Traffic, endpoint, terms};
use crate::connect::{ConnectError, Endpoint, Link, Protocol};
use crate::{Deadline, QueueOptions};

/// One end of a connection that carries records of 0 to [`max_record`](Self::max_record) bytes:
/// whole, in order and once each.
///
/// Records are copied out of the ring and never lent from it, because a peer could write under a
/// slice.
pub struct Records<'w> {
    pub(super) channel: Channel<'w>,
    /// Holds the record that `try_recv` lends.
    pub(super) lent: Box<[u8]>,
}

impl<'w> Records<'w> {
    /// Sends `record`, or fails with [`MailboxError::Full`].
    ///
    /// Success means that the device has the record, not that the peer has read it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send(&mut self, record: &[u8]) -> Result<(), MailboxError> {
        self.try_send_parts(record, &[])
    }

    /// Sends `head` followed by `body` as one record, which saves joining them first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send_parts(&mut self, head: &[u8], body: &[u8]) -> Result<(), MailboxError> {
        self.check_len(head.len() + body.len())?;
        self.channel.send(head, body)
    }

    /// Sends as many of `records` as there is room for, and returns how many, or fails with
    /// [`MailboxError::Full`] if there is room for none. If any is too long, none is sent.
    ///
    /// They take one doorbell and one WRITE, or two WRITEs where they cross the ring's end.
    pub fn try_send_batch(&mut self, records: &[impl AsRef<[u8]>]) -> Result<usize, MailboxError> {
        records.iter().try_for_each(|record| self.check_len(record.as_ref().len()))?;
        self.channel.send_batch(records.iter().map(AsRef::as_ref))
    }

    /// Whether the peer's ring has room for a record of `len` bytes.
    pub fn has_room(&mut self, len: usize) -> Result<bool, MailboxError> {
        self.check_len(len)?;
        match self.channel.reserve(self.channel.outbox.geometry.slots_for(len)) {
            Err(MailboxError::Full) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Takes the next record, if all of it has arrived.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Disconnected`] once the connection has ended, which after a close is when
    /// everything has been received. [`MailboxError::Protocol`] if the peer wrote nonsense.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<&[u8]>, MailboxError> {
        Ok(self.receive_to_lend()?.and_then(|record| self.lent.get(record)))
    }

    #[inline]
    pub(super) fn receive_to_lend(&mut self) -> Result<Option<Range<usize>>, MailboxError> {
        self.channel.receive(&mut self.lent)
    }

    /// Takes the next record, if all of it has arrived, into the start of `buffer`, and returns its
    /// length.
    ///
    /// # Errors
    ///
    /// As [`try_recv`](Self::try_recv), or [`MailboxError::BufferTooSmall`], which leaves the record
    /// where it is.
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, MailboxError> {
        self.channel.receive_into(buffer)
    }

    /// Takes the next record into some part of `buffer`, and says which. A short one then needs no
    /// copy of variable length.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive(
        &mut self,
        buffer: &mut [u8],
    ) -> Result<Option<Range<usize>>, MailboxError> {
        self.channel.receive(buffer)
    }

    /// Whether a receive would find nothing until the worker names this mailbox. Unlike
    /// [`can_sleep`](Self::can_sleep) it takes in no completion, so it strands no task.
    pub(crate) fn is_drained(&self) -> bool {
        self.channel.is_drained()
    }

    /// Whether a send was refused for want of credit that only the peer's next message can bring.
    pub(crate) fn awaits_credit(&self) -> bool {
        self.channel.awaits_credit()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.channel.traffic()
    }

    /// Sends `record`, waiting for room until `deadline`.
    ///
    /// # Errors
    ///
    /// As [`try_send`](Self::try_send), with [`MailboxError::TimedOut`] in place of `Full`.
    pub fn send(
        &mut self,
        record: &[u8],
        deadline: impl Into<Deadline>,
    ) -> Result<(), MailboxError> {
        self.check_len(record.len())?;
        let deadline = deadline.into().on(self.channel.link.worker());
        self.channel.wait(deadline, |channel| channel.send(record, &[]).map(Some))
    }

    /// Takes the next record, waiting for it until `deadline`.
    ///
    /// # Errors
    ///
    /// As [`try_recv`](Self::try_recv), or [`MailboxError::TimedOut`], which leaves the mailbox usable.
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<&[u8], MailboxError> {
        let deadline = deadline.into().on(self.channel.link.worker());
        let record = self.channel.wait(deadline, |channel| channel.receive(&mut self.lent))?;
        Ok(self.lent.get(record).unwrap_or_default())
    }

    /// The longest record, in either direction.
    #[inline(always)]
    pub fn max_record(&self) -> usize {
        self.channel.outbox.geometry.max_len
    }

    endpoint::common_methods!();

    #[inline(always)]
    fn check_len(&self, len: usize) -> Result<(), MailboxError> {
        let max = self.max_record();
        if len <= max { Ok(()) } else { Err(MailboxError::TooLong { len, max }) }
    }

    fn cargo(options: &MailboxOptions) -> [Cargo; 2] {
        [terms::records_cargo(options); 2]
    }

    fn over(channel: Channel<'w>) -> Self {
        Self { lent: vec![0; channel.inbox.geometry.max_len.max(SHORT)].into(), channel }
    }
}

impl<'w> Endpoint<'w> for Records<'w> {
    type Options = MailboxOptions;
}

impl<'w> Protocol<'w> for Records<'w> {
    endpoint::common_protocol!();

    fn terms(options: &MailboxOptions) -> Result<MailboxTerms, ConnectError> {
        terms::records(options)
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.describe("Records", f)
    }
}
