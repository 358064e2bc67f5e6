//! Unreliable datagrams (rdma-core mlx5dv.h, `struct mlx5_wqe_av`).

use super::completion::Cqe;
use super::responder::Refusal;
use super::transfer::{Side, arrival};
use super::wqe::Wqe;
use super::{Engine, QpId, be};
use crate::{Access, Gid, GidKind, GlobalRoute, LinkLayer, Path, Sabotage, Syndrome, Transport};

/// Every datagram's buffer starts with room for a global route header.
const GRH: usize = 40;
const MULTICAST_QPN: u32 = 0xff_ffff;

/// Whether a GID is a multicast group's. On RoCE v2 that may be a mapped IPv4 address.
pub(super) fn is_group(gid: [u8; 16]) -> bool {
    std::net::Ipv6Addr::from(gid).to_canonical().is_multicast()
}

fn decode_path(vector: &[u8], port: u8, link_layer: LinkLayer) -> Path {
    let word = be::<4>(vector, 28) as u32;
    let ethernet = link_layer == LinkLayer::Ethernet;
    let global = (ethernet || word >> 30 & 1 == 1).then(|| GlobalRoute {
        gid: std::array::from_fn(|at| vector[32 + at]),
        source_index: (word >> 20) as u8,
        hop_limit: vector[27],
        traffic_class: vector[26],
        flow_label: word & 0xf_ffff,
    });
    let service_level = (vector[12] & 15) >> u8::from(ethernet);
    Path { port, lid: be::<2>(vector, 14) as u16, service_level, global }
}

/// The header as a receiver finds it. RoCE v2 over IPv4 leaves an IPv4 header in its second half.
fn encode_header(source: Gid, route: &GlobalRoute, len: usize) -> [u8; GRH] {
    const UDP: u8 = 17;
    let mut header = [0; GRH];
    let routed = source.kind == GidKind::RoceV2;
    // The transport headers and the checksum, after a UDP header where there is one.
    let len = (len.next_multiple_of(4) + 24 + if routed { 8 } else { 0 }) as u16;
    if routed && std::net::Ipv6Addr::from(route.gid).to_ipv4_mapped().is_some() {
        let ip = &mut header[20..];
        ip[..2].copy_from_slice(&[0x45, route.traffic_class]);
        ip[2..4].copy_from_slice(&(len + 20).to_be_bytes());
        ip[6..10].copy_from_slice(&[0x40, 0, route.hop_limit, UDP]);
        ip[12..16].copy_from_slice(&source.address[12..]);
        ip[16..].copy_from_slice(&route.gid[12..]);
        let sum: u64 = (0..10).map(|word| be::<2>(ip, word * 2)).sum();
        let sum = (sum & 0xffff) + (sum >> 16);
        ip[10..12].copy_from_slice(&(!(sum + (sum >> 16)) as u16).to_be_bytes());
    } else {
        let first = 6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label;
        header[..4].copy_from_slice(&first.to_be_bytes());
        header[4..6].copy_from_slice(&len.to_be_bytes());
        header[6..8].copy_from_slice(&[if routed { UDP } else { 0x1b }, route.hop_limit]);
        header[8..24].copy_from_slice(&source.address);
        header[24..].copy_from_slice(&route.gid);
    }
    header
}

impl Engine {
    pub(super) fn send_datagram(
        &mut self,
        id: QpId,
        wqe: &Wqe,
        sabotage: Option<Sabotage>,
    ) -> Result<(), Refusal> {
        let (card, attributes) = (&self.cards[id.card], self[id].attributes);
        let port = card.port(attributes.port).map_err(|_| Refusal::Silence)?;
        if wqe.len > port.mtu.into() {
            return Err(Refusal::Failed(Syndrome::LocalLength));
        }
        let vector = wqe.address_vector();
        let path = decode_path(vector, attributes.port, port.link_layer);
        let (source_lid, len) = (port.lid, wqe.len as usize);
        let header = card.source_gid(&path).zip(path.global);

        let mut packet = vec![0; GRH + len];
        let side =
            Side { rights: self.rights(id, Access::empty()), segments: wqe.segments.clone() };
        self.gather(&side, &wqe.bytes, std::slice::from_ref(&(0..len)), &mut packet[GRH..])
            .ok_or(Refusal::Failed(Syndrome::LocalProtection))?;
        self.corrupt(sabotage, &mut packet[GRH..]);
        if let Some((source, route)) = header {
            packet[..GRH].copy_from_slice(&encode_header(source, &route, len));
        }
        if sabotage == Some(Sabotage::Drop) {
            return Ok(());
        }

        // A key with its top bit set stands for the queue pair's own.
        let qkey = Some(be::<4>(vector, 0) as u32).filter(|qkey| qkey >> 31 == 0);
        let cqe = Cqe {
            len: packet.len() as u32,
            source_qpn: id.qpn,
            source_lid,
            service_level: path.service_level,
            has_grh: header.is_some(),
            ..arrival(wqe)
        };
        for peer in self.addressees(id.card, &path, be::<3>(vector, 9) as u32, len) {
            let qp = &self[peer];
            let keyed = qp.attributes.qkey == qkey.unwrap_or(attributes.qkey);
            let is_listening = qp.init.transport == Transport::Ud && qp.can_receive();
            if is_listening && keyed && self.share_partition(id, peer) {
                self.receive_datagram(peer, &packet, cqe);
            }
        }
        Ok(())
    }

    fn addressees(&self, from: usize, path: &Path, qpn: u32, len: usize) -> Vec<QpId> {
        if let (MULTICAST_QPN, Some(route)) = (qpn, path.global) {
            let members = |card: usize| {
                let up = |port| {
                    // A card loops a group's packets back by itself, but a switch has to be told.
                    let has_joined = self.cards[card].joins.contains(&(port, route.gid));
                    let ends = (self.cards[from].port(path.port), self.cards[card].port(port));
                    (has_joined || (card, port) == (from, path.port))
                        && matches!(ends, (Ok(from), Ok(to)) if len.max(1) <= from.mtu_to(to) as usize)
                };
                let qps = &self.cards[card].qps;
                let qpns =
                    qps.select(|qp| qp.groups.contains(&route.gid) && up(qp.attributes.port));
                qpns.into_iter().map(move |qpn| QpId { card, qpn })
            };
            return (0..self.cards.len()).flat_map(members).collect();
        }
        let addressee = self.route(from, path).and_then(|to| {
            let id = QpId { card: to.card, qpn };
            (self.qp(id)?.attributes.port == to.port && len.max(1) <= to.mtu as usize).then_some(id)
        });
        addressee.into_iter().collect()
    }

    fn receive_datagram(&mut self, id: QpId, packet: &[u8], cqe: Cqe<'_>) {
        let Some(claim) = self.claim(id) else { return };
        if packet.len() as u64 > claim.capacity() {
            return self.refuse_receive(id, Syndrome::LocalLength);
        }
        let bytes = if cqe.has_grh { 0 } else { GRH }..packet.len();
        let buffer = self.claimed_buffer(id, packet.len() as u64);
        match self.scatter(&buffer, std::slice::from_ref(&bytes), &packet[bytes.clone()]) {
            Some(()) => self.complete_receive(id, cqe),
            None => self.refuse_receive(id, Syndrome::LocalProtection),
        }
    }
}
