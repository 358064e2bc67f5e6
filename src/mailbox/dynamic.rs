//! A mailbox whose layouts are known only at run time, for the C library.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

use bluebell_layouts::mailbox::{Framing, Header, MailboxKeys, MailboxTerms};

use super::channel::Channel;
use super::ring::{Contents, SHORT};
use super::typed::{self, Agreed};
use super::{Arrival, MailboxError, MailboxOptions, Records, Violation, endpoint, terms};
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::{Description, Dialect};
use crate::worker::{Source, Waitable};
use crate::{Deadline, QueueOptions, QueuePair};

/// What it sends and receives, or `None` for records.
type Layouts = Option<[Description; 2]>;

/// A [`Messages`](super::Messages) or a [`Records`], on the wire.
pub struct DynamicMailbox<'w> {
    pub(super) channel: Channel,
    short: [Option<usize>; 2],
    typed: Option<Box<Typed>>,
    queue: QueuePair<'w>,
}

struct Typed {
    layouts: [Description; 2],
    agreed: Agreed,
    /// Where a message is put into an older version.
    scratch: Box<[u8]>,
}

impl<'w> DynamicMailbox<'w> {
    /// The size of each direction's messages, if they are one short layout that travels as it is declared.
    pub fn short_sizes(&self) -> [Option<usize>; 2] {
        self.short
    }

    /// As [`try_send`](Self::try_send), where `N` is the first of the [short sizes](Self::short_sizes).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_send_short<const N: usize>(
        &mut self,
        message: &[u8; N],
    ) -> Result<(), MailboxError> {
        debug_assert_eq!(self.short[0], Some(N));
        if !self.channel.send_if_clear([message, &[]], true) {
            return self.send_any_way(message);
        }
        self.channel.link.tick();
        Ok(())
    }

    /// Apart from the fast path, which then needs no stack.
    #[inline(never)]
    fn send_any_way<const N: usize>(&mut self, message: &[u8; N]) -> Result<(), MailboxError> {
        let sent = self.channel.send_tagged(None, [message, &[]], true);
        self.channel.after_send(sent.is_ok());
        sent
    }

    /// Sends a message whose kind is `tag`, which is 0 but in a set.
    ///
    /// A size that is not its layout's is `TooLong`, and a kind that this end lacks `UnknownKind`.
    pub fn try_send(&mut self, tag: u16, message: &[u8]) -> Result<(), MailboxError> {
        let sent = Self::send_on(&mut self.channel, self.typed.as_deref_mut(), tag, message);
        self.channel.after_send(sent.is_ok());
        sent
    }

    fn send_on<'a>(
        channel: &mut Channel,
        typed: Option<&'a mut Typed>,
        tag: u16,
        mut message: &'a [u8],
    ) -> Result<(), MailboxError> {
        let (len, mut is_counted) = (message.len(), true);
        if let Some(Typed { layouts: [sent, _], agreed, scratch }) = typed {
            let (index, layout) = sent.kind(tag).ok_or(MailboxError::UnknownKind { tag })?;
            let dialect = &agreed.outbound;
            if len != dialect.declared_size(index) {
                return Err(MailboxError::TooLong { len, max: dialect.declared_size(index) });
            }
            if !dialect.is_current(index) {
                let (version, size) =
                    dialect.form(index).ok_or(MailboxError::PeerLacksKind { tag })?;
                scratch[..len].copy_from_slice(message);
                layout.downgrade(&mut scratch[..len], version);
                message = &scratch[..size];
            }
            is_counted = sent.kinds().is_some();
        } else if tag != 0 {
            return Err(MailboxError::UnknownKind { tag });
        } else if len > channel.max_record() {
            return Err(MailboxError::TooLong { len, max: channel.max_record() });
        }
        channel.send_tagged(is_counted.then_some(tag), [message, &[]], true)
    }

    /// As [`try_send`](Self::try_send), but waits for room.
    pub fn send(
        &mut self,
        tag: u16,
        message: &[u8],
        deadline: Deadline,
    ) -> Result<(), MailboxError> {
        self.channel.wait(deadline, |channel| {
            Self::send_on(channel, self.typed.as_deref_mut(), tag, message).map(Some)
        })
    }

    /// Fast path, where `N` is the second of the [short sizes](Self::short_sizes). False means that it does not
    /// apply, and that [`try_recv`](Self::try_recv) has to be asked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_recv_short<const N: usize>(&mut self, message: &mut [u8; N]) -> bool {
        debug_assert_eq!(self.short[1], Some(N));
        self.channel.link.tick();
        let taken = self.channel.take_short(
            #[inline(always)]
            // A checksummed record's header has to be cleared, which only the general path does.
            |inbox, framing| {
                Some((
                    (framing != Framing::Checksummed)
                        .then(|| inbox.copy_exact(framing, message))??,
                    (),
                ))
            },
        );
        taken.is_some()
    }

    /// Takes the next message into `buffer`, and gives its tag and its size.
    pub fn try_recv(&mut self, buffer: &mut [u8]) -> Result<Option<(u16, usize)>, MailboxError> {
        let typed = self.typed.as_deref();
        self.channel.poll(|channel| Self::take_from(channel, typed, buffer))
    }

    /// As [`try_recv`](Self::try_recv), but waits for one.
    pub fn recv(
        &mut self,
        buffer: &mut [u8],
        deadline: Deadline,
    ) -> Result<(u16, usize), MailboxError> {
        self.channel
            .wait(deadline, |channel| Self::take_from(channel, self.typed.as_deref(), buffer))
    }

    pub(super) fn take(&mut self, buffer: &mut [u8]) -> Result<Option<(u16, usize)>, MailboxError> {
        Self::take_from(&mut self.channel, self.typed.as_deref(), buffer)
    }

    fn take_from(
        channel: &mut Channel,
        typed: Option<&Typed>,
        buffer: &mut [u8],
    ) -> Result<Option<(u16, usize)>, MailboxError> {
        let Some(Typed { layouts: [_, received], agreed: Agreed { inbound, .. }, .. }) = typed
        else {
            let len = channel
                .receive_any(buffer)?
                .inspect(|&len| channel.counters.received_bytes.add(len as u64));
            return Ok(len.map(|len| (0, len)));
        };
        let Some(header) = channel.find_next()? else { return Ok(None) };
        let (len, is_set) = (channel.inbox.geometry.len_of(header), received.kinds().is_some());
        let tag = if is_set { Header::tag_of(header) } else { 0 };
        let kind = received.kind(tag).and_then(|(index, layout)| {
            Some((layout, inbound.declared_size(index), inbound.form(index)?))
        });
        if let Some((layout, declared, (version, size))) = kind {
            let message =
                buffer.get_mut(..declared).ok_or(MailboxError::BufferTooSmall { len: declared })?;
            let copied = message
                .get_mut(..size)
                .filter(|_| size == len)
                .map_or(Err(Violation::Length(len)), |it| channel.inbox.copy(it));
            copied.map_err(|violation| channel.reject(violation))?;
            layout.upgrade(message, version);
        }
        channel.release_next(header, len);
        channel.counters.received_bytes.add(if is_set { len as u64 } else { 0 });
        channel.counters.unknown_kinds.add(kind.is_none().into());
        kind.map(|(_, declared, _)| Some((tag, declared))).ok_or(MailboxError::UnknownKind { tag })
    }

    endpoint::common_methods!();
}

