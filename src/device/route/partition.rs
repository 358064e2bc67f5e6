//! The choice of an InfiniBand partition.
//!
//! Two ports can talk if their P_Keys name the same partition and at least one is a full member.

use crate::types::{DEFAULT_PKEY, FULL_MEMBER, partition_of};
use crate::{Device, LinkLayer, PortInfo};

/// A filled slot of a port's P_Key table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub index: u16,
    pub pkey: u16,
}

/// A port's P_Key table. Each entry costs a read of `/sys`, so a search stops as soon as it can.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub device: &'a Device,
    pub port: &'a PortInfo,
}

impl Table<'_> {
    pub fn slots(self) -> impl Iterator<Item = Slot> {
        let read = move |index| {
            let pkey = match self.port.link_layer {
                LinkLayer::InfiniBand => self.device.provider().pkey(self.port.number, index),
                LinkLayer::Ethernet => None,
            };
            // RoCE has only the default partition. So, for all we know, has a table that is hidden.
            Some(Slot { index, pkey: pkey.or((index == 0).then_some(DEFAULT_PKEY))? })
        };
        (0..=u16::MAX).map_while(read).filter(|slot| partition_of(slot.pkey) != 0)
    }

    /// The first full membership, or else the first limited one (UCX, `uct_ib_iface_init_pkey`), of
    /// the partition that `pkey` names or of any.
    pub fn best(self, pkey: Option<u16>) -> Option<Slot> {
        let mut limited = None;
        self.slots()
            .filter(|slot| pkey.is_none_or(|pkey| partition_of(pkey) == partition_of(slot.pkey)))
            .find(|&slot| {
                limited.get_or_insert(slot);
                slot.pkey & FULL_MEMBER != 0
            })
            .or(limited)
    }

    /// The slot in which to meet a peer that has stated this partition, or none.
    ///
    /// A peer states none if it is a full member of the default partition, or is of a release that
    /// always uses slot 0. A subnet manager gives the ports of one tenant the same slot 0.
    pub fn meeting(self, stated: Option<u16>) -> Option<Slot> {
        match stated {
            Some(_) => self.best(stated),
            None => self.slots().next(),
        }
    }
}
