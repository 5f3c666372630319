//! Keyspaces and lookups that many of these tests use, and ways to call a router.

use axum::Router;
use tower_miss_guard::Keyspace;
use tower_miss_guard::axum::path_param;
use tower_miss_guard::http::{HttpLookup, UrlPath};

use crate::support::client::Answer;
use crate::support::site::Site;

pub type Table = crate::support::table::Table<u64>;

pub fn by_id(route: &str) -> HttpLookup<u64> {
    path_param(route, "id").existence_is_public()
}

pub fn urls() -> Keyspace<UrlPath> {
    Keyspace::urls().start().unwrap()
}

pub fn unfiltered() -> Keyspace<u64> {
    Keyspace::builder("records").start().unwrap()
}

pub async fn ask(app: &Router, line: &str) -> Answer {
    Site(app.clone()).ask(line).await
}

pub async fn status(app: &Router, line: &str) -> u16 {
    Site(app.clone()).status(line).await
}

pub async fn remembers(app: &Router, line: &str) -> bool {
    Site(app.clone()).remembers(line).await
}
