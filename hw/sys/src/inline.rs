//! The functions that `verbs.h` defines inline. They call the provider through the context.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr;

use memoffset::offset_of;

use crate::{
    ibv_context, ibv_cq, ibv_mw, ibv_parent_domain_init_attr, ibv_pd, ibv_qp, ibv_recv_wr,
    ibv_send_wr, ibv_srq, ibv_td, ibv_td_init_attr, ibv_wc, verbs_context,
};

/// Posts a list of send requests. Returns 0, or an errno and the first unposted one in `bad_wr`.
///
/// # Safety
///
/// `qp` is live, `wr` is a valid list whose memory stays registered until it completes, and
/// `bad_wr` is writable.
#[inline]
pub unsafe fn ibv_post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller vouches for the arguments, and the slot is never null: libibverbs fills
    // it with a stub where the provider does not (dummy_ops.c `verbs_dummy_ops`).
    unsafe { (*(*qp).context).ops.post_send.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// Posts a list of receives. Returns 0, or an errno and the first unposted one in `bad_wr`.
///
/// # Safety
///
/// `qp` is live, `wr` is a valid list whose memory stays registered until it completes, and
/// `bad_wr` is writable.
#[inline]
pub unsafe fn ibv_post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller vouches for the arguments, and the slot is never null: libibverbs fills
    // it with a stub where the provider does not (dummy_ops.c `verbs_dummy_ops`).
    unsafe { (*(*qp).context).ops.post_recv.unwrap_unchecked()(qp, wr, bad_wr) }
}

/// Posts a list of shared receives. Returns 0, or an errno and the first unposted one in `bad_wr`.
///
/// # Safety
///
/// `srq` is live, `wr` is a valid list whose memory stays registered until it completes, and
/// `bad_wr` is writable.
#[inline]
pub unsafe fn ibv_post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad_wr: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller vouches for the arguments, and the slot is never null: libibverbs fills
    // it with a stub where the provider does not (dummy_ops.c `verbs_dummy_ops`).
    unsafe { (*(*srq).context).ops.post_srq_recv.unwrap_unchecked()(srq, wr, bad_wr) }
}

/// Takes up to `num_entries` completions. Returns how many, or a negative number on failure.
///
/// # Safety
///
/// `cq` is live and `wc` has room for `num_entries` completions.
#[inline]
pub unsafe fn ibv_poll_cq(cq: *mut ibv_cq, num_entries: c_int, wc: *mut ibv_wc) -> c_int {
    // SAFETY: the caller vouches for the arguments, and the slot is never null: libibverbs fills
    // it with a stub where the provider does not (dummy_ops.c `verbs_dummy_ops`).
    unsafe { (*(*cq).context).ops.poll_cq.unwrap_unchecked()(cq, num_entries, wc) }
}

/// Asks for one event at the next completion, or the next solicited one. Returns 0 or an errno.
///
/// # Safety
///
/// `cq` is live.
#[inline]
pub unsafe fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the caller vouches for the arguments, and the slot is never null: libibverbs fills
    // it with a stub where the provider does not (dummy_ops.c `verbs_dummy_ops`).
    unsafe { (*(*cq).context).ops.req_notify_cq.unwrap_unchecked()(cq, solicited_only) }
}

/// Allocates a memory window. Returns null and sets `errno` on failure.
///
/// # Safety
///
/// `pd` is live.
pub unsafe fn ibv_alloc_mw(pd: *mut ibv_pd, mw_type: u32) -> *mut ibv_mw {
    // SAFETY: the caller vouches for `pd`, and so for its context.
    unsafe { (*(*pd).context).ops.alloc_mw.map_or_else(unsupported, |alloc| alloc(pd, mw_type)) }
}

/// Frees a memory window. Returns 0 or an errno.
///
/// # Safety
///
/// `mw` is live, and is not used again if this succeeds.
pub unsafe fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: the caller vouches for `mw`, and so for its context.
    unsafe { (*(*mw).context).ops.dealloc_mw.map_or(libc::EOPNOTSUPP, |dealloc| dealloc(mw)) }
}

/// Allocates a thread domain. Returns null and sets `errno` on failure.
///
/// # Safety
///
/// `context` is open and `attr` is valid.
pub unsafe fn ibv_alloc_td(context: *mut ibv_context, attr: *mut ibv_td_init_attr) -> *mut ibv_td {
    // SAFETY: the caller vouches for the arguments, and `extended` for the slot.
    unsafe {
        match extended(context).and_then(|ops| (*ops).alloc_td) {
            Some(alloc_td) => alloc_td(context, attr),
            None => unsupported(),
        }
    }
}

/// Frees a thread domain. Returns 0 or an errno.
///
/// # Safety
///
/// `td` is live, and is not used again if this succeeds.
pub unsafe fn ibv_dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: the caller vouches for `td`, and `extended` for the slot.
    unsafe {
        match extended((*td).context).and_then(|ops| (*ops).dealloc_td) {
            Some(dealloc_td) => dealloc_td(td),
            None => libc::EOPNOTSUPP,
        }
    }
}

/// Pairs a protection domain with a thread domain. Returns null and sets `errno` on failure.
///
/// # Safety
///
/// `context` is open, and `attr` is valid and names live domains of that context.
pub unsafe fn ibv_alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    // SAFETY: the caller vouches for the arguments, and `extended` for the slot.
    unsafe {
        match extended(context).and_then(|ops| (*ops).alloc_parent_domain) {
            Some(alloc_parent_domain) => alloc_parent_domain(context, attr),
            None => unsupported(),
        }
    }
}

/// The extended operations of `context`, if it has all that we declare (`verbs_get_ctx_op`).
///
/// # Safety
///
/// `context` is open.
pub(crate) unsafe fn extended(context: *mut ibv_context) -> Option<*mut verbs_context> {
    /// `__VERBS_ABI_IS_EXTENDED`.
    const EXTENDED: usize = usize::MAX;

    let ops = context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
    // SAFETY: `sz` must lie in the context's allocation. It does if the context is extended, and
    // is read only then.
    unsafe {
        ((*context).abi_compat.addr() == EXTENDED && (*ops).sz >= size_of::<verbs_context>())
            .then_some(ops)
    }
}

pub(crate) fn unsupported<T>() -> *mut T {
    // SAFETY: libc keeps `errno`'s address valid for the life of the calling thread.
    unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
    ptr::null_mut()
}
