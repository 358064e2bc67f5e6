//! The order in which a value is stored, and the test that a copy of it must pass.

use bluebell_layouts::Layout;
use bluebell_layouts::snapshot::{BUSY, Seal, checksum};
use bluebell_mlx5::barrier::before_device_reads;

/// Where the value starts.
pub(super) const VALUE: usize = size_of::<Seal>();

/// The bytes that a sealed value of `size` bytes takes. The copies of a layout's versions lie end to end,
/// oldest first.
pub(super) const fn footprint(size: usize) -> usize {
    (VALUE + 7).wrapping_add(size) & !7
}

/// Replaces the published value, through `store(index, word)`.
///
/// The checksum alone makes this safe. The busy mark turns most collisions into a certain refusal.
#[inline]
pub(super) fn write(identity: u64, version: u64, value: &[u8], mut store: impl FnMut(usize, u64)) {
    // Hashed first, to keep the value busy for as short a time as possible.
    let checksum = checksum(identity, version, value);
    store(0, BUSY);
    before_device_reads();
    store(1, checksum);
    for (index, bytes) in value.chunks(8).enumerate() {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        store(VALUE / 8 + index, u64::from_le_bytes(word));
    }
    before_device_reads();
    store(0, version);
}

/// Why a copy was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    Busy,
    Torn,
    /// Whole, but older than a version that was already handed over.
    Old,
}

/// The version and value in `copy`, if it is whole and at least version `newest`.
pub(super) fn verify(identity: u64, newest: u64, copy: &[u8]) -> Result<(u64, &[u8]), Flaw> {
    let (seal, value) = Seal::split_from(copy).ok_or(Flaw::Torn)?;
    if seal.version == BUSY {
        return Err(Flaw::Busy);
    }
    if checksum(identity, seal.version, value) != seal.checksum {
        return Err(Flaw::Torn);
    }
    if seal.version < newest { Err(Flaw::Old) } else { Ok((seal.version, value)) }
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use alloc::vec::Vec;

    use super::*;

    const IDENTITY: u64 = 0x1d;

    /// The memory after each store of versions 1 to 3, from the moment that version 1 is whole.
    fn history() -> Vec<[u64; 5]> {
        let mut memory = [0; 5];
        write(IDENTITY, 1, [1u64; 3].bytes(), |index, word| memory[index] = word);
        let mut history = vec![memory];
        for version in 2..=3 {
            write(IDENTITY, version, [version; 3].bytes(), |index, word| {
                memory[index] = word;
                history.push(memory);
            });
        }
        history
    }

    #[test]
    fn words_fetched_at_any_moments_give_a_whole_version_or_none() {
        let history = history();
        let mut accepted = [0; 4];
        for mut moments in 0..history.len().pow(5) {
            let copy: [u64; 5] = core::array::from_fn(|word| {
                let moment = moments % history.len();
                moments /= history.len();
                history[moment][word]
            });
            if let Ok((version, value)) = verify(IDENTITY, 0, copy.bytes()) {
                assert_eq!(value, [version; 3].bytes());
                accepted[version as usize] += 1;
            }
        }
        assert!(accepted[0] == 0 && accepted[1..].iter().all(|&count| count > 0), "{accepted:?}");
    }

    #[test]
    fn a_value_is_marked_busy_for_as_long_as_it_is_incomplete() {
        let flaws: Vec<_> =
            history().iter().map(|copy| verify(IDENTITY, 0, copy.bytes()).err()).collect();
        assert_eq!(flaws.iter().filter(|flaw| flaw.is_none()).count(), 3);
        assert!(flaws.iter().flatten().all(|&flaw| flaw == Flaw::Busy), "{flaws:?}");
    }

    #[test]
    fn the_fixtures_of_version_1_are_written_and_read() {
        let (mut memory, value) = ([0u64; 5], *b"not a whole word's");
        write(0x0102_0304_0506_0708, 9, &value, |index, word| memory[index] = word);
        let captured = crate::fixtures::assert_as_captured("snapshot", memory.bytes());
        assert_eq!(
            verify(0x0102_0304_0506_0708, 0, &captured[..VALUE + value.len()]),
            Ok((9, &value[..]))
        );
    }

    #[test]
    fn an_older_version_and_another_publishers_value_are_refused() {
        let first = history()[0];
        assert_eq!(verify(IDENTITY, 1, first.bytes()), Ok((1, [1u64; 3].bytes())));
        assert_eq!(verify(IDENTITY, 2, first.bytes()), Err(Flaw::Old));
        assert_eq!(verify(IDENTITY + 1, 1, first.bytes()), Err(Flaw::Torn));
    }
}
