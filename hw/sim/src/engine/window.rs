//! Memory windows: keys that a WQE points at part of a region, and takes away again.

use super::memory::{Keyed, Rights};
use super::{Engine, Owner, QpId, be};
use crate::{Access, Errno};

pub struct Mw {
    pub owner: Owner,
    pd: u32,
    key: u32,
    binding: Option<Binding>,
}

#[derive(Clone, Copy)]
struct Binding {
    /// The number and serial of the only queue pair that it works through. A type 1 window has none.
    through: Option<(u32, u64)>,
    /// What a peer calls its first byte.
    start: u64,
    region: Keyed,
    access: Access,
}

/// What a UMR WQE asks for (rdma-core mlx5dv.h, `mlx5_wqe_umr_ctrl_seg` and `mlx5_wqe_mkey_context_seg`).
#[derive(Clone, Copy)]
pub struct Umr {
    key: u32,
    flags: u8,
    qpn: u32,
    variant: u8,
    /// The start, the memory and the rights of a bind. Without them it invalidates.
    bind: Option<(u64, Keyed, Access)>,
}

const CHECK_QPN: u8 = 1 << 3;
const CHECK_FREE: u8 = 1 << 5;
const INLINE: u8 = 1 << 7;
const FREE: u8 = 1 << 6;
const ANY_QPN: u32 = 0xff_ffff;
/// The fields that change: the key's low byte and whether it is free, and in a bind its extent and rights.
const ALWAYS_MASKED: u64 = 1 << 13 | 1 << 29;
const MASKED_IN_BIND: u64 = 1 | 1 << 6 | 0xf << 18;
const QPN_MASKED: u64 = 1 << 14;

impl Umr {
    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let ensure = |holds: bool, flaw| if holds { Ok(()) } else { Err(flaw) };
        ensure(bytes.len() >= 128, "it is too short for its operation")?;
        let (flags, entries, mask) = (bytes[16], be::<2>(bytes, 20), be::<8>(bytes, 24));
        let binds = bytes[64] & FREE == 0;
        let expected = ALWAYS_MASKED | if binds { MASKED_IN_BIND } else { 0 };
        let is_window = flags & INLINE != 0 && mask & !QPN_MASKED == expected;
        ensure(is_window, "it changes a key in a way that is not modelled")?;
        let (units, size) = if binds { (4, 192) } else { (0, 128) };
        ensure(entries == units && bytes.len() == size, "its size is not that of its entries")?;
        let bind = binds.then(|| {
            let (len, key) = (be::<4>(bytes, 128), be::<4>(bytes, 132) as u32);
            let rights = [
                (0x10, Access::REMOTE_READ),
                (0x20, Access::REMOTE_WRITE),
                (0x40, Access::REMOTE_ATOMIC),
            ];
            let granted = rights.into_iter().filter(|(bit, _)| bytes[66] & bit != 0);
            let region = Keyed { key, address: be::<8>(bytes, 136), len };
            (be::<8>(bytes, 80), region, granted.map(|(_, right)| right).collect())
        });
        let is_covered = bind.is_none_or(|(_, region, _)| region.len == be::<8>(bytes, 88));
        ensure(is_covered, "its entry is not as long as its window")?;
        let qpn = if mask & QPN_MASKED == 0 { ANY_QPN } else { be::<3>(bytes, 68) as u32 };
        Ok(Self { key: be::<4>(bytes, 12) as u32, flags, qpn, variant: bytes[71], bind })
    }
}

impl Engine {
    pub fn create_window(&mut self, owner: Owner, pd: u32) -> Result<u32, Errno> {
        if !self.cards[owner.card].config.windows {
            return Err(Errno::NOT_SUPPORTED);
        }
        self.cards[owner.card].mws.check_room()?;
        self.named_pd(owner, pd)?.users += 1;
        let card = &mut self.cards[owner.card];
        card.registrations = card.registrations.wrapping_add(1);
        let index = card.mws.insert(Mw { owner, pd, key: 0, binding: None });
        card.mws[index].key = index << 8 | u32::from(card.registrations);
        Ok(card.mws[index].key)
    }

    /// The key's low byte does not matter, since the kernel never hears of a bind.
    pub fn destroy_window(&mut self, owner: Owner, key: u32) -> Result<(), Errno> {
        let pd = self.cards[owner.card].mws.named(key >> 8, |mw| mw.owner == owner)?.pd;
        self.rebind(owner.card, key >> 8, None);
        self.cards[owner.card].mws.remove(key >> 8);
        self.cards[owner.card].pds[pd].users -= 1;
        Ok(())
    }

    /// Binds or invalidates a window, if the queue pair may.
    pub(super) fn change_window(&mut self, id: QpId, umr: Umr) -> Option<()> {
        let (rights, this) = (self.rights(id, Access::WINDOW_BIND), (id.qpn, self[id].serial));
        let index = umr.key >> 8;
        let window = self.cards[id.card].mws.get(index)?;
        let is_anothers = window.binding.is_some_and(|binding| binding.through != Some(this));
        if (window.owner, window.pd) != (rights.owner, rights.pd)
            || (umr.flags & CHECK_FREE != 0 && window.binding.is_some())
            || (umr.flags & CHECK_QPN != 0 && (is_anothers || window.key != umr.key))
            || ![id.qpn, ANY_QPN].contains(&umr.qpn)
        {
            return None;
        }
        let mut binding = None;
        if let Some((start, region, access)) = umr.bind {
            let (_, allowed) = self.translate_region(rights, region)?;
            let changes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
            if changes && !allowed.contains(Access::LOCAL_WRITE) {
                return None;
            }
            let through = (umr.qpn != ANY_QPN).then_some(this);
            binding = Some(Binding { through, start, region, access });
        }
        self.rebind(id.card, index, binding);
        self.cards[id.card].mws[index].key = index << 8 | u32::from(umr.variant);
        Some(())
    }

    fn rebind(&mut self, card: usize, index: u32, binding: Option<Binding>) {
        let card = &mut self.cards[card];
        if let Some(old) = std::mem::replace(&mut card.mws[index].binding, binding) {
            card.mrs[old.region.key >> 8].windows -= 1;
        }
        if let Some(new) = binding {
            card.mrs[new.region.key >> 8].windows += 1;
        }
    }

    /// As [`translate`](Self::translate), for a peer's access under a window's key.
    pub(super) fn translate_window(&self, rights: Rights, memory: Keyed) -> Option<(u64, Access)> {
        let window = self.cards[rights.owner.card].mws.get(memory.key >> 8)?;
        let Binding { through, start, region, access } = window.binding?;
        let offset = memory.address.checked_sub(start)?;
        let allowed = (window.key, window.owner, window.pd)
            == (memory.key, rights.owner, rights.pd)
            && through.is_none_or(|through| through == (rights.qp.qpn, self[rights.qp].serial))
            && !rights.access.is_empty()
            && access.contains(rights.access)
            && offset.checked_add(memory.len)? <= region.len;
        let part = Keyed { address: region.address + offset, len: memory.len, ..region };
        allowed
            .then(|| self.translate_region(Rights { access: Access::empty(), ..rights }, part))?
    }
}
