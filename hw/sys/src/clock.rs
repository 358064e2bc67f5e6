//! The device's clock and the completion queues that carry its stamps, from `verbs.h` and `mlx5dv.h`.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_uint, c_void};
use core::ptr;

use crate::inline::{extended, unsupported};
#[cfg(target_pointer_width = "64")]
use crate::objects::MUTEX;
use crate::{ibv_comp_channel, ibv_context, ibv_device_attr};

type Read<T> = Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> T>;

c_types! {
    /// What a device says about its clock.
    struct ibv_device_attr_ex("struct ibv_device_attr_ex", Prefix, 280) {
        0 => orig_attr: ibv_device_attr,
        232 => _paging: [u64; 4],
        264 => completion_timestamp_mask: u64,
        272 => hca_core_clock: u64,
    }

    /// The result of [`ibv_query_rt_values_ex`].
    struct ibv_values_ex("struct ibv_values_ex", Whole, 24) {
        0 => comp_mask: u32,
        8 => raw_clock: libc::timespec,
    }

    /// The argument of [`ibv_create_cq_ex`].
    struct ibv_cq_init_attr_ex("struct ibv_cq_init_attr_ex", Prefix, 56) {
        0 => cqe: u32,
        8 => cq_context: *mut c_void,
        16 => channel: *mut ibv_comp_channel,
        24 => comp_vector: u32,
        32 => wc_flags: u64,
        40 => comp_mask: u32,
        44 => flags: u32,
        48 => _parent_domain: usize,
    }

    /// The argument of an [`ibv_cq_ex`]'s `start_poll`.
    struct ibv_poll_cq_attr("struct ibv_poll_cq_attr", Whole, 4) {
        0 => comp_mask: u32,
    }

    /// A completion queue that is read field by field. It starts as an `ibv_cq` does.
    struct ibv_cq_ex("struct ibv_cq_ex", Prefix, 216 + MUTEX) {
        0 => _start: [usize; 3],
        24 => _handle: [u32; 2],
        32 => mutex: libc::pthread_mutex_t,
        32 + MUTEX => cond: libc::pthread_cond_t,
        80 + MUTEX => _counts: [u32; 3],
        92 + MUTEX => status: u32,
        96 + MUTEX => wr_id: u64,
        104 + MUTEX => start_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int>,
        112 + MUTEX => next_poll: Read<c_int>,
        120 + MUTEX => end_poll: Read<()>,
        128 + MUTEX => read_opcode: Read<u32>,
        136 + MUTEX => read_vendor_err: Read<u32>,
        144 + MUTEX => read_byte_len: Read<u32>,
        152 + MUTEX => read_imm_data: Read<u32>,
        160 + MUTEX => read_qp_num: Read<u32>,
        168 + MUTEX => read_src_qp: Read<u32>,
        176 + MUTEX => read_wc_flags: Read<c_uint>,
        184 + MUTEX => read_slid: Read<u32>,
        192 + MUTEX => _read_path: [usize; 2],
        208 + MUTEX => read_completion_ts: Read<u64>,
    }

    /// What turns an mlx5's cycles into nanoseconds.
    struct mlx5dv_clock_info("struct mlx5dv_clock_info", Whole, 40) {
        0 => nsec: u64,
        8 => last_cycles: u64,
        16 => frac: u64,
        24 => mult: u32,
        28 => shift: u32,
        32 => mask: u64,
    }
}

/// Creates an extended completion queue. Returns null and sets `errno` on failure.
///
/// # Safety
///
/// `context` is open and `attr` is valid.
pub unsafe fn ibv_create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the caller vouches for the arguments, and `extended` for the slot.
    unsafe {
        let create = extended(context).and_then(|ops| (*ops).create_cq_ex);
        create.map_or_else(unsupported, |create| create(context, attr))
    }
}

/// Reads the device's clock. Returns 0 or an errno.
///
/// # Safety
///
/// `context` is open.
pub unsafe fn ibv_query_rt_values_ex(
    context: *mut ibv_context,
    values: &mut ibv_values_ex,
) -> c_int {
    // SAFETY: the caller vouches for the context, and `extended` for the slot.
    unsafe {
        let query = extended(context).and_then(|ops| (*ops).query_rt_values);
        query.map_or(libc::EOPNOTSUPP, |query| query(context, values))
    }
}

/// Reads the device's extended attributes. Returns 0 or an errno.
///
/// # Safety
///
/// `context` is open.
pub unsafe fn ibv_query_device_ex(
    context: *mut ibv_context,
    attr: &mut ibv_device_attr_ex,
) -> c_int {
    // SAFETY: the caller vouches for the context, and `extended` for the slot. A provider writes no
    // more than the size that it is given, which is how programs built on older headers work.
    unsafe {
        let query = extended(context).and_then(|ops| (*ops).query_device_ex);
        query.map_or(libc::EOPNOTSUPP, |query| query(context, ptr::null(), attr, size_of_val(attr)))
    }
}
