//! Keyspaces whose filter scans the table in memory, or loads a snapshot of it.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tower_miss_guard::report::FilterHealth;
use tower_miss_guard::{Filter, Key, Keyspace, NewKeys, Source};

use crate::support::app::{App, users};
use crate::support::table::Table;
use crate::support::time::{ms, secs};

/// An id that no test creates.
pub const ABSENT: u64 = 9_000_000_000;
/// Longer than servers take to notice a new file.
pub const POLL: Duration = ms(2100);

/// Paused time moves only once every task and blocking thread is idle.
pub async fn settle() {
    sleep(ms(10)).await;
}

/// Short ways to put a filter in front of a table, with no confirm query.
pub trait WithFilter {
    fn announced(&self) -> Filter<u64>;
    fn start(&self, filter: Filter<u64>) -> App;
    /// As `start`, and waits for the filter to load.
    async fn ready(&self, filter: Filter<u64>) -> App;
}

impl WithFilter for Table {
    fn announced(&self) -> Filter<u64> {
        self.scanned_filter(NewKeys::Announced)
    }

    fn start(&self, filter: Filter<u64>) -> App {
        self.serve(users().filter(filter))
    }

    async fn ready(&self, filter: Filter<u64>) -> App {
        let app: App = self.start(filter);
        ready(&app.users).await;
        app
    }
}

pub async fn assert_finds_all(app: &App, ids: RangeInclusive<u64>) {
    for id in ids {
        assert!(app.finds(id).await, "{id} is hidden");
    }
}

pub fn health<K: Key>(keyspace: &Keyspace<K>) -> FilterHealth {
    keyspace.report().filter.unwrap()
}

pub fn start<K: Key>(filter: Filter<K>) -> Keyspace<K> {
    Keyspace::builder("users").filter(filter).start().unwrap()
}

pub async fn ready<K: Key>(keyspace: &Keyspace<K>) {
    let waited = timeout(secs(3600), keyspace.ready()).await;
    assert!(waited.is_ok(), "never ready: {:?}", health(keyspace));
}

pub async fn loaded<K: Key>(filter: Filter<K>) -> Keyspace<K> {
    let keyspace = start(filter);
    ready(&keyspace).await;
    keyspace
}

/// A path for a snapshot, in a folder that lasts as long as the first value.
pub fn snapshot_path() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("users.filter");
    (folder, path)
}

/// Runs a nightly job.
pub async fn save<K: Key>(filter: Filter<K>, path: &Path) {
    start(filter.snapshot(path)).rebuild().await.unwrap();
}

/// The filter of a server that never scans.
pub fn snapshot_only(path: &Path) -> Filter<u64> {
    Filter::bloom(Source::snapshot_only(), NewKeys::AtRebuild).snapshot(path)
}
