//! The kernel's side of an open context: whose objects are whose, and what they pin.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Engine, QpId};
use crate::{AddressSpace, AsyncKind, Errno, Event, EventSink, Extent, UarPage};

const PAGE: u64 = 4096;

/// Names an open context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub card: usize,
    process: u32,
    serial: u64,
}

pub(crate) struct Process {
    pub memlock: Option<u64>,
    /// Where its programs read the card's counter.
    pub counter: Option<Arc<dyn UarPage>>,
    pub(super) card: usize,
    pub(super) locked: u64,
    pub(super) space: Arc<dyn AddressSpace>,
    pub(super) events: Arc<dyn EventSink>,
    serial: u64,
    /// Its memory has gone, and its context is about to be closed.
    dead: Cell<bool>,
}

impl Process {
    pub(super) fn gather(&self, extents: &[Extent], into: &mut [u8]) -> Result<(), Errno> {
        self.space.read(extents, into).inspect_err(|errno| self.note(*errno))
    }

    pub(super) fn scatter(&self, extents: &[Extent], from: &[u8]) -> Result<(), Errno> {
        self.space.write(extents, from).inspect_err(|errno| self.note(*errno))
    }

    pub(super) fn scatter_in_order(&self, extents: &[Extent], from: &[u8]) -> Result<(), Errno> {
        self.space.write_in_order(extents, from).inspect_err(|errno| self.note(*errno))
    }

    pub(super) fn show_counter(&self, cycles: u64) {
        if let Some(page) = &self.counter {
            page.words()[0].store(cycles.to_be(), Ordering::Release);
        }
    }

    fn note(&self, errno: Errno) {
        self.dead.set(self.dead.get() || errno == Errno::IO);
    }

    pub(super) fn raise(&self, kind: AsyncKind, element: u32, cookie: u64) {
        self.events.deliver(Event::Async { kind, element, cookie });
    }

    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.gather(&[Extent { address, len: into.len() }], into)
    }

    /// Reads a big-endian word of a doorbell record.
    pub(super) fn record(&self, address: u64) -> Result<u32, Errno> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        Ok(u32::from_be_bytes(word))
    }

    /// Reads many such words in one access.
    pub(super) fn records(&self, addresses: impl Iterator<Item = u64>) -> Vec<Option<u32>> {
        let extents: Vec<_> = addresses.map(|address| Extent { address, len: 4 }).collect();
        let mut words = Vec::with_capacity(extents.len());
        for extents in extents.chunks(256) {
            let bytes = &mut [0; 1024][..extents.len() * 4];
            if self.gather(extents, bytes).is_ok() {
                words
                    .extend(bytes.as_chunks().0.iter().map(|word| Some(u32::from_be_bytes(*word))));
            } else {
                words.extend(extents.iter().map(|extent| self.record(extent.address).ok()));
            }
        }
        words
    }

    /// Checks that a doorbell record is there. Records share pages, so they are not charged for.
    pub(super) fn check_record(&self, address: u64, len: usize) -> Result<(), Errno> {
        if !address.is_multiple_of(4) || address.checked_add(8).is_none() {
            return Err(Errno::INVALID);
        }
        self.space.pin(Extent { address, len }, false)
    }

    /// Pins all of `memory`, given as addresses and lengths, and returns the bytes charged.
    pub(super) fn pin(&mut self, memory: &[(u64, u64)], writable: bool) -> Result<u64, Errno> {
        let memory = || memory.iter().filter(|(_, len)| *len > 0);
        let (mut charge, mut last) = (0_u64, 0..0);
        for (address, len) in memory() {
            let end = address.checked_add(*len).and_then(|end| end.checked_next_multiple_of(PAGE));
            let end = end.ok_or(Errno::INVALID)?;
            // A queue pair's two rings are one buffer, and may meet within a page.
            let start =
                if last.contains(address) { last.end.min(end) } else { address / PAGE * PAGE };
            (charge, last) = (charge.saturating_add(end - start), start..end);
        }
        let locked = self.locked.checked_add(charge).ok_or(Errno::NO_MEMORY)?;
        if self.memlock.is_some_and(|limit| locked > limit) {
            return Err(Errno::NO_MEMORY);
        }
        for &(address, len) in memory() {
            self.space.pin(Extent { address, len: len as usize }, writable)?;
        }
        self.locked = locked;
        Ok(charge)
    }
}

impl Engine {
    pub fn open(
        &mut self,
        card: usize,
        space: Arc<dyn AddressSpace>,
        events: Arc<dyn EventSink>,
    ) -> Result<Owner, Errno> {
        match self.cards.get(card).ok_or(Errno::INVALID)? {
            card if card.is_removed => return Err(Errno(libc::ENOENT)),
            card => card.config.node.open()?,
        }
        self.faults.count_set_up()?;
        self.processes.check_room()?;
        let serial = self.next_serial();
        let dead = Cell::new(false);
        let process =
            Process { memlock: None, counter: None, card, locked: 0, space, events, serial, dead };
        Ok(Owner { card, process: self.processes.insert(process), serial })
    }

    pub fn show_counters(&self) {
        let watching = self.processes.iter().filter(|(_, process)| process.counter.is_some());
        watching.for_each(|(_, process)| process.show_counter(self.clock.cycles()));
    }

    pub(super) fn contexts_of(&self, card: usize) -> Vec<Owner> {
        let theirs = self.processes.iter().filter(|(_, process)| process.card == card);
        theirs.map(|(process, &Process { serial, .. })| Owner { card, process, serial }).collect()
    }

    pub fn is_open(&self, owner: Owner) -> bool {
        self.processes.get(owner.process).is_some_and(|process| process.serial == owner.serial)
    }

    pub fn close(&mut self, owner: Owner) {
        // Nothing outside a context refers to its objects by more than a number that is looked up
        // afresh, and its memory may be gone already, so they are simply forgotten.
        if !self.is_open(owner) {
            return;
        }
        let card = &mut self.cards[owner.card];
        macro_rules! forget {
            ($($table:expr),*) => {$(
                for number in $table.select(|object| object.owner == owner) {
                    $table.remove(number);
                }
            )*};
        }
        forget!(card.qps, card.srqs, card.cqs, card.mws, card.mrs, card.pds, self.uars);
        self.processes.remove(owner.process);
    }

    pub(super) fn is_dead(&self, id: QpId) -> bool {
        self.process(self[id].owner).dead.get()
    }

    pub(super) fn process(&self, owner: Owner) -> &Process {
        &self.processes[owner.process]
    }

    pub fn process_mut(&mut self, owner: Owner) -> &mut Process {
        &mut self.processes[owner.process]
    }
}
