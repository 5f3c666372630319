//! A table in memory that stands in for your database.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::RwLock;
use tower_miss_guard::KeySink;

use crate::proto::User;

/// What clients may write in one run, counting [`ROW_BYTES`] and the name for each write.
const MAX_WRITTEN_BYTES: usize = 256 << 20;
const ROW_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("the user table is full")]
pub struct TableFull;

#[derive(Default)]
struct Written {
    names: HashMap<u64, String>,
    bytes: usize,
}

pub struct Store {
    seeded: u64,
    written: RwLock<Written>,
    queries: AtomicU64,
}

impl Store {
    /// A table that holds the ids `1..=seeded`.
    pub fn new(seeded: u64) -> Self {
        Self { seeded, written: RwLock::default(), queries: AtomicU64::new(0) }
    }

    pub async fn find(&self, id: u64) -> Option<User> {
        self.queries.fetch_add(1, Relaxed);
        let written = self.written.read().await.names.get(&id).cloned();
        let name =
            written.or_else(|| (1..=self.seeded).contains(&id).then(|| format!("user {id}")));
        Some(User { id, name: name? })
    }

    pub async fn save(&self, user: User) -> Result<User, TableFull> {
        let mut written = self.written.write().await;
        let bytes = written.bytes + ROW_BYTES + user.name.len();
        if bytes > MAX_WRITTEN_BYTES {
            return Err(TableFull);
        }
        written.bytes = bytes;
        written.names.insert(user.id, user.name.clone());
        Ok(user)
    }

    pub async fn scan_ids(&self, mut sink: KeySink<u64>) -> Result<(), Infallible> {
        let written: Vec<u64> = self.written.read().await.names.keys().copied().collect();
        for id in (1..=self.seeded).chain(written) {
            sink.push(&id).await;
        }
        Ok(())
    }

    /// Lookups by id so far.
    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}
