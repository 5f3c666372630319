//! Instances that share a table and a feed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_miss_guard::feed::RedisFeed;
use tower_miss_guard::report::FeedHealth;
use tower_miss_guard::{
    BloomGuardLayer, Filter, Keyspace, KeyspaceBuilder, NegativeCacheLayer, NewKeys, plain,
};

use crate::servers::{Proxy, Redis};
use crate::support::app::{EXACT, Find};
use crate::support::table::Table;
use crate::support::until;

/// Longer than the default, so that a busy machine does not look like an outage.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// The longest timeout that is allowed, for a test that counts gaps and has no outage.
pub const PATIENCE: Duration = Duration::from_secs(10);
pub const STREAM: &str = "miss-guard:{users}:stream";
/// No test creates this id.
pub const NOBODY: u64 = 0;

/// The command in the manual that makes the user `guard`, whose password is `PASSWORD`.
pub fn access_rule() -> &'static str {
    let manual = include_str!("../../docs/instances.md");
    manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap()
}

pub fn feed(url: &str) -> RedisFeed {
    RedisFeed::new(url).unwrap()
}

pub fn users(url: &str) -> KeyspaceBuilder<u64> {
    users_on(feed(url))
}

pub fn users_on(feed: RedisFeed) -> KeyspaceBuilder<u64> {
    Keyspace::builder("users").feed(feed).feed_timeout(TIMEOUT)
}

/// Exact, and never checked against the table, so that nothing covers for a lost key.
pub fn filter(table: &Table) -> Filter<u64> {
    table.scanned_filter(NewKeys::Announced).false_positive_rate(EXACT)
}

/// Each guard has a service to itself, so that the filter cannot cover for the negative cache.
pub struct Instance {
    pub users: Keyspace<u64>,
    table: Table,
    filtered: Find,
    cached: Find,
    /// How often this instance has looked each id up. The table counts for the whole fleet.
    lookups: Arc<Mutex<HashMap<u64, u64>>>,
}

impl Instance {
    pub fn start(table: &Table, builder: KeyspaceBuilder<u64>) -> Self {
        Self::around(table, builder.filter(filter(table)))
    }

    /// Leaves the choice of filter to `builder`.
    pub fn around(table: &Table, builder: KeyspaceBuilder<u64>) -> Self {
        let users = builder.negative_ttl(Duration::from_secs(3600)).start().unwrap();
        let lookups: Arc<Mutex<HashMap<u64, u64>>> = Arc::default();
        let counted = lookups.clone();
        let storage = table.clone().map_request(move |id: u64| {
            *counted.lock().unwrap().entry(id).or_default() += 1;
            id
        });
        let filtered =
            Find::new(BloomGuardLayer::new(&users, plain::option()).layer(storage.clone()));
        let cached = Find::new(NegativeCacheLayer::new(&users, plain::option()).layer(storage));
        Self { users, table: table.clone(), filtered, cached, lookups }
    }

    pub fn lookups(&self, id: u64) -> u64 {
        self.lookups.lock().unwrap().get(&id).copied().unwrap_or(0)
    }

    pub fn health(&self) -> FeedHealth {
        self.users.report().feed.unwrap()
    }

    pub async fn cache_finds(&self, id: u64) -> bool {
        self.cached.finds(id).await
    }

    /// Whether the filter answers for the id by itself.
    pub async fn rejects(&self, id: u64) -> bool {
        let before = self.lookups(id);
        self.filtered.finds(id).await;
        self.lookups(id) == before
    }

    /// Whether both guards let the record through.
    pub async fn finds(&self, id: u64) -> bool {
        self.filtered.finds(id).await && self.cache_finds(id).await
    }

    /// Asks for a missing id, and says whether both guards then answer for it by themselves.
    pub async fn hides(&self, id: u64) -> bool {
        self.cache_finds(id).await;
        let before = self.lookups(id);
        self.filtered.finds(id).await;
        self.cache_finds(id).await;
        self.lookups(id) == before
    }

    pub async fn until_it_hides(&self, id: u64) {
        until("both guards answer for a missing id", async || self.hides(id).await).await;
    }

    /// Whether it serves the record while it protects storage, and not because it passes everything.
    pub async fn knows(&self, id: u64) -> bool {
        self.until_it_hides(NOBODY).await;
        self.finds(id).await
    }

    /// An announcement can fail on a busy machine, and then promises nothing.
    pub async fn create(&self, id: u64) {
        self.table.insert(id);
        until("it is announced", async || self.users.created(&id).await.is_ok()).await;
    }
}

/// Three instances that protect storage, each with its own link to Redis.
pub struct Fleet {
    pub instances: [Instance; 3],
    pub links: [Proxy; 3],
    pub table: Table,
}

impl Fleet {
    pub async fn on(redis: &Redis) -> Self {
        Self::with(redis, users).await
    }

    pub async fn with(redis: &Redis, builder: impl Fn(&str) -> KeyspaceBuilder<u64>) -> Self {
        let table = Table::default();
        let links = [(); 3].map(|()| Proxy::to(&redis.port));
        let instances =
            links.each_ref().map(|link| Instance::start(&table, builder(&link.redis_url())));
        let fleet = Self { instances, links, table };
        fleet.until_all_hide(NOBODY).await;
        fleet
    }

    pub async fn until_all_hide(&self, id: u64) {
        for instance in &self.instances {
            instance.until_it_hides(id).await;
        }
    }

    pub async fn until_resynced(&self, times: u64) {
        let resynced = |instance: &Instance| instance.health().resyncs >= times;
        until("all resynchronise", async || self.instances.iter().all(resynced)).await;
    }

    pub fn resyncs(&self) -> [u64; 3] {
        self.instances.each_ref().map(|instance| instance.health().resyncs)
    }

    pub fn scans(&self) -> usize {
        self.table.scans()
    }
}
