//! An ordinary user service: axum, then a cache of the users that were found, then SQLite.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, ServiceExt};
use futures::TryStreamExt;
use quick_cache::sync::Cache;
use sqlx::sqlite::{SqlitePool, SqlitePoolOptions};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_miss_guard::{BoxError, KeySink, Keyspace, Source, note_cache_hit};

use crate::setup::Setup;

const CACHED_USERS: usize = 1000;

/// Lookups that reached SQLite, by what it answered.
#[derive(Clone, Copy, Default)]
pub struct Queries {
    pub found: u64,
    pub empty: u64,
}

struct App {
    database: SqlitePool,
    cache: Cache<u64, String>,
    keyspace: Keyspace<u64>,
    queries: Mutex<Queries>,
}

/// The running service. Dropping it stops it.
pub struct Users {
    pub address: SocketAddr,
    pub keyspace: Keyspace<u64>,
    app: Arc<App>,
    _server: JoinSet<io::Result<()>>,
}

impl Users {
    /// Serves the ids `1..=count`, once any filter has loaded.
    pub async fn start(count: u64, setup: Setup) -> Result<Self, BoxError> {
        let database = seeded_database(count).await?;
        let scanned = database.clone();
        let keyspace = setup.keyspace(Source::scan(move |sink| scan_ids(scanned.clone(), sink)))?;
        keyspace.ready().await;

        let cache = Cache::new(CACHED_USERS);
        let app = App { database, cache, keyspace: keyspace.clone(), queries: Mutex::default() };
        let app = Arc::new(app);
        let router = Router::new().route("/users/{id}", get(show)).route("/users", post(create));
        let service = setup.guard(&keyspace, router.with_state(app.clone()));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, service.into_make_service()).into_future());
        Ok(Self { address, keyspace, app, _server: server })
    }

    pub fn queries(&self) -> Queries {
        *self.app.queries.lock().unwrap()
    }
}

async fn seeded_database(count: u64) -> sqlx::Result<SqlitePool> {
    let options = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
    let database = options.connect("sqlite::memory:").await?;
    let seed = "CREATE TABLE users(id INTEGER PRIMARY KEY, name TEXT);
                WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
                INSERT INTO users SELECT id, 'user ' || id FROM ids";
    sqlx::query(seed).bind(count.cast_signed()).execute(&database).await?;
    Ok(database)
}

async fn scan_ids(database: SqlitePool, mut sink: KeySink<u64>) -> sqlx::Result<()> {
    let mut ids = sqlx::query_scalar("SELECT id FROM users").fetch(&database);
    while let Some(id) = ids.try_next().await? {
        sink.push(&id).await;
    }
    Ok(())
}

async fn show(State(app): State<Arc<App>>, Path(id): Path<u64>) -> Result<String, StatusCode> {
    if let Some(name) = app.cache.get(&id) {
        note_cache_hit();
        return Ok(name);
    }
    let name = sqlx::query_scalar("SELECT name FROM users WHERE id = ?").bind(id.cast_signed());
    let name: Option<String> = name.fetch_optional(&app.database).await.map_err(failed)?;
    let mut queries = app.queries.lock().unwrap();
    let Some(name) = name else {
        // There is nothing to put in the cache, so the next request for this id comes here too.
        queries.empty += 1;
        return Err(StatusCode::NOT_FOUND);
    };
    queries.found += 1;
    app.cache.insert(id, name.clone());
    Ok(name)
}

async fn create(State(app): State<Arc<App>>, name: String) -> Result<StatusCode, StatusCode> {
    let database = app.database.clone();
    let insert = async move {
        sqlx::query("INSERT INTO users(name) VALUES (?)").bind(name).execute(&database).await
    };
    let created = app.keyspace.creating(insert, |row| row.last_insert_rowid().cast_unsigned());
    created.await.map(|_| StatusCode::CREATED).map_err(failed)
}

fn failed(error: sqlx::Error) -> StatusCode {
    eprintln!("a query failed: {error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
