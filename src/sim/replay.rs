//! What a stepped simulator supplies in place of the operating system, so that a run replays.
//!
//! Random numbers and addresses go into handshakes and records, and from there into checksums. Their
//! values decide whether a half-placed message is taken for a whole one, and so when it arrives.

use super::lock;
use crate::provider::IovaRange;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Above every address of a process, so that a stale span never names memory that a caller owns.
const FIRST_IOVA: u64 = 1 << 62;

/// One simulator's random numbers and I/O virtual addresses.
#[derive(Debug)]
pub(super) struct Replay {
    seed: u64,
    words_drawn: AtomicU64,
    next_iova: AtomicU64,
    /// The starts of freed ranges, by length, the latest last.
    freed: Mutex<BTreeMap<usize, Vec<u64>>>,
}

impl Replay {
    pub fn new(seed: u64) -> Self {
        Self { seed, words_drawn: 0.into(), next_iova: FIRST_IOVA.into(), freed: Mutex::default() }
    }

    /// The stream is not the cards' own, so drawing from it changes none of their choices.
    pub fn fill_random(&self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(size_of::<u64>()) {
            let index = self.words_drawn.fetch_add(1, Relaxed);
            let word = xxh3_64_with_seed(&index.to_le_bytes(), self.seed);
            chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
        }
    }

    /// Like `mmap`, it gives a freed range out again at once, so that a stale key is no safer here.
    pub fn reserve_iovas(self: &Arc<Self>, len: usize) -> impl IovaRange + use<> {
        let freed = lock(&self.freed).get_mut(&len).and_then(Vec::pop);
        let start = freed.unwrap_or_else(|| self.next_iova.fetch_add(len as u64, Relaxed));
        Reserved { replay: Arc::clone(self), start, len }
    }
}

#[derive(Debug)]
struct Reserved {
    replay: Arc<Replay>,
    start: u64,
    len: usize,
}

impl IovaRange for Reserved {
    fn start(&self) -> u64 {
        self.start
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        lock(&self.replay.freed).entry(self.len).or_default().push(self.start);
    }
}
