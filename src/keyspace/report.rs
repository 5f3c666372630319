//! What a keyspace has seen, and the state that it is in.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::core::{Core, Peers};
use super::monitor::Monitor;
use crate::filter::FilterState;
use crate::outcome::{AlarmState, Mode, NotStored, PassReason};
use crate::stats::counts::{Counts, share};
use crate::stats::missing::MissingKeys;
use crate::stats::{Counter, Event, Totals};
use crate::sync::lock;

/// The result of [`Keyspace::report`](crate::Keyspace::report). Feature `serde` makes it
/// serialisable. It holds keys that clients sent, so do not publish it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The keyspace's name.
    pub keyspace: String,
    /// Calls through `HitRateLayer` since the start.
    pub total: Counts,
    /// Those of them in the sliding window.
    pub window: Counts,
    /// The alarm as it was last judged.
    pub alarm: AlarmState,
    /// Which keys are missing, and what would help.
    pub missing: MissingKeys,
    /// The negative cache.
    pub negative_cache: CacheHealth,
    /// The filter, if there is one.
    pub filter: Option<FilterHealth>,
    /// The change feed, if there is one.
    pub feed: Option<FeedHealth>,
}

/// The state of the negative cache.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheHealth {
    /// Entries held, counting expired and void ones that have not been evicted.
    pub entries: u64,
    /// What those count against the cap.
    pub bytes: u64,
    /// Answers stored since the start.
    pub stored: u64,
    /// Writes through the layer that made it forget everything.
    pub flushes: u64,
    /// Calls passed through because the cache was unsure. Reasons with no calls are left out.
    pub passed: BTreeMap<PassReason, u64>,
    /// Absent answers that were not stored.
    pub not_stored: BTreeMap<NotStored, u64>,
}

/// The state of the filter.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FilterHealth {
    /// Whether absent keys are being rejected now: it is ready, and its mode is `Enforce`.
    pub rejecting: bool,
    /// Why it is not ready, if it is not.
    pub not_ready: Option<PassReason>,
    /// Its mode.
    pub mode: Mode,
    /// The time since its scan began.
    pub age_seconds: Option<f64>,
    /// Keys that the scan found.
    pub keys: u64,
    /// Announced keys that are kept beside those.
    pub recent_keys: u64,
    /// The memory that the scanned set takes.
    pub bytes: u64,
    /// Of the lookups of missing keys that it judged in the window, the share that it let through. Deleted
    /// records, and records hidden from a caller, count too.
    pub observed_false_positive_rate: f64,
    /// Rejections that were checked against the inner service.
    pub checked: u64,
    /// Requests that it would have rejected but for shadow mode.
    pub shadowed: u64,
    /// Checked or shadowed requests whose record was found.
    pub wrong_rejections: u64,
    /// Calls passed through because the filter was unsure. Reasons with no calls are left out.
    pub passed: BTreeMap<PassReason, u64>,
    /// Scans that were put to use.
    pub rebuilds: u64,
    /// Scans that failed or were not believed.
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

/// The state of the change feed.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FeedHealth {
    /// Whether this instance may answer "not found" by itself.
    pub lease_held: bool,
    /// The time since it last proved that it was caught up; `None` if it never has.
    pub lag_seconds: Option<f64>,
    /// Messages waiting behind the batch that is being sent.
    pub queued: u64,
    /// Announcements that returned an error.
    pub failed_announcements: u64,
    /// Gaps that made it forget its absences and rebuild.
    pub resyncs: u64,
}

fn by_reason<R: Copy + Ord>(
    totals: &Totals,
    reasons: &[R],
    counter: fn(R) -> Counter,
) -> BTreeMap<R, u64> {
    reasons
        .iter()
        .map(|&reason| (reason, totals.get(counter(reason))))
        .filter(|&(_, count)| count > 0)
        .collect()
}

impl Core {
    pub(super) fn report(&self) -> Report {
        self.report_from(&mut lock(&self.monitor)).0
    }

    /// A report, and the totals that it was made from.
    pub(super) fn report_from(&self, monitor: &mut Monitor) -> (Report, Totals) {
        let (totals, window) = monitor.observe(self);
        let (entries, bytes) = self.absences.size();
        let report = Report {
            keyspace: self.name.to_string(),
            total: Counts::new(&totals),
            window: Counts::new(&window),
            alarm: *self.alarm.borrow(),
            missing: monitor.missing.report(),
            negative_cache: CacheHealth {
                entries,
                bytes,
                stored: totals.events(Event::Stored),
                flushes: totals.events(Event::FlushedByWrite),
                passed: by_reason(&totals, PassReason::ALL, Counter::CachePassed),
                not_stored: by_reason(&totals, NotStored::ALL, Counter::NotStored),
            },
            filter: self.filter.as_ref().map(|filter| self.filter_health(filter, &totals, &window)),
            feed: self.peers.as_ref().map(|peers| self.feed_health(peers, &totals)),
        };
        (report, totals)
    }

    fn filter_health(
        &self,
        filter: &FilterState,
        totals: &Totals,
        window: &Totals,
    ) -> FilterHealth {
        let (view, now, mode) = (filter.view(), self.clock.now(), filter.mode());
        let loaded = view.loaded.as_deref();
        let not_ready = self.readiness().err();
        let history = lock(&self.rebuilds.history).clone();
        let false_positives = window.events(Event::FalsePositive);
        FilterHealth {
            rejecting: not_ready.is_none() && mode == Mode::Enforce,
            not_ready,
            mode,
            age_seconds: loaded.map(|loaded| now.since(loaded.scan_started).as_secs_f64()),
            keys: loaded.map_or(0, |loaded| loaded.provenance.keys),
            recent_keys: view.recent_keys(),
            bytes: loaded.map_or(0, |loaded| loaded.bytes),
            observed_false_positive_rate: share(
                false_positives,
                false_positives + window.events(Event::FilterLacked),
            ),
            checked: totals.events(Event::Checked),
            shadowed: totals.events(Event::Shadowed),
            wrong_rejections: totals.events(Event::WrongRejection),
            passed: by_reason(totals, PassReason::ALL, Counter::FilterPassed),
            rebuilds: totals.events(Event::Rebuilt),
            failed_rebuilds: totals.events(Event::RebuildFailed),
            scan_progress: history.progress.map(|keys| keys.load(Relaxed)),
            last_rebuild_seconds_ago: history
                .last_rebuild
                .map(|(ended, _)| now.since(ended).as_secs_f64()),
            last_rebuild_seconds: history.last_rebuild.map(|(_, took)| took.as_secs_f64()),
            rebuild_error: history.rebuild_error.map(|error| error.to_string()),
            snapshot_error: history.snapshot_error.map(|error| error.to_string()),
        }
    }

    fn feed_health(&self, peers: &Peers, totals: &Totals) -> FeedHealth {
        let now = self.clock.now();
        FeedHealth {
            lease_held: peers.lease.is_held(now),
            lag_seconds: peers.lease.lag(now).map(|lag| lag.as_secs_f64()),
            queued: peers.outbox.len() as u64,
            failed_announcements: totals.events(Event::AnnounceFailed),
            resyncs: totals.events(Event::Resynced),
        }
    }
}
