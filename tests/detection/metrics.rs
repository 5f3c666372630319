use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http::Request;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use tower::ServiceExt;
use tower_miss_guard::Keyspace;
use tower_miss_guard::http::by_url;
use tower_miss_guard::report::Advice;

use crate::fixture::{CACHED, MISSING, STORED, Users, exact_filter, seconds};
use crate::site::{FLOODER, flood, refusals, site};
use crate::support::table::Table;

/// Tests share it, so each names its own keyspace.
static EXPORTER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let builder = PrometheusBuilder::new().set_buckets(&[0.01, 0.025, 0.25, 1.0]).unwrap();
    builder.install_recorder().unwrap()
});

/// Each series of a keyspace, less that label, and its value.
fn series(exporter: &PrometheusHandle, keyspace: &str) -> BTreeMap<String, f64> {
    let (text, label) = (exporter.render(), format!("keyspace=\"{keyspace}\""));
    let sample = |line: &str| {
        let line = line.replace(&format!("{{{label}}}"), "").replace(&format!("{label},"), "");
        let (name, value) = line.rsplit_once(' ').unwrap();
        (name.to_owned(), value.parse().unwrap())
    };
    text.lines().filter(|line| line.contains(&label)).map(sample).collect()
}

#[tokio::test(start_paused = true)]
async fn they_match_the_report_and_are_exported_unasked() {
    let exporter = &*EXPORTER;
    let mut users = Users::protected(Keyspace::builder("matching").filter(exact_filter()));
    for _ in 0..2 {
        users.repeat(0, 15).await;
        users.repeat(CACHED, 5).await;
        users.repeat(MISSING, 30).await;
        users.keyspace.export_metrics();
    }
    users.repeat(MISSING, 100).await;
    seconds(3).await;

    let series = series(exporter, "matching");
    for (name, expected) in [
        (r#"miss_guard_calls_total{outcome="cache_hit"}"#, 30.0),
        (r#"miss_guard_calls_total{outcome="storage_hit"}"#, 10.0),
        (r#"miss_guard_calls_total{outcome="rejected"}"#, 160.0),
        (r#"miss_guard_calls_total{outcome="empty_hit"}"#, 0.0),
        (r#"miss_guard_alarm{state="absorbing"}"#, 1.0),
        (r#"miss_guard_alarm{state="quiet"}"#, 0.0),
        ("miss_guard_hit_ratio", 0.2),
        ("miss_guard_cache_hit_ratio", 0.75),
        ("miss_guard_empty_hit_ratio", 0.0),
        ("miss_guard_absorbed_ratio", 1.0),
        ("miss_guard_missing_distinct_keys", 1.0),
        ("miss_guard_filter_ready", 1.0),
        ("miss_guard_filter_keys", 1000.0),
    ] {
        assert_eq!(series.get(name), Some(&expected), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn those_of_the_confirm_query_follow_its_work_and_its_failure() {
    const HANGS: u64 = MISSING - 1;
    let exporter = &*EXPORTER;
    // The queries and their keys, those that test the query among them.
    let asked = Arc::new(Mutex::new([0.0; 2]));
    let counted = asked.clone();
    let existing = move |ids: Vec<u64>| {
        let [queries, keys] = &mut *counted.lock().unwrap();
        (*queries, *keys) = (*queries + 1.0, *keys + ids.len() as f64);
        async move {
            let exists = |&id: &u64| id < STORED || id == MISSING;
            if ids.contains(&HANGS) {
                seconds(3600).await;
            } else if ids.contains(&MISSING) {
                seconds(1).await;
            }
            Ok::<_, &str>(ids.into_iter().filter(exists).collect())
        }
    };
    let confirmed = Keyspace::builder("confirmed").confirm(existing).filter(exact_filter());
    let users = confirmed.start().unwrap();
    let exported = || {
        users.export_metrics();
        let series = series(exporter, "confirmed");
        let value = |name| series[&format!("miss_guard_confirm_{name}")];
        assert_eq!(["queries_total", "keys_total"].map(value), *asked.lock().unwrap());
        ["available", "waiting", "wait_seconds", "learned_total", "failures_total"].map(value)
    };

    let meanwhile = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        exported()
    };
    let (_, waiting) = tokio::join!(users.existing(MISSING..MISSING + 5), meanwhile);
    assert_eq!(waiting, [1.0, 5.0, 0.0, 0.0, 0.0]);
    let [available, waiting, wait, learned, failures] = exported();
    assert_eq!([available, waiting, wait.round(), learned, failures], [1.0, 0.0, 1.0, 1.0, 0.0]);

    // Five more wait for `max_wait`, which is 2 s.
    users.existing(HANGS - 4..=HANGS).await;
    seconds(1).await;
    let [available, waiting, wait, learned, failures] = exported();
    assert_eq!([available, waiting, learned, failures], [0.0, 0.0, 1.0, 1.0]);
    assert_eq!((wait * 10.0).round(), 15.0);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_unknown_paths_add_no_series_and_stay_within_the_cap() {
    const CAP: u64 = 1 << 20;
    let exporter = &*EXPORTER;
    let urls = Keyspace::builder("scanned").negative_max_bytes(CAP).start().unwrap();
    let app = tower::Layer::layer(&urls.protect(by_url()), Router::<()>::new());
    urls.export_metrics();
    let before = series(exporter, "scanned");

    for nth in 0..100_000 {
        let request = Request::get(format!("/unknown/{nth}")).body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), 404);
    }
    urls.export_metrics();

    let after = series(exporter, "scanned");
    assert!(after.keys().eq(before.keys()));
    assert_eq!(after["miss_guard_negative_stored_total"], 100_000.0);
    let bytes = after["miss_guard_negative_bytes"] as u64;
    assert!((CAP / 2..=CAP).contains(&bytes), "{bytes}");
    assert!(!exporter.render().contains("/unknown"));
    assert_eq!(urls.report().missing.top.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn those_of_the_limit_follow_a_flood_and_name_no_caller_or_route() {
    let exporter = &*EXPORTER;
    let users = Keyspace::builder("limited").misses_per_second(10).start().unwrap();
    let exported = || {
        users.export_metrics();
        series(exporter, "limited")
    };
    let (before, flood) = (exported(), flood(&site(&users, Duration::from_millis(10)), 500));
    assert_eq!([before["miss_guard_limit_armed"], before["miss_guard_limit_waiting"]], [0.0; 2]);

    tokio::time::sleep(Duration::from_millis(4050)).await;
    let (during, limit) = (exported(), users.report().limit);
    assert!(limit.waiting > 400, "{limit:?}");
    for (name, expected) in [
        ("armed", limit.armed.into()),
        ("waiting", limit.waiting),
        ("places", limit.places),
        ("places_taken", limit.places_taken),
        ("refused_total", 0),
    ] {
        assert_eq!(during[&format!("miss_guard_limit_{name}")], expected as f64, "{name}");
    }

    let refused = refusals(flood).await as f64;
    let (after, report) = (exported(), users.report());
    assert!(refused > 400.0);
    assert_eq!(after["miss_guard_limit_refused_total"], refused);
    assert_eq!(after[r#"miss_guard_calls_total{outcome="refused"}"#], refused);
    assert_eq!(after[r#"miss_guard_wait_seconds_count{on="limit"}"#], report.limit.waited as f64);

    let (callers, routes) = (report.missing.callers, report.missing.routes);
    assert_eq!((&*callers[0].name, &*routes[0].name), (FLOODER, "/users/{id}"));
    assert!(after.keys().eq(before.keys()));
    assert!(!exporter.render().contains(FLOODER) && !exporter.render().contains("/users"));
}

#[tokio::test(start_paused = true)]
async fn waits_are_a_cumulative_histogram() {
    let (exporter, users) = (&*EXPORTER, Keyspace::builder("waiting").start().unwrap());
    for (millis, waiters) in [(20, 3), (700, 2)] {
        let app = site(&users, Duration::from_millis(millis));
        let ask = |_| crate::site::ask(&app, &format!("GET /users/{}", MISSING + millis), FLOODER);
        futures::future::join_all((0..=waiters).map(ask)).await;
        users.export_metrics();
    }
    let series = series(exporter, "waiting");
    let waits = |name, more| {
        series[&format!("miss_guard_wait_seconds_{name}{{on=\"equal_request\"{more}}}")]
    };
    for (end, expected) in [("0.01", 0.0), ("0.025", 3.0), ("0.25", 3.0), ("1", 5.0), ("+Inf", 5.0)]
    {
        assert_eq!(waits("bucket", format!(",le=\"{end}\"")), expected, "{end}");
    }
    assert_eq!(waits("count", String::new()), 5.0);
    assert!((waits("sum", String::new()) - 1.46).abs() < 1e-9);
}

/// Holds an export up at its first counter, until it is told to go on or a moment has passed.
struct Stalling<'a> {
    inner: &'a PrometheusRecorder,
    stalled: mpsc::Sender<()>,
    go_on: std::cell::Cell<Option<mpsc::Receiver<()>>>,
}

impl Recorder for Stalling<'_> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {
        if let Some(go_on) = self.go_on.take() {
            self.stalled.send(()).unwrap();
            let _ = go_on.recv_timeout(Duration::from_millis(200));
        }
    }

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.inner.register_counter(key, metadata)
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn a_scrape_is_exact_while_another_export_is_under_way() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let mut users = Users::counted(Keyspace::builder("raced"));
    users.repeat(MISSING, 5).await;

    let ((stalled, has_stalled), (release, go_on)) = (mpsc::channel(), mpsc::channel());
    let stalling = Stalling { inner: &recorder, stalled, go_on: Some(go_on).into() };
    let keyspace = &users.keyspace;
    let export = || keyspace.export_metrics();
    let scraped = std::thread::scope(|scope| {
        scope.spawn(move || metrics::with_local_recorder(&stalling, export));
        has_stalled.recv().unwrap();
        metrics::with_local_recorder(&recorder, export);
        let scraped = series(&recorder.handle(), "raced");
        drop(release);
        scraped
    });
    assert_eq!(scraped[r#"miss_guard_calls_total{outcome="empty_hit"}"#], 5.0);
}

#[tokio::test(start_paused = true)]
async fn keyspaces_with_one_name_add_up_their_counters_and_keep_their_gauges_apart() {
    const FIRST: &str = r#"miss_guard_alarm{state="storage_hit"}"#;
    const SECOND: &str = r#"miss_guard_alarm{copy="2",state="storage_hit"}"#;
    let exporter = &*EXPORTER;
    let mut calm = Users::counted(Keyspace::builder("twins"));
    calm.ask([MISSING]).await;
    calm.keyspace.export_metrics();

    let mut sizes: Vec<usize> = Vec::new();
    for round in 1..=3 {
        let mut flooded = Users::counted(Keyspace::builder("twins"));
        flooded.ask_new_missing(100).await;
        seconds(2).await;
        let during = series(exporter, "twins");
        assert_eq!([during[FIRST], during[SECOND]], [0.0, 1.0]);
        let empty_hits: f64 = during[r#"miss_guard_calls_total{outcome="empty_hit"}"#];
        assert_eq!(empty_hits, f64::from(100 * round + 1));
        sizes.push(during.len());

        drop(flooded);
        seconds(1).await;
        let after = series(exporter, "twins");
        assert!(after[FIRST] == 0.0 && after[SECOND].is_nan(), "{after:?}");
    }
    assert_eq!(sizes, [sizes[0]; 3]);
}

#[tokio::test(start_paused = true)]
async fn one_deleted_row_from_a_cache_is_a_disagreement_and_no_wrong_rejection() {
    const DELETED: u64 = STORED - 2;
    let exporter = &*EXPORTER;
    // The handler still finds the row that the query and the filter no longer have.
    let table = Table::with(0..DELETED);
    let rows = table.clone();
    let existing = move |ids: Vec<u64>| rows.clone().existing(ids);
    let mut users = Users::protected(
        Keyspace::builder("stale").confirm(existing).filter(table.checked_filter()),
    );
    for id in [CACHED, DELETED, DELETED, CACHED] {
        users.ask([id]).await;
        seconds(1).await;
    }
    seconds(3).await;
    let series = series(exporter, "stale");
    assert!(series["miss_guard_confirm_disagreements_total"] >= 1.0);
    assert_eq!(series["miss_guard_filter_wrong_rejections_total"], 0.0);
    assert_eq!(series["miss_guard_confirm_available"], 1.0);
    assert_eq!(users.report().missing.advice, Advice::TooFewMisses);
}
