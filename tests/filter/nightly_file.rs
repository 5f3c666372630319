//! A server that loads a job's snapshots, when one has shrunk or an older one is put back.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tokio::time::{advance, sleep};
use tower_miss_guard::{Filter, Keyspace, NewKeys, PassReason, Source};

use crate::app::{
    ABSENT, POLL, WithFilter, health, loaded, ready, save, settle, snapshot_only, snapshot_path,
    start,
};
use crate::layout::redate;
use crate::support::app::{App, EXACT};
use crate::support::table::{Statement, Table};
use crate::support::time::secs;
use crate::support::{Logs, MayExistNow};

const DAY: u64 = 24 * 3600;

/// The snapshot of a job that has no earlier one to compare with.
async fn file_of(highest: u64) -> Vec<u8> {
    let (_folder, path) = snapshot_path();
    let filter = Table::with(1..=highest).scanned_filter(NewKeys::AtRebuild);
    save(filter.false_positive_rate(EXACT), &path).await;
    fs::read(path).unwrap()
}

async fn deliver(file: &[u8], path: &Path) {
    fs::write(path, file).unwrap();
    sleep(POLL).await;
}

async fn server_with(highest: u64, path: &Path) -> Keyspace<u64> {
    fs::write(path, file_of(highest).await).unwrap();
    loaded(snapshot_only(path).check_one_in(0).max_age(secs(30 * DAY))).await
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_has_shrunk_is_not_loaded_until_it_is_accepted() {
    let logs: Logs = Logs::capture();
    let (_folder, path) = snapshot_path();
    let server: Keyspace<u64> = server_with(200_000, &path).await;
    deliver(&file_of(1000).await, &path).await;
    sleep(secs(60)).await;
    assert!(server.may_exist_now(&200_000) && !server.may_exist_now(&ABSENT));
    let error: String = health(&server).snapshot_error.unwrap();
    assert!(error.contains("has 1000 keys where the filter in use has 200000"), "{error}");
    assert_eq!(logs.lines_with("call `Keyspace::accept_snapshot` or restart"), 1);

    assert_eq!(health(&loaded(snapshot_only(&path)).await).keys, 1000, "a restart accepts it");
    server.accept_snapshot();
    sleep(POLL).await;
    assert_eq!((health(&server).keys, health(&server).snapshot_error), (1000, None));
}

#[tokio::test(start_paused = true)]
async fn half_the_keys_are_enough_and_a_good_file_ends_the_warning() {
    let (_folder, path) = snapshot_path();
    let server: Keyspace<u64> = server_with(1000, &path).await;
    deliver(&file_of(499).await, &path).await;
    assert_eq!(health(&server).keys, 1000);
    deliver(&file_of(500).await, &path).await;
    assert_eq!((health(&server).keys, health(&server).snapshot_error), (500, None));
}

#[tokio::test(start_paused = true)]
async fn accepting_covers_only_the_file_that_was_refused() {
    let (_folder, path) = snapshot_path();
    let server: Keyspace<u64> = server_with(1000, &path).await;
    server.accept_snapshot();
    deliver(&file_of(400).await, &path).await;
    sleep(POLL).await;
    assert_eq!(health(&server).keys, 1000, "it came after the call");

    fs::write(&path, file_of(300).await).unwrap();
    server.accept_snapshot();
    sleep(POLL * 2).await;
    assert_eq!(health(&server).keys, 1000, "it had not been refused yet");

    server.accept_snapshot();
    sleep(POLL).await;
    deliver(&file_of(10).await, &path).await;
    sleep(POLL).await;
    assert_eq!(health(&server).keys, 300);
}

#[tokio::test(start_paused = true)]
async fn with_a_confirm_query_a_small_snapshot_is_loaded_and_hides_nothing() {
    let (_folder, path) = snapshot_path();
    let table: Table = Table::with(1..=1000);
    fs::write(&path, file_of(1000).await).unwrap();
    let filter = Filter::bloom(Source::snapshot_only(), NewKeys::Confirmed).check_one_in(0);
    let app: App = table.serve(table.confirmed().filter(filter.snapshot(&path)));
    ready(&app.users).await;
    deliver(&file_of(10).await, &path).await;
    assert_eq!(app.filter_health().keys, 10);
    assert!(app.finds(1000).await);
}

#[tokio::test(start_paused = true)]
async fn a_fresh_start_refuses_a_snapshot_with_under_the_least_number_of_keys() {
    let (_folder, path) = snapshot_path();
    fs::write(&path, file_of(999).await).unwrap();
    let server: Keyspace<u64> = start(snapshot_only(&path).min_keys(1000));
    settle().await;
    server.accept_snapshot();
    sleep(POLL).await;
    assert_eq!(health(&server).not_ready, Some(PassReason::NotLoaded));
    let error: String = health(&server).snapshot_error.unwrap();
    assert_eq!(error, "the snapshot has 999 keys, and `min_keys` is 1000");

    deliver(&file_of(1000).await, &path).await;
    assert!(server.is_ready());
}

/// Time is paused, so the test moves the date of a file by hand.
async fn put_back(file: &[u8], days_old: u64, path: &Path) {
    let staged: PathBuf = path.with_extension("staged");
    fs::write(&staged, file).unwrap();
    redate(&staged, SystemTime::now() - secs(days_old * DAY));
    fs::rename(staged, path).unwrap();
    sleep(POLL).await;
}

async fn next_night(highest: u64, path: &Path) {
    advance(secs(DAY)).await;
    deliver(&file_of(highest).await, path).await;
}

#[tokio::test(start_paused = true)]
async fn yesterdays_file_is_loaded_when_it_is_put_back_and_hides_no_announced_key() {
    let (_folder, path) = snapshot_path();
    let server: Keyspace<u64> = server_with(1000, &path).await;
    let yesterday: Vec<u8> = fs::read(&path).unwrap();
    sleep(secs(120)).await;
    server.created(&5001).await.unwrap();
    next_night(600, &path).await;
    server.created(&5002).await.unwrap();
    assert!(!server.may_exist_now(&1000));

    put_back(&yesterday, 1, &path).await;
    assert!([1000, 5001, 5002].iter().all(|id| server.may_exist_now(id)));
    assert!(!server.may_exist_now(&ABSENT));
    assert!(health(&server).age_seconds.unwrap() >= DAY as f64);
}

#[tokio::test(start_paused = true)]
async fn a_file_from_before_announced_keys_that_are_no_longer_kept_rejects_nothing() {
    let logs: Logs = Logs::capture();
    let (_folder, path) = snapshot_path();
    let server: Keyspace<u64> = server_with(1000, &path).await;
    let oldest: Vec<u8> = fs::read(&path).unwrap();
    server.created(&1001).await.unwrap();
    for _ in 0..3 {
        next_night(1001, &path).await;
    }
    assert_eq!(health(&server).recent_keys, 0);

    put_back(&oldest, 3, &path).await;
    assert!(server.may_exist_now(&1001));
    assert_eq!(health(&server).not_ready, Some(PassReason::StoodDown));
    assert_eq!(logs.lines_with("the snapshot was replaced by an older one"), 1);

    next_night(1001, &path).await;
    assert!(server.is_ready());
}

#[tokio::test(start_paused = true)]
async fn an_older_file_does_not_replace_a_keyspaces_own_scan() {
    let (_folder, path) = snapshot_path();
    let older: Vec<u8> = file_of(100).await;
    let table: Table = Table::with(1..=110);
    let app: App = table.start(table.scanned_filter(NewKeys::AtRebuild).snapshot(&path));
    app.users.rebuild().await.unwrap();
    deliver(&older, &path).await;
    assert!(app.finds(110).await);
    assert_eq!((app.filter_health().keys, app.filter_health().snapshot_error), (110, None));
}

/// A job scans 100 rows slowly. Meanwhile 10 more come, another job saves, and `then` gets its file.
async fn overlap_two_jobs(path: &Path, then: fn(&Path)) {
    let table: Table = Table::with(1..=100);
    let lock = table.lock_only(Statement::Scan);
    let slow_job = save(table.scanned_filter(NewKeys::AtRebuild), path);
    tokio::join!(slow_job, async {
        settle().await;
        assert_eq!(table.scans(), 1);
        fs::write(path, file_of(110).await).unwrap();
        then(path);
        drop(lock);
    });
}

#[tokio::test(start_paused = true)]
async fn a_slow_job_does_not_save_over_the_file_of_a_later_scan() {
    let (folder, path) = snapshot_path();
    overlap_two_jobs(&path, |_| {}).await;
    assert_eq!(health(&loaded(snapshot_only(&path)).await).keys, 110);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_job_saves_over_a_later_file_that_is_damaged_or_dated_in_the_future() {
    let damage: fn(&Path) = |path| {
        let file: Vec<u8> = fs::read(path).unwrap();
        fs::write(path, &file[..file.len() - 1]).unwrap();
    };
    let postdate: fn(&Path) = |path| redate(path, SystemTime::now() + secs(DAY));
    for spoil in [damage, postdate] {
        let (_folder, path) = snapshot_path();
        overlap_two_jobs(&path, spoil).await;
        assert_eq!(health(&loaded(snapshot_only(&path)).await).keys, 100);
    }
}
