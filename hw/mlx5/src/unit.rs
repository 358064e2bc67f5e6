//! Sixteen bytes of a WQE in one vector register, as four 4-byte lanes.
//!
//! BlueFlame reads a WQE back a unit at a time, just after it was built. A load that spans two recent stores is not
//! forwarded from them, and waits until both have reached the cache. So such a WQE is stored in whole units.
#![allow(unsafe_code)]

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
pub(crate) use portable::Unit;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) use sse2::Unit;

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
mod portable {
    #[derive(Clone, Copy)]
    #[repr(C, align(16))]
    pub(crate) struct Unit([u32; 4]);

    impl Unit {
        #[inline(always)]
        pub fn of_words(words: [u64; 2]) -> Self {
            Self(zerocopy::transmute!(words))
        }

        #[inline(always)]
        pub fn of_lanes(lanes: [u32; 4]) -> Self {
            Self(lanes)
        }

        #[inline(always)]
        pub fn xor(self, other: Self) -> Self {
            let ([a, b, c, d], [e, f, g, h]) = (self.0, other.0);
            Self([a ^ e, b ^ f, c ^ g, d ^ h])
        }

        /// `lane`, and then its first three.
        #[inline(always)]
        pub fn behind(self, lane: u32) -> Self {
            Self([lane, self.0[0], self.0[1], self.0[2]])
        }

        /// Its last lane, and then lanes `A`, `B` and `C` of `next`.
        #[inline(always)]
        pub fn last_then<const A: usize, const B: usize, const C: usize>(self, next: Self) -> Self {
            Self([self.0[3], next.0[A], next.0[B], next.0[C]])
        }

        /// Its last three lanes, and then the first of `next`.
        #[inline(always)]
        pub fn rest_then(self, next: Self) -> Self {
            Self([self.0[1], self.0[2], self.0[3], next.0[0]])
        }
    }
}

/// The same. The shuffles are assembly, since the compiler's own choice of them is half as long again.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod sse2 {
    use core::arch::asm;
    use core::arch::x86_64::{__m128d, _mm_castsi128_pd, _mm_set_epi32, _mm_set_pd, _mm_xor_pd};

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub(crate) struct Unit(pub __m128d);

    impl Unit {
        #[inline(always)]
        pub fn of_words([first, second]: [u64; 2]) -> Self {
            // SAFETY: the CPU has SSE2. Nothing computes with the words, so every bit is kept.
            Self(unsafe { _mm_set_pd(f64::from_bits(second), f64::from_bits(first)) })
        }

        #[inline(always)]
        pub fn of_lanes([a, b, c, d]: [u32; 4]) -> Self {
            // SAFETY: the CPU has SSE2.
            Self(unsafe { _mm_castsi128_pd(_mm_set_epi32(d as i32, c as i32, b as i32, a as i32)) })
        }

        #[inline(always)]
        pub fn xor(self, other: Self) -> Self {
            // SAFETY: the CPU has SSE2.
            Self(unsafe { _mm_xor_pd(self.0, other.0) })
        }

        #[inline(always)]
        pub fn behind(self, lane: u32) -> Self {
            let unit;
            // SAFETY: it changes only `unit`.
            unsafe {
                asm!(
                    "pshufd {unit}, {this}, 0x90",
                    "movss {unit}, {lane}",
                    unit = out(xmm_reg) unit,
                    this = in(xmm_reg) self.0,
                    lane = in(xmm_reg) lane,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            Self(unit)
        }

        #[inline(always)]
        pub fn last_then<const A: usize, const B: usize, const C: usize>(
            mut self,
            next: Self,
        ) -> Self {
            // SAFETY: it changes only `unit`.
            unsafe {
                asm!(
                    "shufps {unit}, {next}, {first}",
                    "shufps {unit}, {next}, {second}",
                    unit = inout(xmm_reg) self.0,
                    next = in(xmm_reg) next.0,
                    first = const 3 | A << 4,
                    second = const 2 << 2 | B << 4 | C << 6,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            self
        }

        #[inline(always)]
        pub fn rest_then(mut self, next: Self) -> Self {
            // SAFETY: it changes only `unit`.
            unsafe {
                asm!(
                    "movss {unit}, {next}",
                    "pshufd {unit}, {unit}, 0x39",
                    unit = inlateout(xmm_reg) self.0,
                    next = in(xmm_reg) next.0,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            self
        }
    }
}
