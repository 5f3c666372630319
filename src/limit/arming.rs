//! Whether so many unknown keys are missing that the limit may cut, refuse and hold debtors back.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;

const ARMED_FOR: Duration = Duration::from_secs(10);
const ARMS_AT: f32 = 0.25;
/// About how many unknown keys the share covers.
const MEMORY: f32 = 32.0;

/// Threads may overwrite each other's updates, which loses a few samples of many.
#[derive(Default)]
pub(super) struct Arming {
    missing_share: AtomicU32,
    armed_until: AtomicU64,
}

impl Arming {
    #[inline]
    pub(super) fn is_armed(&self, now: Moment) -> bool {
        now.0 < self.armed_until.load(Relaxed)
    }

    #[inline]
    pub(super) fn note(&self, is_missing: bool, now: Moment) {
        let share = f32::from_bits(self.missing_share.load(Relaxed));
        let next = share + (f32::from(is_missing) - share) / MEMORY;
        // A steady flood, or a steady calm, writes nothing that cores share.
        if (next - share).abs() > 1e-4 {
            self.missing_share.store(next.to_bits(), Relaxed);
        }
        if is_missing && next >= ARMS_AT && !self.is_armed(now.plus(ARMED_FOR * 99 / 100)) {
            self.armed_until.store(now.plus(ARMED_FOR).0, Relaxed);
        }
    }
}
