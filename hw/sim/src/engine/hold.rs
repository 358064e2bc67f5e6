//! Letting a test choose the order in which pieces move.

use super::requester::Stage;
use super::wqe::Opcode;
use super::{Engine, QpId};
use crate::{Grain, Piece, QpState, piece};

impl Engine {
    pub fn hold(&mut self, grain: Option<Grain>) {
        self.hold = grain;
        if grain.is_some() {
            return;
        }
        for id in self.unfinished() {
            for work in &mut self[id].send.works {
                if let Stage::Moving(transfer) = &mut work.stage {
                    transfer.held = false;
                }
            }
            self.activate(id);
        }
    }

    pub fn pieces(&mut self) -> Vec<Piece> {
        self.settle();
        self.unfinished()
            .into_iter()
            .flat_map(|id| self.movable(id))
            .map(|(piece, ..)| piece)
            .collect()
    }

    pub fn move_piece(&mut self, wanted: &Piece) -> bool {
        let id = QpId { card: wanted.card, qpn: wanted.queue_pair };
        let found = self.movable(id).into_iter().find(|(piece, ..)| piece == wanted);
        let Some((_, place, number)) = found else { return false };
        if self.advance_work(id, place, Some(number)) == 0 {
            // The peer is gone, so the rest is a matter of timeouts.
            if let Stage::Moving(transfer) = &mut self[id].send.works[place].stage {
                transfer.held = false;
            }
        }
        self.activate(id);
        true
    }

    fn unfinished(&self) -> Vec<QpId> {
        let of_card = |card: usize| {
            let qpns = self.cards[card].qps.select(|qp| qp.send.started > 0);
            qpns.into_iter().map(move |qpn| QpId { card, qpn })
        };
        (0..self.cards.len()).flat_map(of_card).collect()
    }

    /// The held pieces that may move, each with its work's place and its number in that work.
    fn movable(&self, id: QpId) -> Vec<(Piece, usize, usize)> {
        let mut movable = Vec::new();
        let working = |qp: &&super::Qp| matches!(qp.attributes.state, QpState::Rts | QpState::Sqd);
        let Some(send) = self.qp(id).filter(working).map(|qp| &qp.send) else { return movable };
        for place in (0..send.started).filter(|place| send.may_move(*place)) {
            let work = &send.works[place];
            let Some(transfer) = work.transfer().filter(|transfer| transfer.held) else { continue };
            for (number, bytes) in transfer.pieces.iter().enumerate() {
                let before = number.checked_sub(1).map(|before| &transfer.pieces[before]);
                if !before.is_some_and(|before| {
                    piece::waits(transfer.order, transfer.base, before, bytes)
                }) {
                    let piece = Piece {
                        card: id.card,
                        queue_pair: id.qpn,
                        wqe: work.index,
                        is_read: work.wqe.opcode == Opcode::Read,
                        bytes: bytes.clone(),
                    };
                    movable.push((piece, place, number));
                }
            }
        }
        movable
    }
}
