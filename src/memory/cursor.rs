//! A reader's place in a region, which it moves through by equal steps.
#![allow(unsafe_code)]

use super::Region;
use core::sync::atomic::AtomicU64;

/// 64 bytes of a region, at a multiple of 64.
pub(crate) type Line = [AtomicU64; 8];

/// Word `FIRST` of a line and the next. Stored together, they can be forwarded to a load that spans both.
#[inline(always)]
pub(crate) fn load_pair<const FIRST: usize>(line: &Line) -> [u8; 16] {
    const { assert!(FIRST + 2 <= 8) };
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the words are in the line, and each byte gets a value that a relaxed load of it could. Any
    // bytes are a valid array.
    unsafe {
        let pair: core::arch::x86_64::__m128i;
        core::arch::asm!(
            "movups {pair}, [{line} + {offset}]",
            pair = out(xmm_reg) pair,
            line = in(reg) line,
            offset = const FIRST * size_of::<u64>(),
            options(readonly, nostack, preserves_flags),
        );
        core::mem::transmute(pair)
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    {
        use core::sync::atomic::Ordering::Relaxed;
        zerocopy::transmute!([line[FIRST].load(Relaxed), line[FIRST + 1].load(Relaxed)])
    }
}

/// A region, and one of its lines. Its bound is checked as it moves, and so not as it is read.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Cursor {
    /// Always a line of `region`.
    line: *const Line,
    /// It never steps to this address, which is at most the end of the last line.
    stop: usize,
    /// In bytes.
    stride: usize,
    region: Region,
}

impl Cursor {
    /// How many of its first bytes a read and a step need.
    pub const PLACE_BYTES: usize = core::mem::offset_of!(Self, region);

    /// At the first line, with steps of `stride` lines. `None` unless the region has that many.
    pub fn new(region: Region, stride: usize) -> Option<Self> {
        let lines = region.words().as_chunks::<8>().0;
        let (line, stride) = (lines.as_ptr(), size_of_val(lines.get(..stride.max(1))?));
        lines.as_ptr_range().end.addr().checked_add(stride)?;
        Some(Self { line, stop: 0, stride, region })
    }

    #[inline(always)]
    pub fn region(&self) -> &Region {
        &self.region
    }

    #[inline(always)]
    pub fn line(&self) -> &Line {
        // SAFETY: each method leaves `line` at a line of `region`, whose memory does not move.
        unsafe { &*self.line }
    }

    /// Goes to line `index`, from which step number `steps` will be the first to be refused.
    #[inline]
    pub fn seek(&mut self, index: usize, steps: usize) {
        let rest = self.region.words().as_chunks::<8>().0.get(index..).unwrap_or_default();
        self.stop = 0;
        if !rest.is_empty() {
            self.line = rest.as_ptr();
            self.stop = self.line.addr() + steps.wrapping_mul(self.stride).min(size_of_val(rest));
        }
    }

    /// Has the next step refused.
    pub fn halt(&mut self) {
        self.stop = 0;
    }

    /// Takes a step, unless that is refused.
    #[inline(always)]
    pub fn step(&mut self) -> bool {
        // `new` saw to it that this does not wrap.
        let next = self.line.wrapping_byte_add(self.stride);
        if next.addr() >= self.stop {
            return false;
        }
        self.line = next;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Access;
    use core::sync::atomic::Ordering::Relaxed;

    #[test]
    fn it_stops_where_it_is_told_and_never_leaves_the_region() {
        let domain = crate::sim::Simulator::stepped(0).device().unwrap().domain().unwrap();
        let region = || domain.region(7 * 64 + 8, Access::LOCAL).unwrap();
        assert!(Cursor::new(region(), 8).is_none());
        let mut cursor = Cursor::new(region(), 2).unwrap();
        cursor.region().words().iter().zip(0..).for_each(|(word, n)| word.store(n / 8, Relaxed));

        let mut walk = |index, steps| {
            cursor.seek(index, steps);
            (cursor.line()[7].load(Relaxed), {
                while cursor.step() {}
                cursor.line()[7].load(Relaxed)
            })
        };
        assert_eq!(walk(0, 2), (0, 2));
        assert_eq!(walk(1, 100), (1, 5));
        assert_eq!(walk(0, 100), (0, 6));
        assert_eq!(walk(7, 100), (6, 6));
        cursor.seek(0, 100);
        cursor.halt();
        assert!(!cursor.step());
    }
}
