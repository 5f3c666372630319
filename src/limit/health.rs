use std::sync::atomic::Ordering::Relaxed;

use super::Limit;
use crate::counters::{Event, Totals};
use crate::outcome::WaitKind;
use crate::sync::lock;

/// The state of the [miss limit](crate::MissLimitLayer). Counts are since the start.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LimitHealth {
    /// False after [`without_miss_limit`](crate::KeyspaceBuilder::without_miss_limit).
    pub enabled: bool,
    /// Whether a quarter of recent unknown keys were missing. Only then, or when the queue is full,
    /// is a request refused.
    pub armed: bool,
    /// How many requests that may miss can run at once.
    pub places: u64,
    /// How many of those places are taken now.
    pub places_taken: u64,
    /// Requests that are waiting for a place now.
    pub waiting: u64,
    /// Requests that have waited, whether they were then served or refused.
    pub waited: u64,
    /// The mean of those waits, within the sliding window.
    pub mean_wait_seconds: f64,
    /// Requests that were answered "try again later".
    pub refused: u64,
    /// Requests that would have waited but for shadow mode.
    pub shadowed: u64,
}

impl LimitHealth {
    pub(crate) fn of(limit: &Limit, totals: &Totals, window: &Totals) -> Self {
        let (places, now) = (lock(&limit.places), limit.clock.now());
        Self {
            enabled: limit.is_enabled.load(Relaxed),
            armed: limit.is_armed(now),
            places: places.total() as u64,
            places_taken: places.taken_at(now) as u64,
            waiting: places.waiting() as u64,
            waited: totals.waits(WaitKind::Limit),
            mean_wait_seconds: window.mean_wait_seconds(WaitKind::Limit),
            refused: totals.events(Event::Refused),
            shadowed: totals.events(Event::LimitShadowed),
        }
    }
}
