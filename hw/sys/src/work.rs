//! Work requests and completions, from rdma-core's `verbs.h`.

use core::ffi::c_int;

use crate::{ibv_ah, ibv_mr, ibv_mw};

c_types! {
    /// One piece of registered memory.
    struct ibv_sge("struct ibv_sge", Whole, 16) {
        0 => addr: u64,
        8 => length: u32,
        12 => lkey: u32,
    }

    /// The remote memory of a READ or WRITE.
    struct ibv_send_wr_rdma(member_of!("ibv_send_wr", "wr.rdma"), Whole, 16) {
        0 => remote_addr: u64,
        8 => rkey: u32,
    }

    /// The remote word and the operands of an atomic.
    struct ibv_send_wr_atomic(member_of!("ibv_send_wr", "wr.atomic"), Whole, 32) {
        0 => remote_addr: u64,
        8 => compare_add: u64,
        16 => swap: u64,
        24 => rkey: u32,
    }

    /// Where a datagram goes.
    struct ibv_send_wr_ud(member_of!("ibv_send_wr", "wr.ud"), Whole, 16) {
        0 => ah: *mut ibv_ah,
        8 => remote_qpn: u32,
        12 => remote_qkey: u32,
    }

    /// The part of an [`ibv_send_wr`] that depends on its opcode.
    union ibv_send_wr_wr(member_of!("ibv_send_wr", "wr"), Whole, 32) {
        0 => rdma: ibv_send_wr_rdma,
        0 => atomic: ibv_send_wr_atomic,
        0 => ud: ibv_send_wr_ud,
    }

    /// What a memory window is to open.
    struct ibv_mw_bind_info("struct ibv_mw_bind_info", Whole, 32) {
        0 => mr: *mut ibv_mr,
        8 => addr: u64,
        16 => length: u64,
        24 => mw_access_flags: u32,
    }

    /// The window of a bind, and its next key.
    struct ibv_send_wr_bind_mw(member_of!("ibv_send_wr", "bind_mw"), Whole, 48) {
        0 => mw: *mut ibv_mw,
        8 => rkey: u32,
        16 => bind_info: ibv_mw_bind_info,
    }

    /// A request for the send queue. `imm_data` is big-endian, unless it is a key to invalidate.
    struct ibv_send_wr("struct ibv_send_wr", Whole, 128) {
        0 => wr_id: u64,
        8 => next: *mut ibv_send_wr,
        16 => sg_list: *mut ibv_sge,
        24 => num_sge: c_int,
        28 => opcode: u32,
        32 => send_flags: u32,
        36 => imm_data: u32,
        40 => wr: ibv_send_wr_wr,
        72 => _other_transports: u64,
        80 => bind_mw: ibv_send_wr_bind_mw,
    }

    /// A request for a receive queue.
    struct ibv_recv_wr("struct ibv_recv_wr", Whole, 32) {
        0 => wr_id: u64,
        8 => next: *mut ibv_recv_wr,
        16 => sg_list: *mut ibv_sge,
        24 => num_sge: c_int,
    }

    /// A completion. `imm_data` is big-endian.
    struct ibv_wc("struct ibv_wc", Whole, 48) {
        0 => wr_id: u64,
        8 => status: u32,
        12 => opcode: u32,
        16 => vendor_err: u32,
        20 => byte_len: u32,
        24 => imm_data: u32,
        28 => qp_num: u32,
        32 => src_qp: u32,
        36 => wc_flags: u32,
        40 => pkey_index: u16,
        42 => slid: u16,
        44 => sl: u8,
        45 => dlid_path_bits: u8,
    }
}
