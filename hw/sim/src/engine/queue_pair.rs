//! Creating, modifying, failing and destroying queue pairs.

use super::receive::{self, Claim, Progress};
use super::requester::SendQueue;
use super::{Engine, Owner, QpId, wqe};
use crate::{
    AsyncKind, Errno, Gid, QpAttributes, QpInit, QpMask, QpState, Receives, Transport, attributes,
    limits,
};

pub struct Qp {
    pub owner: Owner,
    pub init: QpInit,
    pub attributes: QpAttributes,
    /// Changes when it is reset, so that transfers to its earlier life end.
    pub serial: u64,
    /// The GID that its path came from when it was set.
    pub source_gid: Option<Gid>,
    pub send: SendQueue,
    pub receives: Progress,
    pub claim: Option<Claim>,
    pub groups: Vec<[u8; 16]>,
    /// Whether it is in the engine's list for a turn.
    pub active: bool,
    /// Whether a message has reached it.
    pub established: bool,
    /// It failed by refusing a request, so those that it had admitted before still finish.
    pub refused: bool,
    /// An event that is due once its work has stopped.
    pub owed: Option<AsyncKind>,
    /// The mistakes already reported, one bit each.
    pub reported: u32,
    charge: u64,
}

impl Qp {
    pub fn can_receive(&self) -> bool {
        matches!(self.attributes.state, QpState::Rtr | QpState::Rts | QpState::Sqd | QpState::Sqe)
    }
}

impl Engine {
    pub fn create_qp(&mut self, owner: Owner, init: &QpInit) -> Result<u32, Errno> {
        self.note_thread();
        if !self.cards[owner.card].config.rc {
            return Err(Errno::NOT_SUPPORTED);
        }
        self.named_pd(owner, init.pd)?;
        self.named_cq(owner, init.send_cq)?;
        self.named_cq(owner, init.receive_cq)?;
        self.uars.named(init.uar, |uar| uar.owner == owner)?;
        let blocks = init.send_blocks;
        if (blocks != 0 && !blocks.is_power_of_two()) || blocks > limits::RING_ENTRIES {
            return Err(Errno::INVALID);
        }
        let receive_ring = match init.receives {
            Receives::None => (0, 0),
            Receives::Ring { ring, entries, stride } => {
                (ring, receive::ring_bytes(entries, stride, 16)?)
            }
            Receives::Shared(srq) => self.named_srq(owner, srq).map(|_| (0, 0))?,
        };
        let send_ring = (init.send_ring, u64::from(blocks) * wqe::BLOCK as u64);
        self.cards[owner.card].qps.check_room()?;
        self.process(owner).check_record(init.record, 8)?;
        let charge = self.process_mut(owner).pin(&[receive_ring, send_ring], false)?;

        self.count_users(owner.card, init, 1);
        let serial = self.next_serial();
        let qpn = self.cards[owner.card].qps.insert(Qp {
            owner,
            init: *init,
            attributes: QpAttributes::default(),
            serial,
            source_gid: None,
            send: SendQueue::default(),
            receives: Progress::default(),
            claim: None,
            groups: Vec::new(),
            active: false,
            established: false,
            refused: false,
            owed: None,
            reported: 0,
            charge,
        });
        self.uars[init.uar].qps.join(qpn);
        Ok(qpn)
    }

    fn count_users(&mut self, card: usize, init: &QpInit, change: i32) {
        let card = &mut self.cards[card];
        let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
        count(&mut card.pds[init.pd].users);
        count(&mut card.cqs[init.send_cq].users);
        count(&mut card.cqs[init.receive_cq].users);
        if let Receives::Shared(srq) = init.receives {
            count(&mut card.srqs[srq].users);
        }
    }

    fn named_qp(&mut self, owner: Owner, qpn: u32) -> Result<QpId, Errno> {
        self.cards[owner.card].qps.named(qpn, |qp| qp.owner == owner)?;
        Ok(QpId { card: owner.card, qpn })
    }

    pub fn query_qp(&mut self, owner: Owner, qpn: u32) -> Result<QpAttributes, Errno> {
        let id = self.named_qp(owner, qpn)?;
        Ok(QpAttributes { current_state: self[id].attributes.state, ..self[id].attributes })
    }

    pub fn modify_qp(
        &mut self,
        owner: Owner,
        qpn: u32,
        new: &QpAttributes,
        mask: QpMask,
    ) -> Result<(), Errno> {
        let id = self.named_qp(owner, qpn)?;
        // Doorbells rung before this command reach a card before it.
        self.look_thoroughly(self[id].init.uar);
        self.fetch(id);

        let from = self[id].attributes.state;
        let mut next = self[id].attributes;
        next.update(new, mask);
        self.check_attributes(id, &next, new, mask)?;
        if mask.contains(QpMask::PATH) {
            self[id].source_gid = self.cards[id.card].source_gid(&next.path);
        }
        match next.state {
            QpState::Reset => self.reset(id),
            QpState::Error => self.fail(id),
            to => {
                self[id].attributes = next;
                if (from, to) == (QpState::Rts, QpState::Sqd) {
                    let notify = mask.contains(QpMask::NOTIFY_DRAINED) && next.notify_drained;
                    self[id].owed = notify.then_some(AsyncKind::SendQueueDrained);
                }
                self.activate(id);
            }
        }
        Ok(())
    }

