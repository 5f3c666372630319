//! A report as metrics. Labels come only from closed lists, so no client can add a series.

use std::sync::MutexGuard;

use metrics::{Gauge, Histogram, Label, counter, gauge, histogram};
use metrics::{describe_counter, describe_gauge, describe_histogram};

use super::report::Report;
use super::state::KeyspaceState;
use crate::confirm::health::ConfirmHealth;
use crate::counters::{Counter, Event, Totals};
use crate::feed::health::FeedHealth;
use crate::filter::health::FilterHealth;
use crate::limit::health::LimitHealth;
use crate::negative::health::CacheHealth;
use crate::observe::exported::Exported;
use crate::outcome::{AlarmState, NotStored, Outcome, PassReason, WaitKind};
use crate::sync::lock;

const NAN: f64 = f64::NAN;
const WAITS: &str = "miss_guard_wait_seconds";
const PASSED: &str = "Calls passed on because the guard was unsure.";

/// One export of one keyspace.
struct Export {
    /// The counters of keyspaces that share a name add up.
    counter_labels: Vec<Label>,
    /// Their gauges cannot, so each keyspace after the first also has the label `copy`.
    gauge_labels: Vec<Label>,
    /// What was counted since the last export.
    added: Totals,
    gauges: Vec<Gauge>,
}

pub(super) fn export(state: &KeyspaceState) {
    // Held throughout, or a scrape could miss counts that another export has taken and not yet added.
    let mut exported: MutexGuard<'_, Exported> = lock(&state.observer.exported);
    let (report, totals): (Report, Totals) = Report::of(state);
    let counter_labels: Vec<Label> = vec![Label::new("keyspace", state.name.clone())];
    let copy: u32 = exported.copy_number(&state.name);
    let mut gauge_labels: Vec<Label> = counter_labels.clone();
    if copy > 1 {
        gauge_labels.push(Label::new("copy", copy.to_string()));
    }
    let added: Totals = totals.since(&exported.totals);
    let mut export: Export = Export { counter_labels, gauge_labels, added, gauges: Vec::new() };

    export.calls(&report);
    describe_histogram!(WAITS, "How long requests waited.");
    for &kind in WaitKind::ALL {
        // A rate over a series that appears with its first wait would leave that wait out.
        let _registered: Histogram = waits(state, kind);
    }
    export.limit(&report.limit);
    export.negative_cache(&report.negative_cache);
    if let Some(filter) = &report.filter {
        export.filter(filter);
    }
    if let Some(confirm) = &report.confirm {
        export.confirm(confirm);
    }
    if report.filter.is_some() || report.confirm.is_some() {
        export.rejections();
    }
    if let Some(feed) = &report.feed {
        export.feed(feed);
    }
    exported.totals = totals;
    exported.gauges = export.gauges;
}

pub(super) fn waits(state: &KeyspaceState, kind: WaitKind) -> Histogram {
    histogram!(WAITS, "keyspace" => state.name.clone(), "on" => kind.as_str())
}

fn with_label(labels: &[Label], name: &'static str, value: impl ToString) -> Vec<Label> {
    [labels, &[Label::new(name, value.to_string())]].concat()
}

impl Export {
    /// One counter for each value of a label.
    fn counters<V: Copy + ToString>(
        &self,
        (name, help): (&'static str, &'static str),
        label: &'static str,
        values: &[V],
        source: fn(V) -> Counter,
    ) {
        describe_counter!(name, help);
        for &value in values {
            let labels: Vec<Label> = with_label(&self.counter_labels, label, value);
            counter!(name, labels).increment(self.added.get(source(value)));
        }
    }

    /// Each is a counter's name, its help text and what it counts.
    fn events(&self, events: &[(&'static str, &'static str, Event)]) {
        for &(name, help, event) in events {
            describe_counter!(name, help);
            counter!(name, self.counter_labels.clone()).increment(self.added.events(event));
        }
    }

    /// Each is a gauge's name, its help text and its value.
    fn gauges(&mut self, gauges: &[(&'static str, &'static str, f64)]) {
        for &(name, help, value) in gauges {
            describe_gauge!(name, help);
            self.set(gauge!(name, self.gauge_labels.clone()), value);
        }
    }

    fn set(&mut self, gauge: Gauge, value: f64) {
        gauge.set(value);
        self.gauges.push(gauge);
    }

    fn calls(&mut self, Report { window, missing, alarm, .. }: &Report) {
        self.counters(
            ("miss_guard_calls_total", "Finished calls."),
            "outcome",
            Outcome::ALL,
            Counter::Outcome,
        );
        self.events(&[("miss_guard_declined_total", "Unknown keys declined.", Event::Declined)]);
        self.gauges(&[
            ("miss_guard_hit_ratio", "Lookups that found their record.", window.hit_rate),
            ("miss_guard_cache_hit_ratio", "The app cache's hit rate.", window.cache_hit_rate),
            (
                "miss_guard_empty_hit_ratio",
                "Lookups that missed in storage.",
                window.empty_hit_ratio,
            ),
            ("miss_guard_absorbed_ratio", "Misses kept off storage.", window.absorbed_share),
            ("miss_guard_missing_distinct_keys", "Distinct missing keys.", missing.distinct as f64),
            ("miss_guard_missing_repeat_ratio", "Misses that repeat.", missing.repeat_share),
        ]);
        describe_gauge!("miss_guard_alarm", "1 for the state that the alarm is in.");
        for state in AlarmState::ALL {
            let labels: Vec<Label> = with_label(&self.gauge_labels, "state", state);
            self.set(gauge!("miss_guard_alarm", labels), f64::from(state == alarm));
        }
    }

