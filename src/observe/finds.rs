//! A sample of the callers who find their records. Taking it needs no lock and no allocation.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::caller::CallerId;

const SAMPLE: usize = 32;

/// The callers of one thread's first finds since the last collection.
///
/// Threads that share a stripe may overwrite each other's slots, which only makes the sample smaller.
#[derive(Default)]
pub(super) struct Finds {
    taken: AtomicUsize,
    /// Each is a caller's hash, or 0 for a request with no caller.
    callers: [AtomicU64; SAMPLE],
}

impl Finds {
    /// Once the sample is full, this is one load.
    #[inline]
    pub(super) fn note(&self, caller: Option<CallerId>) {
        let taken: usize = self.taken.load(Relaxed);
        if let Some(slot) = self.callers.get(taken) {
            slot.store(caller.map_or(0, CallerId::hash), Relaxed);
            self.taken.store(taken + 1, Relaxed);
        }
    }

    pub(super) fn take(&self) -> impl Iterator<Item = u64> {
        let taken: usize = self.taken.swap(0, Relaxed);
        self.callers[..taken].iter().map(|slot| slot.load(Relaxed))
    }
}
