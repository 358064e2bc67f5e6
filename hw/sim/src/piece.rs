//! Cutting a message into the pieces in which it moves.

use std::ops::Range;

use fastrand::Rng;

use crate::{Chaos, Placement};

const BLOCK: u64 = 128;

/// The aligned unit that moves whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grain {
    /// One byte.
    Byte = 1,
    /// Eight bytes.
    Word = 8,
    /// A cache line of 64 bytes.
    Line = 64,
}

/// Part of a held WRITE or READ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// The card that posted the work, counted from 0 in the order of plugging in.
    pub card: usize,
    /// The queue pair that posted it.
    pub queue_pair: u32,
    /// The WQE's index in its send queue.
    pub wqe: u16,
    /// Whether it is a READ.
    pub is_read: bool,
    /// Which bytes of the message.
    pub bytes: Range<usize>,
}

/// Appends `bytes` of a message that starts at `base`, cut at every multiple of `grain`.
pub(crate) fn cut(base: u64, bytes: Range<usize>, grain: Grain, pieces: &mut Vec<Range<usize>>) {
    let grain = grain as usize;
    let mut start = bytes.start;
    while start < bytes.end {
        let end = (start + grain - (base as usize % grain + start) % grain).min(bytes.end);
        pieces.push(start..end);
        start = end;
    }
}

/// Whether `later` has to wait for `earlier`, which precedes it in the message.
pub(crate) fn waits(
    order: Placement,
    base: u64,
    earlier: &Range<usize>,
    later: &Range<usize>,
) -> bool {
    let block = |offset: usize| (base % BLOCK + offset as u64) / BLOCK;
    match order {
        Placement::Any => false,
        Placement::Blocks => block(earlier.end - 1) == block(later.start),
        Placement::InOrder => true,
    }
}

/// A message's pieces, in some order that `order` allows.
pub(crate) fn scramble(
    rng: &mut Rng,
    chaos: Chaos,
    order: Placement,
    base: u64,
    len: usize,
) -> Vec<Range<usize>> {
    let grains =
        [(Chaos::LINES, Grain::Line), (Chaos::WORDS, Grain::Word), (Chaos::BYTES, Grain::Byte)];
    let allowed = || grains.iter().filter(|(flag, _)| chaos.contains(*flag));
    let grain = allowed().nth(rng.usize(..allowed().count().max(1))).map_or(Grain::Line, |g| g.1);

    let mut pieces = Vec::new();
    if len <= (32 * grain as usize).max(3 * BLOCK as usize) {
        cut(base, 0..len, grain, &mut pieces);
    } else {
        // Cutting up all of a long message would be slow and show nothing new. Flags live in the
        // first and last blocks, so those and one other are cut, and the rest moves in runs.
        let skew = (base % BLOCK) as usize;
        let block_at = |offset: usize| {
            let start = (skew + offset) / BLOCK as usize * BLOCK as usize;
            start.saturating_sub(skew)..(start + BLOCK as usize - skew).min(len)
        };
        let mut done = 0;
        for block in [0, rng.usize(..len), len - 1].map(block_at) {
            if block.start > done {
                pieces.push(done..block.start);
            }
            cut(base, block.start.max(done)..block.end, grain, &mut pieces);
            done = block.end;
        }
    }

    // Deal out turns at random, then sort them within each run of pieces that must stay in order.
    let mut turns: Vec<usize> = (0..pieces.len()).collect();
    rng.shuffle(&mut turns);
    let mut start = 0;
    for run in pieces.chunk_by(|earlier, later| waits(order, base, earlier, later)) {
        turns[start..start + run.len()].sort_unstable();
        start += run.len();
    }
    let mut ordered = vec![0..0; pieces.len()];
    turns.into_iter().zip(pieces).for_each(|(turn, piece)| ordered[turn] = piece);
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrambling_covers_each_byte_once_and_keeps_exactly_the_promised_order() {
        let mut rng = Rng::with_seed(1);
        for order in [Placement::Any, Placement::Blocks, Placement::InOrder] {
            let (mut within_block, mut across_blocks) = (false, false);
            for _ in 0..300 {
                let (base, len) = (rng.u64(..1 << 40), rng.usize(1..3000));
                let mut turn = vec![None; len];
                let pieces = scramble(&mut rng, Chaos::all(), order, base, len);
                for (time, offset) in pieces.into_iter().flatten().enumerate() {
                    assert_eq!(turn[offset].replace(time), None);
                }
                assert!(turn.iter().all(Option::is_some));
                for offset in (1..len).filter(|&offset| turn[offset] < turn[offset - 1]) {
                    let at_edge = (base + offset as u64).is_multiple_of(BLOCK);
                    across_blocks |= at_edge;
                    within_block |= !at_edge;
                }
            }
            assert_eq!(within_block, order == Placement::Any);
            assert_eq!(across_blocks, order != Placement::InOrder);
        }
    }
}
