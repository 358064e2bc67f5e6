//! `rdma_user_cm.h`. Each command follows a [`Header`].

/// `struct __kernel_sockaddr_storage`.
pub type Sockaddr = [[u8; 32]; 4];
/// `RDMA_MAX_PRIVATE_DATA` bytes.
pub type PrivateData = [[u8; 32]; 8];

structures! {
    Header[8] { command: u32, input: u16, output: u16 }

    CreateId[24] { uid: u64, response: u64, port_space: u16, qp_type: u8, reserved: [u8; 5] }
    /// Every command that names an id, has a response and has at most one more argument.
    Ask[16] { response: u64, id: u32, argument: u32 }
    /// The same without a response.
    Tell[8] { id: u32, argument: u32 }
    BindIp[40] { response: u64, address: [u8; 28], id: u32 }
    Bind[136] { id: u32, size: u16, reserved: u16, address: Sockaddr }
    ResolveIp[64] { source: [u8; 28], destination: [u8; 28], id: u32, timeout_ms: u32 }
    ResolveAddress[272] {
        id: u32, timeout_ms: u32, source_size: u16, destination_size: u16, reserved: u32,
        source: Sockaddr, destination: Sockaddr,
    }
    Ece[8] { vendor_id: u32, attr_mod: u32 }
    ConnParam[272] {
        qp_num: u32, qkey: u32, private_data: PrivateData, private_data_len: u8, srq: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8, retry_count: u8,
        rnr_retry_count: u8, valid: u8,
    }
    Connect[288] { param: ConnParam, id: u32, reserved: u32, ece: Ece }
    Accept[296] { uid: u64, connect: Connect }
    Reject[264] { id: u32, private_data_len: u8, reason: u8, reserved: u16, private_data: PrivateData }
    SetOption[24] { value: u64, id: u32, level: u32, name: u32, len: u32 }
    JoinIp[48] { response: u64, uid: u64, address: [u8; 28], id: u32 }
    Join[152] { response: u64, uid: u64, id: u32, size: u16, flags: u16, address: Sockaddr }

    /// `struct ib_uverbs_ah_attr`.
    AhAttr[32] {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, reserved1: u8,
        dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8, reserved2: u8,
    }
    /// `struct ib_uverbs_qp_attr`.
    QpAttr[144] {
        mask: u32, state: u32, current_state: u32, path_mtu: u32, migration_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, access: u32, ah: AhAttr, alternate_ah: AhAttr,
        capacity: [u32; 5], pkey_index: u16, alternate_pkey_index: u16, draining: [u8; 2],
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, reserved: [u8; 7],
    }
    UdParam[308] {
        qp_num: u32, qkey: u32, ah: AhAttr, private_data: PrivateData, private_data_len: u8,
        reserved: [u8; 11],
    }
    /// `param` is a [`UdParam`], or starts with a [`ConnParam`].
    EventResponse[336] { uid: u64, id: u32, event: u32, status: i32, param: UdParam, ece: Ece }

    AddressResponse[280] {
        node_guid: [u8; 8], port_num: u8, reserved1: u8, pkey: [u8; 2], source_size: u16,
        destination_size: u16, source: Sockaddr, destination: Sockaddr, device_index: u32, reserved2: u32,
    }
    /// `struct ib_path_rec_data`. From `service_id` on it is as on the wire, and so big-endian.
    PathData[72] {
        flags: u32, reserved1: u32, service_id: [u8; 8], dgid: [u8; 16], sgid: [u8; 16], dlid: [u8; 2],
        slid: [u8; 2], flow_label: [u8; 3], hop_limit: u8, traffic_class: u8, reversible: u8,
        pkey: [u8; 2], sl: [u8; 2], mtu: u8, rate: u8, lifetime: u8, reserved2: [u8; 7],
    }
    /// `struct ib_user_path_rec`.
    UserPath[64] {
        dgid: [u8; 16], sgid: [u8; 16], dlid: [u8; 2], slid: [u8; 2], raw_traffic: u32, flow_label: u32,
        reversible: u32, mtu: u32, pkey: [u8; 2], hop_limit: u8, traffic_class: u8, paths: u8, sl: u8,
        mtu_selector: u8, rate_selector: u8, rate: u8, lifetime_selector: u8, lifetime: u8, preference: u8,
    }
    RouteResponse[208] {
        node_guid: [u8; 8], route: [UserPath; 2], source: [u8; 28], destination: [u8; 28], paths: u32,
        port_num: u8, reserved1: [u8; 3], device_index: u32, reserved2: u32,
    }
}

/// `enum rdma_cm_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    AddressResolved = 0,
    AddressError = 1,
    RouteResolved = 2,
    RouteError = 3,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    DeviceRemoval = 11,
    MulticastJoin = 12,
    TimewaitExit = 15,
}

pub const PORT_SPACE_IPOIB: u16 = 0x2;
pub const PORT_SPACE_TCP: u16 = 0x106;
pub const PORT_SPACE_UDP: u16 = 0x111;
pub const PORT_SPACE_IB: u16 = 0x13f;
