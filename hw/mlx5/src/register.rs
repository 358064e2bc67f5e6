//! Doorbell registers: the MMIO through which the CPU tells the device to look at a send ring.
#![allow(unsafe_code)]

use crate::wqe::UNIT_BYTES;
use crate::{Be64, barrier};
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};
use volatile::VolatilePtr;
use volatile::access::WriteOnly;

/// A doorbell register, and which of its two halves is written next.
///
/// All queue pairs that ring one register must do so through one `Register`. Two ideas of the next
/// half, or two threads copying at once, corrupt WQEs without any error (UCX commit b88d4b507a).
#[derive(Debug)]
pub struct Register {
    next: Cell<*mut Be64>,
    /// The address bits in which the two halves differ.
    toggle: usize,
    base: NonNull<Be64>,
    half_bytes: usize,
    /// Held around each doorbell, if other threads ring this register too.
    lock: Option<&'static AtomicBool>,
}

/// The locks of shared registers. A register's address picks one, so all its users agree.
static LOCKS: [AtomicBool; 61] = [const { AtomicBool::new(false) }; _];

impl Register {
    /// Takes over a register, from `bf.reg` and `bf.size` of `mlx5dv_qp`. With a size of zero it
    /// rings plain doorbells at `base` and never alternates.
    ///
    /// # Safety
    ///
    /// `base` is 8-aligned, and writable for `2 * half_bytes` bytes (at least 8) whenever the
    /// register is rung. Unless `half_bytes` is zero, it is a multiple of 64 and nothing else
    /// writes to the register.
    pub unsafe fn new(base: NonNull<u8>, half_bytes: usize, second_half_next: bool) -> Self {
        let first = base.as_ptr().cast::<Be64>();
        let second = first.wrapping_byte_add(half_bytes);
        Self {
            next: Cell::new(if second_half_next { second } else { first }),
            toggle: first.addr() ^ second.addr(),
            base: base.cast(),
            half_bytes,
            lock: None,
        }
    }

    /// A write-combining register that several threads ring. It takes plain doorbells only, each
    /// stored and flushed under a spin lock. rdma-core forbids two CPUs to write the same
    /// write-combining bytes at once (`udma_barrier.h`, `mmio_wc_spinlock`), and UCX locks even its
    /// 8-byte doorbell there (`UCT_IB_MLX5_MMIO_MODE_DB_LOCK`).
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new) with a size of zero.
    #[doc(hidden)]
    pub unsafe fn shared(base: NonNull<u8>) -> Self {
        let lock = LOCKS.get(base.addr().get() % LOCKS.len());
        // SAFETY: the caller's promise is the same.
        Self { lock, ..unsafe { Self::new(base, 0, false) } }
    }

    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.lock.is_some()
    }

    /// Runs `ring`, which must not panic, with the register to itself.
    #[inline(always)]
    pub(crate) fn exclusively(&self, ring: impl FnOnce()) {
        while self.lock.is_some_and(|lock| lock.swap(true, Ordering::Acquire)) {
            core::hint::spin_loop();
        }
        ring();
        self.lock.inspect(|lock| lock.store(false, Ordering::Release));
    }

    /// The register's address.
    pub fn base(&self) -> NonNull<u8> {
        self.base.cast()
    }

    /// Whether the second half is written next; the register's next owner starts from it.
    pub fn second_half_next(&self) -> bool {
        self.next.get() != self.base.as_ptr()
    }

    /// The largest WQE that BlueFlame can carry, in units.
    #[inline(always)]
    pub fn max_units(&self) -> usize {
        self.half_bytes / UNIT_BYTES
    }

    /// Whether libmlx5 would send a lone WQE of this size by BlueFlame (`qp.c`, `post_send_db`).
    #[inline(always)]
    pub fn fits(&self, units: usize) -> bool {
        units > 1 && units <= self.max_units()
    }

    /// The half to write now.
    #[inline(always)]
    pub(crate) fn half(&self) -> *mut Be64 {
        self.next.get()
    }

    /// Pushes out what was written, and turns to the other half. Plain doorbells alternate too, as
    /// libmlx5's do.
    #[inline(always)]
    pub(crate) fn finish(&self) {
        barrier::flush_writes();
        self.next.set(self.next.get().map_addr(|address| address ^ self.toggle));
    }
}

