//! The connection manager, from rdma-core's `rdma_cma.h`.

use core::ffi::{c_int, c_void};

use crate::{ibv_ah_attr, ibv_context, ibv_gid};

c_types! {
    /// A descriptor that is readable while an event waits.
    struct rdma_event_channel("struct rdma_event_channel", Whole, 4) {
        0 => fd: c_int,
    }

    /// The GIDs and the partition of a connection. `pkey` is big-endian.
    struct rdma_ib_addr("struct rdma_ib_addr", Whole, 40) {
        0 => sgid: ibv_gid,
        16 => dgid: ibv_gid,
        32 => pkey: u16,
    }

    /// The addresses of a connection's two ends.
    struct rdma_addr("struct rdma_addr", Whole, 296) {
        0 => src_storage: libc::sockaddr_storage,
        128 => dst_storage: libc::sockaddr_storage,
        256 => addr: rdma_ib_addr,
    }

    /// The way between them.
    struct rdma_route("struct rdma_route", Whole, 312) {
        0 => addr: rdma_addr,
        296 => _paths: [usize; 2],
    }

    /// What a socket is to TCP. `verbs` is null until it is bound to a device.
    struct rdma_cm_id("struct rdma_cm_id", Prefix, 352) {
        0 => verbs: *mut ibv_context,
        8 => channel: *mut rdma_event_channel,
        16 => _context_and_qp: [usize; 2],
        32 => route: rdma_route,
        344 => ps: u32,
        348 => port_num: u8,
    }

    /// What one end of a connection tells the other.
    struct rdma_conn_param("struct rdma_conn_param", Whole, 24) {
        0 => private_data: *const c_void,
        8 => private_data_len: u8,
        9 => responder_resources: u8,
        10 => initiator_depth: u8,
        11 => flow_control: u8,
        12 => retry_count: u8,
        13 => rnr_retry_count: u8,
        14 => srq: u8,
        16 => qp_num: u32,
    }

    /// How to reach a datagram service or a multicast group.
    struct rdma_ud_param("struct rdma_ud_param", Whole, 56) {
        0 => private_data: *const c_void,
        8 => private_data_len: u8,
        16 => ah_attr: ibv_ah_attr,
        48 => qp_num: u32,
        52 => qkey: u32,
    }

    /// The part of an [`rdma_cm_event`] that depends on its port space.
    union rdma_cm_event_param(member_of!("rdma_cm_event", "param"), Whole, 56) {
        0 => conn: rdma_conn_param,
        0 => ud: rdma_ud_param,
    }

    /// An event. A request's `id` is new, and its `listen_id` is the listener's.
    struct rdma_cm_event("struct rdma_cm_event", Prefix, 80) {
        0 => id: *mut rdma_cm_id,
        8 => listen_id: *mut rdma_cm_id,
        16 => event: u32,
        20 => status: c_int,
        24 => param: rdma_cm_event_param,
    }

    /// The argument of `rdma_join_multicast_ex`.
    struct rdma_cm_join_mc_attr_ex("struct rdma_cm_join_mc_attr_ex", Prefix, 16) {
        0 => comp_mask: u32,
        4 => join_flags: u32,
        8 => addr: *mut libc::sockaddr,
    }
}
