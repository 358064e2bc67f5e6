//! Receive rings and shared receive queues (rdma-core qp.c `mlx5_post_recv`, srq.c).

use super::completion::{Cqe, Kind};
use super::wqe::Segment;
use super::{Engine, Owner, QpId, be};
use crate::{AsyncKind, Errno, QpState, Receives, SrqInit, Syndrome, limits};

/// The key that ends a scatter list (`MLX5_INVALID_LKEY`).
const TERMINATOR: u64 = 0x100;
/// Bytes in the link that starts a shared queue's entry.
const LINK: usize = 16;

/// How far the program and the card have got in a queue of receives.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// As last read from the record.
    posted: u16,
    taken: u16,
}

impl Progress {
    fn available(self) -> u32 {
        self.posted.wrapping_sub(self.taken).into()
    }
}

pub struct Srq {
    pub owner: Owner,
    pub users: u32,
    init: SrqInit,
    charge: u64,
    progress: Progress,
    head: u16,
    limit: u32,
}

/// A receive that a message has taken and not yet completed.
#[derive(Clone)]
pub struct Claim {
    pub wqe_counter: u16,
    pub pd: u32,
    pub segments: Vec<Segment>,
}

impl Claim {
    pub fn capacity(&self) -> u64 {
        self.segments.iter().map(|segment| segment.len() as u64).sum()
    }
}

/// The bytes in a ring of receives, if a card can use it.
pub fn ring_bytes(entries: u32, stride: u32, least_stride: u32) -> Result<u64, Errno> {
    let valid = entries.is_power_of_two()
        && entries <= limits::RING_ENTRIES
        && stride.is_power_of_two()
        && (least_stride..=limits::RECEIVE_STRIDE).contains(&stride);
    valid.then(|| u64::from(entries * stride)).ok_or(Errno::INVALID)
}

fn scatter_list(entry: &[u8]) -> Vec<Segment> {
    let segments = entry.chunks_exact(16).take_while(|segment| be::<4>(segment, 4) != TERMINATOR);
    segments.map(Segment::pointer).collect()
}

impl Engine {
    pub fn create_srq(&mut self, owner: Owner, init: &SrqInit) -> Result<u32, Errno> {
        let bytes = ring_bytes(init.entries, init.stride, 32)?;
        self.named_pd(owner, init.pd)?;
        self.cards[owner.card].srqs.check_room()?;
        self.process(owner).check_record(init.record, 4)?;
        let charge = self.process_mut(owner).pin(&[(init.ring, bytes)], false)?;
        let card = &mut self.cards[owner.card];
        card.pds[init.pd].users += 1;
        let progress = Progress::default();
        Ok(card.srqs.insert(Srq {
            owner,
            users: 0,
            init: *init,
            charge,
            progress,
            head: 0,
            limit: 0,
        }))
    }

    pub(super) fn named_srq(&mut self, owner: Owner, srq: u32) -> Result<&mut Srq, Errno> {
        self.cards[owner.card].srqs.named(srq, |srq| srq.owner == owner)
    }

    pub fn arm_srq(&mut self, owner: Owner, srq: u32, limit: u32) -> Result<(), Errno> {
        let srq = self.named_srq(owner, srq)?;
        if limit >= srq.init.entries {
            return Err(Errno::INVALID);
        }
        srq.limit = limit;
        Ok(())
    }

    pub fn srq_limit(&mut self, owner: Owner, srq: u32) -> Result<u32, Errno> {
        Ok(self.named_srq(owner, srq)?.limit)
    }

    pub fn destroy_srq(&mut self, owner: Owner, number: u32) -> Result<(), Errno> {
        let &mut Srq { users, charge, init, .. } = self.named_srq(owner, number)?;
        if users > 0 {
            return Err(Errno::BUSY);
        }
        let card = &mut self.cards[owner.card];
        card.srqs.remove(number);
        card.pds[init.pd].users -= 1;
        self.process_mut(owner).locked -= charge;
        Ok(())
    }

    /// The receive that a queue pair's next message goes to, if one is posted.
    pub(super) fn claim(&mut self, id: QpId) -> Option<&Claim> {
        if self[id].claim.is_none() {
            self[id].claim = match self[id].init.receives {
                Receives::Shared(srq) => self.take_shared(id.card, srq),
                _ => self.take_own(id),
            };
        }
        self[id].claim.as_ref()
    }

