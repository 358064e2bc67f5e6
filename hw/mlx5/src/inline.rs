//! Inline data, written in whole [`Unit`]s.
//!
//! The data starts 4 bytes into a unit. Its 8-byte words are taken in pairs, and each unit is cut from two pairs.
#![allow(unsafe_code)]

use crate::unit::Unit;
use crate::wqe::{InlineHeader, UNIT_BYTES};
use zerocopy::transmute;

const WORD_BYTES: usize = size_of::<u64>();

/// Bytes that lie in up to three places, each a whole number of words.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>([&'a [u8]; 3]);

impl<'a> Words<'a> {
    /// `None` unless they are.
    #[inline(always)]
    pub fn new(parts: [&'a [u8]; 3]) -> Option<Self> {
        (parts[0].len() | parts[1].len() | parts[2].len())
            .is_multiple_of(WORD_BYTES)
            .then_some(Self(parts))
    }

    /// Where the second and the third part start, and the end, in words.
    #[inline(always)]
    fn bounds(self) -> [usize; 3] {
        let [first, second, third] = self.0;
        let second_at = first.len() / WORD_BYTES;
        let third_at = second_at + second.len() / WORD_BYTES;
        [second_at, third_at, third_at + third.len() / WORD_BYTES]
    }

    /// # Safety
    ///
    /// There are more than `index` words.
    #[inline(always)]
    unsafe fn get(self, index: usize) -> u64 {
        let ([first, second, third], [second_at, third_at, _]) = (self.0, self.bounds());
        // Asking about empty parts first lets the compiler leave them out.
        let (part, start) = if !third.is_empty() && index >= third_at {
            (third, third_at)
        } else if !second.is_empty() && index >= second_at {
            (second, second_at)
        } else {
            (first, 0)
        };
        // SAFETY: the word is in that part.
        unsafe { part.as_ptr().cast::<u64>().add(index - start).read_unaligned() }
    }

    /// Writes their header and the words. The padding after them stays as it was.
    ///
    /// # Safety
    ///
    /// There is at least one word. `start` is valid and initialised for the units that they take up.
    #[inline(always)]
    pub unsafe fn write(self, start: *mut Unit) {
        let ([first, second, third], [second_at, third_at, count]) = (self.0, self.bounds());
        let longest_at = if third.len() > second.len().max(first.len()) {
            third_at
        } else if second.len() > first.len() {
            second_at
        } else {
            0
        };
        let header = transmute!(InlineHeader::of(count * WORD_BYTES));
        // SAFETY: the caller's promise is the same.
        unsafe {
            // Pairs that start with the longest part take one load each.
            if longest_at.is_multiple_of(2) {
                self.write_from_even_pairs(start, header, count);
            } else {
                self.write_from_odd_pairs(start, header, count);
            }
        }
    }

    /// A unit is the last lane of one pair, and three of the next.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write), and there are `count` words.
    #[inline(always)]
    unsafe fn write_from_even_pairs(self, start: *mut Unit, header: u32, count: usize) {
        // SAFETY: every word is below `count`, and `last` is the last of the caller's units.
        unsafe {
            let (mut held, last) = (Unit::of_lanes([0, 0, 0, header]), start.add(count / 2));
            if count >= 2 {
                held = Unit::of_words([self.get(0), self.get(1)]);
                start.write(held.behind(header));
            }
            for unit in 1..count / 2 {
                let next = Unit::of_words([self.get(2 * unit), self.get(2 * unit + 1)]);
                start.add(unit).write(held.last_then::<0, 1, 2>(next));
                held = next;
            }
            last.write(if count.is_multiple_of(2) {
                held.last_then::<1, 2, 3>(last.read())
            } else {
                let padding = last.cast::<u64>().add(1).read();
                held.last_then::<0, 1, 3>(Unit::of_words([self.get(count - 1), padding]))
            });
        }
    }

    /// A unit is the last three lanes of one pair, and the first of the next.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write), and there are `count` words.
    #[inline(always)]
    unsafe fn write_from_odd_pairs(self, start: *mut Unit, header: u32, count: usize) {
        // SAFETY: every word is below `count`, and the padding lies in the last of the caller's units.
        unsafe {
            let last = start.add(count / 2);
            let mut held = Unit::of_words([transmute!([0_u32, header]), self.get(0)]);
            for unit in 0..count / 2 {
                let second = if 2 * unit + 2 < count {
                    self.get(2 * unit + 2)
                } else {
                    last.byte_add(4).cast::<u64>().read_unaligned()
                };
                let next = Unit::of_words([self.get(2 * unit + 1), second]);
                start.add(unit).write(held.rest_then(next));
                held = next;
            }
            let padding = last.byte_add(UNIT_BYTES - 4).cast::<u32>().read();
            last.write(held.rest_then(Unit::of_lanes([padding, 0, 0, 0])));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    #[test]
    fn however_the_words_are_split_they_give_the_bytes_of_a_plain_copy() {
        #[derive(Clone, Copy)]
        #[repr(align(16))]
        struct Ring([u8; 160]);

        let old = Ring(core::array::from_fn(|index| !(index as u8)));
        let data: [u8; 160] = core::array::from_fn(|index| index as u8);
        for split in 1..6 * 6 * 6 {
            let lens = [split % 6, split / 6 % 6, split / 36].map(|words| words * WORD_BYTES);
            // Apart, and not aligned.
            let parts = [&data[1..][..lens[0]], &data[51..][..lens[1]], &data[101..][..lens[2]]];
            let (header, mut copied) = (InlineHeader::of(lens.iter().sum()), old);
            let bytes = header.as_bytes().iter().chain(parts.into_iter().flatten());
            copied.0.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);

            let mut written = old;
            // SAFETY: there are 1 to 15 words, which take at most 8 of the ring's 10 units.
            unsafe { Words::new(parts).unwrap().write(written.0.as_mut_ptr().cast()) };
            assert_eq!(written.0, copied.0, "{lens:?}");
        }
        assert!(Words::new([&[0; 4], &[0; 4], &[]]).is_none());
    }
}