/// One 64-bit store to MMIO.
///
/// # Safety
///
/// `register` is non-null, 8-aligned and writable.
#[inline(always)]
pub(crate) unsafe fn store(register: *mut Be64, word: Be64) {
    // SAFETY: the caller vouches for the pointer. It is only written: UARs are mapped write-only.
    unsafe { VolatilePtr::new_restricted(WriteOnly, NonNull::new_unchecked(register)) }.write(word);
}

/// Copies one 64-byte block to a register, in ascending order and each byte once, which `memcpy` does not
/// promise. libmlx5 does so by words or with `st4` (`util/mmio.h`, `mmio_memcpy_x64`), and UCX 16 bytes at a
/// time (`ib_mlx5.inl`, `uct_ib_mlx5_bf_copy_bb`).
///
/// `known` is a copy of the block's first units, for a caller that still has them in registers.
///
/// # Safety
///
/// Both pointers are 8-aligned and valid for 64 bytes.
#[inline(always)]
pub(crate) unsafe fn copy_block(register: *mut Be64, block: *const Be64, known: &[[Be64; 2]]) {
    #[cfg(target_arch = "aarch64")]
    {
        let _ = known;
        // SAFETY: the caller vouches for 64 bytes at each end, and the four registers are declared.
        unsafe {
            core::arch::asm!(
                "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{block}]",
                "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{register}]",
                block = in(reg) block,
                register = in(reg) register,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            );
        }
    }
    #[cfg(not(target_arch = "aarch64"))]
    // SAFETY: the four units are the 64 bytes that the caller vouches for at each end.
    unsafe {
        copy_unit::<0>(register, block, known);
        copy_unit::<1>(register, block, known);
        copy_unit::<2>(register, block, known);
        copy_unit::<3>(register, block, known);
    }
}

/// # Safety
///
/// As for [`copy_block`], and `UNIT` is below 4.
#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
unsafe fn copy_unit<const UNIT: usize>(
    register: *mut Be64,
    block: *const Be64,
    known: &[[Be64; 2]],
) {
    // SAFETY: the unit lies within the 64 bytes that the caller vouches for at each end.
    unsafe {
        let (known, unit) = (known.get(UNIT).copied(), block.cast::<[Be64; 2]>().add(UNIT));
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if known.is_none() {
            return core::arch::asm!(
                "movups [{register} + {offset}], {unit}",
                register = in(reg) register,
                offset = const UNIT * UNIT_BYTES,
                unit = in(xmm_reg) core::arch::x86_64::_mm_loadu_si128(unit.cast()),
                options(nostack, preserves_flags),
            );
        }
        let [first, second] = known.unwrap_or_else(|| unit.read());
        store(register.add(2 * UNIT), first);
        store(register.add(2 * UNIT + 1), second);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use core::sync::atomic::AtomicU64;

    #[test]
    fn threads_that_share_a_register_ring_it_one_at_a_time() {
        let (word, ringing) = (AtomicU64::new(0), AtomicBool::new(false));
        let overlaps = AtomicU64::new(0);
        let ring_often = || {
            // SAFETY: the word is aligned and writable, and outlives the register.
            let register = unsafe { Register::shared(NonNull::from(&word).cast()) };
            for _ in 0..20 {
                register.exclusively(|| {
                    overlaps
                        .fetch_add(ringing.swap(true, Ordering::SeqCst).into(), Ordering::SeqCst);
                    std::thread::sleep(core::time::Duration::from_micros(200));
                    ringing.store(false, Ordering::SeqCst);
                });
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(ring_often);
            ring_often();
        });
        assert_eq!(overlaps.into_inner(), 0);
    }
}
