//! A report as metrics. Labels come only from closed lists, so no client can add a series.

use metrics::{Histogram, Label, counter, gauge, histogram};
use metrics::{describe_counter, describe_gauge, describe_histogram};

use super::report::Report;
use super::state::KeyspaceState;
use crate::confirm::health::ConfirmHealth;
use crate::counters::{Counter, Event, Totals};
use crate::feed::health::FeedHealth;
use crate::filter::health::FilterHealth;
use crate::limit::health::LimitHealth;
use crate::negative::health::CacheHealth;
use crate::outcome::{AlarmState, NotStored, Outcome, PassReason, WaitKind};
use crate::sync::lock;

const NAN: f64 = f64::NAN;
const WAITS: &str = "miss_guard_wait_seconds";
const PASSED: &str = "Calls passed on because the guard was unsure.";

struct Export {
    keyspace: Label,
    added: Totals,
}

pub(super) fn export(state: &KeyspaceState) {
    // Held throughout, or a scrape could miss counts that another export has taken and not yet added.
    let mut exported = lock(&state.observer.exported);
    let (report, totals) = Report::of(state);
    let added = totals.since(&exported);
    let export = Export { keyspace: Label::new("keyspace", state.name.clone()), added };
    *exported = totals;
    export.calls(&report);
    describe_histogram!(WAITS, "How long requests waited.");
    // A rate over a series that appears with its first wait would leave that wait out.
    WaitKind::ALL.iter().for_each(|&kind| drop(waits(state, kind)));
    export.limit(&report.limit);
    export.negative_cache(&report.negative_cache);
    report.filter.iter().for_each(|filter| export.filter(filter));
    report.confirm.iter().for_each(|confirm| export.confirm(confirm));
    if report.filter.is_some() || report.confirm.is_some() {
        export.rejections();
    }
    report.feed.iter().for_each(|feed| export.feed(feed));
}

pub(super) fn waits(state: &KeyspaceState, kind: WaitKind) -> Histogram {
    histogram!(WAITS, "keyspace" => state.name.clone(), "on" => kind.as_str())
}

