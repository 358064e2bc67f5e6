//! Protection domains and memory keys.

use super::{Engine, Owner, QpId};
use crate::{Access, Errno, Extent, MrInit};

pub struct Pd {
    pub owner: Owner,
    pub users: u32,
}

#[derive(Clone, Copy)]
pub struct Mr {
    pub owner: Owner,
    key: u32,
    init: MrInit,
    charge: u64,
    /// Its address space's count of unmappings when it was registered.
    unmappings: u64,
    /// How many windows are bound to it.
    pub windows: u32,
}

/// Memory as work names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keyed {
    pub key: u32,
    pub address: u64,
    pub len: u64,
}

impl Keyed {
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |memory: &Self| memory.address.saturating_add(memory.len);
        self.address.max(other.address) < end(self).min(end(other))
    }
}

/// On whose authority memory is reached, and for what.
#[derive(Clone, Copy)]
pub struct Rights {
    pub qp: QpId,
    pub owner: Owner,
    pub pd: u32,
    pub access: Access,
}

impl Engine {
    pub fn create_pd(&mut self, owner: Owner) -> Result<u32, Errno> {
        let pds = &mut self.cards[owner.card].pds;
        pds.check_room()?;
        Ok(pds.insert(Pd { owner, users: 0 }))
    }

    pub(super) fn named_pd(&mut self, owner: Owner, pd: u32) -> Result<&mut Pd, Errno> {
        self.cards[owner.card].pds.named(pd, |pd| pd.owner == owner)
    }

    pub fn destroy_pd(&mut self, owner: Owner, pd: u32) -> Result<(), Errno> {
        if self.named_pd(owner, pd)?.users > 0 {
            return Err(Errno::BUSY);
        }
        self.cards[owner.card].pds.remove(pd);
        Ok(())
    }

    pub fn register(&mut self, owner: Owner, init: &MrInit, pins: bool) -> Result<u32, Errno> {
        self.named_pd(owner, init.pd)?;
        let writable = init.access.contains(Access::LOCAL_WRITE);
        if init.len == 0
            || init.iova.checked_add(init.len).is_none()
            || !(init.iova ^ init.address).is_multiple_of(4096)
            || (init.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) && !writable)
        {
            return Err(Errno::INVALID);
        }
        self.cards[owner.card].mrs.check_room()?;
        let pinned = (init.address, if pins { init.len } else { 0 });
        let charge = self.process_mut(owner).pin(&[pinned], writable)?;
        let unmappings = self.process(owner).space.unmappings();
        let card = &mut self.cards[owner.card];
        card.pds[init.pd].users += 1;
        card.registrations = card.registrations.wrapping_add(1);
        let index =
            card.mrs.insert(Mr { owner, key: 0, init: *init, charge, unmappings, windows: 0 });
        let variant = if card.config.reuse_keys { index as u8 ^ 0x5a } else { card.registrations };
        card.mrs[index].key = index << 8 | u32::from(variant);
        Ok(card.mrs[index].key)
    }

    pub fn deregister(&mut self, owner: Owner, key: u32) -> Result<(), Errno> {
        let card = &mut self.cards[owner.card];
        let mr = card.mrs.named(key >> 8, |mr| mr.owner == owner && mr.key == key)?;
        if mr.windows > 0 {
            return Err(Errno::BUSY);
        }
        let (pd, charge) = (mr.init.pd, mr.charge);
        card.mrs.remove(key >> 8);
        card.pds[pd].users -= 1;
        self.process_mut(owner).locked -= charge;
        Ok(())
    }

    pub fn reregister(&mut self, owner: Owner, key: u32, init: &MrInit) -> Result<(), Errno> {
        let is_named = |mr: &Mr| mr.owner == owner && mr.key == key;
        if self.cards[owner.card].mrs.named(key >> 8, is_named)?.windows > 0 {
            return Err(Errno::BUSY);
        }
        // Register the new memory under a spare key, then let that key take the old memory away.
        let spare = self.register(owner, init, true)?;
        let mrs = &mut self.cards[owner.card].mrs;
        let (old, new) = (mrs[key >> 8], mrs[spare >> 8]);
        (mrs[key >> 8], mrs[spare >> 8]) = (Mr { key, ..new }, Mr { key: spare, ..old });
        self.deregister(owner, spare)
    }

    /// The virtual address of `memory` and its region's flags, if its key covers it.
    pub(super) fn translate(&self, rights: Rights, memory: Keyed) -> Option<(u64, Access)> {
        self.translate_region(rights, memory).or_else(|| self.translate_window(rights, memory))
    }

    pub(super) fn translate_region(&self, rights: Rights, memory: Keyed) -> Option<(u64, Access)> {
        let mr = self.cards[rights.owner.card].mrs.get(memory.key >> 8)?;
        let offset = memory.address.checked_sub(mr.init.iova)?;
        let allowed = mr.key == memory.key
            && mr.owner == rights.owner
            && mr.init.pd == rights.pd
            && mr.init.access.contains(rights.access)
            && offset.checked_add(memory.len)? <= mr.init.len;
        let address = allowed.then(|| mr.init.address + offset)?;
        let extent = Extent { address, len: memory.len as usize };
        // A card would reach the pages that were pinned, which the program no longer sees.
        if self.process(mr.owner).space.was_unmapped(extent, mr.unmappings) {
            self.stale.set(Some((rights.qp, memory)));
            return None;
        }
        Some((address, mr.init.access))
    }
}
