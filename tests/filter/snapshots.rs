//! Saving a filter, and when a saved one is trusted.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use tokio::time::sleep;
use tower_miss_guard::{NewKeys, PassReason, RebuildError};

use crate::app::{
    ABSENT, POLL, WithFilter, assert_finds_all, health, loaded, ready, save, settle, snapshot_only,
    snapshot_path, start,
};
use crate::layout::redate;
use crate::support::table::Table;
use crate::support::time::secs;
use crate::support::{Logs, MayExistNow};

const HOUR: u64 = 3600;

async fn save_ids(highest: u64, path: &Path) {
    save(Table::with(1..=highest).scanned_filter(NewKeys::AtRebuild), path).await;
}

fn ago(seconds: u64) -> SystemTime {
    SystemTime::now() - secs(seconds)
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_loads_in_a_new_process_with_every_key() {
    const FILE: &str = "SNAPSHOT_OF_THE_PARENT_PROCESS";
    if let Some(path) = std::env::var_os(FILE) {
        let users = loaded(snapshot_only(path.as_ref())).await;
        let known = (1..=2000).filter(|id| users.may_exist_now(id));
        assert!(known.eq(1..=1000));
        return println!("the child knows {} keys", health(&users).keys);
    }
    let (_folder, path) = snapshot_path();
    save_ids(1000, &path).await;
    let this_test = "snapshots::a_snapshot_loads_in_a_new_process_with_every_key";
    let mut child = Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--exact", this_test, "--nocapture"]).env(FILE, path).output().unwrap();
    assert!(
        String::from_utf8_lossy(&child.stdout).contains("the child knows 1000 keys"),
        "{child:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_announced_after_the_snapshot_is_found_after_a_crash() {
    let ((_folder, path), table) = (snapshot_path(), Table::with(1..=100));
    let app = table.start(table.announced().snapshot(&path));
    app.users.rebuild().await.unwrap();
    app.create(101).await;
    drop(app);

    table.state().scan_time = secs(30);
    let app = table.start(table.announced().snapshot(&path));
    settle().await;
    assert_eq!((app.filter_health().keys, app.filter_health().rejecting), (100, false));
    assert!(app.finds(101).await);
    ready(&app.users).await;
    assert!(app.finds(101).await && app.rejects(102).await);
}

#[tokio::test(start_paused = true)]
async fn with_a_confirm_query_a_snapshot_of_any_age_saves_the_scan_and_hides_no_later_row() {
    for rows in [0, 1000] {
        let ((_folder, path), table) = (snapshot_path(), Table::with(1..=rows));
        save_ids(rows, &path).await;
        redate(&path, ago(HOUR * 24 * 365));
        table.state().rows.extend(1..=2000);

        let filter = table.scanned_filter(NewKeys::Confirmed).rebuild_on_demand().snapshot(&path);
        let app = table.serve(table.confirmed().filter(filter));
        ready(&app.users).await;
        assert_finds_all(&app, 1..=2000).await;
        assert!(app.rejects(2001).await);
        assert_eq!(table.scans(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_saves_the_scan_until_its_own_age_makes_one_due() {
    let ((_folder, path), table) = (snapshot_path(), Table::with(1..=100));
    save_ids(100, &path).await;
    redate(&path, ago(HOUR - 600));
    let filter = table.scanned_filter(NewKeys::AtRebuild).rebuild_every(secs(HOUR));
    let app = table.ready(filter.snapshot(path)).await;
    assert!(app.filter_health().age_seconds.unwrap() >= 3000.0);
    sleep(secs(300)).await;
    assert!(app.rejects(ABSENT).await && table.scans() == 0);
    sleep(secs(301)).await;
    assert_eq!(table.scans(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_past_the_maximum_age_rejects_nothing() {
    let ((_folder, path), table) = (snapshot_path(), Table::with(1..=101));
    save_ids(100, &path).await;
    redate(&path, ago(50 * HOUR));
    let server = start(snapshot_only(&path));
    settle().await;
    assert_eq!(health(&server).not_ready, Some(PassReason::TooOld));

    let app = table.ready(table.scanned_filter(NewKeys::AtRebuild).snapshot(&path)).await;
    assert!(app.finds(101).await && table.scans() == 1);
    ready(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_scan_waits_for_a_file_and_takes_each_newer_one() {
    let (logs, (_folder, path)) = (Logs::capture(), snapshot_path());
    let server = start(snapshot_only(&path));
    sleep(secs(60)).await;
    assert!(server.may_exist_now(&ABSENT));
    assert!(health(&server).snapshot_error.unwrap().starts_with("snapshot file:"));
    assert_eq!(logs.lines_with("snapshot cannot be used"), 1);
    assert!(matches!(server.rebuild().await, Err(RebuildError::NoSource)));

    for highest in [100, 110] {
        save_ids(highest, &path).await;
        sleep(POLL).await;
        assert!(server.may_exist_now(&highest) && !server.may_exist_now(&(highest + 1)));
        assert_eq!(health(&server).snapshot_error, None);
    }
    fs::remove_file(path).unwrap();
    sleep(POLL).await;
    assert!(server.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_newer_file_with_the_same_length_and_time_is_noticed() {
    let (_folder, path) = snapshot_path();
    save_ids(100, &path).await;
    let first = path.metadata().unwrap();
    let server = loaded(snapshot_only(&path)).await;
    let (_elsewhere, newer) = snapshot_path();
    save_ids(101, &newer).await;
    assert_eq!(fs::copy(newer, &path).unwrap(), first.len());
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_modified(first.modified().unwrap())
        .unwrap();
    sleep(POLL).await;
    assert!(server.may_exist_now(&101));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_from_the_future_is_refused() {
    let (_folder, path) = snapshot_path();
    save_ids(110, &path).await;
    let server = loaded(snapshot_only(&path)).await;
    redate(&path, SystemTime::now() + secs(HOUR));
    sleep(POLL).await;
    assert!(server.may_exist_now(&110));
    assert!(health(&server).snapshot_error.unwrap().contains("dated in the future"));

    save_ids(120, &path).await;
    redate(&path, SystemTime::now() + secs(30));
    sleep(POLL).await;
    assert!(server.may_exist_now(&120) && server.is_ready(), "clocks may differ a little");
}

#[tokio::test(start_paused = true)]
async fn a_save_replaces_the_file_whole_and_leaves_nothing_else() {
    let (folder, path) = snapshot_path();
    save_ids(100, &path).await;
    let (before, mut reader) = (fs::read(&path).unwrap(), File::open(&path).unwrap());
    save_ids(110, &path).await;
    let mut read = Vec::new();
    reader.read_to_end(&mut read).unwrap();
    assert!(read == before && fs::read(&path).unwrap() != before);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_snapshot_is_readable_by_its_owner_only() {
    use std::os::unix::fs::PermissionsExt;
    let (_folder, path) = snapshot_path();
    fs::write(&path, "an earlier file").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    save_ids(100, &path).await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_is_reported_and_causes_no_further_scan() {
    let ((folder, _), table) = (snapshot_path(), Table::with(1..=100));
    let app = table.start(table.announced().snapshot(folder.path().join("no/such/folder")));
    assert!(matches!(app.users.rebuild().await, Err(RebuildError::Snapshot(_))));
    sleep(secs(60)).await;
    assert!(app.rejects(ABSENT).await && app.filter_health().snapshot_error.is_some());
    assert_eq!(table.scans(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_nightly_job_does_not_replace_a_snapshot_with_one_shrunken_scan() {
    let (_folder, path) = snapshot_path();
    save_ids(1000, &path).await;
    let before = fs::read(&path).unwrap();
    let job = start(Table::with(1..=10_u64).scanned_filter(NewKeys::AtRebuild).snapshot(&path));
    assert!(matches!(job.rebuild().await, Err(RebuildError::Shrunk { .. })));
    assert!(fs::read(&path).unwrap() == before);
    job.rebuild().await.unwrap();
    assert_eq!(health(&loaded(snapshot_only(&path)).await).keys, 10);
}
