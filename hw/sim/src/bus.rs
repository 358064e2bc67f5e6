//! A card's accesses to what it shares with a program in this process.
//!
//! A driver uses plain and volatile accesses on that memory, at widths of its own choosing, and
//! orders them by barriers that Rust knows nothing of. Atomic operations on the card's thread would
//! race with those. These are assembly instead, so the compiler sees no more of them than of DMA.
//! Each is whole, and is ordered as an acquiring load or a releasing store is.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// Aligned memory that may change under a shared reference.
pub(crate) trait Bus {
    type Value;

    fn bus_read(&self) -> Self::Value;

    fn bus_write(&self, value: Self::Value);
}

/// x86_64 orders every aligned `mov` that strongly (Intel SDM, volume 3A, "Memory Ordering").
macro_rules! bus {
    (
        $cell:ty, $value:ty,
        x86_64: $class:ident, $x86_load:literal, $x86_store:literal,
        aarch64: $arm_load:literal, $arm_store:literal
    ) => {
        impl Bus for $cell {
            type Value = $value;

            #[inline]
            fn bus_read(&self) -> $value {
                let value;
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the instruction reads the cell, which is live and aligned, and no more.
                unsafe {
                    std::arch::asm!(
                        $x86_load,
                        at = in(reg) self.as_ptr(),
                        value = lateout($class) value,
                        options(nostack, preserves_flags),
                    );
                }
                #[cfg(target_arch = "aarch64")]
                // SAFETY: as above.
                unsafe {
                    std::arch::asm!(
                        $arm_load,
                        at = in(reg) self.as_ptr(),
                        value = lateout(reg) value,
                        options(nostack, preserves_flags),
                    );
                }
                #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                {
                    value = self.load(std::sync::atomic::Ordering::Acquire);
                }
                value
            }

            #[inline]
            fn bus_write(&self, value: $value) {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the instruction writes the cell, which is live, aligned and may change
                // under a shared reference, and no more.
                unsafe {
                    std::arch::asm!(
                        $x86_store,
                        at = in(reg) self.as_ptr(),
                        value = in($class) value,
                        options(nostack, preserves_flags),
                    );
                }
                #[cfg(target_arch = "aarch64")]
                // SAFETY: as above.
                unsafe {
                    std::arch::asm!(
                        $arm_store,
                        at = in(reg) self.as_ptr(),
                        value = in(reg) value,
                        options(nostack, preserves_flags),
                    );
                }
                #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                self.store(value, std::sync::atomic::Ordering::Release);
            }
        }
    };
}

bus! {
    AtomicU8, u8,
    x86_64: reg_byte, "mov {value}, [{at}]", "mov [{at}], {value}",
    aarch64: "ldarb {value:w}, [{at}]", "stlrb {value:w}, [{at}]"
}

bus! {
    AtomicU32, u32,
    x86_64: reg, "mov {value:e}, [{at}]", "mov [{at}], {value:e}",
    aarch64: "ldar {value:w}, [{at}]", "stlr {value:w}, [{at}]"
}

bus! {
    AtomicU64, u64,
    x86_64: reg, "mov {value}, [{at}]", "mov [{at}], {value}",
    aarch64: "ldar {value}, [{at}]", "stlr {value}, [{at}]"
}

/// Replaces a word and gives what it held, with no store of the program's in between.
#[inline]
pub(crate) fn swap(word: &AtomicU64, new: u64) -> u64 {
    let old;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction reads and writes the word, which is live, aligned and may change under
    // a shared reference, and no more.
    unsafe {
        std::arch::asm!(
            "xchg [{at}], {value}",
            at = in(reg) word.as_ptr(),
            value = inout(reg) new => old,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above, and the loop's scratch register is declared.
    unsafe {
        std::arch::asm!(
            "2:",
            "ldaxr {old}, [{at}]",
            "stlxr {failed:w}, {new}, [{at}]",
            "cbnz {failed:w}, 2b",
            at = in(reg) word.as_ptr(),
            new = in(reg) new,
            old = out(reg) old,
            failed = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        old = word.swap(new, std::sync::atomic::Ordering::AcqRel);
    }
    old
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn each_access_moves_its_own_width_and_no_more() {
        let bytes = [1, 2, 3].map(AtomicU8::new);
        bytes[1].bus_write(0xfe);
        assert_eq!(bytes.each_ref().map(Bus::bus_read), [1, 0xfe, 3]);

        let halves = [1, 2, 3].map(AtomicU32::new);
        halves[1].bus_write(0xfedc_ba98);
        assert_eq!(halves.each_ref().map(Bus::bus_read), [1, 0xfedc_ba98, 3]);

        let word = AtomicU64::new(0);
        word.bus_write(u64::MAX - 1);
        assert_eq!(word.bus_read(), u64::MAX - 1);
        assert_eq!((swap(&word, 1 << 40), word.load(Relaxed)), (u64::MAX - 1, 1 << 40));
    }
}
