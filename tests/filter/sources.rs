//! Where keys come from, and what happens before they have.

use std::convert::Infallible;
use std::time::Duration;

use futures::stream;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tower_miss_guard::set::Bloom;
use tower_miss_guard::{Filter, KeySink, Keyspace, NewKeys, PassReason, RebuildError, Source};

use crate::app::{ABSENT, WithFilter, assert_finds_all, health, loaded, ready, settle, start};
use crate::support::table::Table;
use crate::support::time::secs;
use crate::support::{Logs, MayExistNow};

/// More than fit in two of the batches that a scan hands to its builder.
const MANY: u64 = 70_000;

async fn assert_holds_many(source: impl Into<Source<u64>>) {
    let users = loaded(Filter::bitmap(source, NewKeys::Announced)).await;
    assert_eq!(health(&users).keys, MANY);
    assert!((1..=MANY).all(|id| users.may_exist_now(&id)));
    assert!(!users.may_exist_now(&0) && !users.may_exist_now(&(MANY + 1)));
}

#[tokio::test(start_paused = true)]
async fn everything_passes_until_the_first_scan_ends() {
    let table = Table::with(1..=100);
    table.state().scan_time = secs(30);
    let app = table.start(table.announced());
    sleep(secs(29)).await;
    assert_finds_all(&app, 1..=100).await;
    assert!(!app.rejects(ABSENT).await);
    assert_eq!(app.filter_health().not_ready, Some(PassReason::NotLoaded));
    assert_eq!(app.filter_health().passed[&PassReason::NotLoaded], 101);

    ready(&app.users).await;
    assert!(app.rejects(ABSENT + 1).await);
    assert_finds_all(&app, 1..=100).await;
    assert_eq!(table.lookups(), 201);
}

#[tokio::test(start_paused = true)]
async fn an_empty_table_rejects_everything_until_a_key_is_created() {
    for bitmap in [false, true] {
        let table = Table::default();
        let filter = if bitmap { Filter::bitmap } else { Filter::bloom };
        let app = table.ready(filter(table.source(), NewKeys::Announced)).await;
        assert!(app.rejects(1).await);
        app.users.rebuild().await.unwrap();
        app.create(1).await;
        assert!(app.finds(1).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_that_takes_a_sink_is_a_source() {
    async fn scan(mut sink: KeySink<u64>) -> Result<(), Infallible> {
        for id in 1..=MANY {
            sink.push(&id).await;
        }
        Ok(())
    }
    assert_holds_many(scan).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_a_source() {
    assert_holds_many(Source::stream(|| stream::iter((1..=MANY).map(Ok::<_, Infallible>)))).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_yields_an_error_fails_the_scan() {
    let keys = Source::<u64>::stream(|| stream::iter([Ok(1), Err("cursor lost"), Ok(3)]));
    let users = start(Filter::bloom(keys, NewKeys::Announced));
    let error = users.rebuild().await.unwrap_err();
    assert_eq!(error.to_string(), "the key source failed: cursor lost");
    assert!(users.may_exist_now(&2));
}

#[tokio::test(start_paused = true)]
async fn a_synchronous_driver_pushes_from_a_blocking_thread() {
    assert_holds_many(Source::scan(|mut sink| {
        spawn_blocking(move || (1..=MANY).for_each(|id| sink.push_blocking(&id)))
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fixed_list_is_ready_at_once_and_never_ages_or_rebuilds() {
    let names = Source::keys(["ada", "", "grace"].map(String::from));
    let users = start(Filter::bloom(names, NewKeys::Announced));
    assert!(users.is_ready());
    tokio::time::advance(secs(3650 * 24 * 3600)).await;
    assert!(matches!(users.rebuild().await, Err(RebuildError::NoSource)));
    let answers = ["ada", "", "grace", "adagrace"].map(|name| users.may_exist_now(&name.into()));
    assert_eq!(answers, [true, true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_running_scan_reports_and_logs_its_progress() {
    let (logs, table) = (Logs::capture(), Table::with(1..=1000));
    table.state().scan_time = secs(30);
    let app = table.start(table.announced());
    sleep(secs(11)).await;
    assert_eq!(app.filter_health().scan_progress, Some(500));
    assert_eq!(logs.lines_with("scanning keys keys=500"), 1);

    ready(&app.users).await;
    let health = app.filter_health();
    assert_eq!((health.scan_progress, health.keys, health.rebuilds), (None, 1000, 1));
    assert_eq!(health.last_rebuild_seconds.map(f64::round), Some(30.0));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_keyspace_ends_its_scan_and_fails_those_who_wait() {
    let table = Table::with(1..=100);
    table.state().scan_time = secs(30);
    let users = start(table.announced().rebuild_every(secs(1)));
    let running = users.rebuild();
    settle().await;
    let next = users.rebuild();
    drop(users);
    assert!(matches!(running.await, Err(RebuildError::Stopped)));
    assert!(matches!(next.await, Err(RebuildError::Stopped)));
    sleep(secs(100)).await;
    assert_eq!(table.scans(), 1);
}

#[test]
fn a_rebuild_fails_if_the_runtime_ended_before_the_keyspace_ever_ran() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true);
    let users = runtime.build().unwrap().block_on(async { start(Table::default().announced()) });
    let rebuilt = async { timeout(secs(60), users.rebuild()).await };
    assert!(matches!(runtime.build().unwrap().block_on(rebuilt), Ok(Err(RebuildError::Stopped))));
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_is_refused_by_name() {
    let scanned = || Table::default().announced();
    let fixed = || Filter::bloom(Source::keys([1]), NewKeys::Announced);
    let unscanned = |new_keys| Filter::bloom(Source::snapshot_only(), new_keys);
    let custom = Filter::custom(Bloom::new(0.1).unwrap(), Source::keys([1]), NewKeys::Announced);
    let cases = [
        (scanned().false_positive_rate(0.0), "false_positive_rate"),
        (scanned().false_positive_rate(1.0), "false_positive_rate"),
        (scanned().false_positive_rate(f64::NAN), "false_positive_rate"),
        (custom.false_positive_rate(0.1), "false_positive_rate"),
        (scanned().rebuild_every(Duration::ZERO), "rebuild_every"),
        (scanned().rebuild_daily_at("25:00", "UTC"), "rebuild_daily_at"),
        (scanned().rebuild_daily_at("04:00", "Europe/Atlantis"), "rebuild_daily_at"),
        (scanned().max_age(Duration::ZERO), "max_age"),
        (scanned().stall_timeout(Duration::ZERO), "stall_timeout"),
        (scanned().snapshot(""), "snapshot"),
        (fixed().snapshot("users.filter"), "snapshot"),
        (fixed().rebuild_every(secs(1)), "filter"),
        (fixed().min_keys(2), "min_keys"),
        (unscanned(NewKeys::AtRebuild), "snapshot"),
        (unscanned(NewKeys::Announced).snapshot("users.filter"), "feed"),
    ];
    for (filter, setting) in cases {
        let error = Keyspace::builder("users").filter(filter).start().unwrap_err();
        assert_eq!(error.setting(), setting, "{error}");
    }
}