    fn take_own(&mut self, id: QpId) -> Option<Claim> {
        let Receives::Ring { ring, entries, stride } = self[id].init.receives else { return None };
        if self[id].receives.available() == 0 {
            self.count_own(id);
        }
        let qp = &self[id];
        let (wqe_counter, available) = (qp.receives.taken, qp.receives.available());
        if available == 0 {
            return None;
        }
        let entry = &mut [0; limits::RECEIVE_STRIDE as usize][..stride as usize];
        let address = ring + u64::from((u32::from(wqe_counter) & (entries - 1)) * stride);
        self.process(qp.owner).read(address, entry).ok()?;
        if available > entries {
            let detail = format!("{available} receives are posted in a ring of {entries}");
            self.report(id, crate::Mistake::OverwrittenWqe, detail, None);
        }
        self[id].receives.taken = wqe_counter.wrapping_add(1);
        Some(Claim { wqe_counter, pd: self[id].init.pd, segments: scatter_list(entry) })
    }

    fn take_shared(&mut self, card: usize, number: u32) -> Option<Claim> {
        let srq = &self.cards[card].srqs[number];
        if srq.progress.available() <= srq.limit {
            self.count_shared(card, number);
        }
        let &Srq { owner, init, progress, head, limit, .. } = &self.cards[card].srqs[number];
        let left = progress.available().checked_sub(1)?;
        let entry = &mut [0; limits::RECEIVE_STRIDE as usize][..init.stride as usize];
        self.process(owner)
            .read(init.ring + u64::from(u32::from(head) * init.stride), entry)
            .ok()?;
        let srq = &mut self.cards[card].srqs[number];
        srq.progress.taken = progress.taken.wrapping_add(1);
        srq.head = (be::<2>(entry, 2) as u32 & (init.entries - 1)) as u16;
        if left < limit {
            srq.limit = 0;
            self.process(owner).raise(AsyncKind::SrqLimitReached, number, init.cookie);
        }
        Some(Claim { wqe_counter: head, pd: init.pd, segments: scatter_list(&entry[LINK..]) })
    }

    fn count_own(&mut self, id: QpId) {
        if !self.cards[id.card].frozen
            && let Ok(posted) = self.process(self[id].owner).record(self[id].init.record)
        {
            self[id].receives.posted = posted as u16;
        }
    }

    fn count_shared(&mut self, card: usize, number: u32) {
        let srq = &self.cards[card].srqs[number];
        if !self.cards[card].frozen
            && let Ok(posted) = self.process(srq.owner).record(srq.init.record)
        {
            self.cards[card].srqs[number].progress.posted = posted as u16;
        }
    }

    pub(super) fn count_all_receives(&mut self, card: usize) {
        for qpn in self.cards[card].qps.select(|qp| qp.attributes.state != QpState::Reset) {
            self.count_own(QpId { card, qpn });
        }
        for srq in self.cards[card].srqs.select(|_| true) {
            self.count_shared(card, srq);
        }
    }

    /// Completes the claimed receive.
    pub(super) fn complete_receive(&mut self, id: QpId, cqe: Cqe<'_>) {
        if let Some(Claim { wqe_counter, .. }) = self[id].claim.take() {
            self.complete(id, &Cqe { wqe_counter, ..cqe });
        }
    }

    pub(super) fn fail_receive(&mut self, id: QpId, syndrome: Syndrome) {
        let cqe = Cqe { kind: Kind::Send, syndrome: Some(syndrome), ..Cqe::default() };
        self.complete_receive(id, cqe);
    }

    /// Flushes a failed queue pair's receives, and returns whether it had any.
    pub(super) fn flush_receives(&mut self, id: QpId) -> bool {
        let mut any = false;
        self.fail_receive(id, Syndrome::Flushed);
        while let Some(claim) = self.take_own(id) {
            self[id].claim = Some(claim);
            self.fail_receive(id, Syndrome::Flushed);
            any = true;
        }
        any
    }

    /// Looks for new receives on a few failed queue pairs.
    pub(super) fn poll_failed(&mut self) -> bool {
        let mut any = false;
        for _ in 0..self.failed.len().min(4) {
            let Some(id) = self.failed.pop_front() else { break };
            if self.qp(id).is_some_and(|qp| qp.attributes.state == QpState::Error) {
                self.failed.push_back(id);
                any |= self.flush_receives(id);
            }
        }
        any
    }
}
