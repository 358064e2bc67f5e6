//! What an id tells its program: addresses, the path, and each state's attributes for its queue pair
//! (Linux's `ucma_query` and `rdma_init_qp_attr`).

use zerocopy::IntoBytes;

use super::address::{Address, Place};
use super::id::{Id, State};
use crate::host::abi::cm::{AddressResponse, AhAttr, PathData, QpAttr, RouteResponse, UserPath};
use crate::host::errno::{EINVAL, Result, require};
use crate::host::network::Network;
use crate::host::uverbs::mtu_code;
use crate::{Access, GidKind, QpMask, QpState, Transport};

/// A packet's lifetime, as 4.096 µs times two to this. The timeout of a queue pair is twice that.
const LIFETIME: u8 = 18;
/// `IBV_RATE_100_GBPS`.
const RATE: u8 = 16;
/// The selector that says a path record's value is exact.
const EXACTLY: u8 = 2;
/// With this, librdmacm finds the device by its GUID.
const NO_DEVICE_INDEX: u32 = u32::MAX;

/// Copies as much as fits, and returns the whole length.
fn put(into: &mut [u8], bytes: &[u8]) -> u16 {
    into.iter_mut().zip(bytes).for_each(|(into, byte)| *into = *byte);
    bytes.len() as u16
}

impl Id {
    fn ends(&self) -> Option<(&Place, &Place)> {
        self.local.as_ref().zip(self.remote.as_ref())
    }

    fn encode(&self, address: Option<Address>) -> Vec<u8> {
        let pkey = self.local.as_ref().map_or(0, |place| place.pkey);
        address.map(|address| address.encode(self.port_space, pkey)).unwrap_or_default()
    }

    /// Its two addresses, or the GIDs that they stand for.
    pub(super) fn addresses(&self, as_gids: bool) -> AddressResponse {
        let mut response = AddressResponse { device_index: NO_DEVICE_INDEX, ..Default::default() };
        if let Some(Place { guid, port, pkey, gid, .. }) = self.local {
            (response.node_guid, response.port_num) = (guid.to_be_bytes(), port);
            // Linux takes it from the interface's broadcast address (`ib_addr_get_pkey`), so Ethernet has none.
            response.pkey =
                if gid.kind == crate::GidKind::InfiniBand { pkey } else { 0 }.to_be_bytes();
        }
        let show = |address: Option<Address>, place: &Option<Place>| {
            let gid = place.as_ref().map_or([0; 16], |place| place.gid.address);
            let socket = (gid, address.map_or(0, Address::port)).into();
            self.encode(if as_gids { Some(Address { socket, is_gid: true }) } else { address })
        };
        response.source_size = put(response.source.as_mut_bytes(), &show(self.source, &self.local));
        response.destination_size =
            put(response.destination.as_mut_bytes(), &show(self.destination, &self.remote));
        response
    }

    /// The way to its peer's port.
    pub(super) fn address_handle(&self, network: &Network) -> Option<AhAttr> {
        let (local, remote) = self.ends()?;
        let [ours, theirs] = [local, remote].map(|place| place.port_of(network));
        Some(AhAttr {
            dgid: remote.gid.address,
            sgid_index: local.gid_index,
            hop_limit: if local.gid.kind == GidKind::RoceV2 { 64 } else { 1 },
            traffic_class: self.traffic_class,
            dlid: theirs.assigned_lid(),
            is_global: (ours.is_found_by_gid() || theirs.is_found_by_gid()).into(),
            port_num: local.port,
            ..Default::default()
        })
    }

    fn mtu_code(&self, network: &Network) -> u8 {
        let ports = [&self.local, &self.remote].into_iter().flatten();
        mtu_code(ports.map(|place| place.port_of(network).mtu).min().unwrap_or(0))
    }

    pub(super) fn path(&self, network: &Network) -> Option<PathData> {
        const PRIMARY_AND_BIDIRECTIONAL: u32 = 0x1 | 0x2 | 0x8 | 0x20;
        let (ah, (local, _)) = (self.address_handle(network)?, self.ends()?);
        let service = u64::from(self.port_space) << 16 | u64::from(self.destination?.port());
        (self.state >= State::RouteResolved).then(|| PathData {
            flags: PRIMARY_AND_BIDIRECTIONAL,
            service_id: service.to_be_bytes(),
            dgid: ah.dgid,
            sgid: local.gid.address,
            dlid: ah.dlid.to_be_bytes(),
            slid: local.port_of(network).assigned_lid().to_be_bytes(),
            hop_limit: ah.hop_limit,
            traffic_class: ah.traffic_class,
            reversible: 0x81,
            pkey: local.pkey.to_be_bytes(),
            mtu: EXACTLY << 6 | self.mtu_code(network),
            rate: EXACTLY << 6 | RATE,
            lifetime: EXACTLY << 6 | LIFETIME,
            ..Default::default()
        })
    }

