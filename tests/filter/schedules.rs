//! When a filter is rebuilt, and when it is too old.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::tz::TimeZoneDatabase;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::mpsc;
use tokio::time::{advance, sleep};
use tower_miss_guard::PassReason;

use crate::app::{ABSENT, WithFilter, ready, settle};
use crate::support::Logs;
use crate::support::table::{Fault, Table};
use crate::support::time::secs;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

/// Moves the clock in one step, which is quicker than sleeping through every second.
async fn jump(seconds: u64) {
    settle().await;
    advance(secs(seconds)).await;
    settle().await;
}

async fn assert_next_scan_between(table: &Table, earliest: u64, latest: u64) {
    let before = table.scans();
    jump(earliest).await;
    assert_eq!(table.scans(), before, "a scan came early");
    jump(latest - earliest).await;
    assert_eq!(table.scans(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn an_interval_counts_from_the_end_of_each_build() {
    let table = Table::with(1..=10);
    table.state().scan_time = secs(20);
    let _app = table.start(table.announced().rebuild_every(secs(60)));
    sleep(secs(250)).await;
    let scans = table.state().scan_starts.clone();
    let starts = scans.iter().map(|&at| (at - scans[0]).as_secs_f64().round() as u64);
    assert_eq!(Vec::from_iter(starts), [0, 80, 160, 240]);
}

#[tokio::test(start_paused = true)]
async fn the_default_interval_is_a_day() {
    let table = Table::with(1..=10);
    let _app = table.ready(table.announced()).await;
    assert_next_scan_between(&table, 24 * HOUR - MINUTE, 24 * HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn a_daily_rebuild_comes_at_the_local_time_of_its_zone() {
    let zone = "Asia/Kolkata";
    let in_two_hours = (Timestamp::now() + SignedDuration::from_hours(2)).in_tz(zone).unwrap();
    let table = Table::with(1..=10);
    let daily = table.announced().rebuild_daily_at(&in_two_hours.time().to_string(), zone);
    let _app = table.ready(daily).await;
    assert_next_scan_between(&table, 2 * HOUR - 10 * MINUTE, 2 * HOUR).await;
}

#[tokio::test(start_paused = true)]
async fn a_daily_rebuild_needs_no_time_zone_files() {
    let (table, zone) = (Table::with(1..=10), "Europe/Berlin");
    let _app = table.ready(table.announced().rebuild_daily_at("04:00", zone)).await;
    // This machine may have the files. Where there are none, jiff uses the zones that are built in.
    TimeZoneDatabase::bundled().get(zone).unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_tick_causes_a_scan_and_ticks_that_queue_up_share_one() {
    let (tick, mut ticks) = mpsc::unbounded_channel();
    let ticks = stream::poll_fn(move |cx| ticks.poll_recv(cx));
    let table = Table::with(1..=10);
    table.state().scan_time = secs(10);
    let _app = table.ready(table.announced().rebuild_on(ticks)).await;
    jump(30 * HOUR).await;
    assert_eq!(table.scans(), 1, "ticks replace the default interval");

    tick.send(()).unwrap();
    settle().await;
    assert_eq!(table.scans(), 2);
    (0..5).for_each(|_| tick.send(()).unwrap());
    sleep(secs(100)).await;
    assert_eq!(table.scans(), 3);
}

#[tokio::test(start_paused = true)]
async fn ticks_that_end_or_panic_leave_the_rest_of_the_upkeep_running() {
    let panicking = stream::once(async { panic!("a bug in the scheduler") });
    for ticks in [stream::empty::<()>().boxed(), panicking.boxed()] {
        let table = Table::with(1..=10);
        let app = table.ready(table.announced().rebuild_every(secs(60)).rebuild_on(ticks)).await;
        assert_next_scan_between(&table, 59, 60).await;
        app.users.rebuild().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn ticks_do_not_cut_a_back_off_short() {
    let every_second = stream::repeat(()).then(|()| sleep(secs(1)));
    let table = Table::with(1..=10);
    table.state().scan_fault = Some(Fault::Fails);
    let _app = table.start(table.announced().rebuild_on(every_second));
    sleep(secs(90)).await;
    assert_eq!(table.scans(), 7);
}

#[tokio::test(start_paused = true)]
async fn requests_made_during_a_scan_share_the_next_one() {
    let table = Table::with(1..=10);
    table.state().scan_time = secs(10);
    let app = table.start(table.announced());
    settle().await;
    table.insert(11);
    drop(app.users.rebuild());
    let (first, second) = tokio::join!(app.users.rebuild(), app.users.rebuild());
    assert!(first.is_ok() && second.is_ok() && app.finds(11).await);
    sleep(secs(100)).await;
    assert_eq!(table.scans(), 2);
}

#[tokio::test(start_paused = true)]
async fn with_no_schedule_a_scan_comes_only_when_the_filter_expires() {
    let table = Table::with(1..=10);
    let app = table.ready(table.announced().rebuild_on_demand()).await;
    assert_next_scan_between(&table, 49 * HOUR - MINUTE, 49 * HOUR).await;
    assert!(app.users.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_filter_past_its_maximum_age_stands_down_until_a_scan_succeeds() {
    let table = Table::with(1..=10);
    let app = table.ready(table.announced().rebuild_every(secs(HOUR))).await;
    table.state().scan_fault = Some(Fault::Fails);
    jump(3 * HOUR - MINUTE).await;
    assert!(app.rejects(ABSENT).await);
    jump(MINUTE).await;
    assert!(!app.rejects(ABSENT).await);
    assert_eq!(app.filter_health().not_ready, Some(PassReason::TooOld));

    table.state().scan_fault = None;
    ready(&app.users).await;
    assert!(app.rejects(ABSENT).await);
}

#[tokio::test(start_paused = true)]
async fn scans_that_outlast_the_maximum_age_back_off_and_say_why() {
    let (logs, table) = (Logs::capture(), Table::with(1..=10));
    table.state().scan_time = secs(2);
    let app = table.start(table.announced().max_age(secs(1)));
    sleep(secs(360)).await;
    assert_eq!(app.filter_health().not_ready, Some(PassReason::TooOld));
    assert_eq!(table.scans(), 9);
    assert_eq!(logs.lines_with("the scan took longer than `max_age`"), 9);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_mean_never() {
    let (table, never) = (Table::with(1..=10), Duration::MAX);
    let filters = [table.announced(), table.announced().max_age(never).stall_timeout(never)];
    for filter in filters {
        table.state().scan_starts.clear();
        let app = table.ready(filter.rebuild_every(never)).await;
        jump(365 * 24 * HOUR).await;
        assert!(app.rejects(ABSENT).await);
        assert_eq!(table.scans(), 1);
        app.users.rebuild().await.unwrap();
    }
}
