//! What a send queue owes its caller, and the check of each completion against that.

use crate::host::{Host, pattern};
use bluebell::{Buffer, Cause, Completion, Ticket};
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Effect {
    #[default]
    Write,
    Read,
    Send,
}

/// `extend` and `signal` give no ticket, so their work is known by its buffer or its id.
#[derive(Debug, Default)]
pub struct Op {
    pub ticket: Option<Ticket>,
    pub id: Option<u64>,
    pub buffer: Option<*const u8>,
    pub effect: Effect,
    pub bytes: Range<usize>,
}

#[derive(Default)]
pub struct Sends {
    pub outstanding: VecDeque<Op>,
    /// Each SEND's immediate, which is its offset in the pattern.
    pub messages: Vec<u32>,
    pub acknowledged_messages: usize,
    pub awaits_room: bool,
    pub newest_is_flush: bool,
    covered: Vec<Ticket>,
    has_failed: bool,
}

impl Sends {
    pub fn posted(&mut self, op: Op) {
        self.messages.extend((op.effect == Effect::Send).then_some(op.bytes.start as u32));
        self.outstanding.push_back(op);
        self.newest_is_flush = false;
    }

    pub fn completed(&mut self, completion: Completion, host: &Host, peer: &Host) {
        let (id, result) = (completion.id(), completion.result());
        assert!(!self.covered.iter().any(|&ticket| completion.covers(ticket)), "covered twice");
        let tickets = || self.outstanding.iter().filter_map(|op| op.ticket);
        let covered: BTreeSet<_> = tickets().filter(|&ticket| completion.covers(ticket)).collect();
        let buffers: Vec<Buffer> = completion.into_buffers().collect();
        let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.as_ptr()).collect();
        let last = self.outstanding.iter().rposition(|op| {
            op.ticket.is_some_and(|ticket| covered.contains(&ticket))
                || op.buffer.is_some_and(|buffer| addresses.contains(&buffer))
                || (id.is_some() && op.id == id)
        });
        let ended: Vec<Op> = self.outstanding.drain(..last.map_or(0, |last| last + 1)).collect();

        assert_eq!(covered, ended.iter().filter_map(|op| op.ticket).collect(), "work was skipped");
        assert_eq!(addresses, Vec::from_iter(ended.iter().filter_map(|op| op.buffer)));
        assert_eq!(Vec::from_iter(id), Vec::from_iter(ended.iter().filter_map(|op| op.id)));
        assert_eq!(id, ended.last().and_then(|op| op.id), "it went on past the signaled work");
        match result.map_err(|failure| failure.cause()) {
            Err(Cause::Flushed) => {}
            _ if self.has_failed => panic!("{result:?} follows a failure"),
            Err(_) => assert!(covered.len() <= 1, "a failure has a completion to itself"),
            Ok(()) => ended.iter().for_each(|op| self.succeeded(op, &buffers, host, peer)),
        }
        self.has_failed |= result.is_err();
        self.covered.extend(covered);
        buffers.into_iter().for_each(|buffer| host.give_back(buffer));
    }

    fn succeeded(&mut self, op: &Op, buffers: &[Buffer], host: &Host, peer: &Host) {
        let buffer = buffers.iter().find(|buffer| Some(buffer.as_ptr()) == op.buffer);
        match (op.effect, buffer) {
            (Effect::Write, _) => assert!(peer.has_landed(&op.bytes), "{op:?} did not land"),
            (Effect::Read, None) => assert!(host.has_landed(&op.bytes), "{op:?} did not land"),
            (Effect::Read, Some(buffer)) => assert_eq!(**buffer, pattern(&op.bytes), "{op:?}"),
            (Effect::Send, _) => self.acknowledged_messages += 1,
        }
    }
}
