//! Snapshots among instances that share a feed. `tests/instances` has the same on Redis.

use std::fs;
use std::path::Path;

use tokio::time::sleep;
use tower_miss_guard::feed::Change;
use tower_miss_guard::{Filter, Keyspace, NewKeys, PassReason, Source};

use crate::app::{ABSENT, POLL, WithFilter, ready, snapshot_path};
use crate::support::app::App;
use crate::support::feed::{Fault, MemoryFeed};
use crate::support::table::Table;
use crate::support::time::secs;

fn join(feed: &MemoryFeed, table: &Table, filter: Filter<u64>, snapshot: &Path) -> App {
    table.serve(Keyspace::builder("users").feed(feed.clone()).filter(filter.snapshot(snapshot)))
}

/// An instance that has saved a snapshot of 100 keys and has then created one more.
async fn first_instance(path: &Path) -> (MemoryFeed, Table, App) {
    let (feed, table) = (MemoryFeed::default(), Table::with(1..=100));
    let app = join(&feed, &table, table.announced(), path);
    app.users.rebuild().await.unwrap();
    app.create(101).await;
    (feed, table, app)
}

fn never_scans() -> Filter<u64> {
    Filter::bloom(Source::snapshot_only(), NewKeys::Announced)
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_reaches_back_to_a_snapshot_saves_the_scan() {
    let (_folder, path) = snapshot_path();
    let (feed, table, _first) = first_instance(&path).await;
    let second = join(&feed, &table, table.announced(), &path);
    ready(&second.users).await;
    assert!(second.finds(101).await && second.rejects(102).await);
    assert_eq!(table.scans(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_from_before_a_gap_rejects_nothing() {
    let (_folder, path) = snapshot_path();
    let (feed, table, first) = first_instance(&path).await;
    drop(first);
    feed.log().changes.push(Change::gap());
    let second = join(&feed, &table, never_scans(), &path);
    sleep(secs(10)).await;
    assert_eq!(second.filter_health().not_ready, Some(PassReason::StoodDown));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_whose_replay_fails_is_reported_and_tried_again() {
    let (_folder, path) = snapshot_path();
    let (feed, table, _first) = first_instance(&path).await;
    feed.log().replay_fails = true;
    let second = join(&feed, &table, never_scans(), &path);
    sleep(secs(5)).await;
    assert!(
        second.filter_health().snapshot_error.unwrap().contains("changes made since: timed out")
    );
    assert!(!second.users.is_ready());

    feed.log().replay_fails = false;
    ready(&second.users).await;
    assert!(second.finds(101).await);
}

#[tokio::test(start_paused = true)]
async fn after_a_gap_instances_that_share_a_snapshot_scan_once_between_them() {
    let (_folder, path) = snapshot_path();
    let (feed, table, first) = first_instance(&path).await;
    drop(first);
    let fleet = Vec::from_iter((0..5).map(|_| join(&feed, &table, table.announced(), &path)));
    sleep(secs(1)).await;
    table.state().scan_time = secs(10);
    table.insert(102);
    feed.log().changes.push(Change::gap());
    sleep(secs(15)).await;
    for app in &fleet {
        assert!(app.users.is_ready() && app.finds(102).await);
    }
    assert_eq!(table.scans(), 2);
    assert_eq!(feed.log().scanning, None);
}

#[tokio::test(start_paused = true)]
async fn gaps_that_spoil_every_scan_make_the_scans_back_off() {
    let (_folder, path) = snapshot_path();
    let (feed, table, app) = first_instance(&path).await;
    table.state().scan_time = secs(2);
    for _ in 0..360 {
        feed.log().changes.push(Change::gap());
        sleep(secs(1)).await;
    }
    assert_eq!(table.scans(), 1 + 9);
    ready(&app.users).await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_starts_in_a_long_outage_is_ready_soon_after_it() {
    let (_folder, path) = snapshot_path();
    let (feed, table) = (MemoryFeed::default(), Table::with(1..=100));
    feed.log().fault = Some(Fault::Refuses);
    let app = join(&feed, &table, table.announced(), &path);
    sleep(secs(1500)).await;
    assert_eq!(table.scans(), 0);
    feed.log().fault = None;
    sleep(secs(3)).await;
    assert!(app.users.is_ready());
}

/// A server that has loaded three later snapshots than the one that is returned, and was told of
/// key 101 just after that one. It has since left that key to the set.
async fn three_snapshots_later(path: &Path) -> (MemoryFeed, App, Vec<u8>) {
    let (feed, table, job) = first_instance(path).await;
    let oldest: Vec<u8> = fs::read(path).unwrap();
    let server: App = join(&feed, &table, never_scans().check_one_in(0), path);
    for _ in 0..3 {
        sleep(secs(100)).await;
        job.users.rebuild().await.unwrap();
    }
    sleep(POLL).await;
    assert_eq!((server.filter_health().keys, server.filter_health().recent_keys), (101, 0));
    (feed, server, oldest)
}

#[tokio::test(start_paused = true)]
async fn an_older_snapshot_that_is_put_back_gets_the_keys_announced_since_from_the_feed() {
    let (_folder, path) = snapshot_path();
    let (_feed, server, oldest) = three_snapshots_later(&path).await;
    fs::write(&path, oldest).unwrap();
    sleep(POLL).await;
    assert_eq!(server.filter_health().keys, 100);
    assert!(server.finds(101).await && server.rejects(ABSENT).await);
}

#[tokio::test(start_paused = true)]
async fn an_older_snapshot_that_the_feed_does_not_reach_back_to_rejects_nothing() {
    let (_folder, path) = snapshot_path();
    let (feed, server, oldest) = three_snapshots_later(&path).await;
    // The announcement of 101 has been trimmed.
    feed.log().changes[0] = Change::gap();
    fs::write(&path, oldest).unwrap();
    sleep(POLL).await;
    assert_eq!(server.filter_health().not_ready, Some(PassReason::StoodDown));
    assert!(server.finds(101).await);
}

#[tokio::test(start_paused = true)]
async fn after_a_stand_down_only_a_snapshot_begun_later_is_trusted() {
    let (feed, table) = (MemoryFeed::default(), Table::with([1, 1000]));
    let ((_folder, path), (_elsewhere, begun_earlier)) = (snapshot_path(), snapshot_path());
    let save = async |path| join(&feed, &table, table.announced(), path).users.rebuild().await;
    save(&path).await.unwrap();
    let app = join(&feed, &table, never_scans().check_one_in(1), &path);
    ready(&app.users).await;
    save(&begun_earlier).await.unwrap();

    table.state().rows.extend([2, 3]);
    assert!(app.finds(2).await);
    sleep(secs(3)).await;
    fs::copy(&begun_earlier, &path).unwrap();
    sleep(secs(3)).await;
    assert_eq!(app.filter_health().not_ready, Some(PassReason::StoodDown));

    save(&path).await.unwrap();
    ready(&app.users).await;
    assert!(app.users.may_exist(&3).await);
}
