//! Keys that are created while, or after, the table is scanned.

use tokio::time::sleep;
use tower_miss_guard::{Keyspace, NewKeys};

use crate::app::{ABSENT, WithFilter, assert_finds_all, ready, settle};
use crate::support::MayExistNow;
use crate::support::table::Table;
use crate::support::time::secs;

#[tokio::test(start_paused = true)]
async fn a_key_created_behind_the_cursor_survives_the_swap() {
    let table = Table::with(100..=200);
    table.state().scan_time = secs(300);
    let app = table.start(table.announced());
    for id in 1..=5 {
        let rebuilt = app.users.rebuild();
        sleep(secs(1)).await;
        app.create(id).await;
        rebuilt.await.unwrap();
        assert_finds_all(&app, 1..=id).await;
        assert!(app.rejects(id + 1).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_written_before_the_scan_and_committed_after_it_is_found() {
    let table = Table::with(1..=100);
    let app = table.ready(table.announced()).await;
    let writer = table.clone();
    let transaction = async move {
        sleep(secs(600)).await;
        writer.insert(101);
        Ok::<_, ()>(101)
    };
    let write = app.users.creating(transaction, |&id| id);
    app.users.rebuild().await.unwrap();
    assert!(app.rejects(101).await);
    write.await.unwrap();
    assert!(app.finds(101).await);
}

#[tokio::test(start_paused = true)]
async fn a_key_outlives_two_scans_that_lack_it_and_is_then_left_to_the_set() {
    let table = Table::with(1..=100);
    let app = table.ready(table.announced()).await;
    table.freeze_replica();
    app.create(101).await;
    for _ in 0..2 {
        sleep(secs(300)).await;
        app.users.rebuild().await.unwrap();
        assert!(app.finds(101).await);
    }
    table.state().replica = None;
    app.users.rebuild().await.unwrap();
    assert!(app.finds(101).await);
    assert_eq!(app.filter_health().recent_keys, 0);
}

#[tokio::test(start_paused = true)]
async fn rebuilds_in_quick_succession_lose_no_key_to_a_lagging_replica() {
    for hold_off in [0, 200] {
        let table = Table::with(1..=100);
        let users = Keyspace::builder("users").hold_off(secs(hold_off));
        let app = table.serve(users.filter(table.announced()));
        ready(&app.users).await;
        table.freeze_replica();
        for id in 101..=110 {
            app.create(id).await;
            sleep(secs((60 + hold_off) / 10)).await;
            app.users.rebuild().await.unwrap();
            assert_finds_all(&app, 101..=id).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_scan_gives_a_replica_the_hold_off_to_catch_up() {
    let table = Table::with(1..=100);
    table.freeze_replica();
    // Created and announced by a process that has just ended.
    table.insert(101);
    let app = table.serve(Keyspace::builder("users").hold_off(secs(2)).filter(table.announced()));
    sleep(secs(1)).await;
    table.state().replica = None;
    ready(&app.users).await;
    assert!(app.finds(101).await);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_writes_hides_no_key_and_leaves_the_guard_on() {
    // Enough to reach the last and largest level of recent keys.
    let flood = 1000..301_000;
    let table = Table::with(1..=100);
    let app = table.ready(table.announced()).await;
    app.users.created_all(flood.clone()).await.unwrap();
    app.users.rebuild().await.unwrap();

    assert!(app.filter_health().rejecting);
    assert!(flood.into_iter().all(|id| app.users.may_exist_now(&id)));
    let passed = (ABSENT..ABSENT + 20_000).filter(|id| app.users.may_exist_now(id)).count();
    assert!(passed <= 20, "{passed} of 20,000 absent ids passed");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_written_again_and_again_is_kept_once() {
    let table = Table::with(1..=100);
    let app = table.ready(table.announced()).await;
    app.users.created_all([101; 1000]).await.unwrap();
    assert_eq!(app.filter_health().recent_keys, 1);
}

#[tokio::test(start_paused = true)]
async fn at_rebuild_a_new_key_waits_for_the_next_scan_unless_it_is_announced() {
    let table = Table::with(1..=100);
    let app = table.ready(table.scanned_filter(NewKeys::AtRebuild)).await;
    table.insert(101);
    app.create(102).await;
    assert!(!app.finds(101).await && app.finds(102).await);
    app.users.rebuild().await.unwrap();
    assert!(app.finds(101).await);
}

#[tokio::test(start_paused = true)]
async fn at_rebuild_the_next_scan_also_ends_remembered_absences() {
    let table = Table::with(1..=100);
    let app = table.ready(table.scanned_filter(NewKeys::AtRebuild)).await;
    table.state().rows.remove(&7);
    assert!(!app.finds(7).await);
    table.insert(7);
    settle().await;
    assert!(!app.finds(7).await);
    app.users.rebuild().await.unwrap();
    assert!(app.finds(7).await);
}
