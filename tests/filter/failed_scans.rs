//! A scan that may be incomplete is never trusted.

use std::convert::Infallible;
use std::future::pending;

use tokio::time::sleep;
use tower_miss_guard::{Filter, KeySink, NewKeys, RebuildError, Source};

use crate::app::{ABSENT, WithFilter, assert_finds_all, health, ready, settle, start};
use crate::support::table::{Fault, Table};
use crate::support::time::{ms, secs};
use crate::support::{Logs, MayExistNow};

const FAULTS: [(Fault, &str); 3] = [
    (Fault::Fails, "the key source failed: connection reset"),
    (Fault::Panics, "the scan panicked"),
    (Fault::Hangs, "the key source stalled"),
];

#[tokio::test(start_paused = true)]
async fn a_first_scan_that_stops_halfway_hides_nothing_and_is_retried() {
    for (fault, message) in FAULTS {
        let (logs, table) = (Logs::capture(), Table::with(1..=1000));
        table.state().scan_time = secs(5);
        table.state().scan_fault = Some(fault);
        let app = table.start(table.announced().stall_timeout(secs(20)));
        assert_finds_all(&app, 1..=1000).await;
        settle().await;
        assert_eq!(app.filter_health().scan_progress, Some(500));
        assert_finds_all(&app, 1..=1000).await;

        sleep(secs(40)).await;
        assert_finds_all(&app, 1..=1000).await;
        assert!(!app.users.is_ready());
        assert_eq!(app.filter_health().rebuild_error.as_deref(), Some(message));
        assert_eq!(logs.lines_with(message) as u64, app.filter_health().failed_rebuilds);

        table.state().scan_fault = None;
        ready(&app.users).await;
        assert_finds_all(&app, 1..=1000).await;
        assert!(app.rejects(ABSENT).await);
        assert_eq!(app.filter_health().rebuild_error, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_rebuild_keeps_the_old_filter() {
    for (fault, message) in FAULTS {
        let table = Table::with(1..=1000);
        let app = table.ready(table.announced().stall_timeout(secs(20))).await;
        table.state().scan_fault = Some(fault);
        assert_eq!(app.users.rebuild().await.unwrap_err().to_string(), message);
        assert_finds_all(&app, 1..=1000).await;
        assert!(app.rejects(ABSENT).await);
    }
}

/// The error of a source that hands its sink to a task.
async fn error_of(source: Source<u64>) -> RebuildError {
    let users = start(Filter::bloom(source, NewKeys::Announced));
    let error = users.rebuild().await.unwrap_err();
    assert!((1..=1000).all(|id| users.may_exist_now(&id)));
    error
}

async fn push_half(sink: &mut KeySink<u64>) {
    for id in 1..=500 {
        sink.push(&id).await;
    }
}

async fn push_half_and_wait(mut sink: KeySink<u64>) {
    push_half(&mut sink).await;
    pending().await
}

#[tokio::test(start_paused = true)]
async fn a_scan_whose_task_is_cancelled_hides_nothing() {
    let cancelled = Source::scan(async |sink| {
        let task = tokio::spawn(push_half_and_wait(sink));
        settle().await;
        task.abort();
        task.await
    });
    assert!(matches!(error_of(cancelled).await, RebuildError::Source(_)));
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_returns_before_its_task_is_not_believed() {
    let hasty = Source::scan(async |sink| {
        tokio::spawn(push_half_and_wait(sink));
        settle().await;
        Ok::<_, Infallible>(())
    });
    assert!(matches!(error_of(hasty).await, RebuildError::SinkOutlivedScan));
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_ignores_its_tasks_panic_is_not_believed() {
    let careless = Source::scan(async |mut sink| {
        let _ignored = tokio::spawn(async move {
            push_half(&mut sink).await;
            panic!("a bug in the driver");
        })
        .await;
        Ok::<_, Infallible>(())
    });
    assert!(matches!(error_of(careless).await, RebuildError::Panicked));
}

#[tokio::test(start_paused = true)]
async fn a_slow_scan_that_keeps_moving_does_not_stall() {
    let slow = Source::scan(async |mut sink| {
        for id in 1..=20_u64 {
            sleep(secs(25)).await;
            sink.push(&id).await;
        }
        Ok::<_, Infallible>(())
    });
    let users = start(Filter::bloom(slow, NewKeys::Announced).stall_timeout(secs(30)));
    users.rebuild().await.unwrap();
    assert_eq!(health(&users).keys, 20);
}

#[tokio::test(start_paused = true)]
async fn retries_double_up_to_ten_minutes_and_start_over_after_a_success() {
    let table = Table::with(1..=10);
    table.state().scan_fault = Some(Fault::Fails);
    let app = table.start(table.announced());
    sleep(secs(2400)).await;
    let scans = table.state().scan_starts.clone();
    assert!(scans.len() >= 13);
    for (nth, pair) in scans.windows(2).enumerate() {
        let (gap, limit) = ((pair[1] - pair[0]).as_secs_f64(), 2_f64.powi(nth as i32).min(600.0));
        assert!((limit * 0.75..limit + 0.01).contains(&gap), "retry {nth} came after {gap} s");
    }

    table.state().scan_fault = None;
    app.users.rebuild().await.unwrap();
    table.state().scan_fault = Some(Fault::Fails);
    app.users.rebuild().await.unwrap_err();
    let before = table.scans();
    sleep(secs(2)).await;
    assert_eq!(table.scans(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_filter_loads_within_ten_seconds_of_a_database_that_was_down_and_warns_rarely() {
    let logs: Logs = Logs::capture();
    // With no row, a scan fails before its first key.
    let table: Table = Table::default();
    table.state().scan_fault = Some(Fault::Fails);
    let app = table.start(table.announced());
    sleep(secs(1500)).await;
    assert_eq!(logs.lines_with("the filter was not rebuilt"), 3);
    assert_eq!(app.filter_health().failed_rebuilds, table.scans() as u64);
    let scans = table.state().scan_starts.clone();
    for pair in scans[4..].windows(2) {
        assert!((ms(7500)..=ms(10_010)).contains(&(pair[1] - pair[0])));
    }

    table.state().scan_fault = Some(Fault::Panics);
    sleep(secs(30)).await;
    assert_eq!(logs.lines_with("the scan panicked"), 1, "a new cause is logged at once");

    table.insert(1);
    table.state().scan_fault = None;
    sleep(ms(10_010)).await;
    assert!(app.finds(1).await && app.rejects(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_is_slow_to_fail_keeps_storage_busy_for_about_half_the_time() {
    let table: Table = Table::default();
    table.state().scan_time = secs(60);
    table.state().scan_fault = Some(Fault::Fails);
    let _app = table.start(table.announced());
    sleep(secs(900)).await;
    let scans = table.state().scan_starts.clone();
    let [.., before_last, last] = scans[..] else { panic!("too few scans") };
    assert!((secs(105)..=secs(121)).contains(&(last - before_last)));
}

#[tokio::test(start_paused = true)]
async fn with_a_usable_filter_a_database_that_is_down_is_asked_ever_more_rarely() {
    let table: Table = Table::default();
    let app = table.ready(table.announced()).await;
    table.state().scan_fault = Some(Fault::Fails);
    app.users.rebuild().await.unwrap_err();
    sleep(secs(360)).await;
    assert_eq!(table.scans(), 1 + 9);
}

#[tokio::test(start_paused = true)]
async fn a_scan_with_under_the_least_number_of_keys_is_never_used() {
    let table: Table = Table::with(1..=99);
    let app = table.start(table.announced().min_keys(100));
    for _ in 0..3 {
        let error: RebuildError = app.users.rebuild().await.unwrap_err();
        assert!(matches!(error, RebuildError::TooFewKeys { min_keys: 100, found: 99 }));
    }
    table.insert(100);
    assert!(app.finds(100).await);
    ready(&app.users).await;
    assert!(app.rejects(ABSENT).await);
}

#[tokio::test(start_paused = true)]
async fn one_shrunken_scan_is_not_believed() {
    let table = Table::with(1..=1001);
    let app = table.ready(table.announced()).await;
    // The second round shows that a whole scan in between clears the suspicion.
    for _ in 0..2 {
        table.state().scan_fault = Some(Fault::EndsEarly);
        let error = app.users.rebuild().await.unwrap_err();
        assert!(matches!(error, RebuildError::Shrunk { before: 1001, found: 500 }));
        assert_finds_all(&app, 1..=1001).await;

        table.state().scan_fault = None;
        sleep(secs(2)).await;
        assert_eq!((app.filter_health().keys, app.filter_health().rebuild_error), (1001, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_shrank_is_believed_once_two_scans_agree() {
    let table = Table::with(1..=1000);
    let app = table.ready(table.announced()).await;
    for rows in [400, 100] {
        table.state().rows = (1..=rows).collect();
        assert!(matches!(app.users.rebuild().await, Err(RebuildError::Shrunk { .. })));
        assert_eq!(app.filter_health().keys, 1000);
    }
    table.insert(101);
    sleep(secs(3)).await;
    assert_eq!(app.filter_health().keys, 101);
    assert!(app.rejects(102).await);
}
