//! Taking over the rings of queues that libmlx5 created, with `mlx5dv_init_obj`.
//!
//! The rings rely on the geometry that libmlx5 has always had. It is checked all the same, so that a
//! later release with another gives an error, and not a stray write.

use super::call::succeeded;
use crate::provider::DirectQueuePair;
use crate::{DataPath, Error};
use alloc::format;
use bluebell_mlx5::wqe::{AddressVector, BLOCK_BYTES, UNIT_BYTES};
use bluebell_mlx5::{CompletionRing, ReceiveRing, SendRing, SharedReceiveRing};
use bluebell_sys as sys;
use core::ptr::NonNull;

/// # Safety
///
/// The queue is new, and only the ring polls or arms it, until it is destroyed.
pub(super) unsafe fn completion_queue(
    mlx5: &sys::Mlx5,
    queue: NonNull<sys::ibv_cq>,
) -> Result<CompletionRing, Error> {
    let mut out = sys::mlx5dv_cq::default();
    let cq = sys::mlx5dv_obj_cq { r#in: queue.as_ptr(), out: &mut out };
    // SAFETY: the queue is live and `out` is writable.
    unsafe { describe(mlx5, sys::mlx5dv_obj { cq, ..Default::default() }, sys::MLX5DV_OBJ_CQ)? };

    expect("CQ size", out.cqe_cnt.is_power_of_two() && out.cqe_cnt < 1 << 24)?;
    expect("CQE size", matches!(out.cqe_size, 64 | 128))?;
    let base = aligned("CQ buffer", out.buf, BLOCK_BYTES)?;
    let record = aligned("CQ doorbell record", out.dbrec, 8)?;
    let uar = aligned("CQ UAR", out.cq_uar, 8)?;
    // SAFETY: the geometry was checked above, libmlx5 keeps the memory until the queue is
    // destroyed, and the caller hands the queue over.
    Ok(unsafe {
        CompletionRing::new(base, out.cqe_cnt, out.cqe_size as usize, record, uar, out.cqn)
    })
}

/// # Safety
///
/// The queue is new, and only the ring posts to it, until it is destroyed.
pub(super) unsafe fn shared_receive_queue(
    mlx5: &sys::Mlx5,
    queue: NonNull<sys::ibv_srq>,
) -> Result<SharedReceiveRing, Error> {
    let mut out = sys::mlx5dv_srq::default();
    let srq = sys::mlx5dv_obj_srq { r#in: queue.as_ptr(), out: &mut out };
    // SAFETY: the queue is live and `out` is writable.
    unsafe { describe(mlx5, sys::mlx5dv_obj { srq, ..Default::default() }, sys::MLX5DV_OBJ_SRQ)? };

    let stride = out.stride as usize;
    expect("SRQ stride", stride.is_power_of_two() && stride >= 2 * UNIT_BYTES)?;
    expect("SRQ free list", out.head == 0 && out.tail <= u16::MAX.into())?;
    let base = aligned("SRQ buffer", out.buf, UNIT_BYTES)?;
    let record = aligned("SRQ doorbell record", out.dbrec, 4)?;
    // SAFETY: the geometry was checked above, a new queue's WQEs are linked in order (`srq.c`,
    // `mlx5_alloc_srq_buf`), and the caller hands the queue over.
    Ok(unsafe { SharedReceiveRing::new(base, stride, out.tail as u16, record) })
}

/// `private_register` says whether the queue pair's thread domain is one worker's own.
///
/// # Safety
///
/// The queue pair is new, and only the rings post to it, until it is destroyed.
pub(super) unsafe fn queue_pair(
    mlx5: &sys::Mlx5,
    queue_pair: NonNull<sys::ibv_qp>,
    number: u32,
    private_register: bool,
) -> Result<DirectQueuePair, Error> {
    let mut out = sys::mlx5dv_qp::default();
    let qp = sys::mlx5dv_obj_qp { r#in: queue_pair.as_ptr(), out: &mut out };
    // SAFETY: the queue pair is live and `out` is writable. Its `comp_mask` asks for no more than
    // the struct holds.
    unsafe { describe(mlx5, sys::mlx5dv_obj { qp, ..Default::default() }, sys::MLX5DV_OBJ_QP)? };

    let record = aligned("QP doorbell record", out.dbrec, 8)?;
    let blocks = out.sq.wqe_cnt as usize;
    expect("SQ size", blocks.is_power_of_two() && blocks <= 1 << 16)?;
    expect("SQ stride", out.sq.stride as usize == BLOCK_BYTES)?;
    let base = aligned("SQ buffer", out.sq.buf, BLOCK_BYTES)?;
    // SAFETY: the geometry was checked above, libmlx5 zeroes the ring and keeps it until the queue
    // pair is destroyed (`verbs.c`, `mlx5_alloc_qp_buf`), and the caller hands it over.
    let send = unsafe { SendRing::new(base, blocks, record, number) };

    let (count, stride) = (out.rq.wqe_cnt as usize, out.rq.stride as usize);
    let receive = if count == 0 {
        None
    } else {
        expect("RQ size", count.is_power_of_two())?;
        expect("RQ stride", stride.is_power_of_two() && stride >= UNIT_BYTES)?;
        let base = aligned("RQ buffer", out.rq.buf, UNIT_BYTES)?;
        // SAFETY: as for the send ring.
        Some(unsafe { ReceiveRing::new(base, count, stride, record) })
    };

    // Copying into a register that another thread rings corrupts WQEs.
    let half_bytes = if private_register { out.bf.size as usize } else { 0 };
    expect("BlueFlame size", half_bytes.is_multiple_of(BLOCK_BYTES))?;
    let register = aligned("doorbell register", out.bf.reg, 8)?;
    Ok(DirectQueuePair { send, receive, register, half_bytes })
}

/// A copy of the vector that libmlx5 would put in a WQE.
///
/// # Safety
///
/// The address handle is live.
pub(super) unsafe fn address_vector(
    mlx5: &sys::Mlx5,
    address: NonNull<sys::ibv_ah>,
) -> Result<AddressVector, Error> {
    let mut out = sys::mlx5dv_ah::default();
    let ah = sys::mlx5dv_obj_ah { r#in: address.as_ptr(), out: &mut out };
    // SAFETY: the handle is live and `out` is writable. It then points to the handle's own vector.
    unsafe {
        describe(mlx5, sys::mlx5dv_obj { ah, ..Default::default() }, sys::MLX5DV_OBJ_AH)?;
        Ok(aligned::<_, AddressVector>("address vector", out.av, 1)?.read_unaligned())
    }
}

/// # Safety
///
/// The member of `objects` that `kind` selects names a live queue and a writable description.
unsafe fn describe(mlx5: &sys::Mlx5, mut objects: sys::mlx5dv_obj, kind: u64) -> Result<(), Error> {
    // SAFETY: libmlx5 touches only that member, and the caller vouches for it.
    succeeded("mlx5dv_init_obj", || unsafe { (mlx5.mlx5dv_init_obj)(&mut objects, kind) })
}

fn aligned<T, U>(what: &str, pointer: *mut T, alignment: usize) -> Result<NonNull<U>, Error> {
    let pointer = NonNull::new(pointer).filter(|at| at.addr().get().is_multiple_of(alignment));
    pointer.map(NonNull::cast).ok_or_else(|| unfamiliar(what))
}

fn expect(what: &str, familiar: bool) -> Result<(), Error> {
    if familiar { Ok(()) } else { Err(unfamiliar(what)) }
}

fn unfamiliar(what: &str) -> Error {
    let reason = format!("libmlx5 reports an unfamiliar {what}; ask for the verbs path");
    Error::PathUnavailable { wanted: DataPath::Direct, reason }
}
