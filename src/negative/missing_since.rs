//! Since when each key and entry has been missing, which decides how long it is remembered.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;
use crate::key::Digest;
use crate::marks::Marks;

const SLOTS: usize = 1 << 17;
/// The unit of the times, which have 32 bits.
const TICK: Duration = Duration::from_millis(100);

/// The table has a fixed size. A key that it has forgotten counts as newly missing.
pub(super) struct MissingSince {
    marks: Marks,
    /// For each slot of `marks`, when its key was first missing.
    ticks: Box<[AtomicU32]>,
    /// When the cache was last cleared. Nothing counts as missing since before then.
    cleared: AtomicU64,
}

impl MissingSince {
    pub(super) fn new() -> Self {
        let ticks = (0..SLOTS).map(|_| AtomicU32::new(0)).collect();
        Self { marks: Marks::new(SLOTS), ticks, cleared: AtomicU64::new(0) }
    }

    /// Notes that it is missing now, and returns for how long it has been.
    pub(super) fn note(&self, digest: Digest, now: Moment) -> Duration {
        let tick = (now.0 / TICK.as_nanos() as u64) as u32;
        let Some((slot, _)) = self.marks.find(digest.high()) else {
            self.marks.set_with(digest.high(), false, |slot| self.ticks[slot].store(tick, Relaxed));
            return Duration::ZERO;
        };
        // Another thread may have read the clock later than this one.
        let ticks: i32 = tick.wrapping_sub(self.ticks[slot].load(Relaxed)).cast_signed().max(0);
        let since_cleared: Duration = now.since(Moment(self.cleared.load(Relaxed)));
        since_cleared.min(TICK * ticks.cast_unsigned())
    }

    pub(super) fn contains(&self, digest: Digest) -> bool {
        self.marks.contains(digest.high())
    }

    #[inline]
    pub(super) fn remove(&self, digest: Digest) {
        self.marks.remove(digest.high());
    }

    pub(super) fn clear(&self, now: Moment) {
        self.cleared.store(now.0, Relaxed);
    }
}
