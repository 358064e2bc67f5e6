//! The steps of a graceful close.
//!
//! The peer may leave as soon as it sees the farewell, so that goes only when all else has arrived,
//! and its own fate does not matter.

use super::control::Control;
use crate::Ticket;
use crate::queue::WorkQueues;
use bluebell_layouts::handshake::Farewell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Close {
    Open,
    /// No message will follow the `sent` that have been posted.
    Begun {
        sent: u64,
    },
    /// They have all arrived once this WRITE has.
    Draining {
        sent: u64,
        last: Ticket,
    },
    Drained {
        sent: u64,
    },
    Announcing {
        sent: u64,
        farewell: Ticket,
    },
    Done {
        sent: u64,
    },
}

impl Close {
    /// How many messages were sent, once they have all arrived and no more will follow.
    pub fn delivered(self) -> Option<u64> {
        match self {
            Self::Open | Self::Begun { .. } | Self::Draining { .. } => None,
            Self::Drained { sent } | Self::Announcing { sent, .. } | Self::Done { sent } => {
                Some(sent)
            }
        }
    }

    pub fn is_under_way(self) -> bool {
        !matches!(self, Self::Open | Self::Done { .. })
    }

    /// The next step, if it can be taken now.
    pub fn next(self, control: &Control, queues: &WorkQueues, epoch: u64) -> Option<Self> {
        match self {
            Self::Open | Self::Done { .. } => None,
            Self::Begun { sent } => {
                control.send_beat(queues).ok().map(|last| Self::Draining { sent, last })
            }
            Self::Draining { sent, last } => {
                queues.send.has_succeeded(last).then_some(Self::Drained { sent })
            }
            Self::Drained { sent } => {
                let farewell = Farewell::new(epoch, sent, Farewell::CLOSED);
                let farewell = control.send_farewell(queues, &farewell).ok()?;
                Some(Self::Announcing { sent, farewell })
            }
            Self::Announcing { sent, farewell } => {
                queues.send.has_succeeded(farewell).then_some(Self::Done { sent })
            }
        }
    }
}
