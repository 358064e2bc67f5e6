//! Barriers between the CPU and a device: those of rdma-core's `util/udma_barrier.h`, but for x86_64's `lfence`.
//!
//! Rust's fences order CPU threads only. On x86_64 they emit nothing that drains a write-combining
//! buffer, and on aarch64 they stop at the inner shareable domain, which a PCIe device is outside.
//! On other CPUs each of these is a sequentially consistent fence, which is enough for a device
//! that is itself software and for no other; see [`SUPPORTED_CPU`](crate::SUPPORTED_CPU).
#![allow(unsafe_code)]

macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident, x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a barrier changes no register, flag or memory. Leaving out `nomem` is what
            // keeps the compiler from moving accesses across it.
            unsafe {
                core::arch::asm!($x86_64, options(nostack, preserves_flags));
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            unsafe {
                core::arch::asm!($aarch64, options(nostack, preserves_flags));
            }
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
        }
    };
}

barrier! {
    /// A device sees earlier stores to memory before later ones (`udma_to_device_barrier`).
    /// Non-temporal stores are not covered.
    before_device_reads, x86_64: "", aarch64: "dmb oshst"
}

barrier! {
    /// Later loads see all that a device wrote before the value just loaded
    /// (`udma_from_device_barrier`), in ordinary cacheable memory.
    ///
    /// x86_64 keeps such loads in order (Intel SDM volume 3, "Memory Ordering in P6 and More Recent
    /// Processor Families"; AMD64 APM volume 2, section 7.2), so only the compiler is held back. UCX
    /// (`ucs_memory_cpu_load_fence`) and DPDK (`rte_io_rmb`) do the same after a CQE's owner byte.
    after_device_wrote, x86_64: "", aarch64: "dmb oshld"
}

barrier! {
    /// Earlier loads finish before a store that lets a device overwrite what they read. libmlx5
    /// has no such barrier; x86_64 needs none, since it never moves a store before a load.
    before_device_overwrites, x86_64: "", aarch64: "dmb oshld"
}

barrier! {
    /// Earlier stores, write-combined ones included, leave the CPU before any later store
    /// (`mmio_wc_start` and `mmio_flush_writes`).
    flush_writes, x86_64: "sfence", aarch64: "dsb st"
}
