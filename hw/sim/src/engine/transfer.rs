//! Moving a message's bytes, piece by piece.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::completion::{Cqe, Kind};
use super::memory::Rights;
use super::responder::Refusal;
use super::wqe::{Opcode, Segment, Wqe};
use super::{Engine, QpId};
use crate::{Access, Chaos, Extent, Grain, Placement, Sabotage, Syndrome, piece};

/// The most that moves at once.
const BURST: usize = 128 << 10;
const MOST_EXTENTS: usize = 1024;
/// Longer READs into memory that is filled in order are also fetched in order, to bound the copy.
const LONGEST_STAGED: usize = 1 << 20;

/// One end's memory. It is kept by key, so that a region can go away in mid-transfer.
pub struct Side {
    pub rights: Rights,
    pub segments: Vec<Segment>,
}

pub struct Transfer {
    /// What is still to move, in the order in which it will.
    pub pieces: VecDeque<Range<usize>>,
    /// The order that the pieces are bound to, and the address that it is reckoned from.
    pub order: Placement,
    pub base: u64,
    pub moved: usize,
    /// Whether it waits for the test to move its pieces.
    pub held: bool,
    /// Whether a later WRITE may land first.
    pub passable: bool,
    wqe: Wqe,
    peer: QpId,
    peer_serial: u64,
    local: Side,
    remote: Side,
    /// Where the bytes collect, if they do not go straight to their place.
    staging: Option<Vec<u8>>,
    /// Whether they end up in the CQE.
    scattered: bool,
    sabotage: Option<Sabotage>,
}

impl Engine {
    /// Where a side starts and whether any of it is relaxed, if its keys are good.
    pub(super) fn locate(&self, side: &Side) -> Option<(u64, bool)> {
        let (mut base, mut relaxed) = (None, false);
        for segment in &side.segments {
            if let Segment::Pointer(memory) = segment {
                let (address, access) = self.translate(side.rights, *memory)?;
                base.get_or_insert(address);
                relaxed |= access.contains(Access::RELAXED_ORDERING);
            }
        }
        Some((base.unwrap_or(0), relaxed))
    }

    /// Decides how an admitted request will move.
    pub(super) fn plan(
        &mut self,
        id: QpId,
        peer: QpId,
        wqe: &Wqe,
        local: Side,
        remote: Side,
        sabotage: Option<Sabotage>,
    ) -> Box<Transfer> {
        let (opcode, len, chaos) = (wqe.opcode, wqe.len as usize, self.config.chaos);
        let (target_qp, target) =
            if opcode.has_response() { (id, &local) } else { (peer, &remote) };
        let init = &self[target_qp].init;
        let scattered = if opcode.has_response() {
            let fits = wqe.len <= self.scatter_limit(id.card, init.send_cq);
            init.scatter_responses && wqe.signaled() && fits
        } else {
            let fits = wqe.len <= self.scatter_limit(peer.card, init.receive_cq);
            init.scatter_receives && opcode.is_send() && fits
        };

        let (mut base, relaxed) = self.locate(target).unwrap_or_default();
        let mut order = match self.cards[target_qp.card].config.placement {
            _ if relaxed => Placement::Any,
            // Blocks are reckoned from one address, which a scatter list does not have.
            Placement::Blocks if target.segments.len() > 1 => Placement::InOrder,
            promised => promised,
        };
        let hold = self.hold.filter(|_| len > 0 && (opcode.is_write() || opcode == Opcode::Read));
        let scrambled = len > 0 && chaos.intersects(Chaos::LINES | Chaos::WORDS | Chaos::BYTES);
        let mut staged = scattered;
        if opcode == Opcode::Read && (scrambled || hold.is_some()) && len <= LONGEST_STAGED {
            // The promise is about placing bytes, and says nothing about fetching them.
            staged |= order != Placement::Any;
            (base, order) = (self.locate(&remote).unwrap_or_default().0, Placement::Any);
        }

        let mut pieces = Vec::new();
        if let Some(grain) = hold {
            piece::cut(base, 0..len, grain, &mut pieces);
        } else if opcode.is_atomic() {
            // It moves in one go, in `carry`.
        } else if sabotage == Some(Sabotage::Misorder) {
            piece::cut(base, len.saturating_sub(256)..len, Grain::Word, &mut pieces);
            pieces.reverse();
            pieces.extend((len > 256).then(|| 0..len - 256));
        } else if scrambled {
            pieces = piece::scramble(&mut self.rng, chaos, order, base, len);
        } else if len > 0 {
            // Programs poll a message's end, even on a card that promises no order.
            let last_word = (len - 1).saturating_sub((base as usize).wrapping_add(len - 1) % 8);
            pieces.extend(
                [0..last_word, last_word..len].into_iter().filter(|piece| !piece.is_empty()),
            );
        }
        Box::new(Transfer {
            pieces: pieces.into(),
            order,
            base,
            moved: 0,
            held: hold.is_some(),
            passable: opcode == Opcode::Write
                && order == Placement::Any
                && chaos.contains(Chaos::REORDER_WRITES),
            wqe: wqe.clone(),
            peer,
            peer_serial: self[peer].serial,
            local,
            remote,
            staging: staged.then(|| vec![0; len]),
            scattered,
            sabotage,
        })
    }

