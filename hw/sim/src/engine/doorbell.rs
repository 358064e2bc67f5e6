//! Watching registers, and fetching the WQEs that doorbells announce.
//!
//! A real register sees every store. Here it is memory, so a doorbell can be overwritten before
//! the engine looks, and a threaded engine can look in the middle of a copy. It therefore takes
//! each word out atomically, leaving a mark, and treats any doorbell as a reason to read the
//! records of all the page's queue pairs. A card may do that: it may execute whatever a
//! record covers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::checker::Alternation;
use super::requester::Work;
use super::sweep::Sweep;
use super::wqe::{self, BLOCK, Wqe};
use super::{Engine, Owner, QpId, be};
use crate::bus::{self, Bus};
use crate::{Errno, Extent, FIRST_REGISTER, Mistake, QpState, REGISTER_HALF, UarPage};

/// The word of a page that arms completion queues (rdma-core doorbell.h, `MLX5_CQ_DOORBELL`).
const ARM_WORD: usize = 0x20 / 8;
const REGISTERS: usize = 4;
pub const HALF_WORDS: usize = REGISTER_HALF / 8;
/// Marks a word of a copy as not written since the last look. The first word is marked by 0,
/// which no doorbell can be.
const UNWRITTEN: u64 = 0x9e6c_63d0_b1be_11ed;

pub struct Uar {
    pub owner: Owner,
    pub cqs: Sweep,
    page: Arc<dyn UarPage>,
    pub qps: Sweep,
    /// Looks that found a doorbell.
    pub looks: u64,
    pub alternation: [Alternation; REGISTERS],
    /// The registers that have ever been rung.
    rung: [bool; REGISTERS],
}

/// What was found in half a register.
pub struct Taken {
    pub words: [[u8; 8]; HALF_WORDS],
    /// The words that had been written, one bit each.
    pub written: u32,
}

impl Taken {
    fn take(half: &[AtomicU64]) -> Self {
        let mut taken = Self { words: [[0; 8]; HALF_WORDS], written: 0 };
        for (at, word) in half.iter().enumerate() {
            let mark = if at == 0 { 0 } else { UNWRITTEN };
            if word.bus_read() != mark {
                taken.words[at] = bus::swap(word, mark).to_ne_bytes();
                taken.written |= 1 << at;
            }
        }
        taken
    }

    /// The queue pair that the doorbell names, if there is a doorbell.
    pub fn qpn(&self) -> Option<u32> {
        (self.written & 1 != 0).then(|| be::<3>(&self.words[0], 4) as u32)
    }

    pub fn is_copy(&self) -> bool {
        self.written > 1
    }
}

fn halves(page: &dyn UarPage, register: usize) -> [&[AtomicU64]; 2] {
    let words = &page.words()[FIRST_REGISTER / 8 + register * 2 * HALF_WORDS..];
    [&words[..HALF_WORDS], &words[HALF_WORDS..2 * HALF_WORDS]]
}

impl Uar {
    pub fn leave(&mut self, qpn: u32) {
        self.qps.leave(qpn);
        // Its register may get a new owner, who cannot know which half was used last.
        self.alternation = Default::default();
    }
}

impl Engine {
    pub fn add_uar(&mut self, owner: Owner, page: Arc<dyn UarPage>) -> Result<u32, Errno> {
        self.uars.check_room()?;
        for half in (0..REGISTERS).flat_map(|register| halves(&*page, register)) {
            Taken::take(half);
        }
        Ok(self.uars.insert(Uar {
            owner,
            cqs: Sweep::default(),
            page,
            qps: Sweep::default(),
            looks: 0,
            alternation: Default::default(),
            rung: [false; REGISTERS],
        }))
    }

    pub fn remove_uar(&mut self, owner: Owner, number: u32) -> Result<(), Errno> {
        let uar = self.uars.named(number, |uar| uar.owner == owner)?;
        if !uar.cqs.queues().is_empty() || !uar.qps.queues().is_empty() {
            return Err(Errno::BUSY);
        }
        self.uars.remove(number);
        Ok(())
    }

    /// Looks at every page in use, and returns whether there was anything to do.
    pub(super) fn watch_pages(&mut self) -> bool {
        let (mut busy, now) = (false, self.clock.now());
        for uar in self.uars.numbers() {
            let Some(Uar { page, cqs, .. }) = self.uars.get(uar) else { continue };
            if !cqs.queues().is_empty() {
                let register = &page.words()[ARM_WORD];
                let is_rung = register.bus_read() != 0;
                let doorbell = is_rung.then(|| u64::from_be(bus::swap(register, 0)));
                // Its second half is the queue's number.
                busy |= self.arm(uar, doorbell.map(|doorbell| doorbell as u32), now);
            }
            if !self.uars[uar].qps.queues().is_empty() {
                busy |= self.look(uar);
                let due = self.uars[uar].qps.next_batch(now);
                busy |= self.sweep(uar, &due);
            }
        }
        busy
    }

    /// Follows a page's doorbells, and returns whether there were any.
    pub(super) fn look(&mut self, number: u32) -> bool {
        let uar = &mut self.uars[number];
        let mut any = false;
        let words = &uar.page.words()[FIRST_REGISTER / 8..];
        for half in 0..2 * REGISTERS {
            if words[half * HALF_WORDS].bus_read() != 0 {
                (any, uar.rung[half / 2]) = (true, true);
            }
        }
        if any {
            self.take_registers(number);
        }
        any
    }

