//! One connection of a link, until it is added.

use alloc::vec::Vec;
use core::fmt;

use bluebell_layouts::mailbox::MailboxTerms;
use bluebell_layouts::resumable::PathKeys;

use super::notes::Notes;
use crate::QueueOptions;
use crate::connect::{
    Capabilities, ConnectError, Endpoint, Kind, Link, LinkedQueue, Plan, Protocol, Topic,
};
use crate::layout::Message;
use crate::mailbox::{MailboxOptions, Messages};

/// A connection between two [`Link`](super::Link)s. It carries nothing until it is [added](super::Link::add).
///
/// A link makes its own when it [dials](super::Link::dial) or [listens](super::Link::listen). A server with
/// many links accepts them itself, and finds each one's link by the peer's
/// [greeting](crate::connect::Peer::greeting).
pub struct Path<'w, S, R = S> {
    /// Before the notes, which its queue pair has to let go of.
    pub(super) mailbox: Messages<'w, S, R>,
    pub(super) notes: Notes,
}

impl<'w, S: Message, R: Message> Endpoint<'w> for Path<'w, S, R> {
    type Options = MailboxOptions;
}

impl<'w, S: Message, R: Message> Protocol<'w> for Path<'w, S, R> {
    const KIND: Kind = Kind::Path;
    type Settings = MailboxOptions;
    type Terms = MailboxTerms;
    type Keys = PathKeys;
    type Prepared = (<Messages<'w, S, R> as Protocol<'w>>::Prepared, Notes);

    fn terms(
        options: &MailboxOptions,
        shared: Option<Capabilities>,
    ) -> Result<MailboxTerms, ConnectError> {
        Messages::<S, R>::terms(options, shared)
    }

    fn agree(
        options: &MailboxOptions,
        ours: &MailboxTerms,
        theirs: &MailboxTerms,
        shared: Capabilities,
    ) -> Result<MailboxTerms, ConnectError> {
        Messages::<S, R>::agree(options, ours, theirs, shared)
    }

    fn topics(options: &MailboxOptions) -> Vec<Topic> {
        Messages::<S, R>::topics(options)
    }

    fn queue<'q>(
        options: &MailboxOptions,
        plan: &Plan<MailboxTerms>,
        base: QueueOptions<'q>,
    ) -> QueueOptions<'q> {
        Messages::<S, R>::queue(options, plan, base)
    }

    fn prepare(
        link: &Link,
        options: &MailboxOptions,
        terms: &MailboxTerms,
    ) -> Result<(Self::Prepared, PathKeys), ConnectError> {
        let ((prepared, ring), notes) =
            (Messages::<S, R>::prepare(link, options, terms)?, Notes::new(link)?);
        let keys = PathKeys {
            ring,
            note_address: notes.remote().address(),
            note_key: notes.remote().key(),
            reserved: 0,
        };
        Ok(((prepared, notes), keys))
    }

    fn establish(
        linked: LinkedQueue<'w>,
        (prepared, notes): Self::Prepared,
        theirs: &PathKeys,
    ) -> Result<Self, ConnectError> {
        let mailbox = Messages::establish(linked, prepared, &theirs.ring)?;
        Ok(Self { mailbox, notes: notes.sent_to(theirs.note_address, theirs.note_key) })
    }

    fn link(&self) -> &Link {
        self.mailbox.link()
    }

    fn link_mut(&mut self) -> &mut Link {
        self.mailbox.link_mut()
    }

    fn pinned_regions(&self) -> usize {
        self.mailbox.pinned_regions() + self.notes.pinned_bytes()
    }

    fn finish_sending(&mut self) -> u64 {
        self.mailbox.finish_sending()
    }
}

impl<S, R> fmt::Debug for Path<'_, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mailbox.channel.describe("Path", f)
    }
}
