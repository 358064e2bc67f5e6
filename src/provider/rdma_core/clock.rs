//! The device's counter, and completion queues that are stamped with it.

use super::Context;
use super::call::succeeded;
use crate::Error;
use crate::provider::Counter;
use bluebell_mlx5::clock::ClockInfo;
use bluebell_sys as sys;

pub(super) fn counter(context: &Context) -> Option<Counter> {
    let mut attr = sys::ibv_device_attr_ex::default();
    // SAFETY: the context is open.
    let result = unsafe { sys::ibv_query_device_ex(context.as_ptr(), &mut attr) };
    let mask = Some(attr.completion_timestamp_mask).filter(|&mask| result == 0 && mask != 0)?;
    Some(Counter { khz: attr.hca_core_clock.try_into().ok()?, mask })
}

pub(super) fn read(context: &Context) -> Result<u64, Error> {
    let comp_mask = sys::IBV_VALUES_MASK_RAW_CLOCK;
    let mut values = sys::ibv_values_ex { comp_mask, ..Default::default() };
    // SAFETY: the context is open.
    let query = || unsafe { sys::ibv_query_rt_values_ex(context.as_ptr(), &mut values) };
    succeeded("ibv_query_rt_values_ex", query)?;
    // The field holds cycles, whatever its name (`verbs.c`, `mlx5_query_rt_values`).
    Ok(values.raw_clock.tv_nsec as u64)
}

/// `None` if the kernel has no such page, or is rewriting it just now.
pub(super) fn info(mlx5: &sys::Mlx5, context: &Context) -> Option<ClockInfo> {
    let mut info = sys::mlx5dv_clock_info::default();
    // SAFETY: the context is an open mlx5's, and `info` is writable.
    let result = unsafe { (mlx5.mlx5dv_get_clock_info)(context.as_ptr(), &mut info) };
    let sys::mlx5dv_clock_info { nsec, last_cycles, frac, mult, shift, mask } = info;
    let info = ClockInfo {
        nanos: nsec,
        fraction: frac,
        cycles: last_cycles,
        multiplier: mult,
        shift,
        mask,
    };
    (result == 0).then_some(info)
}

/// Asking for raw stamps also makes its queue pairs' counter the free-running one, on a card that has
/// a real-time one too (Linux's mlx5 `qp.c`, `get_qp_ts_format`).
///
/// # Safety
///
/// The context is open and the channel is live.
pub(super) unsafe fn create_completion_queue(
    context: *mut sys::ibv_context,
    cqe: u32,
    channel: *mut sys::ibv_comp_channel,
) -> *mut sys::ibv_cq {
    let wc_flags = sys::IBV_WC_EX_WITH_BYTE_LEN
        | sys::IBV_WC_EX_WITH_IMM
        | sys::IBV_WC_EX_WITH_QP_NUM
        | sys::IBV_WC_EX_WITH_SRC_QP
        | sys::IBV_WC_EX_WITH_SLID
        | sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    let mut attr = sys::ibv_cq_init_attr_ex { cqe, channel, wc_flags, ..Default::default() };
    // SAFETY: the caller's promise is the same. An extended queue starts as a plain one does.
    unsafe { sys::ibv_create_cq_ex(context, &mut attr).cast() }
}
