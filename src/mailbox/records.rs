//! Mailboxes of byte strings.

use alloc::boxed::Box;
use alloc::vec;
use core::fmt;
use core::ops::Range;

use bluebell_layouts::mailbox::{MailboxKeys, MailboxTerms};

use super::channel::Channel;
use super::ring::{Contents, SHORT};
use super::send::Record;
use super::{Arrival, MailboxError, MailboxOptions, endpoint, terms};
use crate::connect::{Capabilities, ConnectError, Endpoint, Link, Plan, Protocol};
use crate::transport::rc::QueueSizes;
use crate::worker::{Source, Waitable, portable};
use crate::{Deadline, QueueOptions, QueuePair};

/// One end of a connection that carries records of 0 to [`max_record`](Self::max_record) bytes:
/// whole, in order and once each.
///
/// Records are copied out of the ring and never lent from it, because a peer could write under a
/// slice.
pub struct Records<'w> {
    pub(super) channel: Channel,
    queue: QueuePair<'w>,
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
        let sent = self.channel.send_counted(head, body);
        self.channel.after_send(sent.is_ok());
        sent
    }

    /// Sends as many of `records` as there is room for, and returns how many, or fails with
    /// [`MailboxError::Full`] if there is room for none. If any is too long, none is sent.
    ///
    /// They take one doorbell and one WRITE, or two WRITEs where they cross the ring's end.
    pub fn try_send_batch(&mut self, records: &[impl AsRef<[u8]>]) -> Result<usize, MailboxError> {
        records.iter().try_for_each(|record| self.check_len(record.as_ref().len()))?;
        let sent = self
            .channel
            .send_batch(records.iter().map(|it| Record { tag: 0, parts: [it.as_ref(), &[]] }));
        let lens = records.iter().take(sent.unwrap_or(0)).map(|record| record.as_ref().len());
        self.channel.counters.sent_bytes.add(lens.sum::<usize>() as u64);
        self.channel.after_send(sent.is_ok());
        sent
    }

    /// Whether the peer's ring has room for a record of `len` bytes.
    pub fn has_room(&mut self, len: usize) -> Result<bool, MailboxError> {
        self.check_len(len)?;
        let has_room = self.channel.has_room(len);
        self.channel.after_send(has_room == Ok(true));
        has_room
    }

    /// Takes the next record, if all of it has arrived.
    ///
    /// # Errors
    ///
    /// [`MailboxError::Disconnected`] once the connection has ended, which after a close is when
    /// everything has been received. [`MailboxError::Protocol`] if the peer wrote nonsense.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<&[u8]>, MailboxError> {
        let record = self.channel.poll(|channel| channel.receive_counted(&mut self.lent))?;
        Ok(record.and_then(|record| self.lent.get(record)))
    }

    /// Takes the next record, if all of it has arrived, into the start of `buffer`, and returns its
    /// length.
    ///
    /// # Errors
    ///
    /// As [`try_recv`](Self::try_recv), or [`MailboxError::BufferTooSmall`], which leaves the record
    /// where it is.
    pub fn try_recv_into(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, MailboxError> {
        let len = self.channel.poll(|channel| channel.receive_any(buffer))?;
        Ok(len.inspect(|&len| self.channel.counters.received_bytes.add(len as u64)))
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
        self.channel.wait(deadline.into(), |channel| channel.send_counted(record, &[]).map(Some))
    }

    /// Takes the next record, waiting for it until `deadline`.
    ///
    /// # Errors
    ///
    /// As [`try_recv`](Self::try_recv), or [`MailboxError::TimedOut`], which leaves the mailbox usable.
    pub fn recv(&mut self, deadline: impl Into<Deadline>) -> Result<&[u8], MailboxError> {
        let record = self
            .channel
            .wait(deadline.into(), |channel| channel.receive_counted(&mut self.lent))?;
        Ok(self.lent.get(record).unwrap_or_default())
    }

    /// The longest record, in either direction: the smaller of the two ends' choices.
    #[inline(always)]
    pub fn max_record(&self) -> usize {
        self.channel.max_record()
    }

    endpoint::common_methods!();

    #[inline(always)]
    fn check_len(&self, len: usize) -> Result<(), MailboxError> {
        let max = self.max_record();
        if len <= max { Ok(()) } else { Err(MailboxError::TooLong { len, max }) }
    }

    fn contents(options: &MailboxOptions) -> [Contents; 2] {
        [terms::record_contents(options); 2]
    }

    fn over((channel, queue): (Channel, QueuePair<'w>)) -> Self {
        Self { lent: vec![0; channel.inbox.geometry.max_len.max(SHORT)].into(), channel, queue }
    }

    /// The queues that it would have, for a protocol on top that knows better what is in flight.
    pub(crate) fn queue_sizes(options: &MailboxOptions, plan: &Plan<MailboxTerms>) -> QueueSizes {
        endpoint::queue_sizes(options, Self::contents(&options.under(&plan.terms)), plan)
    }

    /// The channel alone, which borrows no worker. The caller has to make up for that.
    pub(crate) fn into_channel(self) -> Channel {
        self.queue.disown();
        self.channel
    }
}

/// A record's bytes are counted here, since no other user of a channel has a need to.
impl Channel {
    #[inline(always)]
    fn send_counted(&mut self, head: &[u8], body: &[u8]) -> Result<(), MailboxError> {
        self.send_tagged(None, [head, body], true)?;
        self.counters.sent_bytes.add((head.len() + body.len()) as u64);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn receive_counted(
        &mut self,
        buffer: &mut [u8],
    ) -> Result<Option<Range<usize>>, MailboxError> {
        let record = self.receive(buffer)?;
        Ok(record.inspect(|record| self.counters.received_bytes.add(record.len() as u64)))
    }
}

impl<'w> Endpoint<'w> for Records<'w> {
    type Options = MailboxOptions;
}

impl<'w> Protocol<'w> for Records<'w> {
    type Prepared = endpoint::Prepared;
    endpoint::common_protocol!();

    fn agree(
        _: &Self::Settings,
        ours: &MailboxTerms,
        theirs: &MailboxTerms,
        shared: Capabilities,
    ) -> Result<MailboxTerms, ConnectError> {
        terms::agree(&[], ours, theirs, shared)
    }

    fn prepare(
        link: &Link,
        options: &MailboxOptions,
        terms: &MailboxTerms,
    ) -> Result<(Self::Prepared, MailboxKeys), ConnectError> {
        endpoint::prepare(link, options, Self::contents(&options.under(terms)))
    }

    fn establish(
        linked: crate::connect::LinkedQueue<'w>,
        ours: Self::Prepared,
        theirs: &MailboxKeys,
    ) -> Result<Self, ConnectError> {
        endpoint::establish(linked, ours, theirs).map(Self::over)
    }

    fn terms(
        options: &MailboxOptions,
        _: Option<Capabilities>,
    ) -> Result<MailboxTerms, ConnectError> {
        terms::records(options)
    }
}

impl Waitable for Records<'_> {}

impl Source for Records<'_> {
    endpoint::common_source!();
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.describe("Records", f)
    }
}

portable!(Records<'w>);