    /// Also takes the rest of a copy that was seen half written, which no doorbell announces.
    /// Once its queue pair is reset or gone, nothing could account for those words.
    pub(super) fn look_thoroughly(&mut self, number: u32) {
        self.look(number);
        let uar = &self.uars[number];
        let rung = (0..REGISTERS).filter(|register| uar.rung[*register]);
        let halves = rung.flat_map(|register| halves(&*uar.page, register));
        if halves.flat_map(|half| &half[1..]).any(|word| word.bus_read() != UNWRITTEN) {
            self.take_registers(number);
        }
    }

    fn take_registers(&mut self, number: u32) {
        let uar = &mut self.uars[number];
        let take = |register| (register, halves(&*uar.page, register).map(Taken::take));
        let taken: Vec<_> =
            (0..REGISTERS).filter(|register| uar.rung[*register]).map(take).collect();
        uar.looks += 1;
        uar.qps.start();
        let card = uar.owner.card;
        for half in taken.iter().flat_map(|(_, halves)| halves) {
            let Some(qpn) = half.qpn() else { continue };
            let traffic = &mut self.cards[card].traffic;
            traffic.blueflame_doorbells += u64::from(half.is_copy());
            traffic.plain_doorbells += u64::from(!half.is_copy());
            let id = QpId { card, qpn };
            if self.qp(id).is_some_and(|qp| qp.init.uar == number) {
                self.fetch(id);
                if self.uars[number].qps.queues().len() == 1 {
                    self.uars[number].qps.cancel();
                }
            }
        }
        for (register, halves) in taken.iter().filter(|(_, [a, b])| a.written | b.written != 0) {
            self.check_doorbells(number, *register, halves);
        }
    }

    /// Reads records that a lost doorbell might have announced, and returns whether there were any.
    pub(super) fn sweep(&mut self, uar: u32, qpns: &[u32]) -> bool {
        if qpns.is_empty() {
            return false;
        }
        let (owner, mut found_any) = (self.uars[uar].owner, false);
        let ids = qpns.iter().map(|&qpn| QpId { card: owner.card, qpn });
        let records = self.process(owner).records(ids.clone().map(|id| self[id].init.record + 4));
        for (id, record) in ids.zip(records) {
            let fetched = self[id].send.fetched;
            self.fetch_up_to(id, record);
            found_any |= self[id].send.fetched != fetched;
        }
        if !self.process(owner).space.is_cheap() {
            self.uars[uar].qps.pace(qpns, found_any, self.clock.now());
        }
        true
    }

    /// Fetches the WQEs that a queue pair's record covers.
    pub(super) fn fetch(&mut self, id: QpId) {
        self.fetch_up_to(id, self.process(self[id].owner).record(self[id].init.record + 4).ok());
    }

    fn fetch_up_to(&mut self, id: QpId, record: Option<u32>) {
        let qp = &self[id];
        // A driver clears the record only after resetting the queue pair.
        if qp.attributes.state == QpState::Reset || qp.init.send_blocks == 0 {
            return;
        }
        let Some(record) = record else { return self.fail_fatally(id) };
        let (first, ring_blocks) = (qp.send.fetched, qp.init.send_blocks);
        let new_blocks = (record as u16).wrapping_sub(first);
        if new_blocks == 0 {
            return;
        }
        let oldest = qp.send.works.front();
        let in_use = u32::from(first.wrapping_sub(oldest.map_or(first, |work| work.index)));
        if in_use + u32::from(new_blocks) > ring_blocks {
            let total = in_use + u32::from(new_blocks);
            let detail = format!("{total} blocks are outstanding in a ring of {ring_blocks}");
            let wqe = oldest.map(|work| work.wqe.clone());
            self.report(id, Mistake::OverwrittenWqe, detail, wqe.as_ref());
            return self.fail_fatally(id);
        }

        let mut bytes = std::mem::take(&mut self.wire);
        bytes.resize(usize::from(new_blocks) * BLOCK, 0);
        match self.read_ring(id, first, &mut bytes) {
            Ok(()) => self.enqueue(id, &bytes),
            Err(_) => self.fail_fatally(id),
        }
        self.wire = bytes;
    }

    /// Reads blocks of a send ring, from the one with counter `first` on and round its end.
    pub(super) fn read_ring(&self, id: QpId, first: u16, into: &mut [u8]) -> Result<(), Errno> {
        let init = &self[id].init;
        let ring_bytes = init.send_blocks as usize * BLOCK;
        let start = usize::from(first) * BLOCK % ring_bytes;
        let before_end = into.len().min(ring_bytes - start);
        let extents = [
            Extent { address: init.send_ring + start as u64, len: before_end },
            Extent { address: init.send_ring, len: into.len() - before_end },
        ];
        let used = if before_end == into.len() { 1 } else { 2 };
        self.process(self[id].owner).gather(&extents[..used], into)
    }

    fn enqueue(&mut self, id: QpId, mut bytes: &[u8]) {
        let look = self.uars[self[id].init.uar].looks;
        self[id].send.history.forget_before(look);
        while !bytes.is_empty() {
            let (index, wanted) = (self[id].send.fetched, wqe::blocks(bytes) * BLOCK);
            let (own, rest) = bytes.split_at(wanted.min(bytes.len()));
            let mut wqe = Wqe::decode(own.into(), self[id].init.transport, id.qpn, index);
            if own.len() < wanted {
                wqe.flaw = Some("the doorbell record ends in the middle of it");
            }
            self.check_posted(id, &wqe);
            let send = &mut self[id].send;
            send.history.remember(look, &wqe);
            send.works.push_back(Work::new(index, wqe));
            send.fetched = index.wrapping_add((own.len() / BLOCK) as u16);
            bytes = rest;
        }
        self.activate(id);
    }
}
