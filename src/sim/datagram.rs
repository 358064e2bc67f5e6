//! What libmlx5 and the connection manager would do for datagrams: address vectors, and joins.

use crate::provider::{GlobalRoute, Membership, Path};
use crate::types::Source;
use crate::{Error, Gid, GidType};
use bluebell_mlx5::wqe::AddressVector;
use bluebell_mlx5::{Be16, Be32};
use bluebell_sim::{Context, LinkLayer};
use core::net::{IpAddr, Ipv6Addr};
use zerocopy::FromZeros;

/// The first of the LIDs of multicast groups, and of the UDP source ports of RoCE v2.
const HIGH: u16 = 0xc000;

/// As rdma-core's `mlx5_create_ah` fills one in.
pub(super) fn address_vector(path: &Path, link_layer: LinkLayer, mac: [u8; 6]) -> AddressVector {
    let (mut vector, is_ethernet) =
        (AddressVector::new_zeroed(), link_layer == LinkLayer::Ethernet);
    vector.rate_and_level =
        if is_ethernet { (path.service_level & 7) << 1 } else { path.service_level };
    (vector.lid, vector.mac) = (Be16::new(if is_ethernet { HIGH } else { path.peer_lid }), mac);
    if let Some(global) = path.global {
        (vector.traffic_class, vector.hop_limit) = (global.traffic_class, global.hop_limit);
        let flag = u32::from(!is_ethernet) << 30;
        vector.global = Be32::new(flag | u32::from(global.gid_index) << 20 | global.flow_label);
        vector.gid = global.peer_gid.0;
    }
    vector
}

pub(super) struct Join {
    path: Path,
    _membership: Option<bluebell_sim::Membership>,
}

impl Join {
    pub fn new(context: &Context, from: &Source, group: IpAddr, only_sends: bool) -> Self {
        let (port, bits) = (from.port.number, Ipv6Addr::from(Gid::from(group).0).to_bits());
        // No other program shares this network, so any mapping will do that keeps groups apart.
        let (gid, peer_lid) = match from.gid.gid_type {
            GidType::RoceV2 => (bits, 0),
            GidType::RoceV1 => (0xff << 120 | bits, 0),
            GidType::InfiniBand => (0xff << 120 | bits, HIGH + bits as u16 % 0x3fff),
        };
        let peer_gid = Gid(gid.to_be_bytes());
        let global = GlobalRoute {
            peer_gid,
            gid_index: from.gid.index,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 1,
        };
        let _membership =
            (!only_sends).then(|| context.fabric().join(context.card(), port, peer_gid.0));
        Self { path: Path { port, peer_lid, global: Some(global), service_level: 0 }, _membership }
    }
}

impl Membership for Join {
    fn poll(&mut self) -> Result<Option<(Path, u32)>, Error> {
        Ok(Some((self.path, bluebell_sys::RDMA_UDP_QKEY)))
    }
}