    /// The older command's answer, which has the addresses and the path together.
    pub(super) fn route(&self, network: &Network) -> RouteResponse {
        let AddressResponse { node_guid, port_num, device_index, .. } = self.addresses(false);
        let pkey = self.local.as_ref().map_or(0, |place| place.pkey).to_be_bytes();
        let mut response =
            RouteResponse { node_guid, port_num, device_index, ..Default::default() };
        put(&mut response.source, &self.encode(self.source));
        put(&mut response.destination, &self.encode(self.destination));
        let [sgid, dgid] =
            [&self.local, &self.remote].map(|it| it.as_ref().map_or([0; 16], |it| it.gid.address));
        response.route[0] = UserPath { sgid, dgid, pkey, ..Default::default() };
        if let Some(PathData { dlid, slid, hop_limit, traffic_class, .. }) = self.path(network) {
            response.paths = 1;
            response.route[0] = UserPath {
                dlid,
                slid,
                hop_limit,
                traffic_class,
                reversible: 1,
                paths: 1,
                mtu: self.mtu_code(network).into(),
                rate: RATE,
                lifetime: LIFETIME,
                mtu_selector: EXACTLY,
                rate_selector: EXACTLY,
                lifetime_selector: EXACTLY,
                ..response.route[0]
            };
        }
        response
    }

    /// The READs and atomics that this end serves, and those that it may send. The reply settles both.
    fn depths(&self) -> (u8, u8) {
        let (ours, theirs) = (&self.ours.param, &self.theirs.param);
        match (self.is_passive, self.state) {
            (false, State::RequestSent) => (ours.responder_resources, ours.initiator_depth),
            (false, _) | (true, State::RequestReceived) => {
                (theirs.initiator_depth, theirs.responder_resources)
            }
            (true, _) => (ours.responder_resources, ours.initiator_depth),
        }
    }

    pub(super) fn attributes(&self, network: &Network, state: u32) -> Result<QpAttr> {
        let local = self.local.as_ref().ok_or(EINVAL)?;
        let mut attr = QpAttr {
            state,
            port_num: local.port,
            pkey_index: local.pkey_index,
            ..Default::default()
        };
        let (init, (serves, sends)) = (QpMask::PKEY_INDEX | QpMask::PORT, self.depths());
        let for_rc = |mask| if self.transport == Transport::Rc { mask } else { QpMask::empty() };
        let has_heard = (State::RequestReceived..=State::Established).contains(&self.state);
        let mask = if self.is_datagram() {
            attr.qkey = self.qkey();
            init | QpMask::QKEY
        } else if self.state < State::RequestSent {
            init | QpMask::ACCESS
        } else if state == QpState::Init as u32 {
            require(has_heard || self.state == State::RequestSent, EINVAL)?;
            let fetches = if serves > 0 {
                Access::REMOTE_READ | Access::REMOTE_ATOMIC
            } else {
                Access::empty()
            };
            attr.access = (Access::REMOTE_WRITE | fetches).bits();
            init | QpMask::ACCESS
        } else if has_heard && state == QpState::Rtr as u32 {
            attr.ah = self.address_handle(network).ok_or(EINVAL)?;
            (attr.path_mtu, attr.dest_qp_num) =
                (self.mtu_code(network).into(), self.theirs.param.qp_num);
            // The RNR timer stays 0, which is the longest.
            (attr.rq_psn, attr.max_dest_rd_atomic) = (self.ours.psn, serves);
            let peer = QpMask::PATH | QpMask::MTU | QpMask::PEER_QPN | QpMask::RECEIVE_PSN;
            peer | for_rc(QpMask::RESPONDER_DEPTH | QpMask::MIN_RNR_TIMER)
        } else if has_heard && state == QpState::Rts as u32 {
            let request = if self.is_passive { &self.theirs } else { &self.ours };
            (attr.sq_psn, attr.max_rd_atomic) = (self.theirs.psn, sends);
            (attr.retry_cnt, attr.rnr_retry) =
                (request.param.retry_count, self.theirs.param.rnr_retry_count);
            attr.timeout = self.ack_timeout.unwrap_or(LIFETIME + 1);
            let retries = QpMask::RETRY_COUNT | QpMask::RNR_RETRY | QpMask::TIMEOUT;
            QpMask::SEND_PSN | for_rc(retries | QpMask::INITIATOR_DEPTH)
        } else {
            return Err(EINVAL);
        };
        Ok(QpAttr { mask: (mask | QpMask::STATE).bits(), ..attr })
    }
}