fn contents((options, layouts): &(MailboxOptions, Layouts), terms: &MailboxTerms) -> [Contents; 2] {
    let options = options.under(terms);
    layouts.map_or_else(
        || [terms::record_contents(&options); 2],
        |layouts| layouts.map(|it| Contents::declared(&it, options.slots)),
    )
}

impl<'w> Endpoint<'w> for DynamicMailbox<'w> {
    type Options = (MailboxOptions, Layouts);
}

impl<'w> Protocol<'w> for DynamicMailbox<'w> {
    const KIND: Kind = Kind::Mailbox;
    type Settings = (MailboxOptions, Layouts);
    type Terms = MailboxTerms;
    type Keys = MailboxKeys;
    type Prepared = ((endpoint::Prepared, usize), Layouts);

    fn terms(
        (options, layouts): &Self::Settings,
        _: Option<Capabilities>,
    ) -> Result<MailboxTerms, ConnectError> {
        layouts.map_or_else(|| terms::records(options), |layouts| terms::typed(layouts, options))
    }

    fn agree(
        (_, layouts): &Self::Settings,
        ours: &MailboxTerms,
        theirs: &MailboxTerms,
        shared: Capabilities,
    ) -> Result<MailboxTerms, ConnectError> {
        terms::agree(layouts.as_ref().map_or(&[], |layouts| layouts), ours, theirs, shared)
    }

    fn topics((_, layouts): &Self::Settings) -> Vec<Topic> {
        layouts.map(terms::topics).unwrap_or_default()
    }

    fn queue<'q>(
        settings: &Self::Settings,
        plan: &Plan<MailboxTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        base.for_endpoint(endpoint::queue_sizes(&settings.0, contents(settings, &plan.terms), plan))
    }

    fn prepare(
        link: &Link,
        (options, layouts): &Self::Settings,
        terms: &MailboxTerms,
    ) -> Result<(Self::Prepared, MailboxKeys), ConnectError> {
        let (prepared, keys) = match *layouts {
            Some(layouts) => typed::prepare(layouts, link, &options.under(terms))?,
            None => Records::prepare(link, options, terms)
                .map(|(prepared, keys)| ((prepared, 0), keys))?,
        };
        Ok(((prepared, *layouts), keys))
    }

    fn establish(
        linked: LinkedQueue<'w>,
        (prepared, layouts): Self::Prepared,
        theirs: &MailboxKeys,
    ) -> Result<Self, ConnectError> {
        let Some(layouts) = layouts else {
            let (channel, queue) = endpoint::establish(linked, prepared.0, theirs)?;
            return Ok(Self { channel, short: [None; 2], typed: None, queue });
        };
        let (channel, queue, agreed) = typed::establish(layouts, linked, prepared, theirs)?;
        let short = |layout: Description, dialect: &Dialect| {
            let is_plain =
                layout.kinds().is_none() && dialect.is_complete() && layout.size() <= SHORT;
            is_plain.then(|| layout.size())
        };
        let short = [short(layouts[0], &agreed.outbound), short(layouts[1], &agreed.inbound)];
        let scratch =
            vec![0; if agreed.outbound.is_complete() { 0 } else { layouts[0].size() }].into();
        Ok(Self {
            channel,
            short,
            typed: Some(Box::new(Typed { layouts, agreed, scratch })),
            queue,
        })
    }

    fn link(&self) -> &Link {
        &self.channel.link
    }

    fn link_mut(&mut self) -> &mut Link {
        &mut self.channel.link
    }

    fn pinned_regions(&self) -> usize {
        self.channel.pinned_regions()
    }

    fn finish_sending(&mut self) -> u64 {
        self.channel.finish_sending()
    }
}

impl Waitable for DynamicMailbox<'_> {}

impl Source for DynamicMailbox<'_> {
    endpoint::common_source!();
}

impl fmt::Debug for DynamicMailbox<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.describe("DynamicMailbox", f)
    }
}