    fn limit(&mut self, limit: &LimitHealth) {
        self.gauges(&[
            ("miss_guard_limit_armed", "1 if misses keep storage busy.", limit.armed.into()),
            ("miss_guard_limit_places", "Requests that may run at once.", limit.places as f64),
            ("miss_guard_limit_places_taken", "Those that do.", limit.places_taken as f64),
            ("miss_guard_limit_waiting", "Requests waiting for a place.", limit.waiting as f64),
        ]);
        self.events(&[
            ("miss_guard_limit_refused_total", "Requests refused.", Event::Refused),
            ("miss_guard_limit_shadowed_total", "Waits but for shadow mode.", Event::LimitShadowed),
        ]);
    }

    fn negative_cache(&mut self, cache: &CacheHealth) {
        self.gauges(&[
            ("miss_guard_negative_entries", "Entries in the negative cache.", cache.entries as f64),
            ("miss_guard_negative_bytes", "Memory of the negative cache.", cache.bytes as f64),
        ]);
        self.events(&[
            ("miss_guard_negative_stored_total", "Absent answers stored.", Event::Stored),
            ("miss_guard_negative_flushes_total", "Writes that cleared it.", Event::FlushedByWrite),
            (
                "miss_guard_negative_shadowed_total",
                "Replays but for shadow mode.",
                Event::ReplayShadowed,
            ),
        ]);
        let passed: (&str, &str) = ("miss_guard_negative_passed_total", PASSED);
        self.counters(passed, "reason", PassReason::ALL, Counter::CachePassed);
        let not_stored: (&str, &str) =
            ("miss_guard_negative_not_stored_total", "Absent answers not stored.");
        self.counters(not_stored, "reason", NotStored::ALL, Counter::NotStored);
    }

    fn filter(&mut self, filter: &FilterHealth) {
        let age: f64 = filter.age_seconds.unwrap_or(NAN);
        let scan_time: f64 = filter.last_rebuild_seconds.unwrap_or(NAN);
        let false_positives: f64 = filter.observed_false_positive_rate;
        self.gauges(&[
            ("miss_guard_filter_ready", "1 if it is trusted.", filter.not_ready.is_none().into()),
            ("miss_guard_filter_rejecting", "1 if it is also enforced.", filter.rejecting.into()),
            ("miss_guard_filter_age_seconds", "Time since its scan began.", age),
            ("miss_guard_filter_keys", "Keys that the scan found.", filter.keys as f64),
            ("miss_guard_filter_recent_keys", "Keys added since.", filter.recent_keys as f64),
            ("miss_guard_filter_bytes", "Memory of the scanned set.", filter.bytes as f64),
            ("miss_guard_filter_false_positive_ratio", "Misses let through.", false_positives),
            ("miss_guard_filter_rebuild_seconds", "Length of its scan.", scan_time),
        ]);
        self.events(&[
            ("miss_guard_filter_rebuilds_total", "Scans put to use.", Event::Rebuilt),
            ("miss_guard_filter_failed_rebuilds_total", "Scans that failed.", Event::RebuildFailed),
        ]);
    }

    fn rejections(&self) {
        self.events(&[
            ("miss_guard_filter_checks_total", "Rejections checked instead.", Event::Checked),
            (
                "miss_guard_filter_shadowed_total",
                "Rejections but for shadow mode.",
                Event::Shadowed,
            ),
            ("miss_guard_filter_wrong_rejections_total", "Keys left out.", Event::WrongRejection),
        ]);
        let passed: (&str, &str) = ("miss_guard_filter_passed_total", PASSED);
        self.counters(passed, "reason", PassReason::ALL, Counter::FilterPassed);
    }

    fn confirm(&mut self, confirm: &ConfirmHealth) {
        self.gauges(&[
            ("miss_guard_confirm_available", "1 if the query is in use.", confirm.available.into()),
            ("miss_guard_confirm_waiting", "Requests waiting for it.", confirm.waiting as f64),
            ("miss_guard_confirm_wait_seconds", "The mean wait.", confirm.mean_wait_seconds),
        ]);
        self.events(&[
            ("miss_guard_confirm_queries_total", "Calls of the query.", Event::ConfirmQuery),
            ("miss_guard_confirm_keys_total", "Keys in those calls.", Event::ConfirmKey),
            ("miss_guard_confirm_learned_total", "Missing keys that turned up.", Event::Learned),
            ("miss_guard_confirm_failures_total", "Calls that failed.", Event::ConfirmFailed),
            (
                "miss_guard_confirm_disagreements_total",
                "Keys only the handler found.",
                Event::Disagreed,
            ),
        ]);
    }

    fn feed(&mut self, feed: &FeedHealth) {
        let lag: f64 = feed.lag_seconds.unwrap_or(NAN);
        self.gauges(&[
            ("miss_guard_feed_caught_up", "1 if the feed is read in time.", feed.caught_up.into()),
            ("miss_guard_feed_lag_seconds", "Time since it was last caught up.", lag),
            ("miss_guard_feed_queued_messages", "Messages not yet sent.", feed.queued as f64),
        ]);
        self.events(&[
            ("miss_guard_feed_failed_announcements_total", "Errors given.", Event::AnnounceFailed),
            ("miss_guard_feed_resyncs_total", "Gaps in the feed.", Event::Resynced),
        ]);
    }
}
