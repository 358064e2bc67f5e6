//! Doorbell registers: the MMIO through which the CPU tells the device to look at a send ring.
#![allow(unsafe_code)]

use crate::unit::Unit;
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

    /// Pushes out what was written to `half`, and turns to the other. Plain doorbells alternate too, as
    /// libmlx5's do.
    #[inline(always)]
    pub(crate) fn finish(&self, half: *mut Be64) {
        barrier::flush_writes();
        self.next.set(half.map_addr(|address| address ^ self.toggle));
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

/// One 64-byte block of a WQE, on its way to a register.
#[derive(Clone, Copy)]
pub(crate) struct Block(
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))] [Unit; 4],
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))] *const Unit,
);

impl Block {
    /// On x86_64 it is read at once, so that units which were just built come from their registers.
    ///
    /// # Safety
    ///
    /// `block` is aligned and valid for four units, which do not change until they have been stored.
    #[inline(always)]
    pub unsafe fn at(block: *const Unit) -> Self {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: the caller vouches for these.
        let block = unsafe { [*block, *block.add(1), *block.add(2), *block.add(3)] };
        Self(block)
    }

    /// Stores it in ascending order and each byte once, which `memcpy` does not promise. libmlx5 does so by
    /// words or with `st4` (`util/mmio.h`, `mmio_memcpy_x64`), and UCX 16 bytes at a time (`ib_mlx5.inl`,
    /// `uct_ib_mlx5_bf_copy_bb`).
    ///
    /// # Safety
    ///
    /// `register` is 8-aligned, and writable for 64 bytes from `OFFSET` on.
    #[inline(always)]
    pub unsafe fn store<const OFFSET: usize>(self, register: *mut Be64) {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        // SAFETY: the caller vouches for the 64 bytes.
        unsafe {
            self.store_unit::<OFFSET, 0>(register);
            self.store_unit::<OFFSET, 1>(register);
            self.store_unit::<OFFSET, 2>(register);
            self.store_unit::<OFFSET, 3>(register);
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the callers vouch for 64 bytes at each end, and the four registers are declared.
        unsafe {
            core::arch::asm!(
                "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{block}]",
                "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{register}]",
                block = in(reg) self.0,
                register = in(reg) register.byte_add(OFFSET),
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            );
        }
        #[cfg(not(any(
            all(target_arch = "x86_64", target_feature = "sse2"),
            target_arch = "aarch64"
        )))]
        for word in 0..8 {
            // SAFETY: the callers vouch for eight words at each end.
            unsafe { store(register.byte_add(OFFSET).add(word), *self.0.cast::<Be64>().add(word)) };
        }
    }

    /// # Safety
    ///
    /// As for [`store`](Self::store).
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[inline(always)]
    unsafe fn store_unit<const OFFSET: usize, const UNIT: usize>(self, register: *mut Be64) {
        // SAFETY: the unit lies within the 64 bytes that the caller vouches for.
        unsafe {
            core::arch::asm!(
                "movups [{register} + {offset}], {unit}",
                register = in(reg) register,
                offset = const OFFSET + UNIT * UNIT_BYTES,
                unit = in(xmm_reg) self.0[UNIT].0,
                options(nostack, preserves_flags),
            );
        }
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
