//! Sending and receiving a [`Message`] in a [`Dialect`]: by its kind, and in the version that both have.

use bluebell_layouts::__private::{Reader, Writer};
use bluebell_layouts::mailbox::{Framing, Header};

use super::channel::Channel;
use super::inbox::Inbox;
use super::ring::SHORT;
use super::send::Record;
use super::{MailboxError, Violation};
use crate::layout::{Dialect, Layout, Message, has_versions};
use crate::work::unlikely;

const fn is_set<M: Message>() -> bool {
    M::CONTENTS.kinds().is_some()
}

impl Channel {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send_message<M: Message>(
        &mut self,
        dialect: &Dialect,
        message: &M,
    ) -> Result<(), MailboxError> {
        message.write_with(Sender {
            channel: self,
            dialect,
            is_set: const { is_set::<M>() },
            is_noted: true,
        })
    }

    /// The same for an owner that goes by credit, and never asks what has [arrived](Self::arrived).
    #[cfg(feature = "std")]
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn send_unnoted<M: Message>(
        &mut self,
        dialect: &Dialect,
        message: &M,
    ) -> Result<(), MailboxError> {
        message.write_with(Sender {
            channel: self,
            dialect,
            is_set: const { is_set::<M>() },
            is_noted: false,
        })
    }

    /// Sends as many as there is room for, and says how many. It stops before one that the peer cannot
    /// take, which is an error only if it is the first.
    pub(super) fn send_messages<M: Message>(
        &mut self,
        dialect: &Dialect,
        messages: &[M],
    ) -> Result<usize, MailboxError> {
        let records = messages.iter().map_while(|message| message.write_with(AsDeclared(dialect)));
        if let (None, Some(first)) = (records.clone().next(), messages.first()) {
            self.send_message(dialect, first)?;
            let rest =
                messages[1..].iter().take_while(|it| self.send_message(dialect, *it).is_ok());
            return Ok(1 + rest.count());
        }
        let sent = self.send_batch(records.clone())?;
        if is_set::<M>() {
            self.counters.sent_bytes.add(records.take(sent).map(|it| it.len() as u64).sum());
        }
        Ok(sent)
    }

    #[cold]
    #[inline(never)]
    fn send_older<T: Layout>(
        &mut self,
        (index, tag): (usize, u16),
        dialect: &Dialect,
        is_set: bool,
        mut value: T,
    ) -> Result<(), MailboxError> {
        let (version, len) = dialect.form(index).ok_or(MailboxError::PeerLacksKind { tag })?;
        T::DESCRIPTION.downgrade(value.bytes_mut(), version);
        let older = value.bytes().get(..len).unwrap_or_default();
        self.send_tagged(is_set.then_some(tag), [older, &[]], true)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive_message<M: Message>(
        &mut self,
        dialect: &Dialect,
    ) -> Result<Option<M>, MailboxError> {
        let short = if const { is_set::<M>() } {
            self.take_short_kind(dialect)
        } else {
            self.take_short(
                #[inline(always)]
                |inbox, framing| {
                    let mut reader = LayoutReader { inbox, framing, dialect, header: 0 };
                    M::read_with(&mut reader).map(|message| (reader.header, message))
                },
            )
        };
        let Some(message) = short else {
            unlikely();
            // A second variable, so that the first can stay in registers.
            let mut message = None;
            return self.receive_any_message(dialect, &mut message).map(|()| message);
        };
        Ok(Some(message))
    }

    /// Fast path: takes a set's next message if it is short. A checksummed one has a header to clear, which
    /// only the general path does.
    #[inline(always)]
    fn take_short_kind<M: Message>(&mut self, dialect: &Dialect) -> Option<M> {
        if self.inbox.is_stamped {
            self.take_kind_as(Framing::Stamped, dialect)
        } else if !self.is_polled() && matches!(self.is_announced(), Ok(true)) {
            self.take_kind_as(Framing::Immediate, dialect)
        } else {
            None
        }
    }

    #[inline(always)]
    fn take_kind_as<M: Message>(&mut self, framing: Framing, dialect: &Dialect) -> Option<M> {
        let header = self.inbox.short(framing)?.header;
        M::read_with(&mut KindReader { channel: self, framing, header, dialect })
    }

    #[cold]
    #[inline(never)]
    fn receive_any_message<M: Message>(
        &mut self,
        dialect: &Dialect,
        message: &mut Option<M>,
    ) -> Result<(), MailboxError> {
        let Some(header) = self.find_next()? else { return Ok(()) };
        let (len, tag) = (
            self.inbox.geometry.len_of(header),
            if is_set::<M>() { Header::tag_of(header) } else { 0 },
        );
        let mut reader = AnyReader { inbox: &self.inbox, dialect, len, tag, violation: None };
        *message = M::read_with(&mut reader);
        if let Some(violation) = reader.violation {
            return Err(self.reject(violation));
        }
        self.release_next(header, len);
        if is_set::<M>() {
            self.counters.received_bytes.add(len as u64);
            self.counters.unknown_kinds.add(message.is_none().into());
        }
        message.as_ref().map(drop).ok_or(MailboxError::UnknownKind { tag })
    }
}

struct Sender<'a> {
    channel: &'a mut Channel,
    dialect: &'a Dialect,
    is_set: bool,
    /// Whether anyone may ask if it has arrived.
    is_noted: bool,
}

