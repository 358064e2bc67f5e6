//! Hints that bring memory into the cache before it is needed.
#![allow(unsafe_code)]

const LINE_BYTES: usize = 64;

/// Starts to load the cache lines of a value. It never faults, so the pointer may be to anywhere.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    let first = value.cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(LINE_BYTES) {
        prefetch_line(first.wrapping_add(offset));
    }
    // Unless its alignment rules that out, it may reach into one more line.
    if size_of::<T>() > align_of::<T>() && align_of::<T>() < LINE_BYTES {
        prefetch_line(first.wrapping_add(size_of::<T>() - 1));
    }
}

#[inline(always)]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86_64 has SSE, and a prefetch accesses nothing.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch accesses nothing.
    unsafe {
        core::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
