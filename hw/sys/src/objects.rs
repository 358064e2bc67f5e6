//! Devices, contexts, domains, memory and completion queues, from rdma-core's `verbs.h`.

use core::ffi::{c_char, c_int, c_void};

use crate::{
    ibv_cq_ex, ibv_cq_init_attr_ex, ibv_device_attr_ex, ibv_qp, ibv_recv_wr, ibv_send_wr,
    ibv_values_ex, ibv_wc,
};

/// 40 bytes on x86_64 and 48 on aarch64.
#[cfg(target_pointer_width = "64")]
pub(crate) const MUTEX: usize = size_of::<libc::pthread_mutex_t>();

type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
type ReqNotifyCq = unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int;
type Post<Queue, Work> = unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int;
type Alloc<Attr, Object> = unsafe extern "C" fn(*mut ibv_context, *mut Attr) -> *mut Object;
type QueryDevice =
    unsafe extern "C" fn(*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int;

c_types! {
    /// An entry of the device list.
    struct ibv_device("struct ibv_device", Whole, 664) {
        0 => _ops: [usize; 2],
        16 => node_type: c_int,
        20 => transport_type: c_int,
        24 => name: [c_char; 64],
        88 => dev_name: [c_char; 64],
        152 => dev_path: [c_char; 256],
        408 => ibdev_path: [c_char; 256],
    }

    /// The provider's data path, which the header's inline functions call.
    struct ibv_context_ops("struct ibv_context_ops", Whole, 256) {
        0 => _before_alloc_mw: [usize; 7],
        56 => alloc_mw: Option<unsafe extern "C" fn(*mut ibv_pd, u32) -> *mut ibv_mw>,
        64 => _bind_mw: usize,
        72 => dealloc_mw: Option<unsafe extern "C" fn(*mut ibv_mw) -> c_int>,
        80 => _create_cq: usize,
        88 => poll_cq: Option<PollCq>,
        96 => req_notify_cq: Option<ReqNotifyCq>,
        104 => _before_post_srq_recv: [usize; 7],
        160 => post_srq_recv: Option<Post<ibv_srq, ibv_recv_wr>>,
        168 => _before_post_send: [usize; 4],
        200 => post_send: Option<Post<ibv_qp, ibv_send_wr>>,
        208 => post_recv: Option<Post<ibv_qp, ibv_recv_wr>>,
        216 => _rest: [usize; 5],
    }

    /// An open device.
    struct ibv_context("struct ibv_context", Whole, 288 + MUTEX) {
        0 => device: *mut ibv_device,
        8 => ops: ibv_context_ops,
        264 => cmd_fd: c_int,
        268 => async_fd: c_int,
        272 => num_comp_vectors: c_int,
        280 => mutex: libc::pthread_mutex_t,
        280 + MUTEX => abi_compat: *mut c_void,
    }

    /// The extended operations, which lie in front of an [`ibv_context`].
    ///
    /// The C struct grows at its start, so this is its end, from `alloc_parent_domain` on.
    struct verbs_context("struct verbs_context", Suffix, 496 + MUTEX) {
        0 => alloc_parent_domain: Option<Alloc<ibv_parent_domain_init_attr, ibv_pd>>,
        8 => dealloc_td: Option<unsafe extern "C" fn(*mut ibv_td) -> c_int>,
        16 => alloc_td: Option<Alloc<ibv_td_init_attr, ibv_td>>,
        24 => _before_query_rt_values: [usize; 7],
        80 => query_rt_values: Option<unsafe extern "C" fn(*mut ibv_context, *mut ibv_values_ex) -> c_int>,
        88 => create_cq_ex: Option<Alloc<ibv_cq_init_attr_ex, ibv_cq_ex>>,
        96 => _private: usize,
        104 => query_device_ex: Option<QueryDevice>,
        112 => _before_placeholder: [usize; 10],
        192 => _placeholder: u64,
        200 => sz: usize,
        208 => context: ibv_context,
    }

    /// A device's identity and limits.
    struct ibv_device_attr("struct ibv_device_attr", Whole, 232) {
        0 => fw_ver: [c_char; 64],
        64 => node_guid: u64,
        72 => sys_image_guid: u64,
        80 => max_mr_size: u64,
        88 => page_size_cap: u64,
        96 => vendor_id: u32,
        100 => vendor_part_id: u32,
        104 => hw_ver: u32,
        108 => max_qp: c_int,
        112 => max_qp_wr: c_int,
        116 => device_cap_flags: u32,
        120 => max_sge: c_int,
        124 => max_sge_rd: c_int,
        128 => max_cq: c_int,
        132 => max_cqe: c_int,
        136 => max_mr: c_int,
        140 => max_pd: c_int,
        144 => max_qp_rd_atom: c_int,
        148 => max_ee_rd_atom: c_int,
        152 => max_res_rd_atom: c_int,
        156 => max_qp_init_rd_atom: c_int,
        160 => max_ee_init_rd_atom: c_int,
        164 => atomic_cap: u32,
        168 => _before_max_srq: [c_int; 11],
        212 => max_srq: c_int,
        216 => max_srq_wr: c_int,
        220 => max_srq_sge: c_int,
        224 => max_pkeys: u16,
        226 => local_ca_ack_delay: u8,
        227 => phys_port_cnt: u8,
    }

    /// A port's state: the part that `ibv_query_port@IBVERBS_1.1` fills in, in every release.
    struct ibv_port_attr("struct ibv_port_attr", Prefix, 48) {
        0 => state: u32,
        4 => max_mtu: u32,
        8 => active_mtu: u32,
        12 => gid_tbl_len: c_int,
        16 => port_cap_flags: u32,
        20 => max_msg_sz: u32,
        24 => bad_pkey_cntr: u32,
        28 => qkey_viol_cntr: u32,
        32 => pkey_tbl_len: u16,
        34 => lid: u16,
        36 => sm_lid: u16,
        38 => lmc: u8,
        39 => max_vl_num: u8,
        40 => sm_sl: u8,
        41 => subnet_timeout: u8,
        42 => init_type_reply: u8,
        43 => active_width: u8,
        44 => active_speed: u8,
        45 => phys_state: u8,
        46 => link_layer: u8,
        47 => flags: u8,
    }

    /// A port's global address.
    struct ibv_gid("union ibv_gid", Whole, 16) {
        0 => _aligned: [u64; 0],
        0 => raw: [u8; 16],
    }

    /// An entry of a port's GID table.
    struct ibv_gid_entry("struct ibv_gid_entry", Whole, 32) {
        0 => gid: ibv_gid,
        16 => gid_index: u32,
        20 => port_num: u32,
        24 => gid_type: u32,
        28 => ndev_ifindex: u32,
    }

    /// What an [`ibv_async_event`] is about.
    union ibv_async_event_element(member_of!("ibv_async_event", "element"), Whole, 8) {
        0 => cq: *mut ibv_cq,
        0 => qp: *mut ibv_qp,
        0 => srq: *mut ibv_srq,
        0 => port_num: c_int,
    }

    /// An asynchronous event.
    struct ibv_async_event("struct ibv_async_event", Whole, 16) {
        0 => element: ibv_async_event_element,
        8 => event_type: u32,
    }

    /// A protection domain, or a parent domain.
    struct ibv_pd("struct ibv_pd", Prefix, 8) {
        0 => context: *mut ibv_context,
    }

    /// A thread domain.
    struct ibv_td("struct ibv_td", Prefix, 8) {
        0 => context: *mut ibv_context,
    }

    /// The argument of [`ibv_alloc_td`](crate::ibv_alloc_td).
    struct ibv_td_init_attr("struct ibv_td_init_attr", Prefix, 4) {
        0 => comp_mask: u32,
    }

    /// The argument of [`ibv_alloc_parent_domain`](crate::ibv_alloc_parent_domain).
    struct ibv_parent_domain_init_attr("struct ibv_parent_domain_init_attr", Prefix, 48) {
        0 => pd: *mut ibv_pd,
        8 => td: *mut ibv_td,
        16 => comp_mask: u32,
        24 => _allocator: [usize; 3],
    }

    /// Registered memory.
    struct ibv_mr("struct ibv_mr", Prefix, 48) {
        0 => context: *mut ibv_context,
        8 => pd: *mut ibv_pd,
        16 => addr: *mut c_void,
        24 => length: usize,
        32 => handle: u32,
        36 => lkey: u32,
        40 => rkey: u32,
    }

    /// A memory window. Whoever binds one of type 2 keeps `rkey` up to date.
    struct ibv_mw("struct ibv_mw", Prefix, 24) {
        0 => context: *mut ibv_context,
        8 => pd: *mut ibv_pd,
        16 => rkey: u32,
        20 => handle: u32,
    }

    /// An address handle: the way to a peer's port, for datagrams.
    struct ibv_ah("struct ibv_ah", Prefix, 16) {
        0 => context: *mut ibv_context,
        8 => pd: *mut ibv_pd,
    }

    /// A descriptor that becomes readable when an armed completion queue gets an entry.
    struct ibv_comp_channel("struct ibv_comp_channel", Prefix, 16) {
        0 => context: *mut ibv_context,
        8 => fd: c_int,
    }

    /// A completion queue.
    struct ibv_cq("struct ibv_cq", Prefix, 32) {
        0 => context: *mut ibv_context,
        8 => channel: *mut ibv_comp_channel,
        16 => cq_context: *mut c_void,
        24 => handle: u32,
        28 => cqe: c_int,
    }

    /// A shared receive queue.
    struct ibv_srq("struct ibv_srq", Prefix, 16) {
        0 => context: *mut ibv_context,
        8 => srq_context: *mut c_void,
    }

    /// A shared receive queue's size.
    struct ibv_srq_attr("struct ibv_srq_attr", Whole, 12) {
        0 => max_wr: u32,
        4 => max_sge: u32,
        8 => srq_limit: u32,
    }

    /// The argument of `ibv_create_srq`.
    struct ibv_srq_init_attr("struct ibv_srq_init_attr", Whole, 24) {
        0 => srq_context: *mut c_void,
        8 => attr: ibv_srq_attr,
    }
}
