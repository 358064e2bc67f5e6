//! A path as its link holds it.

use bluebell_layouts::Layout;
use bluebell_layouts::resumable::Note;

use super::Path;
use super::session::Session;
use crate::Instant;
use crate::connect::Disconnected;
use crate::mailbox::Channel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its ends have yet to recognise each other, and have until then.
    New(Instant),
    Standby,
    /// This end has chosen it, and the peer has yet to say where to go on from.
    Chosen,
    Carrying,
    /// It is kept until then, so that this verdict arrives.
    Refused(u64, Instant),
    /// The same, for its farewell.
    Leaving(Instant),
    Dead,
}

pub(super) struct Leg<'w, S, R> {
    pub path: Path<'w, S, R>,
    pub stage: Stage,
    /// The address that was dialed for it.
    pub call: Option<usize>,
    pub generation: u64,
    /// The number of the first message that it carries from this end.
    pub first: u64,
    /// The count of received messages in its note.
    pub reported: u64,
    port: u8,
}

impl<'w, S, R> Leg<'w, S, R> {
    pub fn new(path: Path<'w, S, R>, call: Option<usize>, until: Instant) -> Self {
        let port = path.mailbox.port();
        Self { path, stage: Stage::New(until), call, generation: 0, first: 0, reported: 0, port }
    }

    #[inline(always)]
    pub fn channel(&mut self) -> &mut Channel {
        &mut self.path.mailbox.channel
    }

    /// Whether the peer's link is at its other end.
    pub fn is_usable(&self) -> bool {
        matches!(self.stage, Stage::Standby | Stage::Chosen | Stage::Carrying)
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::New(until) | Stage::Refused(_, until) | Stage::Leaving(until) => Some(until),
            _ => None,
        }
    }

    /// Whether something has happened to it that raises no completion.
    pub fn has_news(&self) -> bool {
        let channel = &self.path.mailbox.channel;
        self.is_port_down()
            || (channel.is_polled()
                && (self.path.notes.has_changed() || channel.has_news_for_sender()))
    }

    fn is_port_down(&self) -> bool {
        self.path.mailbox.channel.link.worker().is_port_down(self.port)
    }

    pub fn check(&self) -> Result<(), Disconnected> {
        if self.is_port_down() {
            Err(Disconnected::Aborted)
        } else {
            self.path.mailbox.channel.link.check()
        }
    }

    pub fn hear(&mut self) -> Option<Note> {
        let channel = &mut self.path.mailbox.channel;
        // A note's only completion is the credit that wakes this end, whose receive has to be replaced.
        channel.take_in_completions();
        self.path.notes.hear(channel.link.epoch())
    }

    /// Brings the peer's copy of this end's note up to date. `closed` is as the note has it.
    pub fn tell(&mut self, session: &Session, closed: u64) {
        let Session { own, peer, lost, .. } = *session;
        let note = match self.stage {
            Stage::Refused(verdict, _) => Note { verdict, ..Note::zeroed() },
            Stage::Leaving(_) | Stage::Dead => return,
            // A caller learns nothing until it has been recognised.
            Stage::New(_) if !self.path.mailbox.channel.link.is_initiator() => return,
            _ => Note {
                session: own,
                peer,
                generation: self.generation,
                lost,
                received: self.reported,
                closed,
                ..Note::zeroed()
            },
        };
        self.path.notes.tell(note, &mut self.path.mailbox.channel);
    }
}