    /// Moves some pieces, or just piece `only`. When none is left it completes the peer's receive,
    /// and returns what the requester's CQE is to carry.
    pub(super) fn carry(
        &mut self,
        id: QpId,
        transfer: &mut Transfer,
        only: Option<usize>,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let (peer, opcode) = (transfer.peer, transfer.wqe.opcode);
        let alive = self.qp(peer).is_some_and(|qp| {
            let admitted_earlier = qp.refused && !opcode.takes_receive();
            qp.serial == transfer.peer_serial && (qp.can_receive() || admitted_earlier)
        });
        if !alive || self.peer(id).is_none() {
            return Err(Refusal::Silence);
        }

        let mut wire = mem::take(&mut self.wire);
        let outcome = if opcode.is_atomic() {
            self.carry_atomic(transfer)
        } else {
            let burst = self.next_burst(transfer, only);
            self.carry_pieces(transfer, &burst, &mut wire)
        };
        self.wire = wire;
        outcome.map_err(|refusal| self.as_heard(peer, refusal))?;
        if !transfer.pieces.is_empty() {
            return Ok(None);
        }

        let mut staged = transfer.staging.take().unwrap_or_default();
        if !transfer.scattered && !staged.is_empty() {
            self.place(transfer, std::slice::from_ref(&(0..staged.len())), &staged)
                .map_err(|refusal| self.as_heard(peer, refusal))?;
            staged.clear();
        }
        if !opcode.takes_receive() {
            return Ok(Some(staged));
        }
        let path = self[peer].attributes.path;
        let cqe = Cqe {
            scattered: &staged,
            source_qpn: id.qpn,
            source_lid: path.lid,
            service_level: path.service_level,
            ..arrival(&transfer.wqe)
        };
        self.complete_receive(peer, cqe);
        Ok(Some(Vec::new()))
    }

    fn next_burst(&mut self, transfer: &mut Transfer, only: Option<usize>) -> Vec<Range<usize>> {
        let pieces = &mut transfer.pieces;
        if let Some(only) = only {
            return pieces.remove(only).into_iter().collect();
        }
        let calm = self.config.chaos.is_empty() && transfer.sabotage.is_none();
        let count =
            if calm || self.rng.bool() { pieces.len() } else { self.rng.usize(..=pieces.len()) };
        let (mut burst, mut room) = (Vec::with_capacity(count), BURST);
        while burst.len() < count.max(1)
            && let Some(piece) = pieces.pop_front()
        {
            if piece.len() > room {
                // Stop at the edge of a line, so as to tear nothing smaller.
                let edge = piece.start + room;
                let edge = edge.saturating_sub((transfer.base as usize).wrapping_add(edge) % 64);
                let edge = edge.max(piece.start);
                burst.extend((edge > piece.start).then_some(piece.start..edge));
                pieces.push_front(edge..piece.end);
                break;
            }
            room -= piece.len();
            burst.push(piece);
        }
        burst
    }

    fn carry_pieces(
        &mut self,
        transfer: &mut Transfer,
        burst: &[Range<usize>],
        wire: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        wire.resize(burst.iter().map(Range::len).sum(), 0);
        let is_read = transfer.wqe.opcode == Opcode::Read;
        let source = if is_read { &transfer.remote } else { &transfer.local };
        if self.gather(source, &transfer.wqe.bytes, burst, wire).is_none() {
            return Err(match is_read {
                true => self.refuse(transfer.peer, Syndrome::RemoteAccess),
                false => Refusal::Failed(Syndrome::LocalProtection),
            });
        }
        if transfer.moved == 0 {
            self.corrupt(transfer.sabotage, wire);
        }
        transfer.moved += wire.len();
        if transfer.sabotage == Some(Sabotage::Drop) {
            return Ok(());
        }
        let Some(staging) = &mut transfer.staging else { return self.place(transfer, burst, wire) };
        let mut rest = &wire[..];
        for piece in burst {
            staging[piece.clone()].copy_from_slice(&rest[..piece.len()]);
            rest = &rest[piece.len()..];
        }
        Ok(())
    }

    /// The word is in the host's byte order, and the engine's lock makes the operation atomic
    /// among cards but not against a CPU, which is all that `IBV_ATOMIC_HCA` promises.
    fn carry_atomic(&mut self, transfer: &mut Transfer) -> Result<(), Refusal> {
        let whole = std::slice::from_ref(&(0..8));
        let mut old = [0; 8];
        let done =
            self.gather(&transfer.remote, &transfer.wqe.bytes, whole, &mut old).and_then(|()| {
                let new = transfer.wqe.apply_atomic(u64::from_ne_bytes(old)).to_ne_bytes();
                let skip = new == old || transfer.sabotage == Some(Sabotage::Drop);
                if skip { Some(()) } else { self.scatter(&transfer.remote, whole, &new) }
            });
        if done.is_none() {
            return Err(self.refuse(transfer.peer, Syndrome::RemoteAccess));
        }
        self.corrupt(transfer.sabotage, &mut old);
        transfer.staging = Some(old.to_vec());
        Ok(())
    }

