//! Whether something has happened often within this second, told with no clock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Counts up to `MOST`, and after that is only read, so that cores share its cache line. The keyspace's
/// task resets it once a second.
#[derive(Default)]
pub(crate) struct PerSecond<const MOST: u32>(AtomicU32);

impl<const MOST: u32> PerSecond<MOST> {
    #[inline]
    pub(crate) fn is_reached(&self) -> bool {
        self.0.load(Relaxed) >= MOST
    }

    /// Returns whether this is the one that reaches `MOST`.
    #[inline]
    pub(crate) fn count(&self) -> bool {
        !self.is_reached() && self.0.fetch_add(1, Relaxed) + 1 == MOST
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}
