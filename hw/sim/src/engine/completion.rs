//! Completion queues: encoding CQEs (rdma-core mlx5dv.h, `struct mlx5_cqe64`), and arming.

use super::{Engine, Owner, QpId};
use crate::{AsyncKind, CqInit, Errno, Event, Extent, Mistake, Receives, Syndrome, limits};

/// Consumer indices have 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;
/// What the engine puts in a new queue's arm word. All queues of a page share one arming
/// register, so a doorbell can be overwritten unseen and the records have to be consulted; and
/// there a first arming reads 0, just like a queue that was never armed.
const NEVER_ARMED: u32 = u32::MAX;

pub struct Cq {
    pub owner: Owner,
    pub users: u32,
    pub init: CqInit,
    charge: u64,
    producer: u32,
    /// As last read from the record.
    consumer: u32,
    /// The producer index just after the last solicited or failed completion.
    solicited: u32,
    /// The producer index at the last event: the CQ context's `last_notified_index`.
    notified: u32,
    armed: Option<Armed>,
    /// An arming counts only if it carries the low two bits of this (cq.c, `mlx5_arm_cq`).
    events: u32,
    broken: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Armed {
    Any,
    Solicited,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Requester = 0,
    WriteImmediate = 1,
    Send = 2,
    SendImmediate = 3,
    Resize = 5,
}

/// What a CQE says, apart from what follows from its queue pair.
#[derive(Clone, Copy, Default)]
pub struct Cqe<'a> {
    pub kind: Kind,
    pub syndrome: Option<Syndrome>,
    pub wqe_counter: u16,
    pub send_opcode: u8,
    pub len: u32,
    pub immediate: u32,
    pub solicited: bool,
    pub source_qpn: u32,
    pub source_lid: u16,
    pub service_level: u8,
    pub has_grh: bool,
    /// A payload that goes in the CQE and not in the buffer.
    pub scattered: &'a [u8],
}

impl Cqe<'_> {
    /// Encodes a 128-byte entry, whose second half is the 64-byte one, with its owner bit clear.
    fn encode(&self, qpn: u32, user_index: u32, cycles: u64) -> [u8; 128] {
        let mut entry = [0; 128];
        let (first_half, cqe) = entry.split_at_mut(64);
        let mut put = |at: usize, bytes: &[u8]| cqe[at..at + bytes.len()].copy_from_slice(bytes);
        put(32, &user_index.to_be_bytes());
        put(56, &qpn.to_be_bytes());
        put(60, &self.wqe_counter.to_be_bytes());
        if let Some(syndrome) = self.syndrome {
            // Nothing else in an error CQE can be relied on (cq.c, `mlx5_parse_cqe`).
            put(54, &[syndrome.vendor_code(self.kind == Kind::Requester), syndrome as u8]);
            put(63, &[if self.kind == Kind::Requester { 13 << 4 } else { 14 << 4 }]);
            return entry;
        }
        let flags = u32::from(self.has_grh) << 28 | u32::from(self.service_level & 15) << 24;
        put(22, &self.source_lid.to_be_bytes());
        put(24, &(flags | self.source_qpn).to_be_bytes());
        put(36, &self.immediate.to_be_bytes());
        put(44, &self.len.to_be_bytes());
        put(48, &cycles.to_be_bytes());
        put(56, &[self.send_opcode]);
        let format = match self.scattered.len() {
            0 => 0,
            1..=32 => {
                put(0, self.scattered);
                1
            }
            len => {
                first_half[..len].copy_from_slice(self.scattered);
                2
            }
        };
        put(63, &[(self.kind as u8) << 4 | format << 2 | u8::from(self.solicited) << 1]);
        entry
    }
}

fn ring_bytes(ring: u64, entries: u32, entry_size: u32) -> Result<u64, Errno> {
    let valid = entries.is_power_of_two()
        && entries <= limits::CQ_ENTRIES
        && matches!(entry_size, 64 | 128)
        && ring.is_multiple_of(64);
    valid.then(|| u64::from(entries) * u64::from(entry_size)).ok_or(Errno::INVALID)
}

