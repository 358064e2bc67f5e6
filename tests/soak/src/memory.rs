//! Whether memory stays flat: the heap, by an allocator that counts, and all that is resident.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How much the heap and the resident set may grow. Connections to killed hosts come and go.
const SLACK_KIB: [u64; 2] = [2 << 10, 8 << 10];

/// What the simulator's tables may keep once every connection has gone.
const RESIDUE_KIB: u64 = 2 << 10;

static HEAP: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size() as u64, Relaxed);
        // SAFETY: our caller's promise about `layout` is the one that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size() as u64, Relaxed);
        // SAFETY: `memory` came from `alloc` above, and so from `System`, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// In KiB.
pub fn heap() -> u64 {
    HEAP.load(Relaxed) >> 10
}

/// In KiB. Rings and regions are mapped, and so show only here.
fn resident() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// For each tenth of the run, the number of samples and their sums.
#[derive(Default)]
pub struct Watch([(u64, [u64; 2]); 10]);

impl Watch {
    pub fn sample(&mut self, progress: f64) {
        let (count, sums) = &mut self.0[(progress * 10.0) as usize];
        (*count, *sums) = (*count + 1, [sums[0] + heap(), sums[1] + resident()]);
    }

    /// Compares the last tenth with the highest of the first half.
    pub fn check_flat(&self) {
        for (index, name) in ["heap", "resident"].into_iter().enumerate() {
            let means = self.0.iter().filter_map(|(count, sums)| sums[index].checked_div(*count));
            let means: Vec<_> = means.collect();
            println!("{name} KiB, the mean of each tenth: {means:?}");
            let (early, late) = means.split_at(means.len() / 2);
            let most = early.iter().max().unwrap() + SLACK_KIB[index];
            assert!(late[late.len() - 1] <= most, "{name} memory grew");
        }
    }
}

/// For when every connection has gone.
pub fn check_returned(heap_at_start: u64) {
    let residue = heap().saturating_sub(heap_at_start);
    println!("heap KiB left at the end: {residue}");
    assert!(residue <= RESIDUE_KIB, "heap memory leaked");
}
