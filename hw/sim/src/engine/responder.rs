//! The peer's side of a connected request: admitting it, or refusing it.

use super::memory::Rights;
use super::transfer::{Side, Transfer};
use super::wqe::{Opcode, Segment, Wqe};
use super::{Engine, QpId};
use crate::{Access, AsyncKind, QpState, Sabotage, Syndrome, Transport, limits};

/// Why a request got no further.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// The requester itself cannot carry it out.
    Failed(Syndrome),
    /// The peer said no.
    Nak(Syndrome),
    /// The peer has no receive posted, and asks for the wait with this code.
    NotReady(u8),
    /// No answer comes.
    Silence,
}

impl Engine {
    /// The queue pair that hears this one, and the longest packet that gets through.
    pub(super) fn peer(&self, id: QpId) -> Option<(QpId, u32)> {
        let link = |id: QpId| {
            let (qp, card) = (&self[id], &self.cards[id.card]);
            let to = self.route(id.card, &qp.attributes.path)?;
            let intact = to.mtu > 0 && card.source_gid(&qp.attributes.path) == qp.source_gid;
            let peer = QpId { card: to.card, qpn: qp.attributes.peer_qpn };
            let listening = self.qp(peer).is_some_and(|peer| {
                peer.init.transport == qp.init.transport && peer.attributes.port == to.port
            });
            (intact && listening).then_some((peer, to.mtu))
        };
        let (peer, mtu) = link(id)?;
        // Acknowledgements go wherever the peer is connected to.
        let answered = self[id].init.transport != Transport::Rc || link(peer)?.0 == id;
        (answered && self.share_partition(id, peer)).then_some((peer, mtu))
    }

    pub(super) fn rights(&self, id: QpId, access: Access) -> Rights {
        Rights { qp: id, owner: self[id].owner, pd: self[id].init.pd, access }
    }

    /// Sends a request behind `outstanding` READs and atomics.
    pub(super) fn request(
        &mut self,
        id: QpId,
        wqe: &Wqe,
        outstanding: usize,
        sabotage: Option<Sabotage>,
    ) -> Result<Box<Transfer>, Refusal> {
        let opcode = wqe.opcode;
        if wqe.len > limits::MESSAGE || (opcode.is_atomic() && wqe.len != 8) {
            return Err(Refusal::Failed(Syndrome::LocalLength));
        }
        // A response's buffer is checked only when the response arrives.
        let access = if opcode.has_response() { Access::LOCAL_WRITE } else { Access::empty() };
        let local = Side { rights: self.rights(id, access), segments: wqe.segments.clone() };
        if !opcode.has_response() && self.locate(&local).is_none() {
            return Err(Refusal::Failed(Syndrome::LocalProtection));
        }

        let (peer, link_mtu) = self.peer(id).ok_or(Refusal::Silence)?;
        let (ours, theirs) = (self[id].attributes, self[peer].attributes);
        let reliable = self[id].init.transport == Transport::Rc;
        let sender_mtu = if opcode == Opcode::Read { theirs.mtu } else { ours.mtu };
        if !self[peer].can_receive()
            || self.is_dead(peer)
            || wqe.len.min(sender_mtu.into()) > link_mtu.into()
            || (reliable && ours.send_psn != theirs.receive_psn)
        {
            return Err(Refusal::Silence);
        }
        if !std::mem::replace(&mut self[peer].established, true) && theirs.state == QpState::Rtr {
            self.raise(peer, AsyncKind::Established);
        }
        if ours.mtu != theirs.mtu && wqe.len > ours.mtu.min(theirs.mtu).into() {
            return Err(match opcode {
                Opcode::Read => Refusal::Failed(Syndrome::BadResponse),
                _ => self.refuse(peer, Syndrome::RemoteInvalidRequest),
            });
        }
        if opcode.has_response() && outstanding >= theirs.responder_depth.into() {
            return Err(self.refuse(peer, Syndrome::RemoteInvalidRequest));
        }
        let remote =
            if opcode.is_send() { self.admit_send(peer, wqe) } else { self.admit_rdma(peer, wqe) };
        let remote = remote.map_err(|refusal| self.as_heard(peer, refusal))?;

        let packets = wqe.len.div_ceil(ours.mtu.into()).max(1) as u32;
        let psn = ours.send_psn.wrapping_add(packets) & 0xff_ffff;
        self[id].attributes.send_psn = psn;
        self[peer].attributes.receive_psn = psn;
        Ok(self.plan(id, peer, wqe, local, remote, sabotage))
    }