    fn check_attributes(
        &self,
        id: QpId,
        next: &QpAttributes,
        new: &QpAttributes,
        mask: QpMask,
    ) -> Result<(), Errno> {
        let (card, qp) = (&self.cards[id.card], &self[id]);
        let from = qp.attributes.state;
        let pkeys = card.port(next.port).map_or(0, |port| port.pkeys.len());
        // The kernel remembers the last state that was set, and not that the card has since failed
        // the queue pair, so only the card refuses to move on from there. Both say EINVAL.
        let valid = attributes::allows(qp.init.transport, from, next.state, mask)
            && (!mask.contains(QpMask::CURRENT_STATE) || new.current_state == from)
            && (!mask.contains(QpMask::PORT) || card.port(next.port).is_ok())
            && (!mask.contains(QpMask::MTU) || matches!(next.mtu, 256 | 512 | 1024 | 2048 | 4096))
            && (!mask.contains(QpMask::PATH) || next.path.port == next.port)
            && (!mask.contains(QpMask::PKEY_INDEX) || usize::from(next.pkey_index) < pkeys)
            && next.fits()
            && next.initiator_depth.max(next.responder_depth) <= card.config.read_depth;
        if !valid {
            return Err(Errno::INVALID);
        }
        if mask.contains(QpMask::ALTERNATE_PATH) {
            return Err(Errno::NOT_SUPPORTED);
        }
        if mask.contains(QpMask::PATH) {
            self.resolve(id.card, &next.path)?;
        }
        Ok(())
    }

    fn reset(&mut self, id: QpId) {
        let serial = self.next_serial();
        let qp = &mut self[id];
        qp.serial = serial;
        qp.attributes = QpAttributes::default();
        qp.send = SendQueue::default();
        qp.receives = Progress::default();
        (qp.claim, qp.owed, qp.established, qp.refused) = (None, None, false, false);
        self.failed.retain(|failed| *failed != id);
    }

    /// Puts a queue pair in the error state. Its work is flushed in its next turn.
    pub(super) fn fail(&mut self, id: QpId) {
        let qp = &mut self[id];
        if std::mem::replace(&mut qp.attributes.state, QpState::Error) != QpState::Error {
            let receives = qp.init.receives;
            qp.owed = matches!(receives, Receives::Shared(_)).then_some(AsyncKind::LastWqeReached);
            if matches!(receives, Receives::Ring { .. }) {
                self.failed.push_back(id);
            }
        }
        self.activate(id);
    }

    /// Fails a queue pair for a reason that no completion can carry.
    pub(super) fn fail_fatally(&mut self, id: QpId) {
        if self[id].attributes.state != QpState::Error {
            self.raise(id, AsyncKind::QpFatal);
            self.fail(id);
        }
    }

    pub(super) fn raise(&self, id: QpId, kind: AsyncKind) {
        self.process(self[id].owner).raise(kind, id.qpn, self[id].init.cookie);
    }

    pub fn destroy_qp(&mut self, owner: Owner, qpn: u32) -> Result<(), Errno> {
        let id = self.named_qp(owner, qpn)?;
        if !self[id].groups.is_empty() {
            return Err(Errno::BUSY);
        }
        let (init, charge) = (self[id].init, self[id].charge);
        // Its last doorbell must not be taken for one of the next queue pair with this number.
        self.look_thoroughly(init.uar);
        if init.transport == Transport::Ud {
            // A card sends a datagram long before a command can reach it, and `mckey` counts on that.
            for _ in 0..1 << 16 {
                if !self.turn(id) {
                    break;
                }
            }
        }
        if self[id].attributes.state == QpState::Error {
            // A card flushes promptly, so these completions are there to outlive it. But a shared
            // receive is lost unless the program has waited for `LastWqeReached`.
            if !matches!(init.receives, Receives::Shared(_)) {
                self.turn(id);
            }
            self.failed.retain(|failed| *failed != id);
        }
        self.uars[init.uar].leave(qpn);
        self.cards[owner.card].qps.remove(qpn);
        self.count_users(owner.card, &init, -1);
        self.process_mut(owner).locked -= charge;
        Ok(())
    }

    pub fn attach_multicast(
        &mut self,
        owner: Owner,
        qpn: u32,
        group: [u8; 16],
    ) -> Result<(), Errno> {
        let id = self.named_qp(owner, qpn)?;
        if self[id].init.transport != Transport::Ud || !super::datagram::is_group(group) {
            return Err(Errno::INVALID);
        }
        if !self[id].groups.contains(&group) {
            self[id].groups.push(group);
        }
        Ok(())
    }

    pub fn detach_multicast(
        &mut self,
        owner: Owner,
        qpn: u32,
        group: [u8; 16],
    ) -> Result<(), Errno> {
        let id = self.named_qp(owner, qpn)?;
        let joined = self[id].groups.iter().position(|joined| *joined == group);
        self[id].groups.swap_remove(joined.ok_or(Errno::INVALID)?);
        Ok(())
    }
}
