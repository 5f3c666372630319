//! The keys that requests ask for, the storage that answers them, and the keyspaces that guard it.
//!
//! Each key is made from a number, its id. Ids from 0 up to `--keys` exist.

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_miss_guard::http::UrlPath;
use tower_miss_guard::{DecodeKey, Filter, Keyspace, NewKeys, Source};
use uuid::Uuid;

use crate::support::spread;

/// Deleted since the filter was built, so only the negative cache can answer for them.
pub const DELETED: Range<u64> = 500_000_000..500_001_000;
/// Not in the filter.
pub const UNKNOWN: Range<u64> = 1_000_000_000..2_000_000_000;
/// Not in the filter either. Storage is slow to miss them, so that a flood of them keeps it busy.
pub const FLOODED: Range<u64> = 2_000_000_000..3_000_000_000;

const SLOW_MISS: Duration = Duration::from_millis(50);
/// Longer than any run, so that a row measures one kind of answer.
const NEGATIVE_TTL: Duration = Duration::from_secs(3600);
const SLUG: &str = "how-to-guard-a-table-";

pub trait BenchKey: DecodeKey + Serialize + DeserializeOwned + Display + FromStr + Clone {
    fn from_id(id: u64) -> Self;
    fn id(&self) -> u64;
}

impl BenchKey for u64 {
    fn from_id(id: u64) -> Self {
        id
    }

    fn id(&self) -> u64 {
        *self
    }
}

impl BenchKey for String {
    fn from_id(id: u64) -> Self {
        format!("{SLUG}{id}")
    }

    fn id(&self) -> u64 {
        self[SLUG.len()..].parse().expect("a number")
    }
}

impl BenchKey for Uuid {
    fn from_id(id: u64) -> Self {
        Self::from_u64_pair(spread(id), id)
    }

    fn id(&self) -> u64 {
        self.as_u64_pair().1
    }
}

/// Writes an id as its key stands in a request.
pub type KeyText = fn(u64) -> String;

pub fn key_text<K: BenchKey>(id: u64) -> String {
    K::from_id(id).to_string()
}

pub fn exists(id: u64) -> bool {
    id < DELETED.start
}

/// What every handler calls.
pub async fn load(id: u64) -> Option<u64> {
    if FLOODED.contains(&id) {
        // Boxed, so that the timer does not enlarge the future of every other call.
        Box::pin(tokio::time::sleep(SLOW_MISS)).await;
    }
    exists(id).then_some(id)
}

pub fn filter<K: BenchKey>(keys: u64, new_keys: NewKeys) -> Filter<K> {
    Filter::bloom(Source::keys((0..keys).chain(DELETED).map(K::from_id)), new_keys)
}

/// A filter and a confirm query, as `for_table` sets them up.
pub fn confirmed<K: BenchKey>(keys: u64) -> Keyspace<K> {
    let existing = async |mut asked: Vec<K>| {
        asked.retain(|key| exists(key.id()));
        Ok::<_, Infallible>(asked)
    };
    let filter: Filter<K> = filter(keys, NewKeys::Confirmed);
    Keyspace::builder("users").confirm(existing).filter(filter).start().expect("valid settings")
}

/// A filter and a negative cache, with no confirm query.
pub fn announced<K: BenchKey>(filter: Filter<K>) -> Keyspace<K> {
    Keyspace::builder("users")
        .negative_ttl(NEGATIVE_TTL)
        .filter(filter)
        .start()
        .expect("valid settings")
}

pub fn urls() -> Keyspace<UrlPath> {
    Keyspace::urls().negative_ttl(NEGATIVE_TTL).start().expect("valid settings")
}
