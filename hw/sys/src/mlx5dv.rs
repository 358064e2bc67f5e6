//! The raw queues that libmlx5 hands out, from rdma-core's `mlx5dv.h`.

use core::ffi::c_void;

use crate::{ibv_ah, ibv_cq, ibv_qp, ibv_srq};

c_types! {
    /// The mlx5 argument of `mlx5dv_create_qp`.
    struct mlx5dv_qp_init_attr("struct mlx5dv_qp_init_attr", Prefix, 40) {
        0 => comp_mask: u64,
        8 => create_flags: u32,
        16 => _dc_init_attr: [u64; 2],
        32 => send_ops_flags: u64,
    }

    /// A send or receive ring.
    struct mlx5dv_qp_ring(member_of!("mlx5dv_qp", "sq"), Whole, 16) {
        0 => buf: *mut c_void,
        8 => wqe_cnt: u32,
        12 => stride: u32,
    }

    /// A doorbell register. `size` is one BlueFlame half, or 0 without BlueFlame.
    struct mlx5dv_qp_bf(member_of!("mlx5dv_qp", "bf"), Whole, 16) {
        0 => reg: *mut c_void,
        8 => size: u32,
    }

    /// A queue pair's rings, doorbell record and register. `comp_mask` is an input too.
    struct mlx5dv_qp("struct mlx5dv_qp", Prefix, 64) {
        0 => dbrec: *mut u32,
        8 => sq: mlx5dv_qp_ring,
        24 => rq: mlx5dv_qp_ring,
        40 => bf: mlx5dv_qp_bf,
        56 => comp_mask: u64,
    }

    /// A completion queue's ring, doorbell record and UAR page.
    struct mlx5dv_cq("struct mlx5dv_cq", Prefix, 48) {
        0 => buf: *mut c_void,
        8 => dbrec: *mut u32,
        16 => cqe_cnt: u32,
        20 => cqe_size: u32,
        24 => cq_uar: *mut c_void,
        32 => cqn: u32,
        40 => comp_mask: u64,
    }

    /// A shared receive queue's ring, doorbell record and free list. `comp_mask` is an input too.
    struct mlx5dv_srq("struct mlx5dv_srq", Prefix, 48) {
        0 => buf: *mut c_void,
        8 => dbrec: *mut u32,
        16 => stride: u32,
        20 => head: u32,
        24 => tail: u32,
        32 => comp_mask: u64,
        40 => srqn: u32,
    }

    /// The queue pair to describe, and where to.
    struct mlx5dv_obj_qp(member_of!("mlx5dv_obj", "qp"), Whole, 16) {
        0 => r#in: *mut ibv_qp,
        8 => out: *mut mlx5dv_qp,
    }

    /// The completion queue to describe, and where to.
    struct mlx5dv_obj_cq(member_of!("mlx5dv_obj", "cq"), Whole, 16) {
        0 => r#in: *mut ibv_cq,
        8 => out: *mut mlx5dv_cq,
    }

    /// The shared receive queue to describe, and where to.
    struct mlx5dv_obj_srq(member_of!("mlx5dv_obj", "srq"), Whole, 16) {
        0 => r#in: *mut ibv_srq,
        8 => out: *mut mlx5dv_srq,
    }

    /// Where an address handle keeps its `mlx5_wqe_av`.
    struct mlx5dv_ah("struct mlx5dv_ah", Prefix, 16) {
        0 => av: *mut c_void,
        8 => comp_mask: u64,
    }

    /// The address handle to describe, and where to.
    struct mlx5dv_obj_ah(member_of!("mlx5dv_obj", "ah"), Whole, 16) {
        0 => r#in: *mut ibv_ah,
        8 => out: *mut mlx5dv_ah,
    }

    /// The argument of `mlx5dv_init_obj`, which reads only the members that its mask names.
    struct mlx5dv_obj("struct mlx5dv_obj", Prefix, 96) {
        0 => qp: mlx5dv_obj_qp,
        16 => cq: mlx5dv_obj_cq,
        32 => srq: mlx5dv_obj_srq,
        48 => _before_ah: [usize; 4],
        80 => ah: mlx5dv_obj_ah,
    }
}
