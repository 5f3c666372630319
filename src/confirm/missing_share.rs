//! Whether a flood is getting past the filter, or there is no filter to stop it.
//!
//! It follows the keys that nothing spoke against. If many of those are missing, the query is worth
//! asking about them too.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;

const HIGH: f32 = 0.25;
const HIGH_FOR: Duration = Duration::from_secs(10);
/// About how many keys the share covers.
const MEMORY: f32 = 32.0;

/// Threads may overwrite each other's updates, which loses a few samples of many.
#[derive(Default)]
pub(crate) struct MissingShare {
    share: AtomicU32,
    high_until: AtomicU64,
}

impl MissingShare {
    #[inline]
    pub(crate) fn is_high(&self, now: Moment) -> bool {
        now.0 < self.high_until.load(Relaxed)
    }

    #[inline]
    pub(crate) fn note(&self, is_missing: bool, now: Moment) {
        let share: f32 = f32::from_bits(self.share.load(Relaxed));
        let next: f32 = share + (f32::from(is_missing) - share) / MEMORY;
        // A steady flood, or a steady calm, writes nothing that cores share.
        if (next - share).abs() > 1e-4 {
            self.share.store(next.to_bits(), Relaxed);
        }
        if is_missing && next >= HIGH && !self.is_high(now.plus(HIGH_FOR * 99 / 100)) {
            self.high_until.store(now.plus(HIGH_FOR).0, Relaxed);
        }
    }
}