impl Export {
    fn labels(&self, more: &[(&'static str, &str)]) -> Vec<Label> {
        let more = more.iter().map(|&(name, value)| Label::new(name, value.to_owned()));
        [self.keyspace.clone()].into_iter().chain(more).collect()
    }

    /// One series for each value of a label.
    fn counters<V: Copy + ToString>(
        &self,
        (name, help): (&'static str, &'static str),
        label: &'static str,
        values: &[V],
        source: fn(V) -> Counter,
    ) {
        describe_counter!(name, help);
        for &value in values {
            let labels = self.labels(&[(label, &value.to_string())]);
            counter!(name, labels).increment(self.added.get(source(value)));
        }
    }

    fn events(&self, events: &[(&'static str, &'static str, Event)]) {
        for &(name, help, event) in events {
            describe_counter!(name, help);
            counter!(name, self.labels(&[])).increment(self.added.events(event));
        }
    }

    fn gauges(&self, gauges: &[(&'static str, &'static str, f64)]) {
        for &(name, help, value) in gauges {
            describe_gauge!(name, help);
            gauge!(name, self.labels(&[])).set(value);
        }
    }

    fn calls(&self, Report { window, missing, alarm, .. }: &Report) {
        self.counters(
            ("miss_guard_calls_total", "Finished calls."),
            "outcome",
            Outcome::ALL,
            Counter::Outcome,
        );
        self.gauges(&[
            ("miss_guard_hit_ratio", "Lookups that found their record.", window.hit_rate),
            ("miss_guard_cache_hit_ratio", "The app cache's hit rate.", window.cache_hit_rate),
            ("miss_guard_empty_hit_ratio", "Lookups that were empty hits.", window.empty_hit_ratio),
            ("miss_guard_absorbed_ratio", "Misses kept off storage.", window.absorbed_share),
            ("miss_guard_missing_distinct_keys", "Distinct missing keys.", missing.distinct as f64),
            ("miss_guard_missing_repeat_ratio", "Misses that repeat.", missing.repeat_share),
        ]);
        describe_gauge!("miss_guard_alarm", "1 for the state that the alarm is in.");
        for state in AlarmState::ALL {
            let labels = self.labels(&[("state", state.as_str())]);
            gauge!("miss_guard_alarm", labels).set(f64::from(state == alarm));
        }
    }

    fn limit(&self, limit: &LimitHealth) {
        self.gauges(&[
            ("miss_guard_limit_armed", "1 if it may refuse requests.", limit.armed.into()),
            ("miss_guard_limit_places", "Requests that may run at once.", limit.places as f64),
            ("miss_guard_limit_places_taken", "Those that do.", limit.places_taken as f64),
            ("miss_guard_limit_waiting", "Requests waiting for a place.", limit.waiting as f64),
        ]);
        self.events(&[
            ("miss_guard_limit_refused_total", "Requests refused.", Event::Refused),
            ("miss_guard_limit_shadowed_total", "Waits withheld.", Event::LimitShadowed),
        ]);
    }

    fn negative_cache(&self, cache: &CacheHealth) {
        self.gauges(&[
            ("miss_guard_negative_entries", "Entries in the negative cache.", cache.entries as f64),
            ("miss_guard_negative_bytes", "Memory of the negative cache.", cache.bytes as f64),
        ]);
        self.events(&[
            ("miss_guard_negative_stored_total", "Absent answers stored.", Event::Stored),
            ("miss_guard_negative_flushes_total", "Writes that cleared it.", Event::FlushedByWrite),
        ]);
        let passed = ("miss_guard_negative_passed_total", PASSED);
        self.counters(passed, "reason", PassReason::ALL, Counter::CachePassed);
        let not_stored = ("miss_guard_negative_not_stored_total", "Absent answers not stored.");
        self.counters(not_stored, "reason", NotStored::ALL, Counter::NotStored);
    }

    fn filter(&self, filter: &FilterHealth) {
        let (age, scan_time) = (filter.age_seconds, filter.last_rebuild_seconds);
        let false_positives = filter.observed_false_positive_rate;
        self.gauges(&[
            ("miss_guard_filter_ready", "1 if it is trusted.", filter.not_ready.is_none().into()),
            ("miss_guard_filter_rejecting", "1 if it is also enforced.", filter.rejecting.into()),
            ("miss_guard_filter_age_seconds", "Time since its scan began.", age.unwrap_or(NAN)),
            ("miss_guard_filter_keys", "Keys that the scan found.", filter.keys as f64),
            ("miss_guard_filter_recent_keys", "Keys added since.", filter.recent_keys as f64),
            ("miss_guard_filter_bytes", "Memory of the scanned set.", filter.bytes as f64),
            ("miss_guard_filter_false_positive_ratio", "Misses let through.", false_positives),
            ("miss_guard_filter_rebuild_seconds", "Length of its scan.", scan_time.unwrap_or(NAN)),
        ]);
        self.events(&[
            ("miss_guard_filter_rebuilds_total", "Scans put to use.", Event::Rebuilt),
            ("miss_guard_filter_failed_rebuilds_total", "Scans that failed.", Event::RebuildFailed),
        ]);
    }

    fn rejections(&self) {
        self.events(&[
            ("miss_guard_filter_checks_total", "Rejections checked instead.", Event::Checked),
            ("miss_guard_filter_shadowed_total", "Rejections withheld.", Event::Shadowed),
            ("miss_guard_filter_wrong_rejections_total", "Keys left out.", Event::WrongRejection),
        ]);
        let passed = ("miss_guard_filter_passed_total", PASSED);
        self.counters(passed, "reason", PassReason::ALL, Counter::FilterPassed);
    }

    fn confirm(&self, confirm: &ConfirmHealth) {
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
        ]);
    }

    fn feed(&self, feed: &FeedHealth) {
        let lag = feed.lag_seconds.unwrap_or(NAN);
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