impl Engine {
    pub fn create_cq(&mut self, owner: Owner, init: &CqInit) -> Result<u32, Errno> {
        let bytes = ring_bytes(init.ring, init.entries, init.entry_size)?;
        self.uars.named(init.uar, |uar| uar.owner == owner)?;
        self.cards[owner.card].cqs.check_room()?;
        let process = self.process_mut(owner);
        process.check_record(init.record, 8)?;
        let arm_word = Extent { address: init.record + 4, len: 4 };
        process.scatter(&[arm_word], &NEVER_ARMED.to_be_bytes())?;
        let charge = process.pin(&[(init.ring, bytes)], true)?;
        let number = self.cards[owner.card].cqs.insert(Cq {
            owner,
            users: 0,
            init: *init,
            charge,
            producer: 0,
            consumer: 0,
            solicited: 0,
            notified: 0,
            armed: None,
            events: 0,
            broken: false,
        });
        self.uars[init.uar].cqs.join(number);
        Ok(number)
    }

    pub(super) fn named_cq(&mut self, owner: Owner, cq: u32) -> Result<&mut Cq, Errno> {
        self.cards[owner.card].cqs.named(cq, |cq| cq.owner == owner)
    }

    pub fn destroy_cq(&mut self, owner: Owner, number: u32) -> Result<(), Errno> {
        let &mut Cq { users, charge, init, .. } = self.named_cq(owner, number)?;
        if users > 0 {
            return Err(Errno::BUSY);
        }
        self.cards[owner.card].cqs.remove(number);
        self.uars[init.uar].cqs.leave(number);
        self.process_mut(owner).locked -= charge;
        Ok(())
    }

    pub fn resize_cq(
        &mut self,
        owner: Owner,
        number: u32,
        ring: u64,
        entries: u32,
        entry_size: u32,
    ) -> Result<(), Errno> {
        let bytes = ring_bytes(ring, entries, entry_size)?;
        let &mut Cq { init, producer, charge: old_charge, .. } = self.named_cq(owner, number)?;
        let unread = producer.wrapping_sub(self.process(owner).record(init.record)?) & INDEX_MASK;
        if unread >= entries.min(init.entries) {
            return Err(Errno::INVALID);
        }
        let charge = self.process_mut(owner).pin(&[(ring, bytes)], true)?;
        let marker = Cqe { kind: Kind::Resize, ..Cqe::default() }.encode(0, 0, 0);
        let pushed = self.push(owner.card, number, marker);
        self.process_mut(owner).locked -= if pushed.is_ok() { old_charge } else { charge };
        pushed?;
        let cq = &mut self.cards[owner.card].cqs[number];
        (cq.init, cq.charge) = (CqInit { ring, entries, entry_size, ..init }, charge);
        Ok(())
    }

    /// The longest payload that fits in an entry of this queue.
    pub(super) fn scatter_limit(&self, card: usize, cq: u32) -> u64 {
        u64::from(self.cards[card].cqs[cq].init.entry_size / 2)
    }

    /// Reports a queue pair's work on the queue that it belongs to.
    pub(super) fn complete(&mut self, id: QpId, cqe: &Cqe<'_>) {
        let init = &self[id].init;
        let number = if cqe.kind == Kind::Requester { init.send_cq } else { init.receive_cq };
        let srq = if let Receives::Shared(srq) = init.receives { srq } else { 0 };
        let cycles = self.clock.cycles();
        let entry = cqe.encode(id.qpn, init.user_index.unwrap_or(srq), cycles);
        self.process(self[id].owner).show_counter(cycles);
        if self.cards[id.card].cqs[number].broken {
            return self.fail_fatally(id);
        }
        if let Err(errno) = self.push(id.card, number, entry) {
            let cq = &mut self.cards[id.card].cqs[number];
            cq.broken = true;
            let (owner, CqInit { entries, cookie, .. }) = (cq.owner, cq.init);
            if errno == Errno::NO_MEMORY {
                let detail = format!("all {entries} entries of queue {number:#x} are unread");
                let wqe = self[id].send.retired.clone().filter(|_| cqe.kind == Kind::Requester);
                self.report(id, Mistake::CqOverrun, detail, wqe.as_ref());
            }
            self.process(owner).raise(AsyncKind::CqError, number, cookie);
            return self.fail_fatally(id);
        }
        let cq = &mut self.cards[id.card].cqs[number];
        let solicited = cqe.solicited || cqe.syndrome.is_some();
        if solicited {
            cq.solicited = cq.producer;
        }
        if cq.armed.is_some_and(|armed| solicited || armed == Armed::Any) {
            self.interrupt(id.card, number);
        }
    }

