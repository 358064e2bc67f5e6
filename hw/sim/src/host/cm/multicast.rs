//! Joining multicast groups (Linux's `cma.c`, `cma_set_mgid` and `cma_iboe_set_mgid`).

use std::net::{IpAddr, Ipv6Addr};

use zerocopy::IntoBytes;

use super::Manager;
use super::address::{Address, Place};
use super::channel::Event;
use super::id::{Id, State};
use crate::host::abi::cm::{self, AhAttr, Ece, EventKind, UdParam};
use crate::host::caller::FileId;
use crate::host::errno::{EINVAL, ENOENT, Result, require};
use crate::host::network::Network;
use crate::{GidKind, Membership};

const MULTICAST_QPN: u32 = 0xff_ffff;
const FIRST_MULTICAST_LID: u16 = 0xc000;

/// One join.
#[derive(Debug)]
pub(super) struct Group {
    pub id: u32,
    /// The events about it that the program has fetched.
    pub reported: u32,
    /// A member that only sends has none.
    _membership: Option<Membership>,
}

/// The group's GID. `number` makes one up, for a program that leaves that to the subnet manager.
fn group_gid(id: &Id, place: &Place, address: Address, number: u32) -> Option<[u8; 16]> {
    let prefix =
        |signature: u128| 0xff12 << 112 | signature << 96 | u128::from(place.pkey | 0x8000) << 80;
    // RFC 4391's signatures end in 0x1b, which the UDP port space changes to keep its groups apart.
    let low = if id.port_space == cm::PORT_SPACE_UDP { 0x01 } else { 0x1b };
    let bits = match (place.gid.kind, address.ip()) {
        (GidKind::InfiniBand, ip) if ip.is_unspecified() => prefix(0xa01b) | u128::from(number),
        (_, ip) if !ip.is_multicast() => return None,
        (GidKind::InfiniBand, IpAddr::V4(ip)) => {
            prefix(0x4000 | low) | u128::from(ip.to_bits() & 0x0fff_ffff)
        }
        (GidKind::InfiniBand, IpAddr::V6(ip)) if !address.is_gid && ip.segments()[1] != 0xa01b => {
            prefix(0x6000 | low) | ip.to_bits() & ((1 << 80) - 1)
        }
        (_, IpAddr::V6(ip)) => ip.to_bits(),
        (GidKind::RoceV1, IpAddr::V4(ip)) => 0xff0e << 112 | ip.to_ipv6_mapped().to_bits(),
        (GidKind::RoceV2, IpAddr::V4(ip)) => ip.to_ipv6_mapped().to_bits(),
    };
    Some(Ipv6Addr::from_bits(bits).octets())
}

impl Manager {
    /// Returns the number of the join. `uid` is the program's name for it.
    pub(super) fn join(
        &mut self,
        network: &Network,
        (number, uid): (u32, u64),
        address: Address,
        only_sends: bool,
    ) -> Result<u32> {
        let group = self.next_number();
        let id = self.ids.get(&number).filter(|id| id.is_datagram()).ok_or(EINVAL)?;
        require(matches!(id.state, State::Bound | State::AddressResolved), EINVAL)?;
        let place = id.local.as_ref().ok_or(EINVAL)?;
        let dgid = group_gid(id, place, address, group).ok_or(EINVAL)?;
        let is_infiniband = place.gid.kind == GidKind::InfiniBand;
        let lid = FIRST_MULTICAST_LID + u16::from_be_bytes([dgid[14], dgid[15]]) % 0x3fff;
        let ah = AhAttr {
            dgid,
            dlid: if is_infiniband { lid } else { 0 },
            sgid_index: place.gid_index,
            hop_limit: if is_infiniband { 1 } else { 64 },
            traffic_class: id.traffic_class,
            is_global: 1,
            port_num: place.port,
            ..Default::default()
        };
        let param = UdParam { qp_num: MULTICAST_QPN, qkey: id.qkey(), ah, ..Default::default() };
        let _membership = (!only_sends).then(|| network.fabric.join(place.card, place.port, dgid));
        self.groups.insert(group, Group { id: number, reported: 0, _membership });
        let mut event =
            Event::new(EventKind::MulticastJoin, 0).with(param.as_bytes(), Ece::default());
        (event.group, event.response.id, event.response.uid) = (Some(group), group, uid);
        self.post(number, event);
        Ok(group)
    }

    /// Returns how many of the join's events the program has fetched.
    pub(super) fn leave(&mut self, channel: FileId, group: u32) -> Result<u32> {
        let id = self.groups.get(&group).ok_or(ENOENT)?.id;
        self.named(channel, id)?;
        self.channels.get_mut(&channel).map(|it| it.take_all(|event| event.group == Some(group)));
        self.groups.remove(&group).map(|group| group.reported).ok_or(ENOENT)
    }
}
