use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::state::{FilterState, View};
use crate::clock::Moment;
use crate::counters::{Counter, Event, Totals, share};
use crate::outcome::{Mode, PassReason};
use crate::sync::lock;

/// The state of the filter.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FilterHealth {
    /// Whether missing keys are being rejected now: it is ready, and its mode is `Enforce`.
    pub rejecting: bool,
    /// Why it is not ready, if it is not.
    pub not_ready: Option<PassReason>,
    /// Its mode.
    pub mode: Mode,
    /// The time since its scan began.
    pub age_seconds: Option<f64>,
    /// Keys that the scan found.
    pub keys: u64,
    /// Announced or confirmed keys that are kept beside those.
    pub recent_keys: u64,
    /// The memory that the scanned set takes.
    pub bytes: u64,
    /// The share of missing keys that it let through, in the sliding window. Deleted records, and
    /// records that the handler hides from a caller, count as missing.
    pub observed_false_positive_rate: f64,
    /// Rejections that were checked against the inner service.
    pub checked: u64,
    /// Requests that it would have rejected but for shadow mode.
    pub shadowed: u64,
    /// Checked or shadowed requests whose record was found, and whose key nobody then announced.
    pub wrong_rejections: u64,
    /// Calls passed through because the filter was unsure. Reasons with no calls are left out.
    pub passed: BTreeMap<PassReason, u64>,
    /// Scans that were put to use.
    pub rebuilds: u64,
    /// Scans that failed, or that found too few keys to be used.
    pub failed_rebuilds: u64,
    /// Keys so far in the scan that is running, if one is.
    pub scan_progress: Option<u64>,
    /// The time since the last successful scan ended.
    pub last_rebuild_seconds_ago: Option<f64>,
    /// How long that scan took.
    pub last_rebuild_seconds: Option<f64>,
    /// Why the last scan failed, if it did.
    pub rebuild_error: Option<String>,
    /// Why the snapshot was last refused or not saved, if it was.
    pub snapshot_error: Option<String>,
}

impl FilterHealth {
    pub(crate) fn of(
        filter: &FilterState,
        mode: Mode,
        not_ready: Option<PassReason>,
        totals: &Totals,
        window: &Totals,
    ) -> Self {
        let view: Arc<View> = filter.view();
        let now: Moment = filter.env.clock.now();
        let loaded = view.loaded.as_deref();
        let history = lock(&filter.history).clone();
        let false_positives = window.events(Event::FalsePositive);
        let missing = false_positives + window.events(Event::FilterLacked);
        Self {
            rejecting: not_ready.is_none() && mode == Mode::Enforce,
            not_ready,
            mode,
            age_seconds: loaded.map(|loaded| now.since(loaded.start.moment).as_secs_f64()),
            keys: loaded.map_or(0, |loaded| loaded.keys),
            recent_keys: view.recent_keys(),
            bytes: loaded.map_or(0, |loaded| loaded.bytes),
            observed_false_positive_rate: share(false_positives, missing),
            checked: totals.events(Event::Checked),
            shadowed: totals.events(Event::Shadowed),
            wrong_rejections: totals.events(Event::WrongRejection),
            passed: totals.by_reason(PassReason::ALL, Counter::FilterPassed),
            rebuilds: totals.events(Event::Rebuilt),
            failed_rebuilds: totals.events(Event::RebuildFailed),
            scan_progress: history.progress.map(|keys| keys.load(Relaxed)),
            last_rebuild_seconds_ago: history
                .last_rebuild
                .map(|(ended, _)| now.since(ended).as_secs_f64()),
            last_rebuild_seconds: history.last_rebuild.map(|(_, took)| took.as_secs_f64()),
            rebuild_error: history.rebuild_error,
            snapshot_error: history.snapshot_error,
        }
    }
}