    fn push(&mut self, card: usize, number: u32, mut entry: [u8; 128]) -> Result<(), Errno> {
        let &Cq { owner, init, producer, mut consumer, .. } = &self.cards[card].cqs[number];
        let process = self.process(owner);
        let full = |consumer: u32| producer.wrapping_sub(consumer) & INDEX_MASK >= init.entries;
        if full(consumer) && !init.ignore_overrun {
            consumer = process.record(init.record).map_err(|_| Errno::FAULT)?;
            if full(consumer) {
                return Err(Errno::NO_MEMORY);
            }
        }
        entry[127] |= u8::from(producer & init.entries != 0);
        let size = init.entry_size as usize;
        let address = init.ring + u64::from(producer & (init.entries - 1)) * size as u64;
        let owner_byte = Extent { address: address + size as u64 - 1, len: 1 };
        let extents = [Extent { address, len: size - 1 }, owner_byte];
        process.scatter(&extents, &entry[128 - size..]).map_err(|_| Errno::FAULT)?;
        let cq = &mut self.cards[card].cqs[number];
        (cq.producer, cq.consumer) = (producer.wrapping_add(1), consumer);
        Ok(())
    }

    /// Follows a doorbell in a page's arming register that `named` a queue, and a few of the
    /// others that doorbells may have overwritten. Returns whether there was anything to follow.
    pub(super) fn arm(&mut self, page: u32, named: Option<u32>, now: u64) -> bool {
        let uar = &mut self.uars[page];
        if named.is_some() {
            uar.cqs.start();
        }
        let (owner, batch) = (uar.owner, uar.cqs.next_batch(now));
        let (mut numbers, mut found_any) = (batch.clone(), false);
        if batch.is_empty() && named.is_none() {
            return false;
        }
        let cqs = &self.cards[owner.card].cqs;
        let is_on_page = |cq: &u32| cqs.get(*cq).is_some_and(|cq| cq.init.uar == page);
        numbers.extend(named.filter(|named| is_on_page(named) && !numbers.contains(named)));
        numbers.retain(|cq| cqs[*cq].armed != Some(Armed::Any));
        let words = self.process(owner).records(numbers.iter().map(|cq| cqs[*cq].init.record + 4));
        for (number, word) in numbers.into_iter().zip(words) {
            let cq = &mut self.cards[owner.card].cqs[number];
            let current = |word: &u32| *word != NEVER_ARMED && word >> 28 & 3 == cq.events & 3;
            let Some(word) = word.filter(current) else { continue };
            let armed = if word >> 24 & 1 == 1 { Armed::Solicited } else { Armed::Any };
            found_any |= cq.armed.is_none() && named != Some(number);
            cq.armed = cq.armed.filter(|armed| *armed == Armed::Any).or(Some(armed));
            let unread = cq.producer.wrapping_sub(word) & INDEX_MASK;
            let since =
                if armed == Armed::Any { 0 } else { cq.producer.wrapping_sub(cq.solicited) };
            // Programs arm again before they poll, and expect no second event for the same entry.
            if unread.min(cq.producer.wrapping_sub(cq.notified)) > since {
                self.interrupt(owner.card, number);
            }
        }
        if !self.process(owner).space.is_cheap() {
            self.uars[page].cqs.pace(&batch, found_any, now);
        }
        true
    }

    fn interrupt(&mut self, card: usize, number: u32) {
        let cq = &mut self.cards[card].cqs[number];
        (cq.armed, cq.events, cq.notified) = (None, cq.events.wrapping_add(1), cq.producer);
        let (owner, cookie) = (cq.owner, cq.init.cookie);
        self.process(owner).events.deliver(Event::Completion { cq: number, cookie });
    }
}
