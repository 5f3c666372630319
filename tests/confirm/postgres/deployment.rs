//! A table in PostgreSQL, and instances that serve it at `/rows/{key}`.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use sqlx::postgres::{PgHasArrayType, PgPoolOptions};
use sqlx::{Decode, Encode, PgPool, Type, query, query_scalar};
use tower::ServiceExt;
use tower_miss_guard::axum::path_param;
use tower_miss_guard::report::ConfirmHealth;
use tower_miss_guard::{
    DecodeKey, Filter, KeySink, Keyspace, KeyspaceBuilder, NewKeys, Outcome, PassReason,
};

use crate::servers::Postgres;
use crate::support::client::{Answer, Fields, request};
use crate::support::until;

pub const CLIENTS: usize = 64;

pub trait Column: DecodeKey + DeserializeOwned + Display + Clone + Unpin + PgHasArrayType
where
    Self: Type<sqlx::Postgres>,
    Self: for<'q> Encode<'q, sqlx::Postgres> + for<'r> Decode<'r, sqlx::Postgres>,
{
}

impl Column for i64 {}
impl Column for String {}

#[derive(Clone, Copy)]
pub struct Table {
    pub create: &'static str,
    pub lookup: &'static str,
    pub confirm: &'static str,
    pub scan: &'static str,
    /// A key that no test changes.
    pub lasting: &'static str,
}

/// The ids 1 to 10,000.
pub const USERS: Table = Table {
    create: "CREATE TABLE users (id bigserial PRIMARY KEY, name text);
             INSERT INTO users (name) SELECT 'user' FROM generate_series(1, 10000)",
    lookup: "SELECT FROM users WHERE id = $1",
    confirm: "SELECT id FROM users WHERE id = ANY($1)",
    scan: "SELECT id FROM users",
    lasting: "9999",
};

/// A column that ignores case, accents and width.
pub const NAMES: Table = Table {
    create:
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         CREATE TABLE users (name text COLLATE loose PRIMARY KEY);
         INSERT INTO users VALUES ('ada')",
    lookup: "SELECT FROM users WHERE name = $1",
    confirm: "SELECT k FROM unnest($1) k WHERE EXISTS (SELECT FROM users WHERE name = k)",
    scan: "SELECT name FROM users",
    lasting: "ada",
};

pub fn connect(url: &str) -> PgPool {
    PgPoolOptions::new().max_connections(8).connect_lazy(url).unwrap()
}

impl Table {
    pub fn start(self) -> Postgres {
        let postgres = Postgres::start();
        postgres.psql(&format!("CREATE EXTENSION pg_stat_statements; {}", self.create));
        postgres
    }

    /// A busy machine must not make the query time out.
    pub fn confirmed<K: Column>(self, url: &str) -> KeyspaceBuilder<K> {
        let pool = connect(url);
        let existing = move |keys: Vec<K>| {
            let pool = pool.clone();
            async move { query_scalar(self.confirm).bind(keys).fetch_all(&pool).await }
        };
        Keyspace::builder("rows").confirm(existing).max_wait(Duration::from_secs(60))
    }

    pub fn filter<K: Column>(self, url: &str) -> Filter<K> {
        let pool = connect(url);
        let scan = move |mut sink: KeySink<K>| {
            let pool = pool.clone();
            async move {
                let mut keys = query_scalar(self.scan).fetch(&pool);
                while let Some(key) = keys.try_next().await? {
                    sink.push(&key).await;
                }
                Ok::<_, sqlx::Error>(())
            }
        };
        Filter::bloom(scan, NewKeys::Confirmed)
    }

    pub fn serve<K: Column>(self, url: &str, keyspace: KeyspaceBuilder<K>) -> Instance<K> {
        let (keyspace, pool) = (keyspace.start().unwrap(), connect(url));
        let lookups = Arc::<Mutex<Vec<K>>>::default();
        let (seen, reader) = (lookups.clone(), pool.clone());
        let show = async move |Path(key): Path<K>| {
            seen.lock().unwrap().push(key.clone());
            match query(self.lookup).bind(key).fetch_optional(&reader).await {
                Ok(Some(_)) => StatusCode::OK,
                Ok(None) => StatusCode::NOT_FOUND,
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
            }
        };
        let routes = Router::new().route("/rows/{key}", get(show));
        Instance { keyspace, pool, routes, lookups }
    }

