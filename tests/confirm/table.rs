//! A table in memory with a confirm query, on paused time.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_miss_guard::report::ConfirmHealth;
use tower_miss_guard::{
    BoxError, DecodeKey, Filter, Keyspace, KeyspaceBuilder, NewKeys, Source, plain,
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Fails,
    Panics,
    Hangs,
}

pub struct Storage<K> {
    pub rows: BTreeSet<K>,
    /// A confirm query reads its rows first and then takes this long.
    pub query_time: Duration,
    pub lookup_time: Duration,
    pub fault: Option<Fault>,
    /// The rows that the confirm query and the scan can see.
    pub is_visible: fn(&K) -> bool,
    /// The most rows that a confirm query returns.
    pub row_cap: usize,
    /// A confirm query fails if it has such a key.
    pub is_refused: fn(&K) -> bool,
    /// The keys of each confirm query.
    pub batches: Vec<Vec<K>>,
    pub query_starts: Vec<Instant>,
    /// The keys that reached the handler.
    pub lookups: Vec<K>,
}

pub trait TestKey: DecodeKey + Ord + Clone {}

impl<K: DecodeKey + Ord + Clone> TestKey for K {}

#[derive(Clone)]
pub struct Table<K>(Arc<Mutex<Storage<K>>>);

impl<K: TestKey> Table<K> {
    pub fn with(rows: impl IntoIterator<Item = K>) -> Self {
        Self(Arc::new(Mutex::new(Storage {
            rows: rows.into_iter().collect(),
            query_time: Duration::ZERO,
            lookup_time: Duration::ZERO,
            fault: None,
            is_visible: |_| true,
            row_cap: usize::MAX,
            is_refused: |_| false,
            batches: Vec::new(),
            query_starts: Vec::new(),
            lookups: Vec::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Storage<K>> {
        self.0.lock().unwrap()
    }

    pub fn insert(&self, key: K) {
        self.lock().rows.insert(key);
    }

    pub fn queries(&self) -> usize {
        self.lock().batches.len()
    }

    pub fn batch_sizes(&self) -> Vec<usize> {
        self.lock().batches.iter().map(Vec::len).collect()
    }

    pub fn most_queries_in_a_second(&self) -> usize {
        let starts = &self.lock().query_starts;
        let ends = starts.iter().map(|&start| starts.partition_point(|&at| at < start + ms(1000)));
        ends.enumerate().map(|(first, end)| end - first).max().unwrap()
    }

    pub fn lookups(&self) -> usize {
        self.lock().lookups.len()
    }

    pub async fn get(&self, key: K) -> Result<Option<K>, Infallible> {
        self.lock().lookups.push(key.clone());
        let time = self.lock().lookup_time;
        if !time.is_zero() {
            sleep(time).await;
        }
        Ok(self.lock().rows.get(&key).cloned())
    }

    async fn existing(self, mut keys: Vec<K>) -> Result<Vec<K>, BoxError> {
        let (time, fault) = {
            let mut storage = self.lock();
            storage.batches.push(keys.clone());
            let refusal = keys.iter().any(storage.is_refused).then_some(Fault::Fails);
            storage.query_starts.push(Instant::now());
            keys.retain(|key| storage.rows.contains(key) && (storage.is_visible)(key));
            keys.truncate(storage.row_cap);
            (storage.query_time, storage.fault.or(refusal))
        };
        if !time.is_zero() {
            sleep(time).await;
        }
        match fault {
            None => Ok(keys),
            Some(Fault::Fails) => Err("connection reset".into()),
            Some(Fault::Panics) => panic!("a bug in the query"),
            Some(Fault::Hangs) => pending().await,
        }
    }

    pub fn confirmed(&self) -> KeyspaceBuilder<K> {
        let table = self.clone();
        Keyspace::builder("users").confirm(move |keys| table.clone().existing(keys))
    }

    /// The rows as they are now, with no false positive to speak of.
    pub fn checked_filter(&self) -> Filter<K> {
        let storage = self.lock();
        let mut keys = storage.rows.clone();
        keys.retain(storage.is_visible);
        Filter::bloom(Source::keys(keys), NewKeys::Confirmed).false_positive_rate(1e-9)
    }

    /// With no checks, so that every key which it lacks goes to the query.
    pub fn filter(&self) -> Filter<K> {
        self.checked_filter().check_one_in(0)
    }

    pub fn checked(&self) -> App<K> {
        self.serve(self.confirmed().filter(self.checked_filter()))
    }

    pub fn filtered(&self) -> App<K> {
        self.serve(self.confirmed().filter(self.filter()))
    }

    pub fn serve(&self, users: KeyspaceBuilder<K>) -> App<K> {
        let (users, table) = (users.start().unwrap(), self.clone());
        let handler = service_fn(move |key| {
            let table = table.clone();
            async move { table.get(key).await }
        });
        App {
            service: BoxCloneSyncService::new(users.protect(plain::option()).layer(handler)),
            users,
        }
    }
}

pub struct App<K> {
    pub users: Keyspace<K>,
    pub service: BoxCloneSyncService<K, Option<K>, Infallible>,
}

impl<K: TestKey> App<K> {
    pub fn finds(&self, key: K) -> impl Future<Output = bool> + Send + use<K> {
        let found = self.service.clone().oneshot(key);
        async { found.await.unwrap().is_some() }
    }

    /// Shares the keys out among clients that each send one request at a time. Returns how many
    /// were found.
    pub async fn flood(&self, clients: usize, keys: impl IntoIterator<Item = K>) -> usize {
        let keys: Vec<_> = keys.into_iter().collect();
        let mut tasks = JoinSet::new();
        for client in 0..clients {
            let requests: Vec<_> =
                keys[client..].iter().step_by(clients).map(|key| self.finds(key.clone())).collect();
            tasks.spawn(async {
                let mut found = 0;
                for request in requests {
                    found += usize::from(request.await);
                }
                found
            });
        }
        tasks.join_all().await.into_iter().sum()
    }

    /// Asks for a missing key until the guard answers, which it does once no check is left.
    pub async fn use_up_checks(&self, missing: K) {
        let absorbed = || {
            let total = self.users.report().total;
            total.rejected + total.negative_hits
        };
        let before = absorbed();
        for _ in 0..12 {
            assert!(!self.finds(missing.clone()).await);
        }
        assert!(absorbed() > before);
    }

    pub fn health(&self) -> ConfirmHealth {
        self.users.report().confirm.unwrap()
    }
}
