//! Who a link is, who its peer is, and what it makes of a newcomer.

use bluebell_layouts::resumable::{Note, verdict};

pub(super) type Id = [u64; 2];

const NOBODY: Id = [0; 2];

/// What becomes of a new path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meeting {
    Peer,
    /// With the verdict to give.
    Refuse(u64),
    /// It does not know this link, and nothing shows that the old peer lives.
    Restarted,
}

pub(super) struct Session {
    pub own: Id,
    pub peer: Id,
    /// That of the path which carries the messages, or last did.
    pub generation: u64,
    /// The last that this end has given up.
    pub lost: u64,
}

impl Session {
    pub fn new(own: Id) -> Self {
        Self { own: [own[0], own[1] | 1], peer: NOBODY, generation: 0, lost: 0 }
    }

    pub fn has_peer(&self) -> bool {
        self.peer != NOBODY
    }

    /// Whether this end chooses the path.
    pub fn leads(&self) -> bool {
        self.own < self.peer
    }

    pub fn is_from_peer(&self, note: &Note) -> bool {
        note.verdict == verdict::WELCOME
            && note.session == self.peer
            && [self.own, NOBODY].contains(&note.peer)
    }

    /// Judges the first note on a path. `has_path` says that the peer is known to live.
    pub fn meet(&mut self, note: &Note, is_answer: bool, has_path: bool) -> Meeting {
        let is_named =
            ![NOBODY, self.own].contains(&note.session) && note.verdict == verdict::WELCOME;
        let is_new = is_named && note.peer == if is_answer { self.own } else { NOBODY };
        if is_new && !self.has_peer() {
            self.peer = note.session;
        }
        let is_sign_of_restart = if is_answer { note.verdict == verdict::STRANGER } else { is_new };
        if self.has_peer() && self.is_from_peer(note) {
            Meeting::Peer
        } else if self.has_peer() && is_sign_of_restart && !has_path {
            Meeting::Restarted
        } else {
            Meeting::Refuse(if is_new { verdict::TAKEN } else { verdict::STRANGER })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bluebell_layouts::Layout;

    const OWN: Id = [1, 1];
    const PEER: Id = [2, 1];
    const OTHER: Id = [3, 1];

    fn meets(known: Id, (session, peer): (Id, Id), has_path: bool) -> (Meeting, Id) {
        let mut own = Session { peer: known, ..Session::new(OWN) };
        (own.meet(&Note { session, peer, ..Note::zeroed() }, false, has_path), own.peer)
    }

    #[test]
    fn only_a_caller_that_names_no_session_can_be_a_restarted_peer() {
        use Meeting::{Peer, Refuse, Restarted};
        let stranger = Refuse(verdict::STRANGER);
        assert_eq!(meets(NOBODY, (PEER, NOBODY), false), (Peer, PEER));
        assert_eq!(meets(NOBODY, (PEER, OTHER), false), (stranger, NOBODY));
        assert_eq!(meets(NOBODY, (NOBODY, NOBODY), false), (stranger, NOBODY));
        assert_eq!(meets(PEER, (OTHER, NOBODY), false), (Restarted, PEER));
        assert_eq!(meets(PEER, (OTHER, NOBODY), true), (Refuse(verdict::TAKEN), PEER));
        for has_path in [false, true] {
            assert_eq!(meets(PEER, (PEER, OWN), has_path), (Peer, PEER));
            assert_eq!(meets(PEER, (PEER, NOBODY), has_path), (Peer, PEER));
            for wrong in [(OTHER, OWN), (PEER, OTHER), (OWN, NOBODY)] {
                assert_eq!(meets(PEER, wrong, has_path), (stranger, PEER));
            }
        }
    }
}
