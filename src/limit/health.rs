use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use super::Limit;
use super::gate::Gate;
use crate::clock::Moment;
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
    /// Whether misses have kept storage busy within the last 10 s, so that callers who mostly miss need
    /// a place. That alone is no cause for alarm.
    pub armed: bool,
    /// How many of those callers' requests can run at once while the limit is armed.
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
        let mut gate: MutexGuard<'_, Gate> = lock(&limit.gate);
        let now: Moment = limit.clock.now();
        let enabled: bool = limit.is_enabled.load(Relaxed);
        Self {
            enabled,
            armed: enabled && gate.arming.is_armed(now),
            places: gate.places.total(now) as u64,
            places_taken: gate.places.taken(now) as u64,
            waiting: gate.waiting() as u64,
            waited: totals.waits(WaitKind::Limit),
            mean_wait_seconds: window.mean_wait_seconds(WaitKind::Limit),
            refused: totals.events(Event::Refused),
            shadowed: totals.events(Event::LimitShadowed),
        }
    }
}
