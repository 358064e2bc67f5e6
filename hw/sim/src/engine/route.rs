//! The way from one port to another: networks, addresses and partitions.

use super::card::Card;
use super::datagram::is_group;
use super::{Engine, QpId};
use crate::{Errno, Gid, LinkLayer, Path, Port, PortState, Standing};

/// The bit of a P_Key that marks a full member of its partition.
const FULL_MEMBER: u16 = 1 << 15;

/// Where a path leads.
#[derive(Clone, Copy)]
pub struct Destination {
    pub card: usize,
    pub port: u8,
    /// The longest packet that gets there, or 0 if none does.
    pub mtu: u32,
}

impl Card {
    /// The GID that packets on `path` come from.
    pub(super) fn source_gid(&self, path: &Path) -> Option<Gid> {
        let gids = &self.port(path.port).ok()?.gids;
        let entry = gids.get(usize::from(path.global?.source_index))?.as_ref()?;
        (entry.standing == Standing::Own).then_some(entry.gid)
    }
}

impl Port {
    fn shares_network(&self, other: &Self) -> bool {
        self.link_layer == other.link_layer && self.network == other.network
    }

    /// The longest packet that gets from here to `other`, or 0 if none does.
    pub(crate) fn mtu_to(&self, other: &Self) -> u32 {
        let is_up = self.state == PortState::Active && other.state == PortState::Active;
        // A card loops back what a port sends to itself.
        let is_whole = std::ptr::eq(self, other) || !(self.is_cut || other.is_cut);
        if is_up && is_whole && self.shares_network(other) { self.mtu.min(other.mtu) } else { 0 }
    }

    /// Whether it takes packets for `lid` that have `gid` in a global header, or have none.
    fn answers(&self, lid: u16, gid: Option<Gid>) -> bool {
        let mut own = self.gids.iter().flatten().filter(|entry| entry.standing == Standing::Own);
        (self.link_layer == LinkLayer::Ethernet || self.lid == lid)
            && gid.map_or(!self.is_found_by_gid(), |gid| own.any(|entry| entry.gid == gid))
    }
}

impl Engine {
    pub(super) fn route(&self, card: usize, path: &Path) -> Option<Destination> {
        let from = self.cards[card].port(path.port).ok()?;
        let gid = match path.global {
            Some(to) => Some(Gid { address: to.gid, ..self.cards[card].source_gid(path)? }),
            None => None,
        };
        let answers = |to: &Port| to.answers(path.lid, gid) && from.shares_network(to);
        // Its own port first: a host may have one LID on two fabrics that it does not tell apart.
        if answers(from) {
            return Some(Destination { card, port: path.port, mtu: from.mtu_to(from) });
        }
        let mut plugged = self.cards.iter().enumerate().filter(|(_, card)| !card.is_removed);
        plugged.find_map(|(card, candidate)| {
            let (port, to) = (1..).zip(&candidate.config.ports).find(|(_, to)| answers(to))?;
            Some(Destination { card, port, mtu: from.mtu_to(to) })
        })
    }

    /// Makes the checks of Linux's `rdma_check_ah_attr`, and finds the peer's MAC address.
    pub fn resolve(&self, card: usize, path: &Path) -> Result<[u8; 6], Errno> {
        let port = self.cards[card].port(path.port)?;
        if !path.fits() || (port.is_found_by_gid() && path.global.is_none()) {
            return Err(Errno::INVALID);
        }
        let Some(global) = path.global else { return Ok([0; 6]) };
        let slot = port.gids.get(usize::from(global.source_index)).ok_or(Errno::INVALID)?;
        if slot.as_ref().ok_or(Errno::NO_DATA)?.standing != Standing::Own {
            return Err(Errno::NO_DEVICE);
        }
        match (port.link_layer, global.gid) {
            (LinkLayer::InfiniBand, _) => Ok([0; 6]),
            (_, [0xff, .., a, b, c, d]) => Ok([0x33, 0x33, a, b, c, d]),
            (_, group @ [.., b, c, d]) if is_group(group) => Ok([1, 0, 0x5e, b & 0x7f, c, d]),
            _ => {
                let to = self.route(card, path).ok_or(Errno::TIMED_OUT)?;
                let guid = self.cards[to.card].config.guid.to_be_bytes();
                Ok([0x02, 0, to.port, guid[5], guid[6], guid[7]])
            }
        }
    }

    /// Whether two queue pairs are in one partition, and one of them is a full member of it.
    pub(super) fn share_partition(&self, one: QpId, other: QpId) -> bool {
        let [one, other] = [one, other].map(|id| {
            let attributes = &self[id].attributes;
            let port = self.cards[id.card].port(attributes.port).ok();
            port.and_then(|port| port.pkeys.get(usize::from(attributes.pkey_index)).copied())
                .unwrap_or(0)
        });
        let partition = one & !FULL_MEMBER;
        partition != 0 && partition == other & !FULL_MEMBER && (one | other) & FULL_MEMBER != 0
    }
}
