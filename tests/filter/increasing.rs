//! Ids from a sequence, which nobody announces.

use std::convert::Infallible;

use tokio::time::sleep;
use tower_miss_guard::{Filter, NewKeys, PassReason, Source};

use crate::app::{ABSENT, App, Fault, Table, loaded, ready, secs, settle};
use crate::support::Logs;

fn narrow(table: &Table) -> Filter<u64> {
    table.filter(NewKeys::Increasing(table.increasing().margin(10).headroom(100)))
}

/// Even ids up to 1,000.
async fn with_gaps() -> (Table, App) {
    let table = Table::with((2..=1000).step_by(2));
    let app = table.ready(narrow(&table)).await;
    (table, app)
}

#[tokio::test(start_paused = true)]
async fn an_id_that_was_probed_and_then_inserted_is_found_at_once() {
    let table = Table::with(1..=1000);
    let app = table.ready(table.filter(NewKeys::Increasing(table.increasing()))).await;
    assert!(!app.finds(1001).await);
    table.insert(1001);
    assert!(app.finds(1001).await);
    assert!(app.rejects(ABSENT).await);
}

#[tokio::test(start_paused = true)]
async fn ids_pass_from_the_margin_below_the_scan_to_the_headroom_above_the_poll() {
    let table = Table::with([1, 1000]);
    let app = table.ready(narrow(&table)).await;
    let passing = || Vec::from_iter((2..2000).filter(|id| app.users.may_exist(id)));
    assert_eq!(passing(), Vec::from_iter(990..=1100));

    table.insert(1050);
    sleep(secs(1)).await;
    settle().await;
    assert_eq!(passing(), Vec::from_iter(990..=1150));

    app.users.rebuild().await.unwrap();
    assert_eq!(passing(), Vec::from_iter([1000].into_iter().chain(1040..=1150)));
}

#[tokio::test(start_paused = true)]
async fn deleting_the_newest_rows_does_not_lower_the_headroom() {
    let (table, app) = with_gaps().await;
    table.lock().rows.retain(|&id| id < 600);
    sleep(secs(2)).await;
    table.insert(1001);
    assert!(app.finds(1001).await);
}

#[tokio::test(start_paused = true)]
async fn absence_is_stored_only_below_the_range_where_rows_appear() {
    let (table, app) = with_gaps().await;
    table.lock().rows.retain(|id| ![500, 996].contains(id));
    for (id, lookups) in [(500, 1), (996, 3), (999, 3), (1100, 3), (1101, 0)] {
        let before = table.lookups();
        for _ in 0..3 {
            assert!(!app.finds(id).await);
        }
        assert_eq!(table.lookups() - before, lookups, "id {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn absence_of_a_new_id_is_not_stored_before_the_filter_has_loaded() {
    let table = Table::with(1..=1000);
    table.lock().scan_time = secs(30);
    let app = table.start(narrow(&table));
    // Before the first poll, and after it.
    for id in [1001, 1002] {
        assert!(!app.finds(id).await);
        settle().await;
        table.insert(id);
        assert!(app.finds(id).await);
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_poll_is_stale_no_high_id_is_rejected() {
    for fault in [Fault::Fails, Fault::Panics, Fault::Hangs] {
        let logs = Logs::capture();
        let (table, app) = with_gaps().await;
        table.lock().poll_fault = Some(fault);
        sleep(secs(2)).await;
        assert!(app.rejects(5000).await);

        sleep(secs(2)).await;
        assert_eq!(app.health().not_ready, Some(PassReason::HighestIdStale));
        assert!(!app.finds(5000).await);
        table.insert(5000);
        assert!(app.finds(5000).await);
        assert!(app.rejects(501).await, "old gaps do not depend on the poll");

        sleep(secs(10)).await;
        assert_eq!(logs.lines_with("cannot read the highest id"), 1);
        table.lock().poll_fault = None;
        ready(&app.users).await;
        assert!(app.finds(5000).await && app.rejects(5101).await);
    }
}

#[tokio::test(start_paused = true)]
async fn rows_made_behind_the_cursor_during_a_scan_are_found() {
    let table = Table::with(1..=1000);
    // The scan's end sees a row far above the ones that its middle missed.
    table.lock().replica = Some((1..=1000).chain([2000]).collect());
    table.lock().scan_time = secs(30);
    let app = table.start(narrow(&table));
    settle().await;
    table.lock().rows.extend(1001..=2000);
    ready(&app.users).await;
    app.assert_finds_all(1..=2000).await;
}

#[tokio::test(start_paused = true)]
async fn rows_that_a_scanned_replica_lacks_are_found() {
    for replicated in [0, 500] {
        let table = Table::with(1..=1000);
        table.lock().replica = Some((1..=replicated).collect());
        table.ready(narrow(&table)).await.assert_finds_all(1..=1000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_row_of_an_empty_table_is_found_wherever_its_sequence_starts() {
    let table = Table::default();
    let app = table.ready(table.filter(NewKeys::Increasing(table.increasing()))).await;
    table.insert(1_000_000_000);
    assert!(app.finds(1_000_000_000).await);
    sleep(secs(2)).await;
    assert!(app.rejects(ABSENT).await);

    let new_keys = NewKeys::increasing(|| async { Ok::<_, Infallible>(Some(i32::MIN)) });
    let no_rows_yet = Source::scan(async |_| Ok::<_, Infallible>(()));
    assert!(loaded(Filter::bloom(no_rows_yet, new_keys)).await.may_exist(&i32::MIN));
}

#[tokio::test(start_paused = true)]
async fn the_widest_margin_and_headroom_pass_every_id() {
    let table = Table::with([u64::MAX / 2]);
    let widest = table.increasing().margin(u64::MAX).headroom(u64::MAX);
    let app = table.ready(table.filter(NewKeys::Increasing(widest))).await;
    assert!(app.users.may_exist(&0) && app.users.may_exist(&u64::MAX));
}
