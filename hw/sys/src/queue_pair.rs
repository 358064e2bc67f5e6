//! Creating and connecting queue pairs, from rdma-core's `verbs.h`.

use core::ffi::{c_int, c_void};

use crate::{ibv_context, ibv_cq, ibv_gid, ibv_pd, ibv_srq};

c_types! {
    /// A queue pair.
    struct ibv_qp("struct ibv_qp", Prefix, 64) {
        0 => context: *mut ibv_context,
        8 => qp_context: *mut c_void,
        16 => pd: *mut ibv_pd,
        24 => send_cq: *mut ibv_cq,
        32 => recv_cq: *mut ibv_cq,
        40 => srq: *mut ibv_srq,
        48 => handle: u32,
        52 => qp_num: u32,
        56 => state: u32,
        60 => qp_type: u32,
    }

    /// A queue pair's size: asked for on the way in, granted on the way out.
    struct ibv_qp_cap("struct ibv_qp_cap", Whole, 20) {
        0 => max_send_wr: u32,
        4 => max_recv_wr: u32,
        8 => max_send_sge: u32,
        12 => max_recv_sge: u32,
        16 => max_inline_data: u32,
    }

    /// The argument of `ibv_create_qp`.
    struct ibv_qp_init_attr("struct ibv_qp_init_attr", Whole, 64) {
        0 => qp_context: *mut c_void,
        8 => send_cq: *mut ibv_cq,
        16 => recv_cq: *mut ibv_cq,
        24 => srq: *mut ibv_srq,
        32 => cap: ibv_qp_cap,
        52 => qp_type: u32,
        56 => sq_sig_all: c_int,
    }

    /// The generic argument of `mlx5dv_create_qp`.
    struct ibv_qp_init_attr_ex("struct ibv_qp_init_attr_ex", Prefix, 136) {
        0 => qp_context: *mut c_void,
        8 => send_cq: *mut ibv_cq,
        16 => recv_cq: *mut ibv_cq,
        24 => srq: *mut ibv_srq,
        32 => cap: ibv_qp_cap,
        52 => qp_type: u32,
        56 => sq_sig_all: c_int,
        60 => comp_mask: u32,
        64 => pd: *mut ibv_pd,
        72 => xrcd: *mut c_void,
        80 => create_flags: u32,
        84 => max_tso_header: u16,
        88 => _receive_side_scaling: [usize; 3],
        112 => _hash_fields: u64,
        120 => source_qpn: u32,
        128 => send_ops_flags: u64,
    }

    /// The routed part of an address.
    struct ibv_global_route("struct ibv_global_route", Whole, 24) {
        0 => dgid: ibv_gid,
        16 => flow_label: u32,
        20 => sgid_index: u8,
        21 => hop_limit: u8,
        22 => traffic_class: u8,
    }

    /// The way to a peer's port.
    struct ibv_ah_attr("struct ibv_ah_attr", Whole, 32) {
        0 => grh: ibv_global_route,
        24 => dlid: u16,
        26 => sl: u8,
        27 => src_path_bits: u8,
        28 => static_rate: u8,
        29 => is_global: u8,
        30 => port_num: u8,
    }

    /// The argument of `ibv_modify_qp`.
    struct ibv_qp_attr("struct ibv_qp_attr", Whole, 144) {
        0 => qp_state: u32,
        4 => cur_qp_state: u32,
        8 => path_mtu: u32,
        12 => path_mig_state: u32,
        16 => qkey: u32,
        20 => rq_psn: u32,
        24 => sq_psn: u32,
        28 => dest_qp_num: u32,
        32 => qp_access_flags: u32,
        36 => cap: ibv_qp_cap,
        56 => ah_attr: ibv_ah_attr,
        88 => alt_ah_attr: ibv_ah_attr,
        120 => pkey_index: u16,
        122 => alt_pkey_index: u16,
        124 => en_sqd_async_notify: u8,
        125 => sq_draining: u8,
        126 => max_rd_atomic: u8,
        127 => max_dest_rd_atomic: u8,
        128 => min_rnr_timer: u8,
        129 => port_num: u8,
        130 => timeout: u8,
        131 => retry_cnt: u8,
        132 => rnr_retry: u8,
        133 => alt_port_num: u8,
        134 => alt_timeout: u8,
        136 => rate_limit: u32,
    }
}