    pub(super) fn corrupt(&mut self, sabotage: Option<Sabotage>, bytes: &mut [u8]) {
        if sabotage == Some(Sabotage::Corrupt) && !bytes.is_empty() {
            bytes[self.rng.usize(..bytes.len())] ^= 1 << self.rng.u8(..8);
        }
    }

    /// Writes pieces to a transfer's target.
    fn place(
        &mut self,
        transfer: &Transfer,
        pieces: &[Range<usize>],
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        let opcode = transfer.wqe.opcode;
        let target = if opcode.has_response() { &transfer.local } else { &transfer.remote };
        if self.scatter(target, pieces, bytes).is_some() {
            Ok(())
        } else if opcode.has_response() {
            Err(Refusal::Failed(Syndrome::LocalProtection))
        } else if opcode.is_send() {
            self.refuse_receive(transfer.peer, Syndrome::LocalProtection);
            Err(Refusal::Nak(Syndrome::RemoteOperation))
        } else {
            Err(self.refuse(transfer.peer, Syndrome::RemoteAccess))
        }
    }

    /// Reads pieces of a message from memory, or from `wqe` where they are inline.
    pub(super) fn gather(
        &mut self,
        side: &Side,
        wqe: &Arc<[u8]>,
        pieces: &[Range<usize>],
        into: &mut [u8],
    ) -> Option<()> {
        let mut extents = mem::take(&mut self.extents);
        let process = self.process(side.rights.owner);
        let outcome = self.walk(side, pieces, &mut extents, |run, at| match run {
            Run::Memory(extents) => process.gather(extents, &mut into[at]).ok(),
            Run::Inline(bytes) => {
                into[at].copy_from_slice(&wqe[bytes]);
                Some(())
            }
        });
        self.extents = extents;
        outcome
    }

    pub(super) fn scatter(
        &mut self,
        side: &Side,
        pieces: &[Range<usize>],
        from: &[u8],
    ) -> Option<()> {
        let mut extents = mem::take(&mut self.extents);
        let process = self.process(side.rights.owner);
        let promised = self.cards[side.rights.owner.card].config.placement != Placement::Any;
        let outcome = self.walk(side, pieces, &mut extents, |run, at| match run {
            Run::Memory(extents) if promised => process.scatter_in_order(extents, &from[at]).ok(),
            Run::Memory(extents) => process.scatter(extents, &from[at]).ok(),
            Run::Inline(_) => None,
        });
        self.extents = extents;
        outcome
    }

    /// Finds where pieces of a message lie, checking keys, and visits them in as few runs as
    /// possible, each with its place among the pieces laid end to end.
    fn walk(
        &self,
        side: &Side,
        pieces: &[Range<usize>],
        extents: &mut Vec<Extent>,
        mut visit: impl FnMut(Run<'_>, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        extents.clear();
        let (mut visited, mut found) = (0, 0);
        let mut translated = None;
        for piece in pieces {
            let mut start = 0;
            for (number, segment) in side.segments.iter().enumerate() {
                let part = piece.start.max(start)..piece.end.min(start + segment.len());
                let (skip, len) = (part.start - start, part.len());
                start += segment.len();
                if len == 0 {
                    continue;
                }
                let is_inline = matches!(segment, Segment::Inline(_));
                if extents.len() == MOST_EXTENTS || (is_inline && !extents.is_empty()) {
                    visit(Run::Memory(extents), visited..found)?;
                    extents.clear();
                    visited = found;
                }
                found += len;
                match segment {
                    Segment::Inline(bytes) => {
                        let first = bytes.start + skip;
                        visit(Run::Inline(first..first + len), visited..found)?;
                        visited = found;
                    }
                    Segment::Pointer(memory) => {
                        let address = match translated {
                            Some((known, address)) if known == number => address,
                            _ => self.translate(side.rights, *memory)?.0,
                        };
                        translated = Some((number, address));
                        extents.push(Extent { address: address + skip as u64, len });
                    }
                }
            }
        }
        if extents.is_empty() { Some(()) } else { visit(Run::Memory(extents), visited..found) }
    }
}

enum Run<'a> {
    Memory(&'a [Extent]),
    Inline(Range<usize>),
}

/// What a receive's CQE says about the message that `wqe` sent.
pub fn arrival(wqe: &Wqe) -> Cqe<'static> {
    let (kind, immediate) = match wqe.opcode {
        Opcode::WriteImmediate => (Kind::WriteImmediate, wqe.immediate()),
        Opcode::SendImmediate => (Kind::SendImmediate, wqe.immediate()),
        _ => (Kind::Send, 0),
    };
    Cqe { kind, immediate, len: wqe.len as u32, solicited: wqe.solicited(), ..Cqe::default() }
}
