//! The two notes of a path: the one that the peer overwrites, and the one that this end sends.

use bluebell_layouts::Layout;
use bluebell_layouts::resumable::Note;
use bluebell_mlx5::barrier::after_device_wrote;

use crate::connect::{Link, Opening};
use crate::mailbox::Channel;
use crate::{Error, MemoryOptions, PostError, Region, RemoteSpan, Ticket, op};

const NOTE: usize = size_of::<Note>();

pub(crate) struct Notes {
    opening: Opening,
    /// The peer's note, and then the copy that this end's is sent from.
    region: Region,
    theirs: RemoteSpan,
    heard: Option<Note>,
    told: Option<(Note, Ticket)>,
}

impl Notes {
    pub(super) fn new(link: &Link) -> Result<Self, Error> {
        let (region, opening) = link.open(2 * NOTE, MemoryOptions::new())?;
        Ok(Self { theirs: opening.remote, opening, region, heard: None, told: None })
    }

    pub(super) fn remote(&self) -> RemoteSpan {
        self.opening.remote
    }

    pub(super) fn sent_to(self, address: u64, key: u32) -> Self {
        Self { theirs: RemoteSpan::new(address, NOTE, key), ..self }
    }

    pub(super) fn pinned_bytes(&self) -> usize {
        self.region.pinned_bytes()
    }

    pub(super) fn has_changed(&self) -> bool {
        let mut note = Note::zeroed();
        self.region.read(0, note.bytes_mut()).is_ok()
            && note != self.heard.unwrap_or(Note::zeroed())
    }

    /// The last note that was seen whole.
    pub(super) fn hear(&mut self, epoch: u64) -> Option<Note> {
        let mut note = Note::zeroed();
        self.region.read(0, note.bytes_mut()).ok()?;
        if self.heard != Some(note) && note == note.sealed(epoch) {
            after_device_wrote();
            self.heard = Some(note);
        }
        self.heard
    }

    /// Sends `note` unless it was the last, and wakes the peer. One that is still going out may be torn by
    /// this, and is then ignored until this one replaces it.
    pub(super) fn tell(&mut self, note: Note, channel: &mut Channel) {
        if self.told.is_none_or(|(told, _)| told != note) {
            match self.post(note.sealed(channel.link.epoch()), &channel.link) {
                Ok(ticket) => self.told = Some((note, ticket)),
                // The completion has the link look again.
                Err(_) => return channel.link.queues().send.notify_on_completion(),
            }
            channel.wake_peer();
        }
    }

    /// Whether a note that says that this end has closed is in the peer's memory.
    pub(super) fn has_close_arrived(&self, link: &Link) -> bool {
        let send = &link.queues().send;
        let has_arrived =
            self.told.is_some_and(|(note, ticket)| note.closed != 0 && send.has_succeeded(ticket));
        if !has_arrived {
            send.notify_on_completion();
        }
        has_arrived
    }

    fn post(&self, note: Note, link: &Link) -> Result<Ticket, PostError> {
        self.region.write(NOTE, note.bytes())?;
        link.queues()
            .send
            .post_control(op::write(self.region.span().slice(NOTE, NOTE)?, self.theirs))
    }
}