    fn admit_send(&mut self, peer: QpId, wqe: &Wqe) -> Result<Side, Refusal> {
        let not_ready = Refusal::NotReady(self[peer].attributes.min_rnr_timer);
        let claim = self.claim(peer).ok_or(not_ready)?;
        if wqe.len > claim.capacity() {
            self.refuse_receive(peer, Syndrome::LocalLength);
            return Err(Refusal::Nak(Syndrome::RemoteInvalidRequest));
        }
        Ok(self.claimed_buffer(peer, wqe.len))
    }

    /// The first `len` bytes of the claimed receive. Keys beyond those are never looked at.
    pub(super) fn claimed_buffer(&self, id: QpId, mut len: u64) -> Side {
        let mut rights = self.rights(id, Access::LOCAL_WRITE);
        let mut segments = Vec::new();
        if let Some(claim) = &self[id].claim {
            rights.pd = claim.pd;
            for segment in &claim.segments {
                if let (Segment::Pointer(mut memory), 1..) = (segment.clone(), len) {
                    memory.len = memory.len.min(len);
                    len -= memory.len;
                    segments.push(Segment::Pointer(memory));
                }
            }
        }
        Side { rights, segments }
    }

    fn admit_rdma(&mut self, peer: QpId, wqe: &Wqe) -> Result<Side, Refusal> {
        let access = match wqe.opcode {
            Opcode::Read => Access::REMOTE_READ,
            opcode if opcode.is_atomic() => Access::REMOTE_ATOMIC,
            _ => Access::REMOTE_WRITE,
        };
        let misaligned = wqe.opcode.is_atomic() && !wqe.remote.address.is_multiple_of(8);
        if misaligned || !self[peer].attributes.access.contains(access) {
            return Err(self.refuse(peer, Syndrome::RemoteInvalidRequest));
        }
        // An empty request names no memory, so its key is not checked.
        let segments = if wqe.len == 0 { Vec::new() } else { vec![Segment::Pointer(wqe.remote)] };
        let side = Side { rights: self.rights(peer, access), segments };
        if self.locate(&side).is_none() {
            return Err(self.refuse(peer, Syndrome::RemoteAccess));
        }
        if wqe.opcode.takes_receive() && self.claim(peer).is_none() {
            return Err(Refusal::NotReady(self[peer].attributes.min_rnr_timer));
        }
        Ok(side)
    }

    /// A peer whose process has died says nothing, whatever stopped the request.
    pub(super) fn as_heard(&self, peer: QpId, refusal: Refusal) -> Refusal {
        if self.is_dead(peer) { Refusal::Silence } else { refusal }
    }

    /// Refuses a request. A reliable responder fails with it; an unreliable one just drops it.
    pub(super) fn refuse(&mut self, peer: QpId, syndrome: Syndrome) -> Refusal {
        if self[peer].init.transport == Transport::Rc && self[peer].can_receive() {
            let access = syndrome == Syndrome::RemoteAccess;
            self.raise(
                peer,
                if access { AsyncKind::QpAccessError } else { AsyncKind::QpRequestError },
            );
            self[peer].refused = true;
            self.fail(peer);
        }
        Refusal::Nak(syndrome)
    }

    /// Fails a responder whose claimed receive cannot take the message.
    pub(super) fn refuse_receive(&mut self, peer: QpId, syndrome: Syndrome) {
        self[peer].refused = true;
        self.fail(peer);
        self.fail_receive(peer, syndrome);
    }
}
