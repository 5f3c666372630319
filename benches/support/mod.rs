//! What the benchmarks share: an allocator that counts, and a fair way to compare two things.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::Instant;

static WEIGHING: AtomicBool = AtomicBool::new(false);
static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn note(grown: isize) {
    // Shared counters would slow the benchmarks that only time.
    if WEIGHING.load(Relaxed) {
        PEAK.fetch_max(LIVE.fetch_add(grown, Relaxed) + grown, Relaxed);
    }
    if grown > 0 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    }
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}

/// Allocations so far on this thread.
pub fn allocations() -> u64 {
    ALLOCATIONS.get()
}

/// The heap that all threads have taken since this was made.
pub struct Heap(());

impl Heap {
    pub fn watch() -> Self {
        LIVE.store(0, Relaxed);
        PEAK.store(0, Relaxed);
        WEIGHING.store(true, Relaxed);
        Self(())
    }

    pub fn live(&self) -> f64 {
        LIVE.load(Relaxed) as f64
    }

    pub fn peak(&self) -> f64 {
        PEAK.load(Relaxed) as f64
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        WEIGHING.store(false, Relaxed);
    }
}

/// Distinct numbers map to distinct keys all over the 64-bit range.
pub fn spread(n: u64) -> u64 {
    n.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Medians over rounds.
pub struct Comparison {
    pub ours: f64,
    pub peer: f64,
    /// Ours over the peer's, round by round.
    pub ratio: f64,
}

/// Takes turns in short rounds, so that a noisy neighbour slows both alike.
pub fn compare(
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut peer: impl FnMut() -> f64,
) -> Comparison {
    let mut round = |n: usize| {
        if n.is_multiple_of(2) {
            (ours(), peer())
        } else {
            let peer = peer();
            (ours(), peer)
        }
    };
    let _warm_up = round(0);
    let pairs: Vec<_> = (0..rounds).map(round).collect();
    let median = |of: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = pairs.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Comparison {
        ours: median(|pair| pair.0),
        peer: median(|pair| pair.1),
        ratio: median(|pair| pair.0 / pair.1),
    }
}
