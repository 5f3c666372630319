//! The layers in front of a [`Table`], as a plain service.
//!
//! | Call | Keyspace |
//! |---|---|
//! | `table.checked()` | A confirm query and a filter, with the default checks |
//! | `table.filtered()` | The same with no checks, so that counts are exact |
//! | `table.serve(builder)` | Any other, built from `users()` or `table.confirmed()` |
//! | `table.behind(&keyspace)` | One that has been started |
//! | `Find::new(service)` | Layers that are stacked by hand |

use std::ops::Deref;

use tokio::task::{JoinHandle, JoinSet, yield_now};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};
use tower_miss_guard::report::{ConfirmHealth, FilterHealth};
use tower_miss_guard::{Filter, Key, Keyspace, KeyspaceBuilder, NewKeys, Source, plain};

use super::table::{Down, Row, Table, TableKey};

/// A rate of false positives so low that no test meets one.
pub const EXACT: f64 = 1e-9;

/// A keyspace with the default settings.
pub fn users() -> KeyspaceBuilder<u64> {
    Keyspace::builder("users")
}

/// An exact filter of announced keys, which is loaded at once and checks no rejection.
pub fn filter_of<K: Key>(keys: impl IntoIterator<Item = K>) -> Filter<K> {
    Filter::bloom(Source::keys(keys), NewKeys::Announced).false_positive_rate(EXACT).check_one_in(0)
}

impl<K: TableKey> Table<K> {
    /// A keyspace whose confirm query reads this table.
    pub fn confirmed(&self) -> KeyspaceBuilder<K> {
        let table: Self = self.clone();
        Keyspace::builder("users").confirm(move |keys| table.clone().existing(keys))
    }

    /// An exact filter of the rows as they are now, for a keyspace with a confirm query.
    pub fn checked_filter(&self) -> Filter<K> {
        let source: Source<K> = Source::keys(self.visible_keys());
        Filter::bloom(source, NewKeys::Confirmed).false_positive_rate(EXACT)
    }

    /// The same with no checks, so that every key which it lacks goes to the query.
    pub fn filter(&self) -> Filter<K> {
        self.checked_filter().check_one_in(0)
    }

    /// A filter that scans this table. It has no checks, which would repair a lost key.
    pub fn scanned_filter(&self, new_keys: NewKeys) -> Filter<K> {
        Filter::bloom(self.source(), new_keys).check_one_in(0)
    }

    pub fn checked(&self) -> App<K> {
        self.serve(self.confirmed().filter(self.checked_filter()))
    }

    pub fn filtered(&self) -> App<K> {
        self.serve(self.confirmed().filter(self.filter()))
    }

    /// Starts the keyspace, and puts its `protect` in front of this table.
    pub fn serve(&self, users: KeyspaceBuilder<K>) -> App<K> {
        let users: Keyspace<K> = users.start().unwrap();
        App { find: self.behind(&users), users, table: self.clone() }
    }

    pub fn behind(&self, users: &Keyspace<K>) -> Find<K> {
        Find::new(users.protect(plain::option()).layer(self.clone()))
    }
}

/// Any stack that finds rows by key.
#[derive(Clone)]
pub struct Find<K = u64>(pub BoxCloneSyncService<K, Option<K>, Down>);

impl<K: TableKey> Find<K> {
    pub fn new<S>(service: S) -> Self
    where
        S: Service<K, Response = Option<K>, Error = Down> + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        Self(BoxCloneSyncService::new(service))
    }

    pub fn answer(&self, key: K) -> impl Future<Output = Row<K>> + Send + use<K> {
        self.0.clone().oneshot(key)
    }

    /// Panics if the lookup fails.
    pub fn finds(&self, key: K) -> impl Future<Output = bool> + Send + use<K> {
        let answer = self.answer(key);
        async { answer.await.unwrap().is_some() }
    }

    /// Starts a request on its own task, and lets it run until it has to wait.
    pub async fn begin(&self, key: K) -> JoinHandle<Row<K>> {
        let request: JoinHandle<Row<K>> = tokio::spawn(self.answer(key));
        yield_now().await;
        request
    }

    pub async fn begin_many(&self, key: K, callers: usize) -> Vec<JoinHandle<Row<K>>> {
        let mut requests: Vec<JoinHandle<Row<K>>> = Vec::new();
        for _ in 0..callers {
            requests.push(self.begin(key.clone()).await);
        }
        requests
    }

    /// Shares the keys out among clients that each send one request at a time. Returns how many
    /// were found.
    pub async fn flood(&self, clients: usize, keys: impl IntoIterator<Item = K>) -> usize {
        let keys: Vec<K> = keys.into_iter().collect();
        let mut tasks: JoinSet<usize> = JoinSet::new();
        for client in 0..clients {
            let own_keys = keys[client..].iter().step_by(clients);
            let requests: Vec<_> = own_keys.map(|key| self.finds(key.clone())).collect();
            tasks.spawn(async {
                let mut found: usize = 0;
                for request in requests {
                    found += usize::from(request.await);
                }
                found
            });
        }
        tasks.join_all().await.into_iter().sum()
    }
}

/// Asserts that each of the requests from [`Find::begin_many`] gets `row`.
pub async fn all_answer(requests: Vec<JoinHandle<Row>>, row: Option<u64>) {
    for request in requests {
        assert_eq!(request.await.unwrap(), Ok(row));
    }
}

/// A keyspace, its table and the service between them. It has the methods of [`Find`] too.
pub struct App<K: Key = u64> {
    pub users: Keyspace<K>,
    pub table: Table<K>,
    pub find: Find<K>,
}

impl<K: Key> Deref for App<K> {
    type Target = Find<K>;

    fn deref(&self) -> &Find<K> {
        &self.find
    }
}

impl<K: TableKey> App<K> {
    /// Inserts a row and announces it.
    pub async fn create(&self, key: K) {
        self.table.insert(key.clone());
        self.users.created(&key).await.unwrap();
    }

    /// Whether a request for this key is counted as rejected.
    pub async fn rejects(&self, key: K) -> bool {
        let before: u64 = self.users.report().total.rejected;
        self.finds(key).await;
        self.users.report().total.rejected > before
    }

    /// Asks for a missing key until the guard answers, which it does once no check is left.
    pub async fn use_up_checks(&self, missing: K) {
        let absorbed = || {
            let total = self.users.report().total;
            total.rejected + total.negative_hits
        };
        let before: u64 = absorbed();
        for _ in 0..12 {
            assert!(!self.finds(missing.clone()).await);
        }
        assert!(absorbed() > before);
    }

    pub fn confirm_health(&self) -> ConfirmHealth {
        self.users.report().confirm.unwrap()
    }

    pub fn filter_health(&self) -> FilterHealth {
        self.users.report().filter.unwrap()
    }
}