    /// An instance whose filter has loaded.
    pub async fn filtered<K: Column>(self, url: &str) -> Instance<K> {
        let instance = self.serve(url, self.confirmed(url).filter(self.filter(url)));
        instance.keyspace.ready().await;
        instance
    }

    /// Two instances with a filter each, and one with none. The second makes no checks, so whatever
    /// its filter lacks goes to the query.
    pub async fn fleet<K: Column>(self, postgres: &Postgres) -> Fleet<K> {
        let url = &postgres.url();
        self.fleet_confirming(url, || self.confirmed(url)).await
    }

    pub async fn fleet_confirming<K: Column>(
        self,
        url: &str,
        confirmed: impl Fn() -> KeyspaceBuilder<K>,
    ) -> Fleet<K> {
        let keyspaces = [
            confirmed().filter(self.filter(url)),
            confirmed().filter(self.filter(url).check_one_in(0)),
            confirmed(),
        ];
        // On a busy machine the limit may refuse a request, and a 429 says nothing of its row.
        let serve = |keyspace: KeyspaceBuilder<K>| self.serve(url, keyspace.without_miss_limit());
        let fleet = Fleet(keyspaces.map(serve).map(Instance::guarded));
        for instance in &fleet.0 {
            instance.keyspace.ready().await;
            // With no scan, only the handler can name a key that proves the query.
            instance.expect(200, [self.lasting]).await;
            instance.take_lookups();
        }
        fleet
    }
}

/// Its `routes` have no guard until [`guarded`](Self::guarded) adds it.
pub struct Instance<K> {
    pub keyspace: Keyspace<K>,
    pub pool: PgPool,
    pub routes: Router,
    lookups: Arc<Mutex<Vec<K>>>,
}

impl<K: Column> Instance<K> {
    pub fn guarded(self) -> Self {
        let by_key = path_param::<K>("/rows/{key}", "key").existence_is_public();
        Self { routes: self.routes.route_layer(self.keyspace.protect(by_key)), ..self }
    }

    pub async fn send(&self, method: &str, key: impl Display, fields: Fields<'_>) -> Answer {
        let key = key.to_string();
        let line = format!("{method} /rows/{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
        Answer::read(self.routes.clone().oneshot(request(&line, fields)).await.unwrap()).await
    }

    pub async fn status(&self, key: impl Display) -> u16 {
        self.send("GET", key, &[]).await.status
    }

    /// Asks for the keys as [`CLIENTS`] clients would.
    pub async fn expect(&self, status: u16, keys: impl IntoIterator<Item: Display>) {
        let check = async |key| assert_eq!(self.status(&key).await, status, "{key}");
        stream::iter(keys).for_each_concurrent(CLIENTS, check).await;
    }

    /// Asks for a missing key until the 404 comes without the handler.
    pub async fn prime(&self, key: impl Display) {
        until("the guard answers by itself", async || {
            let answer = self.send("GET", &key, &[]).await;
            assert_eq!(answer.status, 404, "{key}");
            answer.outcome.is_some_and(Outcome::is_absorbed)
        })
        .await;
    }

    /// The keys that reached the handler since this was last called.
    pub fn take_lookups(&self) -> Vec<K> {
        std::mem::take(&mut self.lookups.lock().unwrap())
    }

    /// How many requests were checks, or went round a query that a busy machine had slowed.
    pub fn let_through(&self) -> u64 {
        let health = self.health();
        health.checked + health.passed.get(&PassReason::StorageSlow).unwrap_or(&0)
    }

    pub fn health(&self) -> ConfirmHealth {
        self.keyspace.report().confirm.unwrap()
    }
}

pub struct Fleet<K>(pub [Instance<K>; 3]);

impl<K: Column> Fleet<K> {
    pub async fn prime(&self, keys: impl IntoIterator<Item: Display>) {
        for key in keys {
            for instance in &self.0 {
                instance.prime(&key).await;
            }
        }
    }

    pub async fn expect(&self, status: u16, keys: impl IntoIterator<Item: Display> + Clone) {
        let expect = |instance| Instance::expect(instance, status, keys.clone());
        futures::future::join_all(self.0.iter().map(expect)).await;
    }
}