impl<'m> Writer<'m> for Sender<'_> {
    type Output = Result<(), MailboxError>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write<T: Layout>(self, index: usize, tag: u16, value: &'m T) -> Self::Output {
        let Self { channel, dialect, is_set, is_noted } = self;
        if (is_set || const { has_versions(&T::DESCRIPTION) }) && !dialect.is_current(index) {
            // Taken apart, so that the fast path's result need not join it in memory.
            channel.send_older((index, tag), dialect, is_set, *value)?;
            return Ok(());
        }
        channel.send_tagged(is_set.then_some(tag), [value.bytes(), &[]], is_noted)?;
        Ok(())
    }
}

/// Gives a message's record, if it travels as it is.
struct AsDeclared<'a>(&'a Dialect);

impl<'m> Writer<'m> for AsDeclared<'_> {
    type Output = Option<Record<'m>>;

    #[inline]
    fn write<T: Layout>(self, index: usize, tag: u16, value: &'m T) -> Self::Output {
        self.0.is_current(index).then(|| Record { tag, parts: [value.bytes(), &[]] })
    }
}

/// Whether a `T` can take a fast path: it is short, and comes as this end declares it.
#[inline(always)]
fn is_plain<T: Layout>(dialect: &Dialect, index: usize) -> bool {
    size_of::<T>() <= SHORT
        && (!const { has_versions(&T::DESCRIPTION) } || dialect.is_current(index))
}

struct LayoutReader<'a> {
    inbox: &'a Inbox,
    framing: Framing,
    dialect: &'a Dialect,
    header: u64,
}

impl Reader for LayoutReader<'_> {
    fn has(&self, _: u16, _: usize) -> bool {
        true
    }

    #[inline(always)]
    fn read<T: Layout>(&mut self, index: usize) -> Option<T> {
        let mut value = is_plain::<T>(self.dialect, index).then(T::zeroed)?;
        self.header = self.inbox.copy_exact(self.framing, value.bytes_mut())?;
        Some(value)
    }
}

/// It releases the record too. Each kind then has a path of its own, which the compiler can join to the
/// program's `match`.
struct KindReader<'a> {
    channel: &'a mut Channel,
    framing: Framing,
    header: u64,
    dialect: &'a Dialect,
}

impl Reader for KindReader<'_> {
    #[inline(always)]
    fn has(&self, tag: u16, size: usize) -> bool {
        size <= SHORT && self.header as u32 == Header::tagged(size, tag)
    }

    #[inline(always)]
    fn read<T: Layout>(&mut self, index: usize) -> Option<T> {
        let mut value = is_plain::<T>(self.dialect, index).then(T::zeroed)?;
        let channel = &mut *self.channel;
        channel.inbox.short_with(self.framing, self.header).copy(value.bytes_mut());
        channel.release_counting(self.framing, self.header, Some(size_of::<T>()));
        Some(value)
    }
}

/// Reads the record that has just been found whole.
struct AnyReader<'a> {
    inbox: &'a Inbox,
    dialect: &'a Dialect,
    len: usize,
    tag: u16,
    violation: Option<Violation>,
}

impl Reader for AnyReader<'_> {
    fn has(&self, tag: u16, _: usize) -> bool {
        tag == self.tag
    }

    fn read<T: Layout>(&mut self, index: usize) -> Option<T> {
        let ((version, size), mut value) = (self.dialect.form(index)?, T::zeroed());
        let payload = value.bytes_mut().get_mut(..size).filter(|_| size == self.len);
        let copied = payload.map_or(Err(Violation::Length(self.len)), |it| self.inbox.copy(it));
        self.violation = copied.err();
        if const { has_versions(&T::DESCRIPTION) } {
            T::DESCRIPTION.upgrade(value.bytes_mut(), version);
        }
        Some(value)
    }
}
